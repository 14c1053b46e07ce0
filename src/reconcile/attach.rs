//! What to publish for an attachment, and what to record first.

use std::sync::Arc;

use super::{Refusal, Subject, Target, View, capability};
use crate::model::{
    Attachment, Capability, Publish, PublishContext, Record, Secrets, Source, Spec, Text, Volume, disk,
};

/// The API server's limit on the keys and values of `attachmentMetadata`.
const MAX_CONTEXT_BYTES: usize = 256 * 1024;

#[derive(Debug)]
pub struct Plan {
    pub target: Target,
    /// `None` for an inline volume.
    pub volume: Option<Arc<Volume>>,
    pub node_id: Text,
    /// `None` if the stored one cannot be read. To overwrite that could lose node IDs.
    pub record: Option<Record>,
    spec: Spec,
    capability: Capability,
    read_only: bool,
}

impl Plan {
    pub fn request(&self, secrets: Secrets) -> Publish {
        let (spec, node_id, capability) = (self.spec.clone(), self.node_id.clone(), self.capability.clone());
        Publish { spec, node_id, capability, read_only: self.read_only, secrets }
    }
}

pub fn plan(view: &View, subject: &Subject) -> Result<Plan, Refusal> {
    let (attachment, can) = (subject.attachment, view.driver.can);
    let spec = match &attachment.source {
        Source::Inline(spec) => spec,
        Source::Volume(_) => attachable(subject).map_err(|reason| subject.blame_volume(&reason))?,
        Source::Unknown => return Err(Refusal::unknown_source()),
    };
    let capability = capability::of(&spec.profile, can.single_node_multi_writer, &view.policy.default_fs_type)
        .map_err(|reason| subject.blame_volume(reason))?;
    let node_id = node_id(view, subject).map_err(Refusal::Other)?;
    Ok(Plan {
        target: Target::of_spec(spec, attachment.volume_name()),
        volume: subject.volume.clone(),
        record: attachment.unreadable_record().is_none().then(|| record(attachment, spec, &node_id)),
        node_id,
        spec: spec.clone(),
        capability,
        read_only: spec.profile.read_only && can.publish_read_only,
    })
}

pub fn check_size(context: &PublishContext) -> Result<(), String> {
    let size: usize = context.0.iter().map(|(key, value)| key.len() + value.len()).sum();
    if size <= MAX_CONTEXT_BYTES {
        return Ok(());
    }
    Err(format!(
        "the driver's publish context is too large to store: {size} bytes, and the limit is {MAX_CONTEXT_BYTES}"
    ))
}

/// On error, gives words that follow the volume's name.
fn attachable<'a>(Subject { attachment, volume, .. }: &'a Subject) -> Result<&'a Spec, String> {
    let volume = volume.as_ref().ok_or("not found")?;
    if volume.meta.deleting {
        return Err("is marked for deletion".into());
    }
    let spec = volume.spec.as_ref().map_err(|reason| format!("cannot be attached: {reason}"))?;
    if spec.profile.driver != attachment.attacher {
        return Err(format!("belongs to driver {}, not {}", spec.profile.driver, attachment.attacher));
    }
    if let Some(Record { handle, .. }) = attachment.record()
        && !disk::is_same_in_volume(&attachment.attacher, handle, &spec.handle)
    {
        return Err(format!("now has the handle {:?}, but this attachment is for {handle:?}", spec.handle));
    }
    if !attachment.name_fits(&spec.handle) {
        return Err(format!("has the handle {:?}, but this attachment's name was made from another", spec.handle));
    }
    Ok(spec)
}

fn node_id(view: &View, subject: &Subject) -> Result<Text, String> {
    let name = &subject.attachment.node;
    let node = subject.node.ok_or_else(|| format!("CSINode {name:?} not found"))?;
    node.id.clone().ok_or_else(|| format!("CSINode {name} does not contain driver {}", view.driver.name))
}

fn record(attachment: &Attachment, spec: &Spec, node_id: &Text) -> Record {
    // A record is trusted only for a handle that the attachment's name was made from.
    let hashed = || disk::unlocated(&attachment.attacher, &spec.handle).filter(|it| attachment.is_named_after(it));
    let recorded = attachment.record().filter(|_| attachment.volume_name().is_some()).map(|it| it.handle.clone());
    let handle = recorded.or_else(|| hashed().map(Text::from)).unwrap_or_else(|| spec.handle.clone());
    // Not the ID in the Go attacher's annotation. A backup may have copied that from a cluster that still uses the disk.
    let earlier = attachment.recorded_ids().iter().filter(|id| *id != node_id);
    Record {
        published_as: (handle != spec.handle).then(|| spec.handle.clone()),
        handle,
        secret: spec.profile.publish_secret.clone(),
        node_ids: earlier.chain([node_id]).cloned().collect(),
    }
}

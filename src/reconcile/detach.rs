//! What to unpublish for a deleted attachment. Our finalizer means an unpublish, whoever wrote it.

use super::{Refusal, Subject, Target, View};
use crate::model::{Attachment, CallError, Code, Source, Text, names::RECORD_ANNOTATION};

#[derive(Debug, PartialEq)]
pub struct Plan {
    pub target: Target,
    /// The one that the Go attacher would unpublish. The detach must succeed for it.
    pub current_id: Text,
    /// Those that we have published to, and that the node no longer has.
    pub earlier_ids: Vec<Text>,
}

impl Plan {
    pub fn node_ids(&self) -> impl Iterator<Item = &Text> {
        [&self.current_id].into_iter().chain(&self.earlier_ids)
    }
}

pub fn plan(view: &View, subject: &Subject) -> Result<Plan, Refusal> {
    let (attachment, driver) = (subject.attachment, &view.driver.name);
    if !view.driver.can.publish {
        let reason =
            format!("the volume may be attached, but driver {driver} no longer offers ControllerUnpublishVolume");
        return Err(Refusal::Other(reason));
    }
    check_unmounted(attachment).map_err(Refusal::Other)?;
    let target = Target::of(attachment, subject.volume.as_deref()).ok_or_else(|| unidentified(subject))?;

    let registered = subject.node.and_then(|node| node.id.as_ref());
    let stored = attachment.node_id.as_ref().or(attachment.recorded_ids().last());
    let Some(current_id) = registered.or(stored).cloned() else {
        let node = &attachment.node;
        let reason = format!("CSINode {node:?} gives no ID for driver {driver}, and the attachment records none");
        return Err(Refusal::Other(reason));
    };
    // A record whose handle does not fit the attachment says nothing of this disk.
    let is_of_disk = attachment.record().is_some_and(|record| attachment.name_fits(&record.handle));
    let earlier_ids = attachment.recorded_ids().iter().filter(|id| is_of_disk && **id != current_id).cloned().collect();
    Ok(Plan { target, current_id, earlier_ids })
}

/// The one error that ends the matter of an earlier node ID: the driver does not know it.
pub fn is_unknown_to_driver(error: &CallError) -> bool {
    error.from_driver && matches!(error.code, Code::NotFound | Code::InvalidArgument)
}

/// A controller manager that restarts deletes every attachment that no pod needs, and so those of mounts by hand.
fn check_unmounted(attachment: &Attachment) -> Result<(), String> {
    let state = match attachment.mark.as_deref() {
        None => return Ok(()),
        Some(Ok(mark)) => format!("is mounted by hand at {:?}", Vec::from_iter(&mark.targets)),
        Some(Err(unreadable)) => format!("may be mounted by hand ({unreadable})"),
    };
    Err(format!(
        "the volume {state} on node {:?}; run `kubectl attachments unmount` there, or `kubectl attachments detach --force`",
        attachment.node
    ))
}

fn unidentified(subject: &Subject) -> Refusal {
    let attachment = subject.attachment;
    if !matches!(attachment.source, Source::Volume(_)) {
        return Refusal::unknown_source();
    }
    let state = if subject.volume.is_some() { "is not the one that was attached" } else { "not found" };
    let record = match (attachment.unreadable_record(), attachment.record()) {
        (Some(unreadable), _) => unreadable.to_string(),
        (None, Some(record)) => format!(
            "the handle {:?} in the annotation {RECORD_ANNOTATION} does not fit the attachment's name",
            record.handle
        ),
        (None, None) => "the attachment does not record its handle".into(),
    };
    subject.blame_volume(&format!("{state}, and {record}"))
}

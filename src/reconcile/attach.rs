//! From a new attachment to `attached: true`.

use super::{
    action::{Action, LockScope, Request, Step, VolumeLock},
    capability, message, multi_attach,
    orphan::Orphans,
    progress::{History, Progress},
    view::View,
};
use crate::model::{Attachment, Change, Publish, Record, Source, Spec, Text, Volume, VolumeChange, disk};

pub fn next(view: &View, orphans: &Orphans, attachment: &Attachment, progress: &Progress) -> Step<Action> {
    let volume = progress.volume(view, attachment);
    let volume = volume.as_deref();
    // The intent may have been made from a cached volume that has since been replaced under its name.
    if volume.and_then(Volume::handle).is_some_and(|handle| recorded_other_disk(attachment, handle).is_some())
        && let Some(change) = withdrawal(view, attachment, progress)
    {
        return Ok(Action::patch(attachment, change));
    }
    if let Some(context) = progress.published.as_ref().filter(|_| attachment.has_intent(view.driver)) {
        return Ok(Action::patch(attachment, Change::Attached(context.clone())));
    }
    if attachment.volume_name().is_some_and(|name| view.knowledge.releasing.contains(name)) {
        return Ok(Action::Wait);
    }

    let refuse = |reason: &str| match attachment.volume_name() {
        Some(name) => progress.blame_volume(name, reason),
        None => Action::Fail(format!("the inline volume {reason}")),
    };
    let spec = match &attachment.source {
        Source::Inline(spec) => spec,
        Source::Volume(_) => attachable(attachment, volume).map_err(|reason| refuse(&reason))?,
        Source::Unknown => return Ok(Action::Fail(message::UNKNOWN_SOURCE.into())),
    };
    let (profile, can) = (&spec.profile, view.driver.can);
    let capability =
        capability::of(profile, can.single_node_multi_writer, &view.policy.default_fs_type).map_err(refuse)?;
    let node_id = node_id(view, attachment, progress)?;
    let intent = intent(view, attachment, spec, &node_id).map_err(Action::Fail)?;

    let disk = view.disk(&spec.handle);
    progress.need_lock(VolumeLock { disk, node_id: node_id.clone(), scope: LockScope::of(spec) })?;
    multi_attach::check(view, orphans, attachment, spec, progress)?;
    // Before any finalizer, so that a missing Secret leaves nothing to undo.
    let secrets = progress.need_secret(profile.publish_secret.as_ref())?;

    let on_attachment = match intent {
        Some(change) => Some(Request::PatchAttachment(attachment.meta.clone(), change)),
        None if progress.attempt.evidence.attachment => None,
        None => Some(Request::GetAttachment(attachment.meta.name.clone())),
    };
    match (on_attachment, volume.and_then(|volume| secure_volume(view, volume, progress))) {
        // Together they save a round trip. If the volume fails, the intent is withdrawn; a retry does not risk that.
        (Some(first), Some(second)) if !progress.retrying => return Ok(Action::SendBoth(Box::new([first, second]))),
        (_, Some(request)) | (Some(request), None) => return Ok(Action::Send(request)),
        (None, None) => orphans.take_over(view, spec, volume, &node_id)?,
    }
    let whole = volume.and_then(|volume| progress.fresh(volume)?.spec.as_ref().ok()).unwrap_or(spec);
    Ok(Action::Send(Request::Publish(Publish {
        spec: Spec { handle: spec.handle.clone(), profile: whole.profile.clone() },
        node_id,
        capability,
        read_only: profile.read_only && can.publish_read_only,
        secrets,
    })))
}

/// The next patch that takes back an intent that no publish has followed, if there is such an intent.
///
/// A write that times out may still land, so the finalizer goes only after the record says that it is withdrawn.
/// Whoever sees that does not rely on it, and whoever publishes must first renew it, which outdates the removal.
pub fn withdrawal(view: &View, attachment: &Attachment, progress: &Progress) -> Option<Change> {
    let unused = progress.history == History::NeverPublished && attachment.meta.is_held_by(view.driver);
    if !unused || attachment.meta.deleting || progress.attempt.skip_withdrawal {
        return None;
    }
    Some(match (attachment.node_id.clone(), attachment.record()) {
        (Some(node_id), Some(record)) if !record.is_withdrawn() => {
            Change::PublishIntent { node_id, record: Some(Record { node_ids: [].into(), ..record.clone() }) }
        }
        _ => Change::RemoveIntent,
    })
}

/// On error, gives words that follow the volume's name.
fn attachable<'a>(attachment: &Attachment, volume: Option<&'a Volume>) -> Result<&'a Spec, String> {
    let volume = volume.ok_or("not found")?;
    if volume.meta.deleting {
        return Err("is marked for deletion".into());
    }
    let spec = volume.spec.as_ref().map_err(|reason| format!("cannot be attached: {reason}"))?;
    if spec.profile.driver != attachment.attacher {
        return Err(format!("belongs to driver {}, not {}", spec.profile.driver, attachment.attacher));
    }
    if let Some(recorded) = recorded_other_disk(attachment, &spec.handle) {
        return Err(format!("now has the handle {:?}, but this attachment is for {recorded:?}", spec.handle));
    }
    if !attachment.name_fits(&spec.handle) {
        return Err(format!("has the handle {:?}, but this attachment's name was made from another", spec.handle));
    }
    Ok(spec)
}

fn recorded_other_disk<'a>(attachment: &'a Attachment, handle: &str) -> Option<&'a Text> {
    let recorded = &attachment.record()?.handle;
    (!disk::is_same_in_volume(&attachment.attacher, recorded, handle)).then_some(recorded)
}

fn node_id(view: &View, attachment: &Attachment, progress: &Progress) -> Step<Text> {
    let name = &attachment.node;
    let node = progress.need_node(view, attachment)?;
    let node = node.ok_or_else(|| Action::Fail(format!("CSINode {name:?} not found")))?;
    node.id.ok_or_else(|| Action::Fail(format!("CSINode {name} does not contain driver {}", view.driver.name)))
}

/// The patch that must precede a publish to `node_id`, unless all of it is stored already.
fn intent(view: &View, attachment: &Attachment, spec: &Spec, node_id: &Text) -> Result<Option<Change>, String> {
    let record = match attachment.unreadable_record() {
        // Overwriting it could lose node IDs, so it stays, and only the other annotation can remember one.
        Some(unreadable) if attachment.node_id.as_ref().is_some_and(|earlier| earlier != node_id) => {
            return Err(format!("node {:?} has a new ID, which cannot be recorded: {unreadable}", attachment.node));
        }
        Some(_) => None,
        None => Some(record(attachment, spec, node_id)),
    };
    let stored = attachment.meta.is_held_by(view.driver)
        && attachment.node_id.as_ref() == Some(node_id)
        && attachment.record() == record.as_ref();
    Ok((!stored).then(|| Change::PublishIntent { node_id: node_id.clone(), record }))
}

fn record(attachment: &Attachment, spec: &Spec, node_id: &Text) -> Record {
    // Earlier releases detach only by a handle that the attachment's name was made from.
    let hashed = || disk::unlocated(&attachment.attacher, &spec.handle).filter(|it| attachment.is_named_after(it));
    let recorded = attachment.record().filter(|_| attachment.volume_name().is_some()).map(|it| it.handle.clone());
    let handle = recorded.or_else(|| hashed().map(Text::from)).unwrap_or_else(|| spec.handle.clone());
    Record {
        published_as: (handle != spec.handle).then(|| spec.handle.clone()),
        handle,
        secret: spec.profile.publish_secret.clone(),
        node_ids: attachment.node_ids().filter(|id| *id != node_id).chain([node_id]).cloned().collect(),
    }
}

/// The request that proves that `volume` holds our finalizer, unless that is proven.
fn secure_volume(view: &View, volume: &Volume, progress: &Progress) -> Option<Request> {
    if !volume.meta.is_held_by(view.driver) {
        return Some(Request::PatchVolume(volume.meta.clone(), VolumeChange::AddFinalizer));
    }
    progress.fresh(volume).is_none().then(|| Request::GetVolume(volume.meta.name.clone()))
}

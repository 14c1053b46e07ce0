//! From a new attachment to `attached: true`.

use super::{Progress, Request, Step, Turn, View, capability};
use crate::model::{Attachment, Change, Publish, Record, Source, Spec, Text, Volume};

pub fn next(view: &View, progress: &Progress) -> Step {
    let outdated =
        |record: &Record| view.volume.and_then(Volume::handle).is_some_and(|handle| *handle != record.handle);
    if progress.evidence.unused_claim && view.attachment.record().is_some_and(outdated) {
        // The claim was made from a cached volume that has since been replaced under its name.
        return Step::write(withdraw(view.attachment));
    }
    let claimed = view.attachment.meta.is_held_by(view.driver) && !view.attachment.has_void_claim();
    match &progress.published {
        Some(context) if claimed => Step::write(Change::Attached(context.clone())),
        _ => publish(view, progress).map_or_else(|first| first, |call| Step::Do(Request::Publish(call))),
    }
}

/// The next write that takes back an unused claim.
///
/// A write that times out may still land, so the finalizer goes only after the claim is void. Whoever sees a void claim
/// does not rely on it, and whoever publishes must first renew it, which outdates the finalizer's removal.
pub fn withdraw(attachment: &Attachment) -> Change {
    match (&attachment.node_id, attachment.record()) {
        (Some(node_id), Some(record)) if !attachment.has_void_claim() => {
            Change::Claim { node_id: node_id.clone(), record: Some(Record { node_ids: Vec::new(), ..record.clone() }) }
        }
        _ => Change::Withdraw,
    }
}

/// The call to make, or the step that must come before it.
fn publish(view: &View, progress: &Progress) -> Result<Publish, Step> {
    let View { attachment, driver, .. } = *view;
    if view.releasing_volume {
        return Err(Step::Wait);
    }
    let spec = spec(view, progress)?;
    let profile = &spec.profile;
    let capability =
        capability::of(profile, driver.can.single_node_multi_writer, view.default_fs_type).map_err(|reason| {
            match attachment.volume_name() {
                Some(name) => progress.blame_volume(name, format!("PersistentVolume {name:?} {reason}")),
                None => Step::Refuse(format!("the inline volume {reason}")),
            }
        })?;
    let node_id = node_id(view).map_err(Step::Refuse)?;
    let claim = claim(view, spec, node_id).map_err(Step::Refuse)?;

    let scope = profile.access_modes.is_multi_node().then(|| node_id.clone());
    progress.need_turn(Turn { handle: spec.handle.clone(), node_id: scope })?;
    // Before any finalizer, so that a missing Secret leaves nothing to undo.
    let secrets = progress.need_secret(profile.publish_secret.as_ref())?;

    let on_attachment =
        claim.map(Request::Write).or((!progress.evidence.attachment).then_some(Request::ReadAttachment));
    let on_volume = view.volume.and_then(|volume| secure_volume(view, progress, volume));
    match (on_attachment, on_volume) {
        // Together they save a round trip. If the volume fails, the claim is withdrawn; a retry does not risk that again.
        (Some(first), Some(second)) if !progress.retrying => Err(Step::DoBoth(Box::new([first, second]))),
        (_, Some(request)) | (Some(request), None) => Err(Step::Do(request)),
        (None, None) => Ok(Publish {
            spec: spec.clone(),
            node_id: node_id.clone(),
            capability,
            read_only: profile.read_only && driver.can.publish_read_only,
            secrets,
            migrated: profile.migrated || attachment.volume_name().is_none(),
        }),
    }
}

fn spec<'a>(view: &View<'a>, progress: &'a Progress) -> Result<&'a Spec, Step> {
    match &view.attachment.source {
        Source::Inline(spec) => Ok(spec),
        Source::Unknown => Err(Step::Refuse(super::UNKNOWN_SOURCE.into())),
        Source::Volume(name) => {
            // The cache drops volumes that are not ours, but the error should say whose they are.
            let read = progress.evidence.volume.as_ref().and_then(Option::as_deref);
            let volume = view.volume.or(read.filter(|volume| !volume.is_served_by(&view.driver.name)));
            attachable(view.attachment, volume)
                .map_err(|reason| progress.blame_volume(name, format!("PersistentVolume {name:?} {reason}")))
        }
    }
}

fn attachable<'a>(attachment: &Attachment, volume: Option<&'a Volume>) -> Result<&'a Spec, String> {
    let volume = volume.ok_or("not found")?;
    if volume.meta.deleting {
        return Err("is marked for deletion".into());
    }
    let spec = volume.spec.as_ref().map_err(|reason| format!("cannot be attached: {reason}"))?;
    if spec.profile.driver != attachment.attacher {
        return Err(format!("belongs to driver {}, not {}", spec.profile.driver, attachment.attacher));
    }
    if let Some(record) = attachment.record().filter(|record| record.handle != spec.handle) {
        return Err(format!("now has the handle {:?}, but this attachment is for {:?}", spec.handle, record.handle));
    }
    if !attachment.name_fits(&spec.handle) {
        return Err(format!("has the handle {:?}, but this attachment's name was made from another", spec.handle));
    }
    Ok(spec)
}

fn node_id<'a>(view: &View<'a>) -> Result<&'a Text, String> {
    let name = &view.attachment.node;
    let node = view.node.ok_or_else(|| format!("CSINode {name:?} not found"))?;
    node.id.as_ref().ok_or_else(|| format!("CSINode {name} does not contain driver {}", view.driver.name))
}

/// The write that must precede a publish to `node_id`, unless all of it is stored already.
fn claim(view: &View, spec: &Spec, node_id: &Text) -> Result<Option<Change>, String> {
    let attachment = view.attachment;
    let record = match attachment.unreadable_record() {
        // Overwriting it could lose node IDs, so it stays, and only the other annotation can remember one.
        Some(unreadable) if attachment.node_id.as_ref().is_some_and(|earlier| earlier != node_id) => {
            return Err(format!("node {:?} has a new ID, which cannot be recorded: {unreadable}", attachment.node));
        }
        Some(_) => None,
        None => {
            let earlier = attachment.node_ids().filter(|id| *id != node_id);
            let node_ids = earlier.chain([node_id]).cloned().collect();
            Some(Record { handle: spec.handle.clone(), secret: spec.profile.publish_secret.clone(), node_ids })
        }
    };
    let stored = attachment.meta.is_held_by(view.driver)
        && attachment.node_id.as_ref() == Some(node_id)
        && attachment.record() == record.as_ref();
    Ok((!stored).then(|| Change::Claim { node_id: node_id.clone(), record }))
}

/// The request that proves that `volume` holds our finalizer, unless that is proven.
fn secure_volume(view: &View, progress: &Progress, volume: &Volume) -> Option<Request> {
    if !volume.meta.is_held_by(view.driver) {
        return Some(Request::HoldVolume(volume.meta.clone()));
    }
    let was_found = matches!(progress.evidence.volume, Some(Some(_)));
    (!was_found).then(|| Request::ReadVolume(volume.meta.name.clone()))
}

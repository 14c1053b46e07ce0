//! From a deleted attachment to an unpublished volume.

use std::sync::Arc;

use super::{
    action::{Action, Request, Step},
    message,
    orphan::Orphans,
    progress::{History, Progress},
    target::Target,
    view::View,
};
use crate::model::{Attachment, Change, Source, Text, Unpublish, Volume, names::RECORD_ANNOTATION};

pub fn next(view: &View, orphans: &Orphans, attachment: &Attachment, progress: &Progress) -> Step<Action> {
    let volume = progress.volume(view, attachment);
    if progress.history != History::NeverPublished && !progress.released {
        unpublish(view, attachment, volume.as_deref(), progress)?;
    }
    // An earlier node ID that would not unpublish is noted before the record of it goes.
    if let Some(request) = volume.filter(|_| !progress.attempt.skip_notes).and_then(|it| orphans.save(view, &it)) {
        return Ok(Action::Send(request));
    }
    // If another finalizer keeps the object, only its status can tell that the volume is detached.
    let is_kept = attachment.meta.finalizers.len() > 1 && !progress.marked_detached;
    Ok(Action::patch(attachment, if is_kept { Change::Detached } else { Change::RemoveFinalizer }))
}

/// The live attachments to which the detach of `attachment` leaves the disk, instead of unpublishing it.
pub fn heirs(view: &View, attachment: &Attachment, progress: &Progress) -> Vec<Arc<Attachment>> {
    let Some(target) = Target::of(attachment, progress.volume(view, attachment).as_deref()) else { return Vec::new() };
    let left = attachment.node_ids().filter(|id| !progress.unpublished.contains(id));
    left.flat_map(|node_id| target.wanted_by(view, &attachment.node, node_id)).collect()
}

/// `Ok` once no node ID is left to unpublish.
fn unpublish(view: &View, attachment: &Attachment, volume: Option<&Volume>, progress: &Progress) -> Step<()> {
    let target = Target::of(attachment, volume).ok_or_else(|| unidentified(attachment, volume, progress))?;
    let current = current_id(view, attachment, progress)?;
    let earlier = attachment.node_ids().filter(|id| **id != current);
    let mut remaining = [&current].into_iter().chain(earlier).filter(|id| !progress.unpublished.contains(id));
    let Some(node_id) = remaining.find(|id| target.wanted_by(view, &attachment.node, id).is_empty()) else {
        return leave_to_others(view, attachment, &current, progress);
    };

    // A publish that the last leader cancelled could still land after our unpublish. That goes for a new attachment
    // too, which may have inherited the disk from the one that the publish was for.
    let may_be_under_way = !attachment.attached && !view.knowledge.handover_over;
    if !view.knowledge.attachments_listed || may_be_under_way {
        return Err(Action::Wait);
    }
    progress.need_lock(target.lock(view, node_id))?;
    let evidence = &progress.attempt.evidence;
    // With no record to agree with it, a cached volume could be an earlier one of the same name.
    if let Some(name) = target.volume.as_ref().filter(|_| attachment.record().is_none() && evidence.volume.is_none()) {
        return Err(Action::Send(Request::GetVolume(name.clone())));
    }
    target.need_no_unidentified_user(view, node_id, progress)?;
    if !evidence.attachment {
        return Err(Action::Send(Request::GetAttachment(attachment.meta.name.clone())));
    }
    let call = target.unpublish(node_id, progress.need_secret(target.secret.as_ref())?);
    Err(Action::Send(Request::Unpublish(Unpublish { superseded: *node_id != current, ..call })))
}

/// A disk is left to another attachment only on the word of a cache that has all that earlier leaders wrote.
fn leave_to_others(view: &View, attachment: &Attachment, current: &Text, progress: &Progress) -> Step<()> {
    let all_done = attachment.node_ids().chain([current]).all(|id| progress.unpublished.contains(id));
    if all_done || view.knowledge.attachments_listed { Ok(()) } else { Err(Action::Wait) }
}

fn current_id(view: &View, attachment: &Attachment, progress: &Progress) -> Step<Text> {
    let registered = progress.need_node(view, attachment)?.and_then(|node| node.id);
    registered.or_else(|| attachment.node_id.as_ref().or(attachment.node_ids().last()).cloned()).ok_or_else(|| {
        let (node, driver) = (&attachment.node, &view.driver.name);
        Action::Fail(format!("CSINode {node:?} gives no ID for driver {driver}, and the attachment records none"))
    })
}

fn unidentified(attachment: &Attachment, volume: Option<&Volume>, progress: &Progress) -> Action {
    let Source::Volume(name) = &attachment.source else { return Action::Fail(message::UNKNOWN_SOURCE.into()) };
    let state = if volume.is_some() { "is not the one that was attached" } else { "not found" };
    let record = match (attachment.unreadable_record(), attachment.record()) {
        (Some(unreadable), _) => unreadable.to_string(),
        (None, Some(record)) => format!(
            "the handle {:?} in the annotation {RECORD_ANNOTATION} does not fit the attachment's name",
            record.handle
        ),
        (None, None) => "the attachment does not record its handle".into(),
    };
    progress.blame_volume(name, &format!("{state}, and {record}"))
}

//! Orphans: disks that may be published to a node ID while no attachment says so.
//!
//! One arises when an attachment is forced away or loses the race between a DELETE and our first finalizer, and when an
//! earlier node ID will not unpublish. Each is undone or reported, and never forgotten:
//!
//! - The leader that witnesses it notes it on the PersistentVolume, so that it outlives the process.
//! - It is unpublished only if no kubelet can have mounted it, and only for an hour. So long it holds the volume.
//! - Its note ends when it is unpublished, when a live attachment takes the disk over, or when an operator removes it.

mod ledger;
mod unwitnessed;

pub use ledger::{Orphaned, Orphans};

use super::{
    action::{Action, LockScope, Request, Step, VolumeLock},
    progress::Progress,
    view::View,
};
use crate::model::{CallError, Code, DiskKey, OrphanKind, Text, Unpublish, names};

/// The next action for the orphan of `disk` on `node_id`.
pub fn reconcile(view: &View, orphans: &Orphans, disk: DiskKey, node_id: &Text, progress: &Progress) -> Action {
    let Some(orphan) = orphans.find(view, disk, node_id) else { return Action::Done };
    let Orphaned { note, target } = &orphan;
    if !view.knowledge.attachments_listed {
        return Action::Wait;
    }
    if target.wanted_by(view, &note.node, node_id).iter().any(|successor| successor.attached) {
        return Action::EndOrphan(disk, node_id.clone());
    }
    if !note.kind.is_undone() || !view.driver.can.publish {
        return Action::Done;
    }
    if !note.is_being_undone(view.now) || orphans.may_be_mounted(view, &orphan) {
        // The note of an earlier node ID stays as it is, so only the end of our own tries is news.
        if note.kind == OrphanKind::EarlierNodeID && !progress.retrying {
            return Action::Done;
        }
        return Action::AbandonOrphan(disk, node_id.clone());
    }
    if progress.attempt.called || progress.failure().is_some() {
        return Action::Requeue;
    }
    undo(view, &orphan, progress)
        .map_or_else(|prerequisite| prerequisite, |call| Action::Send(Request::Unpublish(call)))
}

fn undo(view: &View, Orphaned { note, target }: &Orphaned, progress: &Progress) -> Step<Unpublish> {
    if !view.knowledge.handover_over {
        return Err(Action::Wait);
    }
    // A call that may well hang must not hold up the disk's attach to another node.
    let may_hang = note.kind == OrphanKind::EarlierNodeID || progress.retrying;
    let lock = target.lock(view, &note.node_id);
    progress.need_lock(if may_hang { VolumeLock { scope: LockScope::ThisNode, ..lock } } else { lock })?;
    let evidence = &progress.attempt.evidence;
    // The note may have been taken off since the volume was cached.
    if let Some(name) = target.volume.as_ref().filter(|_| evidence.volume.is_none()) {
        return Err(Action::Send(Request::GetVolume(name.clone())));
    }
    // Orphans are known from the cache, so a more cautious note on this volume would be overlooked.
    if progress.uncached_volume(view).is_some_and(|volume| volume.notes.is_some()) {
        return Err(Action::Requeue);
    }
    target.need_no_unidentified_user(view, &note.node_id, progress)?;
    if !evidence.attachment {
        let successor = names::attachment(&target.handle, &view.driver.name, &note.node);
        return Err(Action::Send(Request::GetAttachment(successor.into())));
    }
    // A successor takes the note over before it publishes. Until then it may still go without a detach.
    let has_id = view.objects.node(&note.node).is_none_or(|node| node.id.as_ref().is_none_or(|id| *id == note.node_id));
    let others = || view.attachments_of(&target.handle, target.volume.as_ref(), None);
    let is_awaited =
        || progress.attempt.found_live || others().iter().any(|it| it.node == note.node && !it.meta.deleting);
    if has_id && is_awaited() || !target.wanted_by(view, &note.node, &note.node_id).is_empty() {
        return Err(Action::Requeue);
    }
    let call = target.unpublish(&note.node_id, progress.need_secret(target.secret.as_ref())?);
    Ok(Unpublish { superseded: note.kind == OrphanKind::EarlierNodeID, ..call })
}

/// The only error that counts as unpublished: the driver does not know an ID that the node no longer has.
pub fn is_unknown_to_driver(call: &Unpublish, error: &CallError) -> bool {
    call.superseded && error.from_driver && matches!(error.code, Code::NotFound | Code::InvalidArgument)
}

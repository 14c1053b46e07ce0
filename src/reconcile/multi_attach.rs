//! `--prevent-multi-attach`: a single-node volume is not published while it may be published to another node.

use super::{
    action::{Action, Step},
    orphan::Orphans,
    progress::{History, Progress},
    view::View,
};
use crate::model::{Attachment, OrphanKind, Spec, Volume};

/// The volume's lock must be held, so that of two attachments that arrive together one has its intent first.
pub fn check(view: &View, orphans: &Orphans, attachment: &Attachment, spec: &Spec, progress: &Progress) -> Step<()> {
    if !view.policy.prevent_multi_attach || spec.profile.access_modes.is_multi_node() || attachment.attached {
        return Ok(());
    }
    if !view.knowledge.attachments_listed {
        return Err(Action::Wait);
    }
    let refuse = |node: &str, why: String| {
        Err(Action::Fail(format!("this single-node volume may still be published to node {node:?}: {why}")))
    };
    // An intent goes before a mere wish. Among equals the oldest goes, or they would block each other.
    let has_intent = attachment.has_intent(view.driver) && progress.history != History::NeverPublished;
    let is_older =
        |other: &Attachment| (other.requested_at, &other.meta.name) < (attachment.requested_at, &attachment.meta.name);
    let blocks = |other: &Attachment| match other {
        _ if other.is_released(view.driver) => false,
        _ if other.attached => true,
        _ if other.has_intent(view.driver) => !has_intent || other.meta.deleting || is_older(other),
        // One that cannot be published anyway must not keep another waiting.
        _ => {
            let has_node = view.objects.node(&other.node).is_some_and(|node| node.id.is_some());
            !has_intent && is_older(other) && has_node && other.source == attachment.source
        }
    };
    let is_in_the_way = |other: &Attachment| other.node != attachment.node && blocks(other);
    let wait_for = |other: &Attachment| {
        refuse(&other.node, format!("it waits for the detach of VolumeAttachment {}", other.meta.name))
    };
    let others = view.attachments_of(&spec.handle, attachment.volume_name(), None);
    if let Some(other) = others.iter().find(|other| is_in_the_way(other)) {
        return wait_for(other);
    }
    // The Go attacher records no disk, and the watch that would bring the volume of its attachment may lag.
    let unidentified = view.objects.unidentified_attachments(None);
    for other in unidentified.iter().filter(|other| is_in_the_way(other) && other.name_fits(&spec.handle)) {
        if other.is_named_after(&spec.handle) || progress.need_is_of_disk(view, other, &spec.handle)? {
            return wait_for(other);
        }
    }
    let orphans_of_disk = orphans.of_disk(view, &spec.handle, attachment.volume_name());
    let uncached = progress.uncached_volume(view).map_or(&[][..], Volume::orphans);
    let notes = orphans_of_disk.iter().map(|orphan| &orphan.note).chain(uncached);
    let noted = notes.filter(|note| note.kind >= OrphanKind::NeverAttached).map(|note| &note.node);
    let gone = attachment.volume_name().into_iter().flat_map(|name| orphans.unidentified(name));
    let unnoted = gone.filter(|gone| gone.name_fits(&spec.handle)).map(|gone| &gone.node);
    match noted.chain(unnoted).find(|node| **node != attachment.node) {
        Some(node) => refuse(node, "its attachment there went without a detach".into()),
        None => Ok(()),
    }
}

//! Who else has a disk. Several attachments can stand for one: on other nodes, and under other names on the same.

use std::sync::Arc;

use super::{Target, View};
use crate::model::{Attachment, DiskKey, Orphan, OrphanKind, Place, Source, Text, disk};

/// The node that keeps a single-node volume from another, and what to tell that one.
#[derive(Debug, PartialEq)]
pub struct Holder {
    pub node: Text,
    pub reason: String,
}

/// Whether an attachment wants the disk on `node_id`. Its own detach will then unpublish it.
pub fn is_claimed(view: &View, target: &Target, node_id: &str) -> bool {
    let is_live = |it: &Attachment| !it.meta.deleting && (it.attached || it.meta.is_held_by(view.driver));
    let mut others = attachments(view, target, Place::Id(node_id)).chain(named_after(view, target, Place::Id(node_id)));
    others.any(|other| is_live(&other) || is_mounted_by_hand(view, &other))
}

/// Whether a live attachment says that the disk is attached on `node_id`.
pub fn is_attached_on(view: &View, handle: &str, node_id: &Text) -> bool {
    view.objects.attachments_of(view.disk(handle), Place::Id(node_id)).any(|other| {
        let volume = view.volume_of(&other);
        let is_disk =
            other.handle(volume.as_deref()).is_some_and(|it| disk::is_same_in_volume(&other.attacher, it, handle));
        is_disk && other.attached && !other.meta.deleting && other.node_id.as_ref() == Some(node_id)
    })
}

/// Whether a live attachment of the disk is on the machine of `gone`, however far it has got.
pub fn is_awaited(view: &View, gone: &Attachment, target: &Target, node_id: &str) -> bool {
    let places = [Place::Node(&gone.node), Place::Id(node_id)];
    places.into_iter().flat_map(|place| attachments(view, target, place)).any(|other| !other.meta.deleting)
}

/// Whether another attachment than `own` has the disk where an unpublish from `node_id` might reach it. That is on the
/// same machine under any ID; and anywhere for a single-node volume, since some drivers ignore the ID.
pub fn is_taken_over(view: &View, own: &Attachment, target: &Target, node_id: &str) -> bool {
    let places = if target.is_multi_node { vec![Place::Node(&own.node), Place::Id(node_id)] } else { vec![Place::Any] };
    let mut others = places.into_iter().flat_map(|place| {
        let may_be_of_disk = unidentified(view, place).filter(|other| other.name_fits(&target.handle));
        attachments(view, target, place).chain(may_be_of_disk)
    });
    others.any(|other| other.meta.uid != own.meta.uid && !other.is_released(view.driver) && view.is_attached(&other))
}

/// What keeps the single-node volume of `own` off its node. What is attached already is never kept off.
pub fn other_writer(
    view: &View,
    own: &Attachment,
    target: &Target,
    orphans: impl FnOnce() -> Vec<Orphan>,
) -> Option<Holder> {
    if target.is_multi_node || own.attached {
        return None;
    }
    let holder = |node: &Text, why: String| {
        let reason = format!("this single-node volume may still be published to node {node:?}: {why}");
        Holder { node: node.clone(), reason }
    };
    // Until its PersistentVolume is cached, an attachment that the Go attacher made is known only by that.
    let uncached = target.volume.iter().filter(|name| view.objects.volume(name).is_none());
    let of_uncached = uncached.flat_map(|name| view.objects.attachments_naming(name));
    let of_uncached = of_uncached.filter(|other| other.own_handle().is_none() && other.name_fits(&target.handle));
    for other in attachments(view, target, Place::Any).chain(of_uncached).filter(|other| other.node != own.node) {
        if let Some(way_out) = keeps_off(view, &other, own) {
            return Some(holder(&other.node, format!("VolumeAttachment {} {way_out}", other.meta.name)));
        }
    }
    let orphans = if view.policy.prevent_multi_attach { orphans() } else { Vec::new() };
    let orphan = orphans.iter().find(|note| note.node != own.node && note.kind >= OrphanKind::NeverAttached)?;
    let why = "its attachment there went without a detach; detach the disk, and run `kubectl attachments forget`";
    Some(holder(&orphan.node, why.into()))
}

/// Whether the change from `before` to `after` may let a second writer go ahead.
pub fn may_free_disk(view: &View, before: &Attachment, after: Option<&Attachment>) -> bool {
    let has_disk = |it: &Attachment| {
        let is_detaching = !it.is_released(view.driver) && (it.attached || it.meta.is_held_by(view.driver));
        let is_writing = view.is_attached(it) && !it.meta.deleting;
        is_writing || is_mounted_by_hand(view, it) || view.policy.prevent_multi_attach && is_detaching
    };
    has_disk(before) && !after.is_some_and(has_disk)
}

/// Why `other` keeps the disk from `own`, and how to end that.
fn keeps_off(view: &View, other: &Attachment, own: &Attachment) -> Option<&'static str> {
    if is_mounted_by_hand(view, other) {
        return Some("has it mounted by hand; run `kubectl attachments unmount` there");
    }
    if is_writer(view, other) {
        return Some("has it attached; delete that once nothing on its node uses the volume");
    }
    // Kubernetes goes on to the next node after a failed detach, and failover from a dead node depends on that.
    if !view.policy.prevent_multi_attach || other.is_released(view.driver) {
        return None;
    }
    // Of two that both have our finalizer the older goes, or they would block each other.
    let age = |it: &Attachment| (it.requested_at, it.meta.name.clone());
    let goes_first = !own.meta.is_held_by(view.driver) || other.meta.deleting || age(other) < age(own);
    (view.is_attached(other) || other.meta.is_held_by(view.driver) && goes_first).then_some("must be detached first")
}

/// Whether it says attached, and stays so on a machine that is still there. Deleted nodes often leave some behind.
fn is_writer(view: &View, attachment: &Attachment) -> bool {
    let registered = view.objects.node(&attachment.node).and_then(|node| node.id.clone());
    let has_machine = registered.is_some() && (attachment.node_id.is_none() || attachment.node_id == registered);
    view.is_attached(attachment) && !attachment.meta.deleting && has_machine
}

/// Whether a single-node disk under this key has writers on two nodes.
pub fn has_two_writers(view: &View, key: DiskKey) -> bool {
    let writers = || view.objects.attachments_of(key, Place::Any).filter(|it| is_writer(view, it));
    let single_node_handle = |attachment: &Attachment| {
        let volume = view.volume_of(attachment);
        let spec = match &attachment.source {
            Source::Inline(spec) => spec,
            _ => volume.as_ref()?.spec.as_ref().ok()?,
        };
        attachment.handle(volume.as_deref()).filter(|_| !spec.profile.access_modes.is_multi_node()).cloned()
    };
    let Some((first, handle)) = writers().find_map(|it| Some((it.clone(), single_node_handle(&it)?))) else {
        return false;
    };
    writers().filter(|other| other.node != first.node).any(|other| {
        other.handle(view.volume_of(&other).as_deref()).is_some_and(|it| disk::is_same(&other.attacher, it, &handle))
    })
}

fn is_mounted_by_hand(view: &View, attachment: &Attachment) -> bool {
    attachment.mark.is_some() && !attachment.is_released(view.driver)
}

/// The attachments that are known to be of the disk.
pub(super) fn attachments<'a>(
    view: &'a View,
    target: &'a Target,
    place: Place<'a>,
) -> impl Iterator<Item = Arc<Attachment>> {
    view.objects.attachments_of(view.disk(&target.handle), place).filter(|other| {
        let volume = view.volume_of(other);
        other.handle(volume.as_deref()).is_some_and(|handle| target.is_disk(view.driver, handle, other.volume_name()))
    })
}

/// Those that the Go attacher made, and whose PersistentVolume is missing or not yet cached.
fn unidentified<'a>(view: &'a View, place: Place<'a>) -> impl Iterator<Item = Arc<Attachment>> {
    view.objects.attachments_of(view.disk(""), place)
}

fn named_after<'a>(view: &'a View, target: &'a Target, place: Place<'a>) -> impl Iterator<Item = Arc<Attachment>> {
    let unlocated = disk::unlocated(&view.driver.name, &target.handle);
    unidentified(view, place).filter(move |it| {
        it.is_named_after(&target.handle) || unlocated.as_ref().is_some_and(|handle| it.is_named_after(handle))
    })
}

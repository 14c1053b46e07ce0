//! Orphans: disks that may be published to a node ID while no attachment says so.
//!
//! One arises when an attachment goes without our detach, when an earlier node ID will not unpublish, and when only the
//! driver's listing shows a disk on a node. Each gets a [note](notes) on its PersistentVolume.
//!
//! **A note is a report, and never causes a call.** Backups copy annotations, and anyone can edit them. Only the leader
//! that saw an attachment's deletion may detach it, [from memory](memory).

mod memory;
mod notes;

use std::{sync::Arc, time::Duration};

use self::{memory::Memory, notes::Notes};
use super::{queue::Lock, state::State};
use crate::{
    cache::Update,
    config::Config,
    k8s::Resource,
    model::{Attachment, Clock, DiskKey, Key, Meta, Objects, Operation, Orphan, OrphanKind, OrphanNotes, Text, Volume},
    reconcile::{
        Memo, Target, attach, claims,
        departure::{self, Departure, Witness},
    },
};
pub use notes::Orphaned;

pub struct Orphans {
    notes: Notes,
    memory: Memory,
    /// Without leader election: how long another pod's detach may take.
    rival_timeout: Option<Duration>,
}

impl Orphans {
    pub fn new(config: &Config, clock: Clock) -> Self {
        let rival_timeout = config.leader_election.is_none().then_some(config.timeout);
        Self { notes: Notes::new(clock), memory: Memory::default(), rival_timeout }
    }

    /// The last version of an attachment that is to be detached from memory.
    pub fn remembered(&self, key: &Key) -> Option<Arc<Attachment>> {
        self.memory.attachment(key)
    }
}

/// What begins an orphan.
impl State {
    /// `before` is gone, or only others' finalizers keep it, so no detach can follow.
    pub fn attachment_ended(&mut self, before: &Arc<Attachment>, update: &Update<Attachment>) {
        let is_same = |it: &&Arc<Attachment>| it.meta.uid == before.meta.uid;
        let deleted_event = update.deleted_event.as_ref().filter(is_same);
        let last = deleted_event.or(update.after.as_ref().filter(is_same)).unwrap_or(before);
        let (view, unknown) = (self.cluster.view(), Memo::default());
        let memo = view.memos.get(&last.key()).unwrap_or(&unknown);
        let witness = Witness {
            has_caught_up: self.readiness.has_caught_up(),
            has_driver: self.readiness.may_call(),
            rival_timeout: self.orphans.rival_timeout,
            saw_deleted_event: deleted_event.is_some(),
        };
        let departure = departure::judge(&view, last, memo, &witness).filter(|_| self.readiness.leads());
        let target = Target::of(last, view.volume_of(last).as_deref());

        // The operator has forced it away to get the disk elsewhere, so its unpublish must not hold that up.
        if let Some(target) = target.as_ref().filter(|_| memo.running == Some(Operation::Detach)) {
            self.attachment_queue.unlock(&last.key(), &Lock::Disk(view.disk(&target.handle)));
        }
        let Some(Departure { node_ids, was_never_attached }) = departure else { return };
        let Some(target) = target else {
            return node_ids.iter().for_each(|node_id| self.reporter.unidentified_orphan(last, node_id));
        };
        // An earlier note may stand for a mount, and so may one that the cache has yet to show.
        let is_only_orphan = self.readiness.trusts(Resource::Volumes) && !self.orphans.notes.has_any(&view, &target);
        let is_undone = was_never_attached && is_only_orphan && witness.has_caught_up;
        let kind = if is_undone { OrphanKind::NeverAttached } else { OrphanKind::MaybeMounted };
        for node_id in &node_ids {
            if is_undone && last.records(node_id) {
                self.orphans.memory.plan_undo(&self.cluster.view(), last, &target, node_id);
            }
            self.note(&target, &last.node, node_id, kind);
        }
    }

    pub fn earlier_id_left(&mut self, attachment: &Attachment, target: &Target, node_id: &Text) {
        self.note(target, &attachment.node, node_id, OrphanKind::EarlierNodeID);
    }

    /// Two listings running have shown the disk there without an attachment.
    pub fn orphan_listed(&mut self, target: &Target, node: &Text, node_id: &Text) {
        let view = self.cluster.view();
        if self.orphans.notes.find(&view, view.disk(&target.handle), node_id).is_none() {
            self.note(target, node, node_id, OrphanKind::Listed);
        }
    }

    fn note(&mut self, target: &Target, node: &Text, node_id: &Text, kind: OrphanKind) {
        let view = self.cluster.view();
        if claims::is_attached_on(&view, &target.handle, node_id) {
            return;
        }
        let (disk, orphan) = (view.disk(&target.handle), self.orphans.notes.add(&view, target, node, node_id, kind));
        self.reporter.orphan_found(&orphan, self.orphans.memory.is_undoing(disk, node_id));
        self.store_note(disk, node_id);
    }
}

/// What ends an orphan.
impl State {
    /// Takes in a version of an attachment, which may say that it has the disk.
    pub fn see_attached(&mut self, attachment: &Attachment) {
        let Some(node_id) = attachment.node_id.as_ref().filter(|_| attachment.attached) else { return };
        let volume = self.cluster.view().volume_of(attachment);
        let Some(handle) = attachment.handle(volume.as_deref()) else { return };
        if !attachment.meta.deleting {
            self.end_orphan(self.cluster.view().disk(handle), node_id);
        }
        self.disk_claimed(attachment, handle, node_id);
    }

    pub fn disk_unpublished(&mut self, attachment: &Arc<Attachment>, target: &Target, node_id: &Text) {
        self.end_orphan(self.cluster.view().disk(&target.handle), node_id);
        if !attachment.attached && self.cluster.memo(attachment).may_publish_land_late() {
            self.orphans.memory.plan_repeats(&self.cluster.view(), attachment, target, node_id);
        }
    }

    /// A listing refutes the note, unless a detach from memory is still to settle it.
    pub fn orphan_unlisted(&mut self, orphan: &Orphaned) {
        let (view, node_id) = (self.cluster.view(), &orphan.note.node_id);
        let disk = view.disk(&orphan.handle);
        let is_unchanged = self.orphans.notes.find(&view, disk, node_id).is_some_and(|now| now.note == orphan.note);
        if is_unchanged && !self.orphans.memory.is_undoing(disk, node_id) {
            self.end_orphan(disk, node_id);
        }
    }

    /// Takes in a change of a PersistentVolume, whose notes may have come or gone with it.
    pub fn see_notes(&mut self, update: &Update<Volume>) {
        if let Some(volume) = update.deleted() {
            let memory = &self.orphans.memory;
            let is_undoing = |disk, node_id: &Text| memory.is_undoing(disk, node_id);
            let dropped = self.orphans.notes.volume_gone(&self.cluster.view(), volume, is_undoing);
            dropped.iter().filter(|_| self.readiness.leads()).for_each(|orphan| self.reporter.orphan_dropped(orphan));
        }
        let notes = |volume: &Option<Arc<Volume>>| volume.as_ref().and_then(|volume| volume.notes.clone());
        let Some(volume) = update.after.as_ref().or(update.before.as_ref()) else { return };
        let Some(handle) = volume.handle() else { return };
        let disk = self.cluster.view().disk(handle);
        if notes(&update.before) != notes(&update.after) {
            volume.orphans().iter().for_each(|note| self.end_if_attached(handle, &note.node_id));
            if self.cluster.policy.prevent_multi_attach && !volume.is_multi_node() {
                self.wake_second_writers(Some(handle), None);
            }
        }
        if (update.before.is_none() || update.deleted().is_some()) && self.orphans.notes.has_unsaved(disk) {
            self.wake_volume(&volume.meta.name);
        }
    }

    pub fn resync_orphans(&mut self) {
        for orphan in self.all_orphans() {
            self.end_if_attached(&orphan.handle, &orphan.note.node_id);
        }
        self.orphans
            .notes
            .volumes_to_write(&self.cluster.view(), None)
            .iter()
            .for_each(|name| self.enqueue_volume(name));
        self.orphans.memory.keys().iter().for_each(|key| self.enqueue(key));
    }

    fn end_if_attached(&mut self, handle: &str, node_id: &Text) {
        let view = self.cluster.view();
        if claims::is_attached_on(&view, handle, node_id) {
            self.end_orphan(view.disk(handle), node_id);
        }
    }

    fn end_orphan(&mut self, disk: DiskKey, node_id: &Text) {
        // The cache of a leader that has not caught up may show an attachment that was forced away long ago.
        if !self.readiness.has_caught_up() {
            if !self.readiness.leads() {
                self.orphans.notes.discard_unsaved(disk, node_id);
            }
            return;
        }
        if let Some(orphan) = self.orphans.notes.end(&self.cluster.view(), disk, node_id) {
            self.reporter.orphan_ended(&orphan);
            self.store_note(disk, node_id);
        }
    }
}

/// What others need to know of orphans.
impl State {
    pub fn all_orphans(&self) -> Vec<Orphaned> {
        self.orphans.notes.all(&self.cluster.view(), None)
    }

    /// The notes of the disk that `plan` would publish. Its PersistentVolume may not be cached yet.
    pub fn orphans_of(&self, plan: &attach::Plan) -> Vec<Orphan> {
        let view = self.cluster.view();
        let uncached = plan.volume.iter().filter(|volume| view.objects.volume(&volume.meta.name).is_none());
        let known = self.orphans.notes.all(&view, Some(view.disk(&plan.target.handle)));
        let of_disk =
            known.into_iter().filter(|orphan| plan.target.is_disk(view.driver, &orphan.handle, orphan.volume.as_ref()));
        of_disk.map(|orphan| orphan.note).chain(uncached.flat_map(|volume| volume.orphans().to_vec())).collect()
    }

    /// Whether an unpublish from `node_id`, which the Go attacher would not send, might take the disk from a pod.
    pub fn may_be_in_use(&self, attachment: &Attachment, target: &Target, node_id: &Text) -> bool {
        let view = self.cluster.view();
        let is_mounted = |orphan: &Orphaned| {
            let is_in_reach = !target.is_multi_node || orphan.note.node == attachment.node;
            is_in_reach && matches!(orphan.note.kind, OrphanKind::MaybeMounted | OrphanKind::Listed)
        };
        let orphans = self.orphans.notes.all(&view, Some(view.disk(&target.handle)));
        claims::is_taken_over(&view, attachment, target, node_id) || orphans.iter().any(is_mounted)
    }

    /// The notes that the PersistentVolume `name` should have, unless it has them.
    pub fn notes_to_write(&mut self, name: &Text) -> Option<(Meta, OrphanNotes)> {
        let volume = self.cluster.cache.volume(name).filter(|_| self.readiness.leads())?;
        Some((volume.meta.clone(), self.orphans.notes.update_of(&self.cluster.view(), &volume)?))
    }

    fn store_note(&self, disk: DiskKey, node_id: &Text) {
        for name in self.orphans.notes.volumes_to_write(&self.cluster.view(), Some((disk, node_id))) {
            self.wake_volume(&name);
        }
        self.changed.notify_one();
    }
}

//! Judges each call when it begins, and each unpublish when it takes a disk away.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::{Rc, Weak},
    time::Duration,
};

use super::{Judge, Life};
use crate::{
    k8s::Resource,
    model::{Attachment, Code, Operation, Text},
    sim::{
        SECOND,
        backend::{Call, Pair, node_of},
        process::{Process, TermId},
        world::{Actor, World},
    },
};

/// No attempt takes longer from its first look at the cache to its call, unless the process is paused.
const LONGEST_PREPARATION: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Calls {
    /// By number, those that are awaited or have yet to take effect.
    open: BTreeMap<usize, Open>,
    /// By process and name, the attachment that a read has shown, until a call is made on its word.
    reads: BTreeMap<(usize, Text), Attachment>,
    /// When the last publish that answered `OK` was sent.
    confirmed: BTreeMap<Pair, Duration>,
    /// How the last unpublish ended, and when it was sent.
    unpublished: BTreeMap<Pair, (Code, Duration)>,
    timed_out: BTreeSet<Pair>,
}

struct Open {
    pair: Pair,
    term: TermId,
    reason: Reason,
    awaited: Weak<()>,
}

/// Why a call is made.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    /// A publish, or any call of the Go attacher.
    Other,
    /// The unpublish that the Go attacher would send too.
    Detach,
    EarlierId,
    FromMemory,
}

impl Calls {
    pub(super) fn was_confirmed(&self, pair: &Pair, since: Duration) -> bool {
        self.confirmed.get(pair).is_some_and(|at| *at >= since)
    }

    pub(super) fn was_confirmed_anywhere(&self, disk: &Text, since: Duration) -> bool {
        self.confirmed.iter().any(|(pair, at)| pair.0 == *disk && *at + LONGEST_PREPARATION >= since)
    }

    pub(super) fn last_unpublish(&self, pair: &Pair) -> Option<(Code, Duration)> {
        self.unpublished.get(pair).copied()
    }
}

impl Judge {
    pub fn read(&mut self, process: &Process, name: &str, found: Option<&Attachment>) {
        let key = (process.id, Text::from(name));
        match found {
            Some(found) => _ = self.calls.reads.insert(key, found.clone()),
            None => _ = self.calls.reads.remove(&key),
        }
    }

    pub fn was_aborted(&self, pair: &Pair, since: Duration) -> bool {
        self.calls.last_unpublish(pair).is_some_and(|(code, sent)| code == Code::Aborted && sent >= since)
    }

    /// The caller keeps the result for as long as it waits for the answer.
    pub fn call_began(
        &mut self,
        world: &World,
        process: &Process,
        number: usize,
        call: &Call,
        has_secret: bool,
    ) -> Rc<()> {
        let reason = match call.operation {
            Operation::Detach if !process.is_go => self.check_unpublish(world, process, call),
            _ => Reason::Other,
        };
        if !process.is_go {
            self.check_any_call(world, process, call, reason, has_secret);
        }
        if !process.is_go && call.operation == Operation::Attach {
            self.check_publish(world, process, call);
        }
        if process.is_go && call.operation == Operation::Attach && !self.is_accounted_for(world, &call.pair) {
            self.leaks.excuse(world.backend.borrow().place(&call.pair));
        }
        let awaited = Rc::new(());
        let open = Open { pair: call.pair.clone(), term: process.term(), reason, awaited: Rc::downgrade(&awaited) };
        let backend = world.backend.borrow();
        self.calls.open.retain(|number, open| open.awaited.strong_count() > 0 || backend.is_pending(*number));
        self.calls.open.insert(number, open);
        awaited
    }

    pub fn call_answered(&mut self, call: &Call, code: Code) {
        match call.operation {
            Operation::Attach if code == Code::Ok => _ = self.calls.confirmed.insert(call.pair.clone(), call.at),
            Operation::Attach => {}
            Operation::Detach => {
                self.calls.unpublished.insert(call.pair.clone(), (code, call.at));
                self.calls.timed_out.extend((code == Code::DeadlineExceeded).then(|| call.pair.clone()));
            }
        }
    }

    pub fn call_landed(&mut self, world: &World, number: usize, call: &Call, taken: &[Pair]) {
        let disk = &call.pair.0;
        if call.operation == Operation::Attach {
            let live = self.lives_of(disk).filter(|life| life.exists);
            live.for_each(|life| world.kubelets.borrow_mut().see(world, &life.attachment, disk));
            return self.leaks.landed(world, &call.pair);
        }
        let open = self.calls.open.get(&number);
        let reason = open.map_or(Reason::Other, |open| open.reason);
        let is_awaited = open.is_some_and(|open| open.awaited.strong_count() > 0);
        let term = open.filter(|_| reason != Reason::Other).map(|open| open.term);
        for place in taken {
            let Some(mounted) = world.kubelets.borrow_mut().lose(place) else { continue };
            let is_as_in_go = matches!(reason, Reason::Other | Reason::Detach);
            let lands_late = !is_awaited && mounted > call.at;
            let has_no_note = self.leaks.is_unknown(world, place) || self.has_lost_its_volume(world, place);
            let is_excused = is_as_in_go || lands_late || has_no_note;
            world.require(is_excused, "a disk is taken from a pod, and the Go attacher would leave it", Some(disk));
        }
        self.unpublished(world, call, taken, term);
    }

    /// Whether the PersistentVolume of a pod's last attachment has gone since, and the note with it.
    fn has_lost_its_volume(&self, world: &World, (disk, machine): &Pair) -> bool {
        let is_mounted = |life: &&Life| life.attached.is_some() && life.attachment.node == node_of(machine);
        let last = self.lives_of(disk).filter(is_mounted).last().filter(|life| !life.exists);
        let Some((life, name)) = last.and_then(|life| Some((life, life.attachment.volume_name()?))) else {
            return false;
        };
        let is_replaced = self.volumes.get(name).is_some_and(|(_, since)| *since > life.last_seen);
        is_replaced || world.store.borrow().volumes.get(name).is_none()
    }

    fn check_any_call(&self, world: &World, process: &Process, call: &Call, reason: Reason, has_secret: bool) {
        let disk = Some(&call.pair.0);
        let is_alone = world.processes.borrow().iter().all(|other| other.id == process.id || !other.leads());
        let holds_lease = !process.is_elected || self.lease_writer == process.id;
        world.require(is_alone && holds_lease, "a call from a replica that is not the only leader", disk);

        let running = self.running(process);
        world.require(running.clone().count() < world.config.worker_threads, "more calls than workers", disk);
        let is_same_node = |open: &Open| open.pair.0 == call.pair.0 && node_of(&open.pair.1) == node_of(&call.pair.1);
        world.require(!running.clone().any(is_same_node), "two calls at once for one disk and node", disk);

        // An ordinary detach holds up nothing once it has timed out, or its attachment is forced away.
        let is_locking = |pair: &Pair, reason| {
            let is_wanted =
                |life: &Life| life.is_held && life.deleted.is_some() && life.attachment.node == node_of(&pair.1);
            let was_forced = |life: &Life| !life.is_held && life.last_seen + LONGEST_PREPARATION > call.at;
            let is_of_node = |id: &Text| {
                let is_named = |life: &Life| life.attachment.node == node_of(&pair.1) && life.names(id);
                node_of(id) == node_of(&pair.1) || self.lives_of(&pair.0).any(is_named)
            };
            let has_timed_out = self.calls.timed_out.iter().any(|it| it.0 == pair.0 && is_of_node(&it.1));
            matches!(reason, Reason::Other | Reason::FromMemory)
                || !has_timed_out && self.lives_of(&pair.0).any(is_wanted) && !self.lives_of(&pair.0).any(was_forced)
        };
        let is_second = running.clone().any(|open| open.pair.0 == call.pair.0 && is_locking(&open.pair, open.reason));
        let is_shared = world.backend.borrow().is_multi_node(&call.pair.0) || !is_locking(&call.pair, reason);
        world.require(is_shared || !is_second, "two calls at once for a single-node volume", disk);

        let volume = self.volumes.get(&call.pair.0).and_then(|(volume, _)| volume.spec.as_ref().ok());
        let needs_secret = volume.is_some_and(|spec| spec.profile.publish_secret.is_some());
        world.require(has_secret == needs_secret, "a call without its Secret", disk);
    }

    fn check_publish(&self, world: &World, process: &Process, call: &Call) {
        let (disk, node_id) = &call.pair;
        let retired = self.retired_ids.get(node_id);
        let is_current = retired.is_none_or(|retired| *retired + SECOND / 100 >= process.terms.get().1);
        world.require(is_current, "a publish to a node ID from before the term", Some(disk));

        let mut own = self.lives_of(disk).filter(|life| life.names(node_id));
        let is_of_term = |life: &Life| life.exists || life.last_seen >= process.terms.get().1;
        world.require(own.clone().any(is_of_term), "a publish for an attachment that went before the term", Some(disk));
        let is_protected = |life: &Life| {
            let Some((volume, since)) = life.attachment.volume_name().and_then(|it| self.volumes.get(it)) else {
                return true;
            };
            let may_be_unseen =
                !process.has_followed(Resource::Volumes, *since) || *since + LONGEST_PREPARATION > call.at;
            volume.meta.is_held_by(&world.driver) || volume.meta.deleting || may_be_unseen && *since > Duration::ZERO
        };
        world.require(own.clone().any(is_protected), "a publish of a volume without our finalizer", Some(disk));

        if !world.backend.borrow().is_multi_node(disk) && !own.any(|life| life.attached.is_some()) {
            let elsewhere = self.lives_of(disk).filter(|life| life.attachment.node != node_of(node_id));
            let is_second = elsewhere.clone().any(|life| self.is_known_writer(world, process, life));
            world.require(!is_second, "a single-node volume gets a second node", Some(disk));
        }
    }

    /// Whether `life` must keep its single-node disk off other nodes, by what `process` cannot fail to know.
    fn is_known_writer(&self, world: &World, process: &Process, life: &Life) -> bool {
        let Some((since, writer)) = life.attached else { return false };
        let long_ago = world.elapsed().saturating_sub(LONGEST_PREPARATION);
        let is_own = writer == Actor::Ours(process.term());
        let is_seen = since <= long_ago && process.has_followed(Resource::Attachments, long_ago);
        if !(is_own || is_seen) || !self.tells_its_disk(world, process, life) {
            return false;
        }
        let (node_id, registered) = &self.nodes[&life.attachment.node];
        let has_node = *node_id == life.attachment.node_id && *registered <= since;
        let is_node_seen = process.has_followed(Resource::Nodes, since.max(long_ago));
        let is_marked = life.attachment.mark.is_some() && life.is_held && is_seen && life.last_seen <= long_ago;
        let is_writing = life.exists && !life.attachment.meta.deleting && has_node && is_node_seen;
        let is_detaching = life.is_held && life.attachment.attached;
        is_marked || is_writing || world.config.prevent_multi_attach && is_detaching
    }

    /// An attachment that the Go attacher made tells its disk only through its PersistentVolume.
    fn tells_its_disk(&self, world: &World, process: &Process, life: &Life) -> bool {
        let Some(name) = life.attachment.volume_name().filter(|_| life.attachment.record().is_none()) else {
            return true;
        };
        let since = self.volumes.get(name).map(|(_, since)| *since);
        let is_old = |since: Duration| since.is_zero() || since + LONGEST_PREPARATION < world.elapsed();
        let is_seen = |since: Duration| process.has_followed(Resource::Volumes, since.max(process.terms.get().1));
        world.store.borrow().volumes.get(name).is_some() && since.is_some_and(|since| is_old(since) && is_seen(since))
    }

    fn check_unpublish(&mut self, world: &World, process: &Process, call: &Call) -> Reason {
        let (disk, node_id) = &call.pair;
        let claims = |life: &Life| life.is_in_use() && life.attachment.node_id.as_ref() == Some(node_id);
        let is_claimed = self.lives_of(disk).any(|life| claims(life) && self.tells_its_disk(world, process, life));
        world.require(!is_claimed, "an unpublish from a node where an attachment is in use", Some(disk));

        let is_for_it = |it: &Attachment| it.node == node_of(node_id) || it.node_ids().any(|id| id == node_id);
        let is_due = |it: &Attachment| it.meta.deleting && it.meta.is_held_by(&world.driver) && it.mark.is_none();
        let is_gone = |life: &&Life| !life.is_held && life.deleted.is_some() && !life.attachment.attached;
        let is_of_term = |life: &&Life| life.last_seen >= process.terms.get().1;
        let remembered = || self.lives_of(disk).filter(is_gone).filter(is_of_term).map(|life| &life.attachment);
        let is_asked_for = remembered().any(is_for_it);
        // A call from memory reads the name too, and may find a successor that is being deleted.
        let is_remembered = remembered().any(|it| it.recorded_ids().contains(node_id));
        let explains = |it: &Attachment| {
            !is_remembered
                || it.recorded_ids().contains(node_id)
                || self.would_go_unpublish(world, process, it, node_id)
        };
        let mut reads = self.calls.reads.iter().filter(|((reader, _), it)| *reader == process.id && is_due(it));
        let read = reads.find(|(_, it)| self.disks.get(&it.meta.uid) == Some(disk) && is_for_it(it) && explains(it));
        if let Some(attachment) = read.map(|(key, _)| key.clone()).and_then(|key| self.calls.reads.remove(&key)) {
            if self.would_go_unpublish(world, process, &attachment, node_id) {
                return Reason::Detach;
            }
            world.reach("an earlier node ID is unpublished");
            let is_recorded = attachment.record().is_some_and(|record| record.node_ids.contains(node_id));
            let is_ours = is_recorded && node_of(node_id) == attachment.node;
            world.require(is_ours, "an unpublish from a node ID that we never recorded", Some(disk));
            return Reason::EarlierId;
        }
        world.reach("an unpublish from memory");
        world.require(is_asked_for, "an unpublish that no deletion has asked for", Some(disk));
        let is_successor = |life: &Life| {
            let is_seen = life.created + SECOND / 10 < call.at
                && process.has_followed(Resource::Attachments, life.created)
                && self.tells_its_disk(world, process, life);
            is_seen && life.exists && !life.attachment.meta.deleting && life.attachment.node == node_of(node_id)
        };
        let has_successor = self.lives_of(disk).any(is_successor);
        world.require(!has_successor, "an unpublish from memory while the node waits for the disk", Some(disk));
        Reason::FromMemory
    }

    /// The Go attacher takes the ID from its cache of CSINodes, or else from the annotation.
    fn would_go_unpublish(&self, world: &World, process: &Process, attachment: &Attachment, node_id: &Text) -> bool {
        let (registered, since) = self.nodes.get(&attachment.node).cloned().unwrap_or_default();
        let long_ago = world.elapsed().saturating_sub(LONGEST_PREPARATION);
        let may_be_unseen = !since.is_zero() && (since > long_ago || !process.has_followed(Resource::Nodes, long_ago));
        let is_annotated = attachment.node_id.as_ref() == Some(node_id);
        let is_latest =
            self.is_latest_unpublished(attachment, node_id) && (is_annotated || node_of(node_id) == attachment.node);
        // A CSINode that cannot be read leaves the annotation too.
        let is_unread = !process.has_followed(Resource::Nodes, process.terms.get().1) && is_annotated;
        registered.as_ref().or(attachment.node_id.as_ref()) == Some(node_id)
            || (may_be_unseen || is_unread) && is_latest
    }

    /// Whether no later ID of its node has been unpublished since the deletion of `attachment`.
    fn is_latest_unpublished(&self, attachment: &Attachment, node_id: &Text) -> bool {
        let disk = &self.disks[&attachment.meta.uid];
        let deleted = self.lives_of(disk).find(|life| life.attachment.meta.uid == attachment.meta.uid);
        let deleted = deleted.and_then(|life| life.deleted).unwrap_or_default();
        let is_later = |(its_disk, id): &Pair| its_disk == disk && node_of(id) == node_of(node_id) && id > node_id;
        !self.calls.unpublished.iter().any(|(pair, (code, at))| is_later(pair) && *code == Code::Ok && *at >= deleted)
    }

    fn running(&self, process: &Process) -> impl Iterator<Item = &Open> + Clone {
        self.calls.open.values().filter(|open| open.term.0 == process.id && open.awaited.strong_count() > 0)
    }
}

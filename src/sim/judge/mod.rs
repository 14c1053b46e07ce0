//! Judges each step by the guarantees, from what can be seen outside the replicas. It shares no decision with them.
//!
//! | Part | It looks for |
//! |---|---|
//! | This file | a false status, a PersistentVolume that is released in use, and a Secret in a message |
//! | [`calls`] | calls that must not be made, and disks that are taken from pods |
//! | [`leaks`] | disks that are forgotten |
//! | [`notes`] | notes without a cause |
//!
//! Each excuse is a limit that `docs/guarantees.md` states. The Go attacher is held only to what it promises.

mod calls;
mod leaks;
mod notes;

use std::{collections::BTreeMap, time::Duration};

use self::{calls::Calls, leaks::Leaks, notes::Notes};
use super::{
    backend::{Pair, disk_of},
    world::{Actor, World},
};
use crate::model::{Attachment, Text, Uid, Volume};

#[derive(Default)]
pub struct Judge {
    pub leaks: Leaks,
    pub notes: Notes,
    /// The process that last wrote the Lease.
    pub lease_writer: usize,
    calls: Calls,
    /// By disk, every attachment that our driver has had.
    lives: BTreeMap<Text, Vec<Life>>,
    disks: BTreeMap<Uid, Text>,
    /// By name, as last written, and when one of that name last came or was forced away.
    volumes: BTreeMap<Text, (Volume, Duration)>,
    /// By name, the ID that each CSINode has, and since when.
    nodes: BTreeMap<Text, (Option<Text>, Duration)>,
    /// When each node ID stopped being its node's.
    retired_ids: BTreeMap<Text, Duration>,
}

/// An attachment from its creation on.
#[derive(Clone)]
struct Life {
    /// As last written.
    attachment: Attachment,
    exists: bool,
    is_held: bool,
    created: Duration,
    /// When its deletion was asked for while it had our finalizer.
    deleted: Option<Duration>,
    /// When it first said attached, and by whose write.
    attached: Option<(Duration, Actor)>,
    /// When it was last there.
    last_seen: Duration,
}

impl Life {
    /// Whether it says that the disk may be published to `node_id`.
    fn names(&self, node_id: &Text) -> bool {
        self.attachment.node_ids().any(|id| id == node_id)
    }

    fn records(&self, node_id: &Text) -> bool {
        self.attachment.record().is_some_and(|record| record.node_ids.contains(node_id))
    }

    /// Whether a pod, or someone by hand, may use the disk on its word.
    fn is_in_use(&self) -> bool {
        let is_marked = self.attachment.mark.is_some() && self.is_held;
        self.exists && (self.attachment.attached && !self.attachment.meta.deleting || is_marked)
    }
}

impl Judge {
    pub fn told(&mut self, world: &World, message: &str) {
        world.require(!message.contains("hunter2"), "a Secret is in a status or an Event", None);
        self.leaks.reported(message);
    }

    pub fn disk(&self, attachment: &Attachment) -> Option<Text> {
        self.disks.get(&attachment.meta.uid).cloned()
    }

    /// Whether another attachment than `except` keeps `disk` in use on `node`.
    pub fn is_in_use(&self, disk: &Text, node: &Text, except: &Uid) -> bool {
        let mut others = self.lives_of(disk).filter(|life| life.attachment.meta.uid != *except);
        others.any(|life| life.is_in_use() && life.attachment.node == *node)
    }

    /// Takes in the changes since the logs had the lengths `from`.
    pub fn written(&mut self, world: &World, actor: Actor, from: [usize; 3]) {
        let store = world.store.borrow();
        let name = match actor {
            Actor::User => "user",
            Actor::Go => "go",
            Actor::Ours((process, _)) => world.processes.borrow().get(process).map_or("", |it| it.pod),
        };
        for (node, exists) in &store.nodes.log[from[2]..] {
            let id = node.id.clone().filter(|_| *exists);
            world.log(|| format!("process {name}: node {} is {id:?}", node.meta.name));
            let before = self.nodes.insert(node.meta.name.clone(), (id.clone(), world.elapsed())).and_then(|it| it.0);
            self.retired_ids.extend(before.filter(|old| Some(old) != id.as_ref()).map(|old| (old, world.elapsed())));
        }
        for (volume, exists) in &store.volumes.log[from[1]..] {
            world.log(|| format!("{name} writes {}", describe_volume(volume, *exists)));
            self.volume_written(world, actor, volume, *exists);
        }
        let attachments = store.attachments.log[from[0]..].iter();
        for (attachment, exists) in attachments.filter(|(it, _)| it.attacher == world.driver.name) {
            let disk = self.disks.entry(attachment.meta.uid.clone()).or_insert_with(|| {
                let volume = attachment.volume_name().map(|name| name.trim_end_matches('b'));
                disk_of(volume.or(attachment.own_handle().map(|it| &**it)).unwrap())
            });
            let disk = disk.clone();
            world.log(|| format!("{name} writes {disk} {}", describe(attachment, *exists)));
            self.attachment_written(world, actor, attachment, &disk, *exists);
        }
    }

    fn volume_written(&mut self, world: &World, actor: Actor, volume: &Volume, exists: bool) {
        let (name, disk) = (&volume.meta.name, disk_of(volume.handle().unwrap()));
        let before = self.volumes.remove(name).filter(|(before, _)| before.meta.uid == volume.meta.uid);
        let since = before.as_ref().map_or(world.elapsed(), |(_, since)| *since);
        self.volumes.insert(name.clone(), (volume.clone(), if exists { since } else { world.elapsed() }));
        let before = before.map(|(before, _)| before);

        self.leaks.volume_written(world, &disk, before.as_ref(), volume, exists);
        if actor == Actor::User || actor == Actor::Go {
            return;
        }
        self.notes.written(world, &disk, before.as_ref(), volume, &self.retired_ids);
        let is_held = exists && volume.meta.is_held_by(&world.driver);
        if !is_held && before.is_some_and(|it| it.meta.is_held_by(&world.driver)) {
            world.reach("a volume is released");
            // An earlier one has attached the volume that had this name before.
            let uses = |life: &Life| {
                life.is_held
                    && life.attachment.attached
                    && life.attachment.volume_name() == Some(name)
                    && life.created >= since
            };
            world.require(!self.lives_of(&disk).any(uses), "an attached volume lost its finalizer", Some(&disk));
        }
    }

    fn attachment_written(&mut self, world: &World, actor: Actor, after: &Attachment, disk: &Text, exists: bool) {
        let (now, lives) = (world.elapsed(), self.lives.entry(disk.clone()).or_default());
        let at = lives.iter().position(|life| life.attachment.meta.uid == after.meta.uid).unwrap_or_else(|| {
            let (attachment, is_held) = (after.clone(), false);
            lives.push(Life {
                attachment,
                exists,
                is_held,
                created: now,
                deleted: None,
                attached: None,
                last_seen: now,
            });
            lives.len() - 1
        });
        let life = &mut lives[at];
        let before = life.clone();
        (life.attachment, life.exists, life.last_seen) = (after.clone(), exists, now);
        life.is_held = exists && after.meta.is_held_by(&world.driver);
        if (after.meta.deleting || !exists) && after.meta.is_held_by(&world.driver) {
            life.deleted.get_or_insert(now);
        }
        let life = if after.attached && life.attached.is_none() {
            life.attached = Some((now, actor));
            let life = life.clone();
            let pair = (disk.clone(), after.node_id.clone().unwrap_or_default());
            let is_true = !matches!(actor, Actor::Ours(_)) || self.calls.was_confirmed(&pair, life.created);
            world.require(is_true, "attached without the driver's word", Some(disk));
            // The Go attacher writes that even on one that is deleted and has lost our finalizer.
            if life.is_held || !after.meta.deleting {
                self.leaks.attached(world, &pair);
            }
            life
        } else {
            life.clone()
        };
        if exists {
            world.kubelets.borrow_mut().see(world, after, disk);
        }

        // An attachment without our finalizer is still noted when it goes.
        let is_open = |life: &Life| life.exists && (life.is_held || !life.attachment.meta.deleting);
        let dropped = before.attachment.node_ids().filter(|id| is_open(&before) && !(is_open(&life) && life.names(id)));
        for node_id in dropped {
            self.id_dropped(world, actor, &(disk.clone(), node_id.clone()), &life, is_open(&life));
        }
    }

    /// Whether an attachment answers for the disk on the machine of `pair`.
    fn is_accounted_for(&self, world: &World, pair: &Pair) -> bool {
        let backend = world.backend.borrow();
        let is_there = |id: &Text| backend.place(&(pair.0.clone(), id.clone())) == backend.place(pair);
        let mut open = self.lives_of(&pair.0).filter(|it| it.exists && (it.is_held || !it.attachment.meta.deleting));
        open.any(|life| life.attachment.node_ids().any(is_there))
    }

    fn lives_of(&self, disk: &Text) -> impl Iterator<Item = &Life> + Clone + use<'_> {
        self.lives.get(disk).into_iter().flatten()
    }
}

fn describe(attachment: &Attachment, exists: bool) -> String {
    let Attachment { meta, node, attached, mark, node_id, .. } = attachment;
    let recorded = attachment.record().map(|record| &record.node_ids);
    let states = [(!exists, "GONE"), (meta.deleting, "deleting"), (*attached, "attached"), (mark.is_some(), "marked")];
    let states = Vec::from_iter(states.into_iter().filter_map(|(is, state)| is.then_some(state))).join(" ");
    let (uid, volume, finalizers) = (&meta.uid, attachment.volume_name(), meta.finalizers.len());
    format!("attachment {uid} of {volume:?} on {node}: {finalizers} finalizers, ID {node_id:?} {recorded:?} {states}")
}

fn describe_volume(volume: &Volume, exists: bool) -> String {
    let notes: Vec<_> = volume.orphans().iter().map(|note| (&note.node_id, note.kind)).collect();
    let state = match (exists, volume.meta.deleting) {
        (false, _) => "GONE",
        (true, true) => "deleting",
        (true, false) => "",
    };
    format!("volume {}: {} finalizers, notes {notes:?} {state}", volume.meta.name, volume.meta.finalizers.len())
}

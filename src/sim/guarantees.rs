//! Judges each step by the guarantees, from what can be seen outside the replicas.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    losses::Losses,
    world::{Call, Pair, Process, SECRET, World, pair},
};
use crate::model::{Attachment, Operation, Secrets, Source, Text, Uid, Volume};

#[derive(Default)]
pub struct Judge {
    /// The first violation, the disk that it is about, and its time.
    pub violation: Option<(String, Option<Text>, Instant)>,
    pub losses: Losses,
    /// The process that last wrote the Lease.
    pub lease_writer: usize,
    /// Unpublished by the back end itself or by the Go attacher.
    pub dropped: BTreeSet<Pair>,
    /// By UID, as last written: each attachment of our driver, its disk, and when it was created.
    attachments: BTreeMap<Uid, (Attachment, Text, Duration)>,
    volumes: BTreeMap<Text, Volume>,
    forced_volumes: BTreeSet<Text>,
    /// When each node ID stopped being its node's.
    retired_ids: BTreeMap<Text, Duration>,
    node_ids: BTreeMap<Text, Text>,
    /// When the last publish that answered `OK` was sent.
    confirmed: BTreeMap<Pair, Duration>,
    in_flight: Rc<RefCell<Vec<(usize, Pair)>>>,
    go_has_written: bool,
}

/// A call that its caller still waits for.
pub struct InFlight(Rc<RefCell<Vec<(usize, Pair)>>>, (usize, Pair));

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.borrow_mut().retain(|call| *call != self.1);
    }
}

impl Judge {
    pub fn require(&mut self, holds: bool, rule: &str, disk: Option<&Text>) {
        if !holds {
            self.violation.get_or_insert_with(|| (rule.into(), disk.cloned(), Instant::now()));
        }
    }

    pub fn told(&mut self, message: &str) {
        self.require(!message.contains(SECRET), "6: a secret is in a status or an Event", None);
        self.losses.reported(message);
    }

    /// Takes in the changes since the logs had the lengths `from`.
    pub fn written(&mut self, world: &World, actor: Option<&Process>, from: [usize; 3]) {
        let (store, name) = (world.store.borrow(), actor.map_or("user", |process| process.pod));
        self.go_has_written |= actor.is_some_and(|process| process.is_go);
        let is_ours = actor.is_some_and(|process| !process.is_go);
        for (node, exists) in &store.nodes.log[from[2]..] {
            world.log(|| {
                format!("process {name}: node {} is {:?}", node.meta.name, node.id.as_ref().filter(|_| *exists))
            });
            let old = self.node_ids.insert(node.meta.name.clone(), node.id.clone().unwrap_or_default());
            self.retired_ids.extend(old.filter(|old| Some(old) != node.id.as_ref()).map(|old| (old, world.elapsed())));
        }
        for (volume, exists) in &store.volumes.log[from[1]..] {
            world.log(|| format!("{name} writes {}", describe_volume(volume, *exists)));
            self.volume_written(world, is_ours, volume, *exists);
        }
        for (attachment, exists) in
            store.attachments.log[from[0]..].iter().filter(|(it, _)| it.attacher == world.driver.name)
        {
            let (_, disk, _) = self.attachments.entry(attachment.meta.uid.clone()).or_insert_with(|| {
                let volume = attachment.volume_name().and_then(|name| store.volumes.objects.get(name));
                let handle = attachment.handle(volume).or(attachment.volume_name()).unwrap();
                (attachment.clone(), pair(handle, handle).0, world.elapsed())
            });
            let disk = disk.clone();
            world.log(|| format!("{name} writes {disk} {}", describe(attachment, *exists)));
            self.attachment_written(world, is_ours, attachment, &disk, *exists);
        }
    }

    fn volume_written(&mut self, world: &World, is_ours: bool, volume: &Volume, exists: bool) {
        let before = self.volumes.insert(volume.meta.name.clone(), volume.clone());
        let disk = pair(volume.handle().unwrap(), &volume.meta.name).0;
        self.losses.volume_written(world, &disk, volume, exists);
        let is_released = before.is_some_and(|it| it.meta.is_held_by(&world.driver))
            && !(exists && volume.meta.is_held_by(&world.driver));
        if !is_ours {
            self.forced_volumes.extend((!exists).then(|| volume.meta.name.clone()));
        } else if is_released {
            world.reach("a volume is released");
            let uses = |it: &Attachment| {
                it.volume_name() == Some(&volume.meta.name) && it.attached && !it.is_released(&world.driver)
            };
            let is_used = world.store.borrow().attachments.objects.values().any(uses);
            self.require(!is_used, "2: an attached volume lost its finalizer", Some(&disk));
        }
    }

    fn attachment_written(&mut self, world: &World, is_ours: bool, after: &Attachment, disk: &Text, exists: bool) {
        let (stored, _, created) = self.attachments.get_mut(&after.meta.uid).unwrap();
        let (before, created) = (std::mem::replace(stored, after.clone()), *created);
        if !exists {
            self.attachments.remove(&after.meta.uid);
        }
        let current = after.node_id.as_ref().map(|id| (disk.clone(), id.clone()));
        if after.attached && !before.attached && is_ours {
            let is_confirmed =
                current.as_ref().and_then(|pair| self.confirmed.get(pair)).is_some_and(|at| *at >= created);
            self.require(is_confirmed, "1: attached without the driver's word", Some(disk));
        }
        current.iter().filter(|_| after.attached && !before.attached).for_each(|pair| self.losses.ended(pair));
        let pairs: Vec<_> = before
            .node_ids()
            .filter(|_| before.meta.is_held_by(&world.driver))
            .map(|id| (disk.clone(), id.clone()))
            .collect();
        let is_kept =
            |pair: &Pair| exists && after.meta.is_held_by(&world.driver) && after.node_ids().any(|id| *id == pair.1);
        for pair in pairs.iter().filter(|pair| !is_kept(pair) && !is_ours) {
            self.losses.add(world, pair.clone(), &before);
        }
        if exists && after.meta.deleting {
            self.losses.unmounted(disk, &after.node);
        }
        pairs.into_iter().chain(current).for_each(|pair| self.check(world, &pair));
    }

    /// Guarantees 2 and 3, for the only disk and node ID that a step can have broken them for.
    fn check(&mut self, world: &World, pair: &Pair) {
        let is_published = world.backend.borrow().published.contains(pair);
        let is_wanted =
            self.on(pair).any(|it| it.attached && !it.meta.deleting && it.node_id.as_ref() == Some(&pair.1));
        let is_known = self.is_accounted_for(world, pair) || self.losses.is_known(pair);
        self.require(
            !is_published || is_known,
            "2: a published disk has no finalizer and is no known orphan",
            Some(&pair.0),
        );
        // While a repair publishes to a new node ID, the status still speaks of the old one.
        let is_excused = self.dropped.contains(pair) || self.on(pair).any(|it| it.node_ids().count() > 1);
        self.require(is_published || !is_wanted || is_excused, "3: an attached disk is not published", Some(&pair.0));
    }

    pub fn call_began(&mut self, world: &World, process: &Process, call: &Call, secrets: &Secrets) -> InFlight {
        let (disk, store) = (Some(&call.pair.0), world.store.borrow());
        let is_alone = world.processes.borrow().iter().all(|other| other.id == process.id || !other.leads());
        let holds_lease = world.config.leader_election.is_none() || self.lease_writer == process.id;
        self.require(
            process.is_go || is_alone && holds_lease,
            "5: a call from a replica that is not the only leader",
            disk,
        );
        let own: Vec<_> =
            self.in_flight.borrow().iter().filter(|(id, _)| *id == process.id).map(|(_, pair)| pair.clone()).collect();
        self.in_flight.borrow_mut().push((process.id, call.pair.clone()));
        let in_flight = InFlight(self.in_flight.clone(), (process.id, call.pair.clone()));
        if process.is_go {
            return in_flight;
        }
        self.require(own.len() < world.config.worker_threads, "more calls than --worker-threads", disk);
        self.require(!own.contains(&call.pair), "two calls at once for one disk and node", disk);
        let volume = store.volumes.objects.get(&call.pair.0).filter(|it| !self.forced_volumes.contains(&it.meta.name));
        let profile = volume.map(|volume| &volume.spec.as_ref().unwrap().profile);
        let has_secret = profile.is_none_or(|it| it.publish_secret.is_some() != secrets.0.is_empty());
        self.require(has_secret, "a call without its Secret", disk);
        if call.operation == Operation::Detach {
            let is_undo =
                self.attachments.values().all(|(it, its_disk, _)| Some(its_disk) != disk || !it.meta.deleting);
            is_undo.then(|| world.reach("an orphan is unpublished"));
            self.require(!is_undo || !self.losses.is_mounted(world, &call.pair), "an undo takes a mounted disk", disk);
            return in_flight;
        }
        let is_current = self
            .retired_ids
            .get(&call.pair.1)
            .is_none_or(|retired| *retired + Duration::from_millis(5) >= process.term.get().1);
        self.require(is_current, "a publish to a node ID from before the term", disk);
        let names_volume = |it: &Attachment| matches!(&it.source, Source::Volume(name) if Some(name) == disk);
        let is_held =
            volume.is_none_or(|it| it.meta.is_held_by(&world.driver) || !self.on(&call.pair).all(names_volume));
        self.require(
            is_held || self.losses.is_known(&call.pair),
            "2: a publish of a volume without our finalizer",
            disk,
        );
        if profile.is_some_and(|it| !it.access_modes.is_multi_node()) {
            let is_ours = |(other, _): &Pair| Some(other) == disk;
            // An orphan's call, or one without the volume, does not keep out calls for other nodes.
            let is_locking = |it: &Pair| {
                is_ours(it) && self.on(it).any(|it| names_volume(it) && !it.meta.deleting) && !self.losses.is_known(it)
            };
            let is_only_call = !own.iter().any(is_locking);
            self.require(is_only_call, "two calls at once for a single-node volume", disk);
            let node = |id: &Text| id.split('-').next().map(str::to_owned);
            let is_other_writer = |it: &Pair| {
                is_ours(it)
                    && node(&it.1) != node(&call.pair.1)
                    && self.on(it).any(|it| it.attached && it.meta.is_held_by(&world.driver))
            };
            let is_second =
                world.backend.borrow().published.iter().any(is_other_writer) && !self.is_attached(&call.pair);
            let is_prevented =
                world.config.prevent_multi_attach && !self.go_has_written && !self.losses.is_known(&call.pair);
            self.require(!is_prevented || !is_second, "a second writer despite --prevent-multi-attach", disk);
        }
        in_flight
    }

    pub fn call_succeeded(&mut self, call: &Call) {
        self.confirmed.extend((call.operation == Operation::Attach).then(|| (call.pair.clone(), call.at)));
    }

    pub fn call_took_effect(&mut self, world: &World, call: &Call, is_go: bool) {
        world.log(|| format!("{:?} is {}ed", call.pair, call.operation.verb()));
        match call.operation {
            Operation::Attach => _ = self.dropped.remove(&call.pair),
            Operation::Detach => {
                self.dropped.extend(is_go.then(|| call.pair.clone()));
                self.losses.ended(&call.pair);
            }
        }
        self.check(world, &call.pair);
    }

    pub fn is_attached(&self, pair: &Pair) -> bool {
        self.on(pair).any(|attachment| attachment.attached)
    }

    pub fn is_accounted_for(&self, world: &World, pair: &Pair) -> bool {
        self.on(pair).any(|attachment| attachment.meta.is_held_by(&world.driver))
    }

    /// The attachments that record this disk and node ID.
    fn on(&self, (disk, node_id): &Pair) -> impl Iterator<Item = &Attachment> {
        let of_disk = self.attachments.values().filter(move |(_, its_disk, _)| its_disk == disk);
        of_disk.map(|(attachment, ..)| attachment).filter(move |it| it.node_ids().any(|id| id == node_id))
    }
}

fn describe(attachment: &Attachment, exists: bool) -> String {
    let Attachment { meta, node, attached, .. } = attachment;
    let ids: Vec<_> = attachment.node_ids().collect();
    let states = [
        (!exists, "GONE"),
        (meta.deleting, "deleting"),
        (*attached, "attached"),
        (attachment.has_withdrawn_intent(), "withdrawn"),
    ];
    let states: Vec<_> = states.into_iter().filter_map(|(is, state)| is.then_some(state)).collect();
    format!("attachment {} on {node}: {} finalizers, IDs {ids:?} {}", meta.uid, meta.finalizers.len(), states.join(" "))
}

fn describe_volume(volume: &Volume, exists: bool) -> String {
    let notes: Vec<_> = volume.orphans().iter().map(|note| (&note.node_id, note.kind)).collect();
    let state = if !exists {
        "GONE"
    } else if volume.meta.deleting {
        "deleting"
    } else {
        ""
    };
    format!("volume {}: {} finalizers, notes {notes:?} {state}", volume.meta.name, volume.meta.finalizers.len())
}

//! The storage system behind the drivers of all pods, with the traits of real ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::SECOND;
use crate::model::{Code, Operation, Text};

/// A disk, by the last part of its handle, and a node ID. A machine goes by its first ID.
pub type Pair = (Text, Text);

pub fn disk_of(handle: &str) -> Text {
    handle.rsplit('/').next().unwrap().into()
}

/// The IDs of the node `n` are `n-0`, `n-1` and so on.
pub fn node_of(node_id: &str) -> &str {
    node_id.split('-').next().unwrap()
}

/// How a driver departs from the ideal one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// A single-node disk is on one machine at most, and an unpublish takes it from wherever it is.
    pub ignores_node_id: bool,
    /// A node that registers again is the same machine, and answers to all the IDs that it has had.
    pub keeps_machines: bool,
    /// An unpublish is confirmed while an attach is pending. Every driver does that to another pod's attach.
    pub confirms_early: bool,
    /// The next call joins an operation that has outlasted its own, and does not get `Aborted`.
    pub joins_operations: bool,
    pub own_backoff: OwnBackoff,
    pub node_calls: NodeCalls,
    pub listing: Listing,
}

/// After a failure the driver itself refuses calls, in both directions, for a time that doubles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OwnBackoff {
    #[default]
    None,
    ForDiskAndNode,
    ForNode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum NodeCalls {
    #[default]
    Parallel,
    /// Those that come during an update of the machine are all served by the next.
    Merged,
    OneAtATime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Listing {
    #[default]
    Exact,
    OmitsDisks,
    ShowsOneNode,
    MinuteOld,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub operation: Operation,
    pub handle: Text,
    pub pair: Pair,
    pub pod: &'static str,
    pub at: Duration,
}

/// What the driver does about a call, `after` some time. It goes on when the caller gives up.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub after: Duration,
    pub takes_effect: bool,
    pub code: Code,
}

impl Answer {
    pub const HANG: Self = Self { after: Duration::from_secs(86_400), ..Self::refuse(Code::Unavailable) };

    pub const fn ok(millis: u64) -> Self {
        Self { after: Duration::from_millis(millis), takes_effect: true, code: Code::Ok }
    }

    pub const fn refuse(code: Code) -> Self {
        Self { takes_effect: false, code, ..Self::ok(1) }
    }
}

#[derive(Default)]
pub struct Backend {
    pub traits: Traits,
    /// Every disk, and whether it is multi-node.
    pub disks: BTreeMap<Text, bool>,
    pub calls: Vec<Call>,
    /// How often a machine was updated, by a driver that merges calls.
    pub updates: usize,
    published: BTreeSet<Pair>,
    /// When each pair came or went.
    changes: Vec<(Duration, Pair)>,
    /// By number, the calls that have yet to take effect, and when they will.
    pending: BTreeMap<usize, (Call, Duration)>,
    /// By machine, when its last update begins and ends.
    last_update: BTreeMap<Text, (Duration, Duration)>,
    /// The driver's own backoff: when it ends, how long it was, and the code that it gives.
    backoffs: BTreeMap<Pair, (Duration, Duration, Code)>,
}

impl Backend {
    /// The disk, and the machine that the node ID stands for.
    pub fn place(&self, (disk, node_id): &Pair) -> Pair {
        let is_alias = self.traits.keeps_machines && node_id.contains('-');
        (disk.clone(), if is_alias { format!("{}-0", node_of(node_id)).into() } else { node_id.clone() })
    }

    pub fn published(&self) -> &BTreeSet<Pair> {
        &self.published
    }

    pub fn is_published(&self, pair: &Pair) -> bool {
        self.published.contains(&self.place(pair))
    }

    pub fn is_attaching(&self, pair: &Pair) -> bool {
        self.pending_at(pair).any(|(call, _)| call.operation == Operation::Attach)
    }

    /// How many disks are on `machine`, or on their way there.
    pub fn disks_on(&self, machine: &Text) -> usize {
        let attaching = self.pending.values().filter(|(call, _)| call.operation == Operation::Attach);
        self.published.iter().chain(attaching.map(|(call, _)| &call.pair)).filter(|place| place.1 == *machine).count()
    }

    pub fn is_pending(&self, number: usize) -> bool {
        self.pending.contains_key(&number)
    }

    /// Whether one of the last few listings may have shown `disk` on no machine.
    pub fn was_lately_absent(&self, disk: &Text, now: Duration) -> bool {
        let age = if self.traits.listing == Listing::MinuteOld { 120 * SECOND } else { 60 * SECOND };
        let mut lately = self.changes.iter().rev().take_while(|(at, _)| *at + age > now);
        self.places_of(disk).next().is_none() || lately.any(|(_, place)| place.0 == *disk)
    }

    pub fn is_multi_node(&self, disk: &Text) -> bool {
        self.disks.get(disk) == Some(&true)
    }

    pub fn set_published(&mut self, pair: &Pair, is_published: bool, now: Duration) {
        let place = self.place(pair);
        let changed = if is_published { self.published.insert(place.clone()) } else { self.published.remove(&place) };
        self.changes.extend(changed.then_some((now, place)));
    }

    /// Takes up `call`, as `decide` says unless a trait answers first. If the answer takes effect, [`Self::land`] must
    /// be given the call's number when its time has passed.
    pub fn begin(&mut self, call: &Call, decide: impl FnOnce(&Self) -> Answer) -> (usize, Answer) {
        let number = self.calls.len();
        self.calls.push(call.clone());
        if let Some(answer) = self.answer_by_trait(call) {
            return (number, answer);
        }
        let mut answer = decide(self);
        if answer.takes_effect && self.traits.node_calls == NodeCalls::Merged {
            answer.after = self.join_update(call, answer.after) - call.at;
        }
        if answer.takes_effect {
            self.pending.insert(number, (call.clone(), call.at + answer.after));
        }
        self.back_off(call, answer);
        (number, answer)
    }

    /// Has a call take effect. Returns it, and the places that it has taken its disk from.
    pub fn land(&mut self, number: usize, now: Duration) -> Option<(Call, Vec<Pair>)> {
        let (call, _) = self.pending.remove(&number)?;
        if call.operation == Operation::Attach {
            self.set_published(&call.pair, true, now);
            return Some((call, Vec::new()));
        }
        let (disk, place) = (&call.pair.0, self.place(&call.pair));
        let is_hit = |other: &&Pair| **other == place || self.is_exclusive(disk);
        let taken: Vec<_> = self.places_of(disk).filter(is_hit).cloned().collect();
        taken.iter().for_each(|place| self.set_published(place, false, now));
        Some((call, taken))
    }

    /// Each disk that a listing has an entry for, with its machines.
    pub fn list(&self, now: Duration) -> BTreeMap<Text, Vec<Text>> {
        let mut published = self.published.clone();
        if self.traits.listing == Listing::MinuteOld {
            for (_, place) in self.changes.iter().rev().take_while(|(at, _)| *at + 60 * SECOND > now) {
                _ = published.remove(place) || published.insert(place.clone());
            }
        }
        let mut entries: BTreeMap<_, Vec<_>> = self.disks.keys().map(|disk| (disk.clone(), Vec::new())).collect();
        published.into_iter().for_each(|(disk, machine)| entries.entry(disk).or_default().push(machine));
        match self.traits.listing {
            Listing::OmitsDisks => entries.retain(|disk, _| !disk.ends_with(['0', '4'])),
            Listing::ShowsOneNode => entries.values_mut().for_each(|machines| machines.truncate(1)),
            Listing::Exact | Listing::MinuteOld => {}
        }
        entries
    }

    fn answer_by_trait(&self, call: &Call) -> Option<Answer> {
        let backoff = self.backoffs.get(&self.backoff_key(call));
        if let Some((_, _, code)) = backoff.filter(|(until, ..)| call.at < *until) {
            return Some(Answer::refuse(*code));
        }
        let overlooks = |other: &Call| {
            let confirms = call.operation == Operation::Detach && self.traits.confirms_early;
            other.operation == Operation::Attach && (other.pod != call.pod || confirms)
        };
        if let Some((other, lands)) = self.pending_at(&call.pair).find(|(other, _)| !overlooks(other)) {
            let joins = self.traits.joins_operations && other.operation == call.operation;
            let joined = Answer { after: lands.saturating_sub(call.at), takes_effect: false, code: Code::Ok };
            return Some(if joins { joined } else { Answer::refuse(Code::Aborted) });
        }
        let (disk, machine) = self.place(&call.pair);
        let pending = || self.pending.values().map(|(other, _)| (other.operation, self.place(&other.pair)));
        if self.traits.node_calls == NodeCalls::OneAtATime && pending().any(|(_, (_, busy))| busy == machine) {
            return Some(Answer::refuse(Code::Aborted));
        }
        if call.operation == Operation::Detach || !self.is_exclusive(&disk) {
            return None;
        }
        let attaching = pending().filter(|(operation, _)| *operation == Operation::Attach).map(|(_, place)| place);
        let is_elsewhere = self.places_of(&disk).cloned().chain(attaching).any(|it| it.0 == disk && it.1 != machine);
        is_elsewhere.then_some(Answer::refuse(Code::FailedPrecondition))
    }

    /// When the update ends that serves `call`.
    fn join_update(&mut self, call: &Call, takes: Duration) -> Duration {
        // A driver waits a moment for more calls before it begins.
        let earliest = call.at + SECOND / 20;
        let (_, machine) = self.place(&call.pair);
        let (begins, ends) = self.last_update.entry(machine).or_default();
        if *begins <= call.at {
            *begins = earliest.max(*ends);
            *ends = *begins + takes;
            self.updates += 1;
        }
        *ends
    }

    fn back_off(&mut self, call: &Call, answer: Answer) {
        let key = self.backoff_key(call);
        let last = self.backoffs.remove(&key).map_or(SECOND / 10, |(_, wait, _)| wait);
        let has_failed = answer.code != Code::Ok && answer.after < Answer::HANG.after;
        if has_failed && self.traits.own_backoff != OwnBackoff::None {
            let wait = (2 * last).min(300 * SECOND);
            self.backoffs.insert(key, (call.at + answer.after + wait, wait, answer.code));
        }
    }

    fn backoff_key(&self, Call { pair, .. }: &Call) -> Pair {
        if self.traits.own_backoff == OwnBackoff::ForNode { (Text::default(), pair.1.clone()) } else { pair.clone() }
    }

    fn is_exclusive(&self, disk: &Text) -> bool {
        self.traits.ignores_node_id && !self.is_multi_node(disk)
    }

    fn places_of(&self, disk: &Text) -> impl Iterator<Item = &Pair> {
        self.published.range((disk.clone(), Text::default())..).take_while(move |place| place.0 == *disk)
    }

    fn pending_at(&self, pair: &Pair) -> impl Iterator<Item = &(Call, Duration)> {
        let place = self.place(pair);
        self.pending.values().filter(move |(other, _)| other.pair.0 == place.0 && self.place(&other.pair) == place)
    }
}

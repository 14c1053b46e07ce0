//! Who calls the driver next. A call needs one of `--worker-threads` slots; requests to the API server need none.
//!
//! - Work is an attach, a detach, a repair, or suspect. A node is suspect from a timeout until a success.
//! - A free slot goes to the class that has used least: its calls in flight, and its recent slot time. Repairs and
//!   suspects count fourfold. Within the class it goes to the node with the fewest calls, then round the nodes.
//! - A tenth of the slots is reserved. It goes only to a node with no call in flight: for an attach, or for a detach if no other
//!   is in flight or the node's last one succeeded.
//! - Only the next few keys of each node prepare their call, so a finalizer is written shortly before a slot is taken.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::key::Key;
use crate::model::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Attach,
    Detach,
    /// Apart from attaches, so that a listing that omits thousands of volumes cannot bury a pod that waits.
    Repair,
    /// Any of the others, on a suspect node.
    Suspect,
}

impl Class {
    const ALL: [Self; 4] = [Self::Attach, Self::Detach, Self::Repair, Self::Suspect];

    fn weight(self) -> u32 {
        if self < Self::Repair { 1 } else { 4 }
    }
}

/// The work of one class for one node ID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub class: Class,
    pub node_id: Text,
}

/// What a key asks leave for.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// The reads and writes that precede a call. A slot that it holds goes back.
    Preparation,
    /// The Secret, which may be read again within the slot.
    Secret,
    Slot,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CallEnd {
    Succeeded,
    Failed,
    TimedOut,
}

pub struct Admission {
    slots: usize,
    /// By [`Slot`].
    free: [usize; 2],
    timeout: Duration,
    tickets: BTreeMap<Key, Ticket>,
    flows: BTreeMap<Flow, FlowState>,
    classes: [ClassState; 4],
    suspects: BTreeSet<Text>,
    /// Grows with each arrival and each call, and so orders them.
    sequence: u64,
    /// Keys whose wait has ended.
    admitted: Vec<Key>,
}

struct Ticket {
    flow: Flow,
    number: u64,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Preparing,
    /// Preparing, but so slowly that it leaves its place to the next.
    Stalled,
    Ready,
    Calling {
        class: Class,
        slot: Slot,
        since: Instant,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Open,
    Reserved,
}

#[derive(Default)]
struct FlowState {
    waiting: BTreeMap<u64, Key>,
    preparing: usize,
    stalled: usize,
    ready: BTreeMap<u64, Key>,
    calls: u32,
    last_served: u64,
    last_call_succeeded: bool,
}

/// Fewest calls first, then longest unserved.
type Rank = (u32, u64, Flow);

#[derive(Default)]
struct ClassState {
    flows: usize,
    ready: BTreeSet<Rank>,
    /// Those of `ready` whose last call succeeded.
    answering: BTreeSet<Rank>,
    calls: u32,
    /// How much more slot time it has had than the class that has had least, up to one timeout's worth.
    lead: Duration,
}

impl Admission {
    pub fn new(slots: usize, timeout: Duration) -> Self {
        let (tickets, flows, classes, suspects, sequence, admitted) = Default::default();
        let reserved = if slots < 5 { 0 } else { (slots / 10).max(1) };
        Self {
            slots,
            free: [slots - reserved, reserved],
            timeout,
            tickets,
            flows,
            classes,
            suspects,
            sequence,
            admitted,
        }
    }

    /// Whether `key` may go on. If not, it waits until [`Self::take_admitted`] names it.
    pub fn request(&mut self, key: &Key, flow: Flow, need: Need, now: Instant) -> bool {
        if self.tickets.get(key).is_none_or(|ticket| ticket.flow != flow) {
            self.leave(key, now);
            self.sequence += 1;
            self.tickets.insert(key.clone(), Ticket { flow, number: self.sequence, stage: Stage::Waiting });
            self.set_stage(key, None, Some(Stage::Waiting));
        }
        let stage = match (self.stage(key), need) {
            (Some(Stage::Preparing | Stage::Stalled), Need::Slot) => Some(Stage::Ready),
            (Some(Stage::Ready), Need::Preparation | Need::Secret) => Some(Stage::Preparing),
            (Some(Stage::Calling { .. }), Need::Preparation) => Some(Stage::Preparing),
            (stage, _) => stage,
        };
        self.set_stage(key, self.stage(key), stage);
        self.fill_slots(now);
        self.has_slot(key) || matches!(self.stage(key), Some(Stage::Preparing | Stage::Stalled))
    }

    /// Keeps a request of `key` that hangs, as in a webhook, from holding up its node.
    pub fn stalled(&mut self, key: &Key) {
        if self.stage(key) == Some(Stage::Preparing) {
            self.set_stage(key, Some(Stage::Preparing), Some(Stage::Stalled));
        }
    }

    pub fn has_slot(&self, key: &Key) -> bool {
        matches!(self.stage(key), Some(Stage::Calling { .. }))
    }

    /// Gives up the slot of `key`, or its place in line.
    pub fn leave(&mut self, key: &Key, now: Instant) {
        self.set_stage(key, self.stage(key), None);
        self.fill_slots(now);
    }

    pub fn call_ended(&mut self, key: &Key, end: CallEnd, now: Instant) {
        let Some(Ticket { flow, stage: Stage::Calling { class, since, .. }, .. }) = self.tickets.get(key) else {
            return;
        };
        let (flow, class, took) = (flow.clone(), *class, now - *since);
        self.charge(class, took);
        self.update(&flow, |state| state.last_call_succeeded = end == CallEnd::Succeeded);
        if end != CallEnd::Failed {
            self.set_suspect(&flow.node_id, end == CallEnd::TimedOut);
        }
        self.leave(key, now);
    }

    pub fn take_admitted(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.admitted)
    }

    /// The class, apart from suspicion, of each call in flight.
    pub fn calls(&self) -> impl Iterator<Item = (Class, u32)> {
        self.flows.iter().map(|(flow, state)| (flow.class, state.calls))
    }

    /// Forgets the suspects that have no work left, such as nodes that are gone. Returns how many remain.
    pub fn retain_suspects(&mut self, has_work: impl Fn(&Text) -> bool) -> usize {
        for node_id in self.suspects.iter().filter(|id| !has_work(id)).cloned().collect::<Vec<_>>() {
            self.set_suspect(&node_id, false);
        }
        self.suspects.len()
    }

    fn fill_slots(&mut self, now: Instant) {
        while let Some(slot) = [Slot::Open, Slot::Reserved].into_iter().find(|slot| self.free[*slot as usize] > 0)
            && let Some((class, flow)) = self.next_flow(slot)
        {
            self.sequence += 1;
            let sequence = self.sequence;
            self.update(&flow, |state| state.last_served = sequence);
            let Some((_, key)) = self.flows.get(&flow).and_then(|state| state.ready.first_key_value()) else { return };
            let key = key.clone();
            self.set_stage(&key, Some(Stage::Ready), Some(Stage::Calling { class, slot, since: now }));
            self.admitted.push(key);
        }
    }

    fn next_flow(&self, slot: Slot) -> Option<(Class, Flow)> {
        let candidates = Class::ALL.into_iter().filter_map(|class| {
            let state = &self.classes[class as usize];
            let is_idle = |(_, _, flow): &&Rank| self.flows_of(&flow.node_id).all(|(_, state)| state.calls == 0);
            let (_, _, flow) = match class {
                _ if slot == Slot::Open => state.ready.first(),
                Class::Detach if state.calls > 0 => state.answering.iter().find(is_idle),
                Class::Attach | Class::Detach => state.ready.iter().find(is_idle),
                Class::Repair | Class::Suspect => None,
            }?;
            let used = self.timeout.saturating_mul(state.calls * class.weight()).saturating_add(state.lead);
            Some((used, class, flow))
        });
        candidates.min().map(|(_, class, flow)| (class, flow.clone()))
    }

    /// A class without work gives up its lead with time, and earns no credit.
    fn charge(&mut self, class: Class, took: Duration) {
        self.classes[class as usize].lead += took * class.weight();
        let least = self.classes.iter().filter(|state| state.flows > 0).map(|state| state.lead).min();
        for (state, class) in self.classes.iter_mut().zip(Class::ALL) {
            let most = self.timeout.saturating_mul(class.weight());
            state.lead = state.lead.saturating_sub(least.unwrap_or_default()).min(most);
        }
    }

    fn stage(&self, key: &Key) -> Option<Stage> {
        self.tickets.get(key).map(|ticket| ticket.stage)
    }

    /// Moves `key` on, and lets the next keys of its flow prepare if there is room.
    fn set_stage(&mut self, key: &Key, from: Option<Stage>, to: Option<Stage>) {
        let Some(ticket) = self.tickets.get_mut(key).filter(|_| from != to) else { return };
        let (flow, number) = (ticket.flow.clone(), ticket.number);
        match to {
            Some(stage) => ticket.stage = stage,
            None => _ = self.tickets.remove(key),
        }
        if let Some(Stage::Calling { class, slot, .. }) = from {
            self.free[slot as usize] += 1;
            self.classes[class as usize].calls -= 1;
        }
        if let Some(Stage::Calling { class, slot, .. }) = to {
            self.free[slot as usize] -= 1;
            self.classes[class as usize].calls += 1;
        }
        let room = (self.slots / self.classes[self.class_of(&flow) as usize].flows.max(1)).max(1);
        let mut starting = Vec::new();
        self.update(&flow, |state| {
            match from {
                Some(Stage::Waiting) => _ = state.waiting.remove(&number),
                Some(Stage::Preparing) => state.preparing -= 1,
                Some(Stage::Stalled) => state.stalled -= 1,
                Some(Stage::Ready) => _ = state.ready.remove(&number),
                Some(Stage::Calling { .. }) => state.calls -= 1,
                None => {}
            }
            match to {
                Some(Stage::Waiting) => _ = state.waiting.insert(number, key.clone()),
                Some(Stage::Preparing) => state.preparing += 1,
                Some(Stage::Stalled) => state.stalled += 1,
                Some(Stage::Ready) => _ = state.ready.insert(number, key.clone()),
                Some(Stage::Calling { .. }) => state.calls += 1,
                None => {}
            }
            while state.preparing + state.ready.len() < room
                && let Some((_, next)) = state.waiting.pop_first()
            {
                state.preparing += 1;
                starting.push(next);
            }
        });
        for key in starting {
            self.tickets.entry(key.clone()).and_modify(|ticket| ticket.stage = Stage::Preparing);
            self.admitted.push(key);
        }
    }

    fn set_suspect(&mut self, node_id: &Text, suspect: bool) {
        if self.suspects.contains(node_id) == suspect {
            return;
        }
        let flows: Vec<_> = self.flows_of(node_id).map(|(flow, _)| flow).collect();
        let states: Vec<_> = flows.iter().map(|flow| self.take_flow(flow)).collect();
        _ = if suspect { self.suspects.insert(node_id.clone()) } else { self.suspects.remove(node_id) };
        flows.into_iter().zip(states).for_each(|(flow, state)| self.put_flow(flow, state));
    }

    fn update(&mut self, flow: &Flow, change: impl FnOnce(&mut FlowState)) {
        let mut state = self.take_flow(flow);
        change(&mut state);
        self.put_flow(flow.clone(), state);
    }

    fn take_flow(&mut self, flow: &Flow) -> FlowState {
        let new = FlowState { last_served: self.sequence, ..FlowState::default() };
        let Some(state) = self.flows.remove(flow) else { return new };
        let (class, rank) = (&mut self.classes[self.class_of(flow) as usize], state.rank(flow));
        class.flows -= 1;
        class.ready.remove(&rank);
        class.answering.remove(&rank);
        state
    }

    fn put_flow(&mut self, flow: Flow, state: FlowState) {
        if state.preparing + state.stalled == 0 && state.ready.is_empty() && state.calls == 0 {
            return;
        }
        let class = &mut self.classes[self.class_of(&flow) as usize];
        class.flows += 1;
        if !state.ready.is_empty() {
            class.ready.insert(state.rank(&flow));
            class.answering.extend(state.last_call_succeeded.then(|| state.rank(&flow)));
        }
        self.flows.insert(flow, state);
    }

    fn class_of(&self, flow: &Flow) -> Class {
        if self.suspects.contains(&flow.node_id) { Class::Suspect } else { flow.class }
    }

    fn flows_of(&self, node_id: &Text) -> impl Iterator<Item = (Flow, &FlowState)> {
        let flows = Class::ALL.into_iter().map(|class| Flow { class, node_id: node_id.clone() });
        flows.filter_map(|flow| self.flows.get(&flow).map(|state| (flow, state)))
    }
}

impl FlowState {
    fn rank(&self, flow: &Flow) -> Rank {
        (self.calls, self.last_served, flow.clone())
    }
}

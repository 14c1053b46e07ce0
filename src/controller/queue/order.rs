//! Which ready key a free worker takes. As in the Go attacher it is the oldest, unless there is evidence of trouble.
//!
//! - There are three lines: attaches, detaches and doubtful work. Doubtful are retries, what Kubernetes does not wait
//!   for, and all work of a *suspect* node, which has had no success since a call timed out. A worker serves the line
//!   that has the fewest workers, and those of doubtful work count fourfold. Doubtful work is only ever put off: it
//!   passes no older key.
//! - For two timeouts after a node has become suspect, the node with the fewest workers goes first in its line. That
//!   finds out how wide the outage is.
//! - The last tenth of the workers takes nothing that may well hang with the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{CallEnd, Job};
use crate::model::{Operation, Text};

const DOUBTFUL_WEIGHT: usize = 4;

/// A key's place among the ready ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub is_doubtful: bool,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Line {
    Attach,
    Detach,
    Doubtful,
}

const LINES: [Line; 3] = [Line::Attach, Line::Detach, Line::Doubtful];

/// What a worker is counted as while it has a key.
#[derive(Clone, Copy)]
pub struct Slot {
    line: Line,
    is_retry: bool,
    is_reserved: bool,
}

/// What the workers are doing, for the metrics.
#[derive(Default)]
pub struct Load {
    /// By [`Operation`].
    pub running: [usize; 2],
    pub suspect_nodes: usize,
    /// The nodes on which no call has succeeded since one failed, and when that was.
    pub failing_nodes: Vec<(Text, Instant)>,
}

pub struct Order<K> {
    workers: usize,
    timeout: Duration,
    /// Those that have a key in the queue, at any stage.
    nodes: BTreeMap<Text, Node<K>>,
    /// By [`Line`], the nodes that are not suspect, under the number of their oldest key there.
    heads: [Heads; 3],
    suspects: Heads,
    waiting: usize,
    running_by_line: [usize; 3],
    running_by_operation: [usize; 2],
    running_reserved: usize,
    last_suspicion: Option<Instant>,
    last_detach: Option<Instant>,
}

type Heads = BTreeSet<(u64, Text)>;

struct Node<K> {
    keys: usize,
    /// By the line that they are in unless the node is suspect, and by their number.
    ready: [BTreeMap<u64, (K, Operation)>; 3],
    running: usize,
    running_retries: usize,
    is_suspect: bool,
    /// Whether its last call succeeded, and it has had work ever since.
    is_answering: bool,
    failing_since: Option<Instant>,
}

impl<K: Clone> Order<K> {
    pub fn new(workers: usize, timeout: Duration) -> Self {
        Self {
            workers,
            timeout,
            nodes: BTreeMap::new(),
            heads: Default::default(),
            suspects: Heads::new(),
            waiting: 0,
            running_by_line: [0; 3],
            running_by_operation: [0; 2],
            running_reserved: 0,
            last_suspicion: None,
            last_detach: None,
        }
    }

    /// A key of `node` has come into the queue.
    pub fn enter(&mut self, node: &Text) {
        self.nodes.entry(node.clone()).or_insert_with(Node::new).keys += 1;
    }

    /// What is known of a node goes with its last key, so that nothing is kept of nodes that are gone.
    pub fn leave(&mut self, name: &Text) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.keys -= 1;
        if node.keys == 0 {
            debug_assert!(node.running == 0 && node.oldest().is_none());
            self.nodes.remove(name);
        }
    }

    pub fn push(&mut self, key: K, job: &Job, turn: Turn) {
        self.waiting += 1;
        self.update(&job.node, |node| {
            node.ready[line_of(job, turn) as usize].insert(turn.number, (key, job.operation))
        });
    }

    pub fn withdraw(&mut self, job: &Job, turn: Turn) {
        self.waiting -= 1;
        self.update(&job.node, |node| node.ready[line_of(job, turn) as usize].remove(&turn.number));
    }

    /// The key for a free worker, if there is a worker and a key that it may take.
    pub fn pop(&mut self) -> Option<(K, Slot)> {
        if self.running() >= self.workers {
            return None;
        }
        let is_reserved = self.running() - self.running_reserved >= self.open_workers();
        let [attach, detach, doubtful] = LINES.map(|line| {
            let (number, name) = if is_reserved { self.first_for_reserve(line) } else { self.first_of(line) }?;
            let weight = if line == Line::Doubtful { DOUBTFUL_WEIGHT } else { 1 };
            Some((self.running_by_line[line as usize] * weight, *number, line, name))
        });
        let is_oldest = |number| [attach, detach].iter().flatten().all(|(_, other, ..)| number < *other);
        let doubtful = doubtful.filter(|(_, number, ..)| is_oldest(*number));
        let candidates = [attach, detach, doubtful].into_iter().flatten();
        let (_, number, line, name) = candidates.min_by_key(|(share, number, ..)| (*share, *number))?;
        let (key, operation, is_retry) = self.update(&name.clone(), |node| node.start(number))??;
        self.waiting -= 1;
        self.running_by_line[line as usize] += 1;
        self.running_by_operation[operation as usize] += 1;
        self.running_reserved += usize::from(is_reserved);
        Some((key, Slot { line, is_retry, is_reserved }))
    }

    pub fn call_ended(&mut self, job: &Job, end: CallEnd) {
        let now = Instant::now();
        let was_suspect = self.nodes.get(&job.node).is_some_and(|node| node.is_suspect);
        match end {
            CallEnd::Succeeded if job.operation == Operation::Detach => self.last_detach = Some(now),
            CallEnd::TimedOut if !was_suspect => self.last_suspicion = Some(now),
            _ => {}
        }
        self.update(&job.node, |node| {
            node.is_answering = end == CallEnd::Succeeded;
            node.is_suspect = end == CallEnd::TimedOut || node.is_suspect && end != CallEnd::Succeeded;
            node.failing_since = (end != CallEnd::Succeeded).then(|| node.failing_since.unwrap_or(now));
        });
    }

    pub fn finish(&mut self, job: &Job, slot: Slot) {
        self.running_by_line[slot.line as usize] -= 1;
        self.running_reserved -= usize::from(slot.is_reserved);
        self.running_by_operation[job.operation as usize] -= 1;
        if let Some(node) = self.nodes.get_mut(&job.node) {
            node.running -= 1;
            node.running_retries -= usize::from(slot.is_retry);
            node.is_answering &= node.running > 0 || node.oldest().is_some();
        }
    }

    pub fn running(&self) -> usize {
        self.running_by_line.iter().sum()
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn is_retrying(&self, node: &Text) -> bool {
        self.nodes.get(node).is_some_and(|node| node.running_retries > 0)
    }

    pub fn load(&self) -> Load {
        let failing = self.nodes.iter().filter_map(|(name, node)| Some((name.clone(), node.failing_since?)));
        let suspect_nodes = self.nodes.values().filter(|node| node.is_suspect).count();
        Load { running: self.running_by_operation, suspect_nodes, failing_nodes: failing.collect() }
    }

    /// The next key of `line`, by its number and node.
    fn first_of(&self, line: Line) -> Option<&(u64, Text)> {
        let suspects = Some(&self.suspects).filter(|_| line == Line::Doubtful);
        [&self.heads[line as usize]].into_iter().chain(suspects).filter_map(|heads| self.first_in(heads)).min()
    }

    /// Here and in [`Self::first_in`] only nodes that have a worker are passed over, which bounds the search.
    fn first_for_reserve(&self, line: Line) -> Option<&(u64, Text)> {
        let heads = &self.heads[line as usize];
        // Detaches tend to hang together, as when a zone is lost, and then one more on any node would hang too.
        let all_detach = self.running_by_operation[Operation::Detach as usize] >= self.open_workers();
        let detaches_work = self.is_recent(self.last_detach, 1) && !self.is_recent(self.last_suspicion, 2);
        if line != Line::Attach && all_detach && !detaches_work {
            return None;
        }
        heads.iter().find(|(_, name)| self.nodes.get(name).is_some_and(|node| node.is_answering || node.running == 0))
    }

    fn first_in<'a>(&self, heads: &'a Heads) -> Option<&'a (u64, Text)> {
        if !self.is_recent(self.last_suspicion, 2) {
            return heads.first();
        }
        let running = |(_, name): &&(u64, Text)| self.nodes.get(name).map_or(0, |node| node.running);
        heads.iter().find(|head| running(head) == 0).or_else(|| heads.iter().min_by_key(running))
    }

    /// All but the reserve.
    fn open_workers(&self) -> usize {
        if self.workers < 5 { self.workers } else { self.workers - (self.workers / 10).max(1) }
    }

    fn is_recent(&self, time: Option<Instant>, timeouts: u32) -> bool {
        time.is_some_and(|time| time.elapsed() < self.timeout.saturating_mul(timeouts))
    }

    /// Changes a node, and keeps it in its place in the lines.
    fn update<T>(&mut self, name: &Text, change: impl FnOnce(&mut Node<K>) -> T) -> Option<T> {
        self.set_heads(name, |heads, head| _ = heads.remove(&head));
        let result = self.nodes.get_mut(name).map(change);
        self.set_heads(name, |heads, head| _ = heads.insert(head));
        result
    }

    fn set_heads(&mut self, name: &Text, set: fn(&mut Heads, (u64, Text))) {
        let Some(node) = self.nodes.get(name) else { return };
        if node.is_suspect {
            return node.oldest().into_iter().for_each(|number| set(&mut self.suspects, (number, name.clone())));
        }
        for (heads, ready) in self.heads.iter_mut().zip(&node.ready) {
            ready.keys().take(1).for_each(|number| set(heads, (*number, name.clone())));
        }
    }
}

impl<K> Node<K> {
    fn new() -> Self {
        Self {
            keys: 0,
            ready: Default::default(),
            running: 0,
            running_retries: 0,
            is_suspect: false,
            is_answering: false,
            failing_since: None,
        }
    }

    fn oldest(&self) -> Option<u64> {
        self.ready.iter().filter_map(|ready| ready.keys().next().copied()).min()
    }

    /// Takes the key with this number. Also says whether it is doubtful by itself.
    fn start(&mut self, number: u64) -> Option<(K, Operation, bool)> {
        let line = LINES.into_iter().find(|line| self.ready[*line as usize].contains_key(&number))?;
        let (key, operation) = self.ready[line as usize].remove(&number)?;
        self.running += 1;
        self.running_retries += usize::from(line == Line::Doubtful);
        Some((key, operation, line == Line::Doubtful))
    }
}

fn line_of(job: &Job, turn: Turn) -> Line {
    match job.operation {
        _ if turn.is_doubtful => Line::Doubtful,
        Operation::Attach => Line::Attach,
        Operation::Detach => Line::Detach,
    }
}

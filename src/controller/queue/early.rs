//! Which keys get a try before their backoff ends, because another key's call has succeeded.
//!
//! - A success wakes one key: of its disk, or else of its node. The driver may take one call at a time there.
//! - A retry's success also wakes two more, node after node, so that the end of an outage spreads. Not so under a
//!   [rate limit](super::throttle).
//! - Early tries are rationed, or a busy node would hammer a hopeless volume. But a detach may always wake an attach,
//!   since it may have made room.

use std::{cmp::Reverse, collections::BTreeMap, ops::Bound};

use super::{CallEnd, Job};
use crate::model::{DiskKey, Operation, Text};

const MAX_FAILURES: u8 = 3;
const WAKES_BY_RETRY: usize = 2;

/// A key may fail one early try between two timed ones, and [`MAX_FAILURES`] in all.
#[derive(Clone, Copy)]
pub struct Ration {
    rank: Rank,
    is_spent: bool,
}

/// The fewest failed early tries go first, and then the latest arrival. Kubernetes looks at an attachment less often
/// the longer that has failed, so the newest pod is the one that starts soonest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    failures: u8,
    arrival: Reverse<u64>,
}

const FIRST: Rank = Rank { failures: 0, arrival: Reverse(u64::MAX) };
const LAST: Rank = Rank { failures: u8::MAX, arrival: Reverse(0) };

impl Ration {
    /// No two keys may have the same `arrival`.
    pub fn new(arrival: u64) -> Self {
        Self { rank: Rank { failures: 0, arrival: Reverse(arrival) }, is_spent: false }
    }

    pub fn spend(&mut self) {
        (self.rank.failures, self.is_spent) = (self.rank.failures.saturating_add(1), true);
    }

    pub fn renew(&mut self) {
        self.is_spent = self.rank.failures >= MAX_FAILURES;
    }
}

/// A success that a key hopes for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Hope {
    OnDisk(DiskKey),
    OnNode(Text),
    DetachOfDisk(DiskKey),
    DetachOnNode(Text),
    /// Of a retry on any node. The key's own node is here only to sort it.
    AnyRetry(Text),
}

/// The keys whose last call failed, and that may get an early try.
pub struct EarlyTries<K> {
    by_hope: BTreeMap<(Hope, Rank), K>,
    by_key: BTreeMap<K, (Vec<Hope>, Rank)>,
}

impl<K> Default for EarlyTries<K> {
    fn default() -> Self {
        Self { by_hope: BTreeMap::new(), by_key: BTreeMap::new() }
    }
}

impl<K: Ord + Clone> EarlyTries<K> {
    pub fn offer(&mut self, key: &K, job: &Job, disk: Option<DiskKey>, end: CallEnd, ration: Ration) {
        let mut hopes = Vec::new();
        if !ration.is_spent {
            hopes.push(Hope::AnyRetry(job.node.clone()));
        }
        // A call that hung while its neighbours succeeded would only hang again.
        if end != CallEnd::TimedOut && !ration.is_spent {
            hopes.push(Hope::OnNode(job.node.clone()));
            hopes.extend(disk.map(Hope::OnDisk));
        }
        if end != CallEnd::TimedOut && job.operation == Operation::Attach {
            hopes.push(Hope::DetachOnNode(job.node.clone()));
            hopes.extend(disk.map(Hope::DetachOfDisk));
        }
        self.by_hope.extend(hopes.iter().map(|hope| ((hope.clone(), ration.rank), key.clone())));
        self.by_key.insert(key.clone(), (hopes, ration.rank));
    }

    pub fn withdraw(&mut self, key: &K) {
        let Some((hopes, rank)) = self.by_key.remove(key) else { return };
        for hope in hopes {
            self.by_hope.remove(&(hope, rank));
        }
    }

    /// Takes out the keys to wake.
    pub fn after_success(&mut self, job: &Job, disk: Option<DiskKey>, may_end_outage: bool) -> Vec<K> {
        let is_detach = job.operation == Operation::Detach;
        let hopes = [
            disk.filter(|_| is_detach).map(Hope::DetachOfDisk),
            disk.map(Hope::OnDisk),
            is_detach.then(|| Hope::DetachOnNode(job.node.clone())),
            Some(Hope::OnNode(job.node.clone())),
        ];
        let mut woken = Vec::from_iter(hopes.into_iter().flatten().find_map(|hope| self.first(hope)));
        woken.iter().for_each(|key| self.withdraw(key));

        let mut node = job.node.clone();
        for _ in 0..if may_end_outage { WAKES_BY_RETRY } else { 0 } {
            let Some((next, key)) = self.first_after(&node) else { break };
            self.withdraw(&key);
            woken.push(key);
            node = next;
        }
        woken
    }

    fn first(&self, hope: Hope) -> Option<K> {
        self.by_hope.range((hope.clone(), FIRST)..=(hope, LAST)).next().map(|(_, key)| key.clone())
    }

    /// The first key of the next node, round the alphabet.
    fn first_after(&self, node: &Text) -> Option<(Text, K)> {
        let after = Bound::Excluded((Hope::AnyRetry(node.clone()), LAST));
        let first = Bound::Included((Hope::AnyRetry(Text::default()), FIRST));
        match [after, first].into_iter().find_map(|start| self.by_hope.range((start, Bound::Unbounded)).next())? {
            ((Hope::AnyRetry(node), _), key) => Some((node.clone(), key.clone())),
            _ => None,
        }
    }
}

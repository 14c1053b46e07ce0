//! Where each key of a queue is, and how it gets from one stage to the next.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{
    CallEnd, Job, Next, Pace, Try,
    early::{EarlyTries, Ration},
    locks::{Lock, Locks},
    order::{Order, Slot, Turn},
    throttle::{Leeway, Throttle},
};
use crate::{
    model::DiskKey,
    telemetry::{QueueMetrics, Work},
};

pub struct Keys<K> {
    pub order: Order<K>,
    pub is_paused: bool,
    entries: BTreeMap<K, Entry>,
    locks: Locks<K>,
    early: EarlyTries<K>,
    timers: BTreeSet<(Instant, K)>,
    throttle: Throttle,
    turns: u64,
    pace: Pace,
    metrics: QueueMetrics,
}

struct Entry {
    job: Job,
    stage: Stage,
    kind: Try,
    /// Its place among the keys that are ready, and since when it has waited.
    turn: Turn,
    ready_since: Instant,
    /// The lock that it waits for, or was let go to take.
    wanted: Option<Lock>,
    /// When its backoff ends.
    due: Option<Instant>,
    leeway: Option<Leeway>,
    /// How often it has failed: by itself, and for the API server's sake.
    failures: (u32, u32),
    has_called: bool,
    ration: Ration,
}

impl Entry {
    /// A key that has only waited, as for its CSINode, has given no cause for doubt.
    fn kind_when_woken(&self) -> Try {
        if self.has_called { Try::Again } else { Try::First }
    }
}

enum Stage {
    Ready,
    Locked,
    Running(Box<Run>),
    BackingOff,
}

struct Run {
    slot: Slot,
    since: Instant,
    disk: Option<DiskKey>,
    call: Option<CallEnd>,
    /// Something has changed that its worker may have missed.
    is_woken: bool,
    /// The job that it starts afresh with.
    restart: Option<Job>,
    _work: Work,
}

impl<K: Ord + Clone> Keys<K> {
    pub fn new(pace: Pace, metrics: QueueMetrics) -> Self {
        Self {
            order: Order::new(pace.workers, pace.timeout),
            is_paused: false,
            entries: BTreeMap::new(),
            locks: Locks::default(),
            early: EarlyTries::default(),
            timers: BTreeSet::new(),
            throttle: Throttle::new(pace.backoff),
            turns: 0,
            pace,
            metrics,
        }
    }

    pub fn add(&mut self, key: &K, job: Job) {
        if self.entries.get(key).is_none_or(|entry| entry.job != job) {
            self.start_afresh(key, job);
        }
    }

    pub fn restart(&mut self, key: &K) {
        if let Some(entry) = self.entries.get(key) {
            self.start_afresh(key, entry.job.clone());
        }
    }

    pub fn wake(&mut self, key: &K) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        match &mut entry.stage {
            Stage::Running(run) => run.is_woken = true,
            Stage::BackingOff => {
                let kind = entry.kind_when_woken();
                self.make_ready(key, kind);
            }
            Stage::Ready | Stage::Locked if entry.kind == Try::Early => entry.kind = Try::Again,
            Stage::Ready | Stage::Locked => {}
        }
    }

    pub fn remove(&mut self, key: &K) {
        if self.is_running(key) {
            return;
        }
        let Some(entry) = self.entries.remove(key) else { return };
        match (&entry.stage, &entry.wanted) {
            (Stage::Ready, _) => self.order.withdraw(&entry.job, entry.turn),
            (Stage::Locked, Some(lock)) => self.locks.stop_waiting(lock, entry.turn),
            _ => self.end_backoff(key, entry.due),
        }
        self.order.leave(&entry.job.node);
        if self.entries.is_empty() {
            self.throttle = Throttle::new(self.pace.backoff);
        }
        self.pass_on(entry.wanted);
    }

    pub fn is_running(&self, key: &K) -> bool {
        matches!(self.entries.get(key), Some(Entry { stage: Stage::Running(_), .. }))
    }

    pub fn is_busy(&self) -> bool {
        self.order.running() > 0 || !self.is_paused && self.order.waiting() > 0
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.pace, self.metrics.clone());
        self.metrics.set_depth(0);
    }

    /// Makes the keys ready whose time has come. Returns when the next one's will.
    pub fn end_backoffs(&mut self) -> Option<Instant> {
        loop {
            let (due, key) = self.timers.first()?.clone();
            if due > Instant::now() {
                return Some(due);
            }
            let entry = self.entries.get_mut(&key)?;
            let Some(later) = self.throttle.put_off(&entry.job.node, entry.leeway) else {
                self.make_ready(&key, Try::Again);
                continue;
            };
            entry.due = Some(later);
            self.timers.pop_first();
            self.timers.insert((later, key));
        }
    }

    /// The next key for a free worker.
    pub fn take(&mut self) -> Option<(K, Job, Try)> {
        let taken = if self.is_paused { None } else { self.order.pop() };
        self.metrics.set_depth(self.order.waiting() + self.locks.waiting());
        let (key, slot) = taken?;
        let entry = self.entries.get_mut(&key)?;
        debug_assert!(matches!(entry.stage, Stage::Ready), "a key is with one worker at a time");
        let work = self.metrics.start(entry.ready_since.elapsed());
        let run =
            Run { slot, since: Instant::now(), disk: None, call: None, is_woken: false, restart: None, _work: work };
        entry.stage = Stage::Running(Box::new(run));
        Some((key, entry.job.clone(), entry.kind))
    }

    pub fn lock(&mut self, key: &K, locks: Vec<Lock>) -> bool {
        let Some(Entry { stage: Stage::Running(run), wanted, .. }) = self.entries.get_mut(key) else { return false };
        run.disk = locks.first().map(Lock::disk);
        let released = self.locks.release(key, |_| true);
        let refused = self.locks.acquire(key, locks).err();
        let is_granted = refused.is_none();
        let wanted_before = std::mem::replace(wanted, refused);
        self.pass_on(released.into_iter().chain(wanted_before));
        is_granted
    }

    pub fn unlock(&mut self, key: &K, lock: &Lock) {
        let released = self.locks.release(key, |held| held == lock);
        self.pass_on(released);
    }

    pub fn call_ended(&mut self, key: &K, end: CallEnd) {
        if let Some(Entry { stage: Stage::Running(run), job, kind, .. }) = self.entries.get_mut(key) {
            run.call = Some(end);
            self.throttle.call_ended(end, *kind);
            self.order.call_ended(job, end);
        }
    }

    pub fn give_back(&mut self, key: &K, next: Next) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let Stage::Running(run) = std::mem::replace(&mut entry.stage, Stage::BackingOff) else { return };
        let (job, kind, wanted) = (entry.job.clone(), entry.kind, entry.wanted.clone());
        self.order.finish(&job, run.slot);

        match (run.restart.clone(), next) {
            (Some(job), _) => self.start_afresh(key, job),
            (None, Next::Locked) => self.wait_for_lock(key),
            (None, Next::Forget) if !run.is_woken => self.remove(key),
            (None, _) => self.back_off(key, next, &run),
        }
        let released = self.locks.release(key, |_| true);
        self.pass_on(released.into_iter().chain(wanted));

        // Only now, or the woken key would find the disk still locked and the node still busy.
        if run.call == Some(CallEnd::Succeeded) {
            let may_end_outage = kind != Try::First && !self.throttle.is_tight();
            for woken in self.early.after_success(&job, run.disk, may_end_outage) {
                self.make_ready(&woken, Try::Early);
            }
        }
    }

    fn start_afresh(&mut self, key: &K, job: Job) {
        if let Some(Entry { stage: Stage::Running(run), .. }) = self.entries.get_mut(key) {
            run.restart = Some(job);
            return;
        }
        // Before the old job leaves, so that what is known of the node stays.
        self.order.enter(&job.node);
        self.remove(key);
        let entry = Entry {
            job,
            stage: Stage::BackingOff,
            kind: Try::First,
            turn: Turn::default(),
            ready_since: Instant::now(),
            wanted: None,
            due: None,
            leeway: None,
            failures: (0, 0),
            has_called: false,
            ration: Ration::new(self.turns),
        };
        self.entries.insert(key.clone(), entry);
        self.make_ready(key, Try::First);
    }

    /// A try that came before the backoff ended leaves that backoff as it is.
    fn back_off(&mut self, key: &K, next: Next, run: &Run) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let (now, (own, api)) = (Instant::now(), &mut entry.failures);
        let pending = entry.due.filter(|due| *due > now);
        let due = match (next, pending) {
            (Next::At(due), _) => due,
            (Next::Retry, Some(due)) => due,
            // A call that hung has waited already.
            (Next::Retry, None) if run.call == Some(CallEnd::TimedOut) => {
                now.max(run.since + self.pace.backoff.next(own))
            }
            (Next::Retry, None) => now + self.pace.backoff.next(own),
            (Next::RetrySoon, _) => now + self.pace.backoff.brief().next(api),
            (Next::Forget | Next::Locked, _) => now,
        };
        if matches!(next, Next::Retry | Next::RetrySoon) {
            self.metrics.retried();
        }
        (entry.due, entry.wanted) = (Some(due), None);
        entry.has_called |= run.call.is_some();
        self.timers.insert((due, key.clone()));

        if pending.is_none() {
            entry.ration.renew();
            let is_turned_away = run.call == Some(CallEnd::TurnedAway);
            entry.leeway = self.throttle.leeway(entry.failures.0, due).filter(|_| is_turned_away);
        } else if entry.kind == Try::Early && !self.order.is_retrying(&entry.job.node) {
            entry.ration.spend();
        }
        if run.is_woken {
            let kind = entry.kind_when_woken();
            return self.make_ready(key, kind);
        }
        if let Some(end) = run.call.filter(|end| *end != CallEnd::Succeeded) {
            self.early.offer(key, &entry.job, run.disk, end, entry.ration);
        }
    }

    fn wait_for_lock(&mut self, key: &K) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let Some(lock) = &entry.wanted else { return self.make_ready(key, Try::Again) };
        self.locks.wait(lock, entry.turn, key);
        entry.stage = Stage::Locked;
    }

    /// Lets one key go for each of `locks` that is free. If that key does not take it, the next is let go.
    fn pass_on(&mut self, locks: impl IntoIterator<Item = Lock>) {
        for lock in locks {
            let Some(key) = self.locks.next_waiter(&lock) else { continue };
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            entry.stage = Stage::Ready;
            self.order.push(key, &entry.job, entry.turn);
        }
    }

    fn make_ready(&mut self, key: &K, kind: Try) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        debug_assert!(matches!(entry.stage, Stage::BackingOff), "a key is in the queue once");
        self.turns += 1;
        entry.turn = Turn { is_doubtful: kind != Try::First || !entry.job.is_awaited, number: self.turns };
        (entry.stage, entry.kind, entry.ready_since) = (Stage::Ready, kind, Instant::now());
        self.order.push(key.clone(), &entry.job, entry.turn);
        self.metrics.added();
        let due = entry.due;
        self.end_backoff(key, due);
    }

    fn end_backoff(&mut self, key: &K, due: Option<Instant>) {
        if let Some(due) = due {
            self.timers.remove(&(due, key.clone()));
        }
        self.early.withdraw(key);
    }
}

//! The queue of attachments: which one takes its next step now, and what the others wait for.
//!
//! A job that waits, be it for a turn, a slot or its backoff, is only data and occupies no worker. This file takes in
//! what happened; [`steps`] acts on it.

mod steps;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Instant,
};

pub use steps::Context;

use super::{
    Effect, Notice, Settings, Task,
    backlog::Backlog,
    job::{Job, State},
    setbacks::Setbacks,
};
use crate::{
    cache::{Cache, Index},
    model::{Attachment, Driver, Meta, Text},
    queue::{RoundRobin, Slots, Timers, Turns},
    reconcile::{self, Outcome, Progress, Request, Turn, Verdict},
    telemetry::QueueMetrics,
};

/// All keys are the UIDs of attachments, so that one never inherits from another of the same name.
pub struct Scheduler {
    settings: Settings,
    first_list: u64,
    metrics: QueueMetrics,
    jobs: HashMap<Text, Box<Job>>,
    by_node: Index,
    by_volume: Index,
    backlog: Backlog,
    queue: RoundRobin,
    ready: VecDeque<Text>,
    blocked: HashSet<Text>,
    timers: Timers,
    turns: Turns,
    slots: Slots,
    /// Jobs that wait for a worker, a turn or a slot.
    waiting: usize,
    api_requests: usize,
    draining: bool,
    effects: Vec<Effect>,
}

impl Scheduler {
    pub fn new(settings: &Settings, first_list: u64, metrics: QueueMetrics) -> Self {
        Self {
            settings: settings.clone(),
            first_list,
            metrics,
            jobs: HashMap::new(),
            by_node: Index::default(),
            by_volume: Index::default(),
            backlog: Backlog::default(),
            queue: RoundRobin::default(),
            ready: VecDeque::new(),
            blocked: HashSet::new(),
            timers: Timers::default(),
            turns: Turns::default(),
            slots: Slots::new(settings.slots),
            waiting: 0,
            api_requests: 0,
            draining: false,
            effects: Vec::new(),
        }
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.next_due()
    }

    pub fn is_at_work_on(&self, volume: &Text) -> bool {
        self.by_volume.get(volume).next().is_some()
    }

    /// The PersistentVolume that was cached when this job sent its latest request.
    pub fn volume_known_to(&self, uid: &Text) -> Option<Meta> {
        self.jobs.get(uid)?.volume.clone()
    }

    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// Takes in the latest version of an attachment.
    pub fn notice(&mut self, attachment: &Arc<Attachment>, driver: &Driver, now: Instant) {
        let (uid, pending) = (&attachment.meta.uid, reconcile::is_pending(attachment, driver));
        let Some(job) = self.jobs.get_mut(uid) else {
            if pending {
                self.backlog.insert(attachment);
                self.add(attachment, Progress::default(), now);
            }
            return;
        };
        if job.vanished {
            // An old event has brought it back, until the watch gets to its deletion.
            return;
        }
        let before = std::mem::replace(&mut job.attachment, attachment.clone());
        self.backlog.remove(&before);
        if pending {
            self.backlog.insert(attachment);
        }
        if before.operation() != attachment.operation() || !pending && !job.progress.is_repair() {
            self.redirect(uid, now);
        }
    }

    pub fn vanished(&mut self, uid: &Text, now: Instant) {
        let Some(job) = self.jobs.get_mut(uid).filter(|job| !job.vanished) else { return };
        self.backlog.remove(&job.attachment);
        Arc::make_mut(&mut job.attachment).meta.deleting = true;
        (job.vanished, job.list) = (true, None);
        self.redirect(uid, now);
    }

    pub fn repair(&mut self, attachment: &Arc<Attachment>, now: Instant) {
        if !attachment.meta.deleting && !self.jobs.contains_key(&attachment.meta.uid) {
            self.effects.push(Effect::Notify(attachment.clone(), Notice::Drifted));
            self.add(attachment, Progress::repairing(), now);
        }
    }

    /// Ends the repairs that have not reached the driver, of volumes that are listed again.
    pub fn call_off_repairs(&mut self, is_listed: impl Fn(&str) -> bool, now: Instant) {
        let idle = self.jobs.iter_mut().filter(|(_, job)| !matches!(job.state, State::Working { .. }));
        let needless = idle.filter_map(|(uid, job)| (is_listed(uid) && job.progress.call_off_repair()).then_some(uid));
        for uid in needless.cloned().collect::<Vec<_>>() {
            self.requeue(&uid, now);
        }
    }

    pub fn wake_node(&mut self, node: &Text, now: Instant) {
        self.wake(self.by_node.get(node).cloned().collect(), now);
    }

    pub fn wake_volume(&mut self, volume: &Text, now: Instant) {
        self.wake(self.by_volume.get(volume).cloned().collect(), now);
    }

    /// Lets the jobs that wait for a list plan again.
    pub fn unblock(&mut self, now: Instant) {
        for uid in std::mem::take(&mut self.blocked) {
            self.requeue(&uid, now);
        }
    }

    pub fn task_ended(&mut self, task: &Task, outcome: &Outcome, cache: &Cache, now: Instant) {
        let Task { attachment, request, .. } = task;
        let uid = &attachment.meta.uid;
        let Some(job) = self.jobs.get_mut(uid) else { return };
        let State::Working { requests, verdict } = job.state else { return };
        if !request.is_call() {
            self.api_requests -= 1;
        } else if let Some(slot) = job.slot.take() {
            self.slots.release(slot);
        }

        let failed_before = job.progress.failure().cloned();
        let verdict = verdict.max(job.progress.record(attachment, request, outcome));
        let verdict = verdict.max(job.setbacks.count(&mut job.progress, task, outcome));
        if let Some(failure) = job.progress.failure().filter(|failure| Some(*failure) != failed_before.as_ref()) {
            self.effects.push(Effect::Notify(attachment.clone(), Notice::Failed(failure.clone())));
        }
        match (requests, verdict) {
            (2.., _) => job.state = State::Working { requests: requests - 1, verdict },
            (_, Verdict::Continue) => {
                job.state = State::Ready;
                self.ready.push_back(uid.clone());
            }
            _ => self.rest(uid, verdict, now),
        }

        // A detach makes room on its node, and frees its volume for another.
        if let (Request::Unpublish(call), Outcome::Unpublished) = (request, outcome) {
            let of_volume = cache.attachments_of(&call.handle).map(|other| &other.meta.uid);
            let woken = self.by_node.get(&attachment.node).chain(of_volume).filter(|other| *other != uid);
            self.wake(woken.cloned().collect(), now);
        }
    }

    fn add(&mut self, attachment: &Arc<Attachment>, progress: Progress, now: Instant) {
        let uid = &attachment.meta.uid;
        self.jobs.insert(uid.clone(), Box::new(Job::new(attachment.clone(), progress, self.first_list)));
        self.by_node.insert(&attachment.node, uid);
        if let Some(volume) = attachment.volume_name() {
            self.by_volume.insert(volume, uid);
        }
        self.metrics.added();
        self.enqueue(uid, now);
    }

    /// The job's goal has changed: whatever it waits for no longer matters, and no backoff carries over.
    fn redirect(&mut self, uid: &Text, now: Instant) {
        let Some(job) = self.jobs.get_mut(uid) else { return };
        (job.setbacks, job.woken) = (Setbacks::default(), true);
        job.progress.forget_secret();
        self.requeue(uid, now);
    }

    fn wake(&mut self, uids: Vec<Text>, now: Instant) {
        for uid in uids {
            let Some(job) = self.jobs.get_mut(&uid) else { continue };
            job.woken = true;
            if matches!(job.state, State::Resting { .. } | State::Blocked) {
                self.requeue(&uid, now);
            }
        }
    }

    /// Ends a job's wait, unless it is for a worker or a reply.
    fn requeue(&mut self, uid: &Text, now: Instant) {
        let Some(job) = self.jobs.get_mut(uid) else { return };
        match &job.state {
            State::Queued { .. } | State::Working { .. } | State::Ready => return,
            State::Blocked => _ = self.blocked.remove(uid),
            State::Resting { until } => {
                self.timers.cancel(*until, uid);
                self.metrics.added();
            }
            State::AwaitingSlot { class, .. } => {
                self.slots.cancel(*class, &job.attachment.node, uid);
                self.waiting -= 1;
            }
            State::AwaitingTurn(turn) => {
                let granted = self.turns.cancel(&turn.handle, uid);
                self.waiting -= 1;
                self.grant_turns(granted, now);
            }
        }
        self.enqueue(uid, now);
    }

    fn enqueue(&mut self, uid: &Text, now: Instant) {
        let Some(job) = self.jobs.get_mut(uid) else { return };
        job.state = State::Queued { since: now };
        self.queue.push(&job.attachment.node, uid.clone());
        self.waiting += 1;
    }

    fn pass_turn(&mut self, turn: Option<Turn>, now: Instant) {
        if let Some(Turn { handle, node_id }) = turn {
            let granted = self.turns.release(&handle, &node_id);
            self.grant_turns(granted, now);
        }
    }

    fn grant_turns(&mut self, uids: Vec<Text>, now: Instant) {
        for uid in uids {
            if let Some(job) = self.jobs.get_mut(&uid)
                && let State::AwaitingTurn(turn) = &job.state
            {
                job.progress.begin_turn(turn.clone());
                self.waiting -= 1;
                self.enqueue(&uid, now);
            }
        }
    }

    /// Ends the attempt, and sets the time of the next.
    fn rest(&mut self, uid: &Text, verdict: Verdict, now: Instant) {
        let Some(job) = self.jobs.get_mut(uid) else { return };
        let until = now + job.setbacks.end_attempt(verdict, self.settings.retry);
        (job.state, job.work) = (State::Resting { until }, None);
        self.timers.set(until, uid);
        self.metrics.retried();
        if let Some(slot) = job.slot.take() {
            self.slots.release(slot);
        }
        let woken = verdict == Verdict::BackOff && std::mem::take(&mut job.woken);
        let turn = job.progress.end_attempt();
        self.pass_turn(turn, now);
        if woken {
            self.requeue(uid, now);
        }
    }
}

//! Asks the planner for each job that can go on, and turns its steps into effects.

use std::time::{Duration, Instant};

use super::Scheduler;
use crate::{
    cache::Cache,
    engine::{Effect, Notice, Task, job::State, lists::Lists, releases::Releases},
    model::{Change, Text},
    reconcile::{Request, Step, Verdict},
};

/// No attempt begins while this many API requests are in flight, so that those begun get finished first.
const API_WORKERS: usize = 24;
/// A Secret that was read before a longer wait for a slot is read again.
const SECRET_SHELF_LIFE: Duration = Duration::from_secs(1);
/// Nobody can force a vanished attachment away once more, so its unpublish must not be tried for ever.
const MAX_UNDO_FAILURES: u32 = 10;

pub struct Context<'a> {
    pub cache: &'a mut Cache,
    pub lists: &'a mut Lists,
    pub releases: &'a mut Releases,
    pub now: Instant,
}

impl Scheduler {
    pub fn advance(&mut self, context: &mut Context) -> Vec<Effect> {
        while let Some(uid) = self.timers.pop_due(context.now) {
            self.requeue(&uid, context.now);
        }
        while let Some(uid) = self.next_job(context.now) {
            while self.step(&uid, context).is_some_and(|more| more) {}
        }
        self.metrics.set_depth(self.waiting);
        std::mem::take(&mut self.effects)
    }

    /// Jobs under way come first, then those admitted to the driver, then those in the queue.
    fn next_job(&mut self, now: Instant) -> Option<Text> {
        if let Some(uid) = self.ready.pop_front() {
            return Some(uid);
        }
        let (uid, slot) = match self.slots.admit() {
            Some((uid, slot)) => (uid, Some(slot)),
            None if self.api_requests < API_WORKERS => (self.queue.pop(|_| true)?.1, None),
            None => return None,
        };
        let job = self.jobs.get_mut(&uid)?;
        match std::mem::replace(&mut job.state, State::Ready) {
            State::AwaitingSlot { since, .. } if now - since > SECRET_SHELF_LIFE => job.progress.forget_secret(),
            State::Queued { since } if job.work.is_none() => job.work = Some(self.metrics.start(now - since)),
            _ => {}
        }
        job.slot = slot;
        self.waiting -= 1;
        Some(uid)
    }

    /// Takes one step. Returns whether the next follows at once, or `None` if the job is gone.
    fn step(&mut self, uid: &Text, context: &mut Context) -> Option<bool> {
        let job = self.jobs.get_mut(uid)?;
        let listed = job.list.is_some_and(|number| context.lists.has_verified(number));
        let releasing = job.attachment.volume_name().is_some_and(|name| context.releases.is_in_flight(name));
        let step = job.plan(context.cache, &self.settings.default_fs_type, listed, releasing);

        // A slot serves only the call that it was given for, and the reading of that call's Secret.
        let needs_slot =
            matches!(&step, Step::Do(request) if request.is_call() || matches!(request, Request::ReadSecret(_)));
        let class = job.class();
        if let Some(slot) = job.slot.take_if(|slot| !needs_slot || slot.class != class) {
            self.slots.release(slot);
        }
        if self.draining && !matches!(&step, Step::Do(request) if request.is_conclusion()) {
            return Some(false);
        }
        match step {
            Step::Done => self.finish(uid, context),
            Step::Do(request) if request.is_call() && job.slot.is_none() => {
                job.state = State::AwaitingSlot { class, since: context.now };
                self.slots.wait(class, &job.attachment.node, uid.clone());
                self.waiting += 1;
            }
            Step::Do(request) => self.perform(uid, [request], context),
            Step::DoBoth(requests) => self.perform(uid, *requests, context),
            Step::TakeTurn(turn) => {
                let held = job.progress.end_turn();
                self.pass_turn(held, context.now);
                let job = self.jobs.get_mut(uid)?;
                if self.turns.take(&turn.handle, &turn.node_id, uid) {
                    job.progress.begin_turn(turn);
                    return Some(true);
                }
                job.state = State::AwaitingTurn(turn);
                self.waiting += 1;
            }
            Step::Wait => {
                job.list.get_or_insert_with(|| context.lists.demand());
                job.state = State::Blocked;
                self.blocked.insert(uid.clone());
            }
            Step::Refuse(reason) => {
                job.woken = false;
                job.progress.fail(job.attachment.operation(), &reason);
                self.effects
                    .push(Effect::Notify(job.attachment.clone(), Notice::Failed(job.progress.failure()?.clone())));
                return Some(true);
            }
            Step::BackOff if job.setbacks.failures() >= MAX_UNDO_FAILURES => self.finish(uid, context),
            Step::BackOff => {
                job.woken = false;
                job.progress.forget_failure();
                self.rest(uid, Verdict::BackOff, context.now);
            }
        }
        Some(false)
    }

    fn perform<const N: usize>(&mut self, uid: &Text, requests: [Request; N], context: &mut Context) {
        let Some(job) = self.jobs.get_mut(uid) else { return };
        job.state = State::Working { requests: N, verdict: Verdict::Continue };
        job.volume = context.cache.volume_of(&job.attachment).map(|volume| volume.meta.clone());
        for request in requests {
            // This request is planned from all that has woken the job, unless it only reports an earlier failure.
            job.woken &= request.is_conclusion();
            if request == Request::Write(Change::Release) {
                context.cache.note_detached(&job.attachment);
            }
            self.api_requests += usize::from(!request.is_call());
            self.effects.push(Effect::Perform(Task {
                attachment: job.attachment.clone(),
                vanished: job.vanished,
                request,
            }));
        }
    }

    fn finish(&mut self, uid: &Text, context: &mut Context) {
        let Some(mut job) = self.jobs.remove(uid) else { return };
        self.pass_turn(job.progress.end_turn(), context.now);
        let attachment = job.attachment;
        self.backlog.remove(&attachment);
        self.by_node.remove(&attachment.node, uid);
        if let Some(volume) = attachment.volume_name() {
            self.by_volume.remove(volume, uid);
        }
        if let Some(volume) = context.cache.volume_of(&attachment) {
            context.releases.notice(volume, context.cache.driver(), context.now);
        }
        if job.vanished && job.progress.may_be_published(&attachment) {
            if job.progress.was_announced() {
                context.cache.note_abandoned(&attachment);
            }
            let mut others =
                attachment.own_handle().into_iter().flat_map(|handle| context.cache.attachments_of(handle));
            if !others.any(|other| other.node == attachment.node && other.meta.uid != *uid) {
                self.effects.push(Effect::Notify(attachment.clone(), Notice::Abandoned));
            }
        }
    }
}

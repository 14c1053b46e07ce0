//! A leader's work: the engine without its clock and queues, around the production planner.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    DRIVER, Message, Sabotage, Shared,
    cluster::{NODE, VOLUME},
    replica::Cache,
};
use crate::{
    model::{Attachment, Change, Event, Meta, Text, fixtures},
    reconcile::{
        self, Outcome, Progress, Request, Step, Turn, Verdict, View,
        volume::{Use, may_release},
    },
};

/// The engine allows more, which only repeats the same states.
const MAX_UNDO_FAILURES: u8 = 1;

#[derive(Clone, Hash)]
pub struct Term {
    /// By UID.
    pub jobs: BTreeMap<Text, Shared<Job>>,
    /// Sent, and yet to take effect.
    pub sent: BTreeSet<Shared<Message>>,
    /// Have taken effect, and the answer is on its way.
    pub answers: BTreeSet<Shared<(Shared<Message>, Outcome)>>,
    first_list: List,
    releasing: bool,
}

#[derive(Clone, Hash)]
pub struct Job {
    pub attachment: Shared<Attachment>,
    pub phase: Phase,
    /// Once the attachment has vanished: the list that must follow.
    pub vanished: Option<List>,
    /// While a request about the PersistentVolume is in flight: the one that was cached when it was sent.
    pub volume: Option<Meta>,
    progress: Progress,
    undo_failures: u8,
}

#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Phase {
    /// Plans whenever anything has happened, so this is also how a job waits for a turn or a list.
    Ready,
    AwaitingSlot,
    Admitted,
    Working {
        requests: usize,
        verdict: Verdict,
    },
    Resting,
}

#[derive(Clone, Copy, Hash, PartialEq)]
pub enum List {
    Unwanted,
    Wanted,
    Begun,
    Ended,
}

impl Term {
    pub fn begin(cache: &Cache) -> Self {
        let (jobs, sent, answers) = Default::default();
        let mut term = Self { jobs, sent, answers, first_list: List::Wanted, releasing: false };
        cache.attachments.iter().for_each(|attachment| term.notice(attachment));
        term
    }

    pub fn wants_list(&self) -> bool {
        self.first_list == List::Wanted || self.jobs.values().any(|job| job.vanished == Some(List::Wanted))
    }

    pub fn follow_list<T>(&mut self, event: &Event<T>) {
        let (from, to) = match event {
            Event::ListBegun => (List::Wanted, List::Begun),
            Event::ListEnded { .. } => (List::Begun, List::Ended),
            _ => return,
        };
        if self.first_list == from {
            self.first_list = to;
        }
        self.jobs.values_mut().filter(|job| job.vanished == Some(from)).for_each(|job| job.vanished = Some(to));
    }

    pub fn notice(&mut self, attachment: &Shared<Attachment>) {
        let (uid, attachment) = (attachment.meta.uid.clone(), attachment.clone());
        match self.jobs.get_mut(&uid) {
            Some(job) if job.vanished.is_none() => job.attachment = attachment,
            None if reconcile::is_pending(&attachment, &DRIVER) => {
                let progress = Progress::default();
                let job =
                    Job { attachment, phase: Phase::Ready, vanished: None, volume: None, progress, undo_failures: 0 };
                self.jobs.insert(uid, Shared::new(job));
            }
            _ => {}
        }
    }

    pub fn vanished(&mut self, uid: &Text) {
        if let Some(job) = self.jobs.get_mut(uid).filter(|job| job.vanished.is_none()) {
            job.attachment.meta.deleting = true;
            job.vanished = Some(List::Unwanted);
        }
    }

    /// The job gets its slot, or its backoff ends.
    pub fn resume(&mut self, uid: &Text) {
        let job = self.job(uid);
        job.phase = if job.phase == Phase::AwaitingSlot { Phase::Admitted } else { Phase::Ready };
    }

    pub fn answered(&mut self, message: &Message, outcome: &Outcome, sabotage: Option<Sabotage>) {
        let Message::Task(attachment, request) = message else { return self.releasing = false };
        let job = self.job(&attachment.meta.uid);
        let Phase::Working { requests, mut verdict } = job.phase else { unreachable!("an answer without a request") };
        if sabotage != Some(Sabotage::Memory) || !request.is_call() {
            verdict = verdict.max(job.progress.record(attachment, request, outcome));
        }
        job.volume.take_if(|_| requests == 1);
        match (requests, verdict) {
            (2.., _) => job.phase = Phase::Working { requests: requests - 1, verdict },
            (_, Verdict::Continue) => job.phase = Phase::Ready,
            _ => job.rest(),
        }
    }

    /// Does all that can be done now.
    pub fn advance(&mut self, cache: &mut Cache, sabotage: Option<Sabotage>) {
        let listed = self.first_list == List::Ended || sabotage == Some(Sabotage::ConsistentList);
        while let Some((uid, step)) = self.next_step(cache, listed, sabotage) {
            self.take(&uid, step, cache, sabotage);
        }
        let usage = Use { listed, named: !self.jobs.is_empty() || cache.attachments.iter().next().is_some() };
        if let Some(volume) = cache.volume().filter(|volume| !self.releasing && may_release(volume, &DRIVER, usage)) {
            self.releasing = true;
            self.sent.insert(Shared::new(Message::ReleaseVolume(volume.meta.clone())));
        }
    }

    fn next_step(&self, cache: &Cache, listed: bool, sabotage: Option<Sabotage>) -> Option<(Text, Step)> {
        self.jobs.iter().filter(|(_, job)| matches!(job.phase, Phase::Ready | Phase::Admitted)).find_map(
            |(uid, job)| {
                let pretended = (sabotage == Some(Sabotage::FinalizerFirst)).then(|| Attachment {
                    meta: fixtures::held(job.attachment.meta.clone()),
                    ..fixtures::claimed(VOLUME, NODE)
                });
                let view = View {
                    driver: &DRIVER,
                    default_fs_type: &Text::default(),
                    attachment: pretended.as_ref().unwrap_or(&job.attachment),
                    vanished: job.vanished.is_some(),
                    volume: cache.volume(),
                    releasing_volume: self.releasing,
                    node: cache.node(),
                    listed: job.vanished.map_or(listed, |list| list == List::Ended),
                    others: cache,
                };
                let step = reconcile::next(&view, &job.progress);
                let waits = match &step {
                    Step::Wait => job.vanished != Some(List::Unwanted),
                    Step::TakeTurn(turn) => job.progress.turn.is_none() && !self.is_free(turn, sabotage),
                    _ => false,
                };
                (!waits || job.phase == Phase::Admitted).then(|| (uid.clone(), step))
            },
        )
    }

    fn take(&mut self, uid: &Text, step: Step, cache: &mut Cache, sabotage: Option<Sabotage>) {
        let job = self.job(uid);
        let admitted = std::mem::replace(&mut job.phase, Phase::Ready) == Phase::Admitted;
        match step {
            Step::Do(request) if request.is_call() && !admitted => job.phase = Phase::AwaitingSlot,
            Step::Do(request) => self.send(uid, [request], cache),
            Step::DoBoth(requests) => self.send(uid, *requests, cache),
            Step::TakeTurn(turn) => {
                job.progress.end_turn();
                if self.is_free(&turn, sabotage) {
                    self.job(uid).progress.begin_turn(turn);
                }
            }
            Step::Wait if job.vanished == Some(List::Unwanted) => job.vanished = Some(List::Wanted),
            Step::Wait => {}
            Step::Refuse(reason) => {
                let operation = job.attachment.operation();
                job.progress.fail(operation, &reason);
            }
            Step::BackOff if job.undo_failures < MAX_UNDO_FAILURES => {
                job.undo_failures += 1;
                job.progress.forget_failure();
                job.rest();
            }
            Step::BackOff | Step::Done => {
                let left = job.vanished.is_some() && job.progress.may_be_published(&job.attachment);
                cache.abandoned |= left && job.progress.was_announced();
                self.jobs.remove(uid);
            }
        }
    }

    fn send<const N: usize>(&mut self, uid: &Text, requests: [Request; N], cache: &mut Cache) {
        let job = self.job(uid);
        job.phase = Phase::Working { requests: N, verdict: Verdict::Continue };
        if requests.iter().any(|request| matches!(request, Request::ReadVolume(_) | Request::HoldVolume(_))) {
            job.volume = cache.volume().map(|volume| volume.meta.clone());
        }
        let attachment = job.attachment.clone();
        for request in requests {
            if request == Request::Write(Change::Release) && !cache.detached.contains(uid) {
                cache.abandoned = false;
                cache.detached.push(uid.clone());
            }
            self.sent.insert(Shared::new(Message::Task(attachment.clone(), request)));
        }
    }

    fn is_free(&self, turn: &Turn, sabotage: Option<Sabotage>) -> bool {
        let mut held = self.jobs.values().filter_map(|job| job.progress.turn.as_ref());
        sabotage == Some(Sabotage::Turns)
            || held.all(|held| {
                held.node_id.as_ref().zip(turn.node_id.as_ref()).is_some_and(|(held, wanted)| held != wanted)
            })
    }

    fn job(&mut self, uid: &Text) -> &mut Job {
        self.jobs.get_mut(uid).expect("a job stays while it waits or works")
    }
}

impl Job {
    fn rest(&mut self) {
        self.progress.end_attempt();
        self.phase = Phase::Resting;
    }
}

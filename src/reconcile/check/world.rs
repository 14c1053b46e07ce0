//! The whole state, and all that can happen to it.

use std::{collections::BTreeSet, mem};

use super::{
    Message, Sabotage, Shared,
    cluster::{Cluster, Deed, KINDS, Kind},
    replica::Replica,
    term::{Phase, Term},
};
use crate::{
    cache::News,
    model::{CallError, Code, Text},
    reconcile::{Outcome, Request},
};

#[derive(Clone, Hash)]
pub struct World {
    pub cluster: Shared<Cluster>,
    pub leader: Replica,
    /// Dropped with the last fault, after which it cannot take over.
    standby: Option<Shared<Replica>>,
    /// Writes that nobody waits for any more. Each may take effect at any time, or never.
    strays: BTreeSet<Shared<Message>>,
    pub deeds_done: usize,
    faults_left: u8,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Deed(Deed),
    Fault(Fault),
    Serve(Shared<Message>),
    Answer(Shared<(Shared<Message>, Outcome)>),
    Stray { write: Shared<Message>, lands: bool },
    CatchUp(Kind),
    List,
    Admit(Text),
    Retry(Text),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The API server or the driver says no, and nothing happens.
    Refuse(Shared<Message>),
    /// It takes effect, but the reply is lost, or the driver reports an error.
    FailAfterEffect(Shared<Message>),
    /// The write times out, and becomes a stray.
    TimeOut(Shared<Message>),
    /// It takes effect, and anything may happen before the answer arrives.
    DelayAnswer(Shared<Message>),
    StallLeader,
    StallStandby,
    Relist(Kind),
    /// The leader restarts and leads again. Its calls in flight take effect now or never, and its writes become strays.
    Crash {
        calls_land: bool,
    },
    /// The replicas swap roles and keep their caches. What is in flight fares as in a crash.
    TakeOver {
        calls_land: bool,
    },
}

impl World {
    pub fn new(cluster: Cluster, faults: u8) -> Self {
        let cluster = Shared::new(cluster);
        let mut leader = Replica::start(&cluster);
        let standby = Some(Shared::new(leader.clone()));
        leader.term = Some(Term::begin(&leader.cache));
        leader.relist(Kind::Attachments, &cluster);
        Self { cluster, leader, standby, strays: BTreeSet::new(), deeds_done: 0, faults_left: faults }
    }

    pub fn term(&self) -> &Term {
        self.leader.term.as_ref().expect("the leader has a term")
    }

    /// What is under way, and will happen without a fault or the end of a backoff.
    pub fn work(&self) -> Vec<Action> {
        let term = self.term();
        let mut actions: Vec<_> = term.sent.iter().cloned().map(Action::Serve).collect();
        actions.extend(term.answers.iter().cloned().map(Action::Answer));
        actions.extend(self.jobs_in(Phase::AwaitingSlot).map(Action::Admit));
        for write in &self.strays {
            actions.extend([true, false].map(|lands| Action::Stray { write: write.clone(), lands }));
        }
        actions.extend(self.behind().map(Action::CatchUp));
        actions.extend(term.wants_list().then_some(Action::List));
        actions
    }

    pub fn jobs_in(&self, phase: Phase) -> impl Iterator<Item = Text> {
        self.term().jobs.iter().filter(move |(_, job)| job.phase == phase).map(|(uid, _)| uid.clone())
    }

    pub fn faults(&self) -> Vec<Fault> {
        if self.faults_left == 0 {
            return Vec::new();
        }
        let mut faults = vec![Fault::Crash { calls_land: false }, Fault::TakeOver { calls_land: false }];
        for message in &self.term().sent {
            faults.extend([Fault::Refuse, Fault::FailAfterEffect, Fault::DelayAnswer].map(|it| it(message.clone())));
            faults.extend(message.is_write().then(|| Fault::TimeOut(message.clone())));
            if message.is_call() {
                faults.extend([Fault::Crash { calls_land: true }, Fault::TakeOver { calls_land: true }]);
            }
        }
        faults.extend((!self.leader.lagging).then_some(Fault::StallLeader));
        let may_lead = self.faults_left > 1 && self.standby.as_ref().is_some_and(|standby| !standby.lagging);
        faults.extend(may_lead.then_some(Fault::StallStandby));
        faults.extend(self.behind().map(Fault::Relist));
        faults
    }

    pub fn after(&self, action: Action, sabotage: Option<Sabotage>) -> Self {
        let mut world = self.clone();
        match action {
            Action::Deed(deed) => {
                world.deeds_done += 1;
                world.cluster.undergo(deed);
            }
            Action::Fault(fault) => world.suffer(fault, sabotage),
            Action::Serve(message) => {
                let outcome = world.serve(&message, sabotage);
                world.cluster.confirm(&message);
                world.answer(&message, &outcome, sabotage);
            }
            Action::Answer(answer) => {
                world.term_mut().answers.remove(&answer);
                world.answer(&answer.0, &answer.1, sabotage);
            }
            Action::Stray { write, lands } => {
                world.strays.remove(&write);
                if lands {
                    world.cluster.serve(&write, sabotage);
                }
            }
            Action::CatchUp(kind) => world.leader.catch_up(kind),
            Action::List => world.leader.relist(Kind::Attachments, &world.cluster),
            Action::Admit(uid) | Action::Retry(uid) => world.term_mut().resume(&uid),
        }
        world.broadcast();
        world.strays.retain(|write| world.cluster.would_take(write, sabotage));
        let Replica { term, cache, .. } = &mut world.leader;
        term.iter_mut().for_each(|term| term.advance(cache, sabotage));
        world
    }

    fn suffer(&mut self, fault: Fault, sabotage: Option<Sabotage>) {
        match fault {
            Fault::Refuse(message) => self.answer(&message, &failure(&message, false), sabotage),
            Fault::FailAfterEffect(message) => {
                self.serve(&message, sabotage);
                self.answer(&message, &failure(&message, true), sabotage);
            }
            Fault::TimeOut(write) => {
                self.answer(&write, &failure(&write, true), sabotage);
                self.strays.insert(write);
            }
            Fault::DelayAnswer(message) => {
                let outcome = self.serve(&message, sabotage);
                self.cluster.confirm(&message);
                self.term_mut().answers.insert(Shared::new((message, outcome)));
            }
            Fault::StallLeader => self.leader.lagging = true,
            Fault::StallStandby => self.standby.iter_mut().for_each(|standby| standby.lagging = true),
            Fault::Relist(kind) => self.leader.relist(kind, &self.cluster),
            Fault::Crash { calls_land } | Fault::TakeOver { calls_land } => {
                for message in self.leader.term.take().into_iter().flat_map(|term| term.sent) {
                    if message.is_write() {
                        self.strays.insert(message);
                    } else if calls_land {
                        self.cluster.serve(&message, sabotage);
                    }
                }
                match (&fault, &mut self.standby) {
                    (Fault::TakeOver { .. }, Some(standby)) => mem::swap(&mut self.leader, standby),
                    _ => self.leader = Replica::start(&self.cluster),
                }
                self.leader.term = Some(Term::begin(&self.leader.cache));
            }
        }
        self.faults_left -= 1;
        self.standby.take_if(|_| self.faults_left == 0);
    }

    fn serve(&mut self, message: &Shared<Message>, sabotage: Option<Sabotage>) -> Outcome {
        self.term_mut().sent.remove(message);
        let outcome = self.cluster.serve(message, sabotage);
        self.broadcast();
        outcome
    }

    /// As `Engine::task_ended`: the cache learns first.
    fn answer(&mut self, message: &Shared<Message>, outcome: &Outcome, sabotage: Option<Sabotage>) {
        match outcome {
            Outcome::Written(current) | Outcome::Attachment(Some(current)) => {
                self.leader.attachment_news(News::Reply(Shared::new(current.clone())));
            }
            Outcome::Volume(current) => {
                let known = match &**message {
                    Message::Task(attachment, _) => self.term().jobs[&attachment.meta.uid].volume.clone(),
                    Message::ReleaseVolume(volume) => Some(volume.clone()),
                };
                self.leader.volume_reply(known, current.clone());
            }
            _ => {}
        }
        if let (Message::Task(attachment, _), Outcome::Attachment(current)) = (&**message, outcome)
            && current.as_ref().is_none_or(|current| current.meta.uid != attachment.meta.uid)
        {
            self.leader.attachment_news(News::Missing(attachment.meta.clone()));
        }
        self.term_mut().sent.remove(message);
        self.term_mut().answered(message, outcome, sabotage);
    }

    fn broadcast(&mut self) {
        while !self.cluster.events.is_empty() {
            let event = self.cluster.events.remove(0);
            self.standby.iter_mut().for_each(|standby| standby.watch(event.clone()));
            self.leader.watch(event);
        }
    }

    fn behind(&self) -> impl Iterator<Item = Kind> {
        KINDS.into_iter().filter(|kind| self.leader.is_behind(*kind))
    }

    fn term_mut(&mut self) -> &mut Term {
        self.leader.term.as_mut().expect("the leader has a term")
    }
}

fn failure(message: &Message, may_take_effect: bool) -> Outcome {
    // `NotFound` is the most tempting error. Only about an earlier node ID is a driver trusted not to lie with it.
    let is_trusted = matches!(message, Message::Task(_, Request::Unpublish(call)) if call.superseded);
    let code = if is_trusted && !may_take_effect { Code::Internal } else { Code::NotFound };
    match (message.is_call(), may_take_effect) {
        (true, _) => Outcome::CallFailed(CallError { code, description: String::new(), from_driver: true }),
        (false, true) => Outcome::Unanswered(String::new()),
        (false, false) => Outcome::Rejected(String::new()),
    }
}

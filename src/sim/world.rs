//! All that is outside the replicas, and the history of what happens to it.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use jiff::Timestamp;
use tokio::{sync::Notify, time::Instant};

use super::{
    backend::{Answer, Backend, Call},
    judge::Judge,
    kubelet::Kubelets,
    process::{Process, TermId, WatchFault},
    store::Store,
};
use crate::{
    config::Config,
    k8s::{Resource, Warning},
    model::{Driver, Text},
};

/// Drivers quote it with escapes.
pub const SECRET: &str = "it's-hunter2\u{e4}";

pub struct World {
    pub driver: Driver,
    pub config: Config,
    pub store: RefCell<Store>,
    /// By [`Resource`], and last for the Lease.
    pub changed: [Notify; 4],
    pub backend: RefCell<Backend>,
    pub kubelets: RefCell<Kubelets>,
    pub judge: RefCell<Judge>,
    /// The first rule that was broken, the disk that it is about, and its time.
    pub violation: RefCell<Option<(&'static str, Option<Text>, Duration)>>,
    pub processes: RefCell<Vec<Rc<Process>>>,
    /// Decides the fate of each request to the API server, given what it is.
    pub on_request: RefCell<RequestHook>,
    pub on_call: RefCell<CallHook>,
    pub events: RefCell<Vec<Warning>>,
    /// How often each kind of request was made, and each rare state reached.
    pub counts: RefCell<BTreeMap<&'static str, u32>>,
    /// Kept only for a run that is looked at.
    pub history: Option<RefCell<Vec<(Duration, String)>>>,
    pub start: Instant,
}

type RequestHook = Box<dyn FnMut(&str) -> Fault>;
type CallHook = Box<dyn FnMut(&Call, &Backend) -> Answer>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Refused(u16),
    /// It arrives after this time, even if its sender has given up or is gone.
    LateRequest(Duration),
    LateReply(Duration),
    /// It takes effect, and again after this time.
    Duplicated(Duration),
}

/// Who writes to the API server.
#[derive(Clone, Copy, PartialEq)]
pub enum Actor {
    /// Kubernetes or an operator.
    User,
    Go,
    /// With the term in which the request was sent.
    Ours(TermId),
}

impl World {
    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.elapsed()
    }

    pub fn log(&self, line: impl FnOnce() -> String) {
        self.history.as_ref().inspect(|it| it.borrow_mut().push((self.elapsed(), line())));
    }

    pub fn reach(&self, state: &'static str) {
        *self.counts.borrow_mut().entry(state).or_default() += 1;
    }

    pub fn count(&self, state: &str) -> u32 {
        self.counts.borrow().get(state).copied().unwrap_or(0)
    }

    pub fn writes(&self) -> u32 {
        self.counts.borrow().iter().filter(|(what, _)| what.starts_with("patch")).map(|(_, count)| count).sum()
    }

    pub fn require(&self, holds: bool, rule: &'static str, disk: Option<&Text>) {
        if !holds {
            self.violation.borrow_mut().get_or_insert_with(|| (rule, disk.cloned(), self.elapsed()));
        }
    }

    /// The replica of ours that leads.
    pub fn leader(&self) -> Option<Rc<Process>> {
        self.processes.borrow().iter().find(|process| process.leads() && !process.is_go).cloned()
    }

    /// Changes the API server's objects, and judges the result.
    pub fn write<T>(&self, actor: Actor, change: impl FnOnce(&mut Store) -> T) -> T {
        let lengths = |store: &Store| [store.attachments.log.len(), store.volumes.log.len(), store.nodes.log.len()];
        let before = lengths(&self.store.borrow());
        let result = change(&mut self.store.borrow_mut());
        let after = lengths(&self.store.borrow());
        if before != after {
            (0..3).filter(|&kind| before[kind] != after[kind]).for_each(|kind| self.changed[kind].notify_waiters());
            self.judge.borrow_mut().written(self, actor, before);
        }
        result
    }

    pub fn set_watch_fault(&self, process: &Process, resource: Resource, fault: WatchFault) {
        self.log(|| format!("process {}: watch of {resource:?} {fault:?}", process.pod));
        let watch = &process.watches[resource as usize];
        watch.fault.set(fault);
        watch.prompt_since.set(None);
        self.changed[resource as usize].notify_waiters();
    }
}

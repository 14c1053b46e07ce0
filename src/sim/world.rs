//! All that is outside the replicas, and the history of what happens to it.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::{Rc, Weak},
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{guarantees::Judge, store::Store};
use crate::{
    config::Config,
    csi::Condition,
    k8s::Warning,
    model::{Code, Driver, Operation, Text},
};

pub const SECRET: &str = "hunter2";

/// A disk, by the last part of its handle, and a node ID.
pub type Pair = (Text, Text);

pub fn pair(handle: &str, node_id: &Text) -> Pair {
    (handle.rsplit('/').next().unwrap().into(), node_id.clone())
}

type Hook<In, Out> = RefCell<Box<dyn FnMut(&In) -> Out>>;

pub struct World {
    pub driver: Driver,
    pub config: Config,
    pub store: RefCell<Store>,
    /// By kind, and last for the Lease.
    pub changed: [Notify; 4],
    pub backend: RefCell<Backend>,
    pub judge: RefCell<Judge>,
    pub processes: RefCell<Vec<Rc<Process>>>,
    /// Decides the fate of each request to the API server, given what it is.
    pub on_request: Hook<str, Fault>,
    pub on_call: Hook<Call, Answer>,
    pub events: RefCell<Vec<Warning>>,
    /// How often each kind of request was made, and each rare state reached.
    pub counts: RefCell<BTreeMap<&'static str, u32>>,
    /// Kept only for a run that is looked at.
    pub history: Option<RefCell<Vec<(Duration, String)>>>,
    pub start: Instant,
}

/// The storage system behind the driver.
#[derive(Default)]
pub struct Backend {
    pub published: BTreeSet<Pair>,
    pub calls: Vec<Call>,
    /// The calls that have yet to take effect, by their number.
    pub pending: BTreeMap<usize, Call>,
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
#[derive(Clone, Copy)]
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

/// One run of an attacher's container.
#[derive(Default)]
pub struct Process {
    pub id: usize,
    pub pod: &'static str,
    pub is_go: bool,
    pub killed: CancellationToken,
    pub terminated: CancellationToken,
    pub paused_until: Cell<Option<Instant>>,
    /// Cancelled when the pod's driver restarts.
    pub connection: RefCell<CancellationToken>,
    /// Whether it takes itself for the leader.
    pub fence: RefCell<Option<Condition>>,
    /// How many terms it has begun, and when the last began.
    pub term: Cell<(u32, Duration)>,
    /// Whether each has ended a list.
    pub attachment_watchers: RefCell<Vec<Weak<Cell<bool>>>>,
    pub watches: [Cell<WatchFault>; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WatchFault {
    #[default]
    None,
    Stalled,
    /// The next event is too old, so that it lists again.
    Compacted,
    Failing,
}

impl Process {
    pub async fn resumed(&self) {
        while let Some(until) = self.paused_until.get().filter(|until| *until > Instant::now()) {
            sleep_until(until).await;
        }
    }

    /// A new leader has two watchers of attachments until it has settled on one.
    pub fn has_caught_up(&self) -> bool {
        let watchers: Vec<_> = self.attachment_watchers.borrow().iter().filter_map(Weak::upgrade).collect();
        matches!(&watchers[..], [has_listed] if has_listed.get())
    }

    pub fn leads(&self) -> bool {
        !self.killed.is_cancelled() && self.fence.borrow().as_ref().is_some_and(|holds| holds())
    }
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

    /// Changes the API server's objects as `actor`, or else as a user, and judges the result.
    pub fn write<T>(&self, actor: Option<&Process>, change: impl FnOnce(&mut Store) -> T) -> T {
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

    pub fn set_watch_fault(&self, process: &Process, kind: usize, fault: WatchFault) {
        self.log(|| {
            format!("process {}: watch of {} {fault:?}", process.pod, ["attachments", "volumes", "nodes"][kind])
        });
        process.watches[kind].set(fault);
        self.changed[kind].notify_waiters();
    }
}

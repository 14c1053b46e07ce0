//! One run of an attacher's container, as far as it can be seen and disturbed from outside.

use std::{
    cell::{Cell, RefCell},
    rc::Weak,
    time::Duration,
};

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::world::World;
use crate::{csi::Condition, k8s::Resource};

#[derive(Default)]
pub struct Process {
    pub id: usize,
    pub pod: &'static str,
    pub is_go: bool,
    /// Whether it runs with leader election.
    pub is_elected: bool,
    pub killed: CancellationToken,
    pub terminated: CancellationToken,
    pub paused_until: Cell<Option<Instant>>,
    /// Cancelled when the pod's driver restarts.
    pub connection: RefCell<CancellationToken>,
    pub driver_down_until: Cell<Option<Instant>>,
    /// Whether it takes itself for the leader.
    pub fence: RefCell<Option<Condition>>,
    /// How many terms it has begun, and when the last began.
    pub terms: Cell<(u32, Duration)>,
    /// Whether each has ended a list.
    pub attachment_watchers: RefCell<Vec<Weak<Cell<bool>>>>,
    /// By [`Resource`].
    pub watches: [WatchState; 3],
}

/// A process, and the number of one of its terms.
pub type TermId = (usize, u32);

#[derive(Default)]
pub struct WatchState {
    pub fault: Cell<WatchFault>,
    /// Since when it has brought every change at once, if it does now.
    pub prompt_since: Cell<Option<Duration>>,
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
    pub fn pause(&self, time: Duration) {
        self.paused_until.set(Some(Instant::now() + time));
        self.watches.iter().for_each(|watch| watch.prompt_since.set(None));
    }

    pub async fn resumed(&self) {
        while let Some(until) = self.paused_until.get().filter(|until| *until > Instant::now()) {
            sleep_until(until).await;
        }
    }

    pub fn stop_driver(&self, time: Duration) {
        self.driver_down_until.set(Some(Instant::now() + time));
        self.connection.borrow().cancel();
    }

    pub fn begin_term(&self, world: &World) {
        world.log(|| format!("process {} leads", self.pod));
        world.reach("a term begins");
        self.terms.update(|(number, _)| (number + 1, world.elapsed()));
    }

    pub fn leads(&self) -> bool {
        let holds_lease = self.fence.borrow().as_ref().is_some_and(|holds| holds());
        !self.killed.is_cancelled() && if self.is_elected { holds_lease } else { self.terms.get().0 > 0 }
    }

    pub fn term(&self) -> TermId {
        (self.id, self.terms.get().0)
    }

    /// A new leader has two watchers of attachments until it has settled on one.
    pub fn has_caught_up(&self) -> bool {
        let watchers: Vec<_> = self.attachment_watchers.borrow().iter().filter_map(Weak::upgrade).collect();
        matches!(&watchers[..], [has_listed] if has_listed.get())
    }

    /// Whether its cache of `resource` has been up to date all the time from `time` on.
    pub fn has_followed(&self, resource: Resource, time: Duration) -> bool {
        self.watches[resource as usize].prompt_since.get().is_some_and(|since| since <= time)
    }
}

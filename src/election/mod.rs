//! Leader election on a Lease that replicas built on client-go may share.
//!
//! [`machine`] decides, [`Leases`] does the I/O, and [`term`] tells the workers. The loop here joins them.

#[cfg(test)]
mod fixtures;
pub(crate) mod lease;
mod machine;
mod settings;
mod term;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell, collections::BTreeMap, convert::Infallible, future::pending, pin::pin, rc::Rc, time::Duration,
};

use futures::StreamExt;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};
use tracing::{debug, warn};

use crate::{
    k8s::leases::{LeaseError, Leases},
    model::Clock,
};
pub(crate) use machine::Priority;
use machine::{Intent, Machine, Step};
pub(crate) use settings::Settings;
pub(crate) use term::{Leadership, Term};

/// How long [`Election::withdraw`] waits for the release.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// What becomes of the Lease when its holder withdraws.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Withdrawal {
    Release,
    Expire,
}

/// This replica's part in the election.
pub(crate) struct Election(Rc<Shared>);

struct Shared {
    machine: RefCell<Machine>,
    leadership: Leadership,
    intent_changed: Notify,
    released: Notify,
}

impl Election {
    /// The future is the election's loop: nothing happens unless it is polled, and dropping it ends the term. It observes
    /// the Lease from the start, so that the expiry is already being timed when [`Self::compete`] is called.
    pub(crate) fn new<L: Leases>(
        leases: L,
        settings: Settings,
        clock: Clock,
    ) -> (Self, impl Future<Output = Infallible> + use<L>) {
        let machine = Machine::new(settings.clone(), fastrand::u64(..), leases.liveness_token(), Instant::now());
        let shared = Rc::new(Shared {
            machine: RefCell::new(machine),
            leadership: Leadership::default(),
            intent_changed: Notify::new(),
            released: Notify::new(),
        });
        (Self(shared.clone()), Candidate { shared, leases, settings, clock, warned: RefCell::default() }.run())
    }

    /// Takes the Lease whenever it is free, until [`Self::withdraw`]. A leader keeps it at either priority.
    pub(crate) fn compete(&self, priority: Priority) {
        self.set_intent(Intent::Compete(priority));
    }

    /// Ends the term at once and stops competing. A release is awaited, so the loop must be polled meanwhile.
    pub(crate) async fn withdraw(&self, withdrawal: Withdrawal) {
        self.0.leadership.resign();
        if withdrawal == Withdrawal::Expire {
            return self.set_intent(Intent::Observe);
        }
        self.set_intent(Intent::Release);
        let may_hold = self.0.machine.borrow().may_hold();
        if may_hold && timeout(RELEASE_TIMEOUT, self.0.released.notified()).await.is_err() {
            warn!("Could not release the Lease in time; another replica may have to wait for it to expire");
        }
    }

    pub(crate) fn leadership(&self) -> Leadership {
        self.0.leadership.clone()
    }

    fn set_intent(&self, intent: Intent) {
        self.0.machine.borrow_mut().set_intent(intent);
        self.0.intent_changed.notify_one();
    }
}

/// Performs the machine's steps, one at a time.
struct Candidate<L> {
    shared: Rc<Shared>,
    leases: L,
    settings: Settings,
    clock: Clock,
    /// The last failure of each verb, which is not warned of again until that verb has succeeded.
    warned: RefCell<BTreeMap<&'static str, LeaseError>>,
}

impl<L: Leases> Candidate<L> {
    async fn run(self) -> Infallible {
        let machine = &self.shared.machine;
        let mut versions = pin!(self.leases.versions().fuse());
        loop {
            match self.decide() {
                Step::Read => {
                    let reply = self.request("get", self.leases.get()).await;
                    machine.borrow_mut().read(reply, Instant::now(), |token| self.leases.has_ended(token));
                }
                Step::Write(lease) => {
                    let verb = if lease::version(&lease).is_some() { "update" } else { "create" };
                    let reply = self.request(verb, self.leases.write(&lease)).await;
                    machine.borrow_mut().wrote(reply, Instant::now());
                }
                Step::Wait(until) => tokio::select! {
                    biased;
                    () = self.shared.intent_changed.notified() => {}
                    () = sleep_until(until) => {}
                    Some(version) = versions.next() => if let Ok(version) = self.report("watch", version) {
                        machine.borrow_mut().notified(&version, Instant::now());
                    },
                },
            }
        }
    }

    fn decide(&self) -> Step {
        let (mut machine, now) = (self.shared.machine.borrow_mut(), Instant::now());
        let step = machine.next(now, (self.clock)());
        self.shared.leadership.hold_until(machine.deadlines());
        if !machine.may_hold() {
            self.shared.released.notify_waiters();
        }
        step
    }

    /// As in the Go attacher, it may take the whole renew deadline.
    async fn request<T>(
        &self,
        verb: &'static str,
        request: impl Future<Output = Result<T, LeaseError>>,
    ) -> Result<T, LeaseError> {
        tokio::select! {
            biased;
            never = self.step_down_on_time() => match never {},
            reply = timeout(self.settings.renew_deadline, request) => {
                self.report(verb, reply.unwrap_or(Err(LeaseError::Timeout)))
            }
        }
    }

    /// A request may outlast the term by so long that the leader would otherwise fail its liveness probe.
    async fn step_down_on_time(&self) -> Infallible {
        let deadlines = self.shared.machine.borrow().deadlines();
        if let Some(deadlines) = deadlines {
            sleep_until(deadlines.end).await;
            self.shared.leadership.hold_until(None);
        }
        pending().await
    }

    fn report<T>(&self, verb: &'static str, reply: Result<T, LeaseError>) -> Result<T, LeaseError> {
        let Err(error) = &reply else {
            self.warned.borrow_mut().remove(verb);
            return reply;
        };
        let lease = format!("{}/{}", self.settings.namespace, self.settings.lease_name);
        let is_conflict = matches!(error, LeaseError::Refused { code: 409, .. });
        if is_conflict || self.warned.borrow_mut().insert(verb, error.clone()).as_ref() == Some(error) {
            debug!(lease, err = %error, "Cannot {verb} leases.coordination.k8s.io");
        } else {
            warn!(lease, err = %error, "Cannot {verb} leases.coordination.k8s.io");
        }
        reply
    }
}

impl<L> Drop for Candidate<L> {
    /// This runs before `leases` is dropped, so the term has ended by the time that others can prove us gone.
    fn drop(&mut self) {
        self.shared.leadership.resign();
    }
}

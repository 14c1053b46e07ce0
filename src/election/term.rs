//! Terms of leadership, as the workers see them.
//!
//! A leader whose renewal is late first *pauses*: it starts no call, but lets the running ones go on, as the renewal may
//! still succeed. Its term *ends* only when the Lease is about to run out. Both happen by the clock alone, and so on time
//! even if the election's loop never runs again.

use std::{
    future::pending,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tracing::{info, warn};

/// How long past the Lease's expiry a leader may take to step down before it counts as unhealthy.
const HEALTH_TOLERANCE: Duration = Duration::from_secs(20);

/// What becomes of the term, unless the Lease is renewed before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Deadlines {
    pub(super) pause: Instant,
    pub(super) end: Instant,
}

/// Tells when this replica leads. Clones share their state.
#[derive(Clone, Default)]
pub(crate) struct Leadership(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The clock is read only under this lock, so all threads agree on whether a term has ended.
    latest: Mutex<LatestTerm>,
    /// Unlike a `watch` channel, this wakes its waiters in a fixed order, which a simulation can replay.
    changed: Notify,
}

#[derive(Default)]
struct LatestTerm {
    number: u64,
    deadlines: Option<Deadlines>,
}

impl LatestTerm {
    /// `None` once it has ended.
    fn current(&self) -> Option<Deadlines> {
        self.deadlines.filter(|deadlines| Instant::now() < deadlines.end)
    }
}

impl Leadership {
    /// Extends the term that holds, or begins a new one. `None` means that the Lease is not ours to use.
    pub(super) fn hold_until(&self, deadlines: Option<Deadlines>) {
        let mut latest = self.latest();
        if latest.deadlines == deadlines {
            return;
        }
        match (latest.current(), deadlines) {
            (Some(old), Some(_)) if old.pause <= Instant::now() => {
                warn!("The Lease was renewed after the renew deadline; no call was started meanwhile");
            }
            (Some(_), Some(_)) => {}
            _ => {
                if latest.deadlines.is_some() {
                    warn!("Stopped leading: the Lease was taken, or not renewed in time");
                }
                if deadlines.is_some() {
                    latest.number += 1;
                    info!("Became the leader");
                }
            }
        }
        latest.deadlines = deadlines;
        self.0.changed.notify_waiters();
    }

    /// Ends the term of our own accord.
    pub(super) fn resign(&self) {
        if self.latest().deadlines.take().is_some() {
            info!("Stopped leading");
            self.0.changed.notify_waiters();
        }
    }

    /// The term that holds now, or else the next one.
    pub(crate) async fn begun(&self) -> Term {
        loop {
            let changed = self.0.changed.notified();
            if let latest = self.latest()
                && latest.current().is_some()
            {
                return Term { elected: Some((latest.number, self.clone())) };
            }
            changed.await;
        }
    }

    /// Fails if the Lease expired long ago and this replica has still not stepped down.
    pub(crate) fn check(&self) -> Result<(), String> {
        match self.latest().deadlines {
            Some(deadlines) if deadlines.end.elapsed() > HEALTH_TOLERANCE => {
                Err("the leader has failed to renew its Lease".into())
            }
            _ => Ok(()),
        }
    }

    /// Those of the term with this number, unless it has ended.
    fn deadlines_of(&self, number: u64) -> Option<Deadlines> {
        Some(self.latest()).filter(|latest| latest.number == number)?.current()
    }

    fn latest(&self) -> MutexGuard<'_, LatestTerm> {
        self.0.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One unbroken stretch of leadership. Once it has ended it never holds again.
#[derive(Clone)]
pub(crate) struct Term {
    elected: Option<(u64, Leadership)>,
}

impl Term {
    /// The term of a process that runs without election.
    pub(crate) fn endless() -> Self {
        Self { elected: None }
    }

    /// Whether no other replica can be leading at this instant.
    pub(crate) fn holds(&self) -> bool {
        self.elected.as_ref().is_none_or(|(number, leadership)| leadership.deadlines_of(*number).is_some())
    }

    /// Whether no call may start at this instant. A term that has ended is paused for ever.
    pub(crate) fn is_paused(&self) -> bool {
        let Some((number, leadership)) = &self.elected else { return false };
        leadership.deadlines_of(*number).is_none_or(|deadlines| deadlines.pause <= Instant::now())
    }

    pub(crate) async fn paused(&self) {
        self.reached(|deadlines| deadlines.pause).await;
    }

    pub(crate) async fn unpaused(&self) {
        let Some((_, leadership)) = &self.elected else { return };
        loop {
            let changed = leadership.0.changed.notified();
            if !self.is_paused() {
                return;
            }
            changed.await;
        }
    }

    pub(crate) async fn ended(&self) {
        self.reached(|deadlines| deadlines.end).await;
    }

    async fn reached(&self, deadline: fn(Deadlines) -> Instant) {
        let Some((number, leadership)) = &self.elected else { return pending().await };
        loop {
            let changed = leadership.0.changed.notified();
            match leadership.deadlines_of(*number).map(deadline) {
                Some(time) if Instant::now() < time => _ = timeout_at(time, changed).await,
                _ => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;
    use crate::election::fixtures::SECOND;

    async fn lead(leadership: &Leadership) -> Term {
        let now = Instant::now();
        leadership.hold_until(Some(Deadlines { pause: now + 10 * SECOND, end: now + 15 * SECOND }));
        leadership.begun().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_term_lasts_while_it_is_extended_and_ends_by_the_clock_alone() {
        let (leadership, start) = (Leadership::default(), Instant::now());
        assert!(leadership.begun().now_or_never().is_none());
        let term = lead(&leadership).await;
        tokio::join!(term.ended(), async {
            advance(9 * SECOND).await;
            lead(&leadership).await;
        });
        assert_eq!(start.elapsed(), 24 * SECOND);
        assert!(!term.holds());
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_renewal_ends_a_pause() {
        let (leadership, start) = (Leadership::default(), Instant::now());
        let term = lead(&leadership).await;
        term.paused().await;
        assert_eq!((start.elapsed(), term.is_paused(), term.holds()), (10 * SECOND, true, true));
        tokio::join!(term.unpaused(), async {
            advance(4 * SECOND).await;
            lead(&leadership).await;
        });
        assert_eq!((start.elapsed(), term.is_paused(), term.holds()), (14 * SECOND, false, true));
    }

    #[tokio::test(start_paused = true)]
    async fn an_ended_term_never_holds_again() {
        let leadership = Leadership::default();
        let lapsed = lead(&leadership).await;
        advance(15 * SECOND).await;
        let resigned = lead(&leadership).await;
        leadership.resign();
        let current = lead(&leadership).await;
        assert_eq!([lapsed.holds(), resigned.holds(), current.holds()], [false, false, true]);
        assert!(lapsed.unpaused().now_or_never().is_none());
        assert!(resigned.ended().now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn health_fails_only_for_a_leader_that_does_not_step_down() {
        let leadership = Leadership::default();
        lead(&leadership).await;
        advance(35 * SECOND).await;
        assert!(leadership.check().is_ok());
        advance(SECOND).await;
        assert!(leadership.check().is_err());
        leadership.hold_until(None);
        assert!(leadership.check().is_ok());
    }
}

//! Terms of leadership, as the workers see them.
//!
//! A term ends by the clock alone, so it ends on time even if the election's loop never runs again.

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

use super::settings::Settings;

/// How long past the Lease's expiry a leader may take to step down before it counts as unhealthy.
const HEALTH_TOLERANCE: Duration = Duration::from_secs(20);

/// Tells when this replica leads. Clones share their state.
#[derive(Clone)]
pub(crate) struct Leadership(Arc<Shared>);

struct Shared {
    /// The clock is read only under this lock, so all threads agree on whether a term has ended.
    latest: Mutex<LatestTerm>,
    /// Unlike a `watch` channel, this wakes its waiters in a fixed order, which a simulation can replay.
    changed: Notify,
    /// How long after its end a term may go unnoticed by the election's loop.
    grace: Duration,
}

struct LatestTerm {
    number: u64,
    until: Option<Instant>,
}

impl LatestTerm {
    fn holds_until(&self) -> Option<Instant> {
        self.until.filter(|until| Instant::now() < *until)
    }
}

impl Leadership {
    pub(super) fn new(settings: &Settings) -> Self {
        let latest = Mutex::new(LatestTerm { number: 0, until: None });
        let grace = settings.lease_duration.saturating_sub(settings.renew_deadline) + HEALTH_TOLERANCE;
        Self(Arc::new(Shared { latest, changed: Notify::new(), grace }))
    }

    /// Extends the term that holds, or begins a new one. `None` means that the Lease is not ours to use.
    pub(super) fn hold_until(&self, until: Option<Instant>) {
        let mut latest = self.latest();
        if latest.until == until {
            return;
        }
        let continues = latest.holds_until().and(until).is_some();
        if !continues && latest.until.is_some() {
            warn!("Stopped leading: the Lease was taken, or not renewed within the renew deadline");
        }
        if !continues && until.is_some() {
            latest.number += 1;
            info!("Became the leader");
        }
        latest.until = until;
        self.0.changed.notify_waiters();
    }

    /// Ends the term of our own accord.
    pub(super) fn resign(&self) {
        if self.latest().until.take().is_some() {
            info!("Stopped leading");
            self.0.changed.notify_waiters();
        }
    }

    /// The term that holds now, or else the next one.
    pub(crate) async fn begun(&self) -> Term {
        loop {
            let changed = self.0.changed.notified();
            if let latest = self.latest()
                && latest.holds_until().is_some()
            {
                return Term { elected: Some((latest.number, self.clone())) };
            }
            changed.await;
        }
    }

    /// Fails if the Lease expired long ago and this replica has still not stepped down.
    pub(crate) fn check(&self) -> Result<(), String> {
        match self.latest().until {
            Some(until) if until.elapsed() > self.0.grace => Err("the leader has failed to renew its Lease".into()),
            _ => Ok(()),
        }
    }

    /// When the term with this number will end, unless it has.
    fn end_of(&self, number: u64) -> Option<Instant> {
        Some(self.latest()).filter(|latest| latest.number == number)?.holds_until()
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

    /// Whether a driver call may start at this instant.
    pub(crate) fn holds(&self) -> bool {
        self.elected.as_ref().is_none_or(|(number, leadership)| leadership.end_of(*number).is_some())
    }

    pub(crate) async fn ended(&self) {
        let Some((number, leadership)) = &self.elected else { return pending().await };
        loop {
            let changed = leadership.0.changed.notified();
            let Some(until) = leadership.end_of(*number) else { return };
            _ = timeout_at(until, changed).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;
    use crate::election::fixtures::{SECOND, settings};

    async fn lead(leadership: &Leadership) -> Term {
        leadership.hold_until(Some(Instant::now() + 10 * SECOND));
        leadership.begun().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_term_lasts_while_it_is_extended_and_ends_by_the_clock_alone() {
        let (leadership, start) = (Leadership::new(&settings("a")), Instant::now());
        assert!(leadership.begun().now_or_never().is_none());
        let term = lead(&leadership).await;
        tokio::join!(term.ended(), async {
            advance(9 * SECOND).await;
            lead(&leadership).await;
        });
        assert_eq!(start.elapsed(), 19 * SECOND);
        assert!(!term.holds());
    }

    #[tokio::test(start_paused = true)]
    async fn an_ended_term_never_holds_again() {
        let leadership = Leadership::new(&settings("a"));
        let lapsed = lead(&leadership).await;
        advance(10 * SECOND).await;
        let resigned = lead(&leadership).await;
        leadership.resign();
        let current = lead(&leadership).await;
        assert_eq!([lapsed.holds(), resigned.holds(), current.holds()], [false, false, true]);
        assert!(resigned.ended().now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn health_fails_only_for_a_leader_that_does_not_step_down() {
        let leadership = Leadership::new(&settings("a"));
        lead(&leadership).await;
        advance(35 * SECOND).await;
        assert!(leadership.check().is_ok());
        advance(SECOND).await;
        assert!(leadership.check().is_err());
        leadership.hold_until(None);
        assert!(leadership.check().is_ok());
    }
}

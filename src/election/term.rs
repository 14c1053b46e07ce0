//! Terms of office, as the workers see them.
//!
//! A term ends by the clock alone, so it ends on time even if the election's loop never runs again.

use std::{future::pending, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tracing::{info, warn};

use super::Settings;

/// How long past the Lease's expiry a leader may take to step down before it counts as unhealthy.
const HEALTH_TOLERANCE: Duration = Duration::from_secs(20);

/// The latest term. The clock is read only while this is borrowed, so all threads agree on whether it has ended.
#[derive(Default)]
struct Tenure {
    number: u64,
    until: Option<Instant>,
}

impl Tenure {
    fn holds(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }

    fn end_of(&self, number: u64) -> Option<Instant> {
        self.until.filter(|_| self.number == number && self.holds())
    }
}

/// Begins, extends and ends terms.
#[derive(Clone)]
pub(super) struct Office {
    tenure: watch::Sender<Tenure>,
    grace: Duration,
}

impl Office {
    pub(super) fn new(settings: &Settings) -> Self {
        let grace = settings.lease_duration.saturating_sub(settings.renew_deadline) + HEALTH_TOLERANCE;
        Self { tenure: watch::Sender::default(), grace }
    }

    /// Extends the term that holds, or begins a new one. `None` means that the Lease is not ours to use.
    pub(super) fn hold_until(&self, until: Option<Instant>) {
        self.tenure.send_if_modified(|tenure| {
            if tenure.until == until {
                return false;
            }
            let continues = tenure.holds() && until.is_some();
            if !continues && tenure.until.is_some() {
                warn!("Stopped leading: the Lease was taken, or not renewed within the renew deadline");
            }
            if !continues && until.is_some() {
                tenure.number += 1;
                info!("Became the leader");
            }
            tenure.until = until;
            true
        });
    }

    /// Ends the term of our own accord.
    pub(super) fn vacate(&self) {
        self.tenure.send_modify(|tenure| {
            if tenure.until.take().is_some() {
                info!("Stopped leading");
            }
        });
    }

    pub(super) fn leadership(&self) -> Leadership {
        Leadership { tenure: self.tenure.subscribe(), grace: self.grace }
    }
}

/// Tells when this replica leads.
#[derive(Clone)]
pub(crate) struct Leadership {
    tenure: watch::Receiver<Tenure>,
    /// How long after its end a term may go unnoticed by the election's loop.
    grace: Duration,
}

impl Leadership {
    /// The term that holds now, or else the next one.
    pub(crate) async fn begun(&mut self) -> Term {
        match self.tenure.wait_for(Tenure::holds).await.map(|tenure| tenure.number).ok() {
            Some(number) => Term(Some((number, self.tenure.clone()))),
            None => pending().await,
        }
    }

    /// Fails if the Lease expired long ago and this replica has still not stepped down.
    pub(crate) fn check(&self) -> Result<(), String> {
        match self.tenure.borrow().until {
            Some(until) if until.elapsed() > self.grace => Err("the leader has failed to renew its Lease".into()),
            _ => Ok(()),
        }
    }
}

/// One unbroken stretch of leadership. Once it has ended it never holds again.
#[derive(Clone)]
pub(crate) struct Term(Option<(u64, watch::Receiver<Tenure>)>);

impl Term {
    /// The term of a process that runs without election.
    pub(crate) fn endless() -> Self {
        Self(None)
    }

    /// Whether a driver call may start at this instant.
    pub(crate) fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|(number, tenure)| tenure.borrow().end_of(*number).is_some())
    }

    pub(crate) async fn ended(&self) {
        let Some((number, mut tenure)) = self.0.clone() else { return pending().await };
        loop {
            let Some(until) = tenure.borrow_and_update().end_of(number) else { return };
            if let Ok(Err(_closed)) = timeout_at(until, tenure.changed()).await {
                return tokio::time::sleep_until(until).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;
    use crate::election::simulation::{SECOND, settings};

    async fn lead(office: &Office) -> Term {
        office.hold_until(Some(Instant::now() + 10 * SECOND));
        office.leadership().begun().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_term_lasts_while_it_is_extended_and_ends_by_the_clock_alone() {
        let (office, start) = (Office::new(&settings("a")), Instant::now());
        assert!(office.leadership().begun().now_or_never().is_none());
        let term = lead(&office).await;
        tokio::join!(term.ended(), async {
            advance(9 * SECOND).await;
            lead(&office).await;
        });
        assert_eq!(start.elapsed(), 19 * SECOND);
        assert!(!term.holds());
    }

    #[tokio::test(start_paused = true)]
    async fn an_ended_term_never_holds_again() {
        let office = Office::new(&settings("a"));
        let lapsed = lead(&office).await;
        advance(10 * SECOND).await;
        let vacated = lead(&office).await;
        office.vacate();
        let current = lead(&office).await;
        assert_eq!([lapsed.holds(), vacated.holds(), current.holds()], [false, false, true]);
        assert!(vacated.ended().now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn health_fails_only_for_a_leader_that_does_not_step_down() {
        let office = Office::new(&settings("a"));
        lead(&office).await;
        advance(35 * SECOND).await;
        assert!(office.leadership().check().is_ok());
        advance(SECOND).await;
        assert!(office.leadership().check().is_err());
        office.hold_until(None);
        assert!(office.leadership().check().is_ok());
    }
}

//! Spaces out the retries that a driver keeps turning away, whichever keys they are of.
//!
//! A cloud's rate limit often counts refused calls too. Each key's own backoff does not help then: a hundred keys that
//! retry every few minutes still use up the limit, and none ever gets through.

use std::time::Duration;

use tokio::time::Instant;

use super::{Backoff, CallEnd, Try};
use crate::model::Text;

/// A key's first retries are never put off, so that others' trouble does not delay a volume that needs just a moment.
const FREE_RETRIES: u32 = 2;

pub struct Throttle {
    backoff: Backoff,
    evidence: Evidence,
    /// The least time between two retries. It doubles with each that is turned away, and halves with each success.
    gap: Duration,
    /// Of the last retry that could have been put off. Other keys take no turn, or they would starve those that wait.
    last_retry: Instant,
    last_node: Text,
}

/// A rate limit lets some calls through. An outage lets none, and there each retry is a probe for its end.
#[derive(Clone, Copy)]
enum Evidence {
    None,
    TurnedAway,
    TurnedAwayThenServed,
}

/// By how much at a time a key's retry may be put off, and until when.
#[derive(Clone, Copy)]
pub struct Leeway {
    wait: Duration,
    latest: Instant,
}

impl Throttle {
    pub fn new(backoff: Backoff) -> Self {
        Self {
            backoff,
            evidence: Evidence::None,
            gap: Duration::ZERO,
            last_retry: Instant::now(),
            last_node: Text::default(),
        }
    }

    pub fn call_ended(&mut self, end: CallEnd, kind: Try) {
        let (least, most) = (self.backoff.start / 100, self.backoff.start.saturating_mul(6));
        match (end, self.evidence) {
            (CallEnd::TurnedAway, Evidence::None) => self.evidence = Evidence::TurnedAway,
            (CallEnd::Succeeded, Evidence::TurnedAway) => self.evidence = Evidence::TurnedAwayThenServed,
            (CallEnd::TurnedAway, Evidence::TurnedAwayThenServed) if kind != Try::First => {
                self.gap = self.gap.saturating_mul(2).clamp(least, most);
            }
            (CallEnd::Succeeded, _) => self.gap /= 2,
            _ => {}
        }
    }

    /// Whether a success only shows that the limit had room for one call, and not that the trouble is over.
    pub fn is_tight(&self) -> bool {
        self.gap > self.backoff.start / 2
    }

    /// For a key that has just been turned away and is `due` again. No wait may exceed the backoff's maximum.
    pub fn leeway(&self, failures: u32, due: Instant) -> Option<Leeway> {
        let now = Instant::now();
        (failures > FREE_RETRIES).then(|| Leeway { wait: due - now, latest: now + self.backoff.max })
    }

    /// A key's backoff has ended. Returns when it is to ask again, or `None` if it retries now.
    ///
    /// It asks again after a share of its own wait, so the keys that have failed least get most of the turns.
    pub fn put_off(&mut self, node: &Text, leeway: Option<Leeway>) -> Option<Instant> {
        let (Leeway { wait, latest }, now) = (leeway?, Instant::now());
        // Otherwise the many keys of one broken node would take every turn.
        let gap = if *node == self.last_node { self.gap.saturating_mul(2) } else { self.gap };
        if now - self.last_retry >= gap || now >= latest {
            (self.last_retry, self.last_node) = (now, node.clone());
            return None;
        }
        let pause = wait.max(self.backoff.start).mul_f64(0.25 + 0.5 * fastrand::f64());
        Some(latest.min(now + pause))
    }
}

//! A replica that behaves as client-go's elector does with the default durations.

use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::{Lease, Reply, SECOND, Step, lease};

const IDENTITY: &str = "go";

pub(super) struct ClientGo {
    pub(super) leads_until: Option<Instant>,
    lease: Option<Lease>,
    changed_at: Instant,
    try_at: Instant,
    may_write: bool,
}

impl ClientGo {
    pub(super) fn new(now: Instant) -> Self {
        Self { leads_until: None, lease: None, changed_at: now, try_at: now, may_write: false }
    }

    pub(super) fn next(&mut self, now: Instant, wall: Timestamp) -> Step {
        if self.leads_until.is_some_and(|until| until <= now) {
            // It exits, and is started again.
            *self = Self::new(now);
        }
        if !std::mem::take(&mut self.may_write) {
            return if now < self.try_at { Step::Wait(self.try_at) } else { Step::Read };
        }
        let mut lease = self.lease.clone().unwrap_or_default();
        let spec = json!({"holderIdentity": IDENTITY, "leaseDurationSeconds": 15, "renewTime": format!("{wall:.6}")});
        lease.spec = serde_json::from_value(spec).unwrap();
        Step::Write(Box::new(lease))
    }

    pub(super) fn answered(&mut self, wrote: bool, reply: Reply, now: Instant) {
        self.try_at = now + 5 * SECOND;
        let Ok(lease) = reply else { return };
        if lease.as_ref().map(record) != self.lease.as_ref().map(record) {
            self.changed_at = now;
        }
        self.lease = lease;
        if wrote {
            // The renew deadline starts only after the reply and the retry period.
            self.leads_until = Some(self.try_at + 10 * SECOND);
        } else {
            self.may_write = self.lease.as_ref().is_none_or(|lease| {
                lease::holder(lease).is_none_or(|holder| holder == IDENTITY)
                    || self.changed_at + lease::duration(lease) <= now
            });
        }
    }
}

/// What it compares to notice a change: the time counts in whole seconds.
fn record(lease: &Lease) -> (Option<&str>, Option<i64>) {
    (lease::holder(lease), lease.spec.as_ref().and_then(|spec| Some(spec.renew_time.as_ref()?.0.as_second())))
}

//! The election's decisions, with no clock and no I/O.
//!
//! Safety rests on three rules. Every write is conditional on the version read. A leader counts its renew deadline
//! from before it sent the write. Everyone else counts the Lease's duration from after they first read that write.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tracing::info;

use super::{Settings, lease::Lease};

/// What the process wants of the Lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Intent {
    /// Write nothing.
    Observe,
    /// Take it when it is free, and keep it.
    Compete,
    /// Give it up if it is ours.
    Release,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Read the Lease and report to [`Machine::read`].
    Read,
    /// Update the Lease, or create it if it has no version, and report to [`Machine::wrote`].
    Write(Lease),
    /// Ask again at this time, or sooner if the intent or the Lease changes.
    Wait(Instant),
}

/// A request that was refused or not answered. A write may have taken effect all the same.
#[derive(Debug)]
pub(super) struct Failed;

/// The Lease as last seen.
struct Sighting {
    /// `None` if it does not exist.
    lease: Option<Lease>,
    /// Whether this very process wrote its record and is the holder.
    ours: bool,
    /// When nobody else can be leading any more, unless the record changes.
    free_at: Instant,
}

pub(super) struct Machine {
    settings: Settings,
    /// Tells this process from others with the same identity.
    process: u64,
    seen: Option<Sighting>,
    /// The duration of the last Lease seen; `None` if there never was one.
    last_duration: Option<Duration>,
    read_at: Instant,
    /// Whether a read must succeed before the next write.
    in_doubt: bool,
    /// When the latest write was sent, and whether it claimed the Lease or released it.
    sent: Option<(Instant, Intent)>,
    last_write_failed: bool,
    /// When the latest claim that is known to have succeeded was sent; `None` unless we lead.
    renewed: Option<Instant>,
}

impl Machine {
    pub(super) fn new(settings: Settings, process: u64, now: Instant) -> Self {
        Self {
            settings,
            process,
            seen: None,
            last_duration: None,
            read_at: now,
            in_doubt: true,
            sent: None,
            last_write_failed: false,
            renewed: None,
        }
    }

    /// The end of our right to lead, unless it is renewed.
    pub(super) fn leads_until(&self) -> Option<Instant> {
        self.renewed.map(|renewed| renewed + self.settings.renew_deadline)
    }

    /// Whether the Lease names this process, or a write whose outcome is unknown may have made it so.
    pub(super) fn may_hold(&self) -> bool {
        self.sent.is_some() || self.is_ours()
    }

    /// The next step. `wall` only fills the Lease's timestamps, which nobody compares with a clock.
    pub(super) fn next(&mut self, intent: Intent, now: Instant, wall: Timestamp) -> Step {
        if intent != Intent::Compete || self.leads_until().is_some_and(|until| until <= now) {
            self.renewed = None;
        }
        let write_at = self.write_at(intent, now);
        if write_at.is_some_and(|at| at <= now) {
            self.sent = Some((now, intent));
            Step::Write(self.draft(intent, wall))
        } else if self.read_at <= now {
            Step::Read
        } else {
            Step::Wait([write_at, self.leads_until()].into_iter().flatten().fold(self.read_at, Instant::min))
        }
    }

    pub(super) fn read(&mut self, reply: Result<Option<Lease>, Failed>, now: Instant) {
        match reply {
            Ok(lease) => {
                let signed = |lease: &Lease| lease.is_signed_by(&self.settings.identity, self.process);
                let ours = lease.as_ref().is_some_and(signed);
                self.sent = None;
                self.observe(lease, ours, now);
            }
            Err(Failed) => self.doubt(now + self.pause()),
        }
    }

    pub(super) fn wrote(&mut self, reply: Result<Lease, Failed>, now: Instant) {
        let failed = reply.is_err();
        match reply {
            Ok(lease) => {
                self.renewed = self.sent.take().filter(|(_, intent)| *intent == Intent::Compete).map(|(at, _)| at);
                self.observe(Some(lease), self.renewed.is_some(), now);
            }
            // One failure is most likely a conflict, which a read resolves. A run of them must not spin.
            Err(Failed) => self.doubt(if self.last_write_failed { now + self.pause() } else { now }),
        }
        self.last_write_failed = failed;
    }

    /// The watch has reported this version. Its events may be old, so they only prompt a read.
    pub(super) fn notified(&mut self, version: &str, now: Instant) {
        if self.lease().and_then(Lease::version) != Some(version) {
            self.doubt(now);
        }
    }

    fn write_at(&self, intent: Intent, now: Instant) -> Option<Instant> {
        let seen = self.seen.as_ref().filter(|_| !self.in_doubt)?;
        match (intent, self.renewed) {
            (Intent::Observe, _) => None,
            (Intent::Release, _) => seen.ours.then_some(now),
            (Intent::Compete, Some(renewed)) if seen.ours => {
                Some(renewed + self.settings.retry_period.min(self.settings.renew_deadline / 2))
            }
            // The Lease was deleted under us. Put it back before a replica that never saw it takes it for new.
            (Intent::Compete, Some(_)) => Some(now),
            (Intent::Compete, None) => Some(if seen.ours { now } else { seen.free_at }),
        }
    }

    fn draft(&self, intent: Intent, wall: Timestamp) -> Lease {
        let mut lease = self.lease().cloned().unwrap_or_else(|| Lease::named(&self.settings.lease_name));
        if intent == Intent::Release {
            lease.release(wall);
            return lease;
        }
        if !self.is_ours() {
            lease.acquire(wall);
        }
        lease.renew(&self.settings, self.process, wall);
        lease
    }

    fn observe(&mut self, lease: Option<Lease>, ours: bool, now: Instant) {
        let holder = lease.as_ref().and_then(Lease::holder);
        if let Some(holder) = holder
            && !ours
            && self.lease().and_then(Lease::holder) != Some(holder)
        {
            info!(holder, "Another process holds the Lease");
        }
        let unchanged = self.seen.as_ref().filter(|seen| match (&seen.lease, &lease) {
            (Some(old), Some(new)) => old.spec == new.spec,
            // After a failed request or a watch event, it may have come back and gone again.
            (None, None) => !self.in_doubt,
            _ => false,
        });
        let (ours, free_at) = match unchanged {
            Some(seen) => (ours || seen.ours, seen.free_at),
            None => (ours, now + self.time_to_expiry(lease.as_ref())),
        };
        if lease.is_some() && !ours {
            self.renewed = None;
        }
        self.last_duration = lease.as_ref().map(Lease::duration).or(self.last_duration);
        self.seen = Some(Sighting { lease, ours, free_at });
        self.in_doubt = false;
        self.read_at = now + self.settings.retry_period;
    }

    /// How long a record that has just changed must stay unchanged before we may take the Lease.
    fn time_to_expiry(&self, lease: Option<&Lease>) -> Duration {
        let duration = match (lease, self.last_duration) {
            (Some(lease), _) if lease.holder().is_some() => lease.duration(),
            // Deleted: its holder does not know yet, and may have renewed it a moment before.
            (None, Some(duration)) => duration.max(self.settings.lease_duration),
            _ => return Duration::ZERO,
        };
        // A client-go leader may use up the whole duration before it even begins to stop.
        duration + self.settings.retry_period
    }

    fn doubt(&mut self, read_at: Instant) {
        self.in_doubt = true;
        self.read_at = read_at;
    }

    /// The wait after a failure. A leader has a deadline to meet.
    fn pause(&self) -> Duration {
        self.settings.retry_period / if self.renewed.is_some() { 5 } else { 1 }
    }

    fn lease(&self) -> Option<&Lease> {
        self.seen.as_ref()?.lease.as_ref()
    }

    fn is_ours(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.ours)
    }
}

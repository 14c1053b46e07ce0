//! The election's decisions, with no clock and no I/O.
//!
//! Safety rests on three rules. Every write is conditional on the version read. A leader counts its deadlines
//! from before it sent the write. Everyone else counts the Lease's duration from after they first read that write,
//! unless they can prove that its writer has ended.
//!
//! If the Lease is deleted, the leader creates it again, and standbys that have seen it wait as if it were held.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;
use tracing::info;

use super::{
    lease::{self, Writer},
    settings::Settings,
    term::Deadlines,
};

/// How long before the Lease runs out the term ends.
const EXPIRY_MARGIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Priority {
    Normal,
    /// Leave a free Lease to the other replicas for two retry periods.
    Last,
}

/// What the process wants of the Lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Intent {
    /// Write nothing.
    Observe,
    /// Take it when it is free, and keep it.
    Compete(Priority),
    /// Give it up if it is ours.
    Release,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Read the Lease and report to [`Machine::read`].
    Read,
    /// Write the Lease and report to [`Machine::wrote`].
    Write(Box<Lease>),
    /// Ask again at this time, or sooner if the intent or the Lease changes.
    Wait(Instant),
}

struct ObservedLease {
    /// `None` if it does not exist.
    lease: Option<Lease>,
    /// Whether this very process wrote it.
    is_own: bool,
    /// When nobody else can be leading any more, unless the record changes.
    free_at: Instant,
}

/// A write that names us as the holder.
#[derive(Clone, Copy)]
struct Renewal {
    sent: Instant,
    /// What it grants if it succeeds.
    deadlines: Deadlines,
}

pub(super) struct Machine {
    settings: Settings,
    /// Tells this process from others with the same identity.
    process: String,
    liveness: Option<String>,
    intent: Intent,
    observed: Option<ObservedLease>,
    /// The duration of the last Lease seen; `None` if there never was one.
    last_duration: Option<Duration>,
    read_at: Instant,
    /// Whether a read must succeed before the next write.
    in_doubt: bool,
    write_unanswered: bool,
    last_write_failed: bool,
    /// The latest renewal; `None` if we have withdrawn since.
    sent: Option<Renewal>,
    /// The latest one that is known to have succeeded; `None` unless we lead.
    renewed: Option<Renewal>,
    /// The whole second in the latest renewal's timestamp, and when the first one with that second was sent.
    stamped: Option<(i64, Instant)>,
}

impl Machine {
    pub(super) fn new(settings: Settings, process: u64, liveness: Option<String>, now: Instant) -> Self {
        Self {
            settings,
            process: format!("{process:016x}"),
            liveness,
            intent: Intent::Observe,
            observed: None,
            last_duration: None,
            read_at: now,
            in_doubt: true,
            write_unanswered: false,
            last_write_failed: false,
            sent: None,
            renewed: None,
            stamped: None,
        }
    }

    pub(super) fn set_intent(&mut self, intent: Intent) {
        self.intent = intent;
        if !matches!(intent, Intent::Compete(_)) {
            (self.sent, self.renewed) = (None, None);
        }
    }

    /// `None` unless we lead.
    pub(super) fn deadlines(&self) -> Option<Deadlines> {
        self.renewed.map(|renewed| renewed.deadlines)
    }

    /// Whether the Lease names this process, or a write whose outcome is unknown may have made it so.
    pub(super) fn may_hold(&self) -> bool {
        self.write_unanswered || self.is_ours()
    }

    /// The next step. `wall` only fills the Lease's timestamps, which nobody compares with a clock.
    pub(super) fn next(&mut self, now: Instant, wall: Timestamp) -> Step {
        if self.deadlines().is_some_and(|deadlines| deadlines.end <= now) {
            self.renewed = None;
        }
        let write_at = self.write_at(now);
        if write_at.is_some_and(|at| at <= now) {
            self.sent = (self.intent != Intent::Release).then(|| self.renewal(now, wall));
            self.write_unanswered = true;
            Step::Write(Box::new(self.draft(wall)))
        } else if self.read_at <= now {
            Step::Read
        } else {
            let end = self.deadlines().map(|deadlines| deadlines.end);
            Step::Wait([write_at, end].into_iter().flatten().fold(self.read_at, Instant::min))
        }
    }

    /// `has_ended` is asked about the liveness token of a writer that has our identity.
    pub(super) fn read<E>(&mut self, reply: Result<Option<Lease>, E>, now: Instant, has_ended: impl Fn(&str) -> bool) {
        let Ok(lease) = reply else { return self.doubt(now + self.pause()) };
        let (holder, writer) = (lease.as_ref().and_then(lease::holder), lease.as_ref().and_then(lease::writer));
        let namesake = writer.as_ref().filter(|writer| writer.identity == self.settings.identity);
        let writer_ended = namesake.and_then(|writer| writer.liveness.as_deref()).is_some_and(has_ended);
        let is_own = writer.as_ref().is_some_and(|writer| writer.process == self.process);
        if let Some(holder) = holder
            && !is_own
            && self.lease().and_then(lease::holder) != Some(holder)
        {
            match writer_ended {
                true => info!(holder, "The process that holds the Lease has ended"),
                false => info!(holder, "Another process holds the Lease"),
            }
        }
        let expiry = if writer_ended { Duration::ZERO } else { self.time_to_expiry(lease.as_ref()) };
        self.observe(ObservedLease { lease, is_own, free_at: now + expiry }, now);
    }

    pub(super) fn wrote<E>(&mut self, reply: Result<Lease, E>, now: Instant) {
        let failed_before = std::mem::replace(&mut self.last_write_failed, reply.is_err());
        // One failure is most likely a conflict, which a read resolves. A run of them must not spin.
        let Ok(lease) = reply else { return self.doubt(if failed_before { now + self.pause() } else { now }) };
        self.renewed = self.sent;
        let free_at = now + self.time_to_expiry(Some(&lease));
        self.observe(ObservedLease { lease: Some(lease), is_own: true, free_at }, now);
    }

    /// The watch has reported this version. Its events may be old, so they only prompt a read.
    pub(super) fn notified(&mut self, version: &str, now: Instant) {
        if self.lease().and_then(lease::version) != Some(version) {
            self.doubt(now);
        }
    }

    fn write_at(&self, now: Instant) -> Option<Instant> {
        let free_at = self.observed.as_ref().filter(|_| !self.in_doubt)?.free_at;
        let Settings { retry_period, renew_deadline, .. } = self.settings;
        match (self.intent, self.renewed) {
            (Intent::Observe, _) => None,
            (Intent::Release, _) => self.is_ours().then_some(now),
            (Intent::Compete(_), Some(last)) if self.is_ours() => {
                Some(last.sent + retry_period.min(renew_deadline / 2))
            }
            // The Lease was deleted under us. Put it back before a replica that never saw it takes it for new.
            (Intent::Compete(_), Some(_)) => Some(now),
            (Intent::Compete(Priority::Normal), None) => Some(if self.is_ours() { now } else { free_at }),
            // A reply was lost, but we have not withdrawn.
            (Intent::Compete(Priority::Last), None) if self.is_ours() && self.sent.is_some() => Some(now),
            (Intent::Compete(Priority::Last), None) => Some(free_at + 2 * retry_period),
        }
    }

    fn renewal(&mut self, now: Instant, wall: Timestamp) -> Renewal {
        // client-go overlooks a renewal in the same second as the one before, and so counts from the first of them.
        self.stamped.take_if(|(second, _)| *second != wall.as_second());
        let (_, counted_from) = *self.stamped.get_or_insert((wall.as_second(), now));
        let expiry = counted_from + Duration::from_secs(self.settings.advertised_seconds().unsigned_abs().into());
        let pause = now + self.settings.renew_deadline;
        Renewal { sent: now, deadlines: Deadlines { pause, end: (expiry - EXPIRY_MARGIN).max(pause) } }
    }

    fn draft(&self, wall: Timestamp) -> Lease {
        let mut lease = self.lease().cloned().unwrap_or_default();
        lease.metadata.name = Some(self.settings.lease_name.clone());
        let writer = Writer {
            identity: self.settings.identity.clone(),
            process: self.process.clone(),
            liveness: self.liveness.clone(),
        };
        if self.intent == Intent::Release {
            lease::release(&mut lease, writer, wall);
            return lease;
        }
        if !self.is_ours() {
            lease::acquire(&mut lease, wall);
        }
        lease::renew(&mut lease, &self.settings, writer, wall);
        lease
    }

    fn observe(&mut self, mut new: ObservedLease, now: Instant) {
        if let Some(old) = &self.observed {
            let unchanged = match (&old.lease, &new.lease) {
                (Some(old), Some(new)) => old.spec == new.spec,
                // After a failed request or a watch event, it may have come back and gone again.
                (None, None) => !self.in_doubt,
                _ => false,
            };
            if unchanged {
                new.is_own |= old.is_own;
                new.free_at = new.free_at.min(old.free_at);
            }
        }
        self.last_duration = new.lease.as_ref().map(lease::duration).or(self.last_duration);
        self.observed = Some(new);
        if self.lease().is_some() && !self.is_ours() {
            self.renewed = None;
        }
        (self.in_doubt, self.write_unanswered) = (false, false);
        self.read_at = now + self.settings.retry_period;
    }

    /// How long a record that has just changed must stay unchanged before we may take the Lease.
    fn time_to_expiry(&self, lease: Option<&Lease>) -> Duration {
        let duration = match (lease, self.last_duration) {
            (Some(lease), _) if lease::holder(lease).is_some() => lease::duration(lease),
            // Deleted: its holder does not know yet, and may have renewed it a moment before.
            (None, Some(duration)) => duration.max(self.settings.lease_duration),
            _ => return Duration::ZERO,
        };
        // A client-go leader may use up the whole duration before it even begins to stop.
        duration + self.settings.retry_period
    }

    fn doubt(&mut self, read_at: Instant) {
        (self.in_doubt, self.read_at) = (true, read_at);
    }

    /// The wait after a failure. A leader has a deadline to meet.
    fn pause(&self) -> Duration {
        self.settings.retry_period / if self.renewed.is_some() { 5 } else { 1 }
    }

    fn lease(&self) -> Option<&Lease> {
        self.observed.as_ref()?.lease.as_ref()
    }

    /// Whether this very process is the holder.
    fn is_ours(&self) -> bool {
        self.observed.as_ref().is_some_and(|observed| observed.is_own) && self.lease().and_then(lease::holder).is_some()
    }
}

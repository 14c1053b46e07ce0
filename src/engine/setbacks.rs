//! Counts what goes wrong for a job, so that no way of going wrong becomes a busy loop or a silent one.

use std::time::Duration;

use super::Task;
use crate::{
    queue::Backoff,
    reconcile::{Outcome, Progress, Request, Verdict},
};

/// After so many conflicts in a row, a job pauses instead of racing whoever keeps writing.
const MAX_CONFLICTS: u32 = 5;
/// After so many unanswered requests in a row, the trouble may be this attachment's own, such as a webhook's.
const MAX_PAUSES: u32 = 4;
/// No attempt needs this many, unless they have no effect.
const MAX_WRITES: u32 = 12;

#[derive(Default)]
pub struct Setbacks {
    failures: u32,
    /// Requests in a row that the API server did not answer.
    pauses: u32,
    /// Writes in a row that found the attachment changed.
    conflicts: u32,
    /// Writes that the API server accepted in this attempt.
    writes: u32,
}

impl Setbacks {
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Counts `outcome`, and gives the verdict that too many of its kind call for.
    pub fn count(&mut self, progress: &mut Progress, task: &Task, outcome: &Outcome) -> Verdict {
        let operation = task.attachment.operation();
        match (&task.request, outcome) {
            (Request::Write(_), Outcome::Written(_)) | (Request::HoldVolume(_), Outcome::Volume(_)) => {
                (self.pauses, self.conflicts, self.writes) = (0, 0, self.writes + 1);
                if self.writes == MAX_WRITES {
                    let reason = "the API server accepts our writes, but they do not last; does a webhook undo them?";
                    progress.fail(operation, reason);
                    return Verdict::Pause;
                }
            }
            (Request::Write(_), Outcome::Attachment(_)) => {
                self.conflicts += 1;
                if self.conflicts.is_multiple_of(MAX_CONFLICTS) {
                    return Verdict::Pause;
                }
            }
            (Request::HoldVolume(_) | Request::ReadSecret(_), Outcome::Unanswered(reason))
                if self.pauses >= MAX_PAUSES =>
            {
                progress.fail(operation, reason);
            }
            // A status that cannot be written must not keep the operation from being tried again.
            (Request::Write(_), Outcome::Unanswered(_))
                if self.pauses >= MAX_PAUSES && progress.failure().is_some() =>
            {
                progress.forget_failure();
                return Verdict::BackOff;
            }
            _ => {}
        }
        Verdict::Continue
    }

    /// The delay until the next attempt.
    pub fn end_attempt(&mut self, verdict: Verdict, retry: Backoff) -> Duration {
        let (backoff, earlier) =
            if verdict == Verdict::Pause { (retry.brief(), &mut self.pauses) } else { (retry, &mut self.failures) };
        let delay = backoff.delay(*earlier, fastrand::f64());
        (*earlier, self.writes) = (earlier.saturating_add(1), 0);
        delay
    }
}

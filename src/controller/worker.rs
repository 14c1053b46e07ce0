//! What a worker of the attachment queue does with a key, and how it takes a setback.

use std::cell::RefCell;

use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender},
};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, debug, warn};

use super::{
    queue::{Job, Next, Try},
    report,
    state::{State, Task},
};
use crate::{
    config::Config,
    csi::Connection,
    election::Term,
    k8s::{ApiError, ApiServer, Freshness},
    model::{Attachment, Change, Code, Driver, Failure, Key, Operation},
    reconcile::{Refusal, message},
};

/// Keeps a webhook that undoes our writes, or a writer that always beats them, from making us spin.
const MAX_PASSES: usize = 5;
const WRITES_DO_NOT_LAST: &str = "our writes do not last; does a webhook undo them, or another controller outrun them?";

/// What the workers of one connection share.
pub struct Worker<'a, A, C> {
    pub state: &'a RefCell<State>,
    pub api: &'a A,
    pub csi: &'a C,
    pub term: &'a Term,
    pub driver: &'a Driver,
    pub config: &'a Config,
    /// The keys whose error is kept out of the status, and until when.
    pub withheld: UnboundedSender<(Key, Instant)>,
}

/// Why an attach or a detach did not get to its end.
pub enum Setback {
    /// An object has changed since the decision, so that is made again.
    Outdated,
    /// Another worker has the disk.
    Locked,
    /// Nothing is wrong, but it cannot go on: for a moment, for a backoff, or until this time.
    Soon,
    Later,
    Until(Instant),
    Api(ApiError),
    /// It is impossible, for this reason.
    Refused(String),
    Call(Failure, Code),
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

impl<A: ApiServer, C: Connection> Worker<'_, A, C> {
    pub async fn sync(&self, key: &Key, job: &Job, kind: Try) -> Next {
        self.state.borrow().changed.notify_one();
        let next = self.pursue(key, job, kind).await;

        // What was due may have changed meanwhile, and the handlers leave a key alone while a worker has it.
        let state = &mut *self.state.borrow_mut();
        state.changed.notify_one();
        state.enqueue(key);
        state.tidy_memo(key);
        if state.task(key).is_some() { next } else { Next::Forget }
    }

    /// Goes on until `job` is no longer due, or meets a setback that takes time.
    async fn pursue(&self, key: &Key, job: &Job, kind: Try) -> Next {
        let mut passes = 0;
        loop {
            let Some(task) = self.state.borrow().task(key).filter(|task| task.job() == *job) else {
                return Next::Forget;
            };
            let span = report::span(task.attachment());
            let result = match passes {
                0 => self.perform(&task, Freshness::Cached).instrument(span.clone()).await,
                1..MAX_PASSES => self.perform(&task, Freshness::Consistent).instrument(span.clone()).await,
                _ => Err(Setback::Refused(WRITES_DO_NOT_LAST.into())),
            };
            match result {
                Ok(()) | Err(Setback::Outdated) => passes += 1,
                Err(setback) => return self.take_setback(&task, setback, kind).instrument(span).await,
            }
        }
    }

    async fn perform(&self, task: &Task, freshness: Freshness) -> Result<(), Setback> {
        match task {
            Task::Attach(attachment) => Box::pin(self.attach(attachment, freshness)).await,
            Task::Detach(attachment) => Box::pin(self.detach(attachment, freshness)).await,
            Task::DetachFromMemory(attachment) => Box::pin(self.detach_from_memory(attachment)).await,
        }
    }

    async fn take_setback(&self, task: &Task, setback: Setback, kind: Try) -> Next {
        let (attachment, operation) = (task.attachment(), task.job().operation);
        let local = |reason: &str| Failure { operation, message: message::cut(reason), code: None };
        let is_unanswered = matches!(&setback, Setback::Api(error) if error.is_transient());
        let was_unanswered = self.memo(attachment, |memo| std::mem::replace(&mut memo.was_unanswered, is_unanswered));
        let (failure, code, next) = match setback {
            Setback::Locked => return Next::Locked,
            Setback::Outdated | Setback::Soon => return Next::RetrySoon,
            Setback::Later => return Next::Retry,
            Setback::Until(time) => return Next::At(time),
            Setback::Api(error) if is_unanswered => {
                warn!(%error, "A request to the API server failed; trying again");
                // Twice in a row, the trouble may be this object's own, such as a webhook's.
                if !was_unanswered || self.memo(attachment, |memo| memo.published.is_some()) {
                    return Next::RetrySoon;
                }
                (local(&error.to_string()), None, Next::RetrySoon)
            }
            Setback::Api(error) => (local(&error.to_string()), None, Next::Retry),
            Setback::Refused(reason) => (local(&reason), None, Next::Retry),
            Setback::Call(failure, code) => (failure, Some(code), Next::Retry),
        };
        if matches!(task, Task::DetachFromMemory(_)) {
            warn!(error = failure.message, "Cannot unpublish an orphan");
            return next;
        }
        // An early try was only a guess, and may have met a busy driver. The status keeps the real cause.
        if kind == Try::Early && code.is_some() {
            debug!(error = self.state.borrow().reporter.cut_for_log(&failure.message), "An early try has failed");
            return next;
        }
        self.state.borrow().reporter.failed(attachment, &failure);
        if !self.withhold(attachment, &failure, code) {
            self.write_error(&attachment.key(), failure).await;
        }
        next
    }

    /// Whether `--transient-error-grace` keeps this failure out of the status for now. The controller manager gives up
    /// at the first error that it sees there, and then backs off without looking.
    fn withhold(&self, attachment: &Attachment, failure: &Failure, code: Option<Code>) -> bool {
        let Some(grace) = self.config.transient_error_grace else { return false };
        let is_transient = matches!(code, Some(Code::Unavailable | Code::Aborted | Code::DeadlineExceeded));
        self.memo(attachment, |memo| {
            let until = *memo.failing_since.get_or_insert_with(Instant::now) + grace;
            // An error that is there already must not be left to stand for this one.
            let is_quiet = failure.operation == Operation::Attach && !attachment.has_attach_error;
            memo.withheld = (is_transient && is_quiet && Instant::now() < until).then(|| failure.clone());
            memo.withheld.is_some() && self.withheld.unbounded_send((attachment.key(), until)).is_ok()
        })
    }

    /// Writes each on time, whether its key is backing off or its next call hangs.
    pub async fn write_withheld_errors(&self, withheld: UnboundedReceiver<(Key, Instant)>) {
        let write = async |(key, until): (Key, Instant)| {
            sleep_until(until).await;
            let failure = self.state.borrow_mut().cluster.memos.get_mut(&key).and_then(|memo| memo.withheld.take());
            if let Some(failure) = failure {
                self.write_error(&key, failure).await;
            }
        };
        withheld.for_each_concurrent(None, write).await;
    }

    /// A status that cannot be written neither stops the calls nor hastens them.
    async fn write_error(&self, key: &Key, mut failure: Failure) {
        failure.code.take_if(|_| !self.config.error_codes);
        for _ in 0..MAX_PASSES {
            let attachment = match self.state.borrow().task(key) {
                Some(Task::Attach(it) | Task::Detach(it)) if it.operation() == failure.operation => it,
                _ => return,
            };
            match self.patch(&attachment, Change::Failed(failure.clone())).await {
                Err(Setback::Outdated) => {}
                Err(Setback::Api(error)) => return warn!(%error, "Cannot record the failure on the attachment"),
                _ => return debug!("Recorded the failure"),
            }
        }
    }
}

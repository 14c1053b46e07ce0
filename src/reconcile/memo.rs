//! What outlives one attempt at an attachment. Losing it is always safe.

use tokio::time::Instant;

use crate::model::{CallError, Code, Failure, Operation, PublishContext, Text};

#[derive(Clone, Debug, Default)]
pub struct Memo {
    // What is done, so that a failed write does not repeat a call.
    /// The driver's answer, while the status is unwritten.
    pub published: Option<PublishContext>,
    /// The node IDs that the detach is done with.
    pub unpublished: Vec<Text>,
    /// It is done with all of them, and only the finalizer is left.
    pub is_detached: bool,

    // What is due besides what the attachment says.
    pub is_repair: bool,
    /// A reply has shown it gone, and the watch has yet to.
    pub is_gone: bool,
    /// The node that had its single-node volume when it was last refused.
    pub refused_for: Option<Text>,

    // How to tell of its failures.
    /// The last attempt ended because the API server did not answer.
    pub was_unanswered: bool,
    pub failing_since: Option<Instant>,
    pub withheld: Option<Failure>,

    // What this term has seen, by which its departure is judged.
    pub wrote_finalizer: bool,
    pub(super) sent_publish: bool,
    /// A publish ended without the driver's answer.
    publish_unanswered: bool,
    pub running: Option<Operation>,
    pub detach_due: Option<Instant>,
    pub unpublish_error: Option<Code>,
}

impl Memo {
    /// Whether it is published or has its status written although that says attached.
    pub fn is_attaching_again(&self) -> bool {
        self.is_repair || self.published.is_some()
    }

    pub fn attached(&mut self) {
        (self.published, self.is_repair, self.failing_since, self.withheld) = (None, false, None, None);
    }

    pub fn call_began(&mut self, operation: Operation) {
        // The last call was cancelled with its connection.
        self.publish_unanswered |= self.running == Some(Operation::Attach);
        self.sent_publish |= operation == Operation::Attach;
        self.running = Some(operation);
    }

    pub fn call_ended(&mut self, error: Option<&CallError>) {
        match (self.running.take(), error) {
            (Some(Operation::Attach), Some(error)) => {
                let is_cut_short = matches!(error.code, Code::DeadlineExceeded | Code::Cancelled);
                self.publish_unanswered |= is_cut_short || !error.from_driver;
            }
            (Some(Operation::Attach), None) => self.withheld = None,
            _ => self.unpublish_error = error.map(|error| error.code),
        }
    }

    /// Whether a publish may take effect after a confirmed unpublish. Whoever else wrote the finalizer may have sent one.
    pub fn may_publish_land_late(&self) -> bool {
        self.publish_unanswered || !self.wrote_finalizer
    }
}

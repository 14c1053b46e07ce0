//! What this process has done and learned about one attachment in this term. Losing it is always safe.

use std::sync::Arc;

use super::{Outcome, Request, Step, Turn, message};
use crate::model::{
    Attachment, CallError, Change, Code, Failure, Operation, PublishContext, SecretRef, Secrets, Text, Unpublish,
    Volume,
};

/// The API server's limit on the keys and values of `attachmentMetadata`.
const MAX_CONTEXT_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Progress {
    pub(super) turn: Option<Turn>,
    pub(super) evidence: Evidence,
    /// An earlier attempt ended without success.
    pub(super) retrying: bool,
    /// Publish although the status says attached: the back end has lost the volume.
    pub(super) repair: bool,
    /// We have called publish, with whatever result.
    pub(super) called: bool,
    /// The status may have said attached, so a kubelet may have mounted the volume.
    pub(super) announced: bool,
    /// The driver's answer, kept so that a failed write does not repeat the call.
    pub(super) published: Option<PublishContext>,
    pub(super) unpublished: Vec<Text>,
    pub(super) marked_detached: bool,
    /// Not yet in the status.
    pub(super) failure: Option<Failure>,
}

/// What is known from the API server itself, not from a cache. It lasts no longer than the turn.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Evidence {
    pub attachment: bool,
    /// The PersistentVolume, or its absence.
    pub volume: Option<Option<Box<Volume>>>,
    pub secret: Option<(Arc<SecretRef>, Secrets)>,
    /// We made the attachment's first claim, and no call has followed.
    pub unused_claim: bool,
}

/// How to go on after an outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verdict {
    Continue,
    /// End the attempt: the API server is in trouble, which says nothing about this attachment.
    Pause,
    /// End the attempt: it failed.
    BackOff,
}

impl Progress {
    /// For an attached volume that the back end has lost.
    pub fn repairing() -> Self {
        Self { repair: true, announced: true, ..Self::default() }
    }

    pub fn is_repair(&self) -> bool {
        self.repair
    }

    /// Returns whether there was a repair to call off. After a publish it must go on, to store the new context.
    pub fn call_off_repair(&mut self) -> bool {
        !self.called && std::mem::take(&mut self.repair)
    }

    pub fn was_announced(&self) -> bool {
        self.announced
    }

    /// Whether a publish of ours for `attachment` has not been followed by an unpublish.
    pub fn may_be_published(&self, attachment: &Attachment) -> bool {
        self.called && !attachment.node_ids().all(|id| self.unpublished.contains(id))
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    pub fn begin_turn(&mut self, turn: Turn) {
        self.evidence = Evidence::default();
        self.turn = Some(turn);
    }

    /// Returns the turn to pass on.
    pub fn end_turn(&mut self) -> Option<Turn> {
        self.evidence = Evidence::default();
        self.turn.take()
    }

    /// Returns the turn to pass on.
    pub fn end_attempt(&mut self) -> Option<Turn> {
        self.retrying = true;
        self.end_turn()
    }

    /// Lets the next attempt begin afresh, although the last one's failure never reached the status.
    pub fn forget_failure(&mut self) {
        self.failure = None;
    }

    pub fn forget_secret(&mut self) {
        self.evidence.secret = None;
    }

    pub fn fail(&mut self, operation: Operation, reason: &str) {
        self.failure = Some(Failure { operation, message: message::cut(reason), code: None });
    }

    /// Takes in how `request` ended. `attachment` is the version that it was planned from.
    pub fn record(&mut self, attachment: &Attachment, request: &Request, outcome: &Outcome) -> Verdict {
        if request.is_call() {
            // A call may take minutes, so what was read before it is too old for another.
            self.evidence = Evidence { volume: self.evidence.volume.take(), ..Evidence::default() };
            self.called |= matches!(request, Request::Publish(_));
        }
        if matches!(request, Request::Write(Change::Claim { .. })) {
            // While there was no claim, another attachment's detach may have undone the publish.
            self.published = None;
        }
        match (request, outcome) {
            (Request::Write(change), Outcome::Written(_)) => return self.written(attachment, change),
            (Request::Write(Change::Failed(_)), Outcome::Rejected(_)) => {
                self.failure = None;
                return Verdict::BackOff;
            }
            (Request::Write(Change::Claim { .. } | Change::Withdraw), Outcome::Rejected(_))
                if self.evidence.unused_claim =>
            {
                self.evidence.unused_claim = false;
            }
            (_, Outcome::Rejected(reason)) => self.fail(attachment.operation(), reason),
            (_, Outcome::Unanswered(_)) => {
                self.announced |= matches!(request, Request::Write(Change::Attached(_)));
                return Verdict::Pause;
            }
            (_, Outcome::Attachment(_)) => self.evidence.attachment = true,
            (_, Outcome::Volume(volume)) => self.evidence.volume = Some(volume.clone().map(Box::new)),
            (Request::ReadSecret(secret), Outcome::Secret(values)) => {
                self.evidence.secret = Some((secret.clone(), values.clone()));
            }
            (_, Outcome::Published(context)) => self.keep_context(context),
            (Request::Unpublish(call), Outcome::Unpublished) => self.unpublished.push(call.node_id.clone()),
            (Request::Unpublish(call), Outcome::CallFailed(error)) if is_forgotten(call, error) => {
                self.unpublished.push(call.node_id.clone());
            }
            (_, Outcome::CallFailed(error)) => self.failure = Some(message::call_failure(request, error)),
            (_, Outcome::Written(_) | Outcome::Secret(_) | Outcome::Unpublished) => {}
        }
        Verdict::Continue
    }

    fn written(&mut self, before: &Attachment, change: &Change) -> Verdict {
        self.evidence.attachment = true;
        match change {
            Change::Claim { .. } => {
                let untouched = before.node_id.is_none() && before.record.is_none() && !before.attached;
                self.evidence.unused_claim |= untouched && !self.called;
            }
            Change::Withdraw => self.evidence.unused_claim = false,
            Change::Attached(_) => {
                self.announced = true;
                self.repair = false;
                self.published = None;
            }
            Change::Failed(_) => {
                self.failure = None;
                return Verdict::BackOff;
            }
            Change::Detached => self.marked_detached = true,
            Change::Release => {}
        }
        Verdict::Continue
    }

    fn keep_context(&mut self, context: &PublishContext) {
        let size: usize = context.0.iter().map(|(key, value)| key.len() + value.len()).sum();
        if size <= MAX_CONTEXT_BYTES {
            self.published = Some(context.clone());
        } else {
            let reason = format!(
                "the driver's publish context is too large to store: {size} bytes, and the limit is {MAX_CONTEXT_BYTES}"
            );
            self.fail(Operation::Attach, &reason);
        }
    }

    /// The step that comes first, unless `turn` is held.
    pub(super) fn need_turn(&self, turn: Turn) -> Result<(), Step> {
        // A turn for all nodes serves for each.
        let serves =
            |held: &Turn| held.handle == turn.handle && (held.node_id.is_none() || held.node_id == turn.node_id);
        if self.turn.as_ref().is_some_and(serves) { Ok(()) } else { Err(Step::TakeTurn(turn)) }
    }

    /// The values of `secret`, or the step that reads them.
    pub(super) fn need_secret(&self, secret: Option<&Arc<SecretRef>>) -> Result<Secrets, Step> {
        match (secret, &self.evidence.secret) {
            (None, _) => Ok(Secrets::default()),
            (Some(wanted), Some((read, values))) if wanted == read => Ok(values.clone()),
            (Some(wanted), _) => Err(Step::Do(Request::ReadSecret(wanted.clone()))),
        }
    }

    /// Refuses because of the PersistentVolume `name`, but not on the word of a cache.
    pub(super) fn blame_volume(&self, name: &Text, reason: String) -> Step {
        if self.evidence.volume.is_some() { Step::Refuse(reason) } else { Step::Do(Request::ReadVolume(name.clone())) }
    }
}

/// The only error that ends an unpublish: the driver does not know an ID that the node no longer has.
pub fn is_forgotten(call: &Unpublish, error: &CallError) -> bool {
    call.superseded && error.from_driver && matches!(error.code, Code::NotFound | Code::InvalidArgument)
}

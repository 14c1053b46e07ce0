//! What this process has done and learned about one attachment or orphan in this term. Losing it is always safe.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{
    action::{Action, Outcome, Request, Retry, Step, VolumeLock},
    message,
    view::View,
};
use crate::model::{
    Attachment, Change, Failure, Node, Operation, PublishContext, SecretRef, Secrets, Text, Uid, Volume, VolumeChange,
    disk,
};

/// The API server's limit on the keys and values of `attachmentMetadata`.
const MAX_CONTEXT_BYTES: usize = 256 * 1024;
/// No attempt needs this many patches, unless they are outdated or undone each time.
const MAX_PATCHES: u32 = 12;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub(super) history: History,
    looks_untouched: bool,
    pub(super) attempt: Attempt,
    /// An earlier attempt ended without success.
    pub(super) retrying: bool,
    /// The last attempt ended because the API server did not answer.
    unanswered: bool,
    repair: Option<Repair>,
    /// The driver's answer, kept so that a failed write does not repeat the call.
    pub(super) published: Option<PublishContext>,
    /// The node IDs that the detach is done with.
    pub(super) unpublished: Vec<Text>,
    pub(super) marked_detached: bool,
    /// The detach has ended, and we have asked for our finalizer to go.
    pub(super) released: bool,
    /// Not yet in the status.
    failure: Option<Failure>,
}

/// What may have happened to the disk for this attachment's sake.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum History {
    /// We do not know its whole life, and have not published for it.
    #[default]
    Unknown,
    NeverPublished,
    /// The disk may be published, but the status has never said attached.
    NeverAttached,
    /// The same, but for our write of `attached: true`, which is in flight.
    Attaching,
    MaybeMounted,
}

/// The back end has lost an attached volume, so it is published although the status says attached.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Repair {
    Wanted,
    Called,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Attempt {
    lock: Option<VolumeLock>,
    pub evidence: Evidence,
    /// The replies to our reads, for where the cache is behind them.
    volume: Option<Arc<Volume>>,
    other_volumes: BTreeMap<Text, Option<Volume>>,
    node: Option<Option<Node>>,
    /// The attachment that was last asked for exists, and is not being deleted.
    pub found_live: bool,
    pub called: bool,
    /// Writes that have failed, and that the attempt can do without.
    pub skip_withdrawal: bool,
    pub skip_notes: bool,
    patches: u32,
}

/// What is known from the API server itself, not from a cache. It lasts no longer than the lock.
#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    pub attachment: bool,
    pub volume: Option<Presence>,
    secret: Option<(Arc<SecretRef>, Secrets)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Presence {
    Found,
    Missing,
}

impl Progress {
    pub fn repairing() -> Self {
        Self { repair: Some(Repair::Wanted), ..Self::default() }
    }

    pub fn is_repair(&self) -> bool {
        self.repair.is_some()
    }

    /// Returns whether there was a repair to call off. After a publish it must go on, to store the new context.
    pub fn call_off_repair(&mut self) -> bool {
        self.repair.take_if(|repair| *repair == Repair::Wanted).is_some()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    pub fn fail(&mut self, operation: Operation, reason: &str) {
        self.failure = Some(Failure { operation, message: message::cut(reason), code: None });
    }

    pub fn forget_failure(&mut self) {
        self.failure = None;
    }

    pub fn lock(&self) -> Option<&VolumeLock> {
        self.attempt.lock.as_ref()
    }

    pub fn set_lock(&mut self, lock: Option<VolumeLock>) {
        (self.attempt.lock, self.attempt.evidence) = (lock, Evidence::default());
    }

    pub fn end_attempt(&mut self, retry: Retry) {
        // An attempt that has only failed to store a call's error is resumed rather than begun again.
        let called = self.attempt.called && self.failure.is_some();
        self.attempt = Attempt { called, ..Attempt::default() };
        (self.retrying, self.unanswered) = (true, retry == Retry::Soon);
    }

    pub fn forget_secret(&mut self) {
        self.attempt.evidence.secret = None;
    }

    /// No orphan stands for `node_id`, so the detach is not done with it.
    pub fn unpublish_again(&mut self, node_id: &Text) {
        self.unpublished.retain(|id| id != node_id);
    }

    /// The PersistentVolume with this UID is gone, whatever we have read.
    pub fn forget_volume(&mut self, uid: &Uid) {
        if self.attempt.volume.take_if(|read| read.meta.uid == *uid).is_some() {
            self.attempt.evidence.volume = None;
        }
    }

    /// Takes in the version of the attachment that the next action will be decided on.
    pub fn look_at(&mut self, view: &View, attachment: &Attachment) {
        self.looks_untouched = attachment.is_untouched(view.driver);
        if view.knowledge.attachments_listed {
            self.confirm_untouched();
        }
    }

    /// The version that we looked at is no older than the term, so from here on we know the attachment's whole life.
    fn confirm_untouched(&mut self) {
        if self.looks_untouched && self.history == History::Unknown {
            self.history = History::NeverPublished;
        }
    }

    /// The disk may be published for this attachment, be it by its own call or left to it by another.
    pub fn count_as_published(&mut self) {
        self.history = match self.history {
            History::NeverPublished | History::NeverAttached => History::NeverAttached,
            History::Unknown | History::Attaching | History::MaybeMounted => History::MaybeMounted,
        };
    }

    /// Takes in what `request` may do, whether or not an answer comes.
    pub fn sending(&mut self, request: &Request) {
        match request {
            Request::Publish(_) => {
                self.count_as_published();
                self.repair = self.repair.and(Some(Repair::Called));
            }
            // While there was no intent, another attachment's detach may have undone the publish.
            Request::PatchAttachment(_, Change::PublishIntent { .. }) => self.published = None,
            Request::PatchAttachment(_, Change::Attached(_)) if self.history == History::NeverAttached => {
                self.history = History::Attaching
            }
            Request::PatchAttachment(_, Change::RemoveFinalizer) => self.released = true,
            _ => {}
        }
        if request.is_call() {
            // A call may take minutes, so what was read before it is too old for another.
            self.attempt.evidence = Evidence { volume: self.attempt.evidence.volume, ..Evidence::default() };
            self.attempt.called = true;
        }
    }

    /// Takes in how `request` ended, and says whether that ends the attempt.
    pub fn record(&mut self, operation: Operation, request: &Request, outcome: &Outcome) -> Option<Retry> {
        if self.history == History::Attaching {
            let is_refused = matches!(outcome, Outcome::Attachment(_) | Outcome::Rejected(_));
            self.history = if is_refused { History::NeverAttached } else { History::MaybeMounted };
        }
        let evidence = &mut self.attempt.evidence;
        match (request, outcome) {
            (_, Outcome::Unanswered(_)) if !self.unanswered => return Some(Retry::Soon),
            // Twice in a row, the trouble may be this object's own, such as a webhook's.
            (_, Outcome::Unanswered(reason)) => return self.request_failed(operation, request, reason, Retry::Soon),
            (_, Outcome::Rejected(reason)) => {
                return self.request_failed(operation, request, reason, Retry::AfterBackoff);
            }
            (Request::PatchAttachment(_, change), Outcome::Patched(_)) => {
                evidence.attachment = true;
                self.confirm_untouched();
                match change {
                    Change::Attached(_) => (self.repair, self.published) = (None, None),
                    Change::Failed(_) => return self.failure.take().and(Some(Retry::AfterBackoff)),
                    Change::Detached => self.marked_detached = true,
                    _ => {}
                }
            }
            (_, Outcome::Attachment(found)) => {
                evidence.attachment = true;
                self.attempt.found_live = found.as_ref().is_some_and(|found| !found.meta.deleting);
            }
            (Request::GetOtherVolume(name), Outcome::Volume(volume)) => {
                self.attempt.other_volumes.insert(name.clone(), volume.clone());
            }
            // It may be another volume of the same disk.
            (Request::PatchVolume(meta, VolumeChange::SetOrphans(_)), Outcome::Volume(_))
                if self.attempt.volume.as_ref().is_none_or(|own| own.meta.name != meta.name) => {}
            (_, Outcome::Volume(volume)) => {
                evidence.volume = Some(if volume.is_some() { Presence::Found } else { Presence::Missing });
                self.attempt.volume = volume.clone().map(Arc::new);
            }
            (_, Outcome::Node(node)) => self.attempt.node = Some(node.clone()),
            (Request::GetSecret(name), Outcome::Secret(values)) => {
                evidence.secret = Some((name.clone(), values.clone()))
            }
            (_, Outcome::Published(context)) => self.keep_context(context),
            // An earlier node ID is tried once, so that it cannot hold up a pod. If it fails, it is an orphan.
            (Request::Unpublish(call), _) if call.superseded || *outcome == Outcome::Unpublished => {
                self.unpublished.push(call.node_id.clone());
            }
            (_, Outcome::CallFailed(error)) => self.failure = Some(message::call_failure(request, error)),
            (_, Outcome::Patched(_) | Outcome::Secret(_) | Outcome::Unpublished) => {}
        }
        self.count_patch(operation, request)
    }

    fn request_failed(&mut self, operation: Operation, request: &Request, reason: &str, retry: Retry) -> Option<Retry> {
        match request {
            _ if request.withdraws_intent() => self.attempt.skip_withdrawal = true,
            // A status that cannot be written must neither stop the calls nor hasten them.
            Request::PatchAttachment(_, Change::Failed(_)) => {
                self.failure = None;
                return Some(if self.attempt.called { Retry::AfterBackoff } else { retry });
            }
            Request::PatchAttachment(_, Change::Attached(_)) if retry == Retry::Soon => return Some(retry),
            Request::PatchVolume(_, VolumeChange::SetOrphans(_)) if operation == Operation::Detach => {
                self.attempt.skip_notes = true;
            }
            _ => self.fail(operation, reason),
        }
        None
    }

    /// Keeps a webhook that undoes our patches, or a writer that always beats them, from making us spin.
    fn count_patch(&mut self, operation: Operation, request: &Request) -> Option<Retry> {
        self.attempt.patches += u32::from(matches!(request, Request::PatchAttachment(..) | Request::PatchVolume(..)));
        if self.attempt.patches < MAX_PATCHES {
            return None;
        }
        if mem::replace(&mut self.attempt.skip_withdrawal, true) {
            return Some(Retry::Soon);
        }
        if self.failure.is_none() {
            self.fail(
                operation,
                "our writes do not last; does a webhook undo them, or another controller outrun them?",
            );
        }
        None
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

    /// The PersistentVolume of `attachment`, from the cache or from our own read, whichever is newer.
    pub(super) fn volume(&self, view: &View, attachment: &Attachment) -> Option<Arc<Volume>> {
        self.attempt.volume.clone().into_iter().chain(view.volume_of(attachment)).max_by_key(|it| it.meta.version)
    }

    /// `volume` as the API server gave it under the present lock. Unlike a cached one, it has its attributes.
    pub(super) fn fresh(&self, volume: &Volume) -> Option<&Volume> {
        let read = self.attempt.volume.as_deref().filter(|read| read.meta.uid == volume.meta.uid);
        read.filter(|_| self.attempt.evidence.volume == Some(Presence::Found))
    }

    /// The PersistentVolume that we have read, if it belongs in the cache and its watch has yet to bring it.
    pub(super) fn uncached_volume(&self, view: &View) -> Option<&Volume> {
        let read = self.attempt.volume.as_deref()?;
        (read.is_served_by(&view.driver.name) && view.objects.volume(&read.meta.name).is_none()).then_some(read)
    }

    /// Whether the PersistentVolume of `other`, which is not cached, stands for the disk `handle`.
    pub(super) fn need_is_of_disk(&self, view: &View, other: &Attachment, handle: &str) -> Step<bool> {
        let Some(name) = other.volume_name() else { return Ok(false) };
        let read = self.attempt.other_volumes.get(name);
        let read = read.ok_or_else(|| Action::Send(Request::GetOtherVolume(name.clone())))?;
        let its_handle = read.as_ref().filter(|it| it.is_served_by(&view.driver.name)).and_then(Volume::handle);
        Ok(its_handle.is_some_and(|it| disk::is_same(&view.driver.name, it, handle)))
    }

    /// The CSINode of `attachment`. It is read only while the cache may remember a machine that has been replaced.
    pub(super) fn need_node(&self, view: &View, attachment: &Attachment) -> Step<Option<Node>> {
        if view.knowledge.nodes_current {
            return Ok(view.objects.node(&attachment.node).as_deref().cloned());
        }
        self.attempt.node.clone().ok_or_else(|| Action::Send(Request::GetNode(attachment.node.clone())))
    }

    pub(super) fn need_lock(&self, lock: VolumeLock) -> Step<()> {
        if self.lock() == Some(&lock) { Ok(()) } else { Err(Action::Lock(lock)) }
    }

    pub(super) fn need_secret(&self, secret: Option<&Arc<SecretRef>>) -> Step<Secrets> {
        match (secret, &self.attempt.evidence.secret) {
            (None, _) => Ok(Secrets::default()),
            (Some(wanted), Some((read, values))) if wanted == read => Ok(values.clone()),
            (Some(wanted), _) => Err(Action::Send(Request::GetSecret(wanted.clone()))),
        }
    }

    /// Fails because of the PersistentVolume `name`, but not on the word of a cache.
    pub(super) fn blame_volume(&self, name: &Text, reason: &str) -> Action {
        match self.attempt.evidence.volume {
            Some(_) => Action::Fail(format!("PersistentVolume {name:?} {reason}")),
            None => Action::Send(Request::GetVolume(name.clone())),
        }
    }
}

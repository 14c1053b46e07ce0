//! The bookkeeping behind each step of the attachment queue's workers.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    admission::{CallEnd, Class, Flow, Need},
    key::Key,
    state::{Role, State},
    waiters::Topic,
    work_queue::Next,
};
use crate::{
    model::{Attachment, Change, Code, DiskKey, Objects, Operation, Text, VolumeChange},
    reconcile::{self, Action, Outcome, Request, Retry, VolumeLock, orphan},
};

/// A Secret that was read before a longer wait for a slot is read again.
const SECRET_SHELF_LIFE: Duration = Duration::from_secs(1);

type Step<T = ()> = ControlFlow<Next, T>;
const GO_ON: Step = ControlFlow::Continue(());

impl State {
    /// Asks the pure [`reconcile`] what to do about `key`.
    pub fn reconcile_key(&mut self, key: &Key) -> Action {
        let Some(item) = self.term.items.get_mut(key) else { return Action::Done };
        let (view, progress) = (self.cluster.view(), &mut item.progress);
        if self.term.admission.has_slot(key) && item.secret_read_at.is_some_and(|at| at.elapsed() > SECRET_SHELF_LIFE) {
            progress.forget_secret();
        }
        let action = match (key, &item.attachment) {
            (Key::Orphan(disk, node_id), _) => orphan::reconcile(&view, &self.orphans, *disk, node_id, progress),
            (Key::Attachment(_), None) => Action::Done,
            (Key::Attachment(_), Some(attachment)) => {
                progress.look_at(&view, attachment);
                reconcile::reconcile(&view, &self.orphans, attachment, progress)
            }
        };
        // Whatever has woken the key is taken into account now, unless this only reports an earlier failure.
        if !matches!(&action, Action::Send(request) if request.stores_result()) && action != Action::Requeue {
            self.attachment_queue.acknowledge(key);
        }
        action
    }

    pub fn wait(&mut self, key: &Key) -> Step {
        self.release(key);
        self.term.waiters.subscribe(key, Topic::Knowledge);
        ControlFlow::Break(Next::Park)
    }

    pub fn lock(&mut self, key: &Key, lock: VolumeLock) -> Step {
        self.term.admission.leave(key, Instant::now());
        let granted = self.term.locks.request(key, &lock);
        self.resume(granted);
        if self.cluster.view().policy.prevent_multi_attach && lock.scope == reconcile::LockScope::AllNodes {
            self.term.waiters.subscribe(key, Topic::DiskFreed(lock.disk));
        }
        let is_held = self.term.locks.is_held(key);
        if let Some(item) = self.term.items.get_mut(key) {
            item.node_id = Some(lock.node_id.clone());
            item.progress.set_lock(is_held.then_some(lock));
        }
        if is_held { GO_ON } else { ControlFlow::Break(Next::Park) }
    }

    pub fn fail(&mut self, key: &Key, reason: &str) -> Step {
        if let Some(item) = self.term.items.get_mut(key)
            && let Some(attachment) = &item.attachment
        {
            item.progress.fail(attachment.operation(), reason);
            item.progress.failure().inspect(|failure| self.reporter.failed(attachment, failure));
        }
        GO_ON
    }

    pub fn adopt_orphan(&mut self, key: &Key, disk: DiskKey, node_id: &Text) -> Step {
        self.term.items.entry(key.clone()).and_modify(|item| item.progress.count_as_published());
        self.end_orphan(disk, node_id);
        GO_ON
    }

    pub fn abandon_orphan(&mut self, disk: DiskKey, node_id: &Text) -> Step {
        if let Some(orphan) = self.orphans.abandon(&self.cluster.view(), disk, node_id) {
            self.reporter.orphan_abandoned(&orphan);
        }
        ControlFlow::Break(Next::Forget)
    }

    /// Lets `request` go, with the attachment that it is for, or has the key wait for its turn.
    pub fn admit(&mut self, key: &Key, request: &Request) -> Step<Option<Arc<Attachment>>> {
        if self.term.role == Role::Draining && !request.stores_result() {
            self.wait(key)?;
        }
        let Some(item) = self.term.items.get(key) else { return ControlFlow::Break(Next::Forget) };
        let (attachment, now) = (item.attachment.clone(), Instant::now());
        let admitted = if let Some(lock) = item.progress.lock().filter(|_| !request.stores_result()) {
            let class = match attachment.as_ref().map(|attachment| attachment.operation()) {
                Some(Operation::Attach) if item.progress.is_repair() => Class::Repair,
                Some(Operation::Attach) => Class::Attach,
                Some(Operation::Detach) | None => Class::Detach,
            };
            let need = match request {
                Request::Publish(_) | Request::Unpublish(_) => Need::Slot,
                Request::GetSecret(_) => Need::Secret,
                _ => Need::Preparation,
            };
            self.term.admission.request(key, Flow { class, node_id: lock.node_id.clone() }, need, now)
        } else {
            self.term.admission.leave(key, now);
            true
        };
        self.resume(Vec::new());
        self.changed.notify_one();
        if !admitted {
            return ControlFlow::Break(Next::Park);
        }
        if !request.stores_result() {
            self.attachment_queue.acknowledge(key);
        }
        ControlFlow::Continue(attachment)
    }

    pub fn stalled(&mut self, key: &Key) {
        self.term.admission.stalled(key);
        self.resume(Vec::new());
    }

    pub fn sending(&mut self, key: &Key, request: &Request) {
        let Some(item) = self.term.items.get_mut(key) else { return };
        item.progress.sending(request);
        // A successor that takes a note off answers for the disk from then on.
        let is_attach = item.attachment.as_ref().is_some_and(|it| it.operation() == Operation::Attach);
        if is_attach && matches!(request, Request::PatchVolume(_, VolumeChange::SetOrphans(_))) {
            item.progress.count_as_published();
        }
        let (Request::PatchAttachment(_, Change::Detached | Change::RemoveFinalizer), Some(attachment)) =
            (request, item.attachment.clone())
        else {
            return;
        };
        // The detach may have left the disk to these, so theirs must unpublish it even if they never publish.
        for heir in reconcile::heirs(&self.cluster.view(), &attachment, &item.progress) {
            let heir = self.term.items.entry(Key::Attachment(heir.meta.uid.clone()));
            heir.and_modify(|item| item.progress.count_as_published());
        }
    }

    /// Takes in how `request` ended. `attachment` is the version that it was decided on.
    pub fn record(
        &mut self,
        key: &Key,
        attachment: Option<&Attachment>,
        request: &Request,
        outcome: &Outcome,
    ) -> Option<Retry> {
        self.reporter.outcome(attachment, request, outcome);
        let item = self.term.items.get_mut(key)?;
        if matches!(outcome, Outcome::Secret(_)) {
            item.secret_read_at = Some(Instant::now());
        }
        let failed_before = item.progress.failure().cloned();
        let retry = item.progress.record(attachment.map_or(Operation::Detach, Attachment::operation), request, outcome);
        if let Some((attachment, failure)) = attachment.zip(item.progress.failure())
            && Some(failure) != failed_before.as_ref()
        {
            self.reporter.failed(attachment, failure);
        }
        if let Some(lock) = item.progress.lock().filter(|_| request.is_call()).cloned() {
            self.call_ended(key, attachment, &lock, outcome);
        }
        if let Request::Unpublish(call) = request {
            let disk = self.cluster.view().disk(&call.handle);
            match (outcome, attachment) {
                (Outcome::Unpublished, _) => self.end_orphan(disk, &call.node_id),
                (Outcome::CallFailed(error), _) if orphan::is_unknown_to_driver(call, error) => {
                    self.end_orphan(disk, &call.node_id);
                }
                (_, Some(attachment)) if call.superseded => {
                    let (view, progress) = (self.cluster.view(), &mut self.term.items.get_mut(key)?.progress);
                    match self.orphans.earlier_id_failed(&view, attachment, progress, &call.node_id) {
                        Some(orphan) => self.orphan_found(&orphan),
                        None => progress.unpublish_again(&call.node_id),
                    }
                }
                _ => {}
            }
        }
        retry
    }

    pub fn end_attempt(&mut self, key: &Key, next: Next) {
        self.changed.notify_one();
        if next == Next::Park {
            return;
        }
        self.release(key);
        self.term.waiters.unsubscribe(key, |topic| *topic == Topic::Knowledge);
        if let (Next::Requeue(retry), Some(item)) = (next, self.term.items.get_mut(key)) {
            // An orphan has no status to take a failure.
            if item.attachment.is_none() {
                item.progress.forget_failure();
            }
            return item.progress.end_attempt(retry);
        }
        self.term.items.remove(key);
        self.term.waiters.unsubscribe(key, |_| true);
        if let Key::Orphan(disk, _) = key {
            self.cluster.cache.volumes_of(*disk).iter().for_each(|volume| self.enqueue_volume(&volume.meta.name));
        }
    }

    /// A success may have made room, so it wakes the longest-untried key that failed on its node, and on its disk.
    fn call_ended(&mut self, key: &Key, attachment: Option<&Attachment>, lock: &VolumeLock, outcome: &Outcome) {
        let end = match outcome {
            Outcome::Published(_) | Outcome::Unpublished => CallEnd::Succeeded,
            Outcome::CallFailed(error) if error.code == Code::DeadlineExceeded => CallEnd::TimedOut,
            _ => CallEnd::Failed,
        };
        self.term.admission.call_ended(key, end, Instant::now());
        self.resume(Vec::new());
        self.term.waiters.unsubscribe(key, |topic| matches!(topic, Topic::CallOnNode(_) | Topic::CallOnDisk(_)));
        for topic in [Topic::CallOnNode(lock.node_id.clone()), Topic::CallOnDisk(lock.disk)] {
            match end {
                CallEnd::Succeeded => self.wake_one(topic),
                CallEnd::Failed => self.term.waiters.subscribe(key, topic),
                CallEnd::TimedOut => {}
            }
        }
        if end == CallEnd::Succeeded {
            self.term.failing.remove(&lock.node_id);
        } else if let Some(attachment) = attachment {
            self.term.failing.entry(lock.node_id.clone()).or_insert_with(|| (attachment.node.clone(), Instant::now()));
        }
    }

    fn wake_one(&mut self, topic: Topic) {
        let Some(key) = self.term.waiters.of(topic.clone()).next().cloned() else { return };
        self.term.waiters.unsubscribe(&key, |subscribed| *subscribed == topic);
        self.attachment_queue.add(&key);
    }
}

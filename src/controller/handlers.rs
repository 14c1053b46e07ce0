//! The event handlers: from changes in the cache to keys in the two queues.

use tokio::time::Instant;

use super::{queue::Job, state::State};
use crate::{
    cache::{CacheEvent, Update},
    model::{Attachment, Key, Node, Objects, Operation, Place, Text, Volume},
    reconcile::{Target, claims, volume},
};

impl State {
    pub fn handle(&mut self, event: CacheEvent) {
        match event {
            CacheEvent::Attachment(update) => self.attachment_changed(&update),
            CacheEvent::Volume(update) => self.volume_changed(&update),
            CacheEvent::Node(update) => self.node_changed(&update),
            CacheEvent::ForeignAttachmentDeleted(volume) => self.wake_if_leaving(&volume),
            CacheEvent::ForeignAttachmentsListed => self.enqueue_leaving_volumes(),
        }
        self.changed.notify_one();
    }

    /// Takes up whatever needs work and has none, oldest first. Shortens no backoff.
    pub fn resync(&mut self) {
        let mut pending: Vec<_> = self.cluster.cache.pending(None).collect();
        pending.sort_by_key(|attachment| attachment.requested_at);
        pending.iter().for_each(|attachment| self.enqueue(&attachment.key()));
        // Those with a memo may have a repair due.
        Vec::from_iter(self.cluster.memos.keys().cloned()).iter().for_each(|key| self.enqueue(key));
        self.resync_orphans();
        self.enqueue_leaving_volumes();
        self.changed.notify_one();
    }

    /// Has the attachment queue hold `key` for just what is due.
    pub fn enqueue(&mut self, key: &Key) {
        match self.task(key) {
            Some(task) => {
                if task.job().operation == Operation::Detach {
                    self.cluster.memo(task.attachment()).detach_due.get_or_insert_with(Instant::now);
                }
                self.attachment_queue.add(key, task.job());
            }
            None if self.attachment_queue.is_running(key) => {}
            None => {
                self.attachment_queue.remove(key);
                self.tidy_memo(key);
            }
        }
    }

    /// Publishes `attachment` again, although its status says attached.
    pub fn repair(&mut self, attachment: &Attachment) {
        self.cluster.memo(attachment).is_repair = true;
        self.enqueue(&attachment.key());
    }

    pub fn enqueue_volume(&self, name: &Text) {
        // With a node of its own for each key, the queue is first in, first out.
        self.volume_queue.add(name, Job { operation: Operation::Attach, is_awaited: true, node: name.clone() });
    }

    pub fn wake_volume(&self, name: &Text) {
        self.enqueue_volume(name);
        self.volume_queue.wake(name);
    }

    /// Wakes the attaches that were refused a single-node volume while another node had it, oldest first. Until their
    /// PersistentVolume is cached, only its name finds them.
    pub fn wake_second_writers(&self, handle: Option<&Text>, volume: Option<&Text>) {
        let view = self.cluster.view();
        let of_disk = handle.into_iter().flat_map(|handle| view.objects.attachments_of(view.disk(handle), Place::Any));
        let of_volume = volume.into_iter().flat_map(|name| view.objects.attachments_naming(name));
        let is_refused = |it: &Attachment| view.memos.get(&it.key()).is_some_and(|memo| memo.refused_for.is_some());
        let mut refused: Vec<_> = of_disk.chain(of_volume).filter(|it| is_refused(it)).collect();
        refused.sort_by_key(|attachment| attachment.requested_at);
        refused.iter().for_each(|attachment| self.attachment_queue.wake(&attachment.key()));
    }

    fn attachment_changed(&mut self, update: &Update<Attachment>) {
        if let Some(before) = &update.before {
            let after = self.cluster.attachment(&before.key());
            match &after {
                Some(after) => self.attachment_edited(before, after),
                None if before.is_released(&self.cluster.driver) => {}
                None => self.attachment_ended(before, update),
            }
            let view = self.cluster.view();
            if claims::may_free_disk(&view, before, after.as_deref()) {
                let target = Target::of(before, view.volume_of(before).as_deref());
                if target.as_ref().is_none_or(|target| !target.is_multi_node) {
                    self.wake_second_writers(target.as_ref().map(|target| &target.handle), before.volume_name());
                }
            }
        }
        if let Some(deleted) = update.deleted() {
            self.enqueue(&deleted.key());
            deleted.volume_name().inspect(|name| self.wake_if_leaving(name));
        }
        if let Some(after) = &update.after {
            self.see_attached(after);
            self.enqueue(&after.key());
        }
    }

    /// Someone else's change may have removed the cause of a failure. Our own must not cut a backoff short.
    fn attachment_edited(&mut self, before: &Attachment, after: &Attachment) {
        let key = after.key();
        let may_be_ours = self.attachment_queue.is_running(&key);
        let intent = |it: &Attachment| (it.meta.finalizers.clone(), it.node_id.clone(), it.record.clone());
        if before.retry != after.retry {
            self.attachment_queue.restart(&key);
            if after.attached && !after.meta.deleting && self.readiness.leads() {
                self.repair(after);
            }
        } else if (before.others_metadata, &before.mark) != (after.others_metadata, &after.mark)
            || !may_be_ours && intent(before) != intent(after)
        {
            self.attachment_queue.wake(&key);
        }
    }

    fn volume_changed(&mut self, update: &Update<Volume>) {
        self.see_notes(update);
        let Some(after) = &update.after else { return };
        if volume::may_end_failure(update.before.as_deref(), after, &self.cluster.driver) {
            for attachment in self.cluster.cache.attachments_naming(&after.meta.name) {
                self.attachment_queue.wake(&attachment.key());
            }
            self.wake_if_leaving(&after.meta.name);
        }
    }

    fn node_changed(&mut self, Update { before, after, .. }: &Update<Node>) {
        if let Some(node) = after {
            for attachment in self.cluster.cache.pending(Some(&node.meta.name)) {
                self.attachment_queue.wake(&attachment.key());
            }
        }
        // The attachments of a machine that is gone keep no volume off another node.
        let id_after = after.as_ref().and_then(|node| node.id.as_ref());
        if let Some(node) = before.as_ref().filter(|node| node.id.as_ref() != id_after) {
            let refused =
                self.cluster.memos.iter().filter(|(_, memo)| memo.refused_for.as_ref() == Some(&node.meta.name));
            refused.for_each(|(key, _)| self.attachment_queue.wake(key));
        }
    }

    fn wake_if_leaving(&self, name: &Text) {
        let is_leaving =
            self.cluster.cache.volume(name).is_some_and(|it| volume::is_leaving(&it, &self.cluster.driver));
        if is_leaving && self.readiness.has_caught_up() {
            self.wake_volume(name);
        }
    }

    fn enqueue_leaving_volumes(&self) {
        if self.readiness.has_caught_up() {
            let leaving = self.cluster.cache.volumes(|volume| volume::is_leaving(volume, &self.cluster.driver));
            leaving.iter().for_each(|volume| self.enqueue_volume(&volume.meta.name));
        }
    }
}

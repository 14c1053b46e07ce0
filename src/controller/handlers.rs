//! The event handlers: from changes in the cache to keys in the two queues.

use std::sync::Arc;

use super::{
    key::Key,
    state::{Role, State, WorkItem},
    waiters::Topic,
};
use crate::{
    cache::{CacheEvent, Update},
    model::{Attachment, Continuity, DiskKey, Objects, Text, Volume},
    reconcile::{self, Progress, orphan::Orphaned, volume::is_leaving},
};

impl State {
    pub fn handle(&mut self, event: CacheEvent) {
        match event {
            CacheEvent::Attachment(update) => self.attachment_changed(&update),
            CacheEvent::Volume(update) => self.volume_changed(&update),
            CacheEvent::Node(Update { after: Some(node), .. }) => self.wake_all(Topic::Node(node.meta.name.clone())),
            CacheEvent::Node(_) => {}
            CacheEvent::ForeignAttachmentDeleted(volume) => self.enqueue_volume(&volume),
            CacheEvent::ForeignAttachmentsListed => self.enqueue_due_volumes(),
        }
    }

    /// Takes up whatever in the cache needs work and has none, oldest first. Shortens no backoff.
    pub fn resync(&mut self) {
        if self.term.role == Role::Standby {
            return;
        }
        let (cache, driver) = (&self.cluster.cache, &self.cluster.driver);
        let mut pending = cache.attachments(|attachment| reconcile::is_pending(attachment, driver));
        pending.sort_by_key(|attachment| attachment.requested_at);
        pending.iter().for_each(|attachment| self.begin(attachment, Progress::default()));
        for orphan in self.orphans.all(&self.cluster.view(), &self.cluster.cache.volumes_with_notes()) {
            self.enqueue_orphan(&orphan);
        }
        self.enqueue_due_volumes();
    }

    /// Begins work on `attachment`, unless it has some.
    pub fn begin(&mut self, attachment: &Arc<Attachment>, progress: Progress) {
        let key = Key::Attachment(attachment.meta.uid.clone());
        if self.term.role == Role::Standby || self.term.items.contains_key(&key) {
            return;
        }
        self.term.waiters.subscribe(&key, Topic::Node(attachment.node.clone()));
        if let Some(volume) = attachment.volume_name() {
            self.term.waiters.subscribe(&key, Topic::Volume(volume.clone()));
        }
        self.attachment_queue.add(&key);
        let item = WorkItem { attachment: Some(attachment.clone()), progress, ..WorkItem::default() };
        self.term.items.insert(key, Box::new(item));
    }

    pub fn enqueue_volume(&self, name: &str) {
        self.cluster.cache.volume(name).inspect(|volume| self.enqueue_if_due(volume));
    }

    pub fn orphan_found(&mut self, orphan: &Orphaned) {
        self.reporter.orphan_found(orphan, self.cluster.view().now);
        self.enqueue_orphan(orphan);
    }

    /// Takes in that the disk is unpublished from `node_id`, or that an attachment accounts for it there.
    pub fn end_orphan(&mut self, disk: DiskKey, node_id: &Text) {
        self.term.listed_orphans.remove(&(disk, node_id.clone()));
        if let Some(orphan) = self.orphans.end(&self.cluster.view(), disk, node_id) {
            self.reporter.orphan_ended(&orphan);
            self.enqueue_orphan(&orphan);
            self.wake_all(Topic::DiskFreed(disk));
        }
    }

    fn attachment_changed(&mut self, update: &Update<Attachment>) {
        let driver = self.cluster.driver.clone();
        let deleted = update.deleted();
        if let Some(before) = &update.before {
            let after = update.after.as_ref().filter(|_| deleted.is_none());
            if !before.is_released(&driver) && after.is_none_or(|after| after.is_released(&driver)) {
                self.attachment_gone(after.unwrap_or(before), update.continuity);
            }
            self.update_item(before, after);
            if after.is_none_or(|after| before.has_intent(&driver) && !after.has_intent(&driver)) {
                self.disk_freed(before);
            }
        }
        if let Some(volume) = deleted.and_then(|deleted| deleted.volume_name()) {
            self.enqueue_volume(volume);
        }
        let Some(attachment) = &update.after else { return };
        if reconcile::is_pending(attachment, &driver) {
            return self.begin(attachment, Progress::default());
        }
        // It may be the successor of an orphan.
        let Some(disk) = self.disk_of(attachment).filter(|_| !attachment.meta.deleting) else { return };
        for node_id in attachment.node_ids() {
            if self.term.role == Role::Standby {
                self.orphans.discard_unsaved(disk, node_id);
            } else if let Some(orphan) = self.orphans.find(&self.cluster.view(), disk, node_id) {
                self.enqueue_orphan(&orphan);
                self.attachment_queue.add(&Key::Orphan(disk, node_id.clone()));
            }
        }
    }

    fn disk_freed(&self, attachment: &Attachment) {
        if let Some(disk) = self.disk_of(attachment) {
            self.wake_all(Topic::DiskFreed(disk));
            self.wake_all(Topic::NodeFreed(disk, attachment.node.clone()));
        } else if let Some(volume) = attachment.volume_name().filter(|_| attachment.node_id.is_some()) {
            self.wake_all(Topic::Volume(volume.clone()));
        }
    }

    fn attachment_gone(&mut self, attachment: &Attachment, continuity: Continuity) {
        let (unknown, item) = (Progress::default(), self.term.items.get(&Key::Attachment(attachment.meta.uid.clone())));
        let progress = item.map_or(&unknown, |item| &item.progress);
        for orphan in self.orphans.attachment_gone(&self.cluster.view(), attachment, progress, continuity) {
            self.orphan_found(&orphan);
        }
    }

    fn update_item(&mut self, before: &Attachment, after: Option<&Arc<Attachment>>) {
        let key = Key::Attachment(before.meta.uid.clone());
        let Some(item) = self.term.items.get_mut(&key) else { return };
        item.attachment = after.cloned();
        let keeps_goal = |after: &Arc<Attachment>| {
            let has_work = item.progress.is_repair() || reconcile::is_pending(after, &self.cluster.driver);
            has_work && after.operation() == before.operation() && after.retry == before.retry
        };
        // Our own writes and others' labels must not cut a backoff short. A new goal inherits none.
        if !after.is_some_and(keeps_goal) {
            item.progress.forget_secret();
            self.attachment_queue.forget(&key);
            self.attachment_queue.add(&key);
        }
    }

    fn volume_changed(&mut self, update: &Update<Volume>) {
        let disk = |volume: &Volume| volume.handle().map(|handle| DiskKey::of(&self.cluster.driver.name, handle));
        let notes = [&update.before, &update.after].map(|volume| volume.as_ref().and_then(|it| it.notes.as_ref()));
        if let Some(disk) = update.before.iter().chain(&update.after).find_map(|it| disk(it))
            && notes[0] != notes[1]
        {
            self.wake_all(Topic::DiskFreed(disk));
            self.changed.notify_one();
        }
        if let Some(volume) = update.deleted() {
            let dropped = self.orphans.volume_gone(&self.cluster.view(), volume);
            dropped.iter().filter(|_| self.term.role != Role::Standby).for_each(|it| self.reporter.orphan_dropped(it));
            for key in self.term.waiters.of(Topic::Volume(volume.meta.name.clone())) {
                self.term.items.entry(key.clone()).and_modify(|item| item.progress.forget_volume(&volume.meta.uid));
            }
        }
        let Some(volume) = update.after.as_ref().filter(|_| self.term.role != Role::Standby) else { return };
        if update.before.is_none() {
            let orphans = self.orphans.volume_added(&self.cluster.view(), &volume.meta.name);
            orphans.iter().for_each(|orphan| self.orphan_found(orphan));
        }
        if reconcile::volume::may_end_failure(update.before.as_deref(), volume, &self.cluster.driver) {
            self.wake_all(Topic::Volume(volume.meta.name.clone()));
        }
        if notes[0] != notes[1] {
            let orphans =
                volume.handle().map(|it| self.orphans.of_disk(&self.cluster.view(), it, Some(&volume.meta.name)));
            orphans.iter().flatten().for_each(|orphan| self.enqueue_orphan(orphan));
        }
        self.enqueue_if_due(volume);
    }

    fn enqueue_orphan(&mut self, Orphaned { note, target }: &Orphaned) {
        let disk = DiskKey::of(&self.cluster.driver.name, &target.handle);
        let key = Key::Orphan(disk, note.node_id.clone());
        if !self.term.items.contains_key(&key) {
            self.term.items.insert(key.clone(), Box::default());
            self.term.waiters.subscribe(&key, Topic::NodeFreed(disk, note.node.clone()));
            self.attachment_queue.add(&key);
        } else if self.orphans.find(&self.cluster.view(), disk, &note.node_id).is_none() {
            self.attachment_queue.add(&key);
        }
        target.volume.as_ref().inspect(|volume| self.enqueue_volume(volume));
    }

    fn enqueue_due_volumes(&self) {
        for volume in self.cluster.cache.volumes(|volume| self.is_due(volume)) {
            self.volume_queue.add_unless_backing_off(&volume.meta.name);
        }
    }

    fn enqueue_if_due(&self, volume: &Volume) {
        if self.is_due(volume) {
            self.volume_queue.add_unless_backing_off(&volume.meta.name);
        }
    }

    fn is_due(&self, volume: &Volume) -> bool {
        let driver = &self.cluster.driver;
        let has_notes = || volume.handle().is_some_and(|it| self.orphans.has_unsaved(DiskKey::of(&driver.name, it)));
        self.term.role != Role::Standby && (is_leaving(volume, driver) || has_notes())
    }

    fn disk_of(&self, attachment: &Attachment) -> Option<DiskKey> {
        let volume = attachment.volume_name().and_then(|name| self.cluster.cache.volume(name));
        attachment.handle(volume.as_deref()).map(|handle| DiskKey::of(&attachment.attacher, handle))
    }
}

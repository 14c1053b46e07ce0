//! Drives an [`Engine`] on virtual time, and answers its effects at once unless told to hang or fail them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::*;
use crate::model::{Change, Object, SecretRef, fixtures::*};

pub struct Rig {
    pub engine: Engine,
    pub now: Instant,
    pub attachments: BTreeMap<Text, Attachment>,
    pub volumes: BTreeMap<Text, Volume>,
    /// For the volumes that are created from now on.
    pub secret: Option<Arc<SecretRef>>,
    pub hangs: fn(&Task) -> bool,
    pub fault: fn(&Task) -> Option<Outcome>,
    pub hung: Vec<Task>,
    pub calls: Vec<(Instant, &'static str)>,
    pub notices: Vec<Notice>,
    pub writes: usize,
    pub secret_reads: usize,
    nodes: BTreeSet<String>,
    version: u64,
}

impl Rig {
    /// A leader of an empty cluster, whose backoff runs from 10 s to 5 minutes.
    pub fn leading(slots: usize) -> Self {
        let backoff = |start, max| Backoff { start: Duration::from_secs(start), max: Duration::from_secs(max) };
        let settings =
            Settings { slots, retry: backoff(10, 300), repair: backoff(120, 960), default_fs_type: "".into() };
        let mut rig = Self {
            engine: Engine::new(driver(), settings, Metrics::new()),
            now: Instant::now(),
            attachments: BTreeMap::new(),
            volumes: BTreeMap::new(),
            secret: None,
            hangs: |_| false,
            fault: |_| None,
            hung: Vec::new(),
            calls: Vec::new(),
            notices: Vec::new(),
            writes: 0,
            secret_reads: 0,
            nodes: BTreeSet::new(),
            version: 1,
        };
        rig.engine.begin_term(rig.now);
        rig.settle();
        rig
    }

    /// Creates the attachment `<volume>-<node>`, and whatever it needs that is not there.
    pub fn create(&mut self, volume: &str, node: &str) {
        self.provide(volume, node);
        let mut new = attachment(volume, node);
        new.meta.uid = format!("uid-{}", self.version).into();
        self.store(new);
        self.settle();
    }

    pub fn delete(&mut self, name: &str) {
        self.store(deleting(self.attachments[name].clone()));
        self.settle();
    }

    pub fn force(&mut self, name: &str) {
        self.store(changed(&deleting(self.attachments[name].clone()), &Change::Release));
        self.settle();
    }

    pub fn detach_one(&mut self, volume: &str, node: &str) {
        self.provide(volume, node);
        self.store(deleting(attached(volume, node)));
        self.settle();
    }

    pub fn delete_volume(&mut self, name: &str) {
        self.change_volume(name, |meta| meta.deleting = true);
        self.settle();
    }

    pub fn touch_volume(&mut self, name: &str) {
        self.change_volume(name, |_| ());
        self.settle();
    }

    pub fn touch_node(&mut self, name: &str) {
        let mut node = node(name);
        node.meta.version = self.next_version();
        self.engine.node_event(Event::Changed(node), self.now);
        self.settle();
    }

    pub fn relist(&mut self) {
        let listed = self.attachments.values().cloned().map(Event::Listed);
        let end = Event::ListEnded { version: self.version, consistent: true };
        for event in [Event::ListBegun].into_iter().chain(listed).chain([end]) {
            self.engine.attachment_event(event, self.now);
        }
    }

    /// Ends the tasks that hang, with `outcome` or else as usual.
    pub fn end_hung(&mut self, outcome: Option<Outcome>) {
        for task in std::mem::take(&mut self.hung) {
            let outcome = outcome.clone().unwrap_or_else(|| self.answer(&task));
            self.engine.task_ended(&task, &outcome, self.now);
        }
        self.settle();
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        self.settle();
        while let Some(due) = self.engine.next_due().filter(|due| *due <= end) {
            self.now = due;
            self.settle();
        }
        self.now = end;
    }

    pub fn calls_like(&self, method: &str) -> usize {
        self.calls.iter().filter(|(_, called)| *called == method).count()
    }

    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            let effects = self.engine.advance(self.now);
            if effects.is_empty() {
                return;
            }
            effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
        panic!("the engine does not come to rest");
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Perform(task) => {
                match task.request {
                    Request::Publish(_) => self.calls.push((self.now, "publish")),
                    Request::Unpublish(_) => self.calls.push((self.now, "unpublish")),
                    Request::Write(_) | Request::HoldVolume(_) => self.writes += 1,
                    Request::ReadSecret(_) => self.secret_reads += 1,
                    Request::ReadAttachment | Request::ReadVolume(_) => {}
                }
                if (self.hangs)(&task) {
                    return self.hung.push(task);
                }
                let outcome = (self.fault)(&task).unwrap_or_else(|| self.answer(&task));
                self.engine.task_ended(&task, &outcome, self.now);
            }
            Effect::Release(volume) => {
                self.writes += 1;
                let released = self.change_volume(&volume.name, |meta| meta.finalizers = Arc::default());
                self.engine.release_ended(&volume, Ok(Some(released)), self.now);
            }
            Effect::Relist => self.relist(),
            Effect::Notify(_, notice) => self.notices.push(notice),
        }
    }

    fn answer(&mut self, Task { attachment, request, .. }: &Task) -> Outcome {
        let current = self.attachments.get(&attachment.meta.name).cloned();
        match request {
            Request::Write(change) if current.as_ref() == Some(attachment) => {
                Outcome::Written(self.store(changed(attachment, change)))
            }
            Request::Write(_) | Request::ReadAttachment => Outcome::Attachment(current),
            Request::ReadVolume(name) => Outcome::Volume(self.volumes.get(name).cloned()),
            Request::HoldVolume(volume) => {
                Outcome::Volume(Some(self.change_volume(&volume.name, |meta| *meta = held(meta.clone()))))
            }
            Request::ReadSecret(_) => Outcome::Secret(Default::default()),
            Request::Publish(_) => Outcome::Published(Default::default()),
            Request::Unpublish(_) => Outcome::Unpublished,
        }
    }

    fn provide(&mut self, volume_name: &str, node: &str) {
        if self.nodes.insert(node.into()) {
            self.touch_node(node);
        }
        if !self.volumes.contains_key(volume_name) {
            let mut new = volume(volume_name);
            Arc::make_mut(&mut new.spec.as_mut().unwrap().profile).publish_secret = self.secret.clone();
            self.volumes.insert(volume_name.into(), new);
            self.touch_volume(volume_name);
        }
    }

    fn store(&mut self, mut attachment: Attachment) -> Attachment {
        attachment.meta.version = self.next_version();
        self.engine.attachment_event(store(&mut self.attachments, attachment.clone()), self.now);
        attachment
    }

    fn change_volume(&mut self, name: &str, change: impl FnOnce(&mut Meta)) -> Volume {
        let mut volume = self.volumes[name].clone();
        change(&mut volume.meta);
        volume.meta.version = self.next_version();
        self.engine.volume_event(store(&mut self.volumes, volume.clone()), self.now);
        volume
    }

    fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }
}

/// A deleted object goes with its last finalizer.
fn store<T: Object + Clone>(objects: &mut BTreeMap<Text, T>, object: T) -> Event<T> {
    let meta = object.meta();
    if meta.deleting && meta.finalizers.is_empty() {
        objects.remove(&meta.name);
        return Event::Deleted(object);
    }
    objects.insert(meta.name.clone(), object.clone());
    Event::Changed(object)
}

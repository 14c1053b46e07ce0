//! Unpublishes for an attachment that is gone, by the leader that saw its deletion. There are two kinds:
//!
//! - An *undo*, where an attachment that never said attached went with our finalizer on.
//! - A *repeat* of a confirmed unpublish, where a publish may still land after it.
//!
//! The Go attacher sends neither, so neither may ever take a disk from a pod. That is harder than it looks: one machine
//! can have two node IDs, and some drivers ignore the ID and detach the disk from wherever it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    controller::{
        requests::Reach,
        state::State,
        worker::{Setback, Worker},
    },
    csi::Connection,
    k8s::ApiServer,
    model::{Attachment, Code, DiskKey, Key, Text, names},
    reconcile::{Target, View, claims},
};

const PATIENCE: Duration = Duration::from_secs(3600);
const REPEATS: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(60)];

#[derive(Default)]
pub struct Memory {
    by_key: BTreeMap<Key, Remembered>,
    by_disk: BTreeMap<DiskKey, BTreeSet<Key>>,
}

struct Remembered {
    attachment: Arc<Attachment>,
    target: Target,
    disk: DiskKey,
    since: Instant,
    /// Never empty.
    calls: BTreeSet<Planned>,
    /// The node IDs whose repeats have been planned. A repeat is not repeated.
    repeated: Vec<Text>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Planned {
    due: Instant,
    node_id: Text,
    is_undo: bool,
}

impl<A: ApiServer, C: Connection> Worker<'_, A, C> {
    /// Makes the next call that is planned for `attachment`.
    pub async fn detach_from_memory(&self, attachment: &Arc<Attachment>) -> Result<(), Setback> {
        let key = attachment.key();
        let Some((target, call)) = self.state.borrow().orphans.memory.next_call(&key) else { return Ok(()) };
        if call.due > Instant::now() {
            return Err(Setback::Until(call.due));
        }

        self.lock(attachment, &target, &call.node_id, Reach::Disk)?;
        let secrets = self.read_secret(&target).await?;
        // The cache may have yet to show that the note was forgotten, or that a successor has come.
        self.read_volume(attachment).await?;
        let has_successor = self.has_successor(attachment, &target).await?;
        if !self.state.borrow_mut().is_still_planned(&key, &call) {
            return Ok(());
        }
        // Another attachment is about to publish to this machine, or its publish is about to land.
        if has_successor || claims::is_awaited(&self.state.borrow().cluster.view(), attachment, &target, &call.node_id)
        {
            return Err(Setback::Later);
        }
        self.check_may_call()?; // Nothing is awaited between this and the call.
        let result = tokio::select! {
            biased;
            result = self.unpublish(attachment, &target, &call.node_id, secrets) => result,
            // Another replica may soon lead and attach the disk, knowing nothing of this call.
            () = self.term.paused() => {
                self.state.borrow_mut().give_up(&key);
                return Ok(());
            }
        };

        let state = &mut *self.state.borrow_mut();
        match result.inspect_err(|error| state.reporter.orphan_not_unpublished(&target, &call.node_id, error)) {
            // Each further call might hang too, and hold up the disk's next attach.
            Err(error) if error.code == Code::DeadlineExceeded => state.give_up(&key),
            Err(_) if call.is_undo => return Err(Setback::Later),
            _ => state.orphans.memory.drop_call(&key, &call),
        }
        // Back to the queue, so that a long list of calls does not pass for writes that do not last.
        Err(Setback::Until(Instant::now()))
    }

    /// Whether a live attachment has the name that Kubernetes would give the next one.
    async fn has_successor(&self, attachment: &Attachment, target: &Target) -> Result<bool, Setback> {
        let usual = names::attachment(&target.handle, &self.driver.name, &attachment.node);
        for name in BTreeSet::from([&*attachment.meta.name, &usual]) {
            if self.api.attachment(name).await?.is_some_and(|found| !found.meta.deleting) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl State {
    /// `attachment` says attached, or the driver has said so. From now on a pod may use the disk, even if that
    /// attachment is forced away in turn, so no call from memory that could reach it is ever made.
    pub fn disk_claimed(&mut self, attachment: &Attachment, handle: &str, node_id: &Text) {
        let (memory, disk) = (&self.orphans.memory, self.cluster.view().disk(handle));
        let reaches = |other: &Remembered| {
            let is_same_machine = other.attachment.node == attachment.node || other.attachment.records(node_id);
            other.attachment.meta.uid != attachment.meta.uid && (is_same_machine || !other.target.is_multi_node)
        };
        for key in Vec::from_iter(memory.of_disk(disk).filter(|it| reaches(it)).map(|it| it.attachment.key())) {
            // The note of this very ID is about to end, so nothing is left to an operator.
            self.orphans.memory.drop_calls(&key, |call| call.node_id == *node_id);
            self.give_up(&key);
            self.enqueue(&key);
        }
    }

    /// Another replica may act from now on, and attach what we know as never attached.
    pub fn stop_detaching_from_memory(&mut self) {
        self.orphans.memory.keys().iter().for_each(|key| self.give_up(key));
        self.orphans.notes.term_ended();
    }

    /// Drops `call` if it must not be made after all.
    fn is_still_planned(&mut self, key: &Key, call: &Planned) -> bool {
        let view = self.cluster.view();
        let Some(remembered) = self.orphans.memory.by_key.get(key) else { return false };
        let Remembered { attachment, target, disk, since, .. } = remembered;
        if call.is_undo && self.orphans.notes.find(&view, *disk, &call.node_id).is_none() {
            self.orphans.memory.drop_call(key, call);
            return false;
        }
        if since.elapsed() > PATIENCE || claims::is_taken_over(&view, attachment, target, &call.node_id) {
            self.give_up(key);
            return false;
        }
        remembered.calls.contains(call)
    }

    /// Leaves to an operator what is not undone.
    fn give_up(&mut self, key: &Key) {
        let Some(remembered) = self.orphans.memory.forget(key) else { return };
        for call in remembered.calls.iter().filter(|call| call.is_undo) {
            let orphan = self.orphans.notes.find(&self.cluster.view(), remembered.disk, &call.node_id);
            orphan.inspect(|orphan| self.reporter.orphan_abandoned(orphan));
        }
    }
}

impl Memory {
    pub fn attachment(&self, key: &Key) -> Option<Arc<Attachment>> {
        self.by_key.get(key).map(|remembered| remembered.attachment.clone())
    }

    pub fn keys(&self) -> Vec<Key> {
        self.by_key.keys().cloned().collect()
    }

    pub fn is_undoing(&self, disk: DiskKey, node_id: &Text) -> bool {
        self.of_disk(disk).flat_map(|it| &it.calls).any(|call| call.is_undo && call.node_id == *node_id)
    }

    pub fn plan_undo(&mut self, view: &View, attachment: &Arc<Attachment>, target: &Target, node_id: &Text) {
        let undo = Planned { due: Instant::now(), node_id: node_id.clone(), is_undo: true };
        self.remember(view, attachment, target).calls.insert(undo);
    }

    pub fn plan_repeats(&mut self, view: &View, attachment: &Arc<Attachment>, target: &Target, node_id: &Text) {
        let remembered = self.remember(view, attachment, target);
        if !remembered.repeated.contains(node_id) {
            remembered.repeated.push(node_id.clone());
            let repeat = |wait| Planned { due: Instant::now() + wait, node_id: node_id.clone(), is_undo: false };
            remembered.calls.extend(REPEATS.map(repeat));
        }
    }

    fn remember(&mut self, view: &View, attachment: &Arc<Attachment>, target: &Target) -> &mut Remembered {
        let (key, disk) = (attachment.key(), view.disk(&target.handle));
        self.by_disk.entry(disk).or_default().insert(key.clone());
        self.by_key.entry(key).or_insert_with(|| Remembered {
            attachment: attachment.clone(),
            target: target.clone(),
            disk,
            since: Instant::now(),
            calls: BTreeSet::new(),
            repeated: Vec::new(),
        })
    }

    fn next_call(&self, key: &Key) -> Option<(Target, Planned)> {
        let remembered = self.by_key.get(key)?;
        Some((remembered.target.clone(), remembered.calls.first()?.clone()))
    }

    fn drop_call(&mut self, key: &Key, call: &Planned) {
        self.drop_calls(key, |planned| planned == call);
    }

    fn drop_calls(&mut self, key: &Key, chosen: impl Fn(&Planned) -> bool) {
        let Some(remembered) = self.by_key.get_mut(key) else { return };
        remembered.calls.retain(|call| !chosen(call));
        if remembered.calls.is_empty() {
            self.forget(key);
        }
    }

    fn forget(&mut self, key: &Key) -> Option<Remembered> {
        let remembered = self.by_key.remove(key)?;
        let keys = self.by_disk.entry(remembered.disk).or_default();
        keys.remove(key);
        if keys.is_empty() {
            self.by_disk.remove(&remembered.disk);
        }
        Some(remembered)
    }

    fn of_disk(&self, disk: DiskKey) -> impl Iterator<Item = &Remembered> {
        self.by_disk.get(&disk).into_iter().flatten().filter_map(|key| self.by_key.get(key))
    }
}

//! Which orphans there are: the notes on the cached PersistentVolumes, with our unsaved changes laid over them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::unwitnessed::Unwitnessed;
use crate::{
    model::{Attachment, Continuity, DiskKey, Orphan, OrphanKind, OrphanNotes, Spec, Text, Volume, VolumeChange, disk},
    reconcile::{
        action::{Action, Request, Step},
        progress::{History, Progress},
        target::Target,
        view::View,
    },
};

/// An orphan, with the disk that it is of.
#[derive(Clone, Debug)]
pub struct Orphaned {
    pub note: Orphan,
    pub target: Target,
}

impl Orphaned {
    /// On its own PersistentVolume, or without that, on any of its disk.
    fn belongs_on(&self, view: &View, volume: &Volume) -> bool {
        match self.target.volume.as_ref().and_then(|name| view.objects.volume(name)) {
            Some(own) if own.meta.name == volume.meta.name => true,
            Some(_) => false,
            None => volume.handle().is_some_and(|it| disk::is_same(&view.driver.name, it, &self.target.handle)),
        }
    }

    /// The machine behind an earlier node ID has nothing mounted that Kubernetes still wants.
    fn forbid_undo(&mut self) {
        if self.note.kind == OrphanKind::NeverAttached {
            self.note.kind = OrphanKind::MaybeMounted;
        }
    }
}

#[derive(Default)]
pub struct Orphans {
    /// By disk and node ID, a new note or the end of one. Without a volume to store it on, a note stays here.
    unsaved: BTreeMap<(DiskKey, Text), Option<Orphaned>>,
    /// Attachments without a record, by the name of the PersistentVolume that alone knows their disk and is not cached.
    unidentified: BTreeMap<Text, Vec<Attachment>>,
    unwitnessed: Unwitnessed,
}

impl Orphans {
    /// The orphan of `disk` on `node_id`. Of several notes, the most cautious counts.
    pub fn find(&self, view: &View, disk: DiskKey, node_id: &Text) -> Option<Orphaned> {
        let unsaved = match self.unsaved.get(&(disk, node_id.clone())) {
            Some(None) => return None,
            unsaved => unsaved.cloned().flatten(),
        };
        let volumes = view.objects.volumes_of(disk);
        let stored = volumes.iter().flat_map(|volume| stored(volume, Some(node_id)));
        stored.chain(unsaved).max_by_key(|orphan| orphan.note.kind)
    }

    /// The orphans of the disk that the PersistentVolume `volume`, if any, knows as `handle`.
    pub fn of_disk(&self, view: &View, handle: &str, volume: Option<&Text>) -> Vec<Orphaned> {
        let disk = view.disk(handle);
        let mut found = self.among(view, &view.objects.volumes_of(disk), self.unsaved_of(disk).map(|(key, _)| key));
        found.retain(|Orphaned { target, .. }| {
            target.volume.as_ref() == volume || disk::is_same(&view.driver.name, &target.handle, handle)
        });
        found
    }

    /// All orphans, given the PersistentVolumes that have notes.
    pub fn all(&self, view: &View, volumes: &[Arc<Volume>]) -> Vec<Orphaned> {
        self.among(view, volumes, self.unsaved.keys())
    }

    /// Takes in that `attachment` is gone, or can no longer be detached. Returns the orphans that it leaves.
    pub fn attachment_gone(
        &mut self,
        view: &View,
        attachment: &Attachment,
        progress: &Progress,
        continuity: Continuity,
    ) -> Vec<Orphaned> {
        if !view.driver.can.publish || progress.released {
            return Vec::new();
        }
        let target = Target::of(attachment, progress.volume(view, attachment).as_deref());
        let target = target.unwrap_or_else(|| Target::unidentified(attachment));
        let disk = view.disk(&target.handle);
        let node_ids = attachment.node_ids().filter(|id| !progress.unpublished.contains(id));
        let kind = match progress.history {
            History::NeverPublished => return Vec::new(),
            History::NeverAttached if !attachment.attached => OrphanKind::NeverAttached,
            History::Attaching if !attachment.attached && continuity == Continuity::Unbroken => {
                OrphanKind::NeverAttached
            }
            // Until the term's list, a clean detach by the last leader looks like a forced deletion.
            History::Unknown if !view.knowledge.attachments_listed => {
                node_ids.filter(|_| attachment.attached).for_each(|id| self.unwitnessed.insert(disk, id));
                return Vec::new();
            }
            _ => OrphanKind::MaybeMounted,
        };
        if let Some(volume) = target.volume.clone().filter(|_| target.handle.is_empty() && attachment.node_id.is_some())
        {
            self.unidentified.entry(volume).or_default().push(attachment.clone());
        }
        node_ids.map(|node_id| self.add(view, target.clone(), &attachment.node, node_id, kind)).collect()
    }

    /// Takes in that the detach of `attachment` could not unpublish an earlier node ID, unless its disk is known no more.
    pub fn earlier_id_failed(
        &mut self,
        view: &View,
        attachment: &Attachment,
        progress: &Progress,
        node_id: &Text,
    ) -> Option<Orphaned> {
        let target = Target::of(attachment, progress.volume(view, attachment).as_deref())?;
        Some(self.add(view, target, &attachment.node, node_id, OrphanKind::EarlierNodeID))
    }

    /// The attachments that are gone and will leave an orphan once the PersistentVolume `name` is cached.
    pub(in crate::reconcile) fn unidentified(&self, name: &Text) -> &[Attachment] {
        self.unidentified.get(name).map_or(&[], Vec::as_slice)
    }

    /// Takes in that the PersistentVolume `name` is cached now. Returns the orphans whose disk was not known without it.
    pub fn volume_added(&mut self, view: &View, name: &Text) -> Vec<Orphaned> {
        let attachments = self.unidentified.remove(name).unwrap_or_default();
        attachments
            .iter()
            .flat_map(|it| self.attachment_gone(view, it, &Progress::default(), Continuity::Gap))
            .collect()
    }

    /// Takes in that `volume` is gone with its notes. Returns the orphans that are now known no more.
    pub fn volume_gone(&mut self, view: &View, volume: &Volume) -> Vec<Orphaned> {
        let Some(disk) = volume.handle().map(|handle| view.disk(handle)) else { return Vec::new() };
        let mut dropped = Vec::new();
        for orphan in stored(volume, None) {
            if view.knowledge.attachments_listed && orphan.note.is_being_undone(view.now) {
                self.unsaved.entry((disk, orphan.note.node_id.clone())).or_insert(Some(orphan));
            } else if !self.unsaved.contains_key(&(disk, orphan.note.node_id.clone())) {
                self.unwitnessed.insert(disk, &orphan.note.node_id);
                dropped.push(orphan);
            }
        }
        self.saved(view, disk);
        dropped
    }

    /// Another replica may act from now on, and attach what we know as never attached.
    /// Returns the orphans that will not be undone after all.
    pub fn term_ended(&mut self) -> Vec<Orphaned> {
        self.unidentified.clear();
        self.unsaved.retain(|_, orphan| orphan.is_some());
        let undoable = self.unsaved.values_mut().flatten().filter(|it| it.note.kind == OrphanKind::NeverAttached);
        let abandon = |orphan: &mut Orphaned| {
            orphan.forbid_undo();
            orphan.clone()
        };
        undoable.map(abandon).collect()
    }

    /// Takes in that another leader has attached the disk there.
    pub fn discard_unsaved(&mut self, disk: DiskKey, node_id: &Text) {
        self.unsaved.remove(&(disk, node_id.clone()));
    }

    /// Takes in that the disk is unpublished from `node_id`, or that an attachment accounts for it there.
    pub fn end(&mut self, view: &View, disk: DiskKey, node_id: &Text) -> Option<Orphaned> {
        self.unwitnessed.remove(disk, node_id);
        let orphan = self.find(view, disk, node_id)?;
        if view.objects.volumes_of(disk).is_empty() {
            self.unsaved.remove(&(disk, node_id.clone()));
        } else {
            self.unsaved.insert((disk, node_id.clone()), None);
        }
        Some(orphan)
    }

    /// Leaves the orphan to an operator.
    pub fn abandon(&mut self, view: &View, disk: DiskKey, node_id: &Text) -> Option<Orphaned> {
        let mut orphan = self.find(view, disk, node_id)?;
        orphan.forbid_undo();
        self.unsaved.insert((disk, node_id.clone()), Some(orphan.clone()));
        Some(orphan)
    }

    /// Drops the changes to the notes of `disk` that the volumes show by now. No write of them may be in flight.
    pub fn saved(&mut self, view: &View, disk: DiskKey) {
        let volumes = view.objects.volumes_of(disk);
        let notes = || volumes.iter().flat_map(|volume| volume.orphans());
        let shown = self.unsaved_of(disk).filter(|((_, node_id), change)| match change {
            Some(orphan) => {
                notes().any(|it| *it == orphan.note || it.node_id == *node_id && it.kind > orphan.note.kind)
            }
            None => notes().all(|it| it.node_id != *node_id),
        });
        for key in shown.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.unsaved.remove(&key);
        }
    }

    pub fn has_unsaved(&self, disk: DiskKey) -> bool {
        self.unsaved_of(disk).next().is_some()
    }

    /// The patch that brings the notes on `volume` up to date, unless they are, or cannot be read.
    pub(in crate::reconcile) fn save(&self, view: &View, volume: &Volume) -> Option<Request> {
        let disk = view.disk(volume.handle()?);
        let mut changes = self.unsaved_of(disk).peekable();
        changes.peek()?;
        let before = volume.notes.as_deref().cloned().transpose().ok()?.unwrap_or_default();
        let mut notes = before.orphans.clone();
        for ((_, node_id), change) in changes {
            let at = notes.iter().take(before.orphans.len()).position(|note| note.node_id == *node_id);
            match (change, at) {
                (None, _) => notes.retain(|note| note.node_id != *node_id),
                (Some(orphan), _) if !orphan.belongs_on(view, volume) => {}
                (Some(orphan), Some(at)) if notes[at].kind <= orphan.note.kind => notes[at] = orphan.note.clone(),
                (Some(_), Some(_)) => {}
                (Some(orphan), None) => notes.push(orphan.note.clone()),
            }
        }
        let after = OrphanNotes::fitting(notes, before.truncated);
        (after != before).then(|| Request::PatchVolume(volume.meta.clone(), VolumeChange::SetOrphans(after)))
    }

    /// What must happen before a successor publishes: no note may be left on whose word someone could unpublish.
    pub(in crate::reconcile) fn take_over(
        &self,
        view: &View,
        spec: &Spec,
        volume: Option<&Volume>,
        node_id: &Text,
    ) -> Step<()> {
        let disk = view.disk(&spec.handle);
        if self.find(view, disk, node_id).is_some_and(|orphan| orphan.note.kind.is_undone()) {
            return Err(Action::EndOrphan(disk, node_id.clone()));
        }
        let volumes = view.objects.volumes_of(disk);
        let cached =
            volumes.iter().map(Arc::as_ref).filter(|it| volume.is_none_or(|own| own.meta.name != it.meta.name));
        let is_undone = |note: &Orphan| note.node_id == *node_id && note.kind.is_undone();
        let noted = volume.into_iter().chain(cached).find(|it| it.orphans().iter().any(is_undone));
        let Some(Volume { meta, notes: Some(notes), .. }) = noted else { return Ok(()) };
        let mut notes = notes.as_ref().clone().unwrap_or_default();
        notes.orphans.retain(|note| !is_undone(note));
        Err(Action::Send(Request::PatchVolume(meta.clone(), VolumeChange::SetOrphans(notes))))
    }

    /// Whether `volume` must keep our finalizer for an orphan that is being undone.
    pub(in crate::reconcile) fn holds(&self, view: &View, volume: &Volume) -> bool {
        let orphans = volume.handle().map(|handle| self.of_disk(view, handle, Some(&volume.meta.name)));
        orphans.iter().flatten().any(|orphan| orphan.note.is_being_undone(view.now))
    }

    /// Whether an earlier attachment, of which there is no readable note, may have left the disk mounted.
    pub(super) fn may_be_mounted(&self, view: &View, Orphaned { note, target }: &Orphaned) -> bool {
        let disk = view.disk(&target.handle);
        let is_incomplete =
            |it: &Volume| it.notes.as_deref().is_some_and(|it| !it.as_ref().is_ok_and(|it| !it.truncated));
        // One whose handle was not known may have been of any disk.
        note.kind == OrphanKind::NeverAttached
            && ([disk, view.disk("")].into_iter().any(|disk| self.unwitnessed.contains(disk, &note.node_id))
                || view.objects.volumes_of(disk).iter().any(|volume| is_incomplete(volume)))
    }

    fn add(&mut self, view: &View, target: Target, node: &Text, node_id: &Text, kind: OrphanKind) -> Orphaned {
        let disk = view.disk(&target.handle);
        let volumes = view.objects.volumes_of(disk);
        let stored = || volumes.iter().flat_map(|volume| volume.orphans()).filter(|note| note.node_id == *node_id);
        // A stored note's removal may be on its way. This one differs, so that it is written and outdates that.
        let second = (view.now.as_second()..).find(|second| stored().all(|note| note.time.as_second() != *second));
        let time = second.and_then(|second| Timestamp::from_second(second).ok()).unwrap_or(view.now);
        let earlier = self.find(view, disk, node_id).map(|earlier| earlier.note.kind);
        let kind = stored().map(|note| note.kind).chain(earlier).fold(kind, Ord::max);
        let mut orphan = Orphaned {
            note: Orphan { node: node.clone(), node_id: node_id.clone(), time, kind, handle: None },
            target,
        };
        if self.may_be_mounted(view, &orphan) {
            orphan.forbid_undo();
        }
        if orphan.target.handle.is_empty() {
            orphan.forbid_undo();
            self.unwitnessed.insert(disk, node_id);
        } else {
            self.unsaved.insert((disk, node_id.clone()), Some(orphan.clone()));
        }
        orphan
    }

    fn unsaved_of(&self, disk: DiskKey) -> impl Iterator<Item = (&(DiskKey, Text), &Option<Orphaned>)> {
        self.unsaved.range((disk, Text::default())..).take_while(move |((found, _), _)| *found == disk)
    }

    fn among<'a>(
        &self,
        view: &View,
        volumes: &[Arc<Volume>],
        unsaved: impl Iterator<Item = &'a (DiskKey, Text)>,
    ) -> Vec<Orphaned> {
        let stored = volumes.iter().flat_map(|volume| stored(volume, None));
        let keys = stored.map(|it| (view.disk(&it.target.handle), it.note.node_id)).chain(unsaved.cloned());
        let keys: BTreeSet<_> = keys.collect();
        keys.iter().filter_map(|(disk, node_id)| self.find(view, *disk, node_id)).collect()
    }
}

fn stored(volume: &Volume, on: Option<&Text>) -> impl Iterator<Item = Orphaned> {
    volume.orphans().iter().filter(move |note| on.is_none_or(|id| note.node_id == *id)).filter_map(|note| {
        let target = Target::of_spec(volume.spec.as_ref().ok()?, Some(&volume.meta.name));
        Some(Orphaned { note: note.clone(), target })
    })
}

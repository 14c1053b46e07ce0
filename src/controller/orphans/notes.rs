//! Which orphans there are: the notes on the cached PersistentVolumes, with our unsaved changes laid over them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use tracing::warn;

use crate::{
    model::{Clock, DiskKey, Orphan, OrphanKind, OrphanNotes, Text, Volume},
    reconcile::{Target, View},
};

/// An orphan, with the disk that it is of.
#[derive(Clone, Debug, PartialEq)]
pub struct Orphaned {
    pub note: Orphan,
    pub handle: Text,
    /// The name of its PersistentVolume, which may be gone or replaced.
    pub volume: Option<Text>,
}

pub struct Notes {
    /// By disk and node ID, a new note or the end of one. A note that cannot be stored stays here.
    unsaved: BTreeMap<(DiskKey, Text), Option<Orphaned>>,
    clock: Clock,
}

impl Notes {
    pub fn new(clock: Clock) -> Self {
        Self { unsaved: BTreeMap::new(), clock }
    }

    /// Of several notes about one disk and node ID, the most cautious counts.
    pub fn find(&self, view: &View, disk: DiskKey, node_id: &Text) -> Option<Orphaned> {
        match self.unsaved.get(&(disk, node_id.clone())) {
            Some(change) => change.clone(),
            None => stored_on(view, disk, node_id).max_by_key(|orphan| orphan.note.kind),
        }
    }

    /// Those of one disk, or of all.
    pub fn all(&self, view: &View, disk: Option<DiskKey>) -> Vec<Orphaned> {
        let volumes: BTreeMap<_, _> =
            view.objects.noted_volumes(disk, None).map(|it| (it.meta.name.clone(), it)).collect();
        let stored = volumes.values().flat_map(|volume| stored(volume));
        let mut keys: BTreeSet<_> = stored.map(|orphan| (view.disk(&orphan.handle), orphan.note.node_id)).collect();
        match disk {
            Some(disk) => keys.extend(self.unsaved_of(disk).map(|(key, _)| key.clone())),
            None => keys.extend(self.unsaved.keys().cloned()),
        }
        keys.iter().filter_map(|(disk, node_id)| self.find(view, *disk, node_id)).collect()
    }

    /// Notes that cannot be read count too.
    pub fn has_any(&self, view: &View, target: &Target) -> bool {
        let disk = view.disk(&target.handle);
        let is_ended = |note: &Orphan| self.unsaved.get(&(disk, note.node_id.clone())) == Some(&None);
        let has_notes = |volume: Arc<Volume>| volume.orphans().is_empty() || !volume.orphans().iter().all(is_ended);
        self.unsaved_of(disk).any(|(_, change)| change.is_some())
            || view.objects.noted_volumes(Some(disk), None).any(has_notes)
    }

    pub fn has_unsaved(&self, disk: DiskKey) -> bool {
        self.unsaved_of(disk).next().is_some()
    }

    pub fn add(&mut self, view: &View, target: &Target, node: &Text, node_id: &Text, kind: OrphanKind) -> Orphaned {
        let disk = view.disk(&target.handle);
        let kind = self.find(view, disk, node_id).map_or(kind, |earlier| earlier.note.kind.max(kind));
        // A stored note's removal may be on its way. This one differs, so that it is written and outdates that.
        let after_stored = stored_on(view, disk, node_id).map(|stored| stored.note.time.as_second() + 1);
        let now = (self.clock)();
        let time = Timestamp::from_second(after_stored.fold(now.as_second(), i64::max)).unwrap_or(now);
        let handle = target.handle.clone();
        let note = Orphan { node: node.clone(), node_id: node_id.clone(), time, kind, handle: Some(handle.clone()) };
        let orphan = Orphaned { note, handle, volume: target.volume.clone() };
        self.unsaved.insert((disk, node_id.clone()), Some(orphan.clone()));
        orphan
    }

    pub fn end(&mut self, view: &View, disk: DiskKey, node_id: &Text) -> Option<Orphaned> {
        let orphan = self.find(view, disk, node_id)?;
        // The end is kept even if no note is stored, since the write of one may be in flight.
        if home(view, &orphan).is_some() {
            self.unsaved.insert((disk, node_id.clone()), None);
        } else {
            self.discard_unsaved(disk, node_id);
        }
        Some(orphan)
    }

    pub fn discard_unsaved(&mut self, disk: DiskKey, node_id: &Text) {
        self.unsaved.remove(&(disk, node_id.clone()));
    }

    /// Another leader may note the same disk and node ID anew, and an end of ours must not take that note.
    pub fn term_ended(&mut self) {
        self.unsaved.retain(|_, change| change.is_some());
    }

    /// Takes in that `volume` is gone with its notes. Returns the orphans that are now known no more.
    pub fn volume_gone(
        &mut self,
        view: &View,
        volume: &Volume,
        is_kept: impl Fn(DiskKey, &Text) -> bool,
    ) -> Vec<Orphaned> {
        let Some(disk) = volume.handle().map(|handle| view.disk(handle)) else { return Vec::new() };
        let mut dropped: BTreeMap<_, _> = stored(volume).map(|it| (it.note.node_id.clone(), it)).collect();
        dropped.retain(|node_id, _| !self.unsaved.contains_key(&(disk, node_id.clone())));
        if view.objects.volumes_of(disk).next().is_none() {
            for node_id in Vec::from_iter(self.unsaved_of(disk).map(|((_, node_id), _)| node_id.clone())) {
                let change = self.unsaved.remove(&(disk, node_id.clone())).flatten();
                dropped.extend(change.map(|orphan| (node_id, orphan)));
            }
        }
        let kept = dropped.extract_if(.., |node_id, _| is_kept(disk, node_id));
        self.unsaved.extend(kept.map(|(node_id, orphan)| ((disk, node_id), Some(orphan))));
        dropped.into_values().collect()
    }

    /// The PersistentVolumes that one unsaved change is for, or that any is.
    pub fn volumes_to_write(&self, view: &View, only: Option<(DiskKey, &Text)>) -> BTreeSet<Text> {
        let changes = match only.map(|(disk, node_id)| (disk, node_id.clone())) {
            Some(key) => self.unsaved.range(key.clone()..=key),
            None => self.unsaved.range(..),
        };
        let mut names = BTreeSet::new();
        for ((disk, node_id), change) in changes {
            let noted = Vec::from_iter(view.objects.noted_volumes(Some(*disk), Some(node_id)));
            let others = match change {
                Some(orphan) => home(view, orphan),
                // Any volume's worker will see that this end needs no write.
                None => view.objects.volumes_of(*disk).next().filter(|_| noted.is_empty()),
            };
            names.extend(noted.into_iter().chain(others).map(|volume| volume.meta.name.clone()));
        }
        names
    }

    /// The notes that `volume` should have, unless it has them or its own cannot be read.
    pub fn update_of(&mut self, view: &View, volume: &Volume) -> Option<OrphanNotes> {
        let disk = view.disk(volume.handle()?);
        self.drop_saved(view, disk);
        let before = volume.notes.as_deref().cloned().transpose().ok()?.unwrap_or_default();
        let is_changed = |note: &&Orphan| self.unsaved.contains_key(&(disk, note.node_id.clone()));
        let kept = before.orphans.iter().filter(|note| !is_changed(note)).cloned();
        let is_home = |orphan: &&Orphaned| home(view, orphan).is_some_and(|it| it.meta.name == volume.meta.name);
        let added = self.unsaved_of(disk).filter_map(|(_, change)| change.as_ref()).filter(is_home);
        let after = OrphanNotes::fitting(kept.chain(added.map(|orphan| orphan.note.clone())), before.truncated);
        if after.truncated && !before.truncated {
            warn!(
                volume = &*volume.meta.name,
                "Not all notes of orphans fit the PersistentVolume; the log has the rest"
            );
        }
        (after != before).then_some(after)
    }

    fn drop_saved(&mut self, view: &View, disk: DiskKey) {
        let is_saved = |node_id: &Text, change: &Option<Orphaned>| match change {
            Some(orphan) => stored_on(view, disk, node_id).any(|stored| stored.note == orphan.note),
            None => stored_on(view, disk, node_id).next().is_none(),
        };
        let saved = self.unsaved_of(disk).filter(|((_, node_id), change)| is_saved(node_id, change));
        for key in Vec::from_iter(saved.map(|(key, _)| key.clone())) {
            self.unsaved.remove(&key);
        }
    }

    fn unsaved_of(&self, disk: DiskKey) -> impl Iterator<Item = (&(DiskKey, Text), &Option<Orphaned>)> {
        self.unsaved.range((disk, Text::default())..).take_while(move |((found, _), _)| *found == disk)
    }
}

/// Where a note belongs: on its own PersistentVolume, or without that, on any of its disk.
fn home(view: &View, orphan: &Orphaned) -> Option<Arc<Volume>> {
    let own = orphan.volume.as_ref().and_then(|name| view.objects.volume(name));
    let mut volumes = own.into_iter().chain(view.objects.volumes_of(view.disk(&orphan.handle)));
    volumes.find(|volume| volume.is_disk(&view.driver.name, &orphan.handle, orphan.volume.as_ref()))
}

fn stored(volume: &Volume) -> impl Iterator<Item = Orphaned> {
    volume.orphans().iter().filter_map(|note| orphaned(volume, note))
}

fn stored_on(view: &View, disk: DiskKey, node_id: &Text) -> impl Iterator<Item = Orphaned> {
    view.objects.noted_volumes(Some(disk), Some(node_id)).filter_map(move |volume| {
        let notes = volume.orphans().iter().filter(|note| note.node_id == *node_id);
        orphaned(&volume, notes.max_by_key(|note| note.kind)?)
    })
}

fn orphaned(volume: &Volume, note: &Orphan) -> Option<Orphaned> {
    Some(Orphaned { note: note.clone(), handle: volume.handle()?.clone(), volume: Some(volume.meta.name.clone()) })
}

//! Judges what becomes of a disk whose attachment went without our detach: it is undone or reported.
//!
//! Two windows cannot be closed, and only they are excused. Either no leader of ours had listed the attachments when
//! the attachment went, or that leader's term ended before it could store the note.

use std::collections::{BTreeMap, BTreeSet};

use super::world::{Pair, World};
use crate::model::{Attachment, Text, Volume};

#[derive(Default)]
pub struct Losses {
    losses: BTreeMap<Pair, Vec<Loss>>,
    reports: Vec<String>,
    /// The notes that have gone with their volume.
    dismissed: BTreeSet<Pair>,
}

struct Loss {
    node: Text,
    volume: Option<Text>,
    /// The process that led, and the number of its term.
    witness: Option<(usize, u32)>,
    is_mounted: bool,
    is_noted: bool,
}

impl Losses {
    pub fn add(&mut self, world: &World, pair: Pair, attachment: &Attachment) {
        let is_mounted = attachment.attached && !attachment.meta.deleting;
        let (node, volume) = (attachment.node.clone(), attachment.volume_name().cloned());
        let volume = volume.filter(|name| world.store.borrow().volumes.objects.contains_key(name));
        self.losses.entry(pair).or_default().push(Loss {
            node,
            volume,
            witness: witness(world),
            is_mounted,
            is_noted: false,
        });
    }

    pub fn reported(&mut self, message: &str) {
        self.reports.extend(message.contains("may be published").then(|| message.to_owned()));
    }

    pub fn volume_written(&mut self, world: &World, disk: &Text, volume: &Volume, exists: bool) {
        for pair in volume.orphans().iter().map(|note| (disk.clone(), note.node_id.clone())) {
            let losses = self.losses.get_mut(&pair).into_iter().flatten();
            losses
                .filter(|loss| loss.volume.as_ref() == Some(&volume.meta.name) && !loss.is_excused(world))
                .for_each(|loss| loss.is_noted = exists);
            self.dismissed.extend((!exists).then_some(pair));
        }
    }

    /// Kubernetes deletes an attachment only once the kubelet has unmounted its volume.
    pub fn unmounted(&mut self, disk: &Text, node: &Text) {
        let losses =
            self.losses.iter_mut().filter(|((its_disk, _), _)| its_disk == disk).flat_map(|(_, losses)| losses);
        losses.filter(|loss| loss.node == *node).for_each(|loss| loss.is_mounted = false);
    }

    /// The disk is unpublished there, or a successor has attached it and answers for any mount.
    pub fn ended(&mut self, pair: &Pair) {
        self.losses.get_mut(pair).into_iter().flatten().for_each(|loss| loss.is_mounted = false);
    }

    pub fn is_known(&self, pair: &Pair) -> bool {
        self.losses.contains_key(pair) || self.is_reported(pair)
    }

    pub fn is_mounted(&self, world: &World, pair: &Pair) -> bool {
        let mut losses = self.losses.get(pair).into_iter().flatten();
        !self.dismissed.contains(pair) && losses.any(|loss| loss.is_mounted && !loss.is_excused(world))
    }

    /// Whether a disk that is published with no attachment, once all is at rest, is as well known as it can be.
    pub fn is_settled(&self, world: &World, pair: &Pair) -> bool {
        let store = world.store.borrow();
        let volumes: Vec<_> = store.volumes.objects.values().filter(|it| it.meta.name.starts_with(&*pair.0)).collect();
        let has_note = volumes.iter().flat_map(|volume| volume.orphans()).any(|note| note.node_id == pair.1);
        let has_no_volume =
            |loss: &Loss| loss.volume.as_ref().is_none_or(|name| !store.volumes.objects.contains_key(name));
        let losses = self.losses.get(pair).map_or(&[][..], Vec::as_slice);
        let is_excused = losses.iter().any(|loss| loss.is_excused(world));
        is_excused.then(|| world.reach("an orphan is lost in an excused window"));
        let is_only_reported = self.is_reported(pair) && (losses.is_empty() || losses.iter().any(has_no_volume));
        has_note || is_excused || is_only_reported || self.dismissed.contains(pair)
    }

    fn is_reported(&self, (disk, node_id): &Pair) -> bool {
        self.reports
            .iter()
            .any(|report| report.contains(&format!("{disk}\"")) && report.contains(&format!("{node_id:?}")))
    }
}

impl Loss {
    fn is_excused(&self, world: &World) -> bool {
        !self.is_noted && (self.witness.is_none() || self.witness != witness(world))
    }
}

fn witness(world: &World) -> Option<(usize, u32)> {
    let processes = world.processes.borrow();
    let leader = processes.iter().find(|process| process.leads() && !process.is_go)?;
    leader.has_caught_up().then_some((leader.id, leader.term.get().0))
}

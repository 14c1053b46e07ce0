//! Judges whether each note of an orphan has a cause. One cause justifies one note.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    model::{OrphanKind, Text, Volume},
    sim::{backend::Pair, world::World},
};

#[derive(Default)]
pub struct Notes {
    /// How often an attachment went in a way that a leader could not tell from force.
    causes: BTreeMap<Pair, u32>,
    listings: BTreeMap<Pair, u32>,
    /// A note may move to another PersistentVolume of its disk.
    judged: BTreeSet<(Pair, Timestamp)>,
}

impl Notes {
    pub fn listed(&mut self, pair: Pair) {
        *self.listings.entry(pair).or_default() += 1;
    }

    pub(super) fn caused(&mut self, pair: Pair) {
        *self.causes.entry(pair).or_default() += 1;
    }

    /// The attachment that has just gone was detached cleanly, and the leader can tell.
    pub fn take_back_cause(&mut self, pair: Pair) {
        self.causes.entry(pair).and_modify(|causes| *causes = causes.saturating_sub(1));
    }

    pub(super) fn written(
        &mut self,
        world: &World,
        disk: &Text,
        before: Option<&Volume>,
        after: &Volume,
        retired_ids: &BTreeMap<Text, Duration>,
    ) {
        let stored = before.map_or(&[][..], Volume::orphans);
        for note in after.orphans().iter().filter(|note| !stored.contains(note)) {
            let pair = (disk.clone(), note.node_id.clone());
            if !self.judged.insert((pair.clone(), note.time)) {
                continue;
            }
            let has_cause = match note.kind {
                OrphanKind::Listed => self.listings.get(&pair).is_some_and(|listings| *listings >= 2),
                _ if retired_ids.contains_key(&note.node_id) => true,
                _ => self.causes.get_mut(&pair).filter(|causes| **causes > 0).map(|causes| *causes -= 1).is_some(),
            };
            world.require(has_cause, "a note of an orphan has no cause", Some(disk));
        }
    }
}

//! Judges what becomes of a disk that is published while no attachment answers for it: it is undone or noted.
//!
//! An excuse belongs to one stay of a disk on a machine, and ends with it or with the next attach there.

use std::{collections::BTreeMap, time::Duration};

use super::{Judge, Life};
use crate::{
    k8s::Resource,
    model::{Code, Text, Volume},
    sim::{
        SECOND,
        backend::{Call, Pair, node_of},
        process::TermId,
        world::{Actor, World},
    },
};

/// How long after a detach its last repeat is made.
const LAST_REPEAT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Leaks {
    /// By disk and machine.
    causes: BTreeMap<Pair, Vec<Cause>>,
    reports: Vec<String>,
}

enum Cause {
    /// The Go attacher's doing, another cluster's, or a window that was open when it happened.
    Excused,
    /// The attachment went without a detach from this ID, while `witness` led.
    Dropped { node_id: Text, witness: TermId, volume: Option<Text>, is_noted: bool },
    /// The driver confirmed an unpublish while an attach was pending.
    Overtaken { node_id: Text, term: TermId, at: Duration, landed: Option<Duration> },
}

impl Leaks {
    pub fn excuse(&mut self, place: Pair) {
        self.causes.entry(place).or_default().push(Cause::Excused);
    }

    pub(super) fn reported(&mut self, message: &str) {
        self.reports.extend(message.contains("may be published").then(|| message.to_owned()));
    }

    /// An attachment answers for the disk again.
    pub(super) fn attached(&mut self, world: &World, pair: &Pair) {
        let backend = world.backend.borrow();
        if !backend.is_attaching(pair) {
            self.causes.remove(&backend.place(pair));
        }
    }

    pub(super) fn landed(&mut self, world: &World, pair: &Pair) {
        for cause in self.causes.get_mut(&world.backend.borrow().place(pair)).into_iter().flatten() {
            if let Cause::Overtaken { landed, .. } = cause {
                world.reach("an attach lands after its detach");
                *landed = Some(world.elapsed());
            }
        }
    }

    pub(super) fn volume_written(
        &mut self,
        world: &World,
        disk: &Text,
        before: Option<&Volume>,
        after: &Volume,
        exists: bool,
    ) {
        let backend = world.backend.borrow();
        for note in after.orphans().iter().chain(before.map_or(&[][..], Volume::orphans)) {
            let pair = (disk.clone(), note.node_id.clone());
            let is_kept = after.orphans().iter().any(|kept| kept.node_id == note.node_id);
            let is_unlisted = world.driver.can.list_published_nodes && backend.was_lately_absent(disk, world.elapsed());
            let Some(causes) = self.causes.get_mut(&backend.place(&pair)) else { continue };
            // A note goes with its PersistentVolume, or on the word of two listings.
            if !exists || !is_kept && is_unlisted {
                causes.push(Cause::Excused);
            }
            for cause in causes {
                if let Cause::Dropped { node_id, is_noted, witness, .. } = cause {
                    *is_noted |= *node_id == note.node_id && is_kept && !has_ended(world, *witness);
                }
            }
        }
    }

    /// Whether the disk is on that machine by a cause that no leader could know of.
    pub(super) fn is_unknown(&self, world: &World, place: &Pair) -> bool {
        self.causes.get(place).into_iter().flatten().any(|cause| match cause {
            Cause::Excused => true,
            Cause::Dropped { witness, is_noted, .. } => !is_noted && has_ended(world, *witness),
            Cause::Overtaken { .. } => false,
        })
    }

    fn is_reported(&self, names: [&Text; 2], node_id: &Text) -> bool {
        let is_named = |report: &String| names.iter().any(|name| report.contains(&format!("{name}\"")));
        self.reports.iter().any(|report| is_named(report) && report.contains(&format!("{node_id:?}")))
    }
}

impl Judge {
    /// Takes in that `life` answers for `pair` no more, although it may go on as `is_open`.
    pub(super) fn id_dropped(&mut self, world: &World, actor: Actor, pair: &Pair, life: &Life, is_open: bool) {
        let (disk, node_id) = pair;
        let leader = world.leader();
        let is_clean = leader.as_ref().is_none_or(|leader| actor == Actor::Ours(leader.term()));
        if actor == Actor::User || !is_clean {
            self.notes.caused(pair.clone());
        }

        let backend = world.backend.borrow();
        // After force, a publish may yet be made on the word of a cache.
        if !backend.is_published(pair) && !backend.is_attaching(pair) && actor != Actor::User {
            return;
        }
        // As in Go, an ID that only the annotation holds is forgotten when the node gets another.
        let is_superseded = self.retired_ids.contains_key(node_id) || node_of(node_id) != life.attachment.node;
        let is_as_in_go = actor == Actor::Go || actor != Actor::User && !life.records(node_id) && is_superseded;
        let causes = self.leaks.causes.get(&backend.place(pair));
        let is_overtaken = causes.into_iter().flatten().any(|it| !matches!(it, Cause::Dropped { .. }));
        // The detach left the disk to another attachment, which has been forced away and has a cause of its own.
        let is_heir = |other: &Life| {
            let has_outlived = life.deleted.is_some_and(|deleted| other.last_seen >= deleted);
            let is_still_cached =
                leader.as_ref().is_some_and(|it| !it.has_followed(Resource::Attachments, other.last_seen));
            other.attachment.meta.uid != life.attachment.meta.uid
                && other.names(node_id)
                && (has_outlived || is_still_cached)
        };
        let was_handed_on = causes.is_some_and(|causes| !causes.is_empty()) && self.lives_of(disk).any(is_heir);
        let witness = leader.filter(|leader| leader.has_caught_up());
        let cause = match witness {
            _ if is_as_in_go || is_open => Cause::Excused,
            _ if actor != Actor::User && (is_overtaken || was_handed_on || self.is_accounted_for(world, pair)) => {
                return;
            }
            _ if actor != Actor::User && !is_superseded => {
                return world.require(false, "a detach has ended, and the disk is still published", Some(disk));
            }
            Some(witness) if actor != Actor::User && actor != Actor::Ours(witness.term()) => Cause::Excused,
            Some(_) if actor == Actor::User && self.may_be_another_pods_detach(world, pair, life) => Cause::Excused,
            Some(witness) => {
                let (node_id, volume) = (node_id.clone(), life.attachment.volume_name().cloned());
                Cause::Dropped { node_id, witness: witness.term(), volume, is_noted: false }
            }
            None => Cause::Excused,
        };
        self.leaks.causes.entry(backend.place(pair)).or_default().push(cause);
    }

    /// Without leader election, force looks like that early in a detach, or after `Aborted`.
    fn may_be_another_pods_detach(&self, world: &World, pair: &Pair, life: &Life) -> bool {
        let Some(process) = world.leader().filter(|it| !it.is_elected) else { return false };
        if !life.attachment.meta.deleting || life.attachment.mark.is_some() {
            return false;
        }
        let deleted = life.deleted.unwrap_or_default();
        let is_down = process.driver_down_until.get().is_some_and(|it| it > world.start + world.elapsed() + SECOND);
        let early = world.elapsed().saturating_sub(world.config.timeout + SECOND);
        let is_early = deleted.max(process.terms.get().1) >= early;
        let node = node_of(&pair.1);
        let ids = life.attachment.node_ids().chain(self.nodes.get(node).and_then(|(id, _)| id.as_ref()));
        let mut last_calls = ids.filter_map(|id| self.calls.last_unpublish(&(pair.0.clone(), id.clone())));
        let was_aborted = last_calls.any(|(code, _)| code == Code::Aborted);
        let is_seen_late = !process.has_followed(Resource::Attachments, early);
        is_seen_late || !is_down && (is_early || was_aborted)
    }

    /// Takes in that `call` has taken effect. `term` is that of a caller of ours.
    pub(super) fn unpublished(&mut self, world: &World, call: &Call, taken: &[Pair], term: Option<TermId>) {
        let backend = world.backend.borrow();
        let place = backend.place(&call.pair);
        for place in taken.iter().chain([&place]).filter(|place| !backend.is_attaching(place)) {
            self.leaks.causes.remove(place);
        }
        if !backend.is_attaching(&place) {
            return;
        }
        let is_recent = |life: &&Life| life.exists || life.last_seen + LAST_REPEAT > call.at;
        let was_attached = self
            .lives_of(&place.0)
            .filter(is_recent)
            .any(|life| life.attached.is_some() && life.attachment.node == node_of(&place.1));
        let (node_id, at) = (call.pair.1.clone(), world.elapsed());
        let cause = match term.filter(|_| !was_attached) {
            Some(term) => Cause::Overtaken { node_id, term, at, landed: None },
            None => Cause::Excused,
        };
        self.leaks.causes.entry(place).or_default().push(cause);
    }

    /// Once all is at rest: whether the disk on that machine is as well known as it can be.
    pub fn is_known(&self, world: &World, place: &Pair) -> bool {
        let (store, backend, disk) = (world.store.borrow(), world.backend.borrow(), &place.0);
        let volumes = store.volumes.objects.values().filter(|it| it.meta.name.starts_with(&**disk));
        let mut notes = volumes.flat_map(Volume::orphans);
        if self.is_accounted_for(world, place)
            || notes.any(|it| backend.place(&(disk.clone(), it.node_id.clone())) == *place)
        {
            return true;
        }
        let is_excused = self.leaks.is_unknown(world, place);
        is_excused.then(|| world.reach("an orphan is lost in an excused window"));
        is_excused
            || self.leaks.causes.get(place).into_iter().flatten().any(|cause| match cause {
                Cause::Excused => true,
                Cause::Dropped { node_id, volume, .. } => {
                    // A note needs a PersistentVolume that was there all along.
                    let since = volume.as_ref().and_then(|name| self.volumes.get(name)).map(|(_, since)| *since);
                    let had_volume = since.is_some_and(|since| since.is_zero());
                    !had_volume && self.leaks.is_reported([disk, volume.as_ref().unwrap_or(disk)], node_id)
                }
                Cause::Overtaken { node_id, term, at, landed } => {
                    let landed = landed.unwrap_or(*at);
                    let last_call = self.calls.last_unpublish(&(disk.clone(), node_id.clone()));
                    let has_failed = last_call.is_some_and(|(code, sent)| code != Code::Ok && sent >= *at);
                    let is_rival = |life: &Life| life.exists || life.last_seen >= *at;
                    let is_wanted = self.lives_of(disk).filter(|it| is_rival(it)).count() > 1
                        || self.calls.was_confirmed_anywhere(disk, *at);
                    has_ended(world, *term) || landed + SECOND > *at + LAST_REPEAT || has_failed || is_wanted
                }
            })
    }
}

fn has_ended(world: &World, term: TermId) -> bool {
    world.leader().is_none_or(|leader| leader.term() != term)
}

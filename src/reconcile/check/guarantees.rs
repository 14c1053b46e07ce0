//! What must hold in every state.

use stateright::Property;

use super::{
    Check, DRIVER, Shared,
    cluster::{Cluster, Disk, Stored},
    term::Phase,
    world::{Action, World},
};
use crate::{model::Attachment, reconcile::is_pending};

pub const TRUTHFUL: &str = "attached is true only after the driver said so for that UID";
pub const HELD: &str = "a published disk is recorded on an attachment that holds our finalizer";
pub const VOLUME_HELD: &str = "the PersistentVolume of a published disk holds our finalizer";
pub const KEPT: &str = "a disk that was published for a live attachment stays published";
pub const SETTLES: &str = "without further faults, everything converges and then rests";

/// Several times the longest run that settles. A livelock, cyclic or not, runs into it.
const MAX_STEPS: usize = 150;

pub fn all() -> Vec<Property<Check>> {
    vec![
        Property::always(TRUTHFUL, |_, world: &Shared<World>| {
            world.cluster.attachments.values().all(|stored| !stored.object.attached || stored.confirmed.is_some())
        }),
        Property::always(HELD, |_, world: &Shared<World>| {
            let cluster = &world.cluster;
            let holders = || cluster.attachments.values().filter(|stored| stored.object.meta.is_held_by(&DRIVER));
            let is_held = |id| holders().any(|stored| stored.object.node_ids().any(|recorded| recorded == id));
            cluster.published.iter().all(|(id, disk)| *disk == Disk::Orphaned || is_held(id))
        }),
        Property::always(VOLUME_HELD, |_, world: &Shared<World>| {
            let cluster = &world.cluster;
            cluster.published.values().all(|disk| *disk == Disk::Orphaned)
                || cluster.volume.as_ref().map_or(cluster.volume_was_forced, |volume| volume.meta.is_held_by(&DRIVER))
        }),
        Property::always(KEPT, |_, world: &Shared<World>| {
            let cluster = &world.cluster;
            // A void claim is followed by another publish before the status can say attached.
            let wants = |it: &Attachment| !it.meta.deleting && (it.attached || !it.has_void_claim());
            let live = cluster.attachments.values().filter(|stored| wants(&stored.object));
            live.filter_map(|stored| stored.confirmed.as_ref()).all(|id| cluster.published.contains_key(id))
        }),
        Property::always(SETTLES, |check, world| settles(check, world, MAX_STEPS)),
    ]
}

/// Whether every run from `world` without deeds or faults ends, and ends converged.
///
/// Stateright's `eventually` takes a cycle for success, so this searches by itself. The one assumption of fairness is
/// that a backoff outlasts the work under way.
fn settles(check: &Check, world: &Shared<World>, steps_left: usize) -> bool {
    if check.settling.lock().unwrap().contains(&world.fingerprint()) {
        return true;
    }
    let mut actions = world.work();
    if actions.is_empty() {
        actions.extend(world.jobs_in(Phase::Resting).filter(|uid| !is_refused(&world.cluster, uid)).map(Action::Retry));
    }
    let leads_to_rest = |action| settles(check, &Shared::new(world.after(action, check.sabotage)), steps_left - 1);
    let settles = if actions.is_empty() {
        has_converged(world)
    } else {
        steps_left > 0 && actions.into_iter().all(leads_to_rest)
    };
    if settles {
        check.settling.lock().unwrap().insert(world.fingerprint());
    }
    settles
}

fn has_converged(world: &World) -> bool {
    let cluster = &world.cluster;
    let is_done = |Stored { object, .. }: &Stored| {
        !is_pending(object, &DRIVER) && object.attached != object.meta.deleting || is_refused(cluster, &object.meta.uid)
    };
    let volume_is_stuck = cluster.attachments.is_empty() && cluster.volume.as_ref().is_some_and(|it| it.meta.deleting);
    let jobs_rest = world.term().jobs.values().all(|job| job.phase == Phase::Resting);
    cluster.attachments.values().all(is_done) && !volume_is_stuck && jobs_rest
}

/// Whether this attachment waits for a PersistentVolume that is deleted, and says so. It is retried for ever.
fn is_refused(cluster: &Cluster, uid: &str) -> bool {
    let says_so = |Stored { object, has_error, .. }: &Stored| {
        *object.meta.uid == *uid && *has_error && !object.meta.deleting && !object.attached
    };
    cluster.volume.as_ref().is_none_or(|volume| volume.meta.deleting) && cluster.attachments.values().any(says_so)
}

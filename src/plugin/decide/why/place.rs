//! The place to which a PersistentVolume is pinned, and what the scheduler makes of it.

use super::{
    advice::kubectl,
    case::Case,
    finding::Reason::*,
    trail::{Followed, Trail},
};
use crate::{
    model::Text,
    plugin::{
        decide::resolve,
        objects::{Affinity, Node, Pod, PodSource, Startup, Volume},
        snapshot::{Decided, visible},
    },
};

const MAX_NAMED_NODES: usize = 3;

/// The volume's affinity, as it counts on `node`.
fn affinity<'a>(trail: &Trail, volume: &'a Volume, node: &str) -> Decided<Option<&'a Affinity>> {
    let (Some(migrated), Ok(spec)) = (&volume.migrated_affinity, &volume.core.spec) else {
        return Ok(volume.affinity.as_ref());
    };
    let is_migrated = visible(resolve::is_served_by_driver(trail.snapshot, spec, node))? != Some(false);
    Ok(if is_migrated { Some(migrated) } else { volume.affinity.as_ref() })
}

pub fn conflict(trail: &mut Trail, case: &Case) -> Followed {
    case.volume.map_or(Ok(()), |volume| conflict_on(trail, case.pod, volume, case.node))
}

pub fn conflict_on(trail: &mut Trail, pod: Option<&Pod>, volume: &Volume, name: &str) -> Followed {
    let (Some(affinity), Some(node)) = (affinity(trail, volume, name)?, trail.get::<Node>(name)?.found()) else {
        return Ok(());
    };
    if affinity.admits(name, node) {
        return Ok(());
    }
    let message = format!(
        "PersistentVolume {}: is pinned to {affinity}, and node {name} has {}",
        volume.core.meta.name,
        affinity.labels_of(node)
    );
    if pod.is_some_and(|pod| !pod.awaits_volumes()) {
        trail.note(NodeAffinityConflict, message);
        return Ok(());
    }
    trail.root(
        NodeAffinityConflict,
        message,
        "Run the pod on a node in that place, or restore the node's topology labels.",
    )
}

/// Whether one of an unscheduled pod's volumes leaves it no node.
pub fn for_scheduler<'a>(trail: &mut Trail<'a>, pod: &'a Pod, volume: &'a Volume) -> Followed {
    taken_by_other_pod(trail, pod, volume)?;
    if volume.affinity.is_none() && volume.migrated_affinity.is_none() {
        return Ok(());
    }
    let (mut place, mut unfit, mut fit) =
        (volume.migrated_affinity.as_ref().or(volume.affinity.as_ref()), Vec::new(), Vec::new());
    for (name, node) in trail.snapshot.all::<Node>()? {
        let affinity = affinity(trail, volume, name)?;
        place = affinity.or(place);
        if affinity.is_none_or(|it| it.admits(name, node)) {
            match hindrance(trail, pod, name, node)? {
                Some(hindrance) => unfit.push(format!("node {name} {hindrance}")),
                None => fit.push(&**name),
            }
        }
    }
    let Some(place) = place else { return Ok(()) };
    let pinned = format!("PersistentVolume {}: is pinned to {place}", volume.core.meta.name);
    let stay = "A disk cannot move. To run elsewhere, restore a snapshot or backup into a new claim, and keep this one \
                until that works.";
    if let Some(node) = fit.first() {
        let Some(reason) = reason(trail, pod)?.filter(|it| it.contains("affinity") || it.contains("zone")) else {
            trail.note(NodeAffinityConflict, format!("{pinned}, where node {node} is"));
            return Ok(());
        };
        let message = format!("{pinned}, and the scheduler can use no node there, such as {node}: {reason}");
        return trail.root(NodeAffinityConflict, message, "Make room on a node in that place, or add one there.");
    }
    if unfit.is_empty() {
        let next = format!("Bring back or add a node in that place, or restore the label on one. {stay}");
        return trail.root(NodeAffinityConflict, format!("{pinned}, and no node is there"), next);
    }
    unfit.truncate(MAX_NAMED_NODES);
    let message = format!("{pinned}, where {}", unfit.join(", and "));
    trail.root(NodeAffinityConflict, message, format!("Make a node in that place fit the pod, or add one. {stay}"))
}

/// What keeps the pod off a node, as far as objects show it.
fn hindrance(trail: &Trail, pod: &Pod, name: &str, node: &Node) -> Decided<Option<String>> {
    if let Some(outage) = &node.outage {
        return Ok(Some(format!("is {}", outage.state())));
    }
    if let Some(hindrance) = pod.constraints.as_ref().and_then(|it| it.hindrance(name, node)) {
        return Ok(Some(hindrance));
    }
    for other in &pod.volumes {
        let Some(volume) = visible(resolve::bound_volume(trail.snapshot, pod, &other.source))?.flatten() else {
            continue;
        };
        if let Some(place) = affinity(trail, volume, name)?.filter(|it| !it.admits(name, node)) {
            return Ok(Some(format!(
                "is not in {place}, as the pod's PersistentVolume {} asks",
                volume.core.meta.name
            )));
        }
    }
    Ok(None)
}

fn taken_by_other_pod(trail: &mut Trail, pod: &Pod, volume: &Volume) -> Followed {
    let Some(claim) = volume.claim.as_ref().filter(|_| volume.terms.modes.read_write_once_pod) else { return Ok(()) };
    let mut users = trail.snapshot.claim_users(&claim.key)?;
    let Some(other) = users.find(|it| it.key != pod.key && it.node.is_some() && !it.is_finished()) else {
        return Ok(());
    };
    trail.root(
        HeldByPod,
        format!("claim {}: is ReadWriteOncePod, and pod {} uses it", claim.key, other.key),
        format!("Only one pod can have it. Stop {}, or give this pod a claim of its own.", other.key),
    )
}

fn reason<'a>(trail: &mut Trail<'a>, pod: &'a Pod) -> Decided<Option<&'a Text>> {
    if let Startup::Unscheduled(Some(reason)) = &pod.startup {
        return Ok(Some(reason));
    }
    let events = trail.see(trail.snapshot.events(&pod.key, &pod.uid))?.unwrap_or_default();
    Ok(events.into_iter().find(|event| &*event.reason == "FailedScheduling").map(|event| &event.message))
}

pub fn unscheduled<'a>(trail: &mut Trail<'a>, pod: &'a Pod) -> Followed {
    let Some(reason) = reason(trail, pod)? else {
        let next =
            format!("Check that its scheduler runs, and for scheduling gates: {}", kubectl("describe pod", &pod.key));
        return trail.root(PodNotScheduled, "the pod is not scheduled, and no reason is given".into(), next);
    };
    let has_claims = pod.volumes.iter().any(|it| matches!(it.source, PodSource::Claim { .. }));
    let next = if reason.contains("max volume count") {
        "Its nodes are at their limit of disks. Make room by adding a node or moving a pod, and look for leftovers: \
         kubectl attachments list --problems"
    } else if has_claims && reason.contains("persistent volumes to bind") {
        "No free PersistentVolume fits its claim on a node that fits the pod. Create one, or check the StorageClass's \
         provisioner and allowedTopologies."
    } else if has_claims && reason.contains("free storage") {
        "The driver reports too little capacity for its claim. Add capacity, or ask for less."
    } else {
        "Nothing is attached before then. Fix what the scheduler names."
    };
    trail.root(PodNotScheduled, format!("the pod is not scheduled: {reason}"), next)
}

//! The PersistentVolumeClaim.

use super::advice::describe;
use crate::plugin::{
    decide::{
        resolve::{self, ClaimFault},
        why::{case::Case, finding::*},
    },
    objects::{Claim, ClaimOwner, Event, PodSource},
    snapshot::visible,
};

pub fn not_found(case: &Case) -> Outcome {
    let key = given(case.claim_key)?;
    when(case.snapshot.get::<Claim>(key)?.is_none())?;
    let next = match case.pod.zip(case.pod_volume.map(|it| &it.source)) {
        Some((pod, PodSource::Claim { owner: ClaimOwner::Pod, .. })) => {
            format!("The controller manager creates it. See why it does not: {}", describe("pod", &pod.key))
        }
        _ => "Create the claim, or correct its name in the pod.".into(),
    };
    problem(format!("claim {key}: not found"), next)
}

pub fn not_owned(case: &Case) -> Outcome {
    let (pod, volume) = given(case.pod.zip(case.pod_volume))?;
    let PodSource::Claim { key, owner } = &volume.source else { return Err(Skip::NotApplicable) };
    when(matches!(resolve::claim(case.snapshot, pod, key, *owner)?, Err(ClaimFault::NotOwned)))?;
    problem(
        format!("claim {key}: not owned by this pod, as an ephemeral volume's claim must be"),
        "The claim may hold someone else's data. Rename the pod or its volume.",
    )
}

/// The claim's latest Event, if the claim is not bound.
fn unbound<'a>(case: &Case<'a>) -> Result<(&'a str, &'a Claim, Option<&'a Event>), Skip> {
    let (key, claim) = case.claim()?;
    when(claim.bound_volume().is_none())?;
    let events = visible(case.snapshot.events(key, &claim.uid))?.unwrap_or_default();
    // The binder repeats that it waits for the provisioner, which would hide the provisioner's error.
    Ok((key, claim, events.iter().find(|event| event.is_warning).or(events.first()).copied()))
}

fn waits_for_scheduler(event: Option<&Event>) -> bool {
    event.is_some_and(|event| matches!(&*event.reason, "WaitForFirstConsumer" | "WaitForPodScheduled"))
}

pub fn awaits_pod(case: &Case) -> Outcome {
    let (key, _, event) = unbound(case)?;
    when(waits_for_scheduler(event))?;
    let message = format!("claim {key}: not bound until the scheduler places a pod that uses it");
    match case.node_name {
        None => note(message),
        Some(_) => problem(message, "A pod that sets nodeName skips the scheduler. Use a nodeSelector instead."),
    }
}

pub fn not_bound(case: &Case) -> Outcome {
    let (key, claim, event) = unbound(case)?;
    when(!waits_for_scheduler(event))?;
    let evidence = event.map(|it| format!("; {}: {}", it.reason, it.message)).unwrap_or_default();
    let next = match claim.volume.as_ref().filter(|_| &*claim.phase == "Lost") {
        Some(name) => format!("PersistentVolume {name} is gone or taken. If the disk exists, create it again."),
        None => format!("See what it waits for: {}", describe("pvc", key)),
    };
    problem(format!("claim {key}: not bound ({}){evidence}", claim.phase), next)
}

pub fn terminating(case: &Case) -> Outcome {
    let (key, claim) = case.claim()?;
    let finalizers = given(claim.deleting.as_ref())?.join(", ");
    let users = visible(case.snapshot.claim_users(key).map(Vec::from_iter))?.filter(|pods| !pods.is_empty());
    let users = users.map(|pods| format!(" and used by pod {}", resolve::keys(&pods))).unwrap_or_default();
    let message = format!("claim {key}: is being deleted, held by {finalizers}{users}");
    // The scheduler refuses such a claim, but the kubelet only one that has lost its protection.
    if case.is_mounted() || (case.node_name.is_some() && finalizers.contains("kubernetes.io/pvc-protection")) {
        return note(message);
    }
    problem(
        message,
        "No new pod can use it, and it goes with its last pod. To keep the data, first set the reclaim policy of its \
         PersistentVolume to Retain.",
    )
}

pub fn bound(case: &Case) -> Outcome {
    when(case.volume_name.is_some())?;
    ok(format!("claim {}: Bound", case.claim()?.0))
}

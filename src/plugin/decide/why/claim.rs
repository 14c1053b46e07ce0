//! The PersistentVolumeClaim: what keeps it from being bound, and from going.

use super::{
    advice::{self, KEEP_DATA, kubectl},
    driver,
    finding::Reason::*,
    mount, pod,
    trail::{End, Followed, Seen, Trail},
    volume,
};
use crate::{
    model::Text,
    plugin::{
        decide::{
            errors::{ErrorKind, Reported},
            resolve,
        },
        links::Link,
        objects::{Claim, ClaimOwner, Event, Node, Pod, Role, StorageClass, Volume},
        snapshot::visible,
    },
};

const PROTECTION: &str = "kubernetes.io/pvc-protection";

/// The claim and the name of its volume, unless it is hidden or rightly unbound.
pub fn of_pod<'a>(
    trail: &mut Trail<'a>,
    pod: &'a Pod,
    key: &'a str,
    owner: ClaimOwner,
) -> Followed<Option<(&'a Claim, &'a Text)>> {
    trail.own(key);
    let Some(claim) = trail.snapshot.get::<Claim>(key)? else {
        let next = match owner {
            ClaimOwner::Anyone => "Create the claim, or correct its name in the pod.".into(),
            ClaimOwner::Pod => {
                format!("The controller manager creates it. See why it does not: {}", kubectl("describe pod", &pod.key))
            }
        };
        return trail.root(ClaimNotFound, format!("claim {key}: not found"), next);
    };
    if owner == ClaimOwner::Pod && claim.controller.as_ref() != Some(&pod.uid) {
        return trail.root(
            ClaimNotOwned,
            format!("claim {key}: not owned by this pod, as an ephemeral volume's claim must be"),
            "The claim may hold someone else's data. Rename the pod or its volume.",
        );
    }
    if let Some(finalizers) = &claim.deleting {
        let message = format!("claim {key}: is being deleted, held by {}", finalizers.join(", "));
        // The scheduler refuses such a claim. A kubelet refuses one that has lost its protection, and an old one any.
        let is_refused =
            mount::warnings(trail, pod)?.iter().any(|it| ErrorKind::of(&it.message) == ErrorKind::Deleting);
        let is_unprotected = !finalizers.iter().any(|it| it == PROTECTION);
        if pod.node.is_none() || is_refused || (is_unprotected && pod.awaits_volumes()) {
            let next = format!(
                "A deletion cannot be taken back, and no new pod can use the claim. {KEEP_DATA} Then delete its pods, \
                 so that it goes, and create it again."
            );
            return trail.root(ClaimTerminating, message, next);
        }
        trail.note(ClaimTerminating, message);
    }
    Ok(binding(trail, key, claim, pod.node.as_ref())?.map(|name| (claim, name)))
}

/// The name of the claim's volume. `node` is where a pod that uses the claim has been placed.
pub fn binding<'a>(
    trail: &mut Trail<'a>,
    key: &str,
    claim: &'a Claim,
    node: Option<&Text>,
) -> Followed<Option<&'a Text>> {
    if let Some(name) = claim.bound_volume() {
        trail.ok(ClaimBound, format!("claim {key}: Bound"));
        return Ok(Some(name));
    }
    let events = trail.see(trail.snapshot.events(key, &claim.uid))?.unwrap_or_default();
    let class = claim.terms.class.as_ref().map(|name| trail.get::<StorageClass>(name)).transpose()?;
    if awaits_scheduler(claim, class.as_ref().and_then(Seen::found), &events) {
        let message = format!("claim {key}: not bound until the scheduler places a pod that uses it");
        if node.is_some() {
            let next = "A pod that sets nodeName skips the scheduler. Use a nodeSelector instead.";
            return trail.root(ClaimAwaitsPod, message, next);
        }
        trail.note(ClaimAwaitsPod, message);
        return Ok(None);
    }

    // The binder repeats that it waits for the provisioner, which would hide the provisioner's error.
    let error = Reported::most_telling(events.iter().filter(|it| it.is_warning).map(|it| &*it.message));
    let said = error.as_ref().map(|it| it.text).or(events.first().map(|it| &*it.message));
    let unbound = format!("claim {key}: not bound ({})", claim.phase);
    let next = match &error {
        Some(error) if error.text.contains("rpc error") => for_provisioner_error(error.kind).into(),
        _ => format!("Fix what it waits for: {}", kubectl("describe pvc", key)),
    };
    trail.link(ClaimNotBound, said.map_or(unbound.clone(), |said| format!("{unbound}: {said}")), next);

    if let Some(name) = &claim.volume {
        volume::named_by_unbound(trail, name, key, claim)?;
        return Err(End::Root);
    }
    if let Some(node) = &claim.selected_node
        && trail.get::<Node>(node)?.is_missing()
    {
        let next = format!(
            "Have the scheduler choose again: {} volume.kubernetes.io/selected-node-",
            kubectl("annotate pvc", key)
        );
        return trail.root(ClaimNotBound, format!("{unbound}, as it was meant for node {node}, which is gone"), next);
    }
    if error.is_some_and(|it| it.text.contains("rpc error")) {
        return Err(End::Root);
    }
    let earlier = visible(trail.snapshot.linked::<Volume>(Link::Claim(key.into())))?;
    let class = class.unwrap_or(Seen::Missing);
    let provisioner = class.found().and_then(|it| it.provisioner.as_ref());
    if let Some((name, _)) = earlier.into_iter().flatten().next().filter(|_| provisioner.is_none()) {
        volume::named_by_unbound(trail, name, key, claim)?;
    }
    provisioning(trail, &unbound, claim, class)
}

fn awaits_scheduler(claim: &Claim, class: Option<&StorageClass>, events: &[&Event]) -> bool {
    let is_waiting = match events.iter().find(|it| it.is_warning).or(events.first()) {
        Some(event) => matches!(&*event.reason, "WaitForFirstConsumer" | "WaitForPodScheduled"),
        None => class.is_some_and(|class| class.waits_for_pod) && claim.volume.is_none(),
    };
    is_waiting && claim.selected_node.is_none()
}

fn for_provisioner_error(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Full | ErrorKind::Throttled => "The storage system is out of capacity or quota. Free or raise it.",
        ErrorKind::InUse | ErrorKind::Gone | ErrorKind::WrongPlace | ErrorKind::Unsupported => {
            "Compare the claim and its StorageClass with what the storage system has and offers."
        }
        kind => advice::for_controller_error(kind),
    }
}

/// Who would make a volume for a claim that names none.
fn provisioning<'a, T>(
    trail: &mut Trail<'a>,
    unbound: &str,
    claim: &Claim,
    class: Seen<'a, StorageClass>,
) -> Followed<T> {
    let create = "Give it a StorageClass that exists and provisions, or create a PersistentVolume that fits its class, \
                  size and modes.";
    let lack = match (&claim.terms.class, class) {
        (_, Seen::Hidden) => return Err(End::Root),
        (None, _) => "it has no StorageClass".into(),
        (Some(name), Seen::Missing) => format!("its StorageClass {name} is not found"),
        (Some(name), Seen::Found(StorageClass { provisioner: None, .. })) => {
            format!("its StorageClass {name} makes none")
        }
        (Some(_), Seen::Found(StorageClass { provisioner: Some(name), .. })) => {
            let message = format!("{unbound}, and provisioner {name} has neither made a volume nor reported an error");
            let next = "Check that a driver of exactly this name is installed, and read its provisioner's log.";
            trail.link(ClaimNotBound, message, next);
            driver::controller(trail, name, Role::Provisioner)?;
            return Err(End::Root);
        }
    };
    trail.root(ClaimNotBound, format!("{unbound}: no PersistentVolume fits it, and {lack}"), create)
}

/// What keeps a deleted claim: any pod that was placed with it, even a finished one.
pub fn deletion<'a>(trail: &mut Trail<'a>, key: &str, claim: &Claim) -> Followed {
    let Some(finalizers) = &claim.deleting else { return Ok(()) };
    let message = format!("claim {key}: is being deleted, held by {}", finalizers.join(", "));
    let users = trail.see(trail.snapshot.claim_users(key))?.into_iter().flatten();
    let mut users: Vec<_> = users.filter(|pod| pod.node.is_some()).collect();
    users.sort_by_key(|pod| pod.deleted.is_some());
    let Some(user) = users.first() else {
        if finalizers.iter().any(|it| it != PROTECTION) {
            let next = "See why the controller that owns this finalizer does not remove it. A snapshot or clone that \
                        is being made of the claim holds it too.";
            return trail.root(ClaimTerminating, message, next);
        }
        trail.link(ClaimTerminating, message + ", but no pod is seen to use it", driver::ASK_CONTROLLER_MANAGER);
        driver::controller_manager(trail)?;
        return Err(End::Root);
    };
    let state = if user.deleted.is_some() { "Terminating" } else { &user.phase };
    trail.link(
        ClaimTerminating,
        format!("{message}, and used by pod {} ({state})", resolve::keys(&users)),
        format!(
            "It goes with its last pod, finished ones included, and its disk may go with it. {KEEP_DATA} Then \
             delete the pods."
        ),
    );
    if user.deleted.is_some() {
        pod::termination(trail, user)?;
    }
    Err(End::Root)
}

//! The PersistentVolume or inline volume, and its CSIDriver and Secrets.

use super::advice::{CHECK_ATTACHER, command};
use crate::{
    model::names,
    plugin::{
        decide::{
            resolve,
            why::{case::Case, finding::*},
        },
        objects::{Attachment, Disk, PodSource, Secret, Volume},
        snapshot::visible,
    },
};

pub fn not_found(case: &Case) -> Outcome {
    let name = given(case.volume_name)?;
    when(case.snapshot.get::<Volume>(name)?.is_none())?;
    match case.subject {
        Some(attachment) => problem(
            format!("PersistentVolume {name}: not found, but VolumeAttachment {} names it", attachment.core.meta.name),
            format!(
                "Run {}. If the attacher cannot detach without it, create it again with the same name and handle.",
                command("detach", attachment)
            ),
        ),
        None => problem(
            format!("PersistentVolume {name}: not found"),
            "If the disk still exists, create a PersistentVolume of this name for it. Keep the claim.",
        ),
    }
}

pub fn bound_elsewhere(case: &Case) -> Outcome {
    let ((_, claim), (name, volume)) = (case.claim()?, case.volume()?);
    when(!resolve::is_bound_to(volume, claim))?;
    let other = volume.claim.as_ref().map_or("is empty".into(), |it| format!("is {} with UID {:?}", it.key, it.uid));
    problem(
        format!("PersistentVolume {name}: mismatch, as it is not bound to this claim: its claimRef {other}"),
        "Find out whose data it holds. If it is this claim's, set claimRef.uid to the claim's UID.",
    )
}

pub fn not_translatable(case: &Case) -> Outcome {
    if let Some(PodSource::Inline(Err(reason))) = case.pod_volume.map(|it| &it.source) {
        let message = format!("inline volume: cannot be translated to CSI: {reason}");
        return problem(message, "Correct the volume in the pod's template.");
    }
    let (name, volume) = case.volume()?;
    let reason = given(volume.core.spec.as_ref().err().filter(|_| volume.is_csi))?;
    problem(
        format!("PersistentVolume {name}: cannot be translated to CSI: {reason}"),
        "Set its reclaim policy to Retain, then replace it with a CSI PersistentVolume for the same disk.",
    )
}

pub fn resolved(case: &Case) -> Outcome {
    let spec = given(case.spec)?;
    let subject = case.volume_name.map_or("inline volume".into(), |name| format!("PersistentVolume {name}"));
    let migrated = if spec.profile.origin == crate::model::Origin::InTree { ", translated from in-tree" } else { "" };
    ok(format!("{subject}: handle {} of driver {}{migrated}", spec.handle, spec.profile.driver))
}

pub fn terminating(case: &Case) -> Outcome {
    let (name, Volume { core, claim, .. }) = case.volume()?;
    when(core.meta.deleting)?;
    let mut message = format!("PersistentVolume {name}: is being deleted, held by {}", core.meta.finalizers.join(", "));
    if case.pod.is_some() && matches!(case.awaits_attach(), Ok(true)) {
        return problem(
            message + ", so it will not be attached",
            "Leave its finalizers. To keep the data, set its reclaim policy to Retain, then give the disk a new \
             PersistentVolume and claim.",
        );
    }
    if case.node_name.is_some() {
        return note(message);
    }
    let holders = case.snapshot.all::<Attachment>()?.values().filter(|it| it.names(name));
    let holders: Vec<_> = holders.map(|it| format!("{} to node {}", it.core.meta.name, it.core.node)).collect();
    let has = |prefix: &str| core.meta.finalizers.iter().any(|it| it.starts_with(prefix));
    let next = if !holders.is_empty() {
        message += &format!("; VolumeAttachment {} still names it", holders.join(" and "));
        "Leave its finalizers. The attacher lets it go once it is detached everywhere.".into()
    } else if has(&names::finalizer("")) && !core.orphans().is_empty() {
        "Leave its finalizers. The attacher keeps it while it tries to detach an orphan, for an hour at most.".into()
    } else if has(&names::finalizer("")) {
        format!("No attachment names it, so the attacher should let it go. {CHECK_ATTACHER}")
    } else if let Some(claim) = claim.as_ref().filter(|_| has("kubernetes.io/pv-protection")) {
        format!(
            "It stays while it is bound to claim {}. To keep the data, set its reclaim policy to Retain.",
            claim.key
        )
    } else {
        "No attacher holds it. Ask the owner of that finalizer.".into()
    };
    problem(message, next)
}

/// Many releases of the kubelet mount a disk under only one of its names in a pod, and wait for the other.
pub fn listed_twice(case: &Case) -> Outcome {
    let ((pod, own), disk) = (given(case.pod.zip(case.pod_volume))?, given(case.disk.as_ref())?);
    when(!case.is_mounted())?;
    for other in pod.volumes.iter().take_while(|other| other.name != own.name) {
        if resolve::source(case.snapshot, pod, &other.source)?.is_some_and(|(spec, _)| Disk::of(spec) == *disk) {
            return problem(
                format!("the pod's volumes {} and {} have the same handle, {}", other.name, own.name, disk.handle),
                "The kubelet may wait for ever for one of them. List the volume once and mount it twice, or give each \
                 PersistentVolume its own volumeHandle.",
            );
        }
    }
    Err(Skip::NotApplicable)
}

pub fn attach_required_changed(case: &Case) -> Outcome {
    let driver = given(case.disk.as_ref().map(|disk| &disk.driver).or(case.subject.map(|it| &it.core.attacher)))?;
    when(!case.snapshot.driver(driver)?.attach_required)?;
    let attachment = given(case.attachment()?)?;
    problem(
        format!(
            "CSIDriver {driver}: attachRequired is false now, but VolumeAttachment {} was made while it was not",
            attachment.core.meta.name
        ),
        format!(
            "If the driver does attach, create its CSIDriver again with attachRequired: true. Otherwise the attachment \
             is a leftover, to remove once no pod uses it: {}",
            command("detach", attachment)
        ),
    )
}

pub fn needs_no_attachment(case: &Case) -> Outcome {
    if case.pod_volume.is_some_and(|it| it.source == PodSource::Other) {
        return ok("needs no CSI attachment".into());
    }
    if let Some(Disk { driver, .. }) = &case.disk {
        when(!case.snapshot.driver(driver)?.attach_required && !case.is_explained())?;
        return ok(format!("CSIDriver {driver}: attachRequired is false, so the volume needs no attachment"));
    }
    let (name, volume) = case.volume()?;
    when(!volume.is_csi)?;
    ok(format!("PersistentVolume {name}: not CSI, so it needs no CSI attachment"))
}

/// Without the right to look, the error of the attacher or the kubelet names the Secret.
pub fn secret_not_found(case: &Case) -> Outcome {
    let (profile, attachment) = (&given(case.spec)?.profile, case.attachment()?);
    let needed = match attachment {
        Some(attachment) if !attachment.is_usable() => [&profile.publish_secret, &None],
        None if matches!(case.awaits_attach(), Ok(true)) => [&profile.publish_secret, &None],
        _ if case.pod.is_some() && !case.is_mounted() => [&profile.node_stage_secret, &profile.node_publish_secret],
        _ => return Err(Skip::NotApplicable),
    };
    for secret in needed.into_iter().flatten() {
        if visible(case.snapshot.get::<Secret>(&secret.to_string()))?.is_some_and(|found| found.is_none()) {
            return problem(
                format!("Secret {secret}: not found"),
                "Create the missing secret. The next retry uses it.",
            );
        }
    }
    Err(Skip::NotApplicable)
}

//! The PersistentVolume: whose it is, what it needs, and what keeps it from going.

use super::{
    advice::{self, KEEP_DATA},
    attach, attacher,
    case::Case,
    claim, driver,
    finding::Reason::*,
    orphan,
    release::Demand,
    trail::{End, Followed, Seen, Trail},
};
use crate::{
    model::{Origin, SecretRef, Spec, Text, names},
    plugin::{
        decide::{
            errors::{ErrorKind, Reported},
            resolve,
        },
        links::Link,
        objects::{Attachment, Claim, Disk, Role, Secret, Volume},
        snapshot::visible,
    },
};

const RECREATE: &str = "If the disk still exists, create a PersistentVolume of this name for it. Keep the claim.";

/// The volume of a bound claim, unless it is hidden.
pub fn of_claim<'a>(trail: &mut Trail<'a>, name: &'a str, claim: &Claim) -> Followed<Option<&'a Volume>> {
    trail.own(name);
    let volume = match trail.get::<Volume>(name)? {
        Seen::Found(volume) => volume,
        Seen::Missing => return trail.root(VolumeNotFound, format!("PersistentVolume {name}: not found"), RECREATE),
        Seen::Hidden => return Ok(None),
    };
    if !resolve::is_bound_to(volume, claim) {
        let other =
            volume.claim.as_ref().map_or("is empty".into(), |it| format!("is {} with UID {:?}", it.key, it.uid));
        return trail.root(
            VolumeBoundElsewhere,
            format!("PersistentVolume {name}: mismatch, as it is not bound to this claim: its claimRef {other}"),
            format!(
                "Find out whose data it holds. {KEEP_DATA} If it is this claim's, set claimRef.uid to the claim's UID."
            ),
        );
    }
    source(trail, volume).map(|()| Some(volume))
}

pub fn source(trail: &mut Trail, Volume { core, is_csi, .. }: &Volume) -> Followed {
    let subject = format!("PersistentVolume {}", core.meta.name);
    match &core.spec {
        Ok(spec) => trail.ok(VolumeResolved, describe(&subject, spec)),
        Err(reason) if *is_csi => {
            let next = format!("{KEEP_DATA} Then replace it with a CSI PersistentVolume for the same disk.");
            return trail.root(
                VolumeNotTranslatable,
                format!("{subject}: cannot be translated to CSI: {reason}"),
                next,
            );
        }
        Err(_) => {}
    }
    Ok(())
}

pub fn describe(subject: &str, spec: &Spec) -> String {
    let in_tree = if spec.profile.origin == Origin::InTree { ", where it is migrated from in-tree" } else { "" };
    format!("{subject}: handle {} of driver {}{in_tree}", spec.handle, spec.profile.driver)
}

/// Why the volume that an unbound claim asks for is not given to it.
pub fn named_by_unbound(trail: &mut Trail, name: &str, key: &str, claim: &Claim) -> Followed {
    let subject = format!("PersistentVolume {name}");
    let Some(volume) = trail.snapshot.get::<Volume>(name)? else {
        return trail.root(VolumeNotFound, format!("{subject}: not found, but claim {key} asks for it"), RECREATE);
    };
    if volume.core.meta.deleting {
        return trail.root(
            VolumeTerminating,
            format!("{subject}: is being deleted, so claim {key} cannot have it"),
            replace(),
        );
    }
    let other = volume.claim.as_ref().filter(|it| *it.key != *key || !(it.uid.is_empty() || it.uid == claim.uid));
    if let Some(other) = other {
        let exists =
            visible(trail.snapshot.get::<Claim>(&other.key))?.map(|it| it.is_some_and(|it| it.uid == other.uid));
        let whose = if *other.key == *key { "an earlier claim" } else { "claim" };
        let next = match exists {
            Some(false) => format!(
                "Make sure that this claim may have its data. {KEEP_DATA} Then free it: kubectl patch pv {name} -p \
                 '{{\"spec\":{{\"claimRef\":null}}}}'"
            ),
            _ => "A PersistentVolume serves one claim. Use that claim, or give this one a volume of its own.".into(),
        };
        let message = format!("{subject}: is {}, and its claimRef still names {whose} {}", volume.phase, other.key);
        return trail.root(VolumeBoundElsewhere, message, next);
    }
    if let Some(mismatch) = claim.terms.unmet_by(&volume.terms) {
        let next = "Change the PersistentVolume, or create the unbound claim anew, so that the two agree.";
        return trail.root(ClaimNotBound, format!("{subject}: does not fit claim {key}, as {mismatch}"), next);
    }
    Ok(())
}

fn replace() -> String {
    format!("Leave its finalizers. {KEEP_DATA} Then give the disk a new PersistentVolume and claim.")
}

/// The volume as a subject of its own.
pub fn whole<'a>(trail: &mut Trail<'a>, volume: &'a Volume) -> Followed {
    if !volume.is_leaving() {
        return orphan::of_volume(trail, volume);
    }
    trail.aside(|trail| orphan::of_volume(trail, volume))?;
    deletion(trail, volume)?;
    Err(End::Root)
}

/// It stays for its claim, then for its attachments, and then until its disk is deleted.
fn deletion<'a>(trail: &mut Trail<'a>, volume: &'a Volume) -> Followed {
    let meta = &volume.core.meta;
    let message = match meta.deleting {
        true => format!("PersistentVolume {}: is being deleted, held by {}", meta.name, meta.finalizers.join(", ")),
        false => format!("PersistentVolume {}: is {}, and its disk is to be deleted", meta.name, volume.phase),
    };
    if let Some(reference) = &volume.claim
        && let Some(claim) = trail.get::<Claim>(&reference.key)?.found().filter(|it| it.uid == reference.uid)
    {
        let next = format!("It works on, and goes only with its claim. Its disk may then go too. {KEEP_DATA}");
        trail.link(VolumeTerminating, format!("{message}; it is still bound to claim {}", reference.key), next);
        return claim::deletion(trail, &reference.key, claim);
    }
    if let Some((name, attachment)) = trail.snapshot.linked::<Attachment>(Link::Volume(meta.name.clone()))?.next() {
        trail.link(
            VolumeTerminating,
            format!("{message}; VolumeAttachment {name} to node {} still names it", attachment.core.node),
            "Leave its finalizers. It goes once it is detached everywhere.",
        );
        let case = Case::of_attachment(trail, attachment)?;
        return attach::without_pod(trail, &case, Demand::Release);
    }

    let events = trail.see(trail.snapshot.events(&meta.name, &meta.uid.to_string()))?.unwrap_or_default();
    let failures = events.iter().filter(|it| &*it.reason == "VolumeFailedDelete").map(|it| &*it.message);
    if let Some(error) = Reported::most_telling(failures.chain(volume.failure.as_deref())) {
        let step = match error.kind {
            ErrorKind::Gone => "Only once the storage system shows that the disk is gone, remove the finalizer.",
            kind => advice::for_controller_error(kind),
        };
        trail.link(VolumeTerminating, format!("{message}; the deletion of its disk fails: {}", error.text), step);
        return if error.kind == ErrorKind::InUse { orphan::of_volume(trail, volume) } else { Ok(()) };
    }
    let name = volume.core.spec.as_ref().ok().map(|spec| &spec.profile.driver);
    let has = |part: &str| meta.finalizers.iter().any(|it| it.contains(part));
    if meta.deleting && has(&names::finalizer("")) {
        let next = "The attacher of that driver should let it go. Check that it runs, and read its log. If the driver \
                    is uninstalled for good, remove the finalizer.";
        trail.link(VolumeTerminating, message + "; no attachment names it", next);
        name.map_or(Ok(()), |name| attacher::is_working(trail, name, None))
    } else if !meta.deleting || has("provisioner") {
        let next = "The driver's provisioner has to delete the disk. Check that it runs, and read its log. Only once \
                    the storage system shows that the disk is gone, remove the provisioner's finalizer.";
        trail.link(VolumeTerminating, message, next);
        name.map_or(Ok(()), |name| driver::controller(trail, name, Role::Provisioner).map(drop))
    } else {
        trail.root(VolumeTerminating, message, "See why the controller that owns this finalizer does not remove it.")
    }
}

pub fn is_deleted(trail: &mut Trail, case: &Case) -> Followed {
    let Some(meta) = case.volume.map(|it| &it.core.meta).filter(|meta| meta.deleting) else { return Ok(()) };
    let message = format!("PersistentVolume {}: is being deleted, so it will not be attached again", meta.name);
    trail.root(VolumeTerminating, message, replace())
}

pub fn is_missing(trail: &mut Trail, case: &Case) -> Followed {
    let Some((core, name)) = case.attachment.and_then(|it| Some((&it.core, it.core.volume_name()?))) else {
        return Ok(());
    };
    if !trail.get::<Volume>(name)?.is_missing() {
        return Ok(());
    }
    let recreate = "create the PersistentVolume again, with the same name and handle.";
    let next = match core.meta.deleting {
        true => format!("The attacher needs it to know the disk, so {recreate}"),
        false => format!("Run {}. If the attacher cannot detach without it, {recreate}", case.command("detach")),
    };
    trail.root(
        VolumeNotFound,
        format!("PersistentVolume {name}: not found, but VolumeAttachment {} names it", core.meta.name),
        next,
    )
}

pub fn lacks_publish_secret(trail: &mut Trail, case: &Case) -> Followed {
    lacks_secret(trail, case.spec.and_then(|spec| spec.profile.publish_secret.as_deref()))
}

pub fn lacks_node_secret(trail: &mut Trail, case: &Case) -> Followed {
    lacks_secret(trail, case.spec.and_then(|spec| spec.profile.node_stage_secret.as_deref()))?;
    lacks_secret(trail, case.spec.and_then(|spec| spec.profile.node_publish_secret.as_deref()))
}

/// Few may read Secrets, so nothing is said if this one is hidden. The attacher's or the kubelet's error names it.
fn lacks_secret(trail: &mut Trail, secret: Option<&SecretRef>) -> Followed {
    let Some(secret) = secret else { return Ok(()) };
    if visible(trail.snapshot.exists::<Secret>(&secret.to_string()))? != Some(false) {
        return Ok(());
    }
    let next = "Create the missing secret, and its namespace if that is gone too. The next retry uses it.";
    trail.root(SecretNotFound, format!("Secret {secret}: not found"), next)
}

/// Many releases of the kubelet mount a disk under only one of its names in a pod, and wait for the other.
pub fn is_listed_twice(trail: &mut Trail, case: &Case) -> Followed {
    let (Some(pod), Some(disk)) = (case.pod, &case.disk) else { return Ok(()) };
    let mut names: Vec<&Text> = Vec::new();
    for volume in &pod.volumes {
        let source = resolve::source(trail.snapshot, pod, &volume.source)?;
        names.extend(source.filter(|(spec, _)| Disk::of(spec) == *disk).map(|_| &volume.name));
    }
    let [first, second, ..] = names[..] else { return Ok(()) };
    trail.root(
        VolumeListedTwice,
        format!("the pod's volumes {first} and {second} have the same handle, {}", disk.handle),
        "The kubelet may wait for ever for one of them. List the volume once and mount it twice, or give each \
         PersistentVolume its own volumeHandle.",
    )
}

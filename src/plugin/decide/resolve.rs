//! From a pod's volume to its disk, as Kubernetes' attach/detach controller goes, and from a disk back to its users.

use crate::{
    model::{Spec, Text, names},
    plugin::{
        facts::{Decided, Facts},
        objects::{Attachment, Claim, Disk, Node, Pod, PodSource, Volume},
    },
};

/// Beyond this many, one list of the objects is cheaper than reading each.
const MAX_SINGLE_READS: usize = 20;

pub enum ClaimFault<'a> {
    Missing,
    NotOwned,
    Unbound(&'a Claim),
}

/// The claim under `key` and the name of its volume, if `pod` may use it.
pub fn claim<'a>(
    facts: &'a Facts,
    pod: &Pod,
    key: &str,
    ephemeral: bool,
) -> Decided<Result<(&'a Claim, &'a Text), ClaimFault<'a>>> {
    Ok(match facts.get::<Claim>(key)? {
        None => Err(ClaimFault::Missing),
        Some(claim) if ephemeral && claim.controller.as_ref() != Some(&pod.uid) => Err(ClaimFault::NotOwned),
        Some(claim @ Claim { volume: Some(name), .. }) if &*claim.phase == "Bound" => Ok((claim, name)),
        Some(claim) => Err(ClaimFault::Unbound(claim)),
    })
}

pub fn is_bound_to(volume: &Volume, claim: &Claim) -> bool {
    volume.claim.as_ref().is_some_and(|reference| reference.uid == claim.uid)
}

/// The CSI volume behind one of `pod`'s sources, and its PersistentVolume unless it is inline.
pub fn source<'a>(
    facts: &'a Facts,
    pod: &Pod,
    source: &'a PodSource,
) -> Decided<Option<(&'a Spec, Option<&'a Volume>)>> {
    Ok(match source {
        PodSource::Other => None,
        PodSource::Inline(spec) => spec.as_ref().ok().map(|spec| (spec, None)),
        PodSource::Claim { key, ephemeral } => {
            let Ok((claim, name)) = claim(facts, pod, key, *ephemeral)? else { return Ok(None) };
            let volume = facts.get::<Volume>(name)?.filter(|volume| is_bound_to(volume, claim));
            volume.and_then(|volume| Some((volume.spec.as_ref().ok()?, Some(volume))))
        }
    })
}

/// The unfinished `pods` that use `disk`. Only claims that are `suspect` are followed, which spares reading the rest.
pub fn users<'a>(
    facts: &Facts,
    disk: &Disk,
    pods: impl IntoIterator<Item = &'a Pod>,
    suspect: &[&Text],
) -> Decided<Vec<&'a Pod>> {
    let mut users = Vec::new();
    for pod in pods.into_iter().filter(|pod| !pod.is_finished()) {
        for volume in &pod.volumes {
            let innocent = matches!(&volume.source, PodSource::Claim { key, .. } if !suspect.contains(&key));
            if !innocent && source(facts, pod, &volume.source)?.is_some_and(|(spec, _)| Disk::of(spec) == *disk) {
                users.push(pod);
                break;
            }
        }
    }
    Ok(users)
}

/// The unfinished `pods` that have `disk` inline, or a claim that names one of `volumes`. The binding may be broken:
/// a pod that runs keeps its disk whatever becomes of that.
pub fn possible_users<'a>(
    facts: &Facts,
    disk: Option<&Disk>,
    volumes: &[&str],
    pods: impl IntoIterator<Item = &'a Pod>,
) -> Decided<Vec<&'a Pod>> {
    let pods: Vec<_> = pods.into_iter().filter(|pod| !pod.is_finished()).collect();
    let sources = pods.iter().flat_map(|pod| &pod.volumes);
    if sources.filter(|it| matches!(it.source, PodSource::Claim { .. })).count() > MAX_SINGLE_READS {
        facts.all::<Claim>()?;
    }
    let mut users = Vec::new();
    for pod in pods {
        for volume in &pod.volumes {
            let uses = match &volume.source {
                PodSource::Other => false,
                PodSource::Inline(spec) => spec.as_ref().is_ok_and(|spec| Some(&Disk::of(spec)) == disk),
                PodSource::Claim { key, ephemeral } => match claim(facts, pod, key, *ephemeral)? {
                    Ok((claim, _)) | Err(ClaimFault::Unbound(claim)) => {
                        claim.volume.as_deref().is_some_and(|name| volumes.contains(&name))
                    }
                    Err(ClaimFault::Missing | ClaimFault::NotOwned) => false,
                },
            };
            if uses {
                users.push(pod);
                break;
            }
        }
    }
    Ok(users)
}

/// The attachments of `disk` to the nodes that are `chosen`, under any name and through any PersistentVolume.
pub fn attachments<'a>(facts: &'a Facts, disk: &Disk, chosen: impl Fn(&Text) -> bool) -> Decided<Vec<&'a Attachment>> {
    let (mut found, mut unclear) = (Vec::new(), Vec::new());
    for attachment @ Attachment { core, .. } in facts.all::<Attachment>()?.values() {
        if core.attacher != disk.driver || !chosen(&core.node) {
            continue;
        }
        match (core.own_handle(), core.volume_name()) {
            (Some(handle), _) => found.extend((*handle == disk.handle).then_some(attachment)),
            _ if names::is_hashed(&core.meta.name) => found.extend(core.name_fits(&disk.handle).then_some(attachment)),
            (None, name) => unclear.extend(name.map(|name| (attachment, name))),
        }
    }
    if unclear.len() > MAX_SINGLE_READS {
        facts.all::<Volume>()?;
    }
    for (attachment, name) in unclear {
        if facts.get::<Volume>(name)?.and_then(Volume::disk).as_ref() == Some(disk) {
            found.push(attachment);
        }
    }
    Ok(found)
}

/// Those, and the doubtful ones: they name one of `volumes`, but their hashed name does not fit and they have no record.
pub fn possible_attachments<'a>(
    facts: &'a Facts,
    disk: &Disk,
    volumes: &[&str],
    chosen: impl Fn(&Text) -> bool,
) -> Decided<Vec<&'a Attachment>> {
    let mut found = attachments(facts, disk, &chosen)?;
    found.extend(facts.all::<Attachment>()?.values().filter(|Attachment { core, .. }| {
        core.attacher == disk.driver
            && chosen(&core.node)
            && core.volume_name().is_some_and(|name| volumes.contains(&&**name))
            && core.own_handle().is_none()
            && !core.name_fits(&disk.handle)
    }));
    Ok(found)
}

/// The disk of `attachment`. If its PersistentVolume is gone or replaced, its node may still name it.
pub fn disk_of(Attachment { core, .. }: &Attachment, volume: Option<&Volume>, node: Option<&Node>) -> Option<Disk> {
    let of_volume = || volume?.spec.as_ref().ok().map(|spec| &spec.handle).filter(|handle| core.name_fits(handle));
    let of_node = || {
        let mut disks = node?.attached.iter().chain(&node?.in_use);
        disks.find(|disk| disk.attachment_name(&core.node) == *core.meta.name).map(|disk| &disk.handle)
    };
    let handle = core.own_handle().or_else(of_volume).or_else(of_node)?;
    Some(Disk { driver: core.attacher.clone(), handle: handle.clone() })
}

pub fn keys(pods: &[&Pod]) -> String {
    pods.iter().map(|pod| &*pod.key).collect::<Vec<_>>().join(", ")
}

//! From a pod's volume to its disk, as Kubernetes' attach/detach controller goes, and from a disk back to its users.

use std::collections::{BTreeMap, HashMap};

use super::age;
use crate::{
    model::{Origin, Source, Spec, Text, disk, in_tree, names},
    plugin::{
        objects::{Attachment, Claim, ClaimOwner, CsiNode, Disk, Lease, Node, Pod, PodSource, Volume},
        snapshot::{Decided, Snapshot},
    },
};

pub enum ClaimFault<'a> {
    Missing,
    NotOwned,
    Unbound(&'a Claim),
}

/// The claim under `key` and the name of its volume, if `pod` may use it.
pub fn claim<'a>(
    snapshot: &'a Snapshot,
    pod: &Pod,
    key: &str,
    owner: ClaimOwner,
) -> Decided<Result<(&'a Claim, &'a Text), ClaimFault<'a>>> {
    Ok(match snapshot.get::<Claim>(key)? {
        None => Err(ClaimFault::Missing),
        Some(claim) if owner == ClaimOwner::Pod && claim.controller.as_ref() != Some(&pod.uid) => {
            Err(ClaimFault::NotOwned)
        }
        Some(claim) => claim.bound_volume().map(|name| (claim, name)).ok_or(ClaimFault::Unbound(claim)),
    })
}

pub fn is_bound_to(volume: &Volume, claim: &Claim) -> bool {
    volume.claim.as_ref().is_some_and(|reference| reference.uid == claim.uid)
}

/// The PersistentVolume behind one of `pod`'s sources.
pub fn bound_volume<'a>(snapshot: &'a Snapshot, pod: &Pod, source: &PodSource) -> Decided<Option<&'a Volume>> {
    let PodSource::Claim { key, owner } = source else { return Ok(None) };
    let Ok((claim, name)) = claim(snapshot, pod, key, *owner)? else { return Ok(None) };
    Ok(snapshot.get::<Volume>(name)?.filter(|volume| is_bound_to(volume, claim)))
}

/// The disk of a CSI driver behind one of `pod`'s sources, and its PersistentVolume unless it is inline.
pub fn source<'a>(
    snapshot: &'a Snapshot,
    pod: &Pod,
    source: &'a PodSource,
) -> Decided<Option<(&'a Spec, Option<&'a Volume>)>> {
    let volume = bound_volume(snapshot, pod, source)?;
    let spec = match source {
        PodSource::Inline(spec) => spec.as_ref().ok(),
        _ => volume.and_then(|volume| volume.core.spec.as_ref().ok()),
    };
    match (spec, &pod.node) {
        (Some(spec), Some(node)) if !is_served_by_driver(snapshot, spec, node)? => Ok(None),
        _ => Ok(spec.map(|spec| (spec, volume))),
    }
}

/// The CSI driver that mounts one of `pod`'s sources.
pub fn driver_of<'a>(snapshot: &'a Snapshot, pod: &Pod, of: &'a PodSource) -> Decided<Option<&'a Text>> {
    match of {
        PodSource::Ephemeral(driver) => Ok(Some(driver)),
        _ => Ok(source(snapshot, pod, of)?.map(|(spec, _)| &spec.profile.driver)),
    }
}

/// Kubernetes keeps an in-tree volume to itself on a node whose CSINode does not list its plugin as migrated.
pub fn is_served_by_driver(snapshot: &Snapshot, Spec { profile, .. }: &Spec, node: &str) -> Decided<bool> {
    let Some(plugin) = in_tree::plugin_name(&profile.driver).filter(|_| profile.origin == Origin::InTree) else {
        return Ok(true);
    };
    Ok(snapshot.get::<CsiNode>(node)?.is_none_or(|it| it.migrated.iter().any(|name| name == plugin)))
}

/// A pod that has yet to get a disk.
pub struct Waiting<'a> {
    pub pod: &'a Pod,
    pub node: &'a Text,
    pub disk: Disk,
}

pub fn waiting_pods(snapshot: &Snapshot) -> Decided<Vec<Waiting<'_>>> {
    let mut waiting = Vec::new();
    for pod in snapshot.all::<Pod>()?.values().filter(|pod| pod.awaits_volumes()) {
        let Some(node) = &pod.node else { continue };
        for volume in &pod.volumes {
            let disk = source(snapshot, pod, &volume.source)?.map(|(spec, _)| Disk::of(spec));
            waiting.extend(disk.map(|disk| Waiting { pod, node, disk }));
        }
    }
    Ok(waiting)
}

/// The unfinished `pods` that have `disk` inline, or a claim that names one of `volumes`. The binding may be broken:
/// a pod that runs keeps its disk whatever becomes of that.
pub fn possible_users<'a>(
    snapshot: &Snapshot,
    disk: Option<&Disk>,
    volumes: &[&str],
    pods: impl IntoIterator<Item = &'a Pod>,
) -> Decided<Vec<&'a Pod>> {
    let mut users = Vec::new();
    for pod in pods.into_iter().filter(|pod| !pod.is_finished()) {
        for volume in &pod.volumes {
            let uses = match &volume.source {
                PodSource::Ephemeral(_) | PodSource::Other => false,
                PodSource::Inline(spec) => {
                    spec.as_ref().is_ok_and(|spec| disk.is_some_and(|disk| Disk::of(spec).is(disk)))
                }
                PodSource::Claim { key, owner } => match claim(snapshot, pod, key, *owner)? {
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
pub fn attachments<'a>(
    snapshot: &'a Snapshot,
    disk: &Disk,
    chosen: impl Fn(&Text) -> bool,
) -> Decided<Vec<&'a Attachment>> {
    let (mut found, mut unclear) = (Vec::new(), Vec::new());
    // One hash for each node, and not for each attachment.
    let mut expected = HashMap::new();
    for attachment @ Attachment { core, .. } in snapshot.all::<Attachment>()?.values() {
        if core.attacher != disk.driver || !chosen(&core.node) {
            continue;
        }
        match (core.own_handle(), core.volume_name()) {
            (Some(handle), _) => found.extend(disk::is_same(&disk.driver, handle, &disk.handle).then_some(attachment)),
            _ if names::is_hashed(&core.meta.name) => {
                let name = expected.entry(&core.node).or_insert_with(|| disk.attachment_name(&core.node));
                found.extend((*core.meta.name == **name).then_some(attachment));
            }
            (None, name) => unclear.extend(name.map(|name| (attachment, name))),
        }
    }
    for (attachment, name) in unclear {
        if snapshot.get::<Volume>(name)?.and_then(Volume::disk).is_some_and(|it| it.is(disk)) {
            found.push(attachment);
        }
    }
    Ok(found)
}

/// Those, and the doubtful ones: they name one of `volumes`, but have no record and a hashed name that does not fit.
pub fn possible_attachments<'a>(
    snapshot: &'a Snapshot,
    disk: &Disk,
    volumes: &[&str],
    chosen: impl Fn(&Text) -> bool,
) -> Decided<Vec<&'a Attachment>> {
    let mut found = attachments(snapshot, disk, &chosen)?;
    found.extend(snapshot.all::<Attachment>()?.values().filter(|Attachment { core, .. }| {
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
    let of_volume = || volume?.core.spec.as_ref().ok().map(|spec| &spec.handle).filter(|handle| core.name_fits(handle));
    let of_node = || {
        let mut disks = node?.attached.iter().chain(&node?.in_use);
        disks.find(|disk| disk.attachment_name(&core.node) == *core.meta.name).map(|disk| &disk.handle)
    };
    let handle = core.own_handle().or_else(of_volume).or_else(of_node)?;
    Some(Disk { driver: core.attacher.clone(), handle: handle.clone() })
}

/// What the driver calls the node's present machine.
pub fn node_id<'a>(snapshot: &'a Snapshot, node: &str, driver: &str) -> Decided<Option<&'a Text>> {
    Ok(snapshot.get::<CsiNode>(node)?.and_then(|it| it.registration(driver)).map(|it| &it.node_id))
}

pub fn keys(pods: &[&Pod]) -> String {
    const MAX_NAMED: usize = 3;
    let named = Vec::from_iter(pods.iter().take(MAX_NAMED).map(|pod| &*pod.key)).join(", ");
    if pods.len() > MAX_NAMED { format!("{named} and {} more", pods.len() - MAX_NAMED) } else { named }
}

/// The single-node disks that are attached to more than one node, each with a name to call it by.
pub fn multi_attached(snapshot: &Snapshot) -> Decided<BTreeMap<Disk, Text>> {
    let (volumes, nodes) = (snapshot.all::<Volume>()?, snapshot.all::<Node>()?);
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for attachment @ Attachment { core, .. } in snapshot.all::<Attachment>()?.values().filter(|it| it.core.attached) {
        let volume = core.volume_name().and_then(|name| volumes.get(name));
        let spec = match &core.source {
            Source::Inline(spec) => Some(spec),
            _ => volume.and_then(|it| it.core.spec.as_ref().ok()),
        };
        if let Some(disk) = disk_of(attachment, volume, nodes.get(&core.node)) {
            let is_single_node = spec.is_some_and(|it| !it.profile.access_modes.is_multi_node());
            let key = disk::DiskKey::of(&disk.driver, &disk.handle);
            by_key.entry(key).or_default().push((disk, core, is_single_node));
        }
    }
    let mut found = BTreeMap::new();
    for alike in by_key.values() {
        for (disk, single, _) in alike.iter().filter(|(.., is_single_node)| *is_single_node) {
            for (other, ..) in alike.iter().filter(|(other, core, _)| core.node != single.node && other.is(disk)) {
                let name = single.volume_name().unwrap_or(&disk.handle);
                found.extend([disk, other].map(|disk| (disk.clone(), name.clone())));
            }
        }
    }
    Ok(found)
}

/// The driver's Lease and its key. A driver that has moved leaves an old one in another namespace.
pub fn lease<'a>(snapshot: &'a Snapshot, driver: &str) -> Decided<Option<(&'a Text, &'a Lease)>> {
    Ok(snapshot.leases_named(&names::lease(driver))?.into_iter().max_by_key(|(_, lease)| lease.renewed))
}

pub enum Leader<'a> {
    Live(&'a Text),
    /// With the seconds since the last renewal.
    Expired(&'a Text, i64),
    Nobody,
}

impl<'a> Leader<'a> {
    /// A command that looks once has only this machine's clock to go by.
    pub fn of(lease: &'a Lease, now: i64) -> Self {
        match (&lease.holder, now.saturating_sub(lease.renewed)) {
            (None, _) => Self::Nobody,
            (Some(holder), silence) if silence > lease.duration => Self::Expired(holder, silence),
            (Some(holder), _) => Self::Live(holder),
        }
    }

    /// What shows that the Lease with this key has no live holder.
    pub fn vacancy(&self, key: &str) -> Option<String> {
        match self {
            Self::Live(_) => None,
            Self::Nobody => Some(format!("nobody holds Lease {key}")),
            Self::Expired(holder, silence) => {
                Some(format!("Lease {key} has expired; {holder} renewed it {} ago", age(*silence)))
            }
        }
    }
}

//! What `attach`, `detach`, `retry`, `forget` and `mount` may do.
//!
//! Volumes are compared by handle, since two PersistentVolumes can name one disk. An attachment that is being deleted
//! still holds its disk. What RBAC hides stops a guard, as any `?` on [`Snapshot`] does.

use super::resolve;
use crate::{
    model::{AccessModes, Meta, OrphanNotes, Spec, Text},
    plugin::{
        objects::{Attachment, CsiDriver, CsiNode, Disk, Node, Pod, Volume},
        snapshot::{Decided, Snapshot, Stop},
    },
};

#[derive(Debug)]
pub enum AttachStep {
    NotRequired(Text),
    Exists(Attachment),
    WaitOut(Attachment),
    Create(Disk),
}

pub fn attach(snapshot: &Snapshot, volume: &str, node: &Text) -> Decided<AttachStep> {
    let (found, spec) = csi_volume(snapshot, volume)?;
    let disk = Disk::of(spec);
    if let Some(own) = snapshot.get::<Attachment>(&disk.attachment_name(node))?.filter(|it| !it.core.meta.deleting) {
        return Ok(AttachStep::Exists(own.clone()));
    }
    match snapshot.driver(&disk.driver) {
        Ok(driver) if !driver.attach_required => return Ok(AttachStep::NotRequired(disk.driver)),
        // A needless attachment does no harm, so this is no guard.
        Ok(_) | Err(Stop::Forbidden(_)) => {}
        Err(stop) => return Err(stop),
    }
    if found.core.meta.deleting {
        return refuse(format!("PersistentVolume {volume} is being deleted"));
    }
    not_elsewhere(snapshot, volume, spec, node)?;
    let leaving = resolve::possible_attachments(snapshot, &disk, &[volume], |at| at == node)?
        .into_iter()
        .find(|it| it.core.meta.deleting);
    Ok(leaving.map_or(AttachStep::Create(disk), |it| AttachStep::WaitOut(it.clone())))
}

/// What `detach` does about a volume that is or may be in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InUse {
    Refuse,
    Ignore,
}

/// The attachments to delete.
pub fn detach(snapshot: &Snapshot, volume: &str, node: &Text, in_use: InUse) -> Decided<Vec<Attachment>> {
    let attachments = attachments(snapshot, volume, node)?;
    for attachment in attachments.iter().filter(|_| in_use == InUse::Refuse) {
        if let Some(reason) = use_of(snapshot, volume, attachment)? {
            return refuse(format!("{reason}; --force detaches it all the same, at the risk of its data"));
        }
    }
    Ok(attachments.into_iter().cloned().collect())
}

/// The attachments of a PersistentVolume's disk to `node`. Of one that is gone, those that bear its name.
pub fn attachments<'a>(snapshot: &'a Snapshot, volume: &str, node: &Text) -> Decided<Vec<&'a Attachment>> {
    if let Some(disk) = snapshot.get::<Volume>(volume)?.and_then(Volume::disk) {
        return resolve::possible_attachments(snapshot, &disk, &[volume], |at| at == node);
    }
    Ok(snapshot.all::<Attachment>()?.values().filter(|it| it.core.node == *node && it.names(volume)).collect())
}

/// The attachments of a PersistentVolume, which may be gone, that the attacher has yet to attach or detach.
pub fn retry(snapshot: &Snapshot, volume: &str, node: Option<&Text>) -> Decided<Vec<Attachment>> {
    let own: Vec<_> = snapshot.all::<Attachment>()?.values().filter(|it| it.names(volume)).collect();
    if own.is_empty() {
        csi_volume(snapshot, volume)?;
    }
    let is_pending = |it: &&Attachment| !it.is_usable() && !it.is_kept_by_others();
    Ok(own.into_iter().filter(is_pending).filter(|it| node.is_none_or(|node| it.core.node == *node)).cloned().collect())
}

/// The version of a PersistentVolume that has notes about `node`, and its notes without those.
pub fn forget(snapshot: &Snapshot, volume: &str, node: &Text) -> Decided<Option<(Meta, OrphanNotes)>> {
    let core = &csi_volume(snapshot, volume)?.0.core;
    let Some(notes) = core.notes.as_deref() else { return Ok(None) };
    let mut rest = notes.clone().map_err(|error| Stop::Impossible(format!("PersistentVolume {volume}: {error}")))?;
    rest.orphans.retain(|orphan| orphan.node != *node);
    Ok((rest.orphans.len() < core.orphans().len()).then(|| (core.meta.clone(), rest)))
}

#[derive(Debug)]
pub struct Mountable {
    pub driver: CsiDriver,
    pub mode: AccessModes,
    /// Absent if the driver needs none.
    pub attachment: Option<Attachment>,
}

/// `node_id` is what the driver on the socket calls the machine that it runs on.
pub fn mount(snapshot: &Snapshot, volume: &str, spec: &Spec, node: &Text, node_id: &str) -> Decided<Mountable> {
    let disk = Disk::of(spec);
    let Some(registration) = snapshot.get::<CsiNode>(node)?.and_then(|it| it.registration(&disk.driver)) else {
        return refuse(format!("the CSINode of node {node} does not list driver {}", disk.driver));
    };
    if *registration.node_id != *node_id {
        let expected = &registration.node_id;
        return refuse(format!(
            "this is not node {node}: its CSINode has the ID {expected}, and the socket's is {node_id}"
        ));
    }
    if resolve::possible_attachments(snapshot, &disk, &[volume], |at| at == node)?
        .iter()
        .any(|it| it.core.meta.deleting)
    {
        return refuse(format!("the attachment of volume {volume} to node {node} is being deleted"));
    }
    // The publish context of a doubtful one may lead to another disk.
    let attachments = resolve::attachments(snapshot, &disk, |at| at == node)?;
    let (attachment, driver) = (attachments.into_iter().find(|it| it.is_usable()), snapshot.driver(&disk.driver)?);
    if attachment.is_none() && driver.attach_required {
        return refuse(format!(
            "volume {volume} is not attached to node {node}; run `kubectl attachments attach {volume} --node {node}`"
        ));
    }
    if snapshot.get::<Node>(node)?.is_some_and(|it| it.uses(&disk)) {
        return refuse(in_use(volume, node));
    }
    not_elsewhere(snapshot, volume, spec, node)?;
    Ok(Mountable { driver, mode: csi_volume(snapshot, volume)?.0.mount_mode, attachment: attachment.cloned() })
}

pub fn csi_volume<'a>(snapshot: &'a Snapshot, name: &str) -> Decided<(&'a Volume, &'a Spec)> {
    let impossible = |what: &str| Stop::Impossible(format!("PersistentVolume {name} {what}"));
    let volume = snapshot.get::<Volume>(name)?.ok_or_else(|| impossible("is not found"))?;
    Ok((volume, volume.core.spec.as_ref().map_err(|reason| impossible(&format!("is of no use to CSI: {reason}")))?))
}

/// Why `attachment` must stay, if it must.
fn use_of(snapshot: &Snapshot, volume: &str, attachment: &Attachment) -> Decided<Option<String>> {
    let node = &attachment.core.node;
    if let Some(mark) = attachment.core.mark.as_deref() {
        return Ok(Some(mark.clone().map_or_else(
            |unreadable| format!("volume {volume} may be mounted by hand on node {node}: {unreadable}"),
            |mark| {
                let targets = Vec::from_iter(mark.targets).join(", ");
                format!("volume {volume} is mounted by hand at {targets} on node {node}, so unmount it first")
            },
        )));
    }
    let (status, pods) = (snapshot.get::<Node>(node)?, snapshot.pods_on(node, None)?);
    let named = attachment.core.volume_name().map(|name| snapshot.get(name)).transpose()?.flatten();
    let disk = resolve::disk_of(attachment, named, status).or_else(|| named?.disk());
    let mut volumes = names(&disk.as_ref().map(|disk| aliases(snapshot, disk)).transpose()?.unwrap_or_default());
    // Claims still name a PersistentVolume that is gone.
    volumes.extend(attachment.core.volume_name().map(|name| &**name));
    let users = resolve::possible_users(snapshot, disk.as_ref(), &volumes, pods)?;
    if !users.is_empty() {
        return Ok(Some(format!("volume {volume} is used by pod {} on node {node}", resolve::keys(&users))));
    }
    let Some(status) = status else {
        return Ok(Some(format!(
            "node {node} is not found, so it is unknown whether its machine still has volume {volume} mounted"
        )));
    };
    Ok(disk.is_some_and(|disk| status.uses(&disk)).then(|| in_use(volume, node)))
}

/// Refuses a single-node volume that another node holds, or that a pod on another node uses.
fn not_elsewhere(snapshot: &Snapshot, volume: &str, spec: &Spec, node: &Text) -> Decided<()> {
    let disk = Disk::of(spec);
    let aliases = aliases(snapshot, &disk)?;
    if aliases.iter().flat_map(|it| &it.core.spec).chain([spec]).all(|it| it.profile.access_modes.is_multi_node()) {
        return Ok(());
    }
    let volumes = names(&aliases);
    let single = |but: String| refuse(format!("volume {volume} can be on one node only, and {but}"));
    if let Some(Attachment { core, .. }) =
        resolve::possible_attachments(snapshot, &disk, &volumes, |at| at != node)?.first()
    {
        let leaving = if core.meta.deleting { " until its detach ends" } else { "" };
        return single(format!("node {} holds it{leaving}", core.node));
    }
    let elsewhere = snapshot.all::<Pod>()?.values().filter(|pod| pod.node.as_ref().is_some_and(|at| at != node));
    match resolve::possible_users(snapshot, Some(&disk), &volumes, elsewhere)?.first() {
        Some(Pod { key, node: Some(other), .. }) => single(format!("pod {key} on node {other} uses it")),
        _ => Ok(()),
    }
}

/// The PersistentVolumes that name `disk`.
fn aliases<'a>(snapshot: &'a Snapshot, disk: &Disk) -> Decided<Vec<&'a Volume>> {
    Ok(snapshot.all::<Volume>()?.values().filter(|volume| volume.disk().is_some_and(|it| it.is(disk))).collect())
}

fn names<'a>(volumes: &[&'a Volume]) -> Vec<&'a str> {
    volumes.iter().map(|volume| &*volume.core.meta.name).collect()
}

fn in_use(volume: &str, node: &str) -> String {
    format!("node {node} reports volume {volume} in use")
}

fn refuse<T>(reason: String) -> Decided<T> {
    Err(Stop::Refused(reason))
}

#[cfg(test)]
mod tests;

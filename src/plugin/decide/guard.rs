//! What `attach`, `detach` and `mount` may do.
//!
//! Volumes are compared by handle, since two PersistentVolumes can name one disk. An attachment that is being deleted
//! still holds its disk. What RBAC hides stops a guard, as any `?` on [`Facts`] does.

use super::resolve;
use crate::{
    model::{AccessModes, Spec, Text},
    plugin::{
        facts::{Decided, Facts, Stop},
        objects::{Attachment, CsiDriver, CsiNode, Disk, Node, Pod, Volume},
    },
};

#[derive(Debug)]
pub enum AttachStep {
    NotRequired(Text),
    Exists(Attachment),
    WaitOut(Attachment),
    Create(Disk),
}

pub fn attach(facts: &Facts, volume: &str, node: &Text) -> Decided<AttachStep> {
    let (found, spec) = csi_volume(facts, volume)?;
    let disk = Disk::of(spec);
    if let Some(own) = facts.get::<Attachment>(&disk.attachment_name(node))?.filter(|it| !it.core.meta.deleting) {
        return Ok(AttachStep::Exists(own.clone()));
    }
    match facts.driver(&disk.driver) {
        Ok(driver) if !driver.attach_required => return Ok(AttachStep::NotRequired(disk.driver)),
        // A needless attachment does no harm, so this is no guard.
        Ok(_) | Err(Stop::Hidden(_)) => {}
        Err(stop) => return Err(stop),
    }
    if found.deleting {
        return refuse(format!("PersistentVolume {volume} is being deleted"));
    }
    not_elsewhere(facts, volume, spec, node)?;
    let leaving = resolve::possible_attachments(facts, &disk, &[volume], |at| at == node)?
        .into_iter()
        .find(|it| it.core.meta.deleting);
    Ok(leaving.map_or(AttachStep::Create(disk), |it| AttachStep::WaitOut(it.clone())))
}

/// The attachments to delete.
pub fn detach(facts: &Facts, volume: &str, node: &Text, force: bool) -> Decided<Vec<Attachment>> {
    let attachments = attachments(facts, volume, node)?;
    for attachment in attachments.iter().filter(|_| !force) {
        if let Some(reason) = use_of(facts, volume, attachment)? {
            return refuse(format!("{reason}; --force detaches it all the same, at the risk of its data"));
        }
    }
    Ok(attachments.into_iter().cloned().collect())
}

/// The attachments of a PersistentVolume's disk to `node`. Of one that is gone, those that bear its name.
pub fn attachments<'a>(facts: &'a Facts, volume: &str, node: &Text) -> Decided<Vec<&'a Attachment>> {
    if let Some(disk) = facts.get::<Volume>(volume)?.and_then(Volume::disk) {
        return resolve::possible_attachments(facts, &disk, &[volume], |at| at == node);
    }
    let names_it =
        |it: &&Attachment| it.core.node == *node && it.core.volume_name().is_some_and(|name| **name == *volume);
    Ok(facts.all::<Attachment>()?.values().filter(names_it).collect())
}

#[derive(Debug)]
pub struct Mountable {
    pub driver: CsiDriver,
    pub mode: AccessModes,
    /// Absent if the driver needs none.
    pub attachment: Option<Attachment>,
}

/// `node_id` is what the driver on the socket calls the machine that it runs on.
pub fn mount(facts: &Facts, volume: &str, spec: &Spec, node: &Text, node_id: &str) -> Decided<Mountable> {
    let disk = Disk::of(spec);
    let Some(registration) = facts.get::<CsiNode>(node)?.and_then(|it| it.registration(&disk.driver)) else {
        return refuse(format!("the CSINode of node {node} does not list driver {}", disk.driver));
    };
    if *registration.node_id != *node_id {
        let expected = &registration.node_id;
        return refuse(format!(
            "this is not node {node}: its CSINode has the ID {expected}, and the socket's is {node_id}"
        ));
    }
    if resolve::possible_attachments(facts, &disk, &[volume], |at| at == node)?.iter().any(|it| it.core.meta.deleting) {
        return refuse(format!("the attachment of volume {volume} to node {node} is being deleted"));
    }
    // The publish context of a doubtful one may lead to another disk.
    let attachments = resolve::attachments(facts, &disk, |at| at == node)?;
    let (attachment, driver) = (attachments.into_iter().find(|it| it.is_usable()), facts.driver(&disk.driver)?);
    if attachment.is_none() && driver.attach_required {
        return refuse(format!(
            "volume {volume} is not attached to node {node}; run `kubectl attachments attach {volume} --node {node}`"
        ));
    }
    if facts.get::<Node>(node)?.is_some_and(|it| it.in_use.contains(&disk)) {
        return refuse(in_use(volume, node));
    }
    not_elsewhere(facts, volume, spec, node)?;
    Ok(Mountable { driver, mode: csi_volume(facts, volume)?.0.mount_mode, attachment: attachment.cloned() })
}

pub fn csi_volume<'a>(facts: &'a Facts, name: &str) -> Decided<(&'a Volume, &'a Spec)> {
    let impossible = |what: &str| Stop::Impossible(format!("PersistentVolume {name} {what}"));
    let volume = facts.get::<Volume>(name)?.ok_or_else(|| impossible("is not found"))?;
    Ok((volume, volume.spec.as_ref().map_err(|reason| impossible(&format!("is of no use to CSI: {reason}")))?))
}

/// Why `attachment` must stay, if it must.
fn use_of(facts: &Facts, volume: &str, attachment: &Attachment) -> Decided<Option<String>> {
    let node = &attachment.core.node;
    if let Some(mark) = &attachment.mark {
        return Ok(Some(mark.clone().map_or_else(
            |unreadable| format!("volume {volume} may be mounted by hand on node {node}: {unreadable}"),
            |mark| {
                let targets = Vec::from_iter(mark.targets).join(", ");
                format!("volume {volume} is mounted by hand at {targets} on node {node}, so unmount it first")
            },
        )));
    }
    let (status, pods) = (facts.get::<Node>(node)?, facts.pods_on(node, None)?);
    let named = attachment.core.volume_name().map(|name| facts.get(name)).transpose()?.flatten();
    let disk = resolve::disk_of(attachment, named, status).or_else(|| named?.disk());
    let mut volumes = names(&disk.as_ref().map(|disk| aliases(facts, disk)).transpose()?.unwrap_or_default());
    // Claims still name a PersistentVolume that is gone.
    volumes.extend(attachment.core.volume_name().map(|name| &**name));
    let users = resolve::possible_users(facts, disk.as_ref(), &volumes, pods)?;
    if !users.is_empty() {
        return Ok(Some(format!("volume {volume} is used by pod {} on node {node}", resolve::keys(&users))));
    }
    Ok(status.zip(disk).is_some_and(|(it, disk)| it.in_use.contains(&disk)).then(|| in_use(volume, node)))
}

/// Refuses a single-node volume that another node holds, or that a pod on another node uses.
fn not_elsewhere(facts: &Facts, volume: &str, spec: &Spec, node: &Text) -> Decided<()> {
    let disk = Disk::of(spec);
    let aliases = aliases(facts, &disk)?;
    if aliases.iter().flat_map(|it| &it.spec).chain([spec]).all(|it| it.profile.access_modes.is_multi_node()) {
        return Ok(());
    }
    let volumes = names(&aliases);
    let single = |but: String| refuse(format!("volume {volume} can be on one node only, and {but}"));
    if let Some(Attachment { core, .. }) =
        resolve::possible_attachments(facts, &disk, &volumes, |at| at != node)?.first()
    {
        let leaving = if core.meta.deleting { " until its detach ends" } else { "" };
        return single(format!("node {} holds it{leaving}", core.node));
    }
    let elsewhere = facts.all::<Pod>()?.values().filter(|pod| pod.node.as_ref().is_some_and(|at| at != node));
    match resolve::possible_users(facts, Some(&disk), &volumes, elsewhere)?.first() {
        Some(Pod { key, node: Some(other), .. }) => single(format!("pod {key} on node {other} uses it")),
        _ => Ok(()),
    }
}

/// The PersistentVolumes that name `disk`.
fn aliases<'a>(facts: &'a Facts, disk: &Disk) -> Decided<Vec<&'a Volume>> {
    Ok(facts.all::<Volume>()?.values().filter(|volume| volume.disk().as_ref() == Some(disk)).collect())
}

fn names<'a>(volumes: &[&'a Volume]) -> Vec<&'a str> {
    volumes.iter().map(|volume| &*volume.name).collect()
}

fn in_use(volume: &str, node: &str) -> String {
    format!("node {node} reports volume {volume} in use")
}

fn refuse<T>(reason: String) -> Decided<T> {
    Err(Stop::Refused(reason))
}

#[cfg(test)]
mod tests;

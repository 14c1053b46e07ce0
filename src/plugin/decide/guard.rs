//! What `attach`, `detach`, `wait`, `retry`, `forget` and `mount` may do.
//!
//! Volumes are compared by handle, since two PersistentVolumes can name one disk. An attachment that is being deleted
//! still holds its disk, and so does an orphan. What RBAC hides stops a guard, as any `?` on [`Snapshot`] does.

pub mod detach;

use std::collections::HashSet;

use super::{
    resolve,
    whereabouts::{self, Aliases},
};
use crate::{
    model::{AccessModes, Meta, OrphanNotes, Spec, Text},
    plugin::{
        links::Link,
        objects::{Attachment, CsiDriver, Disk, Node, Pod, Volume},
        snapshot::{Decided, Snapshot, Stop, visible},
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

/// The attachments of a PersistentVolume's disk to `node`. Of one that is gone, those that bear its name.
pub fn attachments<'a>(snapshot: &'a Snapshot, volume: &str, node: &Text) -> Decided<Vec<&'a Attachment>> {
    if let Some(disk) = snapshot.get::<Volume>(volume)?.and_then(Volume::disk) {
        return resolve::possible_attachments(snapshot, &disk, &[volume], |at| at == node);
    }
    Ok(snapshot.all::<Attachment>()?.values().filter(|it| it.core.node == *node && it.names(volume)).collect())
}

/// What, apart from attachments, shows that `node` may still have a disk: that of `volume`, or else any.
pub fn leftovers(snapshot: &Snapshot, volume: Option<&str>, node: &Text) -> Decided<Vec<String>> {
    let (mut found, status) = (Vec::new(), snapshot.get::<Node>(node)?.filter(|it| !it.is_shut_down()));
    let mut in_use = Vec::from_iter(status.iter().flat_map(|it| &it.in_use));
    let orphans = match volume {
        None => whereabouts::orphans_on(snapshot, node)?,
        Some(volume) => {
            let Some(disk) = snapshot.get::<Volume>(volume)?.and_then(Volume::disk) else { return Ok(found) };
            let aliases = Aliases::of(snapshot, &disk)?;
            in_use.retain(|it| it.is(&disk));
            found.extend(aliases.unknown_orphans());
            aliases.orphans().filter(|it| it.note.node == *node).collect()
        }
    };
    found.extend(orphans.iter().map(ToString::to_string));
    found.extend(in_use.iter().map(|disk| format!("node {node} reports disk {} in use", disk.handle)));
    Ok(found)
}

/// Which attachments `retry` is about. What is not given does not narrow the choice.
pub struct Choice<'a> {
    pub volume: Option<&'a Text>,
    pub node: Option<&'a Text>,
    pub driver: Option<&'a str>,
}

/// The attachments that the attacher has yet to attach or detach, and those that may be attached on paper only: their
/// volume is named, or a pod still waits for it.
pub fn retry(snapshot: &Snapshot, &Choice { volume, node, driver }: &Choice) -> Decided<Vec<Attachment>> {
    let mut chosen: Vec<&Attachment> = match volume {
        Some(volume) => snapshot.linked(Link::Volume(volume.clone()))?.map(|(_, it)| it).collect(),
        None => snapshot.all()?.values().collect(),
    };
    if let Some(volume) = volume.filter(|_| chosen.is_empty()) {
        csi_volume(snapshot, volume)?;
    }
    chosen.retain(|it| node.is_none_or(|node| it.core.node == *node));
    chosen.retain(|it| driver.is_none_or(|driver| *it.core.attacher == *driver) && !it.is_kept_by_others());
    if volume.is_none() {
        let waiting = visible(resolve::waiting_pods(snapshot))?.unwrap_or_default();
        let awaited: HashSet<_> = waiting.iter().map(|it| it.disk.attachment_name(it.node)).collect();
        chosen.retain(|it| !it.is_usable() || awaited.contains(&*it.core.meta.name));
    }
    Ok(chosen.into_iter().cloned().collect())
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
    let Some(expected) = resolve::node_id(snapshot, node, &disk.driver)? else {
        return refuse(format!("the CSINode of node {node} does not list driver {}", disk.driver));
    };
    if **expected != *node_id {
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

/// Refuses a single-node volume that another machine has, may have, or is wanted by.
fn not_elsewhere(snapshot: &Snapshot, volume: &str, spec: &Spec, node: &Text) -> Decided<()> {
    let disk = Disk::of(spec);
    let aliases = Aliases::of(snapshot, &disk)?;
    if spec.profile.access_modes.is_multi_node() && !aliases.is_single_node() {
        return Ok(());
    }
    let volumes = aliases.names();
    let single = |but: String| refuse(format!("volume {volume} can be on one node only, and {but}"));
    if let Some(Attachment { core, .. }) =
        resolve::possible_attachments(snapshot, &disk, &volumes, |at| at != node)?.first()
    {
        let leaving = if core.meta.deleting { " until its detach ends" } else { "" };
        return single(format!("node {} holds it{leaving}", core.node));
    }
    for orphan in aliases.orphans() {
        if orphan.note.node != *node || orphan.successor(snapshot)?.is_some() {
            return single(orphan.to_string());
        }
    }
    if let Some(doubt) = aliases.unknown_orphans() {
        return single(doubt);
    }
    let elsewhere = snapshot.all::<Pod>()?.values().filter(|pod| pod.node.as_ref().is_some_and(|at| at != node));
    if let Some(Pod { key, node: Some(other), .. }) =
        resolve::possible_users(snapshot, Some(&disk), &volumes, elsewhere)?.first()
    {
        return single(format!("pod {key} on node {other} uses it"));
    }
    match whereabouts::nodes_using(snapshot, &disk)?.into_iter().find(|other| *other != node) {
        Some(other) => single(format!("node {other} reports it in use")),
        None => Ok(()),
    }
}

fn in_use(volume: &str, node: &str) -> String {
    format!("node {node} reports volume {volume} in use")
}

fn refuse<T>(reason: String) -> Decided<T> {
    Err(Stop::Refused(reason))
}

#[cfg(test)]
mod tests;

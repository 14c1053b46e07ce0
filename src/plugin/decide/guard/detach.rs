//! What `detach` deletes, what it risks by that, and what even `--force` does not do.

use super::{attachments, in_use, refuse};
use crate::{
    model::{Mark, Orphan, Text, Unreadable},
    plugin::{
        decide::{
            resolve,
            whereabouts::{self, Aliases, NotedOrphan},
        },
        objects::{Attachment, Disk, Node, Volume},
        snapshot::{Decided, Snapshot, Stop, visible},
    },
};

#[derive(Default)]
pub struct Plan {
    pub attachments: Vec<Attachment>,
    /// Only if there are no attachments.
    pub orphan: Option<OrphanToEnd>,
    /// What `--force` overrides.
    pub risks: Vec<String>,
    /// The orphans on other machines of the node's name, which stay.
    pub left: Vec<String>,
}

pub struct OrphanToEnd {
    pub disk: Disk,
    pub volume: Text,
    pub note: Orphan,
}

pub fn plan(snapshot: &Snapshot, volume: &str, node: &Text, force: bool) -> Decided<Plan> {
    let attachments = attachments(snapshot, volume, node)?;
    let disk = snapshot.get::<Volume>(volume)?.and_then(Volume::disk);
    let aliases = disk.as_ref().map(|disk| Aliases::of(snapshot, disk)).transpose()?;
    let mut orphans: Vec<_> = aliases.iter().flat_map(Aliases::orphans).filter(|it| it.note.node == *node).collect();
    let mut plan = Plan::default();

    for attachment in attachments {
        plan.risks.extend(attachment.core.mark.as_deref().map(|mark| mounted_by_hand(volume, node, mark)));
        plan.risks.extend(or_unknown(uses_of_attachment(snapshot, volume, attachment))?);
        orphans.retain(|orphan| attachment.core.node_id.as_ref() != Some(&orphan.note.node_id));
        plan.attachments.push(attachment.clone());
    }
    if let Some(disk) = disk.filter(|_| plan.attachments.is_empty() && !orphans.is_empty()) {
        let current = resolve::node_id(snapshot, node, &disk.driver)?;
        let orphan = orphans.remove(orphans.iter().position(|it| Some(&it.note.node_id) == current).unwrap_or(0));
        if let Some(obstacle) = obstacle_to_ending(snapshot, &disk, orphan)? {
            return refuse(format!("{orphan}, and {obstacle}. {}", orphan.by_hand()));
        }
        plan.risks.push(format!("{orphan}, and nothing shows whether that machine has it mounted"));
        plan.risks.extend(or_unknown(uses(snapshot, volume, Some(&disk), None, node))?);
        plan.orphan = Some(OrphanToEnd { disk, volume: orphan.volume_name().clone(), note: orphan.note.clone() });
    }
    plan.left = orphans.iter().map(ToString::to_string).collect();

    match plan.risks.first() {
        Some(risk) if !force => refuse(format!("{risk}; --force detaches it all the same, at the risk of its data")),
        _ => Ok(plan),
    }
}

/// Why the driver must not be asked to end this orphan, if it must not.
pub fn obstacle_to_ending(snapshot: &Snapshot, disk: &Disk, orphan: NotedOrphan) -> Decided<Option<String>> {
    if let Some(id) = orphan.successor(snapshot)? {
        return Ok(Some(format!("the node now has the ID {id}, so the driver would be asked about another machine")));
    }
    let aliases = Aliases::of(snapshot, disk)?;
    if !aliases.is_single_node() {
        return Ok(None);
    }
    // Some drivers ignore the node ID, and detach the disk from wherever it is.
    let endangered = |other: &Text| Ok(Some(format!("the driver might take the disk from node {other}, which has it")));
    let (volumes, own) = (aliases.names(), &orphan.note.node);
    let others = resolve::possible_attachments(snapshot, disk, &volumes, |at| at != own)?;
    if let Some(other) = others.iter().find(|it| it.core.attached) {
        return endangered(&other.core.node);
    }
    for other in whereabouts::nodes_using(snapshot, disk)?.into_iter().filter(|other| *other != own) {
        // A pod that waits for the disk is the usual reason to end an orphan, and its node reports the disk too.
        let users = resolve::possible_users(snapshot, Some(disk), &volumes, snapshot.pods_on(other, None)?)?;
        if users.is_empty() || !users.iter().all(|pod| pod.awaits_volumes()) {
            return endangered(other);
        }
    }
    Ok(None)
}

fn mounted_by_hand(volume: &str, node: &str, mark: &Result<Mark, Unreadable>) -> String {
    match mark {
        Err(unreadable) => format!("volume {volume} may be mounted by hand on node {node}: {unreadable}"),
        Ok(Mark { targets }) => {
            let targets = Vec::from_iter(targets.iter().map(String::as_str)).join(", ");
            format!("volume {volume} is mounted by hand at {targets} on node {node}, so unmount it first")
        }
    }
}

/// What RBAC hides is a risk like any other.
fn or_unknown(risks: Decided<Vec<String>>) -> Decided<Vec<String>> {
    match risks {
        Err(Stop::Forbidden(query)) => Ok(vec![format!("its use is unknown, as you are forbidden to {query}")]),
        risks => risks,
    }
}

fn uses_of_attachment(snapshot: &Snapshot, volume: &str, attachment: &Attachment) -> Decided<Vec<String>> {
    let (node, name) = (&attachment.core.node, attachment.core.volume_name());
    let named = name.map(|name| snapshot.get(name)).transpose()?.flatten();
    let status = visible(snapshot.get::<Node>(node))?.flatten();
    let disk = resolve::disk_of(attachment, named, status).or_else(|| named?.disk());
    uses(snapshot, volume, disk.as_ref(), name, node)
}

/// The signs that `node` uses the disk. Claims still give the name of a PersistentVolume that is gone, `named`.
fn uses(
    snapshot: &Snapshot,
    volume: &str,
    disk: Option<&Disk>,
    named: Option<&Text>,
    node: &Text,
) -> Decided<Vec<String>> {
    let status = snapshot.get::<Node>(node)?;
    let mut volumes =
        disk.map(|disk| Aliases::of(snapshot, disk)).transpose()?.map(|it| it.names()).unwrap_or_default();
    volumes.extend(named.map(|name| &**name));
    let users = resolve::possible_users(snapshot, disk, &volumes, snapshot.pods_on(node, None)?)?;

    let mut signs = Vec::new();
    if !users.is_empty() {
        signs.push(format!("volume {volume} is used by pod {} on node {node}", resolve::keys(&users)));
    }
    match status {
        None => signs.push(format!(
            "node {node} is not found, so it is unknown whether its machine still has volume {volume} mounted"
        )),
        Some(status) => signs.extend(disk.filter(|disk| status.uses(disk)).map(|_| in_use(volume, node))),
    }
    Ok(signs)
}

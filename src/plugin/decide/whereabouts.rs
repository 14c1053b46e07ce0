//! Where a disk may be although no attachment says so: its orphans, and the nodes that report it in use.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::resolve;
use crate::{
    model::{Orphan, Text, names::ORPHANS_ANNOTATION},
    plugin::{
        links::Link,
        objects::{Disk, Node, Volume},
        snapshot::{Decided, Snapshot},
    },
};

/// The PersistentVolumes that name one disk. An orphan is noted on only one of them.
pub struct Aliases<'a>(pub Vec<&'a Volume>);

impl<'a> Aliases<'a> {
    pub fn of(snapshot: &'a Snapshot, disk: &Disk) -> Decided<Self> {
        let alike = snapshot.linked::<Volume>(Link::Disk(disk.key()))?.map(|(_, volume)| volume);
        Ok(Self(alike.filter(|volume| volume.disk().is_some_and(|it| it.is(disk))).collect()))
    }

    pub fn names(&self) -> Vec<&'a str> {
        self.0.iter().map(|volume| &*volume.core.meta.name).collect()
    }

    pub fn is_single_node(&self) -> bool {
        self.0.iter().flat_map(|it| &it.core.spec).any(|spec| !spec.profile.access_modes.is_multi_node())
    }

    pub fn orphans(&self) -> impl Iterator<Item = NotedOrphan<'a>> {
        self.0.iter().copied().flat_map(NotedOrphan::all)
    }

    /// Why there may be more orphans than that, on any node.
    pub fn unknown_orphans(&self) -> Option<String> {
        self.0.iter().find_map(|Volume { core, .. }| {
            let subject = format!("PersistentVolume {}", core.meta.name);
            match core.notes.as_deref()? {
                Err(unreadable) => Some(format!("{subject} may have orphans, but {unreadable}")),
                Ok(notes) => {
                    notes.truncated.then(|| format!("{subject} had more orphans than fit {ORPHANS_ANNOTATION}"))
                }
            }
        })
    }
}

#[derive(Clone, Copy)]
pub struct NotedOrphan<'a> {
    pub volume: &'a Volume,
    pub note: &'a Orphan,
}

impl<'a> NotedOrphan<'a> {
    fn all(volume: &'a Volume) -> impl Iterator<Item = Self> {
        volume.core.orphans().iter().map(move |note| Self { volume, note })
    }

    pub fn volume_name(&self) -> &'a Text {
        &self.volume.core.meta.name
    }

    /// The ID that the orphan's node has now, if that is another machine's.
    pub fn successor(&self, snapshot: &'a Snapshot) -> Decided<Option<&'a Text>> {
        let Some(disk) = self.volume.disk() else { return Ok(None) };
        Ok(resolve::node_id(snapshot, &self.note.node, &disk.driver)?.filter(|id| **id != self.note.node_id))
    }

    /// The way to end it that needs no driver.
    pub fn by_hand(&self) -> String {
        let Orphan { node, node_id, .. } = self.note;
        format!(
            "Make sure that machine {node_id} is off or does not have the disk mounted, detach it from that machine in \
             the storage system, and then run: kubectl attachments forget {} --node {node}",
            self.volume_name()
        )
    }
}

impl fmt::Display for NotedOrphan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (volume, Orphan { node, node_id, kind, .. }) = (self.volume_name(), self.note);
        let kind = kind.name();
        write!(f, "volume {volume} may be attached to node {node} as {node_id}, with no attachment (an orphan, {kind})")
    }
}

/// An orphan in `-o json`. Unlike the stored note's, these fields and names are a promise to scripts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ShownOrphan {
    pub node: Text,
    #[serde(rename = "nodeID")]
    pub node_id: Text,
    pub time: Timestamp,
    pub kind: &'static str,
}

impl From<&Orphan> for ShownOrphan {
    fn from(note: &Orphan) -> Self {
        Self { node: note.node.clone(), node_id: note.node_id.clone(), time: note.time, kind: note.kind.name() }
    }
}

pub fn orphans_on<'a>(snapshot: &'a Snapshot, node: &Text) -> Decided<Vec<NotedOrphan<'a>>> {
    let volumes = snapshot.linked::<Volume>(Link::Node(node.clone()))?.map(|(_, volume)| volume);
    Ok(volumes.flat_map(NotedOrphan::all).filter(|orphan| orphan.note.node == *node).collect())
}

/// The nodes whose `volumesInUse` lists the disk. A kubelet does that from before it mounts a disk until it has
/// unmounted it.
pub fn nodes_using<'a>(snapshot: &'a Snapshot, disk: &Disk) -> Decided<Vec<&'a Text>> {
    let nodes = snapshot.linked::<Node>(Link::Disk(disk.key()))?;
    Ok(nodes.filter(|(_, node)| node.uses(disk) && !node.is_shut_down()).map(|(name, _)| name).collect())
}

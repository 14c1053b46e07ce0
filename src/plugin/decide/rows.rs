//! Desired against actual state: one row for each disk and node that either of them knows.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

use super::{resolve, whereabouts::ShownOrphan};
use crate::{
    model::Text,
    plugin::{
        objects::{Attachment, Claim, CsiDriver, Disk, Node, Pod, Volume},
        snapshot::{Decided, Snapshot, Table},
    },
};

/// The fields and their names are those of `-o json` and `-o yaml`, and so a promise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub volume: Option<Text>,
    pub claim: Option<Text>,
    pub pods: Vec<Text>,
    pub node: Text,
    pub state: State,
    #[serde(serialize_with = "as_timestamp")]
    pub created: Option<i64>,
    pub last_error: Option<Text>,
    pub driver: Text,
    pub handle: Option<Text>,
    pub attachment: Option<Text>,
    pub node_reports_attached: bool,
    pub node_reports_in_use: bool,
    pub mounted_by_hand: Vec<String>,
    pub node_state: NodeState,
    pub orphan: Option<ShownOrphan>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum NodeState {
    #[default]
    Ready,
    NotReady,
    /// So nothing tells what its machine has mounted.
    Missing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    Attached,
    Attaching,
    Detaching,
    Failing,
    WantedButMissing,
    AttachedButUnwanted,
    StillMounted,
    MultiAttached,
    NodeMissing,
    NodeNotReady,
    Orphan,
    /// Of a row that a watch has shown and that is no more.
    #[default]
    Gone,
}

impl NodeState {
    fn of(node: Option<&Node>) -> Self {
        node.map_or(Self::Missing, |node| if node.outage.is_some() { Self::NotReady } else { Self::Ready })
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Attached => "attached",
            Self::Attaching => "attaching",
            Self::Detaching => "detaching",
            Self::Failing => "failing",
            Self::WantedButMissing => "wanted but missing",
            Self::AttachedButUnwanted => "attached but unwanted",
            Self::StillMounted => "still mounted",
            Self::MultiAttached => "multi-attached",
            Self::NodeMissing => "node missing",
            Self::NodeNotReady => "node not ready",
            Self::Orphan => "orphan",
            Self::Gone => "gone",
        }
    }

    fn of(row: &Row, attachment: Option<&Attachment>, multi_attached: &BTreeMap<Disk, Text>) -> Self {
        let disk = row.handle.clone().map(|handle| Disk { driver: row.driver.clone(), handle });
        match (attachment, !row.pods.is_empty()) {
            (Some(it), _) if it.error.is_some() => Self::Failing,
            (Some(it), _) if it.core.attached && disk.is_some_and(|it| multi_attached.contains_key(&it)) => {
                Self::MultiAttached
            }
            (Some(it), _) if it.core.meta.deleting => Self::Detaching,
            (Some(it), _) if !it.core.attached => Self::Attaching,
            (Some(_), _) if row.node_state == NodeState::Missing => Self::NodeMissing,
            (Some(_), _) if row.node_state == NodeState::NotReady => Self::NodeNotReady,
            (Some(_), true) => Self::Attached,
            (None, true) => Self::WantedButMissing,
            (_, false) if row.node_reports_in_use => Self::StillMounted,
            (_, false) => Self::AttachedButUnwanted,
        }
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

fn as_timestamp<S: Serializer>(seconds: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    let time = seconds.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    time.map(|time| time.to_string()).serialize(serializer)
}

/// What is known of one disk on one node.
#[derive(Default)]
struct Pair<'a> {
    volume: Option<&'a Volume>,
    pods: Vec<&'a Pod>,
    attachments: Vec<&'a Attachment>,
}

/// In the order of node, then volume.
pub fn all(snapshot: &Snapshot) -> Decided<Vec<Row>> {
    let (nodes, volumes) = (snapshot.all::<Node>()?, snapshot.all::<Volume>()?);
    // Asked for whole, or they would be read one by one.
    snapshot.all::<Claim>().and(snapshot.all::<CsiDriver>())?;
    let attachments = snapshot.all::<Attachment>()?;
    let mut pairs = desired(snapshot)?;
    for (name, node) in nodes {
        for disk in node.attached.union(&node.in_use) {
            pairs.entry((name, Some(disk.clone()))).or_default();
        }
    }
    let named_by = |attachment: &Attachment| volumes.get(attachment.core.volume_name()?);
    for attachment in attachments.values() {
        let node = &attachment.core.node;
        let disk = resolve::disk_of(attachment, named_by(attachment), nodes.get(node));
        pairs.entry((node, disk)).or_default().attachments.push(attachment);
    }

    let by_disk: BTreeMap<_, _> = volumes.values().filter_map(|volume| Some((volume.disk()?, volume))).collect();
    let multi_attached = resolve::multi_attached(snapshot)?;
    let mut rows = Vec::with_capacity(pairs.len());
    for ((node, disk), pair) in pairs {
        let reports = |list: fn(&Node) -> &_| {
            nodes.get(node).map(list).zip(disk.as_ref()).is_some_and(|(list, disk)| BTreeSet::contains(list, disk))
        };
        let absent = pair.attachments.is_empty().then_some(None);
        for attachment in pair.attachments.iter().copied().map(Some).chain(absent) {
            let core = attachment.map(|it| &it.core);
            let volume = match attachment {
                Some(attachment) => pair.volume.or(named_by(attachment)),
                None if pair.pods.is_empty() => disk.as_ref().and_then(|disk| by_disk.get(disk).copied()),
                None => pair.volume,
            };
            let driver = core.map(|it| &it.attacher).or(disk.as_ref().map(|disk| &disk.driver));
            let mark = attachment.and_then(|it| it.core.mark.clone()?.ok()).unwrap_or_default();
            let row = Row {
                volume: volume.map(|it| &it.core.meta.name).or(core.and_then(|it| it.volume_name())).cloned(),
                claim: volume.and_then(|it| Some(it.claim.as_ref()?.key.clone())),
                pods: pair.pods.iter().map(|pod| pod.key.clone()).collect(),
                node: node.clone(),
                state: State::default(),
                created: attachment.map(|it| it.created).or(pair.pods.iter().map(|pod| pod.created).min()),
                last_error: attachment.and_then(|it| Some(it.error.as_ref()?.message.clone())),
                driver: driver.cloned().unwrap_or_default(),
                handle: disk.as_ref().map(|disk| disk.handle.clone()),
                attachment: core.map(|it| it.meta.name.clone()),
                node_reports_attached: reports(|node| &node.attached),
                node_reports_in_use: reports(|node| &node.in_use),
                mounted_by_hand: mark.targets.into_iter().collect(),
                node_state: NodeState::of(nodes.get(node)),
                orphan: None,
            };
            rows.push(Row { state: State::of(&row, attachment, &multi_attached), ..row });
        }
    }
    rows.extend(volumes.values().flat_map(|volume| orphans(volume, nodes)));
    rows.sort_by(|a, b| (&a.node, &a.volume).cmp(&(&b.node, &b.volume)));
    Ok(rows)
}

fn orphans<'a>(volume: &'a Volume, nodes: &'a Table<Node>) -> impl Iterator<Item = Row> {
    volume.core.orphans().iter().map(|orphan| {
        let (disk, node) = (volume.disk(), nodes.get(&orphan.node));
        Row {
            volume: Some(volume.core.meta.name.clone()),
            claim: volume.claim.as_ref().map(|claim| claim.key.clone()),
            node: orphan.node.clone(),
            state: State::Orphan,
            node_reports_attached: node.zip(disk.as_ref()).is_some_and(|(node, disk)| node.attached.contains(disk)),
            node_reports_in_use: node.zip(disk.as_ref()).is_some_and(|(node, disk)| node.in_use.contains(disk)),
            driver: disk.as_ref().map(|disk| disk.driver.clone()).unwrap_or_default(),
            handle: disk.map(|disk| disk.handle),
            node_state: NodeState::of(node),
            orphan: Some(orphan.into()),
            ..Row::default()
        }
    })
}

/// What scheduled, unfinished pods on controller-managed nodes need.
fn desired(snapshot: &Snapshot) -> Decided<BTreeMap<(&Text, Option<Disk>), Pair<'_>>> {
    let mut pairs = BTreeMap::<_, Pair>::new();
    for pod in snapshot.all::<Pod>()?.values().filter(|pod| pod.wants_volumes()) {
        let Some(node) = &pod.node else { continue };
        if !snapshot.get::<Node>(node)?.is_some_and(|node| node.managed) {
            continue;
        }
        for volume in &pod.volumes {
            let Some((spec, volume)) = resolve::source(snapshot, pod, &volume.source)? else { continue };
            if snapshot.driver(&spec.profile.driver)?.attach_required {
                let pair = pairs.entry((node, Some(Disk::of(spec)))).or_default();
                pair.volume = pair.volume.or(volume);
                if pair.pods.last().is_none_or(|last| last.key != pod.key) {
                    pair.pods.push(pod);
                }
            }
        }
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests;

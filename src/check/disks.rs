//! Where the driver's `ListVolumes` disagrees with the attachments. None of it blocks a swap.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use super::{Kind, Progress, Report, Severity, Snapshot, snapshot::describe};
use crate::{
    config::Config,
    csi,
    model::{Objects, Place, Text, Volume},
    reconcile::{
        View,
        listing::{Comparison, Findings},
        message,
    },
};

const LEAKED: Kind = Kind {
    reason: "DiskWithoutAttachment",
    severity: Severity::Warning,
    message: "The driver has disks on nodes that have no attachment for them. A swap leaves them there",
    next: Some("If a second check agrees and nothing there uses the disk, detach it in the storage system."),
};
const MISSING: Kind = Kind {
    reason: "DiskMissing",
    severity: Severity::Warning,
    message: "Attachments say attached, but the driver does not list their disks there",
    next: Some("If a second check agrees, look at the disk in the storage system."),
};
const ON_TWO_NODES: Kind = Kind {
    reason: "DiskOnTwoNodes",
    severity: Severity::Warning,
    message: "The driver has single-node disks on several machines",
    next: Some("Make sure that only one writes, and detach the disk from the others."),
};
const ON_UNKNOWN_MACHINE: Kind = Kind {
    reason: "DiskOnUnknownMachine",
    severity: Severity::Warning,
    message: "The driver has disks on machines that are no nodes of this cluster",
    next: Some("Find out whether another cluster or a removed node has them."),
};
const NOT_LISTED: Kind = Kind {
    reason: "DisksNotListed",
    severity: Severity::Skipped,
    message: "Leaked and missing disks are not checked",
    next: None,
};
const REPAIR: Kind = Kind {
    reason: "WouldRepair",
    severity: Severity::Note,
    message: "On taking over, this attacher would publish again",
    next: None,
};
const AGREE: Kind = Kind {
    reason: "DisksAgree",
    severity: Severity::Passed,
    message: "The driver's list of disks agrees with the attachments",
    next: None,
};

/// By the name of a PersistentVolume, the node IDs that its disk is listed on.
type Placements = BTreeMap<Text, (Arc<Volume>, BTreeSet<String>)>;

pub async fn check(
    csi: &csi::Inspector,
    config: &Config,
    snapshot: &Snapshot,
    progress: &Progress,
    report: &mut Report,
) {
    let can = snapshot.driver.can;
    if !can.publish || !can.list_published_nodes {
        return report.add(&NOT_LISTED, "ListVolumes", "the driver does not tell where its disks are published");
    }
    progress.begin("the driver's disks");
    let (findings, placements) = match list(csi, config.max_entries, snapshot, progress).await {
        Ok(listed) => listed,
        Err(error) => return report.add(&NOT_LISTED, "ListVolumes", message::cut(&error.to_string())),
    };
    for attachment in &findings.missing {
        report.add(&MISSING, describe(attachment), "");
        if config.reconcile_sync.is_some() {
            report.add(&REPAIR, describe(attachment), "");
        }
    }
    for ((_, node_id), (target, node)) in &findings.unexpected {
        let volume = target.volume.as_ref().unwrap_or(&target.handle);
        report.add(&LEAKED, format!("{volume} on node {node}"), format!("disk {}, node ID {node_id}", target.handle));
    }
    judge_placements(snapshot, &placements, report);
    if ![&MISSING, &LEAKED, &ON_TWO_NODES, &ON_UNKNOWN_MACHINE].iter().any(|kind| report.has(kind)) {
        report.add(&AGREE, "Published disks", placements.len());
    }
}

async fn list(
    csi: &csi::Inspector,
    max_entries: i32,
    snapshot: &Snapshot,
    progress: &Progress,
) -> anyhow::Result<(Findings, Placements)> {
    let view = snapshot.view();
    let mut comparison = Comparison::new(&view, snapshot.cache.attachments(), &snapshot.cache.nodes(), []);
    let mut placements = Placements::new();
    let mut token = String::new();
    loop {
        let see = |handle: &str, node_ids: &[String]| {
            progress.count_one();
            comparison.see(&view, handle, node_ids);
            if let Some(volume) = volume_of_disk(&view, handle).filter(|_| !node_ids.is_empty()) {
                let (_, listed) = placements.entry(volume.meta.name.clone()).or_insert((volume, BTreeSet::new()));
                listed.extend(node_ids.iter().cloned());
            }
        };
        token = csi.list_page(max_entries, token, see).await?;
        if token.is_empty() {
            return Ok((comparison.finish(&view), placements));
        }
        comparison.turn_page(&token)?;
    }
}

/// `None` for a disk that is not this cluster's.
fn volume_of_disk(view: &View, handle: &str) -> Option<Arc<Volume>> {
    let driver = &view.driver.name;
    view.objects.volumes_of(view.disk(handle)).find(|it| it.is_attached_by(driver) && it.is_disk(driver, handle, None))
}

fn judge_placements(snapshot: &Snapshot, placements: &Placements, report: &mut Report) {
    let known_ids: HashSet<Text> = snapshot.cache.nodes().iter().filter_map(|node| node.id.clone()).collect();
    for (name, (volume, node_ids)) in placements {
        if node_ids.len() > 1 && !volume.is_multi_node() {
            report.add(&ON_TWO_NODES, name, format!("node IDs {node_ids:?}"));
        }
        let Some(disk) = volume.handle().map(|handle| snapshot.view().disk(handle)) else { continue };
        for node_id in node_ids.iter().filter(|id| !known_ids.contains(id.as_str())) {
            // The attachment of a deleted node still leads to a detach.
            if snapshot.cache.attachments_of(disk, Place::Id(node_id)).next().is_none() {
                report.add(&ON_UNKNOWN_MACHINE, name, format!("node ID {node_id}"));
            }
        }
    }
}

//! Explains a subject by following what it waits for, link by link.
//!
//! Each module takes one step of a volume's life. Four rules hold in all of them:
//!
//! - The last fault of a chain is the cause, and only it is advised on ([`trail`]).
//! - What a component reports outranks what an object implies ([`case`]).
//! - An error's text outranks its code, and a real error a later "backing off" ([`errors`](super::errors)).
//! - Silence shows nothing. A link that ends in it says what would tell more.

mod advice;
mod attach;
mod attacher;
mod case;
mod claim;
mod driver;
mod finding;
mod mount;
mod node;
mod orphan;
mod place;
mod pod;
mod release;
#[cfg(test)]
mod tests;
mod trail;
pub mod verdict;
mod volume;

use std::collections::BTreeSet;

pub use finding::{Finding, Severity};
use serde::Serialize;

use self::{case::Case, release::Demand, trail::Trail};
use super::{resolve, whereabouts};
use crate::{
    model::Text,
    plugin::{
        links::Link,
        objects::*,
        snapshot::{Decided, Snapshot, SnapshotItem, Stop, split, visible},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum SubjectKind {
    Pod,
    PersistentVolumeClaim,
    PersistentVolume,
    Node,
    StatefulSet,
    Deployment,
}

/// The fields and their names are those of `why -o json`, and so a promise.
#[derive(Debug, Serialize)]
pub struct Report {
    pub kind: SubjectKind,
    pub name: Text,
    pub summary: String,
    /// About the object as a whole.
    pub findings: Vec<Finding>,
    pub volumes: Vec<VolumeReport>,
}

#[derive(Debug, Serialize)]
pub struct VolumeReport {
    /// Its name in the pod, or else that of its PersistentVolume, or else its handle.
    pub name: Text,
    pub node: Option<Text>,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.volumes.iter().flat_map(|it| &it.findings).chain(&self.findings)
    }
}

/// A report on the subject, and then one on each pod that belongs to it.
pub fn explain(snapshot: &Snapshot, kind: SubjectKind, namespace: &str, name: &str, now: i64) -> Decided<Vec<Report>> {
    let (key, name) = (Text::from(format!("{namespace}/{name}")), Text::from(name));
    let trail = &mut Trail::new(snapshot, now);
    let (report, pods) = match kind {
        SubjectKind::Pod => (of_pod(trail, find(snapshot, "pod", &key)?)?, Vec::new()),
        SubjectKind::PersistentVolumeClaim => of_claim(trail, &key)?,
        SubjectKind::PersistentVolume => of_volume(trail, &name)?,
        SubjectKind::Node => of_node(trail, &name)?,
        SubjectKind::StatefulSet => of_workload::<StatefulSet>(snapshot, kind, WorkloadKind::StatefulSet, &key)?,
        SubjectKind::Deployment => of_workload::<Deployment>(snapshot, kind, WorkloadKind::Deployment, &key)?,
    };
    [Ok(report)].into_iter().chain(pods.into_iter().map(|pod| of_pod(trail, pod))).collect()
}

fn find<'a, T: SnapshotItem>(snapshot: &'a Snapshot, what: &str, key: &str) -> Decided<&'a T> {
    snapshot.get(key)?.ok_or_else(|| Stop::Impossible(format!("{what} {key} is not found")))
}

/// The volumes come first, since what is said of the pod depends on whether they explain it.
fn of_pod<'a>(trail: &mut Trail<'a>, pod: &'a Pod) -> Decided<Report> {
    let mut volumes = Vec::new();
    for volume in &pod.volumes {
        let findings = trail.follow(|trail| pod::volume(trail, pod, volume))?;
        volumes.push(VolumeReport { name: volume.name.clone(), node: pod.node.clone(), findings });
    }
    let told: Vec<_> = volumes.iter().flat_map(|it| &it.findings).collect();
    let mut findings = trail.follow(|trail| pod::whole(trail, pod, &told))?;
    findings.retain(|finding| !told.iter().any(|it| it.message == finding.message));
    if told.iter().any(|it| it.severity == Severity::Cause) {
        for finding in &mut findings {
            (finding.severity, finding.next) = (finding.severity.min(Severity::Problem), None);
        }
    }
    let place = pod.node.as_ref().map_or("not scheduled".into(), |node| format!("on node {node}"));
    let phase = if pod.deleted.is_some() { "Terminating" } else { &pod.phase };
    let summary = format!("pod {}: {phase}, {place}", pod.key);
    Ok(Report { kind: SubjectKind::Pod, name: pod.key.clone(), summary, findings, volumes })
}

fn of_claim<'a>(trail: &mut Trail<'a>, key: &'a Text) -> Decided<(Report, Vec<&'a Pod>)> {
    let claim = find::<Claim>(trail.snapshot, "claim", key)?;
    let findings = trail.follow(|trail| {
        claim::deletion(trail, key, claim)?;
        let Some(name) = claim::binding(trail, key, claim, None)? else { return Ok(()) };
        volume::of_claim(trail, name, claim)?.map_or(Ok(()), |found| volume::whole(trail, found))
    })?;
    let pods = users(trail.snapshot, Some(key))?;
    let volumes = claim.bound_volume().map(|name| unneeded(trail, name, &pods)).transpose()?.unwrap_or_default();
    let summary = format!("claim {key}: {}", claim.phase);
    Ok((Report { kind: SubjectKind::PersistentVolumeClaim, name: key.clone(), summary, findings, volumes }, pods))
}

fn of_volume<'a>(trail: &mut Trail<'a>, name: &'a Text) -> Decided<(Report, Vec<&'a Pod>)> {
    let found = find::<Volume>(trail.snapshot, "PersistentVolume", name)?;
    let findings = trail.follow(|trail| {
        volume::source(trail, found)?;
        volume::whole(trail, found)
    })?;
    let pods = users(trail.snapshot, found.claim.as_ref().map(|claim| &claim.key))?;
    let mut volumes = unneeded(trail, name, &pods)?;
    // The chain of a deletion has led through one of them already.
    volumes.retain(|it| !it.findings.iter().any(|finding| finding.is_conclusion() && findings.contains(finding)));
    let summary = format!("PersistentVolume {name}");
    Ok((Report { kind: SubjectKind::PersistentVolume, name: name.clone(), summary, findings, volumes }, pods))
}

fn users<'a>(snapshot: &'a Snapshot, claim: Option<&Text>) -> Decided<Vec<&'a Pod>> {
    let pods = claim.map(|key| snapshot.claim_users(key)).transpose()?;
    Ok(pods.into_iter().flatten().filter(|pod| !pod.is_finished()).collect())
}

/// The attachments of a PersistentVolume and of its disk that no pod's report covers.
fn unneeded<'a>(trail: &mut Trail<'a>, volume: &Text, pods: &[&Pod]) -> Decided<Vec<VolumeReport>> {
    let snapshot = trail.snapshot;
    let mut attachments = Vec::from_iter(snapshot.linked::<Attachment>(Link::Volume(volume.clone()))?.map(|it| it.1));
    if let Some(disk) = visible(snapshot.get::<Volume>(volume))?.flatten().and_then(Volume::disk) {
        attachments.extend(trail.attachments_of(&disk)?.iter().filter(|it| !it.names(volume)));
    }
    let needed = needed_by(snapshot, pods)?;
    attachments.retain(|it| !needed.contains(&*it.core.meta.name));
    attachments.into_iter().map(|attachment| of_attachment(trail, attachment, Demand::None)).collect()
}

/// A node, with its orphans, and the attachments and the entries of its status that no pod's report covers. If it is
/// being drained, a pod that keeps a volume there is in the way too.
fn of_node<'a>(trail: &mut Trail<'a>, name: &'a Text) -> Decided<(Report, Vec<&'a Pod>)> {
    let snapshot = trail.snapshot;
    let (node, mut pods) = (snapshot.get::<Node>(name)?, snapshot.pods_on(name, None)?);
    pods.retain(|pod| !pod.is_finished() && pod.has_storage());
    let attachments = Vec::from_iter(snapshot.linked::<Attachment>(Link::Node(name.clone()))?.map(|it| it.1));
    let orphans = visible(whereabouts::orphans_on(snapshot, name))?.unwrap_or_default();
    if node.is_none() && attachments.is_empty() && pods.is_empty() && orphans.is_empty() {
        return Err(Stop::Impossible(format!("node {name} is not found")));
    }
    let summary = format!("node {name}: {} attachments, {} pods with volumes", attachments.len(), pods.len());
    let findings = trail.follow(|trail| match node {
        Some(_) => node::is_alive(trail, name),
        // What is left on it has the better advice.
        None => trail.aside(|trail| node::is_alive(trail, name)),
    })?;

    let is_draining = node.is_some_and(|node| node.draining);
    let (mut covered, mut volumes) = (needed_by(snapshot, &pods)?, Vec::new());
    for attachment in attachments {
        if covered.insert(attachment.core.meta.name.to_string()) || (is_draining && attachment.is_usable()) {
            volumes.push(of_attachment(trail, attachment, if is_draining { Demand::Release } else { Demand::None })?);
        }
    }
    for disk in node.iter().flat_map(|node| node.attached.union(&node.in_use)) {
        if !covered.contains(&disk.attachment_name(name)) {
            let findings = trail.follow(|trail| release::of_node_status(trail, disk, name))?;
            volumes.push(VolumeReport { name: disk.handle.clone(), node: Some(name.clone()), findings });
        }
    }
    for orphan in orphans {
        let findings = trail.follow(|trail| orphan::blame(trail, orphan))?;
        volumes.push(VolumeReport { name: orphan.volume_name().clone(), node: Some(name.clone()), findings });
    }
    Ok((Report { kind: SubjectKind::Node, name: name.clone(), summary, findings, volumes }, pods))
}

fn of_attachment<'a>(trail: &mut Trail<'a>, attachment: &'a Attachment, demand: Demand<'a>) -> Decided<VolumeReport> {
    let case = Case::of_attachment(trail, attachment)?;
    let findings = trail.follow(|trail| attach::without_pod(trail, &case, demand))?;
    Ok(VolumeReport { name: case.name.into(), node: Some(case.node.clone()), findings })
}

fn of_workload<'a, T: SnapshotItem>(
    snapshot: &'a Snapshot,
    kind: SubjectKind,
    workload: WorkloadKind,
    key: &str,
) -> Decided<(Report, Vec<&'a Pod>)> {
    let ((namespace, name), what) = (split(key), format!("{kind:?}").to_lowercase());
    let mut pods = snapshot.pods_in(namespace)?;
    pods.retain(|pod| pod.workload.as_ref().is_some_and(|it| it.kind == workload && *it.name == *name));
    let mut summary = format!("{what} {key}: {} pods", pods.len());
    if pods.is_empty() {
        find::<T>(snapshot, &what, key)?;
        summary += &format!("; see why with kubectl describe {what} {name} -n {namespace}");
    }
    Ok((Report { kind, name: key.into(), summary, findings: Vec::new(), volumes: Vec::new() }, pods))
}

/// The names of the attachments that `pods` need.
fn needed_by(snapshot: &Snapshot, pods: &[&Pod]) -> Decided<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for (pod, node) in pods.iter().filter(|pod| pod.wants_volumes()).filter_map(|pod| Some((pod, pod.node.as_ref()?))) {
        for volume in &pod.volumes {
            let source = visible(resolve::source(snapshot, pod, &volume.source))?.flatten();
            names.extend(source.map(|(spec, _)| Disk::of(spec).attachment_name(node)));
        }
    }
    Ok(names)
}

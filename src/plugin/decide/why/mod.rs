//! Explains a subject: splits it into cases, and puts each to the [`rules`].

mod case;
mod finding;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use finding::{Finding, Severity};
use serde::Serialize;

use self::{case::Case, rules::diagnose};
use super::resolve;
use crate::{
    model::Text,
    plugin::{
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

/// A report on the subject, and then one on each pod that belongs to it.
pub fn explain(snapshot: &Snapshot, kind: SubjectKind, namespace: &str, name: &str, now: i64) -> Decided<Vec<Report>> {
    let (case, key, own_name) = (Case::new(snapshot, now), format!("{namespace}/{name}"), name.into());
    let (report, pods) = match kind {
        SubjectKind::Pod => (pod(&case, find(snapshot, "pod", &key)?)?, Vec::new()),
        SubjectKind::PersistentVolumeClaim => {
            let summary = format!("claim {key}: {}", find::<Claim>(snapshot, "claim", &key)?.phase);
            volume(case.clone().with_claim(&key)?, kind, &key, summary)?
        }
        SubjectKind::PersistentVolume => {
            let found = find(snapshot, "PersistentVolume", name)?;
            volume(case.clone().with_volume(found), kind, name, format!("PersistentVolume {name}"))?
        }
        SubjectKind::Node => node(&case, &own_name)?,
        SubjectKind::StatefulSet => workload::<StatefulSet>(snapshot, kind, WorkloadKind::StatefulSet, &key)?,
        SubjectKind::Deployment => workload::<Deployment>(snapshot, kind, WorkloadKind::Deployment, &key)?,
    };
    [Ok(report)].into_iter().chain(pods.into_iter().map(|it| pod(&case, it))).collect()
}

fn find<'a, T: SnapshotItem>(snapshot: &'a Snapshot, what: &str, key: &str) -> Decided<&'a T> {
    snapshot.get(key)?.ok_or_else(|| Stop::Impossible(format!("{what} {key} is not found")))
}

/// The volumes come first, since what is said of the pod depends on whether they explain it.
fn pod<'a>(blank: &Case<'a>, pod: &'a Pod) -> Decided<Report> {
    let mut volumes = Vec::new();
    for volume in &pod.volumes {
        let findings = diagnose(blank.clone().with_pod_volume(pod, volume)?, Vec::new())?;
        volumes.push(VolumeReport { name: volume.name.clone(), node: pod.node.clone(), findings });
    }
    let earlier = volumes.iter().flat_map(|it| it.findings.clone()).collect();
    let place = pod.node.as_ref().map_or("not scheduled".into(), |node| format!("on node {node}"));
    let phase = if pod.deleted.is_some() { "Terminating" } else { &pod.phase };
    Ok(Report {
        kind: SubjectKind::Pod,
        name: pod.key.clone(),
        summary: format!("pod {}: {phase}, {place}", pod.key),
        findings: diagnose(blank.clone().with_pod(pod), earlier)?,
        volumes,
    })
}

/// A claim or a PersistentVolume, with those of its attachments that no pod's report covers.
fn volume<'a>(case: Case<'a>, kind: SubjectKind, name: &str, summary: String) -> Decided<(Report, Vec<&'a Pod>)> {
    let snapshot = case.snapshot;
    let found = case.volume_name.map(|name| visible(snapshot.get::<Volume>(name))).transpose()?.flatten().flatten();
    let claim = case.claim_key.or(found.and_then(|it| Some(&*it.claim.as_ref()?.key)));
    let mut pods = claim.map(|key| snapshot.claim_users(key).map(Vec::from_iter)).transpose()?.unwrap_or_default();
    pods.retain(|pod| !pod.is_finished());

    let names_it = |it: &&Attachment| case.volume_name.is_some_and(|name| it.names(name));
    let mut attachments: Vec<_> = snapshot.all::<Attachment>()?.values().filter(names_it).collect();
    if let Some(disk) = &case.disk {
        attachments.extend(resolve::attachments(snapshot, disk, |_| true)?.into_iter().filter(|it| !names_it(it)));
    }
    let covered = wanted(snapshot, &pods)?;
    attachments.retain(|it| !covered.contains(&*it.core.meta.name));
    let blank = Case::new(snapshot, case.now);
    let cases = attachments.into_iter().map(|it| blank.clone().with_attachment(it)).collect::<Decided<_>>()?;
    Ok((report(kind, name, summary, case, cases)?, pods))
}

/// A node, with its orphans, and the attachments and the entries of its status that no pod's report covers.
fn node<'a>(blank: &Case<'a>, name: &'a Text) -> Decided<(Report, Vec<&'a Pod>)> {
    let snapshot = blank.snapshot;
    let (node, mut pods) = (snapshot.get::<Node>(name)?, snapshot.pods_on(name, None)?);
    pods.retain(|pod| !pod.is_finished() && pod.may_need_attachments());
    let attachments: Vec<_> = snapshot.all::<Attachment>()?.values().filter(|it| it.core.node == *name).collect();
    let volumes = visible(snapshot.all::<Volume>())?.into_iter().flat_map(|all| all.values());
    let orphaned: Vec<_> = volumes.filter(|it| it.core.orphans().iter().any(|orphan| orphan.node == *name)).collect();
    if node.is_none() && attachments.is_empty() && pods.is_empty() && orphaned.is_empty() {
        return Err(Stop::Impossible(format!("node {name} is not found")));
    }
    let summary = format!("node {name}: {} attachments, {} pods with volumes", attachments.len(), pods.len());
    let mut at_node = blank.clone();
    at_node.node_name = Some(name);

    let (mut covered, mut cases) = (wanted(snapshot, &pods)?, Vec::new());
    for attachment in attachments.into_iter().filter(|it| !covered.contains(&*it.core.meta.name)) {
        cases.push(blank.clone().with_attachment(attachment)?);
    }
    covered.extend(cases.iter().filter_map(|case| Some(case.disk.as_ref()?.attachment_name(name))));
    for disk in node.iter().flat_map(|node| node.attached.union(&node.in_use)) {
        if !covered.contains(&disk.attachment_name(name)) {
            let mut case = at_node.clone();
            case.disk = Some(disk.clone());
            cases.push(case);
        }
    }
    cases.extend(orphaned.into_iter().map(|volume| blank.clone().with_volume(volume)));
    Ok((report(SubjectKind::Node, name, summary, at_node, cases)?, pods))
}

fn workload<'a, T: SnapshotItem>(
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
fn wanted(snapshot: &Snapshot, pods: &[&Pod]) -> Decided<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for (pod, node) in pods.iter().filter(|pod| pod.wants_volumes()).filter_map(|pod| Some((pod, pod.node.as_ref()?))) {
        for volume in &pod.volumes {
            let source = visible(resolve::source(snapshot, pod, &volume.source))?.flatten();
            names.extend(source.map(|(spec, _)| Disk::of(spec).attachment_name(node)));
        }
    }
    Ok(names)
}

fn report(kind: SubjectKind, name: &str, summary: String, whole: Case, parts: Vec<Case>) -> Decided<Report> {
    let findings = diagnose(whole, Vec::new())?;
    let volume = |case: Case| {
        let name = case.volume_name.or(case.disk.as_ref().map(|disk| &*disk.handle)).unwrap_or_default().into();
        Ok(VolumeReport { name, node: case.node_name.cloned(), findings: diagnose(case, findings.clone())? })
    };
    let volumes = parts.into_iter().map(volume).collect::<Decided<_>>()?;
    Ok(Report { kind, name: name.into(), summary, findings, volumes })
}

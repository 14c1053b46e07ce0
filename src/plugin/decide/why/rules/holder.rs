//! Another node that has a single-node volume: what Kubernetes calls a Multi-Attach error.

use super::advice::{self, RESTART_CONTROLLER_MANAGER, command};
use crate::plugin::{
    decide::{
        resolve,
        why::{case::Case, finding::*},
    },
    objects::{Attachment, Node, Pod, WorkloadKind},
    snapshot::{split, visible},
};

pub fn multi_attached(case: &Case) -> Outcome {
    let own = &given(case.attachment()?.filter(|it| it.core.attached))?.core;
    let others: Vec<_> = case.elsewhere()?.iter().filter(|it| it.core.attached).map(|it| &*it.core.node).collect();
    when(!others.is_empty())?;
    problem(
        format!("single-node volume attached to node {} and to node {} at once", own.node, others.join(", ")),
        "Two writers corrupt a file system. Stop its pods on all nodes but one now, have it detached there, and check \
         the file system before you trust it.",
    )
}

/// All that is known of the holder, as far as RBAC shows it.
struct Holder<'a> {
    attachment: &'a Attachment,
    name: &'a str,
    node: Option<Option<&'a Node>>,
    pods: Option<Vec<&'a Pod>>,
    in_use: Option<bool>,
}

impl<'a> Holder<'a> {
    /// Of the rules about a holder, only the first that applies speaks.
    fn of(case: &Case<'a>) -> Result<Self, Skip> {
        when(!case.findings.iter().any(|it| it.message.starts_with(HELD)))?;
        let (attachment, (disk, _)) = (case.holder()?, case.placement()?);
        let name = &attachment.core.node;
        let (node, pods) = (visible(case.snapshot.get::<Node>(name))?, visible(case.users_on(name, Some(attachment)))?);
        Ok(Self { attachment, name, node, pods, in_use: node.flatten().map(|node| node.uses(disk)) })
    }

    fn message(&self, now: i64) -> String {
        let state = match self.node.map(|node| node.map(|it| &it.outage)) {
            Some(None) => ", whose Node is deleted".into(),
            Some(Some(Some(outage))) => format!(", which is {}", advice::outage(outage, now)),
            _ => String::new(),
        };
        let pods = match self.pods.as_deref() {
            Some([]) => ", where no pod uses it".into(),
            Some(pods) if pods.iter().all(|pod| pod.deleted.is_some()) => {
                format!(", for pod {} (Terminating)", resolve::keys(pods))
            }
            Some(pods) => format!(", for pod {}", resolve::keys(pods)),
            None => String::new(),
        };
        let mount = match self.in_use {
            _ if self.attachment.core.mark.is_some() => "still mounted there, by hand",
            Some(true) => "still mounted there",
            Some(false) => "not mounted there",
            None => "whether it is mounted there is unknown",
        };
        format!("{HELD} {}{state}{pods}; {mount}", self.name)
    }
}

const HELD: &str = "single-node volume held by node";

/// The rules about attachments say what keeps the detach.
pub fn detaching(case: &Case) -> Outcome {
    let holder = Holder::of(case)?;
    when(holder.attachment.core.meta.deleting)?;
    note(holder.message(case.now))
}

pub fn deleted_node(case: &Case) -> Outcome {
    let holder = Holder::of(case)?;
    when(holder.node == Some(None))?;
    problem(holder.message(case.now), advice::deleted_node(holder.attachment))
}

pub fn dead_node(case: &Case) -> Outcome {
    let holder = Holder::of(case)?;
    let node = given(holder.node.flatten().filter(|node| node.outage.is_some()))?;
    problem(holder.message(case.now), advice::dead_node(holder.name, node))
}

pub fn manual_mount(case: &Case) -> Outcome {
    let holder = Holder::of(case)?;
    when(holder.attachment.core.mark.is_some())?;
    problem(holder.message(case.now), format!("On {}, run kubectl attachments unmount, then detach it.", holder.name))
}

pub fn old_revision(case: &Case) -> Outcome {
    let (holder, pod) = (Holder::of(case)?, given(case.pod)?);
    let own = given(pod.workload.as_ref().filter(|it| it.kind == WorkloadKind::Deployment))?;
    let (namespace, pods) = (split(&pod.key).0, holder.pods.iter().flatten());
    let others = pods.filter(|it| it.deleted.is_none() && split(&it.key).0 == namespace);
    when(others.flat_map(|it| &it.workload).any(|it| it.name == own.name && it.revision != own.revision))?;
    problem(
        holder.message(case.now),
        format!(
            "A rolling update keeps the old pod until the new one is ready, which needs the volume. Replace pods \
             instead: kubectl patch deployment {} -n {namespace} -p \
             '{{\"spec\":{{\"strategy\":{{\"type\":\"Recreate\",\"rollingUpdate\":null}}}}}}'",
            own.name
        ),
    )
}

pub fn pod(case: &Case) -> Outcome {
    let holder = Holder::of(case)?;
    let pods = given(holder.pods.as_ref().filter(|pods| !pods.is_empty()))?;
    let (keys, node) = (resolve::keys(pods), holder.name);
    let next = match pods.iter().all(|pod| pod.deleted.is_some()) {
        true => format!("Wait for {keys} to end. If it does not, read the log of the kubelet on {node}."),
        false => format!("Stop {keys}, or run this pod on {node}. The volume then follows."),
    };
    problem(holder.message(case.now), next)
}

pub fn mount(case: &Case) -> Outcome {
    let holder = Holder::of(case)?;
    when(holder.in_use == Some(true) && holder.pods.is_some())?;
    problem(holder.message(case.now), advice::stuck_mount(holder.name))
}

pub fn other(case: &Case) -> Outcome {
    let holder = Holder::of(case)?;
    let next = match holder.pods.as_ref().and(holder.in_use) {
        Some(_) => format!("Release it: {}", command("detach", holder.attachment)),
        None => format!("With more rights, see what keeps it there: kubectl attachments why node/{}", holder.name),
    };
    problem(holder.message(case.now), next)
}

/// The controller manager goes by its own state, which the Node's status mirrors, and not by the attachments.
pub fn node_status(case: &Case) -> Outcome {
    when(case.awaits_attach()? && case.attachment()?.is_none() && case.elsewhere()?.is_empty())?;
    let (disk, own) = case.placement()?;
    let mut nodes = case.snapshot.all::<Node>()?.iter();
    let (name, node) = given(nodes.find(|(name, node)| *name != own && node.attached.contains(disk)))?;
    let next = match node.outage {
        Some(_) => advice::dead_node(name, node),
        None if node.uses(disk) => format!("Stop its pod on {name}. {}", advice::stuck_mount(name)),
        None => RESTART_CONTROLLER_MANAGER.into(),
    };
    problem(format!("{HELD} {name}: its volumesAttached lists the volume, though no VolumeAttachment does"), next)
}

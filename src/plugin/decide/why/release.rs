//! What keeps a disk on a node. The same holds whether another node, a drain or a deletion waits for it.

use super::{
    advice::kubectl,
    attacher,
    case::Case,
    driver,
    finding::Reason::{self, *},
    node, pod,
    trail::{End, Followed, Seen, Trail},
};
use crate::{
    model::Text,
    plugin::{
        decide::{resolve, whereabouts::Aliases},
        objects::{Disk, Node, Pod, WorkloadKind},
        snapshot::{Decided, split, visible},
    },
};

/// Who waits for the disk to leave.
#[derive(Clone, Copy)]
pub enum Demand<'a> {
    /// Another node, perhaps for this pod.
    Elsewhere(Option<&'a Pod>),
    /// A drain, or the deletion of its PersistentVolume or attachment.
    Release,
    /// Nobody, so a pod that uses it is no fault.
    None,
}

impl Demand<'_> {
    fn reason(self, if_elsewhere: Reason, otherwise: Reason) -> Reason {
        if matches!(self, Self::Elsewhere(_)) { if_elsewhere } else { otherwise }
    }
}

/// All that is known of the node's hold on the disk, as far as RBAC shows it.
struct Hold<'a> {
    node: Seen<'a, Node>,
    pods: Option<Vec<&'a Pod>>,
    in_use: Option<bool>,
    is_marked: bool,
}

impl<'a> Hold<'a> {
    fn of(trail: &mut Trail<'a>, case: &Case<'a>) -> Decided<Self> {
        let (node, pods) = (trail.get::<Node>(case.node)?, trail.see(case.users(trail))?);
        let in_use = node.found().map(|node| case.disk.as_ref().is_some_and(|disk| node.uses(disk)));
        Ok(Self { node, pods, in_use, is_marked: case.attachment.is_some_and(|it| it.core.mark.is_some()) })
    }

    fn describe(&self, trail: &Trail, case: &Case, demand: Demand) -> String {
        let subject = match demand {
            Demand::Elsewhere(_) if case.is_single_node() => "single-node volume".into(),
            _ => format!("volume {}", case.name),
        };
        let state = match &self.node {
            Seen::Missing => ", whose Node is deleted".into(),
            Seen::Found(Node { outage: Some(outage), .. }) => format!(", which is {}", node::describe(trail, outage)),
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
            _ if self.is_marked => "still mounted there, by hand",
            Some(true) => "still mounted there",
            Some(false) => "not mounted there",
            None => "whether it is mounted there is unknown",
        };
        format!("{subject} held by node {}{state}{pods}; {mount}", case.node)
    }
}

/// Whether the node is seen to have the disk mounted now. A kubelet also lists a disk that it only waits for.
pub fn is_mounted<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Decided<bool> {
    let Hold { node, pods, in_use, is_marked } = Hold::of(trail, case)?;
    let pods = pods.unwrap_or_default();
    let is_used = if pods.is_empty() { in_use == Some(true) } else { !pods.iter().all(|pod| pod.awaits_volumes()) };
    Ok(is_marked || (is_used && node.found().is_some_and(|node| node.outage.is_none())))
}

pub fn follow<'a>(trail: &mut Trail<'a>, case: &Case<'a>, demand: Demand<'a>) -> Followed {
    let (hold, name) = (Hold::of(trail, case)?, case.node);
    let message = hold.describe(trail, case, demand);
    let deleted = case.attachment.filter(|it| it.core.meta.deleting);
    if hold.is_marked {
        if matches!(demand, Demand::None) && deleted.is_none() {
            trail.note(AttachmentUnwanted, message);
            return Ok(());
        }
        let next = format!(
            "On {name}, run kubectl attachments unmount with the mount's target, and then detach it. Only if that \
             machine is off or has it unmounted: {} --force",
            case.command("detach")
        );
        return trail.root(HeldByManualMount, message, next);
    }
    // Kubernetes has let go already, so neither the node nor a pod is in the way any more.
    if let Some(attachment) = deleted {
        trail.note(HolderDetaching, message);
        return attacher::follow(trail, case, attachment);
    }
    match (&hold.node, demand) {
        (Seen::Missing, _) => {
            let next = format!(
                "Deleting a Node does not stop its machine. Make sure that it is powered off or gone, and only then \
                 run: {} --force",
                case.command("detach")
            );
            return trail.root(demand.reason(HeldByDeletedNode, NodeNotFound), message, next);
        }
        (Seen::Found(node @ Node { outage: Some(_), .. }), Demand::Elsewhere(_)) => {
            return trail.root(HeldByDeadNode, message, node::if_dead(name, node));
        }
        (Seen::Found(Node { outage: Some(_), .. }), _) => return node::is_alive(trail, name),
        _ => {}
    }
    match (hold.pods.as_deref(), hold.in_use) {
        (Some(pods @ [_, ..]), _) => return by_pods(trail, case, pods, demand, message),
        (Some([]), Some(true)) => {
            let next = format!(
                "The kubelet on {name} has to unmount it, and Kubernetes waits for that while the node is Ready. If \
                 this lasts, the logs of that kubelet and of the driver's node plugin say what keeps the mount."
            );
            trail.link(demand.reason(HeldByMount, InUseWithoutPod), message, next);
            driver::serves_node(trail, case)?;
        }
        _ if case.attachment.is_none() => {
            let message = format!("{message}; only its volumesAttached says so, and there is no VolumeAttachment");
            trail.link(demand.reason(HeldInNodeStatus, StaleNodeStatus), message, STALE);
            driver::controller_manager(trail)?;
        }
        (Some([]), Some(false)) => {
            let next =
                format!("Unless it was attached by hand and is still needed, release it: {}", case.command("detach"));
            trail.link(demand.reason(HeldByOtherNode, AttachmentUnwanted), message, next);
            driver::controller_manager(trail)?;
        }
        _ if matches!(demand, Demand::None) => return Ok(()),
        _ => trail.link(
            HeldByOtherNode,
            message,
            format!("With more rights, see what keeps it there: kubectl attachments why node/{name}"),
        ),
    }
    Err(End::Root)
}

fn by_pods<'a>(trail: &mut Trail<'a>, case: &Case, pods: &[&'a Pod], demand: Demand, message: String) -> Followed {
    let (reason, keys, node) = (demand.reason(HeldByPod, InUseByPod), resolve::keys(pods), case.node);
    pods.iter().for_each(|pod| trail.own(&pod.key));
    let staying: Vec<_> = pods.iter().filter(|pod| pod.deleted.is_none()).collect();
    if staying.is_empty() {
        trail.link(
            reason,
            message,
            format!("Wait for {keys} to end. If it does not, read the log of the kubelet on {node}."),
        );
        pods.iter().try_for_each(|pod| pod::termination(trail, pod))?;
        return Err(End::Root);
    }
    let workloads = || staying.iter().filter_map(|pod| Some((split(&pod.key).0, pod.workload.as_ref()?)));
    match demand {
        Demand::None => Ok(()),
        Demand::Release => match workloads().find(|(_, it)| it.kind == WorkloadKind::DaemonSet) {
            Some((namespace, set)) => trail.root(
                reason,
                format!("{message}; no drain evicts a pod of DaemonSet {namespace}/{}", set.name),
                "Keep the DaemonSet off this node, by a node affinity or a NoExecute taint that it does not \
                 tolerate. Or have whatever waits for the detach leave this volume out.",
            ),
            None => trail.root(
                reason,
                message,
                format!(
                    "The volume stays until {keys} is evicted or deleted. If a drain does not get it off, look for a \
                     PodDisruptionBudget."
                ),
            ),
        },
        Demand::Elsewhere(waiter) => {
            let own = waiter.and_then(|pod| Some((split(&pod.key).0, pod.workload.as_ref()?)));
            let sibling = workloads().find(|(namespace, it)| {
                own.is_some_and(|own| (own.0, own.1.kind, &own.1.name) == (*namespace, it.kind, &it.name))
            });
            let Some(((namespace, own), (_, sibling))) = own.zip(sibling) else {
                return trail.root(
                    reason,
                    message,
                    format!("Stop {keys}, or run this pod on {node}. The volume then follows."),
                );
            };
            if own.revision == sibling.revision {
                let next = format!(
                    "The pods of {} share a claim that one node only can have. Run one replica, give each its own \
                     claim as a StatefulSet's template does, or use a ReadWriteMany volume.",
                    own.name
                );
                return trail.root(reason, message, next);
            }
            let next = format!(
                "A rolling update keeps the old pod until the new one is ready, which needs the volume. Replace pods \
                 instead: {} -p '{{\"spec\":{{\"strategy\":{{\"type\":\"Recreate\",\"rollingUpdate\":null}}}}}}'",
                kubectl("patch deployment", &format!("{namespace}/{}", own.name))
            );
            trail.root(HeldByOldRevision, message, next)
        }
    }
}

const STALE: &str = "The controller manager notices that within a minute or two. If it lasts much longer, read the \
                     log of kube-controller-manager. Its restart is the last resort.";

/// The controller manager believes that a disk which a pod waits for is attached, and so asks for nothing.
pub fn stale_node_status(trail: &mut Trail, case: &Case) -> Followed {
    let message = format!("node {}: its volumesAttached lists the volume, but there is no VolumeAttachment", case.node);
    let next = match case.volume {
        Some(_) => format!("{STALE} To ask for the attachment yourself: {}", case.command("attach")),
        None => STALE.into(),
    };
    trail.link(StaleNodeStatus, message, next);
    driver::controller_manager(trail)?;
    Err(End::Root)
}

/// A disk that only the Node's status knows of.
pub fn of_node_status<'a>(trail: &mut Trail<'a>, disk: &'a Disk, node: &'a Text) -> Followed {
    let volume = visible(Aliases::of(trail.snapshot, disk))?.and_then(|aliases| aliases.0.first().copied());
    let name = volume.map_or(&disk.handle, |it| &it.core.meta.name);
    trail.own(name);
    follow(trail, &Case { volume, disk: Some(disk.clone()), ..Case::new(&disk.driver, node, name) }, Demand::None)
}

//! The Node, and the machine that the driver takes it for.

use super::{
    case::Case,
    finding::Reason::*,
    trail::{Followed, Seen, Trail},
};
use crate::plugin::{
    decide::resolve,
    links::Link,
    objects::{Attachment, CsiNode, Node, OUT_OF_SERVICE_TAINT, Outage},
};

pub fn is_alive(trail: &mut Trail, name: &str) -> Followed {
    let node = match trail.get::<Node>(name)? {
        Seen::Found(node) => node,
        Seen::Hidden => return Ok(()),
        Seen::Missing => {
            return trail.root(
                NodeNotFound,
                format!("node {name}: not found, so it is unknown what its machine still has mounted"),
                "Bring the node back, or make sure that its machine is off, and have its pods scheduled anew.",
            );
        }
    };
    match &node.outage {
        Some(outage) => {
            trail.root(NodeNotReady, format!("node {name}: {}", describe(trail, outage)), if_dead(name, node))
        }
        None if node.out_of_service => trail.root(
            NodeStillOutOfService,
            format!("node {name}: Ready, but tainted out-of-service, so its volumes are detached even while mounted"),
            format!("If the machine has been restarted since, run: kubectl taint nodes {name} {OUT_OF_SERVICE_TAINT}-"),
        ),
        None => Ok(()),
    }
}

pub fn describe(trail: &Trail, outage: &Outage) -> String {
    let since = jiff::Timestamp::from_second(outage.since).unwrap_or_default();
    format!("{} since {since} ({} ago)", outage.state(), trail.since(outage.since))
}

pub fn if_dead(name: &str, node: &Node) -> String {
    if node.out_of_service {
        return format!(
            "{name} is tainted out-of-service, so Kubernetes now deletes its pods and detaches their volumes. If it \
             does not, look for pods that tolerate the taint or have finalizers, and check kube-controller-manager."
        );
    }
    let state = match node.outage.as_ref().is_some_and(|outage| outage.reported) {
        true => "Its kubelet still reports, so its pods may still write.",
        false => "A pod on a dead node stays Terminating, and keeps its volumes.",
    };
    format!(
        "{state} Bring {name} back, or make sure that the machine is powered off and only then run: kubectl taint \
         nodes {name} {OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute"
    )
}

pub fn is_unmanaged(trail: &mut Trail, case: &Case) -> Followed {
    let name = case.node;
    match trail.get::<Node>(name)?.found() {
        Some(node) if node.managed => {
            trail.ok(NodeManaged, format!("node {name}: the controller manager attaches for it"))
        }
        Some(_) if case.attachment.is_none() => {
            return trail.root(
                NodeNotManaged,
                format!("node {name}: not managed by the attach/detach controller"),
                "Run its kubelet with enableControllerAttachDetach: true, which sets the annotation \
                 volumes.kubernetes.io/controller-managed-attach-detach.",
            );
        }
        _ => {}
    }
    Ok(())
}

pub fn is_full(trail: &mut Trail, case: &Case) -> Followed {
    let name = case.node;
    let registration = trail.get::<CsiNode>(name)?.found().and_then(|it| it.registration(case.driver));
    let Some(limit) = registration.and_then(|it| it.limit) else { return Ok(()) };
    let own = case.attachment.map(|it| &it.core.meta.name);
    let attachments = trail.snapshot.linked::<Attachment>(Link::Node(name.clone()))?;
    let others = attachments.filter(|(key, it)| Some(*key) != own && it.core.attacher == *case.driver);
    let (used, leaving) = others.fold((0, 0), |(used, leaving), (_, it)| {
        (used + usize::from(it.core.attached), leaving + usize::from(it.core.attached && it.core.meta.deleting))
    });
    if used < limit {
        return Ok(());
    }
    let message = format!("node {name}: at its volume limit, with {used} of {limit} attachments");
    if leaving > 0 {
        let next = format!("Their detach makes room. See what holds it up: kubectl attachments why node/{name}");
        return trail.root(VolumeLimitReached, format!("{message}, {leaving} of them still detaching"), next);
    }
    let next = format!(
        "Make room: cordon the node and delete the waiting pod, so that its successor goes to another node. Or look \
         for leftovers: kubectl attachments list --node {name} --problems"
    );
    trail.root(VolumeLimitReached, message, next)
}

pub fn has_new_id(trail: &mut Trail, case: &Case) -> Followed {
    let published = case.attachment.and_then(|it| it.core.node_id.as_ref());
    let (Some(published), Some(current)) = (published, resolve::node_id(trail.snapshot, case.node, case.driver)?)
    else {
        return Ok(());
    };
    if published == current {
        return Ok(());
    }
    trail.root(
        NodeIDChanged,
        format!(
            "node {}: its ID changed from {published} to {current}, and the disk is attached to the old one",
            case.node
        ),
        format!(
            "The machine was replaced under its name. Make sure that {published} is off, stop the pod, and have the \
             volume detached so that it is attached anew: {}",
            case.command("detach")
        ),
    )
}

/// A machine that is made anew under its name and ID, as a preempted one is, comes without its disks.
pub fn is_recreated(trail: &mut Trail, case: &Case) -> Followed {
    let (node, attachment) = (trail.get::<Node>(case.node)?.found(), case.attachment);
    if node.zip(attachment).is_some_and(|(node, attachment)| node.created > attachment.created) {
        trail.note(
            NodeRecreated,
            format!("node {}: is newer than the attachment, so its machine may lack the disk", case.node),
        );
    }
    Ok(())
}

/// Cloned machines have one ID, so the disk goes to the wrong one.
pub fn shares_id(trail: &mut Trail, case: &Case) -> Followed {
    let id = resolve::node_id(trail.snapshot, case.node, case.driver)?.filter(|_| case.attachment.is_some());
    let Some(id) = id else { return Ok(()) };
    let mut alike = trail.snapshot.linked::<CsiNode>(Link::NodeId(case.driver.clone(), id.clone()))?;
    let Some((other, _)) = alike.find(|(name, _)| *name != case.node) else { return Ok(()) };
    trail.root(
        NodeIDShared,
        format!("CSINode {other}: has the ID {id} too, so the driver cannot tell it from node {}", case.node),
        "The disk may have gone to the other machine. Give each machine an ID of its own, and register the driver \
         again. If the other node is a leftover of this one, delete it.",
    )
}

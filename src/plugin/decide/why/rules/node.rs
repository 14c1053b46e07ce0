//! The Node and its CSINode.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};

use super::advice::{self, command};
use crate::{
    model::Text,
    plugin::{
        decide::why::{case::Case, finding::*},
        objects::{Attachment, CsiNode, Node, Registration},
    },
};

pub fn not_found(case: &Case) -> Outcome {
    let name = given(case.node_name)?;
    when(case.snapshot.get::<Node>(name)?.is_none())?;
    let message = format!("node {name}: not found, so it is unknown what its machine still has mounted");
    match case.subject {
        Some(attachment) if attachment.core.meta.deleting => note(message),
        Some(attachment) => problem(message, advice::deleted_node(attachment)),
        None => problem(
            message,
            "Bring the node back, or make sure that its machine is off, and have its pods scheduled anew and its \
             volumes detached.",
        ),
    }
}

pub fn not_ready(case: &Case) -> Outcome {
    let (name, node) = case.node()?;
    let message = format!("node {name}: {}", advice::outage(given(node.outage.as_ref())?, case.now));
    match case.subject {
        // Kubernetes has let go already, so the node is no longer in the way.
        Some(attachment) if attachment.core.meta.deleting => note(message),
        _ => problem(message, advice::dead_node(name, node)),
    }
}

pub fn still_out_of_service(case: &Case) -> Outcome {
    let (name, node) = case.node()?;
    when(node.out_of_service && node.outage.is_none())?;
    problem(
        format!("node {name}: Ready, but tainted out-of-service, so its volumes are detached even while mounted"),
        advice::remove_taint(name),
    )
}

pub fn not_managed(case: &Case) -> Outcome {
    let (name, node) = case.node()?;
    when(!node.managed && case.awaits_attach()?)?;
    problem(
        format!("node {name}: not managed by the attach/detach controller"),
        "Run its kubelet with enableControllerAttachDetach: true, which sets the annotation \
         volumes.kubernetes.io/controller-managed-attach-detach.",
    )
}

pub fn managed(case: &Case) -> Outcome {
    let (name, node) = case.node()?;
    when(node.managed && node.outage.is_none())?;
    ok(format!("node {name}: the controller manager attaches for it"))
}

pub fn affinity_conflict(case: &Case) -> Outcome {
    let ((name, volume), (node_name, node)) = (case.volume()?, case.node()?);
    let terms = given(volume.node_affinity.as_ref())?;
    when(!terms.iter().any(|term| is_selected(term, &node.labels)))?;
    let unmet = terms.iter().flat_map(|term| term.match_expressions.iter().flatten());
    let unmet = unmet.filter(|it| !is_met(it, &node.labels)).map(|it| {
        let actual = node.labels.get(&it.key).map_or("no such label", String::as_str);
        format!(
            "{} {} [{}], and the node has {actual}",
            it.key,
            it.operator,
            it.values.clone().unwrap_or_default().join(", ")
        )
    });
    let unmet = Vec::from_iter(unmet).join("; or ");
    let message = format!("PersistentVolume {name}: its node affinity excludes node {node_name}: it asks for {unmet}");
    if case.is_mounted() {
        return note(message);
    }
    problem(message, "Run the pod on a node that the disk can reach, or restore the node's topology labels.")
}

/// As the kubelet judges it, by labels alone.
fn is_selected(term: &NodeSelectorTerm, labels: &BTreeMap<String, String>) -> bool {
    *term != NodeSelectorTerm::default() && term.match_expressions.iter().flatten().all(|it| is_met(it, labels))
}

fn is_met(requirement: &NodeSelectorRequirement, labels: &BTreeMap<String, String>) -> bool {
    let (label, values) = (labels.get(&requirement.key), requirement.values.as_deref().unwrap_or_default());
    let order = || Some(label?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match &*requirement.operator {
        "In" => label.is_some_and(|label| values.contains(label)),
        "NotIn" => label.is_none_or(|label| !values.contains(label)),
        "Exists" => label.is_some(),
        "DoesNotExist" => label.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => true,
    }
}

fn registration<'a>(case: &Case<'a>) -> Result<(&'a Text, Option<&'a Registration>), Skip> {
    let (disk, node) = given(case.disk.as_ref().zip(case.node_name))?;
    Ok((node, case.snapshot.get::<CsiNode>(node)?.and_then(|it| it.registration(&disk.driver))))
}

pub fn driver_not_registered(case: &Case) -> Outcome {
    let (node, registration) = registration(case)?;
    // A CSINode goes with its Node, and that says more.
    when(registration.is_none() && !matches!(case.snapshot.get::<Node>(node), Ok(None)))?;
    let driver = &given(case.disk.as_ref())?.driver;
    let message = format!("CSINode {node}: driver {driver} is missing, so it is not registered on the node");
    if case.is_mounted() || case.subject.is_some_and(|it| it.core.meta.deleting) {
        return note(message);
    }
    problem(
        message,
        format!(
            "Check the driver's name, and that its node plugin and registrar run on {node} and tolerate its taints."
        ),
    )
}

pub fn driver_registered(case: &Case) -> Outcome {
    let (node, registration) = registration(case)?;
    ok(format!("CSINode {node}: the driver knows it as {}", given(registration)?.node_id))
}

pub fn id_changed(case: &Case) -> Outcome {
    let (node, registration) = registration(case)?;
    let (current, attachment) = (&given(registration)?.node_id, given(case.attachment()?.filter(|it| it.is_usable()))?);
    let published = given(attachment.core.node_id.as_ref().filter(|id| *id != current))?;
    problem(
        format!("node {node}: its ID changed from {published} to {current}, and the disk is attached to the old one"),
        format!(
            "The machine was replaced under its name. Make sure that {published} is off, stop the pod, and have the \
             volume detached so that it is attached anew: {}",
            command("detach", attachment)
        ),
    )
}

/// A machine that is made anew under its name and ID, as a preempted one is, comes without its disks.
pub fn recreated(case: &Case) -> Outcome {
    let ((name, node), attachment) = (case.node()?, given(case.attachment()?.filter(|it| it.is_usable()))?);
    when(node.created > attachment.created && case.pod.is_some() && !case.is_mounted())?;
    note(format!(
        "node {name}: is newer than the attachment, so its machine may lack the disk; if the mount finds no device, \
         stop the pod until the volume is detached"
    ))
}

/// Cloned machines have one ID, so the disk goes to the wrong one.
pub fn id_shared(case: &Case) -> Outcome {
    when(case.pod.is_some() && !case.is_mounted())?;
    let ((disk, _), (node, registration)) = (case.placement()?, registration(case)?);
    let id = &given(registration)?.node_id;
    let has_id = |it: &CsiNode| it.registration(&disk.driver).is_some_and(|it| it.node_id == *id);
    let (other, _) = given(case.snapshot.all::<CsiNode>()?.iter().find(|(name, it)| *name != node && has_id(it)))?;
    note(format!("CSINode {other}: has the ID {id} too, so the driver cannot tell it from node {node}"))
}

pub fn volume_limit(case: &Case) -> Outcome {
    when(case.awaits_attach()?)?;
    let ((disk, node), limit) = (case.placement()?, given(given(registration(case)?.1)?.limit)?);
    let own = case.attachment()?.map(|it| &it.core.meta.name);
    let others = case.snapshot.all::<Attachment>()?.values().map(|it| &it.core).filter(|it| Some(&it.meta.name) != own);
    let used = others.filter(|it| it.node == *node && it.attacher == disk.driver).count();
    when(used >= limit)?;
    problem(
        format!("node {node}: at its volume limit, with {used} of {limit} attachments"),
        format!("Move a pod to another node, or look for leftovers: kubectl attachments list --node {node} --problems"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_of_a_node_selector() {
        let labels = [("rack".to_owned(), "7".to_owned())].into();
        for (operator, value, present, absent) in [
            ("In", "7", true, false),
            ("In", "8", false, false),
            ("NotIn", "7", false, true),
            ("Exists", "", true, false),
            ("DoesNotExist", "", false, true),
            ("Gt", "6", true, false),
            ("Lt", "7", false, false),
            ("Lt", "10", true, false),
        ] {
            let values = Some(vec![value.into()]);
            let requirement = NodeSelectorRequirement { key: "rack".into(), operator: operator.into(), values };
            let met = [&labels, &BTreeMap::new()].map(|labels| is_met(&requirement, labels));
            assert_eq!(met, [present, absent], "{operator} {value}");
        }
    }
}

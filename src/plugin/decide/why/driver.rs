//! The programs that have to act: the driver's node plugin, its controller, and the controller manager.

use std::collections::BTreeSet;

use super::{
    advice::{kubectl, logs},
    case::Case,
    finding::Reason::*,
    mount,
    trail::{Followed, Seen, Trail},
};
use crate::{
    model::Text,
    plugin::{
        decide::{errors::Reported, resolve::Leader},
        links::Link,
        objects::{CsiNode, DaemonSet, Node, Pod, Role, Startup, WorkloadKind},
        snapshot::{Decided, split, visible},
    },
};

pub const ASK_CONTROLLER_MANAGER: &str =
    "That is the controller manager's work. If this lasts, check that kube-controller-manager runs, and read its log.";

/// Whether the kubelet can reach the driver, as every mount and unmount needs.
pub fn serves_node<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Followed {
    is_unregistered(trail, case)?;
    is_failing(trail, case)
}

pub fn is_unregistered<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Followed {
    let registration = match trail.get::<CsiNode>(case.node)? {
        Seen::Found(csi_node) => csi_node.registration(case.driver),
        Seen::Missing => None,
        Seen::Hidden => return Ok(()),
    };
    let Some(registration) = registration else { return unregistered(trail, case) };
    trail.ok(DriverRegistered, format!("CSINode {}: the driver knows it as {}", case.node, registration.node_id));
    Ok(())
}

/// A CSINode outlives the pod that registered the driver.
pub fn is_failing<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Followed {
    let Some(pod) = visible(node_plugin(trail, case))?.flatten() else { return Ok(()) };
    let Some(trouble) = trouble(trail, pod)? else { return Ok(()) };
    let message = format!("driver {} does not work on node {}: its pod {} {trouble}", case.driver, case.node, pod.key);
    trail.root(DriverPodFailing, message, mend(pod))
}

/// Follows a driver that the kubelet does not know to its pod on that node, or to what keeps that pod away.
pub fn unregistered<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Followed {
    let (why, next) = match trail.see(node_plugin(trail, case))?.flatten() {
        Some(pod) => of_pod(trail, pod)?,
        None => without_pod(trail, case)?,
    };
    trail.root(
        DriverNotRegistered,
        format!("driver {} is not registered on node {}{why}", case.driver, case.node),
        next,
    )
}

fn of_pod(trail: &mut Trail, pod: &Pod) -> Decided<(String, String)> {
    Ok(match trouble(trail, pod)? {
        Some(trouble) => (format!(": its pod {} {trouble}", pod.key), mend(pod)),
        None => (
            format!(", although its pod {} runs there", pod.key),
            format!(
                "Check that the node plugin's paths are this kubelet's root directory, and restart its pod so that it \
                 registers again. Its registrar's log says more: {}",
                logs(&pod.key)
            ),
        ),
    })
}

fn without_pod<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Decided<(String, String)> {
    let (name, node) = (case.node, trail.get::<Node>(case.node)?.found());
    let sets = trail.see(trail.snapshot.all::<DaemonSet>())?.into_iter().flatten();
    let own = sets.filter(|(_, set)| set.component.as_ref().is_some_and(|it| it.is(Role::NodePlugin, case.driver)));
    // A driver may have one for each operating system.
    let own = own.min_by_key(|(key, set)| (!node.is_some_and(|it| set.constraints.selects(name, it)), key.len()));
    if let (Some((key, set)), Some(node)) = (own, node) {
        if let Some(hindrance) = set.constraints.hindrance(name, node) {
            let next = format!(
                "Let the node plugin run there: add the toleration or widen the selector ({}), or change the node.",
                kubectl("edit daemonset", key)
            );
            return Ok((format!(": DaemonSet {key} has no pod there, as the node {hindrance}"), next));
        }
        let (namespace, set_name) = split(key);
        let is_meant = |pod: &&Pod| {
            pod.workload.as_ref().is_some_and(|it| it.kind == WorkloadKind::DaemonSet && *it.name == *set_name)
                && pod.constraints.as_ref().is_some_and(|it| it.selects(name, node))
        };
        let pending = trail.see(trail.snapshot.pods_in(namespace))?.into_iter().flatten().find(is_meant);
        let next = format!("See why the node plugin's pod is not created: {}", kubectl("describe daemonset", key));
        return pending.map_or(Ok((format!(": DaemonSet {key} has no pod there"), next)), |pod| of_pod(trail, pod));
    }

    let mut why = String::new();
    let taints =
        Vec::from_iter(node.iter().flat_map(|it| &it.taints).filter(|it| it.stops_daemons()).map(ToString::to_string));
    if !taints.is_empty() {
        why += &format!(", whose taint {} may keep the driver's pod away", taints.join(", "));
    }
    let mut next = format!(
        "Get the driver's node plugin running on {name}: its DaemonSet must select the node and tolerate its taints."
    );
    let registered =
        visible(trail.snapshot.linked::<CsiNode>(Link::Driver(case.driver.clone())))?.map(|mut it| it.next());
    if let Some(None) = registered {
        let others: BTreeSet<_> =
            trail.get::<CsiNode>(name)?.found().iter().flat_map(|it| &it.drivers).map(|it| &*it.driver).collect();
        why += "; no other node has it either";
        if !others.is_empty() {
            why += &format!(", and this one has {}", Vec::from_iter(others).join(", "));
        }
        next = format!("Check the driver's name, and that it is installed. {next}");
    }
    Ok((why, next))
}

pub fn node_plugin<'a>(trail: &Trail<'a>, case: &Case) -> Decided<Option<&'a Pod>> {
    let pods = trail.snapshot.pods_on(case.node, None)?.into_iter();
    let own = pods.filter(|pod| pod.component.as_ref().is_some_and(|it| it.is(Role::NodePlugin, case.driver)));
    Ok(own.max_by_key(|pod| pod.created))
}

/// A pod of the driver's controller that runs, if one can be told. If there are some and none runs, that is the root.
pub fn controller<'a>(trail: &mut Trail<'a>, driver: &str, role: Role) -> Followed<Option<&'a Text>> {
    let pods = visible(trail.snapshot.linked::<Pod>(Link::Role(role)))?.into_iter().flatten();
    let mut broken = None;
    for (key, pod) in pods.filter(|(_, pod)| pod.component.as_ref().is_some_and(|it| it.is(role, driver))) {
        let node = pod.node.as_ref().map(|name| trail.get::<Node>(name)).transpose()?.and_then(|it| it.found());
        let outage = node.and_then(|it| it.outage.as_ref()).map(|it| format!("is on a node that is {}", it.state()));
        let Some(trouble) = outage.or(trouble(trail, pod)?) else { return Ok(Some(key)) };
        broken = broken.or(Some((pod, trouble)));
    }
    let Some((pod, trouble)) = broken else { return Ok(None) };
    let message = format!("the controller of driver {driver} does not work: its pod {} {trouble}", pod.key);
    trail.root(DriverPodFailing, message, mend(pod))
}

fn trouble(trail: &mut Trail, pod: &Pod) -> Decided<Option<String>> {
    Ok(Some(match &pod.startup {
        Startup::Unscheduled(reason) => format!("is not scheduled: {}", reason.as_deref().unwrap_or("no reason given")),
        Startup::Rejected(reason) => format!("was ended: {reason}"),
        Startup::Mounted(Some(trouble)) => format!("fails: {trouble}"),
        _ if pod.deleted.is_some() => "is Terminating".into(),
        Startup::Creating => {
            let said = Reported::most_telling(mount::warnings(trail, pod)?.into_iter().map(|it| &*it.message));
            said.map_or("has not started".into(), |said| format!("has not started: {}", said.text))
        }
        Startup::Mounted(None) => match pod.component.as_ref().and_then(|it| it.unready.as_ref()) {
            Some(container) => format!("runs, but its container {container} is not ready"),
            None => return Ok(None),
        },
    }))
}

fn mend(pod: &Pod) -> String {
    match pod.startup {
        Startup::Mounted(_) => format!("Get the driver's pod running. See why it fails: {}", logs(&pod.key)),
        _ => format!("Get the driver's pod running. See what it waits for: {}", kubectl("describe pod", &pod.key)),
    }
}

/// A cluster need not show this Lease, so only one that has run out says anything.
pub fn controller_manager(trail: &mut Trail) -> Followed {
    let leases = visible(trail.snapshot.leases_named("kube-controller-manager"))?.unwrap_or_default();
    let Some((key, lease)) = leases.into_iter().find(|(key, _)| split(key).0 == "kube-system") else { return Ok(()) };
    let Some(vacancy) = Leader::of(lease, trail.now).vacancy(key) else { return Ok(()) };
    trail.root(
        ControllerManagerDown,
        format!("no live kube-controller-manager: {vacancy}"),
        "No attach or detach is asked for without it. Check that kube-controller-manager runs, and read its log.",
    )
}

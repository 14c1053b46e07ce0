//! Which pod and container run the driver's attacher.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

use crate::{model::names::sanitise, plugin::cluster::AttacherPod};

/// A standby if there is one, since the check takes some memory and CPU. `holder` is that of the driver's Lease.
pub fn choose_pod<'a>(pods: &'a [AttacherPod], holder: Option<&str>, driver: &str) -> Result<&'a Pod> {
    let is_holder = |pod: &Pod| holder.is_some_and(|holder| identities(pod).any(|identity| identity == holder));
    let running = || pods.iter().filter(|it| is_running(&it.pod));

    // Pods in the host's network share its name, so the Lease alone may point at several drivers' pods.
    let clues: [&dyn Fn(&AttacherPod) -> bool; 3] =
        [&|it| is_holder(&it.pod) && it.names_driver, &|it| is_holder(&it.pod), &|it| it.names_driver];
    let mut matches = clues.into_iter().map(|clue| Vec::from_iter(running().filter(|it| clue(it)).map(|it| &it.pod)));
    let found = matches.find(|found| !found.is_empty()).unwrap_or_default();
    let Some(first) = found.first().copied() else {
        bail!("found no running attacher of driver {driver}; name its pod with --namespace and --pod");
    };
    if found.iter().any(|pod| owner(pod) != owner(first)) {
        let names = Vec::from_iter(found.into_iter().map(full_name)).join(", ");
        bail!("cannot tell which of {names} runs the attacher of driver {driver}; name it with --namespace and --pod");
    }
    let mut replicas = running().map(|it| &it.pod).filter(|pod| owner(pod) == owner(first));
    Ok(replicas.find(|pod| !is_holder(pod)).unwrap_or(first))
}

pub fn attacher_container<'a>(pod: &'a Pod, name: Option<&str>) -> Result<&'a Container> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    let sidecars = spec.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
    let all = Vec::from_iter(spec.containers.iter().chain(sidecars));
    let is_wanted = |container: &Container| name.map_or_else(|| is_attacher(container), |name| container.name == name);
    if let [only] = Vec::from_iter(all.iter().filter(|it| is_wanted(it)))[..] {
        return Ok(only);
    }
    let names = Vec::from_iter(all.iter().map(|it| it.name.as_str())).join(", ");
    bail!("cannot tell the attacher's container in pod {}; name one of {names} with --container", full_name(pod))
}

pub fn is_running(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    phase == Some("Running") && pod.metadata.deletion_timestamp.is_none()
}

pub fn namespace(pod: &Pod) -> &str {
    pod.metadata.namespace.as_deref().unwrap_or_default()
}

pub fn full_name(pod: &Pod) -> String {
    format!("{}/{}", namespace(pod), pod.name_any())
}

fn is_attacher(container: &Container) -> bool {
    let image = container.image.as_deref().and_then(|image| image.rsplit('/').next());
    container.name.contains("attacher") || image.is_some_and(|image| image.contains("attacher"))
}

/// What an attacher in the pod may call itself in a Lease: its host's name.
fn identities(pod: &Pod) -> impl Iterator<Item = String> {
    let spec = pod.spec.as_ref();
    let node = spec.filter(|spec| spec.host_network == Some(true)).and_then(|spec| spec.node_name.as_deref());
    let own = spec.and_then(|spec| spec.hostname.as_deref()).or(pod.metadata.name.as_deref());
    [own, node, node.and_then(|node| node.split('.').next())].into_iter().flatten().map(sanitise)
}

/// The UID of what made the pod, or else its own.
fn owner(pod: &Pod) -> Option<&String> {
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    controller.map(|owner| &owner.uid).or(pod.metadata.uid.as_ref())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, owner: &str, node: &str, names_driver: bool) -> AttacherPod {
        let owner = json!({"apiVersion": "v1", "kind": "Set", "name": owner, "uid": owner, "controller": true});
        let pod = json!({
            "metadata": {"namespace": "storage", "name": name, "ownerReferences": [owner]},
            "spec": {"containers": [], "hostNetwork": true, "nodeName": node},
            "status": {"phase": "Running"},
        });
        AttacherPod { pod: serde_json::from_value(pod).unwrap(), names_driver }
    }

    #[test]
    fn the_leaders_standby_is_chosen_and_doubt_is_an_error() {
        let chosen = |pods: &[AttacherPod], holder| choose_pod(pods, holder, "d").ok().map(Pod::name_any);
        let pods = [pod("other", "x", "n1.lan", false), pod("a", "y", "n1.lan", true), pod("b", "y", "n2", true)];
        assert_eq!(chosen(&pods, Some("n1-lan")).as_deref(), Some("b"));
        assert_eq!(chosen(&pods, Some("b")).as_deref(), Some("a"));
        assert_eq!(chosen(&pods[..2], Some("n1")).as_deref(), Some("a"));
        assert_eq!(chosen(&pods, None).as_deref(), Some("a"));
        assert_eq!(chosen(&pods[..1], None), None);
        assert_eq!(chosen(&[pod("a", "x", "n", true), pod("b", "y", "n", true)], None), None);
    }
}

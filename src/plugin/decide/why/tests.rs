use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};

use super::{
    SubjectKind as Of,
    finding::Reason::{self, *},
    *,
};
use crate::{
    model::{OrphanKind, SecretRef, fixtures},
    plugin::decide::fixtures::{Edit, NOW, World, disk, error},
};

fn lease(world: &mut World, holder: Option<&str>, renewed: i64) {
    world.request("a").core.meta.finalizers = [fixtures::driver().finalizer].into();
    world.lease(holder, renewed);
}

fn secret() -> Option<std::sync::Arc<SecretRef>> {
    Some(SecretRef { namespace: "ns".into(), name: "login".into() }.into())
}

fn no_attach(world: &mut World) {
    world.put(&disk().driver, CsiDriver { attach_required: false, ..CsiDriver::default() });
}

fn limit(world: &mut World, limit: usize) {
    world.edit::<CsiNode>("a").drivers[0].limit = Some(limit);
    world.request_as("other", "other", "a").core.attached = true;
    world.request("a").error = error("full");
}

/// Attached to the pod's node, as the node's status knows.
fn ready(world: &mut World) -> &mut Attachment {
    ready_on(world, "a")
}

fn ready_on<'a>(world: &'a mut World, node: &str) -> &'a mut Attachment {
    world.list_on(node);
    world.attach(node)
}

fn run(world: &mut World) {
    world.web().startup = Startup::Mounted(None);
}

/// The pod `old` has the volume mounted on the node `b`.
fn held(world: &mut World) -> &mut Pod {
    world.attach("b");
    world.use_on("b");
    world.pod("old", "data", "b")
}

fn unschedule(world: &mut World, reason: Option<&str>) {
    (world.web().node, world.web().startup) = (None, Startup::Unscheduled(reason.map(Text::from)));
}

fn unbind(world: &mut World, reason: &str, message: &str) {
    world.edit::<Claim>("ns/data").phase = "Pending".into();
    world.event("ns/data", reason, message).is_warning = reason.contains("Failed");
}

fn deployment(revision: &str) -> Option<Workload> {
    Some(Workload { kind: WorkloadKind::Deployment, name: "app".into(), revision: Some(revision.into()) })
}

fn zone(world: &mut World, of_node: &str) {
    let zone = NodeSelectorRequirement { key: "zone".into(), operator: "In".into(), values: Some(vec!["east".into()]) };
    let term = NodeSelectorTerm { match_expressions: Some(vec![zone]), match_fields: None };
    world.edit::<Volume>("data").affinity = Some(Affinity(vec![term]));
    world.edit::<Node>("a").labels.insert("zone".into(), of_node.into());
}

fn add_volume(world: &mut World, name: &str, source: PodSource) {
    world.web().volumes.push(PodVolume { name: name.into(), source });
}

fn claim(name: &str, owner: ClaimOwner) -> PodSource {
    PodSource::Claim { key: format!("ns/{name}").into(), owner }
}

fn delete_volume(world: &mut World, finalizer: &str) {
    let meta = &mut world.edit::<Volume>("data").core.meta;
    (meta.deleting, meta.finalizers) = (true, [finalizer.into()].into());
}

fn no_pod(world: &mut World) {
    world.remove::<Pod>("ns/web");
}

fn mount_error(world: &mut World, error: &str) {
    world.event("web", "FailedMount", &format!("MountVolume.MountDevice failed for volume \"data\" : {error}"));
}

fn component(role: Role) -> Component {
    Component {
        roles: vec![role],
        names: "csi".into(),
        settings: format!("/plugins/{}", disk().driver).into(),
        unready: None,
    }
}

/// A taint that the driver's DaemonSet does not tolerate has taken its pod off the node.
fn evict_driver(world: &mut World, node: &str) {
    world.edit::<CsiNode>(node).drivers.clear();
    world.edit::<Node>(node).taints.push(Taint { key: "drain".into(), value: "".into(), effect: "NoSchedule".into() });
    let constraints = Constraints { is_daemon: true, ..Constraints::default() };
    world.put("system/csi", DaemonSet { component: Some(component(Role::NodePlugin)), constraints });
}

fn crash(world: &mut World, role: Role, node: &str) {
    let pod = world.pod("csi", "none", node);
    pod.volumes.clear();
    (pod.component, pod.startup) = (Some(component(role).into()), Startup::Mounted(Some("CrashLoopBackOff".into())));
}

fn drain(world: &mut World) -> &mut Pod {
    world.edit::<Node>("b").draining = true;
    world.list_on("b");
    let pod = held(world);
    pod.startup = Startup::Mounted(None);
    pod
}

fn delete_claim(world: &mut World) {
    world.edit::<Claim>("ns/data").deleting = Some(["kubernetes.io/pvc-protection".into()].into());
}

/// The claim has gone, and the disk is to follow.
fn release(world: &mut World) {
    world.remove::<Claim>("ns/data");
    let volume = world.edit::<Volume>("data");
    (volume.phase, volume.goes_with_claim) = ("Released".into(), true);
}

fn unprovisioned(world: &mut World) -> &mut Claim {
    world.remove::<Volume>("data");
    world.put("class", StorageClass { provisioner: Some(disk().driver), waits_for_pod: false });
    let claim = world.edit::<Claim>("ns/data");
    (claim.phase, claim.volume, claim.terms.class) = ("Pending".into(), None, Some("class".into()));
    claim
}

fn in_tree(world: &mut World) {
    (world.profile().origin, world.profile().driver) = (crate::model::Origin::InTree, "ebs.csi.aws.com".into());
}

const BAD_DISK: &str = r#"MountVolume.MountDevice failed for volume "data" : bad superblock"#;
const WEB: (Of, &str) = (Of::Pod, "web");
const PV: (Of, &str) = (Of::PersistentVolume, "data");
const PVC: (Of, &str) = (Of::PersistentVolumeClaim, "data");
const NODE: (Of, &str) = (Of::Node, "b");

/// The subject, its state, the reason of the only cause, and words from its message or next step.
type Incident = ((Of, &'static str), Edit, Reason, &'static str);

#[rustfmt::skip]
const INCIDENTS: &[Incident] = &[
    (WEB, |w| { ready(w); run(w); held(w).startup = Startup::Mounted(None) }, MultiAttached, "to node a and to node b"),
    (WEB, |w| { ready(w); run(w); w.use_on("b"); w.attach("b"); }, MultiAttached, "Two writers"),
    (WEB, |w| { ready(w); run(w); w.detach("b").error = error("busy") }, DetachFailed, "from node b fails: busy"),
    (WEB, |w| { ready(w); run(w); w.attach("b"); }, HeldByOtherNode, "detach data --node b"),
    (WEB, |w| w.remove::<Claim>("ns/data"), ClaimNotFound, "Create"),
    (WEB, |w| { ready(w); add_volume(w, "more", claim("absent", ClaimOwner::Pod)) }, ClaimNotFound, "controller manager"),
    (WEB, |w| w.web().volumes[0].source = claim("data", ClaimOwner::Pod), ClaimNotOwned, "someone else's"),
    (WEB, |w| unbind(w, "WaitForFirstConsumer", ""), ClaimAwaitsPod, "nodeName"),
    (WEB, |w| { unbind(w, "WaitForFirstConsumer", ""); unschedule(w, Some("Insufficient cpu")) }, PodNotScheduled, "Insufficient cpu"),
    (WEB, |w| { unbind(w, "ProvisioningFailed", "quota"); unbind(w, "ExternalProvisioning", ""); unschedule(w, None) }, ClaimNotBound, "quota"),
    (WEB, |w| w.edit::<Claim>("ns/data").phase = "Lost".into(), ClaimNotBound, "(Lost)"),
    (WEB, |w| w.edit::<Claim>("ns/data").deleting = Some(["protection".into()].into()), ClaimTerminating, "Retain"),
    (WEB, |w| w.remove::<Volume>("data"), VolumeNotFound, "Keep the claim"),
    (NODE, |w| { w.attach("b"); w.remove::<Volume>("data") }, VolumeNotFound, "same name and handle"),
    (WEB, |w| w.edit::<Volume>("data").claim = None, VolumeBoundElsewhere, "whose data"),
    (WEB, |w| w.edit::<Volume>("data").core.spec = Err("odd".into()), VolumeNotTranslatable, "CSI: odd"),
    (WEB, |w| w.web().volumes[0].source = PodSource::Inline(Err("odd".into())), VolumeNotTranslatable, "template"),
    (WEB, |w| delete_volume(w, "x"), VolumeTerminating, "will not be attached"),
    (PV, |w| { no_pod(w); release(w); w.attach("b"); delete_volume(w, &fixtures::driver().finalizer) }, AttachmentUnwanted, "detach data --node b"),
    (PV, |w| { no_pod(w); release(w); delete_volume(w, &fixtures::driver().finalizer) }, VolumeTerminating, "should let it go"),
    (PV, |w| { no_pod(w); delete_volume(w, "kubernetes.io/pv-protection") }, VolumeTerminating, "bound to claim ns/data"),
    (WEB, |w| { ready(w); w.volume("alias", "disk"); add_volume(w, "again", claim("alias", ClaimOwner::Anyone)) }, VolumeListedTwice, "v and again"),
    (WEB, |w| { ready(w); run(w); no_attach(w) }, AttachRequiredChanged, "leftover"),
    (WEB, |w| w.remove::<Node>("a"), NodeNotFound, "scheduled anew"),
    (PV, |w| { no_pod(w); w.attach("b"); w.remove::<Node>("b") }, NodeNotFound, "detach data --node b --force"),
    (WEB, |w| { ready(w); run(w); w.kill("a") }, NodeNotReady, "unreachable since 1970-01-01T00:06:40Z (10m ago)"),
    (WEB, |w| w.edit::<Node>("a").out_of_service = true, NodeStillOutOfService, "out-of-service-"),
    (WEB, |w| w.edit::<Node>("a").managed = false, NodeNotManaged, "enableControllerAttachDetach"),
    (WEB, |w| { zone(w, "west"); w.request("a").error = error("no") }, NodeAffinityConflict, "zone=east, and node a has zone=west"),
    (WEB, |w| w.remove::<CsiNode>("a"), DriverNotRegistered, "node plugin"),
    (WEB, |w| { no_attach(w); w.remove::<CsiNode>("a") }, DriverNotRegistered, "tolerate"),
    (WEB, |w| ready(w).core.node_id = Some("id-old".into()), NodeIDChanged, "from id-old to id-a"),
    (WEB, |w| { held(w); w.remove::<Node>("b") }, HeldByDeletedNode, "mounted there is unknown"),
    (WEB, |w| { held(w).deleted = Some(0); w.kill("b") }, HeldByDeadNode, "kubectl taint nodes b node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"),
    (WEB, |w| { held(w); w.kill("b"); w.edit::<Node>("b").out_of_service = true }, HeldByDeadNode, "tolerate the taint"),
    (WEB, |w| w.attach("b").core.mark = Some(Box::new(Ok(Default::default()))), HeldByManualMount, "unmount"),
    (WEB, |w| { held(w).workload = deployment("1"); w.web().workload = deployment("2") }, HeldByOldRevision, "Recreate"),
    (WEB, |w| { held(w).workload = deployment("1"); w.web().workload = deployment("1") }, HeldByPod, "one replica"),
    (WEB, |w| held(w).deleted = Some(NOW), HeldByPod, "Wait for ns/old"),
    (WEB, |w| { w.volume("alias", "disk"); w.pod("db", "alias", "b"); w.request_as("x", "alias", "b"); }, HeldByPod, "for pod ns/db"),
    (WEB, |w| { w.attach("b"); w.use_on("b") }, HeldByMount, "has to unmount"),
    (WEB, |w| _ = w.attach("b"), HeldByOtherNode, "detach data --node b"),
    (WEB, |w| { w.attach("b"); w.hide::<Node>() }, HeldByOtherNode, "mounted there is unknown"),
    (WEB, |w| w.list_on("b"), HeldInNodeStatus, "only its volumesAttached"),
    (WEB, |w| { w.orphan("b", OrphanKind::MaybeMounted); w.request("a").error = error("in use") }, Orphaned, "forget data --node b"),
    (WEB, |w| { w.orphan("b", OrphanKind::MaybeMounted); ready(w); run(w) }, Orphaned, "in the storage system"),
    (WEB, |w| { w.orphan("a", OrphanKind::MaybeMounted); w.request("a").error = error("no") }, AttachFailed, "fails: no"),
    (PV, |w| { no_pod(w); w.orphan("b", OrphanKind::NeverAttached); }, Orphaned, "forget"),
    (NODE, |w| _ = w.orphan("b", OrphanKind::MaybeMounted), Orphaned, "storage system"),
    (WEB, |w| limit(w, 1), VolumeLimitReached, "1 of 1"),
    (WEB, |w| limit(w, 2), AttachFailed, "retry data --node a"),
    (WEB, |w| w.profile().publish_secret = secret(), SecretNotFound, "ns/login"),
    (WEB, |w| { ready(w); w.profile().node_stage_secret = secret() }, SecretNotFound, "ns/login"),
    (WEB, |w| { no_attach(w); w.profile().node_publish_secret = secret() }, SecretNotFound, "ns/login"),
    (WEB, |w| { w.profile().publish_secret = secret(); w.hide::<Secret>(); w.request("a").error = error("no Secret") }, AttachFailed, "no Secret"),
    (WEB, |w| w.detach("a").core.meta.finalizers = ["backup".into()].into(), ForeignFinalizer, "backup"),
    (WEB, |w| w.detach("b").core.meta.finalizers = ["backup".into()].into(), ForeignFinalizer, "from node b"),
    (WEB, |w| lease(w, Some("x"), NOW - 16), AttacherDown, "has expired"),
    (WEB, |w| lease(w, None, NOW), AttacherDown, "nobody holds"),
    (WEB, |w| { lease(w, Some("x"), 1); w.request("a").error = error("no") }, AttacherDown, "has expired"),
    (WEB, |w| { lease(w, Some("x"), -16); w.request("a").error = error("no") }, AttachFailed, "retries"),
    (WEB, |w| w.request("a").error = error("rpc error: code = DeadlineExceeded desc = slow"), AttachFailed, "--timeout"),
    (WEB, |w| { w.request("a").error = error("no"); w.hide::<Volume>() }, AttachFailed, "fails: no"),
    (PVC, |w| w.request("a").error = error("no"), AttachFailed, "fails: no"),
    (WEB, |w| w.detach("a").error = error("busy"), DetachFailed, "would leak"),
    (WEB, |w| { w.detach("b").error = error("busy"); w.kill("b") }, DetachFailed, "retry data --node b"),
    (WEB, |w| { w.detach("b").error = error("no such VM"); w.remove::<Node>("b") }, DetachFailed, "Only once the storage system"),
    (WEB, |w| _ = w.detach("b"), Detaching, "neither success nor an error in 16m"),
    (WEB, |w| lease(w, Some("x"), NOW - 15), Attaching, "volumeattachments/status"),
    (WEB, |w| _ = w.request("a"), AttachmentIgnored, "attachRequired: false"),
    (WEB, |w| _ = w.attach("a"), NotInNodeStatus, "should long have"),
    (WEB, |w| w.list_on("a"), StaleNodeStatus, "no VolumeAttachment"),
    (NODE, |w| w.list_on("b"), StaleNodeStatus, "no VolumeAttachment"),
    (WEB, run, MountedWithoutAttachment, "counts as attachRequired: true"),
    (WEB, |w| { run(w); w.put(&disk().driver, CsiDriver { created: 5, ..CsiDriver::default() }); }, MountedWithoutAttachment, "newer than the pod"),
    (WEB, |w| { w.attach("b"); w.profile().access_modes.read_write_many = true }, AttachmentMissing, "kube-controller-manager"),
    (NODE, |w| { w.attach("b"); w.use_on("b") }, InUseWithoutPod, "kubelet on b"),
    (NODE, |w| w.use_on("b"), InUseWithoutPod, "still mounted"),
    (PVC, |w| { no_pod(w); w.attach("b"); }, AttachmentUnwanted, "detach data --node b"),
    (WEB, |w| { ready(w); w.event("web", "VolumePermissionChangeInProgress", "slow"); }, OwnershipChanging, "OnRootMismatch"),
    (WEB, |w| { ready(w); w.event("web", "FailedMount", BAD_DISK); w.event("web", "FailedMount", "timed out"); }, MountFailed, "bad superblock"),
    (WEB, |w| { ready(w); w.event("web", "FailedMapVolume", BAD_DISK); }, MountFailed, "snapshot first"),
    (WEB, |w| { ready(w); add_volume(w, "c", PodSource::Other); w.event("web", "FailedMount", r#"SetUp failed for volume "c" : no configmap"#); }, OtherVolumeFailed, "c: no configmap"),
    (WEB, |w| { ready(w); run(w); w.web().deleted = Some(NOW - 300) }, PodTerminating, "5m after"),
    (WEB, |w| { (w.web().stopped, w.web().deleted) = (true, Some(0)); w.kill("a") }, NodeNotReady, "taint nodes a"),
    (WEB, |w| (w.web().phase, w.web().startup) = ("Failed".into(), Startup::Rejected("no slot".into())), PodRejected, "no slot"),
    (WEB, |w| { lease(w, Some("x"), NOW); w.request("a"); }, AttachmentIgnored, "kubectl logs --all-containers x -n system"),
    (WEB, |w| { unschedule(w, None); w.event("web", "FailedScheduling", "no room"); }, PodNotScheduled, "no room"),
    (WEB, |w| { ready(w); w.web().startup = Startup::Mounted(Some("ErrImagePull".into())); w.event("web", "FailedMount", BAD_DISK); }, VolumesNotTheCause, "ErrImagePull"),
    (WEB, |w| { ready(w); w.event("web", "FailedMount", BAD_DISK); w.event("web", "FailedCreatePodSandBox", "no IP"); }, VolumesNotTheCause, "no IP"),
    (WEB, |w| { ready(w); w.event("web", "FailedMount", "timed out"); }, VolumeEvent, "timed out"),
    (WEB, |w| { ready(w); w.event("web", "FailedAttachVolume", "once"); }, MountPending, "kubelet's log"),
    (WEB, |w| { ready(w); w.event("earlier web", "FailedMount", BAD_DISK); }, MountPending, "no error is seen"),
    (WEB, |w| { ready(w); w.profile().publish_secret = secret(); delete_volume(w, "x"); zone(w, "east"); w.web().changes_ownership = true }, MountPending, "fsGroup"),
    (WEB, |w| { w.attach("a"); w.edit::<Node>("a").managed = false }, MountPending, "mounting"),
    ((Of::Deployment, "app"), |w| w.web().workload = deployment("1"), AttachmentMissing, "wanted"),

    // The last link is the answer, from whichever end the chain is followed.
    (WEB, |w| { held(w).deleted = Some(0); evict_driver(w, "b") }, DriverNotRegistered, "DaemonSet system/csi has no pod there, as the node has the taint drain:NoSchedule"),
    ((Of::Pod, "old"), |w| { held(w).deleted = Some(0); evict_driver(w, "b") }, DriverNotRegistered, "taint drain"),
    (NODE, |w| { w.attach("b"); w.use_on("b"); evict_driver(w, "b") }, DriverNotRegistered, "taint drain"),
    (PV, |w| { no_pod(w); release(w); w.attach("b"); w.use_on("b"); evict_driver(w, "b") }, DriverNotRegistered, "taint drain"),
    (PVC, |w| { delete_claim(w); (w.web().deleted, w.web().stopped) = (Some(0), true); evict_driver(w, "a") }, DriverNotRegistered, "taint drain"),
    (PVC, |w| { delete_claim(w); w.web().phase = "Succeeded".into() }, ClaimTerminating, "ns/web (Succeeded)"),
    (WEB, |w| { w.remove::<CsiNode>("a"); crash(w, Role::NodePlugin, "a") }, DriverNotRegistered, "CrashLoopBackOff"),
    (WEB, |w| { ready(w); crash(w, Role::NodePlugin, "a") }, DriverPodFailing, "CrashLoopBackOff"),
    (WEB, |w| { w.remove::<CsiNode>("a"); crash(w, Role::NodePlugin, "a"); w.edit::<Pod>("ns/csi").startup = Startup::Creating; w.event("csi", "FailedMount", "no token"); }, DriverNotRegistered, "has not started: no token"),
    (WEB, |w| { ready(w); crash(w, Role::NodePlugin, "a"); let pod = w.edit::<Pod>("ns/csi"); pod.startup = Startup::Mounted(None); pod.component.as_mut().unwrap().unready = Some("c".into()) }, DriverPodFailing, "c is not ready"),
    (WEB, |w| { ready(w); mount_error(w, "no such disk"); mount_error(w, "odd") }, MountFailed, "odd; an earlier error was: no such disk"),
    (WEB, |w| { lease(w, None, 0); crash(w, Role::Attacher, "b") }, DriverPodFailing, "controller of driver"),
    (WEB, |w| { w.remove::<CsiNode>("a"); w.remove::<CsiNode>("b") }, DriverNotRegistered, "installed"),
    (WEB, |w| _ = w.put("kube-system/kube-controller-manager", Lease { holder: None, renewed: 0, duration: 15 }), ControllerManagerDown, "nobody holds"),
    (NODE, |w| { drain(w).workload = Some(Workload { kind: WorkloadKind::DaemonSet, name: "logs".into(), revision: None }) }, InUseByPod, "DaemonSet ns/logs"),
    (NODE, |w| _ = drain(w), InUseByPod, "PodDisruptionBudget"),
    (WEB, |w| { held(w); }, HeldByPod, "Stop ns/old"),
    (WEB, |w| { let old = held(w); (old.deleted, old.finalizers) = (Some(0), ["x".into()].into()) }, PodTerminating, "finalizer x"),
    (WEB, |w| { w.detach("b").core.mark = Some(Box::new(Ok(Default::default()))) }, HeldByManualMount, "--force"),
    (PV, |w| { no_pod(w); release(w); w.event("uid-data", "VolumeFailedDelete", "403 Forbidden"); }, VolumeTerminating, "credentials"),
    (WEB, |w| { unbind(w, "FailedBinding", ""); w.edit::<Claim>("ns/data").uid = "new".into() }, VolumeBoundElsewhere, "an earlier claim"),
    (WEB, |w| { unbind(w, "FailedBinding", ""); w.edit::<Volume>("data").terms.class = Some("fast".into()) }, ClaimNotBound, "storageClassName is \"fast\""),
    (WEB, |w| { unbind(w, "", ""); w.remove::<Volume>("data") }, VolumeNotFound, "asks for it"),
    (WEB, |w| unprovisioned(w).selected_node = Some("gone".into()), ClaimNotBound, "selected-node-"),
    (WEB, |w| unprovisioned(w).terms.class = Some("typo".into()), ClaimNotBound, "StorageClass typo is not found"),
    (WEB, |w| { unprovisioned(w); crash(w, Role::Provisioner, "b") }, DriverPodFailing, "CrashLoopBackOff"),
    (WEB, |w| { zone(w, "west"); unschedule(w, Some("no fit")) }, NodeAffinityConflict, "zone=east, and no node is there"),
    (WEB, |w| { zone(w, "east"); w.kill("a"); unschedule(w, Some("no fit")) }, NodeAffinityConflict, "node a is unreachable"),
    (WEB, |w| { zone(w, "east"); unschedule(w, Some("Insufficient cpu")) }, PodNotScheduled, "Insufficient cpu"),
    (WEB, |w| { held(w); w.edit::<Volume>("data").terms.modes.read_write_once_pod = true; unschedule(w, None) }, HeldByPod, "ReadWriteOncePod"),

    // What is reported outranks what is implied.
    (WEB, |w| { ready(w); mount_error(w, "driver name x not found in the list of registered CSI drivers") }, DriverNotRegistered, "node plugin"),
    (WEB, |w| { w.attach("a"); w.remove::<CsiNode>("a"); mount_error(w, "rpc error: odd") }, MountFailed, "odd"),
    (WEB, |w| { zone(w, "west"); w.attach("b"); w.request("a").error = error("403 Forbidden") }, AttachFailed, "credentials"),
    (WEB, |w| { w.attach("b"); w.profile().access_modes.read_write_many = true; w.request("a").error = error("VolumeInUse") }, HeldByOtherNode, "node b"),
    (WEB, |w| { w.request("a").error = error("backing off"); w.event("web", "FailedAttachVolume", r#"failed for volume "data" : no such disk"#); }, AttachFailed, "fails: no such disk"),
    (WEB, |w| { let uid = w.request("a").core.meta.uid.to_string(); w.event(&uid, "AttachFailed", "kept out of the status"); }, AttachFailed, "kept out"),
    (WEB, |w| { w.request("a").error = error("odd"); w.request_as("x", "other", "b").error = error("odd") }, AttachFailed, "retry --driver"),
    (WEB, |w| { ready(w); mount_error(w, "no such disk") }, MountFailed, "retry data --node a"),
    (WEB, |w| { ready(w); mount_error(w, "no such disk"); w.edit::<CsiNode>("b").drivers[0].node_id = "id-a".into() }, NodeIDShared, "id-a"),
    (WEB, |w| { ready(w); w.web().startup = Startup::Mounted(Some("CreateContainerConfigError: bad subPath".into())) }, MountFailed, "subPath"),
    (WEB, |w| { ready(w); w.web().startup = Startup::Mounted(Some("ErrImagePull: mountpoint:1".into())) }, VolumesNotTheCause, "ErrImagePull"),
    (WEB, |w| w.request("a").error = error("it belongs to another driver"), AttachFailed, "The attacher itself"),
    (WEB, |w| w.attach("a").written = NOW - 60, NotInNodeStatus, "Wait."),
    (WEB, |w| w.web().volumes[0].source = PodSource::Ephemeral("other".into()), DriverNotRegistered, "this one has disk.example.com"),
    (WEB, |w| { in_tree(w); w.edit::<CsiNode>("a").migrated = vec!["kubernetes.io/aws-ebs".into()] }, DriverNotRegistered, "ebs.csi.aws.com"),
];

/// States without a fault, and a reason that each must give.
#[rustfmt::skip]
const HARMLESS: &[((Of, &str), Edit, Reason)] = &[
    (WEB, |w| { ready(w); run(w); w.request("b"); }, Attached),
    (WEB, |w| { ready(w); run(w); held(w); w.profile().access_modes.read_write_many = true }, Attached),
    (WEB, |w| { w.attach("a"); run(w) }, NotInNodeStatus),
    (WEB, |w| { ready(w); run(w); zone(w, "west") }, NodeAffinityConflict),
    (WEB, |w| { ready(w); run(w); w.hide::<Attachment>() }, Forbidden),
    (WEB, |w| w.hide::<Claim>(), Forbidden),
    (WEB, |w| { no_attach(w); run(w); w.edit::<Claim>("ns/data").deleting = Some(["kubernetes.io/pvc-protection".into()].into()) }, ClaimTerminating),
    (WEB, |w| { w.orphan("b", OrphanKind::EarlierNodeID); ready(w); run(w) }, Orphaned),
    (WEB, |w| { w.orphan("a", OrphanKind::MaybeMounted).truncated = true; ready(w); run(w) }, OrphansUnknown),
    (WEB, |w| { no_attach(w); w.web().created = NOW }, NoAttachmentNeeded),
    (WEB, |w| w.web().phase = "Succeeded".into(), PodFinished),
    (WEB, |w| { in_tree(w); run(w) }, NoAttachmentNeeded),
    (WEB, |w| { lease(w, Some("x"), NOW); w.edit::<Attachment>(&disk().attachment_name("a")).core.requested_at = NOW - 5 }, Attaching),
    (WEB, |w| { w.lease(Some("x"), NOW); w.detach("b").core.requested_at = NOW - 5 }, Detaching),
    (PVC, |w| { no_pod(w); unbind(w, "WaitForFirstConsumer", "") }, ClaimAwaitsPod),
    (PV, |w| { no_pod(w); w.attach("b").core.mark = Some(Box::new(Ok(Default::default()))) }, AttachmentUnwanted),
    (NODE, |w| { held(w).startup = Startup::Mounted(None); w.list_on("b") }, Attached),
];

/// Suspicions that are noted beside the kubelet's error.
#[rustfmt::skip]
const SUSPECTS: &[((Of, &str), Edit, Reason)] = &[
    (WEB, |w| { ready(w); w.event("web", "FailedMount", BAD_DISK); w.edit::<Node>("a").created = 1 }, NodeRecreated),
    (WEB, |w| { ready(w); w.event("web", "FailedMount", BAD_DISK); w.edit::<CsiNode>("b").drivers[0].node_id = "id-a".into() }, NodeIDShared),
    (WEB, |w| { ready(w); mount_error(w, "odd"); w.event("web", "FailedMount", BAD_DISK); }, EarlierError),
];

fn findings((kind, name): (Of, &str), edit: Edit) -> Vec<Finding> {
    let reports = World::with(edit).decide(|snapshot| explain(snapshot, kind, "ns", name, NOW)).unwrap();
    reports.into_iter().flat_map(|it| it.volumes.into_iter().flat_map(|it| it.findings).chain(it.findings)).collect()
}

#[test]
fn each_incident_has_its_cause() {
    let is_right = |(subject, edit, reason, words): &&Incident| {
        let findings = findings(*subject, *edit);
        let mut causes: Vec<_> = findings.iter().filter(|it| it.severity == Severity::Cause).collect();
        causes.dedup_by_key(|it| (it.reason, &it.message));
        let says = |it: &Finding| format!("{} {}", it.message, it.next.as_ref().unwrap()).contains(words);
        let is_right = matches!(causes[..], [only] if only.reason == *reason && says(only));
        if !is_right {
            eprintln!("expected {reason:?} with {words:?}, but the causes are {causes:#?}");
        }
        is_right
    };
    assert_eq!(INCIDENTS.iter().filter(is_right).count(), INCIDENTS.len());
}

#[test]
fn what_is_harmless_is_not_blamed() {
    for (subject, edit, reason) in HARMLESS {
        let findings = findings(*subject, *edit);
        assert!(findings.iter().all(|it| it.severity < Severity::Problem), "{reason:?}: {findings:#?}");
        assert!(findings.iter().any(|it| it.reason == *reason), "{reason:?}: {findings:#?}");
    }
}

#[test]
fn a_suspicion_does_not_displace_the_error() {
    for (subject, edit, reason) in SUSPECTS {
        let odd = findings(*subject, *edit).into_iter().filter(|it| it.severity != Severity::Ok);
        let odd: BTreeSet<_> = odd.map(|it| (it.reason, it.severity)).collect();
        assert_eq!(odd, [(*reason, Severity::Note), (MountFailed, Severity::Cause)].into());
    }
}

#[test]
fn one_cause_is_told_once_and_two_are_not_merged() {
    let world = World::with(|world| {
        no_pod(world);
        for (name, cause) in
            [("alpha", "the key has expired"), ("beta", "the key has expired"), ("gamma", "it is on fire")]
        {
            world.volume(name, name);
            world.pod(name, name, "a");
            let key = Disk::of(&fixtures::spec(name)).attachment_name("a");
            world.request_as(&key, name, "a").error = error(&format!("cannot attach {name}: {cause}"));
        }
    });
    let reports = world.decide(|snapshot| explain(snapshot, Of::Node, "ns", "a", NOW)).unwrap();
    assert_eq!(Vec::from_iter(verdict::verdicts(&reports).iter().map(|it| it.pods.len())), [2, 1]);
}

/// Each read runs the decision again, so reads that grew with the pods would make it quadratic.
#[test]
fn reads_do_not_grow_with_the_pods() {
    let runs = |count: usize| {
        let (mut world, runs) =
            (World::with(|world| world.profile().access_modes.read_write_many = true), std::cell::Cell::new(0));
        for node in (0..count).map(|index| format!("n{index}")) {
            let (status, drivers) = (world.edit::<Node>("a").clone(), world.edit::<CsiNode>("a").clone());
            world.put(&node, status);
            world.put(&node, drivers);
            world.pod(&node, "data", &node);
            ready_on(&mut world, &node);
        }
        world
            .decide(|snapshot| {
                explain(snapshot, Of::PersistentVolumeClaim, "ns", "data", NOW)
                    .inspect_err(|_| runs.update(|it| it + 1))
            })
            .unwrap();
        runs.get()
    };
    assert_eq!(runs(30), runs(300));
}

#[test]
fn every_reason_is_exercised_and_documented() {
    let cases = INCIDENTS.iter().map(|it| (it.0, it.1)).chain(HARMLESS.iter().chain(SUSPECTS).map(|it| (it.0, it.1)));
    let seen: BTreeSet<_> = cases.flat_map(|(subject, edit)| findings(subject, edit)).map(|it| it.reason).collect();
    for reason in Reason::ALL {
        assert!(seen.contains(reason), "no case gives {reason:?}");
        assert!(
            include_str!("../../../../docs/plugin.md").contains(&format!("`{reason:?}`")),
            "{reason:?} is not in the docs"
        );
    }
}

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};

use super::{
    SubjectKind as Of,
    rules::{FORBIDDEN, RULES},
    *,
};
use crate::{
    model::{OrphanKind, SecretRef, fixtures, names},
    plugin::decide::fixtures::{Edit, NOW, World, disk, error},
};

fn lease(world: &mut World, holder: Option<&str>, renewed: i64) {
    world.request("a").core.meta.finalizers = [fixtures::driver().finalizer].into();
    let lease = Lease { holder: holder.map(Text::from), renewed, duration: 15 };
    world.put(&format!("system/{}", names::lease(&disk().driver)), lease);
}

fn secret() -> Option<std::sync::Arc<SecretRef>> {
    Some(SecretRef { namespace: "ns".into(), name: "login".into() }.into())
}

fn no_attach(world: &mut World) {
    world.put(&disk().driver, CsiDriver { attach_required: false, ..CsiDriver::default() });
}

fn limit(world: &mut World, limit: usize) {
    world.edit::<CsiNode>("a").0[0].limit = Some(limit);
    world.request_as("other", "other", "a");
    world.request("a").error = error("full");
}

/// Attached to the pod's node, as the node's status knows.
fn ready(world: &mut World) -> &mut Attachment {
    world.list_on("a");
    world.attach("a")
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
    world.edit::<Volume>("data").node_affinity = Some([term].into());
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

const BAD_DISK: &str = r#"MountVolume.MountDevice failed for volume "data" : bad superblock"#;
const WEB: (Of, &str) = (Of::Pod, "web");
const PV: (Of, &str) = (Of::PersistentVolume, "data");
const PVC: (Of, &str) = (Of::PersistentVolumeClaim, "data");
const NODE: (Of, &str) = (Of::Node, "b");

/// The subject, its state, the reason of the only cause, and words from its message or next step.
type Incident = ((Of, &'static str), Edit, &'static str, &'static str);

#[rustfmt::skip]
const INCIDENTS: &[Incident] = &[
    (WEB, |w| { ready(w); run(w); held(w); }, "MultiAttached", "to node a and to node b"),
    (WEB, |w| { ready(w); w.detach("b"); w.kill("a") }, "MultiAttached", "Two writers"),
    (WEB, |w| w.remove::<Claim>("ns/data"), "ClaimNotFound", "Create"),
    (WEB, |w| { ready(w); add_volume(w, "more", claim("absent", ClaimOwner::Pod)) }, "ClaimNotFound", "controller manager"),
    (WEB, |w| w.web().volumes[0].source = claim("data", ClaimOwner::Pod), "ClaimNotOwned", "someone else's"),
    (WEB, |w| unbind(w, "WaitForFirstConsumer", ""), "ClaimAwaitsPod", "nodeName"),
    (WEB, |w| { unbind(w, "WaitForFirstConsumer", ""); unschedule(w, Some("Insufficient cpu")) }, "PodNotScheduled", "Insufficient cpu"),
    (WEB, |w| { unbind(w, "ProvisioningFailed", "quota"); unbind(w, "ExternalProvisioning", ""); unschedule(w, None) }, "ClaimNotBound", "quota"),
    (WEB, |w| w.edit::<Claim>("ns/data").phase = "Lost".into(), "ClaimNotBound", "create it again"),
    (WEB, |w| w.edit::<Claim>("ns/data").deleting = Some(["protection".into()].into()), "ClaimTerminating", "protection and used by pod ns/web"),
    (WEB, |w| w.remove::<Volume>("data"), "VolumeNotFound", "Keep the claim"),
    (NODE, |w| { w.attach("b"); w.remove::<Volume>("data") }, "VolumeNotFound", "same name and handle"),
    (WEB, |w| w.edit::<Volume>("data").claim = None, "VolumeBoundElsewhere", "whose data"),
    (WEB, |w| w.edit::<Volume>("data").core.spec = Err("odd".into()), "VolumeNotTranslatable", "CSI: odd"),
    (WEB, |w| w.web().volumes[0].source = PodSource::Inline(Err("odd".into())), "VolumeNotTranslatable", "template"),
    (WEB, |w| delete_volume(w, "x"), "VolumeTerminating", "will not be attached"),
    (PV, |w| { no_pod(w); w.attach("b"); delete_volume(w, &fixtures::driver().finalizer) }, "VolumeTerminating", "to node b still names it"),
    (PV, |w| { no_pod(w); delete_volume(w, &fixtures::driver().finalizer) }, "VolumeTerminating", "should let it go"),
    (PV, |w| { no_pod(w); delete_volume(w, "kubernetes.io/pv-protection") }, "VolumeTerminating", "bound to claim ns/data"),
    (WEB, |w| { ready(w); w.volume("alias", "disk"); add_volume(w, "again", claim("alias", ClaimOwner::Anyone)) }, "VolumeListedTwice", "v and again"),
    (WEB, |w| { ready(w); run(w); no_attach(w) }, "AttachRequiredChanged", "leftover"),
    (WEB, |w| w.remove::<Node>("a"), "NodeNotFound", "scheduled anew"),
    (PV, |w| { no_pod(w); w.attach("b"); w.remove::<Node>("b") }, "NodeNotFound", "detach data --node b --force"),
    (WEB, |w| { ready(w); run(w); w.kill("a") }, "NodeNotReady", "unreachable since 1970-01-01T00:06:40Z (10m ago)"),
    (WEB, |w| w.edit::<Node>("a").out_of_service = true, "NodeStillOutOfService", "out-of-service-"),
    (WEB, |w| w.edit::<Node>("a").managed = false, "NodeNotManaged", "enableControllerAttachDetach"),
    (WEB, |w| { zone(w, "west"); w.request("a").error = error("no") }, "NodeAffinityConflict", "zone In [east], and the node has west"),
    (WEB, |w| w.remove::<CsiNode>("a"), "DriverNotRegistered", "registrar"),
    (WEB, |w| { no_attach(w); w.remove::<CsiNode>("a") }, "DriverNotRegistered", "tolerate"),
    (WEB, |w| ready(w).core.node_id = Some("id-old".into()), "NodeIDChanged", "from id-old to id-a"),
    (WEB, |w| { held(w); w.remove::<Node>("b") }, "HeldByDeletedNode", "mounted there is unknown"),
    (WEB, |w| { held(w).deleted = Some(0); w.kill("b") }, "HeldByDeadNode", "kubectl taint nodes b node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"),
    (WEB, |w| { held(w); w.kill("b"); w.edit::<Node>("b").out_of_service = true }, "HeldByDeadNode", "tolerate the taint"),
    (WEB, |w| w.attach("b").core.mark = Some(Box::new(Ok(Default::default()))), "HeldByManualMount", "unmount"),
    (WEB, |w| { held(w).workload = deployment("1"); w.web().workload = deployment("2") }, "HeldByOldRevision", "Recreate"),
    (WEB, |w| { held(w).workload = deployment("1"); w.web().workload = deployment("1") }, "HeldByPod", "Stop ns/old"),
    (WEB, |w| held(w).deleted = Some(NOW), "HeldByPod", "Wait for ns/old"),
    (WEB, |w| { w.volume("alias", "disk"); w.pod("db", "alias", "b"); w.request_as("x", "alias", "b"); }, "HeldByPod", "for pod ns/db"),
    (WEB, |w| { w.attach("b"); w.use_on("b") }, "HeldByMount", "never forces"),
    (WEB, |w| _ = w.attach("b"), "HeldByOtherNode", "detach data --node b"),
    (WEB, |w| { w.attach("b"); w.hide::<Node>() }, "HeldByOtherNode", "mounted there is unknown"),
    (WEB, |w| w.list_on("b"), "HeldInNodeStatus", "node b: its volumesAttached"),
    (WEB, |w| { w.orphan("b", OrphanKind::MaybeMounted); w.request("a").error = error("in use") }, "Orphaned", "forget data --node b"),
    (WEB, |w| { w.orphan("b", OrphanKind::MaybeMounted); ready(w); run(w) }, "Orphaned", "node b as id-b (MaybeMounted, 16m ago)"),
    (WEB, |w| { w.orphan("a", OrphanKind::MaybeMounted); w.request("a").error = error("no") }, "AttachFailed", "fails: no"),
    (PV, |w| { no_pod(w); w.orphan("b", OrphanKind::NeverAttached); }, "Orphaned", "forget"),
    (NODE, |w| _ = w.orphan("b", OrphanKind::MaybeMounted), "Orphaned", "storage system"),
    (WEB, |w| limit(w, 1), "VolumeLimitReached", "1 of 1"),
    (WEB, |w| limit(w, 2), "AttachFailed", "retry data --node a"),
    (WEB, |w| w.profile().publish_secret = secret(), "SecretNotFound", "ns/login"),
    (WEB, |w| { ready(w); w.profile().node_stage_secret = secret() }, "SecretNotFound", "ns/login"),
    (WEB, |w| { no_attach(w); w.profile().node_publish_secret = secret() }, "SecretNotFound", "ns/login"),
    (WEB, |w| { w.profile().publish_secret = secret(); w.hide::<Secret>(); w.request("a").error = error("no Secret") }, "AttachFailed", "no Secret"),
    (WEB, |w| w.detach("a").core.meta.finalizers = ["backup".into()].into(), "ForeignFinalizer", "backup"),
    (WEB, |w| w.detach("b").core.meta.finalizers = ["backup".into()].into(), "ForeignFinalizer", "to node b"),
    (WEB, |w| lease(w, Some("x"), NOW - 16), "AttacherDown", "has expired"),
    (WEB, |w| lease(w, None, NOW), "AttacherDown", "nobody holds"),
    (WEB, |w| { lease(w, Some("x"), 1); w.request("a").error = error("no") }, "AttacherDown", "has expired"),
    (WEB, |w| { lease(w, Some("x"), -1); w.request("a").error = error("no") }, "AttachFailed", "delete nothing"),
    (WEB, |w| w.request("a").error = error("rpc error: code = DeadlineExceeded desc = slow"), "AttachFailed", "--timeout"),
    (WEB, |w| { w.request("a").error = error("no"); w.hide::<Volume>() }, "AttachFailed", "fails: no"),
    (PVC, |w| w.request("a").error = error("no"), "AttachFailed", "fails: no"),
    (WEB, |w| w.detach("a").error = error("busy"), "DetachFailed", "would leak"),
    (WEB, |w| { w.detach("b").error = error("busy"); w.kill("b") }, "DetachFailed", "retry data --node b"),
    (WEB, |w| { w.detach("b").error = error("no such VM"); w.remove::<Node>("b") }, "DetachFailed", "Its Node is gone"),
    (WEB, |w| _ = w.detach("b"), "Detaching", "to node b: detaching for 16m"),
    (WEB, |w| lease(w, Some("x"), NOW - 15), "Attaching", "not answered"),
    (WEB, |w| _ = w.request("a"), "AttachmentIgnored", "attachRequired: false"),
    (WEB, |w| _ = w.attach("a"), "NotInNodeStatus", "controller manager has to add"),
    (WEB, |w| w.list_on("a"), "StaleNodeStatus", "no VolumeAttachment"),
    (NODE, |w| w.list_on("b"), "StaleNodeStatus", "no VolumeAttachment"),
    (WEB, run, "MountedWithoutAttachment", "counts as attachRequired: true"),
    (WEB, |w| { run(w); w.put(&disk().driver, CsiDriver { created: 5, ..CsiDriver::default() }); }, "MountedWithoutAttachment", "newer than the pod"),
    (WEB, |w| { w.attach("b"); w.profile().access_modes.read_write_many = true }, "AttachmentMissing", "kube-controller-manager"),
    (NODE, |w| { w.attach("b"); w.use_on("b") }, "InUseWithoutPod", "kubelet on b"),
    (NODE, |w| w.use_on("b"), "InUseWithoutPod", "volumesInUse"),
    (PVC, |w| { no_pod(w); w.attach("b"); }, "AttachmentUnwanted", "detach data --node b"),
    (WEB, |w| { ready(w); w.event("web", "VolumePermissionChangeInProgress", "slow"); }, "OwnershipChanging", "OnRootMismatch"),
    (WEB, |w| { ready(w); w.event("web", "FailedMount", BAD_DISK); w.event("web", "FailedMount", "timed out"); }, "MountFailed", "bad superblock"),
    (WEB, |w| { ready(w); w.event("web", "FailedMapVolume", BAD_DISK); }, "MountFailed", "FailedMapVolume"),
    (WEB, |w| { ready(w); add_volume(w, "c", PodSource::Other); w.event("web", "FailedMount", r#"SetUp failed for volume "c" : no configmap"#); }, "OtherVolumeFailed", "up: no configmap"),
    (WEB, |w| { ready(w); run(w); w.web().deleted = Some(NOW - 300) }, "PodTerminating", "5m after"),
    (WEB, |w| { (w.web().stopped, w.web().deleted) = (true, Some(0)); w.kill("a") }, "NodeNotReady", "taint nodes a"),
    (WEB, |w| (w.web().phase, w.web().startup) = ("Failed".into(), Startup::Rejected("no slot".into())), "PodRejected", "no slot"),
    (WEB, |w| { lease(w, Some("x"), NOW); w.request("a"); }, "AttachmentIgnored", "queued"),
    (WEB, |w| { unschedule(w, None); w.event("web", "FailedScheduling", "no room"); }, "PodNotScheduled", "no room"),
    (WEB, |w| { ready(w); w.web().startup = Startup::Mounted(Some("ErrImagePull".into())); w.event("web", "FailedMount", BAD_DISK); }, "VolumesNotTheCause", "ErrImagePull"),
    (WEB, |w| { ready(w); w.event("web", "FailedMount", BAD_DISK); w.event("web", "FailedCreatePodSandBox", "no IP"); }, "VolumesNotTheCause", "no IP"),
    (WEB, |w| { ready(w); w.event("web", "FailedMount", "timed out"); }, "VolumeEvent", "timed out"),
    (WEB, |w| { ready(w); w.event("web", "FailedAttachVolume", "once"); }, "MountPending", "kubelet's log"),
    (WEB, |w| { ready(w); w.event("earlier web", "FailedMount", BAD_DISK); }, "MountPending", "no error says why"),
    (WEB, |w| { ready(w); w.profile().publish_secret = secret(); delete_volume(w, "x"); zone(w, "east") }, "MountPending", "fsGroup"),
    (WEB, |w| { w.attach("a"); w.edit::<Node>("a").managed = false }, "MountPending", "mounting"),
    ((Of::Deployment, "app"), |w| w.web().workload = deployment("1"), "AttachmentMissing", "wanted"),
];

/// States without a fault, and a reason that each must give.
#[rustfmt::skip]
const HARMLESS: &[((Of, &str), Edit, &str)] = &[
    (WEB, |w| { ready(w); run(w); w.request("b"); }, "Attached"),
    (WEB, |w| { ready(w); run(w); held(w); w.profile().access_modes.read_write_many = true }, "Attached"),
    (WEB, |w| { w.attach("a"); run(w) }, "NotInNodeStatus"),
    (WEB, |w| { ready(w); run(w); zone(w, "west") }, "NodeAffinityConflict"),
    (WEB, |w| { ready(w); run(w); w.hide::<Attachment>() }, FORBIDDEN),
    (WEB, |w| w.hide::<Claim>(), FORBIDDEN),
    (WEB, |w| { no_attach(w); w.edit::<Claim>("ns/data").deleting = Some(["kubernetes.io/pvc-protection".into()].into()) }, "ClaimTerminating"),
    (WEB, |w| { w.orphan("b", OrphanKind::EarlierNodeID); ready(w); run(w) }, "Orphaned"),
    (WEB, |w| { w.orphan("a", OrphanKind::MaybeMounted).truncated = true; ready(w); run(w) }, "OrphansUnknown"),
    (WEB, no_attach, "NoAttachmentNeeded"),
    (WEB, |w| w.web().phase = "Succeeded".into(), "PodFinished"),
    (PVC, |w| { no_pod(w); unbind(w, "WaitForFirstConsumer", "") }, "ClaimAwaitsPod"),
    (PV, |w| { no_pod(w); w.attach("b").core.mark = Some(Box::new(Ok(Default::default()))) }, "AttachmentUnwanted"),
    (NODE, |w| { held(w).startup = Startup::Mounted(None); w.list_on("b") }, "Attached"),
];

/// Suspicions that are noted beside the kubelet's error.
#[rustfmt::skip]
const SUSPECTS: &[((Of, &str), Edit, &str)] = &[
    (WEB, |w| { ready(w); w.event("web", "FailedMount", BAD_DISK); w.edit::<Node>("a").created = 1 }, "NodeRecreated"),
    (WEB, |w| { ready(w); w.event("web", "FailedMount", BAD_DISK); w.edit::<CsiNode>("b").0[0].node_id = "id-a".into() }, "NodeIDShared"),
];

fn findings((kind, name): (Of, &str), edit: Edit) -> Vec<Finding> {
    let reports = World::with(edit).decide(|snapshot| explain(snapshot, kind, "ns", name, NOW)).unwrap();
    reports.into_iter().flat_map(|it| it.volumes.into_iter().flat_map(|it| it.findings).chain(it.findings)).collect()
}

#[test]
fn each_incident_has_its_cause() {
    let is_right = |(subject, edit, reason, words): &&Incident| {
        let findings = findings(*subject, *edit);
        let causes: Vec<_> = findings.iter().filter(|it| it.severity == Severity::Cause).collect();
        let says = |it: &Finding| format!("{} {}", it.message, it.next.as_ref().unwrap()).contains(words);
        let is_right = matches!(causes[..], [only] if only.reason == *reason && says(only));
        if !is_right {
            eprintln!("expected {reason} with {words:?}, but the causes are {causes:#?}");
        }
        is_right
    };
    assert_eq!(INCIDENTS.iter().filter(is_right).count(), INCIDENTS.len());
}

#[test]
fn what_is_harmless_is_not_blamed() {
    for (subject, edit, reason) in HARMLESS {
        let findings = findings(*subject, *edit);
        assert!(findings.iter().all(|it| it.severity < Severity::Problem), "{reason}: {findings:#?}");
        assert!(findings.iter().any(|it| it.reason == *reason), "{reason}: {findings:#?}");
    }
}

#[test]
fn a_suspicion_does_not_displace_the_error() {
    for (subject, edit, reason) in SUSPECTS {
        let odd = findings(*subject, *edit).into_iter().filter(|it| it.severity != Severity::Ok);
        let odd: Vec<_> = odd.map(|it| (it.reason, it.severity)).collect();
        assert_eq!(odd, [(*reason, Severity::Note), ("MountFailed", Severity::Cause)]);
    }
}

#[test]
fn every_rule_is_exercised_and_documented() {
    let cases = INCIDENTS.iter().map(|it| (it.0, it.1)).chain(HARMLESS.iter().chain(SUSPECTS).map(|it| (it.0, it.1)));
    let seen: BTreeSet<_> = cases.flat_map(|(subject, edit)| findings(subject, edit)).map(|it| it.reason).collect();
    for reason in RULES.iter().map(|(reason, _)| *reason).chain([FORBIDDEN]) {
        assert!(seen.contains(reason), "no case gives {reason}");
        assert!(
            include_str!("../../../../docs/plugin.md").contains(&format!("`{reason}`")),
            "{reason} is not in the docs"
        );
    }
}

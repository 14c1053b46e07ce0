//! The diagnosis. A new kind of incident is one function, one row here, and one row in the tests and the docs.

mod advice;
mod attachment;
mod claim;
mod holder;
mod node;
mod node_status;
mod orphan;
mod pod;
mod volume;

use super::{
    case::Case,
    finding::{Finding, Outcome, Severity, Skip},
};
use crate::plugin::snapshot::{Decided, Stop};

type Rule = fn(&Case) -> Outcome;

/// Each rule under its reason code, which is a promise. A cause comes before its effects.
pub const RULES: &[(&str, Rule)] = &[
    ("MultiAttached", holder::multi_attached),
    ("ClaimNotFound", claim::not_found),
    ("ClaimNotOwned", claim::not_owned),
    ("ClaimAwaitsPod", claim::awaits_pod),
    ("ClaimNotBound", claim::not_bound),
    ("ClaimTerminating", claim::terminating),
    ("ClaimBound", claim::bound),
    ("VolumeNotFound", volume::not_found),
    ("VolumeBoundElsewhere", volume::bound_elsewhere),
    ("VolumeNotTranslatable", volume::not_translatable),
    ("VolumeResolved", volume::resolved),
    ("VolumeTerminating", volume::terminating),
    ("AttachRequiredChanged", volume::attach_required_changed),
    ("NoAttachmentNeeded", volume::needs_no_attachment),
    ("NodeNotFound", node::not_found),
    ("NodeNotReady", node::not_ready),
    ("NodeStillOutOfService", node::still_out_of_service),
    ("NodeNotManaged", node::not_managed),
    ("NodeManaged", node::managed),
    ("NodeAffinityConflict", node::affinity_conflict),
    ("DriverNotRegistered", node::driver_not_registered),
    ("DriverRegistered", node::driver_registered),
    ("NodeIDChanged", node::id_changed),
    ("NodeRecreated", node::recreated),
    ("NodeIDShared", node::id_shared),
    ("HolderDetaching", holder::detaching),
    ("HeldByDeletedNode", holder::deleted_node),
    ("HeldByDeadNode", holder::dead_node),
    ("HeldByManualMount", holder::manual_mount),
    ("HeldByOldRevision", holder::old_revision),
    ("HeldByPod", holder::pod),
    ("HeldByMount", holder::mount),
    ("HeldByOtherNode", holder::other),
    ("HeldInNodeStatus", holder::node_status),
    ("Orphaned", orphan::noted),
    ("OrphansUnknown", orphan::unknown),
    ("VolumeLimitReached", node::volume_limit),
    ("SecretNotFound", volume::secret_not_found),
    ("ForeignFinalizer", attachment::foreign_finalizer),
    ("AttacherDown", attachment::attacher_down),
    ("AttacherLeading", attachment::attacher_leading),
    ("DetachFailed", attachment::detach_failed),
    ("Detaching", attachment::detaching),
    ("AttachFailed", attachment::attach_failed),
    ("Attaching", attachment::attaching),
    ("AttachmentIgnored", attachment::ignored),
    ("Attached", attachment::attached),
    ("NotInNodeStatus", node_status::not_listed),
    ("StaleNodeStatus", node_status::listed_without_attachment),
    ("MountedWithoutAttachment", node_status::mounted_without_attachment),
    ("AttachmentMissing", attachment::missing),
    ("InUseWithoutPod", node_status::in_use_without_pod),
    ("AttachmentUnwanted", attachment::unwanted),
    ("OwnershipChanging", pod::ownership_changing),
    ("MountFailed", pod::mount_failed),
    ("VolumeListedTwice", volume::listed_twice),
    ("OtherVolumeFailed", pod::other_volume_failed),
    ("PodRejected", pod::rejected),
    ("PodTerminating", pod::terminating),
    ("PodFinished", pod::finished),
    ("PodNotScheduled", pod::not_scheduled),
    ("VolumesNotTheCause", pod::volumes_not_the_cause),
    ("VolumeEvent", pod::volume_event),
    ("MountPending", pod::mount_pending),
];

/// The reason of a finding that stands for every rule whose evidence RBAC hides.
pub const FORBIDDEN: &str = "Forbidden";

/// What the rules add to the `earlier` findings.
pub fn diagnose(mut case: Case, earlier: Vec<Finding>) -> Decided<Vec<Finding>> {
    let start = earlier.len();
    case.findings = earlier;
    for (reason, rule) in RULES {
        let mut finding = match rule(&case) {
            Ok(finding) => Finding { reason, ..finding },
            Err(Skip::NotApplicable) => continue,
            Err(Skip::Stopped(Stop::Forbidden(query))) => {
                let message = format!("hidden by RBAC (forbidden to {query})");
                Finding { reason: FORBIDDEN, severity: Severity::Unknown, message, next: None }
            }
            Err(Skip::Stopped(stop)) => return Err(stop),
        };
        if finding.severity == Severity::Problem && !case.is_explained() {
            finding.severity = Severity::Cause;
        }
        if !case.findings.iter().any(|it| it.message == finding.message) {
            case.findings.push(finding);
        }
    }
    Ok(case.findings.split_off(start))
}

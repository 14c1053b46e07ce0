//! What the sidecar's own decisions make of each volume, and where the Go attacher would decide otherwise.

use kube::runtime::watcher::Event;

use super::{Kind, Report, Severity, Snapshot, snapshot::describe};
use crate::{
    model::{Attachment, Operation, Place, Source, Spec},
    reconcile::{Policy, Subject, View, attach, capability, claims, detach, volume},
};

const ATTACH_REFUSED: Kind = Kind {
    reason: "AttachRefused",
    severity: Severity::Blocker,
    message: "This attacher would refuse attaches that the Go attacher would try",
    next: Some("Correct the PersistentVolume or delete the attachment. `kubectl attachments why pv/NAME` says more."),
};
const DETACH_REFUSED: Kind = Kind {
    reason: "DetachRefused",
    severity: Severity::Blocker,
    message: "This attacher could not detach volumes that the Go attacher would try to",
    next: Some("Put back the PersistentVolume that was attached, or have the volume detached before the swap."),
};
const HELD_BACK: Kind = Kind {
    reason: "HeldBack",
    severity: Severity::Warning,
    message: "This attacher would wait, as it was asked to, where the Go attacher would go ahead",
    next: Some("Do as each line says, if the wait is not wanted."),
};
const STUCK: Kind = Kind {
    reason: "StuckWithEither",
    severity: Severity::Warning,
    message: "Neither attacher can attach or detach these volumes",
    next: Some("Run `kubectl attachments why pv/NAME`."),
};
const TWO_WRITERS: Kind = Kind {
    reason: "AttachedTwice",
    severity: Severity::Warning,
    message: "Single-node volumes are attached to several nodes. They stay, but this attacher makes no such attach",
    next: Some("If that is meant, the PersistentVolume needs the access mode ReadWriteMany."),
};
const ATTACH: Kind = Kind {
    reason: "WouldAttach",
    severity: Severity::Note,
    message: "On taking over, this attacher would attach",
    next: None,
};
const DETACH: Kind = Kind {
    reason: "WouldDetach",
    severity: Severity::Note,
    message: "On taking over, this attacher would detach",
    next: None,
};
const RELEASE: Kind = Kind {
    reason: "WouldRelease",
    severity: Severity::Note,
    message: "On taking over, this attacher would take its finalizer off",
    next: None,
};
const ACCEPTED: Kind = Kind {
    reason: "VolumesAccepted",
    severity: Severity::Passed,
    message: "This attacher refuses no volume that the Go attacher would accept",
    next: None,
};

/// Leaves `snapshot` as it would be after the attaches.
pub fn check(snapshot: &mut Snapshot, report: &mut Report) {
    report_two_writers(snapshot, report);
    let attachments = snapshot.cache.attachments();
    for attachment in &attachments {
        if attachment.meta.is_held_by(&snapshot.driver) && (attachment.attached || attachment.meta.deleting) {
            snapshot.decide(attachment, |view, subject| judge_detach(view, subject, report));
        }
        if attachment.operation() == Operation::Attach && !attachment.attached {
            // The first attach of a single-node volume decides the fate of a second.
            if let Some(attached) = snapshot.decide(attachment, |view, subject| judge_attach(view, subject, report)) {
                report.add(&ATTACH, describe(attachment), "");
                snapshot.cache.apply_attachment(Event::Apply(attached));
            }
        }
    }
    for released in snapshot.cache.volumes(|it| volume::may_release(&snapshot.view(), it)) {
        report.add(&RELEASE, format!("PersistentVolume {}", released.meta.name), "");
    }
    if ![&ATTACH_REFUSED, &DETACH_REFUSED, &HELD_BACK].iter().any(|kind| report.has(kind)) {
        report.add(&ACCEPTED, "VolumeAttachments", attachments.len());
    }
}

fn report_two_writers(snapshot: &Snapshot, report: &mut Report) {
    let view = snapshot.view();
    for disk in snapshot.cache.shared_disks().into_iter().filter(|disk| claims::has_two_writers(&view, *disk)) {
        for attachment in view.objects.attachments_of(disk, Place::Any).filter(|it| it.attached) {
            report.add(&TWO_WRITERS, describe(&attachment), "");
        }
    }
}

/// Gives the attachment as it would be once attached, or reports why it would not be.
fn judge_attach(view: &View, subject: &Subject, report: &mut Report) -> Option<Attachment> {
    let attachment = subject.attachment;
    if !view.driver.can.publish {
        return Some(Attachment { attached: true, ..attachment.clone() });
    }
    let plan = match attach::plan(view, subject) {
        Ok(plan) => plan,
        Err(refusal) => {
            let kind = if go_would_publish(view, subject) { &ATTACH_REFUSED } else { &STUCK };
            report.add(kind, describe(attachment), refusal);
            return None;
        }
    };
    let orphans = || plan.volume.as_ref().map(|volume| volume.orphans().to_vec()).unwrap_or_default();
    if let Some(holder) = claims::other_writer(view, attachment, &plan.target, orphans) {
        let policy = &Policy { prevent_multi_attach: false, ..view.policy.clone() };
        let is_by_flag = claims::other_writer(&View { policy, ..*view }, attachment, &plan.target, Vec::new).is_none();
        report.add(if is_by_flag { &HELD_BACK } else { &ATTACH_REFUSED }, describe(attachment), holder.reason);
        return None;
    }
    Some(Attachment { attached: true, node_id: Some(plan.node_id), ..attachment.clone() })
}

/// Also of an attachment that is not deleted yet, since it will be one day.
fn judge_detach(view: &View, subject: &Subject, report: &mut Report) {
    let attachment = subject.attachment;
    match detach::plan(view, subject) {
        Ok(_) if attachment.meta.deleting => report.add(&DETACH, describe(attachment), ""),
        Ok(_) => {}
        Err(refusal) if !go_would_unpublish(view, subject) => report.add(&STUCK, describe(attachment), refusal),
        Err(refusal) if attachment.mark.is_some() => report.add(&HELD_BACK, describe(attachment), refusal),
        Err(refusal) => report.add(&DETACH_REFUSED, describe(attachment), refusal),
    }
}

fn go_would_publish(view: &View, subject: &Subject) -> bool {
    let multi_writer = view.driver.can.single_node_multi_writer;
    let has_capability =
        |spec: &Spec| capability::of(&spec.profile, multi_writer, &view.policy.default_fs_type).is_ok();
    let is_deleted = subject.volume.as_ref().is_some_and(|volume| volume.meta.deleting);
    go_spec(subject).is_some_and(has_capability) && !is_deleted && is_registered(subject)
}

fn go_would_unpublish(view: &View, subject: &Subject) -> bool {
    let has_node_id = is_registered(subject) || subject.attachment.node_id.is_some();
    view.driver.can.publish && go_spec(subject).is_some() && has_node_id
}

/// The Go attacher takes whatever has the volume's name, of any driver and with any handle.
fn go_spec<'a>(subject: &'a Subject) -> Option<&'a Spec> {
    match &subject.attachment.source {
        Source::Inline(spec) => Some(spec),
        Source::Volume(_) => subject.volume.as_ref()?.spec.as_ref().ok(),
        Source::Unknown => None,
    }
}

fn is_registered(subject: &Subject) -> bool {
    subject.node.is_some_and(|node| node.id.is_some())
}

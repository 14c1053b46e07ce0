//! Disagreements between the attachment and the Node's status. The controller manager writes `volumesAttached`, which
//! the kubelet waits for. The kubelet writes `volumesInUse`, which holds back a detach.

use super::advice::{RESTART_CONTROLLER_MANAGER, stuck_mount};
use crate::plugin::{
    decide::why::{case::Case, finding::*},
    objects::{Attachment, CsiDriver},
    snapshot::visible,
};

pub fn not_listed(case: &Case) -> Outcome {
    let ((disk, _), (name, node)) = (case.placement()?, case.node()?);
    when(case.pod.is_some() && node.managed && !node.attached.contains(disk))?;
    when(case.attachment()?.is_some_and(Attachment::is_usable))?;
    let message = format!("node {name}: its volumesAttached lacks the attached volume, and the kubelet waits for that");
    if case.is_mounted() {
        return note(message + " before the next mount");
    }
    problem(message, format!("The controller manager has to add it. {RESTART_CONTROLLER_MANAGER}"))
}

pub fn listed_without_attachment(case: &Case) -> Outcome {
    let ((disk, _), (name, node)) = (case.placement()?, case.node()?);
    when(node.attached.contains(disk) && case.attachment()?.is_none())?;
    problem(
        format!("node {name}: its volumesAttached lists the volume, but there is no VolumeAttachment"),
        format!("The controller manager has to notice, as it should within a minute. {RESTART_CONTROLLER_MANAGER}"),
    )
}

pub fn mounted_without_attachment(case: &Case) -> Outcome {
    let (disk, _) = case.placement()?;
    when(case.is_mounted() && case.attachment()?.is_none())?;
    let suspect = match visible(case.snapshot.get::<CsiDriver>(&disk.driver))? {
        Some(None) => format!("; CSIDriver {} is missing, which counts as attachRequired: true", disk.driver),
        Some(Some(driver)) if case.pod.is_some_and(|pod| pod.created <= driver.created) => {
            format!("; CSIDriver {} is newer than the pod, so attachRequired may have changed", disk.driver)
        }
        _ => String::new(),
    };
    problem(
        format!("the pod has the volume mounted, but there is no VolumeAttachment{suspect}"),
        "If the driver needs none, give it a CSIDriver with attachRequired: false. Otherwise the disk may have been \
         detached under the pod: check the pod for I/O errors, and restart it.",
    )
}

pub fn in_use_without_pod(case: &Case) -> Outcome {
    let (disk, (name, node)) = (given(case.disk.as_ref())?, case.node()?);
    when(case.pod.is_none() && node.outage.is_none() && node.uses(disk))?;
    when(case.users_on(name, case.subject)?.is_empty())?;
    problem(format!("node {name}: its volumesInUse lists the volume, but no pod there uses it"), stuck_mount(name))
}

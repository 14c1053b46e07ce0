//! The kubelet's part: mounting a volume that is attached, or need not be.

use super::{
    advice,
    case::{Case, Obstacle},
    driver,
    finding::Reason::*,
    node, orphan, place,
    trail::{End, Followed, Trail},
    volume,
};
use crate::plugin::{
    decide::errors::{ErrorKind::*, Reported},
    objects::{Event, Node, Pod},
    snapshot::{Decided, visible},
};

/// After errors, the controller manager backs off for up to two minutes before it looks at an attachment again.
const BACKOFF_SECONDS: i64 = 300;

const OBSTACLES: &[Obstacle] = &[
    (place::conflict, &[WrongPlace]),
    (driver::is_unregistered, &[Silence, DriverDown]),
    (is_not_in_node_status, &[Silence]),
    (node::has_new_id, &[Silence, Gone, Slow, Other]),
    (node::shares_id, &[Gone]),
    (node::is_recreated, &[]),
    (orphan::may_write, &[Silence, InUse]),
    (volume::lacks_node_secret, &[Silence, MissingSecret]),
    (volume::is_listed_twice, &[Silence]),
    (driver::is_failing, &[Silence, DriverDown, Slow]),
];

pub fn follow<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Followed {
    let Some(pod) = case.pod.filter(|pod| pod.awaits_volumes()) else { return mounted(trail, case) };
    let Some(error) = reported(trail, pod, case.name)? else { return case.examine(trail, None, OBSTACLES) };
    let next = match error.kind {
        Gone if case.attachment.is_some() => format!(
            "See in the storage system whether the disk exists, and this machine has it. If it is attached on paper \
             only, have the driver attach it again: {}",
            case.command("retry")
        ),
        kind => {
            let log = visible(driver::node_plugin(trail, case))?.flatten().map(|pod| advice::logs(&pod.key));
            let log = log.map_or(format!(" on {}.", case.node), |command| format!(": {command}"));
            format!(
                "{} The kubelet retries, and the driver's node plugin logs more{log}",
                advice::for_mount_error(kind)
            )
        }
    };
    trail.link(MountFailed, format!("the mount fails on node {}: {error}", case.node), next);
    if error.kind == Unregistered {
        return driver::unregistered(trail, case);
    }
    case.examine(trail, Some(&error), OBSTACLES)?;
    Err(End::Root)
}

/// Nothing is in the way of a pod that has its volume, but its data may be in danger and its next start may fail.
fn mounted<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Followed {
    trail.aside(|trail| volume::is_deleted(trail, case))?;
    trail.aside(|trail| place::conflict(trail, case))?;
    trail.aside(|trail| driver::is_unregistered(trail, case))?;
    trail.aside(|trail| is_not_in_node_status(trail, case))?;
    node::has_new_id(trail, case)?;
    orphan::may_write(trail, case)
}

/// A volume with which no CSI driver has to do.
pub fn of_other_volume(trail: &mut Trail, pod: &Pod, name: &str) -> Followed {
    let Some(error) = reported(trail, pod, name)? else { return Ok(()) };
    let next = advice::for_mount_error(error.kind);
    let message = format!("the kubelet cannot set up volume {name}: {error}");
    trail.root(OtherVolumeFailed, message, format!("Attachments are not the cause. {next} The kubelet retries."))
}

fn is_not_in_node_status(trail: &mut Trail, case: &Case) -> Followed {
    let node = trail.get::<Node>(case.node)?.found().filter(|node| node.managed);
    let attachment = case.attachment.filter(|it| it.is_usable());
    let (Some(disk), Some(node), Some(attachment)) = (&case.disk, node, attachment) else { return Ok(()) };
    if node.attached.contains(disk) {
        return Ok(());
    }
    let next = match trail.now - attachment.written {
        ..BACKOFF_SECONDS => {
            "The controller manager adds it when it next looks, which after errors takes up to two minutes. Wait."
        }
        _ => {
            "The controller manager should long have added it, so read the log of kube-controller-manager. If that \
              shows nothing, run the pod on another node, or as the last resort restart kube-controller-manager."
        }
    };
    let message =
        format!("node {}: its volumesAttached lacks the attached volume, and a mount waits for that", case.node);
    trail.link(NotInNodeStatus, message, next);
    driver::controller_manager(trail)?;
    Err(End::Root)
}

/// The pod's warnings, the latest first, if it still waits for its volumes.
pub fn warnings<'a>(trail: &mut Trail<'a>, pod: &Pod) -> Decided<Vec<&'a Event>> {
    if !pod.awaits_volumes() {
        return Ok(Vec::new());
    }
    let events = trail.see(trail.snapshot.events(&pod.key, &pod.uid))?.unwrap_or_default();
    Ok(events.into_iter().filter(|event| event.is_warning).collect())
}

/// The kubelet's error about one volume, unless later trouble of another kind has outdated it.
pub fn reported<'a>(trail: &mut Trail<'a>, pod: &Pod, volume: &str) -> Decided<Option<Reported<'a>>> {
    let current = warnings(trail, pod)?.into_iter().take_while(|event| !is_past_volumes(event));
    Ok(Reported::most_telling(current.filter(|it| is_mount_failure(it)).filter_map(|it| error_about(it, volume))))
}

/// The error in an Event of the form `STEP failed for volume "NAME" : ERROR`.
pub fn error_about<'a>(event: &'a Event, volume: &str) -> Option<&'a str> {
    let (step, error) = event.message.split_once(&format!("failed for volume \"{volume}\""))?;
    // Only the step's name says what this one is about.
    Some(if step.contains("NodeAffinity") { &event.message } else { error.trim_start_matches([' ', ':']) })
}

pub fn is_mount_failure(event: &Event) -> bool {
    matches!(&*event.reason, "FailedMount" | "FailedMapVolume")
}

/// With these the kubelet has either not come to the volumes or is done with them.
pub fn is_past_volumes(event: &Event) -> bool {
    matches!(&*event.reason, "FailedCreatePodSandBox" | "FailedCreatePodContainer" | "NetworkNotReady")
}

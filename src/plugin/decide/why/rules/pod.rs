//! The pod: its scheduling, its mounts and its containers.

use super::advice::describe;
use crate::plugin::{
    decide::{
        age,
        why::{case::Case, finding::*},
    },
    objects::{Event, PodSource, Startup},
    snapshot::visible,
};

const MOUNT_FAILURES: [&str; 2] = ["FailedMount", "FailedMapVolume"];
const OWNERSHIP_CHANGE: &str = "VolumePermissionChangeInProgress";
/// With these the kubelet has either not come to the volumes or is done with them.
const OTHER_FAILURES: [&str; 3] = ["FailedCreatePodSandBox", "FailedCreatePodContainer", "NetworkNotReady"];

fn quote(case: &Case, event: &Event) -> String {
    format!("{} {} ago: {}", event.reason, age(case.now.saturating_sub(event.time)), event.message)
}

/// The warnings about volumes that no later trouble of another kind has outdated.
fn volume_warnings<'a>(case: &Case<'a>) -> Result<impl Iterator<Item = &'a Event> + use<'a>, Skip> {
    Ok(case.warnings()?.into_iter().take_while(|event| !OTHER_FAILURES.contains(&&*event.reason)))
}

/// The kubelet names a claim's volume by its PersistentVolume, and any other by its name in the pod.
fn mount_failure<'a>(case: &Case<'a>) -> Result<(&'a Event, &'a str), Skip> {
    let name = case.volume_name.unwrap_or(&given(case.pod_volume)?.name);
    let marker = format!("for volume \"{name}\"");
    let mut failures = volume_warnings(case)?.filter(|event| MOUNT_FAILURES.contains(&&*event.reason));
    given(failures.find_map(|event| Some((event, event.message.split_once(&marker)?.1.trim_start_matches([' ', ':'])))))
}

fn is_other_volume(case: &Case) -> bool {
    case.pod_volume.is_some_and(|it| it.source == PodSource::Other)
}

pub fn mount_failed(case: &Case) -> Outcome {
    when(case.pod_volume.is_some() && !is_other_volume(case))?;
    let (event, _) = mount_failure(case)?;
    let node = given(given(case.pod)?.node.as_ref())?;
    problem(
        format!("the mount fails; {}", quote(case, event)),
        format!("Fix what the error names; the kubelet retries. The driver's node plugin on {node} logs more."),
    )
}

pub fn other_volume_failed(case: &Case) -> Outcome {
    when(is_other_volume(case))?;
    let (_, error) = mount_failure(case)?;
    problem(
        format!("the kubelet cannot set it up: {error}"),
        "Attachments are not the cause. Fix what the error names; the kubelet retries.",
    )
}

pub fn ownership_changing(case: &Case) -> Outcome {
    case.whole_pod()?;
    let event = given(volume_warnings(case)?.find(|event| &*event.reason == OWNERSHIP_CHANGE))?;
    problem(
        format!("the kubelet is giving every file to the pod's fsGroup; {}", quote(case, event)),
        "Let it finish. To skip this next time, set fsGroupChangePolicy: OnRootMismatch in the pod's securityContext.",
    )
}

pub fn rejected(case: &Case) -> Outcome {
    let Startup::Rejected(reason) = &case.whole_pod()?.startup else { return Err(Skip::NotApplicable) };
    problem(
        format!("the kubelet has ended the pod: {reason}"),
        "It will not run again. Fix that, and have it replaced.",
    )
}

pub fn finished(case: &Case) -> Outcome {
    when(!case.whole_pod()?.wants_volumes() && !case.is_explained())?;
    ok("the pod has finished, so it needs no volume".into())
}

pub fn terminating(case: &Case) -> Outcome {
    let pod = case.whole_pod()?;
    let overdue = case.now.saturating_sub(given(pod.deleted)?);
    when(overdue > 0)?;
    problem(
        format!("the pod is still Terminating, {} after its grace period", age(overdue)),
        format!(
            "Look for finalizers ({}), then in its kubelet's log for a container that does not stop or an unmount that \
             fails. Deleting it by force ends neither.",
            describe("pod", &pod.key)
        ),
    )
}

pub fn not_scheduled(case: &Case) -> Outcome {
    let pod = case.whole_pod()?;
    let Startup::Unscheduled(condition) = &pod.startup else { return Err(Skip::NotApplicable) };
    when(pod.wants_volumes())?;
    let reason = match condition {
        Some(reason) => Some(reason),
        None => {
            let events = visible(case.snapshot.events(&pod.key, &pod.uid))?.unwrap_or_default();
            events.into_iter().find(|event| &*event.reason == "FailedScheduling").map(|event| &event.message)
        }
    };
    match reason {
        Some(reason) => problem(
            format!("the pod is not scheduled: {reason}"),
            "Nothing is attached before then. Fix what the scheduler names.",
        ),
        None => problem("the pod is not scheduled, and no reason is given".into(), "Check that its scheduler runs."),
    }
}

pub fn volumes_not_the_cause(case: &Case) -> Outcome {
    let pod = case.whole_pod()?;
    when(pod.wants_volumes())?;
    let evidence = match &pod.startup {
        Startup::Mounted(trouble) => given(trouble.as_ref())?.to_string(),
        _ => {
            let latest = given(case.warnings()?.first().copied())?;
            when(OTHER_FAILURES.contains(&&*latest.reason))?;
            quote(case, latest)
        }
    };
    let verdict = if case.is_explained() { "apart from its volumes" } else { "volumes are not the cause" };
    problem(format!("{verdict}: {evidence}"), format!("See {}, and the container's log.", describe("pod", &pod.key)))
}

/// What Kubernetes itself last said, unless a rule has quoted it.
pub fn volume_event(case: &Case) -> Outcome {
    case.whole_pod()?;
    let is_failure =
        |event: &&Event| MOUNT_FAILURES.contains(&&*event.reason) || &*event.reason == "FailedAttachVolume";
    let event = given(volume_warnings(case)?.find(is_failure))?;
    when(!case.findings.iter().any(|it| it.message.contains(&*event.message)))?;
    let message = format!("the pod's latest Event about volumes is {}", quote(case, event));
    // An attach that failed once may long have succeeded.
    if case.is_explained() || !MOUNT_FAILURES.contains(&&*event.reason) {
        return note(message);
    }
    problem(message, "The mount is the kubelet's. Read its log, and that of the driver's node plugin.")
}

pub fn mount_pending(case: &Case) -> Outcome {
    let pod = case.whole_pod()?;
    when(pod.wants_volumes() && pod.startup == Startup::Creating && !case.is_explained())?;
    when(case.has_found("Attached"))?;
    problem(
        "no container has started, and no error says why; the kubelet may still be mounting, or pulling an image"
            .into(),
        format!(
            "If this lasts, read the pod's events ({}), then the kubelet's log. With an fsGroup, a volume of many \
             files takes long.",
            describe("pod", &pod.key)
        ),
    )
}

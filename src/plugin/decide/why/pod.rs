//! The pod: the way of each of its volumes, and then its scheduling, its containers and its end.

use super::{
    advice::{self, kubectl},
    attach,
    case::Case,
    claim, driver,
    finding::{Finding, Reason::*},
    mount, node, place,
    trail::{End, Followed, Trail},
    volume,
};
use crate::{
    model::{Spec, Text},
    plugin::{
        decide::{errors::ErrorKind, resolve},
        links::Link,
        objects::{Attachment, Disk, Event, Pod, PodSource, PodVolume, Startup, Volume},
        snapshot::visible,
    },
};

/// A pod that has waited this long with nothing to attach is worth a look at the kubelet.
const USUAL_START_SECONDS: i64 = 120;
const LET_CHOWN_FINISH: &str =
    "Let that finish. To skip it next time, set fsGroupChangePolicy: OnRootMismatch in the pod's securityContext.";

pub fn volume<'a>(trail: &mut Trail<'a>, pod: &'a Pod, volume: &'a PodVolume) -> Followed {
    trail.own(&pod.key);
    trail.own(&volume.name);
    match pod.wants_volumes() {
        true => source(trail, pod, volume),
        false => trail.aside(|trail| source(trail, pod, volume)),
    }
}

fn source<'a>(trail: &mut Trail<'a>, pod: &'a Pod, PodVolume { name, source }: &'a PodVolume) -> Followed {
    match source {
        PodSource::Other => {
            trail.ok(NoAttachmentNeeded, "needs no CSI attachment".into());
            mount::of_other_volume(trail, pod, name)
        }
        PodSource::Ephemeral(driver) => {
            trail.ok(NoAttachmentNeeded, format!("inline volume of driver {driver}, which needs no attachment"));
            let Some(node) = live_node(trail, pod)? else { return Ok(()) };
            mount::follow(trail, &Case { pod: Some(pod), ..Case::new(driver, node, name) })
        }
        PodSource::Inline(Err(reason)) => trail.root(
            VolumeNotTranslatable,
            format!("inline volume: cannot be translated to CSI: {reason}"),
            "Correct the volume in the pod's template.",
        ),
        PodSource::Inline(Ok(spec)) => {
            trail.ok(VolumeResolved, volume::describe("inline volume", spec));
            on_node(trail, pod, name, Some(spec), None)
        }
        PodSource::Claim { key, owner } => {
            let Some((claim, name)) = claim::of_pod(trail, pod, key, *owner)? else { return Ok(()) };
            match volume::of_claim(trail, name, claim)? {
                Some(volume) => on_node(trail, pod, name, volume.core.spec.as_ref().ok(), Some(volume)),
                None => of_hidden_volume(trail, pod, name),
            }
        }
    }
}

fn on_node<'a>(
    trail: &mut Trail<'a>,
    pod: &'a Pod,
    name: &'a str,
    spec: Option<&'a Spec>,
    volume: Option<&'a Volume>,
) -> Followed {
    let Some(node) = live_node(trail, pod)? else {
        return volume.filter(|_| pod.wants_volumes()).map_or(Ok(()), |it| place::for_scheduler(trail, pod, it));
    };
    let is_served = spec.map(|spec| trail.see(resolve::is_served_by_driver(trail.snapshot, spec, node))).transpose()?;
    let Some(spec) = spec.filter(|_| is_served != Some(Some(false))) else {
        let why = if spec.is_some() {
            "is in-tree, and its CSINode says that the node has not migrated it"
        } else {
            "is not CSI"
        };
        trail.ok(NoAttachmentNeeded, format!("volume {name}: {why}, so it needs no CSI attachment"));
        volume.map_or(Ok(()), |volume| place::conflict_on(trail, Some(pod), volume, node))?;
        return mount::of_other_volume(trail, pod, name);
    };
    trail.own(&spec.handle);
    let disk = Disk::of(spec);
    let attachment = trail.get::<Attachment>(&disk.attachment_name(node))?;
    let case = Case {
        pod: Some(pod),
        volume,
        spec: Some(spec),
        disk: Some(disk),
        attachment: attachment.found(),
        ..Case::new(&spec.profile.driver, node, name)
    };
    if attachment.is_missing() || case.attachment.is_some() {
        attach::for_pod(trail, &case, pod)?;
    }
    mount::follow(trail, &case)
}

/// Without the right to read PersistentVolumes, the attachment that names one still tells much.
fn of_hidden_volume<'a>(trail: &mut Trail<'a>, pod: &'a Pod, name: &Text) -> Followed {
    let Some(node) = live_node(trail, pod)? else { return Ok(()) };
    let mut attachments = trail.snapshot.linked::<Attachment>(Link::Volume(name.clone()))?;
    let Some((_, attachment)) = attachments.find(|(_, it)| it.core.node == *node) else {
        return mount::of_other_volume(trail, pod, name);
    };
    let case = Case { pod: Some(pod), ..Case::of_attachment(trail, attachment)? };
    attach::for_pod(trail, &case, pod)?;
    mount::follow(trail, &case)
}

/// The node on which the pod wants its volumes, if there is one.
fn live_node<'a>(trail: &mut Trail<'a>, pod: &'a Pod) -> Followed<Option<&'a Text>> {
    let Some(node) = pod.node.as_ref().filter(|_| pod.wants_volumes()) else { return Ok(None) };
    node::is_alive(trail, node).map(|()| Some(node))
}

/// `told` is what was found of its volumes.
pub fn whole<'a>(trail: &mut Trail<'a>, pod: &'a Pod, told: &[&Finding]) -> Followed {
    trail.own(&pod.key);
    if pod.deleted.is_some() {
        termination(trail, pod)?;
    }
    if let Startup::Rejected(reason) = &pod.startup {
        let step = match ErrorKind::of(reason) {
            ErrorKind::Full => advice::for_controller_error(ErrorKind::Full),
            _ => "Fix what the kubelet names.",
        };
        let next = format!("{step} This pod will not run again, so have it replaced.");
        return trail.root(PodRejected, format!("the kubelet has ended the pod: {reason}"), next);
    }
    if !pod.wants_volumes() {
        trail.ok(PodFinished, "the pod has finished, so it needs no volume".into());
        return Ok(());
    }
    if live_node(trail, pod)?.is_none() {
        return place::unscheduled(trail, pod);
    }
    let is_explained = told.iter().any(|it| it.is_conclusion());
    let warnings = mount::warnings(trail, pod)?;
    let trouble = match &pod.startup {
        Startup::Mounted(trouble) => trouble.as_ref().map(Text::to_string),
        _ => warnings.first().filter(|it| mount::is_past_volumes(it)).map(|it| quote(trail, it)),
    };
    if let Some(trouble) = trouble {
        return container(trail, pod, &trouble, is_explained);
    }
    if !pod.awaits_volumes() {
        return Ok(());
    }

    still_creating(trail, pod, warnings, told)
}

/// What the Events say of a pod that waits although none of its volumes is seen to be in the way.
fn still_creating(trail: &mut Trail, pod: &Pod, mut warnings: Vec<&Event>, told: &[&Finding]) -> Followed {
    warnings.truncate(warnings.iter().position(|it| mount::is_past_volumes(it)).unwrap_or(usize::MAX));
    if let Some(event) = warnings.iter().find(|it| &*it.reason == "VolumePermissionChangeInProgress") {
        return trail.root(
            OwnershipChanging,
            format!("the kubelet is giving every file to the pod's fsGroup; {}", quote(trail, event)),
            LET_CHOWN_FINISH,
        );
    }
    let is_explained = told.iter().any(|it| it.is_conclusion());
    let is_attached = told.iter().any(|it| it.reason == Attached);
    let latest = warnings.iter().find(|it| mount::is_mount_failure(it) || attach::is_attach_failure(it));
    if let Some(event) = latest.filter(|it| !is_quoted(it, told)) {
        let message = format!("the pod's latest Event about volumes is {}", quote(trail, event));
        let next = match ErrorKind::of(&event.message) {
            _ if is_explained => None,
            // An attach that failed once may long have succeeded.
            _ if attach::is_attach_failure(event) && is_attached => None,
            _ if attach::is_attach_failure(event) => Some("The log of kube-controller-manager has more.".into()),
            ErrorKind::Slow => Some(silent_kubelet(pod)),
            kind => Some(advice::for_mount_error(kind).into()),
        };
        match next {
            Some(next) => return trail.root(VolumeEvent, message, next),
            None => trail.note(VolumeEvent, message),
        }
    }
    let needs_no_attach = pod.has_storage() && told.iter().all(|it| it.reason != Forbidden);
    if !is_explained && (is_attached || (needs_no_attach && trail.now - pod.created > USUAL_START_SECONDS)) {
        let message =
            "no container has started, and no error is seen; the kubelet may be mounting, or pulling an image";
        return trail.root(MountPending, message.into(), silent_kubelet(pod));
    }
    Ok(())
}

fn silent_kubelet(pod: &Pod) -> String {
    match pod.changes_ownership {
        true => {
            format!("The kubelet's log shows whether it is giving every file to the pod's fsGroup. {LET_CHOWN_FINISH}")
        }
        false => format!(
            "If this lasts, the kubelet's log says what it waits for, and the node plugin's whether a mount hangs. \
             First see: {}",
            kubectl("describe pod", &pod.key)
        ),
    }
}

fn container(trail: &mut Trail, pod: &Pod, trouble: &str, is_explained: bool) -> Followed {
    let next = format!("See {}, and the container's log.", kubectl("describe pod", &pod.key));
    // The kubelet and the runtime bind a mounted volume into each container, and that can fail too.
    let says = |words: &[&str]| words.iter().any(|word| trouble.contains(word));
    if says(&["ContainerError", "ConfigError", "StartError"]) && says(&["subPath", "mount"]) {
        let next = advice::for_mount_error(ErrorKind::of(trouble));
        return trail.root(MountFailed, format!("a volume cannot be put into the container: {trouble}"), next);
    }
    let verdict = if is_explained { "apart from its volumes" } else { "volumes are not the cause" };
    trail.root(VolumesNotTheCause, format!("{verdict}: {trouble}"), next)
}

/// What keeps a deleted pod. Its kubelet must stop it and have each driver unmount, and then its finalizers must go.
pub fn termination<'a>(trail: &mut Trail<'a>, pod: &'a Pod) -> Followed {
    let overdue = pod.deleted.filter(|deadline| *deadline < trail.now);
    if let Some(deadline) = overdue {
        let message = format!("pod {} is still Terminating, {} after its grace period", pod.key, trail.since(deadline));
        let events = trail.see(trail.snapshot.events(&pod.key, &pod.uid))?.unwrap_or_default();
        let read_log = "Its kubelet's log tells whether a container does not stop or an unmount fails. Deleting the \
                        pod by force ends neither, and may give its disk a second writer.";
        match events.iter().find(|it| &*it.reason == "FailedKillPod") {
            Some(event) => trail.link(PodTerminating, format!("{message}; {}", quote(trail, event)), read_log),
            None if pod.finalizers.is_empty() => trail.link(PodTerminating, message, read_log),
            None => trail.link(
                PodTerminating,
                format!("{message}, and has the finalizer {}", pod.finalizers.join(", ")),
                "See why the controller that owns this finalizer does not remove it.",
            ),
        }
    }
    if let Some(node) = &pod.node {
        node::is_alive(trail, node)?;
        for volume in &pod.volumes {
            let Some(name) = visible(resolve::driver_of(trail.snapshot, pod, &volume.source))?.flatten() else {
                continue;
            };
            driver::serves_node(trail, &Case::new(name, node, &volume.name))?;
        }
    }
    overdue.map_or(Ok(()), |_| Err(End::Root))
}

fn quote(trail: &Trail, event: &Event) -> String {
    format!("{} {} ago: {}", event.reason, trail.since(event.time), event.message)
}

fn is_quoted(event: &Event, told: &[&Finding]) -> bool {
    let error = event.message.split_once(" : ").map_or(&*event.message, |(_, error)| error);
    told.iter().any(|it| it.message.contains(error))
}

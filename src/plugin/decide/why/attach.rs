//! Getting a disk onto a node: the controller manager has to ask for it, and no other node may be in the way.

use super::{
    attacher,
    case::{Case, Obstacle},
    driver,
    finding::Reason::*,
    mount, node, orphan, place,
    release::{self, Demand},
    trail::{End, Followed, Seen, Trail},
    volume,
};
use crate::plugin::{
    decide::errors::{ErrorKind::*, Reported},
    links::Link,
    objects::{Attachment, CsiDriver, Event, Node, Pod},
    snapshot::Decided,
};

pub const OBSTACLES: &[Obstacle] = &[
    (volume::is_missing, &[Silence, Gone, Other]),
    (volume::is_deleted, &[Silence, Deleting, Other]),
    (node::is_unmanaged, &[Silence]),
    (place::conflict, &[Silence, WrongPlace, Gone, Unsupported, Other]),
    (driver::is_unregistered, &[Silence, Unregistered]),
    (is_held_elsewhere, &[Silence, InUse, Busy, NotReady, Unsupported, Slow, Masked, Other]),
    (orphan::is_elsewhere, &[InUse, Busy, NotReady, Unsupported, Slow, Masked, Other]),
    (node::shares_id, &[InUse]),
    (node::is_full, &[Silence, Full, Slow, Other]),
    (volume::lacks_publish_secret, &[Silence, MissingSecret, Other]),
];

pub fn is_attach_failure(event: &Event) -> bool {
    &*event.reason == "FailedAttachVolume"
}

/// Returns only if the pod's volume is attached, or need not be.
pub fn for_pod<'a>(trail: &mut Trail<'a>, case: &Case<'a>, pod: &'a Pod) -> Followed {
    let csi_driver = trail.get::<CsiDriver>(case.driver)?;
    if csi_driver.found().is_some_and(|it| !it.attach_required) {
        let message = format!("CSIDriver {}: attachRequired is false, so the volume needs no attachment", case.driver);
        trail.ok(NoAttachmentNeeded, message);
        // The kubelet mounts whatever becomes of a leftover.
        return match pod.awaits_volumes() {
            true => trail.aside(|trail| is_leftover(trail, case)),
            false => is_leftover(trail, case),
        };
    }
    match case.attachment {
        Some(attachment) if attachment.is_usable() => attached(trail, case, attachment),
        Some(attachment) if attachment.core.meta.deleting => release::follow(trail, case, Demand::Release),
        Some(attachment) => attacher::follow(trail, case, attachment),
        None if pod.awaits_volumes() => missing(trail, case, pod),
        None => mounted_without_attachment(trail, case, pod, csi_driver),
    }
}

/// An attachment that is looked at for its own sake.
pub fn without_pod<'a>(trail: &mut Trail<'a>, case: &Case<'a>, demand: Demand<'a>) -> Followed {
    match case.attachment {
        Some(attachment) if attachment.is_usable() => {
            attached(trail, case, attachment)?;
            is_leftover(trail, case)?;
            volume::is_missing(trail, case)?;
        }
        Some(attachment) if !attachment.core.meta.deleting && matches!(demand, Demand::None) => {
            node::is_alive(trail, case.node)?;
            return attacher::follow(trail, case, attachment);
        }
        _ => {}
    }
    release::follow(trail, case, demand)
}

fn attached<'a>(trail: &mut Trail<'a>, case: &Case<'a>, attachment: &Attachment) -> Followed {
    trail.ok(Attached, format!("VolumeAttachment {}: attached", attachment.core.meta.name));
    let mut others = elsewhere(trail, case)?;
    others.retain(|it| it.core.attached);
    let Some(other) = others.first() else { return Ok(()) };
    let other = Case::of_attachment(trail, other)?;
    let message = format!("single-node volume attached to node {} and to node {} at once", case.node, other.node);
    if release::is_mounted(trail, case)? && release::is_mounted(trail, &other)? {
        return trail.root(
            MultiAttached,
            message + ", and mounted on both",
            "Two writers corrupt a file system. Stop its pods on all nodes but one now. Then take a snapshot, and \
             check the file system before you trust it.",
        );
    }
    trail.link(MultiAttached, message + ", but not seen mounted on both", "Have it detached where no pod needs it.");
    // A pod whose own mount fails is not helped by that.
    match case.pod {
        Some(pod) if mount::reported(trail, pod, case.name)?.is_none() => {
            release::follow(trail, &other, Demand::Elsewhere(Some(pod)))
        }
        _ => Ok(()),
    }
}

fn missing<'a>(trail: &mut Trail<'a>, case: &Case<'a>, pod: &'a Pod) -> Followed {
    let is_listed = case.disk.as_ref().zip(trail.get::<Node>(case.node)?.found());
    if is_listed.is_some_and(|(disk, node)| node.attached.contains(disk)) {
        return release::stale_node_status(trail, case);
    }
    // What the controller manager says of an attachment that it could not create.
    let error = Reported::most_telling(failures(trail, pod, case.name)?.into_iter().map(|(_, error)| error));
    let error = error.filter(|it| matches!(it.kind, ApiServer | Unregistered));
    let said = error.as_ref().map(|it| format!("; the controller manager reports: {}", it.text)).unwrap_or_default();
    trail.link(
        AttachmentMissing,
        format!("VolumeAttachment: wanted but missing{said}"),
        driver::ASK_CONTROLLER_MANAGER,
    );
    case.examine(trail, error.as_ref(), OBSTACLES)?;
    driver::controller_manager(trail)?;
    Err(End::Root)
}

/// The errors that the controller manager has passed on to the pod, the latest first, with their times.
pub fn failures<'a>(trail: &mut Trail<'a>, pod: &Pod, volume: &str) -> Decided<Vec<(i64, &'a str)>> {
    let events = mount::warnings(trail, pod)?.into_iter().filter(|it| is_attach_failure(it));
    let errors = events.filter_map(|it| Some((it.time, mount::error_about(it, volume)?)));
    // These are the controller manager's own words for waiting.
    let is_waiting = |error: &str| {
        ["waiting for external-attacher", "attachment timeout", "is being deleted"].iter().any(|it| error.contains(it))
    };
    Ok(errors.filter(|(_, error)| !is_waiting(error)).collect())
}

fn mounted_without_attachment(trail: &mut Trail, case: &Case, pod: &Pod, csi_driver: Seen<CsiDriver>) -> Followed {
    let suspect = match csi_driver {
        Seen::Missing => format!("; CSIDriver {} is missing, which counts as attachRequired: true", case.driver),
        Seen::Found(it) if pod.created <= it.created => {
            format!("; CSIDriver {} is newer than the pod, so attachRequired may have changed", case.driver)
        }
        _ => String::new(),
    };
    trail.root(
        MountedWithoutAttachment,
        format!("the pod has the volume mounted, but there is no VolumeAttachment{suspect}"),
        "If the driver needs none, give it a CSIDriver with attachRequired: false. Otherwise the disk may have been \
         detached under the pod: if the pod sees I/O errors, restart it.",
    )
}

fn is_leftover(trail: &mut Trail, case: &Case) -> Followed {
    let needs_none = trail.get::<CsiDriver>(case.driver)?.found().is_some_and(|it| !it.attach_required);
    let Some(attachment) = case.attachment.filter(|_| needs_none) else { return Ok(()) };
    trail.root(
        AttachRequiredChanged,
        format!(
            "CSIDriver {}: attachRequired is false now, but VolumeAttachment {} was made while it was not",
            case.driver, attachment.core.meta.name
        ),
        format!(
            "If the driver does attach, create its CSIDriver again with attachRequired: true. Otherwise the attachment \
             is a leftover, to remove once no pod uses it: {}",
            case.command("detach")
        ),
    )
}

/// The disk's attachments to other nodes, if it can be on one only. A driver's word for that outranks the access modes.
fn elsewhere<'a>(trail: &mut Trail<'a>, case: &Case) -> Decided<Vec<&'a Attachment>> {
    let Some(disk) = case.disk.as_ref().filter(|_| case.is_single_node() || case.error == InUse) else {
        return Ok(Vec::new());
    };
    Ok(trail.attachments_of(disk)?.iter().copied().filter(|it| it.core.node != *case.node).collect())
}

/// What Kubernetes calls a Multi-Attach error.
fn is_held_elsewhere<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Followed {
    let demand = Demand::Elsewhere(case.pod);
    let mut holders = elsewhere(trail, case)?;
    // Only the controller manager waits for an attach that has not succeeded.
    holders.retain(|it| it.core.attached || it.core.meta.deleting || case.attachment.is_none());
    if let Some(holder) = holders.into_iter().min_by_key(|it| (it.core.meta.deleting, !it.core.attached)) {
        let holder = Case::of_attachment(trail, holder)?;
        return release::follow(trail, &holder, demand);
    }
    // It goes by its own state, which the Node's status mirrors, and not by the attachments.
    let Some(disk) = case.disk.as_ref().filter(|_| case.is_single_node() && case.attachment.is_none()) else {
        return Ok(());
    };
    let mut nodes = trail.snapshot.linked::<Node>(Link::Disk(disk.key()))?;
    match nodes.find(|(name, node)| *name != case.node && node.attached.contains(disk)) {
        Some((node, _)) => release::follow(trail, &Case { node, pod: None, ..case.clone() }, demand),
        None => Ok(()),
    }
}

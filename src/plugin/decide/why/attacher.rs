//! An attachment that the attacher has yet to attach or detach: its error, or what its silence can mean.

use super::{
    advice::{self, logs},
    attach,
    case::{Case, Obstacle},
    driver,
    finding::Reason::*,
    trail::{End, Followed, Trail},
    volume,
};
use crate::{
    model::{Operation, Text},
    plugin::{
        decide::{
            USUAL_SECONDS,
            errors::{ErrorKind::*, Reported},
            resolve::{self, Leader},
        },
        objects::{Attachment, CsiDriver, Node, Role},
        snapshot::{Decided, split, visible},
    },
};

const DETACH_OBSTACLES: &[Obstacle] =
    &[(volume::is_missing, &[Gone]), (volume::lacks_publish_secret, &[Silence, MissingSecret, Other])];

pub fn follow<'a>(trail: &mut Trail<'a>, case: &Case<'a>, attachment: &'a Attachment) -> Followed {
    let core = &attachment.core;
    if attachment.is_kept_by_others() {
        return trail.root(
            ForeignFinalizer,
            format!("{} is kept only by finalizer {}", subject(case, attachment), core.meta.finalizers.join(", ")),
            "The attacher has nothing left to do, but Kubernetes waits for it to go. Ask that finalizer's owner.",
        );
    }
    let error = reported(trail, case, attachment)?;
    match &error {
        Some(error) => failed(trail, case, attachment, error)?,
        None => silent(trail, case, attachment)?,
    }
    let obstacles = if core.meta.deleting { DETACH_OBSTACLES } else { attach::OBSTACLES };
    case.examine(trail, error.as_ref(), obstacles)?;
    is_working(trail, case.driver, attachment.error.as_ref().map(|error| error.time))?;
    Err(End::Root)
}

fn subject(case: &Case, Attachment { core, .. }: &Attachment) -> String {
    match core.operation() {
        Operation::Attach => format!("the attach of {} to node {}", case.name, case.node),
        Operation::Detach => format!("the detach of {} from node {}", case.name, case.node),
    }
}

/// The status has only the last error, and the attacher may keep one that tends to pass out of it. Events have all.
fn reported<'a>(trail: &mut Trail<'a>, case: &Case, attachment: &'a Attachment) -> Decided<Option<Reported<'a>>> {
    let Attachment { core, error, .. } = attachment;
    let reason = if core.meta.deleting { "DetachFailed" } else { "AttachFailed" };
    let own = trail.see(trail.snapshot.events(&core.meta.name, &core.meta.uid.to_string()))?.unwrap_or_default();
    let mut errors: Vec<_> =
        own.into_iter().filter(|it| &*it.reason == reason).map(|it| (it.time, &*it.message)).collect();
    if let Some(pod) = case.pod.filter(|_| !core.meta.deleting) {
        errors.extend(attach::failures(trail, pod, case.name)?);
    }
    errors.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    if error.is_none() && errors.first().is_none_or(|(time, _)| *time < core.requested_at) {
        return Ok(None);
    }
    let latest = error.as_ref().map(|error| &*error.message);
    Ok(Reported::most_telling(latest.into_iter().chain(errors.into_iter().map(|(_, error)| error))))
}

fn failed<'a>(trail: &mut Trail<'a>, case: &Case, attachment: &'a Attachment, error: &Reported) -> Decided<()> {
    let message = format!("{} fails: {error}", subject(case, attachment));
    let (scope, retry) = match trail.spreads()?.of_error(attachment) {
        (..=1, _) => (String::new(), case.command("retry")),
        (count, 1) => (
            format!("{count} volumes of this node fail alike. "),
            format!("kubectl attachments retry --node {}", case.node),
        ),
        (count, nodes) => (
            format!("{count} volumes on {nodes} nodes fail alike. "),
            format!("kubectl attachments retry --driver {}", case.driver),
        ),
    };
    let step = match error.kind {
        Other | Unregistered if !error.text.contains("rpc error") => "The attacher itself refuses. Fix what it names.",
        kind => advice::for_controller_error(kind),
    };
    let usual = format!("{scope}{step} The attacher retries; to hurry it: {retry}");
    if !attachment.core.meta.deleting {
        trail.link(AttachFailed, message, usual);
        return Ok(());
    }
    let is_node_gone = trail.get::<Node>(case.node)?.is_missing();
    let next = match error.kind {
        InUse | Busy => format!(
            "Check that nothing on {} still has the disk open; the driver's log says more. Removing the finalizer \
             would leak the disk. Then: {retry}",
            case.node
        ),
        kind if kind == Gone || (is_node_gone && matches!(kind, Unregistered | Other)) => format!(
            "If the machine or the disk is gone, retries never end this, though a newer driver may. Only once the \
             storage system shows the disk detached, remove the attacher's finalizer: {}",
            remove_finalizer(attachment)
        ),
        _ => usual,
    };
    trail.link(DetachFailed, message, next);
    Ok(())
}

fn remove_finalizer(Attachment { core, .. }: &Attachment) -> String {
    let finalizer = crate::model::names::finalizer(&core.attacher);
    let patch = serde_json::json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [finalizer]}});
    format!("kubectl patch volumeattachment {} -p '{patch}'", core.meta.name)
}

fn silent<'a>(trail: &mut Trail<'a>, case: &Case, attachment: &Attachment) -> Decided<()> {
    let Attachment { core, .. } = attachment;
    let (subject, waited) = (subject(case, attachment), trail.since(core.requested_at));
    let leader = leader_pod(trail, case.driver)?;
    let log = leader.as_deref().map_or(" in the driver's controller pod.".into(), |pod| format!(": {}", logs(pod)));
    let (reason, is_taken_up) = match core.operation() {
        Operation::Attach if !attachment.has_attacher_finalizer() => (AttachmentIgnored, false),
        Operation::Attach => (Attaching, true),
        // The finalizer is older than the deletion, so it shows nothing.
        Operation::Detach => (Detaching, leader.is_some()),
    };
    if is_taken_up && trail.now - core.requested_at < USUAL_SECONDS {
        trail.under_way(reason, format!("{subject} began {waited} ago, and has given no error"));
    } else if reason != AttachmentIgnored {
        let next = format!(
            "The call may hang or wait in a backlog, no attacher may lead, or its role may lack the right to patch \
             volumeattachments/status. Leave the finalizer. The attacher's log tells which{log}"
        );
        trail.link(reason, format!("{subject} has shown neither success nor an error in {waited}"), next);
    } else if leader.is_none() && trail.get::<CsiDriver>(case.driver)?.is_missing() {
        trail.link(
            reason,
            format!("no attacher has taken up {subject} in {waited}, and there is no CSIDriver {}", case.driver),
            "If the driver has no attacher, it needs a CSIDriver with attachRequired: false. Otherwise check that its \
             controller pod runs, and the attacher's log for a backlog or a missing right.",
        );
    } else {
        let next = format!(
            "The attacher may not run, have a backlog, serve another driver name, or lack a right in its role (RBAC). \
             Its log tells which{log}"
        );
        trail.link(reason, format!("no attacher has taken up {subject} in {waited}"), next);
    }
    Ok(())
}

/// A leader goes by its host name, which is mostly its pod's.
fn leader_pod(trail: &Trail, driver: &str) -> Decided<Option<String>> {
    Ok(visible(resolve::lease(trail.snapshot, driver))?.flatten().and_then(|(key, lease)| {
        match Leader::of(lease, trail.now) {
            Leader::Live(holder) => Some(format!("{}/{holder}", split(key).0)),
            Leader::Expired(..) | Leader::Nobody => None,
        }
    }))
}

/// An attacher without leader election has no Lease, so the lack of one proves nothing. Nor does one that had run
/// out before an attacher wrote an error, at `wrote`.
pub fn is_working(trail: &mut Trail, driver: &Text, wrote: Option<i64>) -> Followed {
    let lease = trail.see(resolve::lease(trail.snapshot, driver))?.flatten();
    let Some((key, lease)) = lease else {
        return if wrote.is_none() { driver::controller(trail, driver, Role::Attacher).map(drop) } else { Ok(()) };
    };
    let Some(vacancy) = Leader::of(lease, trail.now).vacancy(key) else {
        let holder = lease.holder.as_deref().unwrap_or_default();
        trail.ok(AttacherLeading, format!("attacher {holder}: holds Lease {key}"));
        return Ok(());
    };
    if wrote.is_some_and(|at| at > lease.renewed + lease.duration) {
        return Ok(());
    }
    let next = "Check that the driver's controller pod runs, and read the log of its attacher container.";
    trail.link(AttacherDown, format!("no live attacher: {vacancy}"), next);
    driver::controller(trail, driver, Role::Attacher)?;
    Err(End::Root)
}

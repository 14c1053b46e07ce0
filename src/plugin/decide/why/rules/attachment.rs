//! The VolumeAttachment, and the attacher that serves it.

use super::advice::{CHECK_ATTACHER, command, for_error};
use crate::{
    model::{Operation, Text},
    plugin::{
        decide::{
            age,
            resolve::{self, Leader},
            why::{case::Case, finding::*},
        },
        objects::{Attachment, CsiDriver, Node},
        snapshot::visible,
    },
};

fn pending<'a>(case: &Case<'a>, operation: Operation) -> Result<(&'a Attachment, String), Skip> {
    let attachment = case.pending()?;
    when(attachment.core.operation() == operation)?;
    Ok((attachment, format!("VolumeAttachment {} to node {}", attachment.core.meta.name, attachment.core.node)))
}

fn waited(case: &Case, attachment: &Attachment) -> String {
    age(case.now.saturating_sub(attachment.core.requested_at))
}

pub fn foreign_finalizer(case: &Case) -> Outcome {
    let (attachment, subject) = pending(case, Operation::Detach)?;
    when(attachment.is_kept_by_others())?;
    problem(
        format!(
            "{subject}: is being deleted, and kept only by finalizer {}",
            attachment.core.meta.finalizers.join(", ")
        ),
        "The attacher has nothing left to do, but Kubernetes waits for the object to go. Ask that finalizer's owner.",
    )
}

/// An attacher without leader election has no Lease, so the lack of one proves nothing. Nor does one that was last
/// renewed before an attacher wrote an error.
fn leader<'a>(case: &Case<'a>) -> Result<(&'a Text, Leader<'a>), Skip> {
    let (driver, failed_at) = match case.pending() {
        Ok(it) if !it.is_kept_by_others() => (&it.core.attacher, it.error.as_ref().map(|error| error.time)),
        Err(Skip::NotApplicable) if case.awaits_attach()? => (&case.placement()?.0.driver, None),
        Err(skip) => return Err(skip),
        Ok(_) => return Err(Skip::NotApplicable),
    };
    let (key, lease) = given(resolve::lease(case.snapshot, driver)?)?;
    when(failed_at.is_none_or(|at| lease.renewed >= at))?;
    Ok((key, Leader::of(lease, case.now)))
}

pub fn attacher_down(case: &Case) -> Outcome {
    let state = match leader(case)? {
        (_, Leader::Live(_)) => return Err(Skip::NotApplicable),
        (key, Leader::Nobody) => format!("nobody holds Lease {key}"),
        (key, Leader::Expired(holder, silence)) => {
            format!("Lease {key} has expired; {holder} renewed it {} ago", age(silence))
        }
    };
    problem(format!("no live attacher: {state}"), CHECK_ATTACHER)
}

pub fn attacher_leading(case: &Case) -> Outcome {
    let (key, Leader::Live(holder)) = leader(case)? else { return Err(Skip::NotApplicable) };
    ok(format!("attacher {holder}: holds Lease {key}"))
}

pub fn detach_failed(case: &Case) -> Outcome {
    let (attachment, subject) = pending(case, Operation::Detach)?;
    let error = given(attachment.error.as_ref().filter(|_| !attachment.is_kept_by_others()))?;
    let next = match visible(case.snapshot.get::<Node>(&attachment.core.node))? {
        Some(None) => "Its Node is gone. Only once the storage system shows the disk detached, remove the attacher's \
                       finalizer; before that, doing so would leak the disk."
            .into(),
        _ => format!(
            "{} Removing the finalizer would leak the disk. To try again at once: {}",
            for_error(&error.message),
            command("retry", attachment)
        ),
    };
    problem(format!("{subject}: is being deleted, and the detach fails: {}", error.message), next)
}

pub fn detaching(case: &Case) -> Outcome {
    let (attachment, subject) = pending(case, Operation::Detach)?;
    when(attachment.error.is_none() && !attachment.is_kept_by_others())?;
    let finalizers = attachment.core.meta.finalizers.join(", ");
    problem(
        format!("{subject}: detaching for {}, held by {finalizers}", waited(case, attachment)),
        format!("Wait for the detach, and leave the finalizer. If this lasts: {CHECK_ATTACHER}"),
    )
}

pub fn attach_failed(case: &Case) -> Outcome {
    let (attachment, subject) = pending(case, Operation::Attach)?;
    let error = &given(attachment.error.as_ref())?.message;
    problem(
        format!("{subject}: the attach fails: {error}"),
        format!(
            "{} The attacher retries by itself, so delete nothing. To try again at once: {}",
            for_error(error),
            command("retry", attachment)
        ),
    )
}

pub fn attaching(case: &Case) -> Outcome {
    let (attachment, subject) = pending(case, Operation::Attach)?;
    when(attachment.error.is_none() && attachment.has_attacher_finalizer())?;
    problem(
        format!("{subject}: attaching for {}", waited(case, attachment)),
        "The driver has not answered yet. If this lasts, read its log.",
    )
}

pub fn ignored(case: &Case) -> Outcome {
    let (attachment, subject) = pending(case, Operation::Attach)?;
    when(attachment.error.is_none() && !attachment.has_attacher_finalizer())?;
    let (driver, waited) = (&attachment.core.attacher, waited(case, attachment));
    if case.has_found("AttacherLeading") {
        let next = format!("It may be queued behind other calls. If this lasts: {CHECK_ATTACHER}");
        return problem(format!("{subject}: the attacher has not taken it up in {waited}"), next);
    }
    let message = format!("{subject}: no live attacher has taken it up in {waited}");
    match visible(case.snapshot.get::<CsiDriver>(driver))? {
        Some(None) => problem(
            format!("{message}, and there is no CSIDriver {driver}"),
            format!("{CHECK_ATTACHER} If the driver has no attacher, it needs a CSIDriver with attachRequired: false."),
        ),
        _ => problem(message, CHECK_ATTACHER),
    }
}

pub fn attached(case: &Case) -> Outcome {
    ok(format!("VolumeAttachment {}: attached", given(case.attachment()?.filter(|it| it.is_usable()))?.core.meta.name))
}

pub fn missing(case: &Case) -> Outcome {
    when(case.awaits_attach()? && case.attachment()?.is_none() && !case.is_mounted())?;
    problem(
        "VolumeAttachment: wanted but missing".into(),
        "The controller manager creates it. Check that kube-controller-manager runs, and read its log.",
    )
}

pub fn unwanted(case: &Case) -> Outcome {
    let (attachment, (name, node)) = (given(case.subject.filter(|it| it.is_usable()))?, case.node()?);
    when(!case.disk.as_ref().is_some_and(|disk| node.uses(disk)))?;
    when(case.users_on(name, Some(attachment))?.is_empty())?;
    let message = format!("no pod on node {name} uses it");
    match attachment.core.mark {
        Some(_) => note(message + ", but it is mounted there by hand"),
        None => {
            problem(message, format!("Unless it was attached by hand, release it: {}", command("detach", attachment)))
        }
    }
}

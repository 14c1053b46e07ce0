//! Dry runs of the attacher's writes, which show whether a webhook or policy would refuse or undo them.
//!
//! They are tried on one object in each state, so a policy that singles out other objects is missed.

use std::sync::Arc;

use super::{Kind, Report, Severity, Snapshot};
use crate::{
    k8s::{ApiError, Inspector, Write},
    model::{Attachment, Change, Driver, Failure, Meta, Object, PublishContext, Volume, VolumeChange},
    reconcile::{attach, message, volume},
};

/// The live attacher may be writing to the same object.
const MAX_ATTEMPTS: usize = 3;

const REFUSED: Kind = Kind {
    reason: "WriteRefused",
    severity: Severity::Blocker,
    message: "A webhook or policy refuses or undoes writes that the attacher needs",
    next: Some("Exempt this account from it."),
};
const UNANSWERED: Kind = Kind {
    reason: "DryRunFailed",
    severity: Severity::Failed,
    message: "Dry runs of the attacher's writes failed",
    next: Some("Remove the cause, and check again."),
};
const RECORD_REFUSED: Kind = Kind {
    reason: "RecordRefused",
    severity: Severity::Warning,
    message: "The record of an attach cannot be stored. Attaches work, but a detach will need the PersistentVolume",
    next: Some("Allow the annotation external-attacher/published on VolumeAttachments."),
};
pub const NOT_TRIED: Kind = Kind {
    reason: "WritesNotTried",
    severity: Severity::Skipped,
    message: "It is not checked whether a webhook or policy refuses these writes",
    next: Some("Check again with all rights, while a volume is attached."),
};
const ADMITTED: Kind = Kind {
    reason: "WritesAdmitted",
    severity: Severity::Passed,
    message: "The API server admits these writes in a dry run",
    next: None,
};

enum Outcome {
    Admitted,
    Refused(String),
    Unanswered(ApiError),
    /// The object went, or kept changing.
    Outdated,
}

struct Trial<'a> {
    api: &'a Inspector,
    snapshot: &'a Snapshot,
    report: &'a mut Report,
}

pub async fn check(api: &Inspector, snapshot: &Snapshot, report: &mut Report) {
    let mut trial = Trial { api, snapshot, report };
    if trial.try_all().await.is_err() {
        trial.report.add(&NOT_TRIED, "any further writes", "a dry run has failed");
    }
}

/// Ends the trial, since each further dry run would wait as long.
struct GaveUp;

impl Trial<'_> {
    async fn try_all(&mut self) -> Result<(), GaveUp> {
        let Snapshot { driver, cache, .. } = self.snapshot;
        let attachments = cache.attachments();
        if driver.can.publish {
            self.try_intent(&attachments).await?;
            self.try_volume_finalizer().await?;
        }

        let Some(any) = attachments.first() else {
            self.report.add(&NOT_TRIED, "the status", "there is no attachment to try it on");
            return Ok(());
        };
        let failure = Failure { operation: any.operation(), message: "a dry run".into(), code: None };
        self.try_attachment("an error in the status", any, Change::Failed(failure)).await?;

        // The rest only where they are due. Elsewhere, a policy may be right to refuse them.
        if let Some(waiting) = attachments.iter().find(|it| !it.attached && !it.meta.deleting) {
            self.try_attachment("the status attached", waiting, Change::Attached(PublishContext::default())).await?;
        }
        if let Some(leaving) = attachments.iter().find(|it| it.meta.deleting && it.meta.is_held_by(driver)) {
            self.try_attachment("the removal of the finalizer", leaving, Change::RemoveFinalizer).await?;
        }
        if let Some(leaving) = cache.volumes(|it| volume::may_release(&self.snapshot.view(), it)).first() {
            self.try_volume("the release of a PersistentVolume", leaving, VolumeChange::RemoveFinalizer).await?;
        }
        Ok(())
    }

    /// As an attach does it: with the record, and without if that is refused.
    async fn try_intent(&mut self, attachments: &[Arc<Attachment>]) -> Result<(), GaveUp> {
        const FINALIZER: &str = "the finalizer of an attachment";
        let driver = &self.snapshot.driver;
        let live = attachments.iter().filter(|it| !it.meta.deleting);
        let planned = live.filter_map(|it| Some((it, self.snapshot.decide(it, attach::plan).ok()?)));
        // A write that changes nothing tells little, so best is one that lacks the finalizer, or at least the record.
        let sample = planned.min_by_key(|(it, _)| (it.meta.is_held_by(driver), it.record.is_some()));
        let Some((attachment, plan)) = sample else {
            self.report.add(&NOT_TRIED, "the finalizer and record", "there is no attachment to try them on");
            return Ok(());
        };
        let intent = |record| Change::PublishIntent { node_id: plan.node_id.clone(), record };
        let name = &attachment.meta.name;
        match dry_run_attachment(self.api, driver, attachment, &intent(plan.record.clone())).await {
            Outcome::Refused(reason) => {
                self.try_attachment(FINALIZER, attachment, intent(None)).await?;
                if !self.report.has(&REFUSED) {
                    self.report.add(&RECORD_REFUSED, name, reason);
                }
                Ok(())
            }
            outcome => self.note("the finalizer and record of an attachment", name, outcome),
        }
    }

    async fn try_volume_finalizer(&mut self) -> Result<(), GaveUp> {
        const FINALIZER: &str = "the finalizer of a PersistentVolume";
        let Snapshot { driver, cache, .. } = self.snapshot;
        let volumes = cache.volumes(|it| it.is_attached_by(&driver.name) && !it.meta.deleting);
        let Some(sample) = volumes.iter().min_by_key(|it| it.meta.is_held_by(driver)) else {
            self.report.add(&NOT_TRIED, FINALIZER, "there is none to try it on");
            return Ok(());
        };
        self.try_volume(FINALIZER, sample, VolumeChange::AddFinalizer).await
    }

    async fn try_attachment(&mut self, write: &str, attachment: &Attachment, change: Change) -> Result<(), GaveUp> {
        let outcome = dry_run_attachment(self.api, &self.snapshot.driver, attachment, &change).await;
        self.note(write, &attachment.meta.name, outcome)
    }

    async fn try_volume(&mut self, write: &str, volume: &Volume, change: VolumeChange) -> Result<(), GaveUp> {
        let driver = &self.snapshot.driver;
        let send = async |meta: &Meta| self.api.dry_run_volume(driver, meta, &change).await;
        let has_lasted = |after: &Volume| change != VolumeChange::AddFinalizer || after.meta.is_held_by(driver);
        let outcome = dry_run(&volume.meta, send, has_lasted).await;
        self.note(write, &volume.meta.name, outcome)
    }

    fn note(&mut self, write: &str, object: &str, outcome: Outcome) -> Result<(), GaveUp> {
        match outcome {
            Outcome::Admitted => self.report.add(&ADMITTED, write, ""),
            Outcome::Refused(reason) => self.report.add(&REFUSED, format!("{write}, on {object}"), reason),
            Outcome::Outdated => self.report.add(&NOT_TRIED, write, format!("{object} changed meanwhile")),
            Outcome::Unanswered(error) => {
                self.report.add(&UNANSWERED, format!("{write}, on {object}"), error);
                return Err(GaveUp);
            }
        }
        Ok(())
    }
}

async fn dry_run_attachment(api: &Inspector, driver: &Driver, attachment: &Attachment, change: &Change) -> Outcome {
    let has_lasted = |after: &Attachment| match change {
        Change::PublishIntent { record, .. } => {
            after.meta.is_held_by(driver) && (record.is_none() || after.record() == record.as_ref())
        }
        Change::Attached(_) => after.attached,
        Change::Failed(_) | Change::Detached | Change::RemoveFinalizer => true,
    };
    dry_run(&attachment.meta, async |meta: &Meta| api.dry_run_attachment(driver, meta, change).await, has_lasted).await
}

async fn dry_run<T: Object>(
    first: &Meta,
    send: impl AsyncFn(&Meta) -> Result<Write<T>, ApiError>,
    has_lasted: impl Fn(&T) -> bool,
) -> Outcome {
    let is_alike = |current: &Meta| current.uid == first.uid && current.deleting == first.deleting;
    let mut meta = first.clone();
    for _ in 0..MAX_ATTEMPTS {
        match send(&meta).await {
            Ok(Write::Done(after)) if has_lasted(&after) => return Outcome::Admitted,
            Ok(Write::Done(_)) => return Outcome::Refused("it is accepted, but undone".into()),
            Ok(Write::Outdated(Some(current))) if is_alike(current.meta()) => meta = current.meta().clone(),
            Ok(Write::Outdated(_)) => break,
            // An old webhook that has side effects refuses every dry run, which says nothing of the real write.
            Err(error) if error.is_transient() || error.to_string().contains("does not support dry run") => {
                return Outcome::Unanswered(error);
            }
            Err(error) => return Outcome::Refused(message::cut(&error.to_string())),
        }
    }
    Outcome::Outdated
}

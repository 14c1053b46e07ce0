//! What to do next. Everything here is pure: no clock, socket or runtime.
//!
//! [`reconcile()`] turns a [`View`] of the cluster and an attachment's [`Progress`] into one [`Action`]. A worker
//! performs it, gives the [`Outcome`] to [`Progress::record`], and asks again. [`orphan::reconcile`] does the same for
//! a disk without an attachment, and [`volume::reconcile`] gives the one write that a PersistentVolume needs.

#![allow(clippy::result_large_err, reason = "the `Err` of a step is an action, which is returned either way")]

mod action;
mod attach;
pub mod capability;
mod detach;
pub mod drift;
pub mod message;
mod multi_attach;
pub mod orphan;
mod progress;
mod target;
#[cfg(test)]
mod tests;
mod view;
pub mod volume;

pub use action::{Action, LockScope, Outcome, Request, Retry, VolumeLock};
pub use detach::heirs;
pub use progress::Progress;
pub use view::{Knowledge, Policy, View};

use crate::model::{Attachment, Change, Driver, Operation, PublishContext};
use orphan::Orphans;

/// Whether the state of `attachment` is not the one that Kubernetes asks for.
pub fn is_pending(attachment: &Attachment, driver: &Driver) -> bool {
    match attachment.operation() {
        Operation::Attach => !attachment.attached,
        Operation::Detach => attachment.meta.is_held_by(driver),
    }
}

/// The next action for one of our driver's attachments.
pub fn reconcile(view: &View, orphans: &Orphans, attachment: &Attachment, progress: &Progress) -> Action {
    let (driver, operation) = (view.driver, attachment.operation());
    let repairing = progress.is_repair() && operation == Operation::Attach;
    if !repairing && !is_pending(attachment, driver) {
        return Action::Done;
    }
    if let Some(failure) = progress.failure().filter(|failure| failure.operation == operation) {
        // A volume that was never published must not need an unpublish before its attachment can go.
        let withdrawal = attach::withdrawal(view, attachment, progress);
        return Action::patch(attachment, withdrawal.unwrap_or_else(|| Change::Failed(failure.clone())));
    }
    let next = match (operation, driver.can.publish) {
        (Operation::Attach, true) => attach::next(view, orphans, attachment, progress),
        (Operation::Detach, true) => detach::next(view, orphans, attachment, progress),
        (Operation::Attach, false) => Ok(Action::patch(attachment, Change::Attached(PublishContext::default()))),
        (Operation::Detach, false) => Ok(Action::Fail(format!(
            "the volume may be attached, but driver {} no longer offers ControllerUnpublishVolume",
            driver.name
        ))),
    };
    next.unwrap_or_else(|prerequisite| prerequisite)
}

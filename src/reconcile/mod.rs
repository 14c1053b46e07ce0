//! What to do next. Everything here is a pure function: no clock, socket or runtime.
//!
//! [`next`] turns a [`View`] of the cache and an attachment's [`Progress`] into one [`Step`]. Whoever performs the step
//! updates the cache, gives the [`Outcome`] to [`Progress::record`], and asks again.

mod attach;
pub mod capability;
#[cfg(test)]
mod check;
mod detach;
pub mod drift;
pub mod message;
mod progress;
mod step;
#[cfg(test)]
mod tests;
pub mod volume;

pub use progress::{Progress, Verdict, is_forgotten};
pub use step::{Outcome, Request, Step, Turn};

use crate::model::{Attachment, Change, Driver, Node, Operation, PublishContext, Text, Volume};

const UNKNOWN_SOURCE: &str = "the attachment names neither a PersistentVolume nor an inline CSI volume";

/// What the cache says about one attachment. Any of it may be old.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub driver: &'a Driver,
    pub default_fs_type: &'a Text,
    /// If it has vanished: as last seen, but marked as deleting.
    pub attachment: &'a Attachment,
    pub vanished: bool,
    pub volume: Option<&'a Volume>,
    /// We are removing our finalizer from the PersistentVolume right now.
    pub releasing_volume: bool,
    pub node: Option<&'a Node>,
    /// The attachments were listed consistently in this term, and again since this one vanished.
    pub listed: bool,
    pub others: &'a dyn Others,
}

/// What is known of other attachments of a volume.
pub trait Others {
    /// Our driver's attachments of the volume with this handle.
    fn attachments_of(&self, handle: &Text) -> Vec<&Attachment>;

    /// Whether an attachment of this volume to `attachment`'s node was seen attached and vanished without a detach.
    fn may_be_mounted(&self, handle: &Text, attachment: &Attachment) -> bool;
}

/// Whether `attachment` is ours and its state is not the one that Kubernetes asks for.
pub fn is_pending(attachment: &Attachment, driver: &Driver) -> bool {
    attachment.attacher == driver.name
        && match attachment.operation() {
            Operation::Attach => !attachment.attached,
            Operation::Detach => attachment.meta.is_held_by(driver),
        }
}

pub fn next(view: &View, progress: &Progress) -> Step {
    let View { attachment, driver, .. } = *view;
    if view.vanished {
        return detach::undo(view, progress);
    }
    let operation = attachment.operation();
    let repairing = progress.repair && operation == Operation::Attach;
    if !repairing && !is_pending(attachment, driver) {
        return Step::Done;
    }
    if let Some(failure) = progress.failure.as_ref().filter(|failure| failure.operation == operation) {
        // A volume that was never published must not need an unpublish before its attachment can go.
        let withdraw = progress.evidence.unused_claim;
        return Step::write(if withdraw { attach::withdraw(attachment) } else { Change::Failed(failure.clone()) });
    }
    match (operation, driver.can.publish) {
        (Operation::Attach, true) => attach::next(view, progress),
        (Operation::Detach, true) => detach::next(view, progress),
        (Operation::Attach, false) => Step::write(Change::Attached(PublishContext::default())),
        (Operation::Detach, false) => Step::Refuse(format!(
            "the volume may be attached, but driver {} no longer offers ControllerUnpublishVolume",
            driver.name
        )),
    }
}

//! What an attachment leaves behind when it goes without our detach.

use std::time::Duration;

use super::{Memo, View};
use crate::model::{Attachment, Code, Operation, Text};

/// What the leader knows of the circumstances.
pub struct Witness {
    pub has_caught_up: bool,
    pub has_driver: bool,
    /// Without leader election: how long another pod's detach may take.
    pub rival_timeout: Option<Duration>,
    /// The last version is that of the watch's `DELETED` event. A list shows nothing of how an object went.
    pub saw_deleted_event: bool,
}

#[derive(Debug, PartialEq)]
pub struct Departure {
    /// Those that the disk may still be published to.
    pub node_ids: Vec<Text>,
    /// Its deletion was asked for, and no kubelet can have mounted the disk on its word.
    pub was_never_attached: bool,
}

/// `None` if nothing is left, or if it may have been detached cleanly for all that this leader knows.
pub fn judge(view: &View, last: &Attachment, memo: &Memo, witness: &Witness) -> Option<Departure> {
    let is_own_work = memo.wrote_finalizer || memo.sent_publish;
    // Until the leader has caught up, the last leader's clean detach looks like force.
    let is_witnessed = witness.has_caught_up || is_own_work;
    if !view.driver.can.publish || memo.is_detached || !is_witnessed || may_be_another_pods_detach(last, memo, witness)
    {
        return None;
    }
    let node_ids: Vec<_> = last.node_ids().filter(|id| !memo.unpublished.contains(id)).cloned().collect();
    // The event has our finalizer if a deletion overtook it, or if it was forced off after one. If it was stripped
    // first, the event lacks it, and nobody has asked for a detach.
    let is_deletion = witness.saw_deleted_event && last.meta.is_held_by(view.driver);
    let was_never_attached = is_deletion && is_own_work && !last.attached && last.mark.is_none();
    (!node_ids.is_empty()).then_some(Departure { node_ids, was_never_attached })
}

/// Without leader election another pod may be at work, as in a rolling update, and its clean detach looks like force.
fn may_be_another_pods_detach(last: &Attachment, memo: &Memo, witness: &Witness) -> bool {
    let (Some(timeout), Some(due)) = (witness.rival_timeout, memo.detach_due) else { return false };
    // A publish of ours may have come after that pod's unpublish.
    let is_publishing = memo.running == Some(Operation::Attach) || memo.published.is_some();
    let looks_busy = match memo.unpublish_error {
        Some(code) => code == Code::Aborted,
        None => due.elapsed() < timeout && !is_publishing,
    };
    looks_busy && witness.has_driver && last.mark.is_none()
}

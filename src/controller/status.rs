//! The figures behind the metrics that say what is stuck.

use std::{cell::RefCell, time::Duration};

use tokio::time::sleep;

use super::{queue::Load, state::State};
use crate::telemetry::{Metrics, Status};

/// Gathering looks at all work, so a burst of changes is gathered once.
const PAUSE: Duration = Duration::from_millis(250);

pub async fn publish(state: &RefCell<State>, metrics: &Metrics) {
    let changed = state.borrow().changed.clone();
    loop {
        metrics.set_status(gather(&state.borrow()));
        sleep(PAUSE).await;
        changed.notified().await;
    }
}

fn gather(state: &State) -> Status {
    if !state.readiness.leads() {
        return Status::default();
    }
    let Load { running, suspect_nodes, failing_nodes } = state.attachment_queue.load();
    let mut status = Status { slots: running.map(|it| it as u32), suspect_nodes, failing_nodes, ..Status::default() };
    for attachment in state.cluster.cache.pending(None) {
        let (count, oldest) = &mut status.pending[attachment.operation() as usize];
        *count += 1;
        if oldest.as_ref().is_none_or(|oldest| attachment.requested_at < oldest.requested_at) {
            *oldest = Some(attachment);
        }
    }
    for orphan in state.all_orphans() {
        status.orphans[orphan.note.kind as usize] += 1;
    }
    status
}

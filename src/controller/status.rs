//! The figures behind the metrics that say what is stuck.

use std::{cell::RefCell, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{queue::Load, state::State};
use crate::{
    reconcile::claims,
    telemetry::{Metrics, Status},
};

/// Gathering looks at all work, so a burst of changes is gathered once.
const PAUSE: Duration = Duration::from_millis(250);
/// Counting the disks that are on two nodes looks at every attachment.
const COUNT_PAUSE: Duration = Duration::from_secs(10);

pub async fn publish(state: &RefCell<State>, metrics: &Metrics) {
    let changed = state.borrow().changed.clone();
    let (mut multi_attached, mut next_count) = (0, Instant::now());
    loop {
        let is_counted = Instant::now() >= next_count;
        if is_counted {
            (multi_attached, next_count) = (count_multi_attached(&state.borrow()), Instant::now() + COUNT_PAUSE);
        }
        metrics.set_status(Status { multi_attached, ..gather(&state.borrow()) });
        sleep(PAUSE).await;
        if is_counted {
            changed.notified().await;
        } else {
            _ = timeout_at(next_count, changed.notified()).await;
        }
    }
}

fn count_multi_attached(State { cluster, readiness, .. }: &State) -> usize {
    let disks = if readiness.leads() { cluster.cache.shared_disks() } else { Vec::new() };
    disks.into_iter().filter(|disk| claims::has_two_writers(&cluster.view(), *disk)).count()
}

fn gather(state: &State) -> Status {
    let mut status = Status { is_standby: !state.readiness.leads(), ..Status::default() };
    for attachment in state.cluster.cache.pending(None) {
        let (count, oldest) = &mut status.pending[attachment.operation() as usize];
        *count += 1;
        if oldest.as_ref().is_none_or(|oldest| attachment.requested_at < oldest.requested_at) {
            *oldest = Some(attachment);
        }
    }
    if status.is_standby {
        return status;
    }
    for orphan in state.all_orphans() {
        status.orphans[orphan.note.kind as usize] += 1;
    }
    let Load { running, suspect_nodes, failing_nodes } = state.attachment_queue.load();
    Status { slots: running.map(|it| it as u32), suspect_nodes, failing_nodes, ..status }
}

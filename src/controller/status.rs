//! The figures behind the metrics that say what is stuck.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use tokio::time::sleep;

use super::{
    admission::Class,
    state::{Role, State},
};
use crate::{
    model::{Operation, OrphanKind},
    reconcile::is_pending,
    telemetry::{Metrics, Status},
};

/// Gathering looks at all work, so a burst of changes is gathered once.
const PAUSE: Duration = Duration::from_millis(250);

pub async fn publish(state: &RefCell<State>, metrics: &Metrics) {
    let changed = state.borrow().changed.clone();
    loop {
        metrics.set_status(gather(&mut state.borrow_mut()));
        sleep(PAUSE).await;
        changed.notified().await;
    }
}

fn gather(State { cluster, orphans, term, .. }: &mut State) -> Status {
    let (view, mut status) = (cluster.view(), Status::default());
    if term.role == Role::Standby {
        return status;
    }
    let attachments = term.items.values().filter_map(|item| item.attachment.as_ref());
    for attachment in attachments.filter(|attachment| is_pending(attachment, view.driver)) {
        let (count, oldest) = &mut status.pending[attachment.operation() as usize];
        *count += 1;
        if oldest.as_ref().is_none_or(|oldest| attachment.requested_at < oldest.requested_at) {
            *oldest = Some(attachment.clone());
        }
    }
    for (class, calls) in term.admission.calls() {
        status.slots[if class == Class::Detach { Operation::Detach } else { Operation::Attach } as usize] += calls;
    }

    let with_work: BTreeSet<_> = term.items.values().filter_map(|item| item.node_id.as_ref()).collect();
    status.suspect_nodes = term.admission.retain_suspects(|node_id| with_work.contains(node_id));
    term.failing.retain(|node_id, _| with_work.contains(node_id));
    status.failing_nodes = term.failing.values().cloned().collect();

    let kinds = orphans.all(&view, &cluster.cache.volumes_with_notes()).into_iter().map(|orphan| orphan.note.kind);
    for kind in kinds.chain(term.listed_orphans.values().map(|_| OrphanKind::Listed)) {
        status.orphans[kind as usize] += 1;
    }
    status
}

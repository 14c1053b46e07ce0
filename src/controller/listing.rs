//! Pages through `ListVolumes`, and acts on how it differs from the attachments. A listing never causes an unpublish.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{orphans::Orphaned, queue::Backoff, state::State};
use crate::{
    config::Config,
    csi::Connection,
    model::{Attachment, DiskKey, Key, OrphanKind, Text},
    reconcile::{
        listing::{Comparison, Findings},
        message,
    },
};

const CATCH_UP_POLL: Duration = Duration::from_millis(200);

pub async fn run(state: &RefCell<State>, csi: &impl Connection, config: &Config) {
    let can = state.borrow().cluster.driver.can;
    let Some(period) = config.reconcile_sync.filter(|_| can.publish && can.list_published_nodes) else { return };
    // Repairs can only follow listings, so their backoff is counted in the listing's period.
    let start = config.retry_interval_start.max(period.saturating_mul(2));
    let max = config.retry_interval_max.max(period.saturating_mul(16));
    let mut history = History::default();
    // Until then, the cache may hold attachments that the last leader has detached.
    while !state.borrow().readiness.has_caught_up() {
        sleep(CATCH_UP_POLL).await;
    }
    loop {
        // A listing says nothing of an orphan that came after it began.
        let orphans = state.borrow().all_orphans();
        match list(state, csi, config.max_entries, &orphans).await {
            Ok(findings) => {
                let state = &mut *state.borrow_mut();
                findings.reached.iter().for_each(|attachment| state.attachment_queue.wake(&attachment.key()));
                history.repair(state, &findings.missing, Backoff { start, max });
                history.end_notes(state, &findings, orphans);
                history.note(state, &findings);
            }
            Err(error) => {
                let error = state.borrow().reporter.cut_for_log(&message::cut(&error.to_string()));
                warn!(error, "ListVolumes failed, so drift is not checked this time");
            }
        }
        sleep(period).await;
    }
}

async fn list(
    state: &RefCell<State>,
    csi: &impl Connection,
    max_entries: i32,
    orphans: &[Orphaned],
) -> anyhow::Result<Findings> {
    let mut comparison = {
        let cluster = &state.borrow().cluster;
        let noted = orphans.iter().map(|orphan| &*orphan.handle);
        Comparison::new(&cluster.view(), cluster.cache.attachments(), &cluster.cache.nodes(), noted)
    };
    let mut token = String::new();
    loop {
        ensure!(state.borrow().readiness.may_call(), "this replica no longer leads");
        let see = |handle: &str, node_ids: &[String]| comparison.see(&state.borrow().cluster.view(), handle, node_ids);
        token = csi.list_page(max_entries, token, see).await?;
        if token.is_empty() {
            return Ok(comparison.finish(&state.borrow().cluster.view()));
        }
        comparison.turn_page(&token)?;
    }
}

/// What the last listing said. Any one listing may be wrong.
#[derive(Default)]
struct History {
    /// The attachments that it left out: how many repairs there were, and when the next may be.
    missing: BTreeMap<Key, (u32, Instant)>,
    unexpected: BTreeSet<(DiskKey, Text)>,
    /// The notes whose disk it showed on no node.
    refuted: BTreeSet<(DiskKey, Text, jiff::Timestamp)>,
}

impl History {
    fn repair(&mut self, state: &mut State, missing: &[Arc<Attachment>], backoff: Backoff) {
        let (mut listed_again, now) = (std::mem::take(&mut self.missing), Instant::now());
        for key in missing.iter().map(|attachment| attachment.key()) {
            let (mut repairs, mut due) = listed_again.remove(&key).unwrap_or((0, now));
            let current = state.cluster.attachment(&key).filter(|current| current.attached && !current.meta.deleting);
            if let Some(attachment) = current.filter(|_| due <= now && state.task(&key).is_none()) {
                due = now + backoff.next(&mut repairs);
                state.reporter.drifted(&attachment);
                state.repair(&attachment);
            }
            self.missing.insert(key, (repairs, due));
        }
        for key in listed_again.into_keys() {
            state.cluster.memos.entry(key.clone()).and_modify(|memo| memo.is_repair = false);
            state.enqueue(&key);
        }
    }

    fn end_notes(&mut self, state: &mut State, findings: &Findings, orphans: Vec<Orphaned>) {
        let refuted_before = std::mem::take(&mut self.refuted);
        for orphan in orphans {
            let (disk, node_id) = (state.cluster.view().disk(&orphan.handle), orphan.note.node_id.clone());
            let is_withdrawn =
                orphan.note.kind == OrphanKind::Listed && !findings.unexpected.contains_key(&(disk, node_id.clone()));
            // Drivers leave out healthy disks, so only an entry with no node proves anything.
            let refuted = findings.on_no_node.contains(&disk).then_some((disk, node_id, orphan.note.time));
            if is_withdrawn || refuted.as_ref().is_some_and(|note| refuted_before.contains(note)) {
                state.orphan_unlisted(&orphan);
            }
            self.refuted.extend(refuted);
        }
    }

    fn note(&mut self, state: &mut State, findings: &Findings) {
        let before = std::mem::replace(&mut self.unexpected, findings.unexpected.keys().cloned().collect());
        for ((_, node_id), (target, node)) in findings.unexpected.iter().filter(|(pair, _)| before.contains(pair)) {
            state.orphan_listed(target, node, node_id);
        }
    }
}

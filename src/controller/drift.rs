//! Pages through `ListVolumes`, repairs what the back end has lost, and reports what it has published besides.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::ensure;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{
    backoff::Backoff,
    key::Key,
    state::{Role, State},
};
use crate::{
    config::Config,
    csi::Connection,
    election::Term,
    model::{Attachment, Objects, Uid},
    reconcile::{
        Progress,
        drift::{DriftCheck, Unexpected},
        message,
    },
};

const LIST_POLL: Duration = Duration::from_millis(200);

pub async fn run(state: &RefCell<State>, csi: &impl Connection, term: &Term, config: &Config, period: Duration) {
    // Repairs can only follow listings, so their backoff is counted in the listing's period.
    let retry = Backoff::of_retries(config);
    let backoff =
        Backoff { start: retry.start.max(period.saturating_mul(2)), max: retry.max.max(period.saturating_mul(16)) };
    let mut history = History { backoff, omitted: BTreeMap::new(), unexpected: Unexpected::new() };
    // Until then, the cache may hold attachments that the last leader has detached.
    while !state.borrow().cluster.knowledge.attachments_listed {
        sleep(LIST_POLL).await;
    }
    while state.borrow().term.role == Role::Leading {
        match list(state, csi, term, config.max_entries).await.map(DriftCheck::finish) {
            Ok((missing, unexpected)) => {
                history.repair(&mut state.borrow_mut(), missing);
                history.report(&mut state.borrow_mut(), unexpected);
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
    term: &Term,
    max_entries: i32,
) -> anyhow::Result<DriftCheck> {
    let mut check = {
        let cluster = &state.borrow().cluster;
        DriftCheck::new(&cluster.view(), cluster.cache.attachments(|_| true), &cluster.cache.nodes())
    };
    let mut token = String::new();
    loop {
        ensure!(term.holds(), "this replica no longer leads");
        let see = |handle: &str, ids: &[String]| {
            ids.iter().for_each(|id| check.see(&state.borrow().cluster.view(), handle, id))
        };
        token = csi.list_page(max_entries, token, see).await?;
        if token.is_empty() {
            return Ok(check);
        }
        check.turn_page(&token)?;
    }
}

/// What the last listing said. Any one listing may be wrong.
struct History {
    backoff: Backoff,
    /// By UID: how many repairs there were, and when the next may be.
    omitted: BTreeMap<Uid, (u32, Instant)>,
    unexpected: Unexpected,
}

impl History {
    fn repair(&mut self, state: &mut State, missing: Vec<Arc<Attachment>>) {
        let (mut listed_again, now) = (std::mem::take(&mut self.omitted), Instant::now());
        for meta in missing.iter().map(|attachment| &attachment.meta) {
            let (repairs, due) = listed_again.remove(&meta.uid).unwrap_or((0, now));
            let later = (repairs.saturating_add(1), now + self.backoff.delay(repairs, fastrand::f64()));
            self.omitted.insert(meta.uid.clone(), if due <= now { later } else { (repairs, due) });
            let current =
                state.cluster.cache.attachment(&meta.name).filter(|it| it.meta.uid == meta.uid && !it.meta.deleting);
            if let Some(attachment) = current.filter(|_| due <= now)
                && !state.term.items.contains_key(&Key::Attachment(meta.uid.clone()))
            {
                state.reporter.drifted(&attachment);
                state.begin(&attachment, Progress::repairing());
            }
        }
        for key in listed_again.into_keys().map(Key::Attachment) {
            if state.term.items.get_mut(&key).is_some_and(|item| item.progress.call_off_repair()) {
                state.attachment_queue.add(&key);
            }
        }
    }

    /// Reports what was listed twice running with no attachment, until a listing omits it.
    fn report(&mut self, state: &mut State, unexpected: Unexpected) {
        let before = std::mem::replace(&mut self.unexpected, unexpected.clone());
        let (view, reported) = (state.cluster.view(), std::mem::take(&mut state.term.listed_orphans));
        for (key, orphan) in unexpected.into_iter().filter(|(key, _)| before.contains_key(key)) {
            if state.orphans.find(&view, key.0, &key.1).is_none() {
                if !reported.contains_key(&key) {
                    state.reporter.orphan_found(&orphan, view.now);
                }
                state.term.listed_orphans.insert(key, orphan);
            }
        }
        state.changed.notify_one();
    }
}

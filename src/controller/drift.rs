//! Pages through `ListVolumes`.

use std::time::Duration;

use anyhow::ensure;
use tracing::warn;

use crate::{
    csi,
    election::Term,
    queue::Backoff,
    reconcile::{drift::Audit, message},
};

/// Repairs can only follow listings, so their backoff is counted in the listing's period.
pub fn backoff(retry: Backoff, period: Duration) -> Backoff {
    Backoff { start: retry.start.max(period.saturating_mul(2)), max: retry.max.max(period.saturating_mul(16)) }
}

/// Returns `audit` only if it has seen the whole listing.
pub async fn list(csi: &csi::Client, term: &Term, max_entries: i32, mut audit: Audit) -> Option<Audit> {
    match read_pages(csi, term, max_entries, &mut audit).await {
        Ok(()) => Some(audit),
        Err(error) => {
            warn!(error = message::cut(&error.to_string()), "ListVolumes failed, so drift is not checked this time");
            None
        }
    }
}

async fn read_pages(csi: &csi::Client, term: &Term, max_entries: i32, audit: &mut Audit) -> anyhow::Result<()> {
    let mut token = String::new();
    loop {
        ensure!(term.holds(), "this replica no longer leads");
        token = csi.list_page(max_entries, token, |handle, node_id| audit.see(handle, node_id)).await?;
        if token.is_empty() {
            return Ok(());
        }
        audit.turn_page(&token)?;
    }
}

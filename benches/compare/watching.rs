//! Waiting for an attacher without hanging the whole run.

use std::time::Duration;

use anyhow::{Context, Result};
use testbed::Attacher;
use tokio::time::{sleep, timeout};

use crate::SECOND;

const PATIENCE: Duration = Duration::from_secs(300);

pub async fn patiently<T>(outcome: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, outcome).await.with_context(|| format!("gave up after {PATIENCE:?}"))?
}

/// Waits for something that `attacher` is to bring about. Fails if it ends first.
pub async fn awaiting<T>(attacher: &Attacher, outcome: impl Future<Output = Result<T>>) -> Result<T> {
    let ended = async {
        loop {
            sleep(SECOND).await;
            attacher.ensure_running()?;
        }
    };
    tokio::select! {
        outcome = patiently(outcome) => outcome,
        error = ended => error,
    }
}

/// Waits until the attacher is all but idle. The larger the cluster, the longer a list may pause without having ended.
pub async fn settle(attacher: &Attacher, volumes: usize) -> Result<()> {
    let period = SECOND.mul_f64(0.5 + volumes as f64 / 75_000.0);
    awaiting(attacher, async {
        loop {
            let before = attacher.cpu_time()?;
            sleep(period).await;
            if attacher.cpu_time()?.saturating_sub(before) < period / 50 {
                return Ok(());
            }
        }
    })
    .await
}

//! Waiting for conditions, and making others wait.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

/// Far longer than anything takes, even on a loaded machine: only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);

/// Polls until `probe` yields a value. An error from `probe` ends the wait.
pub async fn eventually<T, F>(what: &str, mut probe: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let start = Instant::now();
    loop {
        if let Some(value) = probe().await.with_context(|| format!("waiting until {what}"))? {
            return Ok(value);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up after {PATIENCE:?} of waiting until {what}");
        tokio::time::sleep(POLL).await;
    }
}

/// Polls until `condition` holds.
pub async fn until<F: Future<Output = Result<bool>>>(what: &str, mut condition: impl FnMut() -> F) -> Result<()> {
    eventually(what, || {
        let holds = condition();
        async { Ok(holds.await?.then_some(())) }
    })
    .await
}

/// Fails if `condition` stops holding within `period`.
pub async fn stays<F>(what: &str, period: Duration, mut condition: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let start = Instant::now();
    loop {
        ensure!(condition().await?, "after {:?} it is no longer true that {what}", start.elapsed());
        if start.elapsed() >= period {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Holds driver calls or API requests until it is opened. Clones are the same gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<GateState>);

#[derive(Debug, Default)]
struct GateState {
    open: bool,
    arrivals: usize,
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets everything through, now and later.
    pub fn open(&self) {
        self.0.send_modify(|state| state.open = true);
    }

    /// How many calls or requests have come to the gate.
    pub fn arrivals(&self) -> usize {
        self.0.borrow().arrivals
    }

    /// Waits until something has come to the gate.
    pub async fn reached(&self) -> Result<()> {
        until("something reaches the gate", async || Ok(self.arrivals() > 0)).await
    }

    pub(crate) async fn pass(&self) {
        self.0.send_modify(|state| state.arrivals += 1);
        // This cannot fail, because `self` is a sender.
        let _ = self.0.subscribe().wait_for(|state| state.open).await;
    }
}

//! The example driver, for the pods of `tests/nodes`.

use anyhow::Result;
use clap::Parser;
use testbed::Standalone;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // A container's first process ignores the signals that it does not handle.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = Standalone::parse().serve() => result,
        _ = terminate.recv() => Ok(()),
    }
}

//! Exit codes, which are a promise. Code 2, for a bad command line, is mostly clap's.

use std::process::ExitCode;

use super::terminal::{self, ClosedPipe};

/// A guard said no, or RBAC hid what the command needs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// The state that was waited for did not come in time.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TimedOut(pub String);

/// The attacher that `preflight` ran has refused its command line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadFlags(pub String);

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let (code, label, error) = match result {
        Ok(()) => return ExitCode::SUCCESS,
        Err(error) if error.is::<ClosedPipe>() => return ExitCode::SUCCESS,
        Err(error) if error.is::<BadFlags>() => (2, "error", error),
        Err(error) if error.is::<Refusal>() => (3, "refused", error),
        Err(error) if error.is::<TimedOut>() => (4, "timed out", error),
        Err(error) => (1, "error", error),
    };
    terminal::tell(label, format!("{error:#}"));
    ExitCode::from(code)
}

//! What a rule says. The fields and their names are those of `why -o json`, and so a promise.

use serde::Serialize;

use crate::plugin::snapshot::Stop;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub reason: &'static str,
    pub severity: Severity,
    pub message: String,
    /// The safe next step.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// RBAC hides the evidence.
    Unknown,
    /// Worth a look, but no proof of a fault.
    Note,
    /// A fault, though perhaps only because of the cause.
    Problem,
    /// The first fault.
    Cause,
}

/// Why a rule says nothing.
pub enum Skip {
    NotApplicable,
    Stopped(Stop),
}

impl From<Stop> for Skip {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

pub type Outcome = Result<Finding, Skip>;

/// The rule applies only if `condition` holds.
pub fn when(condition: bool) -> Result<(), Skip> {
    given(condition.then_some(()))
}

/// The rule applies only if there is a value.
pub fn given<T>(value: Option<T>) -> Result<T, Skip> {
    value.ok_or(Skip::NotApplicable)
}

pub fn ok(message: String) -> Outcome {
    finding(Severity::Ok, message, None)
}

pub fn note(message: String) -> Outcome {
    finding(Severity::Note, message, None)
}

pub fn problem(message: String, next: impl Into<String>) -> Outcome {
    finding(Severity::Problem, message, Some(next.into()))
}

/// The table of rules gives the reason.
fn finding(severity: Severity, message: String, next: Option<String>) -> Outcome {
    Ok(Finding { reason: "", severity, message, next })
}

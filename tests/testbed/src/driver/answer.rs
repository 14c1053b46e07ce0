//! How the example driver is told to treat a call.

use std::collections::BTreeMap;
use std::time::Duration;

use tonic::{Code, Status};

use crate::Gate;

/// A call is delayed, held, takes effect or not, has its reply held, and is answered, in that order.
/// It ends wherever it is when its caller gives up.
#[derive(Clone, Debug)]
pub struct Answer {
    pub(super) delay: Duration,
    pub(super) before_effect: Option<Gate>,
    pub(super) takes_effect: bool,
    pub(super) after_effect: Option<Gate>,
    pub(super) result: Result<(), Status>,
    pub(super) publish_context: Option<BTreeMap<String, String>>,
}

impl Answer {
    pub fn ok() -> Self {
        Self {
            delay: Duration::ZERO,
            before_effect: None,
            takes_effect: true,
            after_effect: None,
            result: Ok(()),
            publish_context: None,
        }
    }

    /// Fails and changes nothing.
    pub fn fail(code: Code, message: impl Into<String>) -> Self {
        Self::fail_after_effect(code, message).without_effect()
    }

    /// Does the work and reports a failure all the same.
    pub fn fail_after_effect(code: Code, message: impl Into<String>) -> Self {
        Self { result: Err(Status::new(code, message)), ..Self::ok() }
    }

    /// Never does the work and never answers.
    pub fn hang() -> Self {
        Self::ok().held(&Gate::new())
    }

    /// Skips the work. If that is reported as a success, the reply is empty.
    pub fn without_effect(self) -> Self {
        Self { takes_effect: false, ..self }
    }

    pub fn delayed(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Waits at `gate` before taking effect.
    pub fn held(self, gate: &Gate) -> Self {
        Self { before_effect: Some(gate.clone()), ..self }
    }

    /// Waits at `gate` after taking effect.
    pub fn reply_held(self, gate: &Gate) -> Self {
        Self { after_effect: Some(gate.clone()), ..self }
    }

    /// Replaces the publish context, which otherwise is `{"device": "/dev/<volume>"}`.
    pub fn with_context(self, context: &[(&str, &str)]) -> Self {
        let context = context.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        Self { publish_context: Some(context), ..self }
    }
}

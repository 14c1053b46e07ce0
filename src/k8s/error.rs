use std::{error::Error, fmt::Display, time::Duration};

use http::StatusCode;

/// A failed request.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    code: Option<StatusCode>,
    reason: String,
    message: String,
}

impl ApiError {
    pub fn status(code: StatusCode, reason: &str, message: &str) -> Self {
        Self { code: Some(code), reason: reason.into(), message: format!("{code}: {message}") }
    }

    pub fn no_answer(limit: Duration) -> Self {
        Self::other(format!("no answer from the API server within {} s", limit.as_secs()))
    }

    pub(super) fn connection(error: impl Error + Send + Sync + 'static) -> Self {
        // The outer errors only say which layer failed; the innermost says why.
        Self::other(anyhow::Error::new(error).root_cause())
    }

    pub(super) fn unreadable(why: impl Display) -> Self {
        Self::other(format!("unreadable reply: {why}"))
    }

    pub(super) fn other(message: impl Display) -> Self {
        Self { code: None, reason: String::new(), message: message.to_string() }
    }

    /// `action` is the verb and resource that an RBAC rule for the request would name.
    pub(super) fn during(self, action: &str) -> Self {
        Self { message: format!("cannot {action}: {self}"), ..self }
    }

    pub fn reworded(self, reword: impl FnOnce(&str) -> String) -> Self {
        Self { message: reword(&self.message), ..self }
    }

    pub fn code(&self) -> Option<StatusCode> {
        self.code
    }

    /// Whether the request may have taken effect, and the same one may well succeed later.
    pub fn is_transient(&self) -> bool {
        use StatusCode as Code;
        self.code.is_none_or(|code| {
            !code.is_client_error()
                || matches!(code, Code::UNAUTHORIZED | Code::REQUEST_TIMEOUT | Code::TOO_MANY_REQUESTS)
        })
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(StatusCode::FORBIDDEN)
    }

    /// A bare 404 could come from anything on the way, so only the API server's own word counts.
    pub fn is_not_found(&self) -> bool {
        self.reason == "NotFound"
    }
}

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;

use super::wire;

/// A failed request, under the verb and resource that an RBAC rule for it would name.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    pub(super) action: Action,
    pub(super) cause: Cause,
}

#[derive(Clone, Debug)]
pub(super) struct Action {
    pub verb: &'static str,
    pub resource: &'static str,
    /// Empty, or with a leading slash.
    pub subresource: &'static str,
    pub name: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{code}: {message}")]
    Status { code: StatusCode, reason: String, message: String },
    #[error("no answer from the API server within {} s", .0.as_secs())]
    Silence(Duration),
    #[error("{0}")]
    Connection(String),
    #[error("unreadable reply: {0}")]
    Unreadable(String),
}

impl ApiError {
    /// Whether the request may have taken effect, and the same one may well succeed later.
    pub fn is_transient(&self) -> bool {
        use StatusCode as Code;
        self.code().is_none_or(|code| {
            !code.is_client_error()
                || matches!(code, Code::UNAUTHORIZED | Code::REQUEST_TIMEOUT | Code::TOO_MANY_REQUESTS)
        })
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(StatusCode::FORBIDDEN)
    }

    /// A bare 404 could come from anything on the way, so only the API server's own word counts.
    pub fn is_not_found(&self) -> bool {
        matches!(&self.cause, Cause::Status { reason, .. } if reason == "NotFound")
    }

    pub fn code(&self) -> Option<StatusCode> {
        match self.cause {
            Cause::Status { code, .. } => Some(code),
            _ => None,
        }
    }
}

impl Action {
    pub fn failed(&self, cause: Cause) -> ApiError {
        ApiError { action: self.clone(), cause }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.verb, self.resource, self.subresource)?;
        self.name.as_ref().map_or(Ok(()), |name| write!(f, " {name:?}"))
    }
}

impl Cause {
    /// From an error reply. The API server answers in protobuf, but its filters and proxies may use JSON or plain text.
    pub fn refusal(code: StatusCode, body: Bytes) -> Self {
        #[derive(Deserialize)]
        struct JsonStatus {
            #[serde(default)]
            reason: String,
            message: String,
        }

        let (reason, message) = if let Ok(status) = wire::decode::<wire::Status>(body.clone()) {
            (wire::text(&status.reason).to_string(), wire::text(&status.message).to_string())
        } else if let Ok(JsonStatus { reason, message }) = serde_json::from_slice(&body) {
            (reason, message)
        } else {
            (String::new(), String::from_utf8_lossy(&body).trim().chars().take(200).collect())
        };
        Self::Status { code, reason, message }
    }

    pub fn connection(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        // The outer errors only say which layer failed; the innermost says why.
        Self::Connection(anyhow::Error::new(error).root_cause().to_string())
    }

    pub fn not_protobuf() -> Self {
        Self::Unreadable("it is not Kubernetes protobuf".into())
    }
}

impl From<prost::DecodeError> for Cause {
    fn from(error: prost::DecodeError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<std::io::Error> for Cause {
    fn from(error: std::io::Error) -> Self {
        Self::connection(error)
    }
}

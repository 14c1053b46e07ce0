//! The API server's own record of what attachers asked of it.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Cluster;

pub const LOG: &str = "audit.log";

pub fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{ "level": "Metadata", "userGroups": ["system:serviceaccounts"] }],
    })
}

/// A finished request of a service account.
#[derive(Clone, Debug)]
pub struct AuditEntry {
    /// As in RBAC: `get`, `list`, `watch`, `patch` and so on.
    pub verb: String,
    /// The plural, without any subresource.
    pub resource: String,
    pub uri: String,
}

impl AuditEntry {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

impl Cluster {
    /// Every entry so far.
    pub fn audit(&self) -> Result<Vec<AuditEntry>> {
        let log = fs::read_to_string(self.sandbox.dir().join(LOG)).context("reading the log of `Options::audit`")?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        // The last line may be half written.
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines
            .map(|line| {
                let event: Value = serde_json::from_str(line)?;
                let resource = text(&event["objectRef"]["resource"]);
                Ok(AuditEntry { verb: text(&event["verb"]), resource, uri: text(&event["requestURI"]) })
            })
            .collect()
    }
}

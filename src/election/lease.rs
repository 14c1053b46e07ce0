//! The Lease object. It stays plain JSON, so that whatever others have put in it survives our updates.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Settings;

/// Names the process that wrote the record, which the identity cannot: replicas may share a host name. The value
/// repeats `renewTime`, because client-go leaves annotations in place when it writes a record of its own.
const WRITER: &str = "external-attacher/writer";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(super) struct Lease {
    pub(super) metadata: Map<String, Value>,
    /// The election record.
    pub(super) spec: Map<String, Value>,
}

impl Lease {
    /// A Lease that is yet to be created.
    pub(super) fn named(name: &str) -> Self {
        let mut lease = Self::default();
        lease.metadata.insert("name".into(), name.into());
        lease
    }

    pub(super) fn version(&self) -> Option<&str> {
        self.metadata.get("resourceVersion")?.as_str()
    }

    pub(super) fn holder(&self) -> Option<&str> {
        self.spec.get("holderIdentity")?.as_str().filter(|holder| !holder.is_empty())
    }

    pub(super) fn duration(&self) -> Duration {
        Duration::from_secs(self.number("leaseDurationSeconds").unsigned_abs().into())
    }

    pub(super) fn is_signed_by(&self, identity: &str, process: u64) -> bool {
        let writer = self.metadata.get("annotations").and_then(|annotations| annotations[WRITER].as_str());
        self.holder() == Some(identity) && writer == Some(&self.signature(process))
    }

    /// Starts a new holder's record, which [`Self::renew`] completes.
    pub(super) fn acquire(&mut self, wall: Timestamp) {
        let transitions = if self.version().is_some() { self.number("leaseTransitions").saturating_add(1) } else { 0 };
        self.set("leaseTransitions", transitions);
        self.set("acquireTime", micro_time(wall));
    }

    pub(super) fn renew(&mut self, settings: &Settings, process: u64, wall: Timestamp) {
        self.set("holderIdentity", settings.identity.as_str());
        self.set("leaseDurationSeconds", advertised_seconds(settings));
        self.set("renewTime", micro_time(wall));
        self.tag("annotations", WRITER, &self.signature(process));
        for (key, value) in &settings.labels {
            self.tag("labels", key, value);
        }
    }

    pub(super) fn release(&mut self, wall: Timestamp) {
        self.set("holderIdentity", "");
        self.set("leaseDurationSeconds", 1);
        self.set("acquireTime", micro_time(wall));
        self.set("renewTime", micro_time(wall));
    }

    fn signature(&self, process: u64) -> String {
        format!("{process:016x} {}", self.spec.get("renewTime").and_then(Value::as_str).unwrap_or_default())
    }

    fn number(&self, field: &str) -> i32 {
        self.spec.get(field).and_then(Value::as_i64).and_then(|number| number.try_into().ok()).unwrap_or(0)
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.spec.insert(field.into(), value.into());
    }

    fn tag(&mut self, kind: &str, key: &str, value: &str) {
        if let Value::Object(tags) = self.metadata.entry(kind).or_insert_with(|| Map::new().into()) {
            tags.insert(key.into(), value.into());
        }
    }
}

/// The duration that others must wait. It is rounded up, and exceeds the renew deadline by a second or more, because
/// client-go compares records in whole seconds and so overlooks a renewal in the same second as the one before.
fn advertised_seconds(settings: &Settings) -> i32 {
    let duration = settings.lease_duration.max(settings.renew_deadline + Duration::from_secs(1));
    duration.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i32::MAX)
}

/// The one form that the API server accepts and returns: UTC with six decimals.
fn micro_time(wall: Timestamp) -> String {
    format!("{wall:.6}")
}

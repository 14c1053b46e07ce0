//! The election record in a Lease, and the annotation that names its writer.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::settings::Settings;

const WRITER_ANNOTATION: &str = "external-attacher/writer";
const WRITER_VERSION: u32 = 3;
/// Version 2 has one more field, which is ignored.
const READABLE_VERSIONS: [u32; 2] = [2, WRITER_VERSION];

/// The process that wrote the record. The holder does not tell: replicas may share a host name, and a release clears it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Writer {
    pub(super) identity: String,
    pub(super) process: String,
    pub(super) liveness: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Annotation {
    version: u32,
    /// Ties it to one record, because client-go leaves annotations in place when it writes its own.
    renew_time: Option<String>,
    #[serde(flatten)]
    writer: Writer,
}

pub(super) fn version(lease: &Lease) -> Option<&str> {
    lease.metadata.resource_version.as_deref()
}

pub(crate) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub(crate) fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or(0).unsigned_abs().into())
}

/// Version 1 of the annotation holds only a process ID, which proves nothing to another process, and so gives `None`.
pub(super) fn writer(lease: &Lease) -> Option<Writer> {
    let Annotation { version, renew_time: signed, writer } =
        serde_json::from_str(lease.annotations().get(WRITER_ANNOTATION)?).ok()?;
    let is_current = signed == renew_time(lease) && holder(lease).is_none_or(|holder| holder == writer.identity);
    (READABLE_VERSIONS.contains(&version) && is_current).then_some(writer)
}

/// Starts a new holder's record, which [`renew`] completes.
pub(super) fn acquire(lease: &mut Lease, wall: Timestamp) {
    let exists = version(lease).is_some();
    let spec = lease.spec.get_or_insert_default();
    spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(exists.into()));
    spec.acquire_time = Some(wall.into());
}

pub(super) fn renew(lease: &mut Lease, settings: &Settings, writer: Writer, wall: Timestamp) {
    lease.labels_mut().extend(settings.labels.clone());
    write(lease, &settings.identity, settings.advertised_seconds(), writer, wall);
}

pub(super) fn release(lease: &mut Lease, writer: Writer, wall: Timestamp) {
    lease.spec.get_or_insert_default().acquire_time = Some(wall.into());
    write(lease, "", 1, writer, wall);
}

fn write(lease: &mut Lease, holder: &str, seconds: i32, writer: Writer, wall: Timestamp) {
    let spec = lease.spec.get_or_insert_default();
    spec.holder_identity = Some(holder.into());
    spec.lease_duration_seconds = Some(seconds);
    spec.renew_time = Some(wall.into());
    let annotation = Annotation { version: WRITER_VERSION, renew_time: renew_time(lease), writer };
    lease.annotations_mut().insert(WRITER_ANNOTATION.into(), serde_json::to_string(&annotation).unwrap_or_default());
}

/// With the six decimals that the API server keeps.
fn renew_time(lease: &Lease) -> Option<String> {
    Some(format!("{:.6}", lease.spec.as_ref()?.renew_time.as_ref()?.0))
}

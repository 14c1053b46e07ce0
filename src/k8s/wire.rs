//! Kubernetes objects as they are on the wire, and where each kind is served.

use bytes::{Buf, Bytes};
use prost::Message;

pub use self::generated::*;
use super::error::Cause;
use crate::model::Text;

#[allow(clippy::large_enum_variant, reason = "generated, and never kept")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/kubernetes.rs"));
}

pub(super) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
pub(super) const MAGIC: &[u8] = b"k8s\0";

pub trait Resource: Message + Default + 'static {
    /// The path of the API group and version.
    const GROUP: &'static str;
    const PLURAL: &'static str;

    fn version(&self) -> u64;
}

macro_rules! resources {
    ($($kind:ident $group:literal $plural:literal,)*) => {$(
        impl $crate::k8s::wire::Resource for $kind {
            const GROUP: &'static str = $group;
            const PLURAL: &'static str = $plural;

            fn version(&self) -> u64 {
                self.metadata.as_ref().map_or(0, |metadata| $crate::k8s::wire::version(&metadata.resource_version))
            }
        }
    )*};
}

resources! {
    CsiNode "/apis/storage.k8s.io/v1" "csinodes",
    PersistentVolume "/api/v1" "persistentvolumes",
    Secret "/api/v1" "secrets",
    VolumeAttachment "/apis/storage.k8s.io/v1" "volumeattachments",
}

/// Takes an object out of its envelope.
pub(super) fn decode<M: Message + Default>(mut bytes: Bytes) -> Result<M, Cause> {
    if !bytes.starts_with(MAGIC) {
        return Err(Cause::not_protobuf());
    }
    bytes.advance(MAGIC.len());
    Ok(M::decode(Envelope::decode(bytes)?.raw)?)
}

pub fn text(bytes: &[u8]) -> Text {
    String::from_utf8_lossy(bytes).into()
}

/// The value under `key` in a map.
pub fn lookup<'a>(map: &'a [Pair], key: &str) -> Option<&'a [u8]> {
    map.iter().find(|pair| pair.key == key).map(|pair| &*pair.value)
}

/// A `resourceVersion`. Kubernetes guarantees that those of one kind of object compare as integers.
pub fn version(bytes: &[u8]) -> u64 {
    str::from_utf8(bytes).ok().and_then(|digits| digits.parse().ok()).unwrap_or_default()
}

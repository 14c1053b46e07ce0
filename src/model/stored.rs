//! The envelope of our annotations: JSON with a `version`. Every release reads what earlier ones wrote.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Text;

/// Fields may be added without a new version, since unknown ones are ignored.
const VERSION: u64 = 1;

/// An annotation that must be neither relied on nor overwritten.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Unreadable {
    #[error("the annotation {0} has version {1}, and this release reads only version {VERSION}")]
    Version(&'static str, u64),
    #[error("the annotation {0} is unreadable: {1}")]
    Malformed(&'static str, Text),
}

pub(super) fn parse<T: DeserializeOwned>(annotation: &'static str, json: &[u8]) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }

    let malformed = |error: serde_json::Error| Unreadable::Malformed(annotation, error.to_string().into());
    match serde_json::from_slice(json).map_err(malformed)? {
        Header { version: VERSION } => serde_json::from_slice(json).map_err(malformed),
        Header { version } => Err(Unreadable::Version(annotation, version)),
    }
}

pub(super) fn to_json(value: &impl Serialize) -> String {
    let mut json = serde_json::json!(value);
    json["version"] = VERSION.into();
    json.to_string()
}

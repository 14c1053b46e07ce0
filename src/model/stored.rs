//! The envelope of what we store: JSON with a `version`. Every release reads what earlier ones wrote.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Text;

/// Fields may be added without a new version, since unknown ones are ignored.
const VERSION: u64 = 1;

/// Why stored JSON cannot be read. It displays as words that follow the name of what was stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Flaw {
    #[error("has version {0}, and this release reads only version {VERSION}")]
    Version(u64),
    #[error("is unreadable: {0}")]
    Malformed(Text),
}

/// An annotation that must be neither relied on nor overwritten.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("the annotation {annotation} {flaw}")]
pub struct Unreadable {
    annotation: &'static str,
    flaw: Flaw,
}

impl Unreadable {
    pub(super) fn malformed(annotation: &'static str, why: &str) -> Self {
        Self { annotation, flaw: Flaw::Malformed(why.into()) }
    }
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Flaw> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }

    let malformed = |error: serde_json::Error| Flaw::Malformed(error.to_string().into());
    match serde_json::from_slice(json).map_err(malformed)? {
        Header { version: VERSION } => serde_json::from_slice(json).map_err(malformed),
        Header { version } => Err(Flaw::Version(version)),
    }
}

pub(super) fn parse_annotation<T: DeserializeOwned>(annotation: &'static str, json: &[u8]) -> Result<T, Unreadable> {
    parse(json).map_err(|flaw| Unreadable { annotation, flaw })
}

pub fn to_json(value: &impl Serialize) -> String {
    let mut json = serde_json::json!(value);
    json["version"] = VERSION.into();
    json.to_string()
}

#[cfg(test)]
pub mod tests {
    use serde_json::Value;

    use super::*;

    /// Reads `fixture`, and checks that it would be written back with the same content.
    pub fn round_trip<T: Serialize + DeserializeOwned>(fixture: &str) -> T {
        let content = parse(fixture.as_bytes()).unwrap();
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(json(&to_json(&content)), json(fixture));
        content
    }

    #[test]
    fn another_version_is_named() {
        assert_eq!(parse::<Value>(br#"{"version":2}"#), Err(Flaw::Version(2)));
    }
}

//! Versioned JSON, for what the plugin stores and a later release must read.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    let Versioned::<serde_json::Value> { version, content } = serde_json::from_slice(json)?;
    ensure!(version == VERSION, "it has version {version}, and this release reads only version {VERSION}");
    Ok(serde_json::from_value(content)?)
}

pub fn to_json(content: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&Versioned { version: VERSION, content })?)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Reads `fixture`, and checks that it would be written back the same.
    pub fn round_trip<T: Serialize + DeserializeOwned>(fixture: &str) -> T {
        let content = parse(fixture.as_bytes()).unwrap();
        assert_eq!(to_json(&content).unwrap(), fixture.trim_end());
        content
    }

    #[test]
    fn another_version_is_named() {
        let error = parse::<serde_json::Value>(br#"{"version":2}"#).unwrap_err();
        assert!(error.to_string().contains("has version 2"), "{error}");
    }
}

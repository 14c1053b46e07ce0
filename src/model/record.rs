//! The annotation that says what was published. It is stored data: every release reads what earlier ones wrote.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{SecretRef, Text, names::RECORD_ANNOTATION};

const VERSION: u64 = 1;

/// All that a detach needs, so that it outlives the PersistentVolume and the CSINode.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "volumeHandle")]
    pub handle: Text,
    #[serde(rename = "secretRef", default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Arc<SecretRef>>,
    #[serde(rename = "nodeIDs")]
    pub node_ids: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum UnreadableRecord {
    #[error("the annotation {RECORD_ANNOTATION} has version {0}, and this release reads only version {VERSION}")]
    Version(u64),
    #[error("the annotation {RECORD_ANNOTATION} is unreadable: {0}")]
    Malformed(String),
}

impl Record {
    pub fn parse(json: &[u8]) -> Result<Self, UnreadableRecord> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }

        let malformed = |error: serde_json::Error| UnreadableRecord::Malformed(error.to_string());
        let Header { version } = serde_json::from_slice(json).map_err(malformed)?;
        if version != VERSION {
            return Err(UnreadableRecord::Version(version));
        }
        let mut record: Self = serde_json::from_slice(json).map_err(malformed)?;
        if record.handle.is_empty() || record.node_ids.iter().any(|id| id.is_empty()) {
            return Err(UnreadableRecord::Malformed("a volume handle or node ID is empty".into()));
        }
        record.node_ids.shrink_to_fit();
        Ok(record)
    }

    /// A record without node IDs announces that its claim is being taken back.
    pub fn is_void(&self) -> bool {
        self.node_ids.is_empty()
    }

    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Stored<'a> {
            version: u64,
            #[serde(flatten)]
            record: &'a Record,
        }

        serde_json::json!(Stored { version: VERSION, record: self }).to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    #[test]
    fn version_1_stays_readable() {
        let stored = include_bytes!("../../tests/fixtures/published-v1.json");
        let secret = Some(Arc::new(SecretRef { namespace: "storage".into(), name: "array-login".into() }));
        let record = Record { handle: "vol-0123".into(), secret, node_ids: vec!["i-old".into(), "i-new".into()] };
        assert_eq!(Record::parse(stored).as_ref(), Ok(&record));
        let json = |bytes| serde_json::from_slice::<serde_json::Value>(bytes).unwrap();
        assert_eq!(json(record.to_json().as_bytes()), json(stored));
    }

    #[test]
    fn unknown_fields_are_ignored() {
        let record = Record::parse(br#"{"version":1,"volumeHandle":"h","nodeIDs":["n"],"later":true}"#).unwrap();
        assert_eq!(&*record.handle, "h");
    }

    #[test]
    fn what_is_wrong_is_named() {
        for (json, cause) in [
            (r#"{"version":2,"disks":[]}"#, "has version 2"),
            ("", "EOF"),
            (r#"{"volumeHandle":"h","nodeIDs":[]}"#, "missing field `version`"),
            (r#"{"version":1,"nodeIDs":[]}"#, "missing field `volumeHandle`"),
            (r#"{"version":1,"volumeHandle":"h","nodeIDs":[""]}"#, "empty"),
        ] {
            let message = Record::parse(json.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains(RECORD_ANNOTATION), "{message}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_survives_and_no_truncation_is_read(
            handle in "(?s).+",
            ids in prop::collection::vec("(?s).+", 0..3),
            secret in any::<Option<(String, String)>>(),
            cut in any::<prop::sample::Index>(),
        ) {
            let secret = secret.map(|(namespace, name)| Arc::new(SecretRef { namespace: namespace.into(), name: name.into() }));
            let record = Record { handle: handle.into(), secret, node_ids: ids.into_iter().map(Text::from).collect() };
            let json = record.to_json().into_bytes();
            prop_assert_eq!(Record::parse(&json), Ok(record));
            prop_assert!(Record::parse(&json[..cut.index(json.len())]).is_err());
        }
    }
}

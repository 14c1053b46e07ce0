//! The annotation of an attachment that says what was published.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{SecretRef, Text, Unreadable, names::RECORD_ANNOTATION, stored};

/// All that a detach needs, so that it outlives the PersistentVolume and the CSINode.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    /// Where a disk has several handles, the one that the attachment's name was made from.
    #[serde(rename = "volumeHandle")]
    pub handle: Text,
    /// The handle that the driver was given, if that was another.
    #[serde(rename = "publishedAs", default, skip_serializing_if = "Option::is_none")]
    pub published_as: Option<Text>,
    #[serde(rename = "secretRef", default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Arc<SecretRef>>,
    #[serde(rename = "nodeIDs")]
    pub node_ids: Arc<[Text]>,
}

impl Record {
    pub fn parse(json: &[u8]) -> Result<Self, Unreadable> {
        let record: Self = stored::parse_annotation(RECORD_ANNOTATION, json)?;
        if record.node_ids.iter().chain([&record.handle]).chain(&record.published_as).any(|text| text.is_empty()) {
            return Err(Unreadable::malformed(RECORD_ANNOTATION, "a volume handle or node ID is empty"));
        }
        Ok(record)
    }

    pub fn published_handle(&self) -> &Text {
        self.published_as.as_ref().unwrap_or(&self.handle)
    }

    /// A record without node IDs says that no publish followed it, and that our finalizer is about to go.
    pub fn is_withdrawn(&self) -> bool {
        self.node_ids.is_empty()
    }

    pub fn to_json(&self) -> String {
        stored::to_json(self)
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
        let record = Record {
            handle: "vol-0123".into(),
            published_as: None,
            secret,
            node_ids: ["i-old".into(), "i-new".into()].into(),
        };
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
            let record = Record { handle: handle.into(), published_as: None, secret, node_ids: ids.into_iter().map(Text::from).collect() };
            let json = record.to_json().into_bytes();
            prop_assert_eq!(Record::parse(&json), Ok(record));
            prop_assert!(Record::parse(&json[..cut.index(json.len())]).is_err());
        }
    }
}

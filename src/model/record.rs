//! The annotation of an attachment that says what was published.
//!
//! ```json
//! {"version":1,"uid":"0b9f6c1e-…","volumeHandle":"vol-0123",
//!  "secretRef":{"namespace":"storage","name":"array-login"},"nodeIDs":["i-old","i-new"]}
//! ```
//!
//! The handle is trusted only if it fits the attachment's name, which Kubernetes derives from it. A record that is
//! unreadable or of a newer version is never overwritten.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{SecretRef, Text, Uid, Unreadable, disk, names::RECORD_ANNOTATION, stored};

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
    /// Each ID that we have published to, oldest first. An earlier release may have left it empty.
    #[serde(rename = "nodeIDs")]
    pub node_ids: Arc<[Text]>,
}

/// What is stored.
#[derive(Serialize, Deserialize)]
struct Signed {
    /// That of the attachment that it was written on. Earlier releases stored none.
    uid: Option<String>,
    #[serde(flatten)]
    record: Record,
}

impl Record {
    /// The record on the attachment `uid` of `driver`.
    ///
    /// `None` if it was written on another. A restored backup has the annotations of the first cluster, whose
    /// machines still use the disk.
    pub fn read(json: &[u8], uid: &Uid, driver: &str) -> Option<Result<Self, Unreadable>> {
        match stored::parse_annotation(RECORD_ANNOTATION, json) {
            Ok(Signed { uid: Some(owner), .. }) if Uid::from(&*owner) != *uid => None,
            Ok(Signed { record, .. }) => Some(record.checked(driver)),
            Err(unreadable) => Some(Err(unreadable)),
        }
    }

    fn checked(mut self, driver: &str) -> Result<Self, Unreadable> {
        if self.handle.is_empty() || self.node_ids.iter().any(|id| id.is_empty()) {
            return Err(Unreadable::malformed(RECORD_ANNOTATION, "a volume handle or node ID is empty"));
        }
        // The attachment's name vouches only for `handle`, so this must not lead to another disk.
        self.published_as.take_if(|spelling| !disk::is_same_in_volume(driver, &self.handle, spelling));
        Ok(self)
    }

    pub fn published_handle(&self) -> &Text {
        self.published_as.as_ref().unwrap_or(&self.handle)
    }

    pub fn to_json(&self, uid: &Uid) -> String {
        stored::to_json(&Signed { uid: Some(uid.to_string()), record: self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    fn parse(json: &[u8]) -> Result<Record, Unreadable> {
        Record::read(json, &"own".into(), "driver").unwrap()
    }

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
        assert_eq!(parse(stored).as_ref(), Ok(&record));
        let json = |bytes| serde_json::from_slice::<serde_json::Value>(bytes).unwrap();
        let mut signed = json(stored);
        signed["uid"] = "own".into();
        assert_eq!(json(record.to_json(&"own".into()).as_bytes()), signed);
    }

    #[test]
    fn a_record_that_was_written_on_another_attachment_is_absent() {
        let record = parse(include_bytes!("../../tests/fixtures/published-v1.json")).unwrap();
        assert_eq!(Record::read(record.to_json(&"original".into()).as_bytes(), &"copy".into(), "d"), None);
    }

    #[test]
    fn only_a_spelling_of_the_handle_is_taken_for_what_was_published() {
        let json = br#"{"version":1,"volumeHandle":"/disks/d","publishedAs":"/DISKS/d","nodeIDs":["n"]}"#;
        for (driver, published) in [("disk.csi.azure.com", "/DISKS/d"), ("another.driver", "/disks/d")] {
            let record = Record::read(json, &"own".into(), driver).unwrap().unwrap();
            assert_eq!(record.published_handle(), published);
        }
    }

    #[test]
    fn unknown_fields_are_ignored() {
        let record = parse(br#"{"version":1,"volumeHandle":"h","nodeIDs":["n"],"later":true}"#).unwrap();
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
            let message = parse(json.as_bytes()).unwrap_err().to_string();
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
            let json = record.to_json(&"own".into()).into_bytes();
            prop_assert_eq!(parse(&json), Ok(record));
            prop_assert!(parse(&json[..cut.index(json.len())]).is_err());
        }
    }
}

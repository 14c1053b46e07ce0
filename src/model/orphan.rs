//! The annotation of a PersistentVolume that lists its orphans: the node IDs that its disk may be published to
//! although no attachment says so.
//!
//! ```json
//! {"version":1,"orphans":[
//!   {"node":"node-1","nodeID":"i-0abc","time":"2026-01-02T03:04:05Z","kind":"MaybeMounted","volumeHandle":"vol-0123"}
//! ]}
//! ```

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Spec, Text, Unreadable, disk, names::ORPHANS_ANNOTATION, stored};

/// A sixteenth of what Kubernetes allows all annotations of an object.
const MAX_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Orphan {
    pub node: Text,
    #[serde(rename = "nodeID")]
    pub node_id: Text,
    pub time: Timestamp,
    pub kind: OrphanKind,
    /// The disk. Earlier releases stored none.
    #[serde(rename = "volumeHandle", default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<Text>,
}

/// In rising order of caution: of two notes about one node ID, the greater counts.
///
/// An earlier release unpublishes on notes that are spelled `EarlierNodeID` or `NeverAttached`. We read those spellings
/// but never write them, so that a rollback takes no disk on our word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum OrphanKind {
    /// Only the driver's `ListVolumes` says so.
    Listed,
    /// A detach could not unpublish an ID that its node no longer has.
    #[serde(rename = "ReportedEarlierNodeID", alias = "EarlierNodeID")]
    EarlierNodeID,
    /// The attachment went before its status ever said attached, so no kubelet has mounted the disk.
    #[serde(rename = "ReportedNeverAttached", alias = "NeverAttached")]
    NeverAttached,
    /// The attachment went without a detach, and the disk may be in use. Any kind of a later release reads as this.
    #[serde(other)]
    MaybeMounted,
}

impl OrphanKind {
    pub const ALL: [Self; 4] = [Self::Listed, Self::EarlierNodeID, Self::NeverAttached, Self::MaybeMounted];

    pub fn name(self) -> &'static str {
        match self {
            Self::Listed => "Listed",
            Self::EarlierNodeID => "EarlierNodeID",
            Self::NeverAttached => "NeverAttached",
            Self::MaybeMounted => "MaybeMounted",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OrphanNotes {
    pub orphans: Vec<Orphan>,
    /// Some notes did not fit, so the disk may be on any node. This goes with the last note.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

impl OrphanNotes {
    /// The notes on the PersistentVolume with this `spec`. One about another disk was copied, as by a restore.
    pub fn read(json: &[u8], spec: Option<&Spec>) -> Result<Self, Unreadable> {
        let mut notes = Self::parse(json)?;
        if let Some(Spec { handle, profile }) = spec {
            let is_own = |noted: &Text| disk::is_same_in_volume(&profile.driver, noted, handle);
            notes.orphans.retain(|note| note.handle.as_ref().is_none_or(is_own));
        }
        notes.truncated &= !notes.orphans.is_empty();
        Ok(notes)
    }

    pub fn parse(json: &[u8]) -> Result<Self, Unreadable> {
        let notes: Self = stored::parse_annotation(ORPHANS_ANNOTATION, json)?;
        if notes.orphans.iter().any(|orphan| orphan.node_id.is_empty()) {
            return Err(Unreadable::malformed(ORPHANS_ANNOTATION, "a node ID is empty"));
        }
        Ok(notes)
    }

    /// The annotation's value, or `None` if it should be absent.
    pub fn to_json(&self) -> Option<String> {
        (!self.orphans.is_empty()).then(|| stored::to_json(self))
    }

    /// As many of `orphans` as fit the annotation.
    pub fn fitting(orphans: impl IntoIterator<Item = Orphan>, truncated: bool) -> Self {
        let mut notes = Self { orphans: Vec::new(), truncated: true };
        let mut size = stored::to_json(&notes).len();
        for orphan in orphans {
            size += serde_json::json!(orphan).to_string().len() + 1;
            if size > MAX_BYTES {
                return notes;
            }
            notes.orphans.push(orphan);
        }
        Self { truncated: truncated && !notes.orphans.is_empty(), ..notes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orphan(node_id: &str, kind: OrphanKind) -> Orphan {
        Orphan {
            node: "node-1".into(),
            node_id: node_id.into(),
            time: "2026-01-02T03:04:05Z".parse().unwrap(),
            kind,
            handle: None,
        }
    }

    #[test]
    fn version_1_stays_readable() {
        use OrphanKind::*;
        let stored = include_bytes!("../../tests/fixtures/orphans-v1.json");
        let orphans = vec![orphan("i-a", NeverAttached), orphan("i-b", MaybeMounted), orphan("i-c", EarlierNodeID)];
        let notes = OrphanNotes { orphans, truncated: true };
        assert_eq!(OrphanNotes::parse(stored).as_ref(), Ok(&notes));
        assert_eq!(OrphanNotes::parse(notes.to_json().unwrap().as_bytes()), Ok(notes));
    }

    #[test]
    fn no_kind_is_stored_as_one_that_an_earlier_release_unpublishes_on() {
        let stored = OrphanKind::ALL.map(|kind| serde_json::json!(kind));
        assert_eq!(stored, ["Listed", "ReportedEarlierNodeID", "ReportedNeverAttached", "MaybeMounted"]);
        assert_eq!(stored.map(|kind| serde_json::from_value::<OrphanKind>(kind).unwrap()), OrphanKind::ALL);
    }

    #[test]
    fn what_is_not_understood_is_taken_cautiously() {
        let parse = |id: &str, kind: &str| {
            let note = serde_json::json!({"node": "n", "nodeID": id, "time": "2026-01-02T03:04:05Z", "kind": kind});
            OrphanNotes::parse(format!(r#"{{"version":1,"orphans":[{note}]}}"#).as_bytes())
        };
        assert_eq!(parse("i", "Later").unwrap().orphans[0].kind, OrphanKind::MaybeMounted);
        assert!(parse("", "NeverAttached").unwrap_err().to_string().contains("empty"));
        assert!(OrphanNotes::parse(br#"{"version":2}"#).unwrap_err().to_string().contains("has version 2"));
    }

    #[test]
    fn a_note_about_another_disk_is_ignored() {
        let about = |handle: Option<&str>| Orphan { handle: handle.map(Text::from), ..orphan("i", OrphanKind::Listed) };
        let stored = OrphanNotes { orphans: [None, Some("own"), Some("other")].map(about).into(), truncated: false };
        let read = OrphanNotes::read(stored.to_json().unwrap().as_bytes(), Some(&crate::model::fixtures::spec("own")));
        assert_eq!(read.unwrap().orphans, stored.orphans[..2]);
    }

    #[test]
    fn the_mark_of_an_overflow_goes_with_the_last_note() {
        let stored = br#"{"version":1,"orphans":[],"truncated":true}"#;
        assert_eq!(OrphanNotes::read(stored, None), Ok(OrphanNotes::default()));
        assert_eq!(OrphanNotes::fitting([], true), OrphanNotes::default());
        assert_eq!(OrphanNotes { orphans: Vec::new(), truncated: true }.to_json(), None);
    }

    #[test]
    fn the_annotation_is_bounded_and_says_when_it_is_cut() {
        let many = |count| (0..count).map(|n| orphan(&format!("i-{n}"), OrphanKind::MaybeMounted));
        assert!(!OrphanNotes::fitting(many(100), false).truncated);
        let cut = OrphanNotes::fitting(many(1000), false);
        assert!(cut.truncated && (MAX_BYTES - 100..=MAX_BYTES).contains(&cut.to_json().unwrap().len()));
    }
}

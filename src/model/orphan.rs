//! The annotation of a PersistentVolume that lists its orphans: the node IDs that its disk may be published to
//! although no attachment says so.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Spec, Text, Unreadable, disk, names::ORPHANS_ANNOTATION, stored};

/// After a spell under an attacher that keeps no notes, an old one proves nothing.
const UNDO_WINDOW: SignedDuration = SignedDuration::from_hours(1);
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum OrphanKind {
    /// Only the driver's `ListVolumes` says so. It is never stored or acted on.
    #[serde(skip)]
    Listed,
    /// A detach could not unpublish an ID that its node no longer has.
    EarlierNodeID,
    /// The attachment went before its status ever said attached, so no kubelet has mounted the disk.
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

    /// Whether an orphan of this kind is unpublished while its note is young.
    pub fn is_undone(self) -> bool {
        matches!(self, Self::EarlierNodeID | Self::NeverAttached)
    }
}

impl Orphan {
    /// Whether the attacher still tries to unpublish it. Otherwise that is left to an operator.
    pub fn is_being_undone(&self, now: Timestamp) -> bool {
        self.kind.is_undone() && now.duration_since(self.time).abs() < UNDO_WINDOW
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OrphanNotes {
    pub orphans: Vec<Orphan>,
    /// Some notes did not fit, so the disk may be mounted on any node.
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
        (*self != Self::default()).then(|| stored::to_json(self))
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
        Self { truncated, ..notes }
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
        let json = |bytes| serde_json::from_slice::<serde_json::Value>(bytes).unwrap();
        assert_eq!(json(notes.to_json().unwrap().as_bytes()), json(stored));
        assert_eq!(OrphanNotes::default().to_json(), None);
    }

    #[test]
    fn nothing_that_is_not_understood_is_undone() {
        let parse = |id: &str, kind: &str| {
            let note = serde_json::json!({"node": "n", "nodeID": id, "time": "2026-01-02T03:04:05Z", "kind": kind});
            OrphanNotes::parse(format!(r#"{{"version":1,"orphans":[{note}]}}"#).as_bytes())
        };
        assert_eq!(parse("i", "Later").unwrap().orphans[0].kind, OrphanKind::MaybeMounted);
        assert!(parse("", "NeverAttached").unwrap_err().to_string().contains("empty"));
        assert!(OrphanNotes::parse(br#"{"version":2}"#).unwrap_err().to_string().contains("has version 2"));
    }

    #[test]
    fn only_a_young_note_is_undone() {
        let orphan = orphan("i", OrphanKind::NeverAttached);
        let at = |minutes| orphan.is_being_undone(orphan.time + SignedDuration::from_mins(minutes));
        assert_eq!([-60, -1, 59, 60].map(at), [false, true, true, false]);
    }

    #[test]
    fn the_annotation_is_bounded_and_says_when_it_is_cut() {
        let many = |count| (0..count).map(|n| orphan(&format!("i-{n}"), OrphanKind::MaybeMounted));
        assert!(!OrphanNotes::fitting(many(100), false).truncated);
        let cut = OrphanNotes::fitting(many(1000), false);
        assert!(cut.truncated && (MAX_BYTES - 100..=MAX_BYTES).contains(&cut.to_json().unwrap().len()));
    }
}

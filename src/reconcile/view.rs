//! What a decision may look at, and how it says no.

use std::{collections::BTreeMap, sync::Arc};

use super::Memo;
use crate::model::{Attachment, DiskKey, Driver, Key, Node, Objects, Text, Volume};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub driver: &'a Driver,
    pub policy: &'a Policy,
    pub objects: &'a dyn Objects,
    pub memos: &'a BTreeMap<Key, Memo>,
}

/// The flags that decisions depend on.
#[derive(Clone, Default)]
pub struct Policy {
    pub default_fs_type: Text,
    pub prevent_multi_attach: bool,
}

/// An attachment, and what has the names of its PersistentVolume and its node.
pub struct Subject<'a> {
    pub attachment: &'a Attachment,
    pub volume: Option<Arc<Volume>>,
    pub node: Option<&'a Node>,
}

/// Why an attach or a detach is impossible, in words for its status.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// The PersistentVolume is to blame, so a fresher one may do.
    #[error("{0}")]
    Volume(String),
    #[error("{0}")]
    Other(String),
}

impl View<'_> {
    pub fn disk(&self, handle: &str) -> DiskKey {
        DiskKey::of(&self.driver.name, handle)
    }

    pub fn volume_of(&self, attachment: &Attachment) -> Option<Arc<Volume>> {
        self.objects.volume(attachment.volume_name()?)
    }

    /// Whether its status says attached, or will as soon as we get to write it.
    pub fn is_attached(&self, attachment: &Attachment) -> bool {
        attachment.attached || self.memos.get(&attachment.key()).is_some_and(|memo| memo.published.is_some())
    }
}

impl Subject<'_> {
    /// `reason` follows the volume's name.
    pub(super) fn blame_volume(&self, reason: &str) -> Refusal {
        match self.attachment.volume_name() {
            Some(name) => Refusal::Volume(format!("PersistentVolume {name:?} {reason}")),
            None => Refusal::Other(format!("the inline volume {reason}")),
        }
    }
}

impl Refusal {
    pub(super) fn unknown_source() -> Self {
        Self::Other("the attachment names neither a PersistentVolume nor an inline CSI volume".into())
    }
}

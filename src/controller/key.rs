use crate::model::{DiskKey, Text, Uid};

/// A key of the attachment queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// By UID, so that an attachment never inherits from another of the same name.
    Attachment(Uid),
    /// By disk and node ID.
    Orphan(DiskKey, Text),
}

use crate::model::{DiskKey, Text};

/// A key of the attachment queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// By UID, so that an attachment never inherits from another of the same name.
    Attachment(Text),
    /// By disk and node ID.
    Orphan(DiskKey, Text),
}

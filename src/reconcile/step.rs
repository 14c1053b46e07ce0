//! The steps of an attach or detach, and how they end.

use std::sync::Arc;

use crate::model::{
    Attachment, CallError, Change, Meta, Publish, PublishContext, Record, SecretRef, Secrets, Text, Unpublish, Volume,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Done,
    Do(Request),
    /// Two requests that may take effect in either order.
    DoBoth(Box<[Request; 2]>),
    /// Give up any turn that is held, wait for this one, and tell [`Progress::begin_turn`](super::Progress::begin_turn).
    TakeTurn(Turn),
    /// Nothing can be decided until [`View::listed`](super::View::listed) or
    /// [`View::releasing_volume`](super::View::releasing_volume) changes.
    Wait,
    /// The operation is impossible for this reason; tell [`Progress::fail`](super::Progress::fail).
    Refuse(String),
    /// End the attempt and look again later.
    BackOff,
}

impl Step {
    pub(super) fn write(change: Change) -> Self {
        Self::Do(Request::Write(change))
    }
}

/// The right to call the driver about a volume: for one node ID, or without one, for all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Turn {
    pub handle: Text,
    pub node_id: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    ReadAttachment,
    Write(Change),
    ReadVolume(Text),
    /// Add our finalizer to the PersistentVolume of this name and UID.
    HoldVolume(Meta),
    ReadSecret(Arc<SecretRef>),
    Publish(Publish),
    Unpublish(Unpublish),
}

impl Request {
    pub fn is_call(&self) -> bool {
        matches!(self, Self::Publish(_) | Self::Unpublish(_))
    }

    /// Whether this only stores the result of what is already done.
    pub fn is_conclusion(&self) -> bool {
        match self {
            Self::Write(Change::Claim { record, .. }) => record.as_ref().is_some_and(Record::is_void),
            _ => matches!(self, Self::Write(_)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// Our write to the attachment took effect.
    Written(Attachment),
    /// What now has the attachment's name. After a write, this means that the write was outdated and had no effect.
    Attachment(Option<Attachment>),
    /// What now has the PersistentVolume's name.
    Volume(Option<Volume>),
    Secret(Secrets),
    Published(PublishContext),
    Unpublished,
    /// The call may still have taken effect.
    CallFailed(CallError),
    /// The API server said no, or holds something unusable. Nothing was written.
    Rejected(String),
    /// The API server gave no clear answer. A write may still have taken effect.
    Unanswered(String),
}

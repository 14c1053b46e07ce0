//! What a worker is asked to do, and how it ends.

use std::sync::Arc;

use crate::model::{
    Attachment, CallError, Change, DiskKey, Meta, Node, Publish, PublishContext, Record, SecretRef, Secrets, Spec,
    Text, Unpublish, Volume, VolumeChange,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Done,
    /// End the attempt, and try again after a backoff.
    Requeue,
    /// Nothing can be decided until the [`Knowledge`](super::Knowledge) grows or the PersistentVolume's release ends.
    Wait,
    /// Give up any lock that is held, and take this one.
    Lock(VolumeLock),
    Send(Request),
    /// Two requests that may take effect in either order.
    SendBoth(Box<[Request; 2]>),
    /// The operation is impossible, for this reason.
    Fail(String),
    /// The disk on this node ID is no orphan any more, as an attachment accounts for it.
    EndOrphan(DiskKey, Text),
    /// The orphan will not be undone after all.
    AbandonOrphan(DiskKey, Text),
}

/// `Err` is the action that must come first.
pub(super) type Step<T> = Result<T, Action>;

impl Action {
    pub(super) fn patch(attachment: &Attachment, change: Change) -> Self {
        Self::Send(Request::PatchAttachment(attachment.meta.clone(), change))
    }
}

/// The right to call the driver about a disk and a node ID.
#[derive(Clone, Debug, PartialEq)]
pub struct VolumeLock {
    pub disk: DiskKey,
    pub node_id: Text,
    pub scope: LockScope,
}

/// Whose calls about the disk a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockScope {
    ThisNode,
    /// Also those of every other lock for all nodes.
    AllNodes,
}

impl LockScope {
    pub(super) fn of(spec: &Spec) -> Self {
        if spec.profile.access_modes.is_multi_node() { Self::ThisNode } else { Self::AllNodes }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    GetAttachment(Text),
    GetVolume(Text),
    /// That of another attachment.
    GetOtherVolume(Text),
    GetNode(Text),
    GetSecret(Arc<SecretRef>),
    PatchAttachment(Meta, Change),
    PatchVolume(Meta, VolumeChange),
    Publish(Publish),
    Unpublish(Unpublish),
}

impl Request {
    pub fn is_call(&self) -> bool {
        matches!(self, Self::Publish(_) | Self::Unpublish(_))
    }

    /// Whether this only stores the result of what is already done, and leads to no call.
    pub fn stores_result(&self) -> bool {
        match self {
            Self::PatchAttachment(_, Change::PublishIntent { .. }) => self.withdraws_intent(),
            Self::PatchAttachment(..) | Self::PatchVolume(_, VolumeChange::SetOrphans(_)) => true,
            _ => false,
        }
    }

    pub(super) fn withdraws_intent(&self) -> bool {
        match self {
            Self::PatchAttachment(_, Change::PublishIntent { record, .. }) => {
                record.as_ref().is_some_and(Record::is_withdrawn)
            }
            _ => matches!(self, Self::PatchAttachment(_, Change::RemoveIntent)),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Our patch of the attachment took effect.
    Patched(Attachment),
    /// What now has the attachment's name. After a patch, this means that it was outdated and had no effect.
    Attachment(Option<Attachment>),
    /// What now has the PersistentVolume's name.
    Volume(Option<Volume>),
    Node(Option<Node>),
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

/// Why an attempt ends without success, which sets the pace of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    /// The API server is in trouble, which says nothing about this object.
    Soon,
    AfterBackoff,
}

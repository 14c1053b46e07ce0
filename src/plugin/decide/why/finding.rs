//! What `why` says. The fields, their names and the reasons are those of `why -o json`, and so a promise.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub reason: Reason,
    pub severity: Severity,
    pub message: String,
    /// The safe next step. Of a chain, only the last link has one.
    pub next: Option<String>,
    /// The message without what differs between the volumes that one cause hits.
    #[serde(skip)]
    pub pattern: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// RBAC hides the evidence.
    Unknown,
    /// Worth a look, but not what is in the way.
    Note,
    /// A fault that follows from the cause.
    Problem,
    /// The last link of a chain of faults.
    Cause,
}

impl Finding {
    /// Whether a chain ends here: with its cause, or with work that is under way.
    pub fn is_conclusion(&self) -> bool {
        self.next.is_some()
    }
}

macro_rules! reasons {
    ($($reason:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub enum Reason { $($reason,)* }

        #[cfg(test)]
        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$reason,)*];
        }
    };
}

reasons! {
    ClaimBound ClaimNotFound ClaimNotOwned ClaimAwaitsPod ClaimNotBound ClaimTerminating

    VolumeResolved VolumeNotFound VolumeBoundElsewhere VolumeNotTranslatable VolumeTerminating VolumeListedTwice
    NoAttachmentNeeded AttachRequiredChanged SecretNotFound Orphaned OrphansUnknown

    NodeManaged NodeNotFound NodeNotReady NodeStillOutOfService NodeNotManaged NodeAffinityConflict NodeRecreated
    NodeIDChanged NodeIDShared VolumeLimitReached

    DriverRegistered DriverNotRegistered DriverPodFailing AttacherLeading AttacherDown ControllerManagerDown

    MultiAttached HolderDetaching HeldByDeletedNode HeldByDeadNode HeldByManualMount HeldByOldRevision HeldByPod
    HeldByMount HeldByOtherNode HeldInNodeStatus InUseByPod InUseWithoutPod

    Attached Attaching Detaching AttachFailed DetachFailed AttachmentIgnored AttachmentMissing AttachmentUnwanted
    ForeignFinalizer NotInNodeStatus StaleNodeStatus MountedWithoutAttachment

    MountFailed MountPending OtherVolumeFailed OwnershipChanging VolumeEvent EarlierError

    PodFinished PodRejected PodTerminating PodNotScheduled VolumesNotTheCause

    Forbidden
}

//! Pods, and the DaemonSets that run drivers.

use std::sync::Arc;

use super::{Component, Constraints};
use crate::model::{Spec, Text};

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: Text,
    pub uid: Text,
    pub created: i64,
    pub node: Option<Text>,
    pub phase: Text,
    /// It is being deleted and none of its containers runs.
    pub stopped: bool,
    /// When its grace period ends, if it is being deleted.
    pub deleted: Option<i64>,
    pub startup: Startup,
    pub workload: Option<Workload>,
    pub volumes: Vec<PodVolume>,
    pub finalizers: Arc<[Text]>,
    /// It has an `fsGroup`, which the kubelet gives to every file at each mount.
    pub changes_ownership: bool,
    /// If it looks like part of a CSI driver.
    pub component: Option<Box<Component>>,
    /// Until it is scheduled.
    pub constraints: Option<Box<Constraints>>,
}

/// How far a pod has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Startup {
    /// With the scheduler's reason.
    Unscheduled(Option<Text>),
    /// The kubelet has refused or evicted it, for this reason.
    Rejected(Text),
    /// Nothing in its status shows that the kubelet is done with the volumes.
    Creating,
    /// With what keeps a container from running, if anything does.
    Mounted(Option<Text>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub name: Text,
    /// The hash of a Deployment's pod template.
    pub revision: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    DaemonSet,
    Deployment,
    StatefulSet,
}

impl Pod {
    pub fn is_finished(&self) -> bool {
        matches!(&*self.phase, "Succeeded" | "Failed")
    }

    pub fn has_storage(&self) -> bool {
        self.volumes.iter().any(|volume| volume.source != PodSource::Other)
    }

    /// Whether the kubelet has yet to mount its volumes.
    pub fn awaits_volumes(&self) -> bool {
        self.wants_volumes() && self.startup == Startup::Creating
    }

    /// As the attach/detach controller judges it.
    pub fn wants_volumes(&self) -> bool {
        !self.is_finished() && !self.stopped
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodVolume {
    pub name: Text,
    pub source: PodSource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodSource {
    Claim {
        key: Text,
        owner: ClaimOwner,
    },
    /// An in-tree source in CSI's terms, or why it cannot be put in them.
    Inline(Result<Spec, Text>),
    /// A CSI driver's inline volume, which is never attached.
    Ephemeral(Text),
    /// Nothing that a CSI driver has a part in.
    Other,
}

/// Who must own a claim for a pod to use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimOwner {
    Anyone,
    /// As for an ephemeral volume.
    Pod,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DaemonSet {
    pub component: Option<Component>,
    pub constraints: Constraints,
}

//! The plugin's slim objects. A namespaced one goes by the key `namespace/name`, and times are seconds since 1970.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::NodeSelectorTerm;

use crate::model::{self, AccessModes, DiskKey, PublishContext, Spec, Text, disk, names};

/// What makes two PersistentVolumes, or one and an inline volume, the same disk.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disk {
    pub driver: Text,
    pub handle: Text,
}

impl Disk {
    pub fn of(spec: &Spec) -> Self {
        Self { driver: spec.profile.driver.clone(), handle: spec.handle.clone() }
    }

    /// From an entry of a Node's `volumesAttached` or `volumesInUse`, if that is a CSI volume.
    pub fn from_unique_name(name: &str) -> Option<Self> {
        let (driver, handle) = name.strip_prefix("kubernetes.io/csi/")?.split_once('^')?;
        Some(Self { driver: driver.into(), handle: handle.into() })
    }

    /// Also under another spelling of the handle, as in-tree volumes have.
    pub fn is(&self, other: &Self) -> bool {
        self.driver == other.driver && disk::is_same(&self.driver, &self.handle, &other.handle)
    }

    pub fn key(&self) -> DiskKey {
        DiskKey::of(&self.driver, &self.handle)
    }

    pub fn attachment_name(&self, node: &str) -> String {
        names::attachment(&self.handle, &self.driver, node)
    }
}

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
    Deployment,
    StatefulSet,
}

impl Pod {
    pub fn is_finished(&self) -> bool {
        matches!(&*self.phase, "Succeeded" | "Failed")
    }

    pub fn may_need_attachments(&self) -> bool {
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
    /// Nothing that a CSI attacher has a part in.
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
pub struct Claim {
    pub uid: Text,
    /// The UID of the owner that controls it.
    pub controller: Option<Text>,
    pub phase: Text,
    pub volume: Option<Text>,
    /// If it is being deleted, the finalizers that keep it.
    pub deleting: Option<Arc<[Text]>>,
}

impl Claim {
    pub fn bound_volume(&self) -> Option<&Text> {
        self.volume.as_ref().filter(|_| &*self.phase == "Bound")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    /// All that the sidecar knows of it.
    pub core: model::Volume,
    pub node_affinity: Option<Box<[NodeSelectorTerm]>>,
    /// Its source is CSI or one that migrates to CSI, whether or not it could be translated.
    pub is_csi: bool,
    pub claim: Option<ClaimRef>,
    /// The first of its access modes, which is all that the kubelet tells a driver.
    pub mount_mode: AccessModes,
}

impl Volume {
    pub fn disk(&self) -> Option<Disk> {
        self.core.spec.as_ref().ok().map(Disk::of)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimRef {
    pub key: Text,
    pub uid: Text,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    /// All that the sidecar knows of it.
    pub core: model::Attachment,
    pub created: i64,
    pub publish_context: PublishContext,
    /// Of the present operation, unless that has succeeded.
    pub error: Option<AttachmentError>,
}

impl Attachment {
    pub fn is_usable(&self) -> bool {
        self.core.attached && !self.core.meta.deleting
    }

    pub fn names(&self, volume: &str) -> bool {
        self.core.volume_name().is_some_and(|name| **name == *volume)
    }

    pub fn has_attacher_finalizer(&self) -> bool {
        self.core.meta.finalizers.contains(&names::finalizer(&self.core.attacher).into())
    }

    /// It is being deleted, and only someone else's finalizer keeps it.
    pub fn is_kept_by_others(&self) -> bool {
        self.core.meta.deleting && !self.has_attacher_finalizer()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttachmentError {
    pub time: i64,
    pub message: Text,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// The controller manager attaches its volumes, and not its kubelet.
    pub managed: bool,
    pub attached: BTreeSet<Disk>,
    pub in_use: BTreeSet<Disk>,
    pub created: i64,
    pub outage: Option<Outage>,
    pub out_of_service: bool,
    pub labels: BTreeMap<String, String>,
}

impl Node {
    pub fn uses(&self, disk: &Disk) -> bool {
        self.in_use.iter().any(|used| used.is(disk))
    }

    /// Its kubelet is gone, and someone has vouched that its machine is off. What it last reported is then void.
    pub fn is_shut_down(&self) -> bool {
        self.out_of_service && self.outage.is_some()
    }
}

/// A `Ready` condition that is not true.
#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    pub since: i64,
    /// The kubelet itself says so, as opposed to having gone silent.
    pub reported: bool,
}

impl Outage {
    pub fn state(&self) -> &'static str {
        if self.reported { "NotReady" } else { "unreachable" }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CsiNode(pub Vec<Registration>);

impl CsiNode {
    pub fn registration(&self, driver: &str) -> Option<&Registration> {
        self.0.iter().find(|entry| *entry.driver == *driver)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub driver: Text,
    pub node_id: Text,
    pub limit: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CsiDriver {
    pub attach_required: bool,
    pub group_policy: GroupPolicy,
    pub created: i64,
}

/// What holds for a driver that has no CSIDriver object.
impl Default for CsiDriver {
    fn default() -> Self {
        Self { attach_required: true, group_policy: GroupPolicy::ReadWriteOnceWithFsType, created: 0 }
    }
}

/// A CSIDriver's `fsGroupPolicy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPolicy {
    ReadWriteOnceWithFsType,
    File,
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub holder: Option<Text>,
    pub renewed: i64,
    pub duration: i64,
}

/// Only that it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Secret;

/// Only that it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Deployment;

/// Only that it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct StatefulSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The object's UID.
    pub about: Text,
    pub is_warning: bool,
    pub reason: Text,
    pub message: Text,
    /// When it last happened.
    pub time: i64,
    /// Orders the Events of one second.
    pub version: u64,
}

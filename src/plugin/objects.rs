//! The plugin's slim objects. A namespaced one goes by the key `namespace/name`, and times are seconds since 1970.

use std::collections::BTreeSet;

use super::mark::Mark;
use crate::model::{self, AccessModes, PublishContext, Spec, Text, names};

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
    pub volumes: Vec<PodVolume>,
}

impl Pod {
    pub fn is_finished(&self) -> bool {
        matches!(&*self.phase, "Succeeded" | "Failed")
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
    /// The pod must own the claim of an `ephemeral` volume.
    Claim { key: Text, ephemeral: bool },
    /// An in-tree source in CSI's terms, or why it cannot be put in them.
    Inline(Result<Spec, Text>),
    /// Nothing that a CSI attacher has a part in.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub uid: Text,
    /// The UID of the owner that controls it.
    pub controller: Option<Text>,
    pub phase: Text,
    pub volume: Option<Text>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: Text,
    pub deleting: bool,
    pub spec: Result<Spec, Text>,
    /// Its source is CSI or one that migrates to CSI, whether or not it could be translated.
    pub is_csi: bool,
    pub claim: Option<ClaimRef>,
    /// The first of its access modes, which is all that the kubelet tells a driver.
    pub mount_mode: AccessModes,
}

impl Volume {
    pub fn disk(&self) -> Option<Disk> {
        self.spec.as_ref().ok().map(Disk::of)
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
    /// The mark of `mount`, or why it cannot be read.
    pub mark: Option<Result<Mark, String>>,
}

impl Attachment {
    pub fn is_usable(&self) -> bool {
        self.core.attached && !self.core.meta.deleting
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
}

/// What holds for a driver that has no CSIDriver object.
impl Default for CsiDriver {
    fn default() -> Self {
        Self { attach_required: true, group_policy: GroupPolicy::ReadWriteOnceWithFsType }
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

//! The fields that we read from protobuf, by their number in Kubernetes' `generated.proto` and their name in JSON.
//!
//! A field that `slim.rs` reads must be here too, or a listed object lacks it.

use Type::{Bool, Inline, Int, List, Map, Message, Text, Time};

pub type Schema = &'static [(usize, &'static str, Type)];

pub enum Type {
    Bool,
    Int,
    Text,
    Time,
    /// From text to text.
    Map,
    List(&'static Type),
    Message(Schema),
    /// A message whose fields JSON puts among those of its parent.
    Inline(Schema),
}

pub const STATUS: Schema = &[(2, "raw", Inline(&[(3, "message", Text), (4, "reason", Text)]))];
pub const LIST_META: Schema = &[(2, "resourceVersion", Text), (3, "continue", Text)];

pub const VOLUME_ATTACHMENT: Schema = &[
    (1, "metadata", Message(OBJECT_META)),
    (2, "spec", Message(&[(1, "attacher", Text), (2, "source", Message(ATTACHMENT_SOURCE)), (3, "nodeName", Text)])),
    (3, "status", Message(&[(1, "attached", Bool), (3, "attachError", Message(&[]))])),
];
pub const PERSISTENT_VOLUME: Schema = &[(1, "metadata", Message(OBJECT_META)), (2, "spec", Message(VOLUME_SPEC))];
pub const CSI_NODE: Schema = &[
    (1, "metadata", Message(OBJECT_META)),
    (2, "spec", Message(&[(1, "drivers", List(&Message(&[(1, "name", Text), (2, "nodeID", Text)])))])),
];

const OBJECT_META: Schema = &[
    (1, "name", Text),
    (5, "uid", Text),
    (6, "resourceVersion", Text),
    (8, "creationTimestamp", Time),
    (9, "deletionTimestamp", Time),
    (11, "labels", Map),
    (12, "annotations", Map),
    (14, "finalizers", List(&Text)),
];
const ATTACHMENT_SOURCE: Schema = &[(1, "persistentVolumeName", Text), (2, "inlineVolumeSpec", Message(VOLUME_SPEC))];
const VOLUME_SPEC: Schema = &[
    (2, "persistentVolumeSource", Inline(VOLUME_SOURCE)),
    (3, "accessModes", List(&Text)),
    (4, "claimRef", Message(&[(2, "namespace", Text)])),
    (7, "mountOptions", List(&Text)),
    (8, "volumeMode", Text),
];
const VOLUME_SOURCE: Schema = &[
    (1, "gcePersistentDisk", Message(GCE_DISK)),
    (2, "awsElasticBlockStore", Message(AWS_DISK)),
    (8, "cinder", Message(PLAIN_DISK)),
    (13, "azureFile", Message(AZURE_FILE)),
    (14, "vsphereVolume", Message(&[(1, "volumePath", Text), (2, "fsType", Text), (3, "storagePolicyName", Text)])),
    (16, "azureDisk", Message(AZURE_DISK)),
    (18, "portworxVolume", Message(PLAIN_DISK)),
    (22, "csi", Message(CSI)),
];
const GCE_DISK: Schema = &[(1, "pdName", Text), (2, "fsType", Text), (3, "partition", Int), (4, "readOnly", Bool)];
const AWS_DISK: Schema = &[(1, "volumeID", Text), (2, "fsType", Text), (3, "partition", Int), (4, "readOnly", Bool)];
const PLAIN_DISK: Schema = &[(1, "volumeID", Text), (2, "fsType", Text), (3, "readOnly", Bool)];
const AZURE_FILE: Schema =
    &[(1, "secretName", Text), (2, "shareName", Text), (3, "readOnly", Bool), (4, "secretNamespace", Text)];
const AZURE_DISK: Schema =
    &[(2, "diskURI", Text), (3, "cachingMode", Text), (4, "fsType", Text), (5, "readOnly", Bool), (6, "kind", Text)];
const CSI: Schema = &[
    (1, "driver", Text),
    (2, "volumeHandle", Text),
    (3, "readOnly", Bool),
    (4, "fsType", Text),
    (5, "volumeAttributes", Map),
    (6, "controllerPublishSecretRef", Message(SECRET_REF)),
    (7, "nodeStageSecretRef", Message(SECRET_REF)),
    (8, "nodePublishSecretRef", Message(SECRET_REF)),
];
const SECRET_REF: Schema = &[(1, "name", Text), (2, "namespace", Text)];

//! The kinds that we watch, read straight into the model. A whole PersistentVolume would take kilobytes.

use std::{collections::BTreeMap, fmt::Debug};

use k8s_openapi::{
    Resource,
    api::{
        core::v1::{PersistentVolume, PersistentVolumeSpec},
        storage::v1::{CSINode, CSINodeSpec, VolumeAttachment, VolumeAttachmentSpec, VolumeAttachmentStatus},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    schema::{self, Schema},
    slim,
};
use crate::model::{Attachment, Volume};

pub trait Kind: Resource + Clone + Debug + Send + 'static {
    const SCHEMA: Schema;
    type Spec: DeserializeOwned + Default;
    type Model: Clone + Debug + Send;

    fn model(metadata: ObjectMeta, spec: Self::Spec, status: Status) -> Self::Model;
}

impl Kind for VolumeAttachment {
    const SCHEMA: Schema = schema::VOLUME_ATTACHMENT;
    type Spec = VolumeAttachmentSpec;
    type Model = Attachment;

    fn model(metadata: ObjectMeta, spec: Self::Spec, status: Status) -> Attachment {
        let status = VolumeAttachmentStatus {
            attached: status.attached == Some(true),
            attach_error: status.attach_error.map(|_| Default::default()),
            ..Default::default()
        };
        slim::attachment(Self { metadata, spec, status: Some(status) })
    }
}

impl Kind for PersistentVolume {
    const SCHEMA: Schema = schema::PERSISTENT_VOLUME;
    type Spec = PersistentVolumeSpec;
    type Model = Volume;

    fn model(metadata: ObjectMeta, spec: Self::Spec, _: Status) -> Volume {
        slim::volume(Self { metadata, spec: Some(spec), status: None })
    }
}

impl Kind for CSINode {
    const SCHEMA: Schema = schema::CSI_NODE;
    type Spec = CSINodeSpec;
    /// What matters of it depends on the driver, which serde cannot be told.
    type Model = Self;

    fn model(metadata: ObjectMeta, spec: Self::Spec, _: Status) -> Self {
        Self { metadata, spec, ..Self::default() }
    }
}

/// An object of the kind `K`, as kube's watcher handles it.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object<K::Spec>", bound = "")]
pub struct Slim<K: Kind> {
    /// Only the version, which the watcher resumes from.
    metadata: ObjectMeta,
    pub model: K::Model,
}

#[derive(Deserialize)]
struct Object<Spec> {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

/// Leaves out `managedFields`, which is most of an object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    attached: Option<bool>,
    attach_error: Option<IgnoredAny>,
}

impl<K: Kind> From<Object<K::Spec>> for Slim<K> {
    fn from(Object { metadata, spec, status }: Object<K::Spec>) -> Self {
        // A time out of range must not fail the list that it is in.
        let time = |text: String| Time(text.parse().unwrap_or_default());
        let version = ObjectMeta { resource_version: metadata.resource_version, ..ObjectMeta::default() };
        let metadata = ObjectMeta {
            name: metadata.name,
            uid: metadata.uid,
            creation_timestamp: metadata.creation_timestamp.map(time),
            deletion_timestamp: metadata.deletion_timestamp.map(time),
            labels: metadata.labels,
            annotations: metadata.annotations,
            finalizers: metadata.finalizers,
            ..version.clone()
        };
        Self { metadata: version, model: K::model(metadata, spec.unwrap_or_default(), status.unwrap_or_default()) }
    }
}

impl<K: Kind> Resource for Slim<K> {
    const API_VERSION: &str = K::API_VERSION;
    const GROUP: &str = K::GROUP;
    const KIND: &str = K::KIND;
    const VERSION: &str = K::VERSION;
    const URL_PATH_SEGMENT: &str = K::URL_PATH_SEGMENT;
    type Scope = K::Scope;
}

impl<K: Kind> k8s_openapi::Metadata for Slim<K> {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

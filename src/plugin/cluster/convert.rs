//! From Kubernetes' objects to the plugin's. Whatever the sidecar also reads goes through its conversions.

use std::fmt::Debug;

use k8s_openapi::{
    api::{coordination::v1 as coordination, core::v1 as core, storage::v1 as storage},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{Resource, core::PartialObjectMeta};
use serde::de::DeserializeOwned;

use super::client::ResourceScope;
use crate::{
    k8s::slim,
    model::{Sensitive, Text},
    plugin::{
        facts::Fact,
        mark::{self, Mark},
        objects::*,
    },
};

const MANAGED_ANNOTATION: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

pub trait Readable: Fact + PartialEq {
    type Object: Resource<DynamicType = (), Scope: ResourceScope> + Clone + Debug + DeserializeOwned + Send + 'static;

    /// A page is in memory whole, both as text and decoded.
    const PAGE_SIZE: u32 = 1000;

    /// The object and its key.
    fn convert(object: Self::Object) -> (Text, Self);
}

impl Readable for Pod {
    type Object = core::Pod;

    const PAGE_SIZE: u32 = 250;

    fn convert(core::Pod { metadata, spec, status, .. }: Self::Object) -> (Text, Self) {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let containers =
            [status.init_container_statuses, status.container_statuses, status.ephemeral_container_statuses];
        let mut states = containers.into_iter().flatten().flatten().map(|it| it.state.unwrap_or_default());
        let pod = Self {
            key: key(&metadata),
            uid: text(&metadata.uid),
            created: seconds(&metadata.creation_timestamp),
            node: non_empty(&spec.node_name),
            phase: text(&status.phase),
            stopped: metadata.deletion_timestamp.is_some()
                && states.all(|state| state.waiting.is_some() || state.terminated.is_some()),
            volumes: (spec.volumes.iter().flatten())
                .map(|volume| PodVolume { name: volume.name.as_str().into(), source: pod_source(&metadata, volume) })
                .collect(),
        };
        (pod.key.clone(), pod)
    }
}

fn pod_source(pod: &ObjectMeta, volume: &core::Volume) -> PodSource {
    let claim =
        |name: &str, ephemeral| PodSource::Claim { key: format!("{}/{name}", text(&pod.namespace)).into(), ephemeral };
    if let Some(source) = &volume.persistent_volume_claim {
        return claim(&source.claim_name, false);
    }
    if volume.ephemeral.is_some() {
        return claim(&format!("{}-{}", text(&pod.name), volume.name), true);
    }
    let metadata = ObjectMeta { name: Some(volume.name.clone()), ..ObjectMeta::default() };
    inline_spec(pod, volume).map_or(PodSource::Other, |spec| PodSource::Inline(slim::volume_spec(&metadata, &spec)))
}

/// The PersistentVolume that Kubernetes makes up for an inline in-tree source.
fn inline_spec(pod: &ObjectMeta, volume: &core::Volume) -> Option<core::PersistentVolumeSpec> {
    let mut spec = core::PersistentVolumeSpec {
        aws_elastic_block_store: volume.aws_elastic_block_store.clone(),
        azure_disk: volume.azure_disk.clone(),
        azure_file: volume.azure_file.clone().map(|file| core::AzureFilePersistentVolumeSource {
            read_only: file.read_only,
            secret_name: file.secret_name,
            secret_namespace: pod.namespace.clone(),
            share_name: file.share_name,
        }),
        cinder: volume.cinder.clone().map(|disk| core::CinderPersistentVolumeSource {
            fs_type: disk.fs_type,
            read_only: disk.read_only,
            secret_ref: None,
            volume_id: disk.volume_id,
        }),
        gce_persistent_disk: volume.gce_persistent_disk.clone(),
        portworx_volume: volume.portworx_volume.clone(),
        vsphere_volume: volume.vsphere_volume.clone(),
        ..Default::default()
    };
    if spec == Default::default() {
        return None;
    }
    let read_only = (spec.gce_persistent_disk.as_ref().and_then(|disk| disk.read_only))
        .or(spec.portworx_volume.as_ref().and_then(|disk| disk.read_only));
    let mode = match (&spec.azure_file, read_only) {
        (Some(_), _) => "ReadWriteMany",
        (None, Some(true)) => "ReadOnlyMany",
        (None, _) => "ReadWriteOnce",
    };
    spec.access_modes = Some(vec![mode.into()]);
    Some(spec)
}

impl Readable for Claim {
    type Object = core::PersistentVolumeClaim;

    fn convert(core::PersistentVolumeClaim { metadata, spec, status, .. }: Self::Object) -> (Text, Self) {
        let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let claim = Self {
            uid: text(&metadata.uid),
            controller: controller.map(|owner| owner.uid.as_str().into()),
            phase: text(&status.unwrap_or_default().phase),
            volume: non_empty(&spec.unwrap_or_default().volume_name),
        };
        (key(&metadata), claim)
    }
}

impl Readable for Volume {
    type Object = core::PersistentVolume;

    fn convert(object: Self::Object) -> (Text, Self) {
        let spec = object.spec.as_ref();
        let modes = spec.and_then(|spec| spec.access_modes.clone()).unwrap_or_default();
        let claim = spec.and_then(|spec| spec.claim_ref.as_ref()).map(|claim| ClaimRef {
            key: format!("{}/{}", text(&claim.namespace), text(&claim.name)).into(),
            uid: text(&claim.uid),
        });
        let has_csi_source = spec.is_some_and(|spec| spec.csi.is_some());
        let core = slim::volume(object);
        // A translation that changes the modes leaves only one.
        let translated = core.spec.as_ref().ok().map(|it| it.profile.access_modes);
        let changed = translated.filter(|translated| *translated != modes.iter().collect());
        let volume = Self {
            mount_mode: changed.unwrap_or_else(|| modes.iter().take(1).collect()),
            name: core.meta.name,
            deleting: core.meta.deleting,
            is_csi: has_csi_source || core.migrated_to.is_some(),
            spec: core.spec,
            claim,
        };
        (volume.name.clone(), volume)
    }
}

impl Readable for Attachment {
    type Object = storage::VolumeAttachment;

    fn convert(object: Self::Object) -> (Text, Self) {
        let (metadata, status) = (&object.metadata, object.status.clone().unwrap_or_default());
        let error = match metadata.deletion_timestamp {
            Some(_) => status.detach_error,
            None => status.attach_error.filter(|_| !status.attached),
        };
        let attachment = Self {
            created: seconds(&metadata.creation_timestamp),
            publish_context: Sensitive(status.attachment_metadata.unwrap_or_default()),
            error: error.map(|error| AttachmentError { time: seconds(&error.time), message: text(&error.message) }),
            mark: annotation(metadata, mark::ANNOTATION).map(|json| Mark::parse(json.as_bytes())),
            core: slim::attachment(object),
        };
        (attachment.core.meta.name.clone(), attachment)
    }
}

impl Readable for Node {
    type Object = core::Node;

    const PAGE_SIZE: u32 = 250;

    fn convert(core::Node { metadata, status, .. }: Self::Object) -> (Text, Self) {
        let status = status.unwrap_or_default();
        let node = Self {
            // The controller looks for the key alone.
            managed: annotation(&metadata, MANAGED_ANNOTATION).is_some(),
            attached: status
                .volumes_attached
                .iter()
                .flatten()
                .filter_map(|it| Disk::from_unique_name(&it.name))
                .collect(),
            in_use: status.volumes_in_use.iter().flatten().filter_map(|name| Disk::from_unique_name(name)).collect(),
        };
        (key(&metadata), node)
    }
}

impl Readable for CsiNode {
    type Object = storage::CSINode;

    fn convert(storage::CSINode { metadata, spec, .. }: Self::Object) -> (Text, Self) {
        let drivers = spec.drivers.into_iter().map(|driver| Registration {
            driver: driver.name.into(),
            node_id: driver.node_id.into(),
            limit: driver.allocatable.and_then(|allocatable| allocatable.count?.try_into().ok()),
        });
        (key(&metadata), Self(drivers.collect()))
    }
}

impl Readable for CsiDriver {
    type Object = storage::CSIDriver;

    fn convert(storage::CSIDriver { metadata, spec, .. }: Self::Object) -> (Text, Self) {
        let group_policy = match spec.fs_group_policy.as_deref() {
            Some("File") => GroupPolicy::File,
            Some("None") => GroupPolicy::None,
            _ => GroupPolicy::ReadWriteOnceWithFsType,
        };
        (key(&metadata), Self { attach_required: spec.attach_required.unwrap_or(true), group_policy })
    }
}

impl Readable for Lease {
    type Object = coordination::Lease;

    fn convert(coordination::Lease { metadata, spec, .. }: Self::Object) -> (Text, Self) {
        let spec = spec.unwrap_or_default();
        let lease = Self {
            holder: non_empty(&spec.holder_identity),
            renewed: spec.renew_time.map_or(0, |time| time.0.as_second()),
            duration: spec.lease_duration_seconds.unwrap_or_default().into(),
        };
        (key(&metadata), lease)
    }
}

/// Asks for the metadata alone, so that the values never leave the API server.
impl Readable for Secret {
    type Object = PartialObjectMeta<core::Secret>;

    fn convert(object: Self::Object) -> (Text, Self) {
        (key(&object.metadata), Self)
    }
}

fn key(metadata: &ObjectMeta) -> Text {
    match &metadata.namespace {
        Some(namespace) => format!("{namespace}/{}", text(&metadata.name)).into(),
        None => text(&metadata.name),
    }
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a String> {
    metadata.annotations.as_ref()?.get(key)
}

fn text(field: &Option<String>) -> Text {
    field.as_deref().unwrap_or_default().into()
}

fn non_empty(field: &Option<String>) -> Option<Text> {
    field.as_deref().filter(|text| !text.is_empty()).map(Text::from)
}

fn seconds(time: &Option<Time>) -> i64 {
    time.as_ref().map_or(0, |time| time.0.as_second())
}

//! From the wire to the plugin's objects. Whatever the sidecar also reads goes through its conversions.

use prost::Message;

use crate::{
    k8s::{
        convert,
        wire::{self, Resource, lookup, persistent_volume_source, plugin, resources, text},
    },
    model::{Sensitive, Text},
    plugin::{
        facts::Fact,
        mark::{self, Mark},
        objects::*,
    },
};

const MANAGED_ANNOTATION: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

mod kinds {
    use super::{plugin::*, resources};

    resources! {
        CsiDriver "/apis/storage.k8s.io/v1" "csidrivers",
        CsiNode "/apis/storage.k8s.io/v1" "csinodes",
        Lease "/apis/coordination.k8s.io/v1" "leases",
        Node "/api/v1" "nodes",
        PersistentVolume "/api/v1" "persistentvolumes",
        PersistentVolumeClaim "/api/v1" "persistentvolumeclaims",
        Pod "/api/v1" "pods",
        Secret "/api/v1" "secrets",
        VolumeAttachment "/apis/storage.k8s.io/v1" "volumeattachments",
    }
}

pub trait Readable: Fact {
    type Wire: Resource;

    /// The object and its key.
    fn convert(object: Self::Wire) -> (Text, Self);
}

impl Readable for Pod {
    type Wire = plugin::Pod;

    fn convert(object: Self::Wire) -> (Text, Self) {
        let (metadata, spec) = (object.metadata.unwrap_or_default(), object.spec.unwrap_or_default());
        let status = object.status.unwrap_or_default();
        let containers =
            [status.container_statuses, status.init_container_statuses, status.ephemeral_container_statuses];
        let mut states = containers.iter().flatten().map(|container| container.state.unwrap_or_default());
        let pod = Self {
            key: key(&metadata.namespace, &metadata.name),
            uid: text(&metadata.uid),
            created: seconds(metadata.creation_timestamp),
            node: convert::non_empty(&spec.node_name),
            phase: text(&status.phase),
            stopped: metadata.deletion_timestamp.is_some()
                && states.all(|state| state.waiting.or(state.terminated).is_some()),
            volumes: (spec.volumes.into_iter())
                .map(|volume| PodVolume { name: text(&volume.name), source: pod_source(&metadata, volume) })
                .collect(),
        };
        (pod.key.clone(), pod)
    }
}

/// An inline in-tree source is translated as the PersistentVolume that Kubernetes makes up for it.
fn pod_source(pod: &plugin::NamespacedMeta, volume: plugin::pod::Volume) -> PodSource {
    use persistent_volume_source::Kind as To;
    use plugin::pod::volume_source::Kind as From;

    let claim = |name: &[u8], ephemeral| PodSource::Claim { key: key(&pod.namespace, name), ephemeral };
    let shared_if = |read_only| if read_only { "ReadOnlyMany" } else { "ReadWriteOnce" };
    let (mode, kind) = match volume.source.and_then(|source| source.kind) {
        None => return PodSource::Other,
        Some(From::PersistentVolumeClaim(source)) => return claim(&source.claim_name, false),
        Some(From::Ephemeral(_)) => return claim(&[&pod.name[..], b"-", &volume.name].concat(), true),
        Some(From::GcePersistentDisk(disk)) => (shared_if(disk.read_only), To::GcePersistentDisk(disk)),
        Some(From::PortworxVolume(disk)) => (shared_if(disk.read_only), To::PortworxVolume(disk)),
        Some(From::AzureFile(file)) => {
            ("ReadWriteMany", To::AzureFile(wire::AzureFile { secret_namespace: Some(pod.namespace.clone()), ..file }))
        }
        Some(From::AwsElasticBlockStore(disk)) => ("ReadWriteOnce", To::AwsElasticBlockStore(disk)),
        Some(From::AzureDisk(disk)) => ("ReadWriteOnce", To::AzureDisk(disk)),
        Some(From::Cinder(disk)) => ("ReadWriteOnce", To::Cinder(disk)),
        Some(From::VsphereVolume(disk)) => ("ReadWriteOnce", To::VsphereVolume(disk)),
    };
    let source = Some(wire::PersistentVolumeSource { kind: Some(kind) });
    let spec = wire::PersistentVolumeSpec { source, access_modes: vec![mode.into()], ..Default::default() };
    PodSource::Inline(convert::volume_spec(&wire::ObjectMeta { name: volume.name, ..Default::default() }, &spec))
}

impl Readable for Claim {
    type Wire = plugin::PersistentVolumeClaim;

    fn convert(object: Self::Wire) -> (Text, Self) {
        let metadata = object.metadata.unwrap_or_default();
        let claim = Self {
            uid: text(&metadata.uid),
            controller: metadata.owner_references.iter().find(|owner| owner.controller).map(|owner| text(&owner.uid)),
            phase: text(&object.status.unwrap_or_default().phase),
            volume: convert::non_empty(&object.spec.unwrap_or_default().volume_name),
        };
        (key(&metadata.namespace, &metadata.name), claim)
    }
}

impl Readable for Volume {
    type Wire = plugin::PersistentVolume;

    fn convert(object: Self::Wire) -> (Text, Self) {
        let metadata = object.metadata.unwrap_or_default();
        let spec = wire::PersistentVolumeSpec::decode(object.spec.clone()).unwrap_or_default();
        let claim = plugin::persistent_volume::Binding::decode(object.spec).unwrap_or_default().claim_ref;
        let in_csi = convert::volume_spec(&metadata, &spec);
        // A translation that changes the modes leaves only one.
        let translated = in_csi.as_ref().ok().map(|it| it.profile.access_modes);
        let changed = translated.filter(|modes| *modes != spec.access_modes.iter().collect());
        let volume = Self {
            mount_mode: changed.unwrap_or_else(|| spec.access_modes.iter().take(1).collect()),
            name: text(&metadata.name),
            deleting: metadata.deletion_timestamp.is_some(),
            spec: in_csi,
            is_csi: spec.source.is_some_and(|source| source.kind.is_some()),
            claim: claim.map(|claim| ClaimRef { key: key(&claim.namespace, &claim.name), uid: text(&claim.uid) }),
        };
        (volume.name.clone(), volume)
    }
}

impl Readable for Attachment {
    type Wire = plugin::VolumeAttachment;

    fn convert(object: Self::Wire) -> (Text, Self) {
        let (metadata, status) = (object.metadata.unwrap_or_default(), object.status.unwrap_or_default());
        let error = match metadata.deletion_timestamp {
            Some(_) => status.detach_error,
            None => status.attach_error.filter(|_| !status.attached),
        };
        let context = status.attachment_metadata.iter();
        let attachment = Self {
            created: seconds(metadata.creation_timestamp),
            publish_context: Sensitive(
                context.map(|pair| (text(&pair.key).to_string(), text(&pair.value).to_string())).collect(),
            ),
            error: error.map(|error| AttachmentError { time: seconds(error.time), message: text(&error.message) }),
            mark: lookup(&metadata.annotations, mark::ANNOTATION).map(Mark::parse),
            core: convert::attachment(wire::VolumeAttachment {
                metadata: Some(metadata),
                spec: object.spec,
                status: Some(wire::volume_attachment::Status { attached: status.attached }),
            }),
        };
        (attachment.core.meta.name.clone(), attachment)
    }
}

impl Readable for Node {
    type Wire = plugin::Node;

    fn convert(object: Self::Wire) -> (Text, Self) {
        let (metadata, status) = (object.metadata.unwrap_or_default(), object.status.unwrap_or_default());
        let disk = |name: &[u8]| Disk::from_unique_name(&text(name));
        let node = Self {
            // The controller looks for the key alone.
            managed: lookup(&metadata.annotations, MANAGED_ANNOTATION).is_some(),
            attached: status.volumes_attached.iter().filter_map(|volume| disk(&volume.name)).collect(),
            in_use: status.volumes_in_use.iter().filter_map(|name| disk(name)).collect(),
        };
        (text(&metadata.name), node)
    }
}

impl Readable for CsiNode {
    type Wire = plugin::CsiNode;

    fn convert(object: Self::Wire) -> (Text, Self) {
        let drivers = object.spec.unwrap_or_default().drivers.into_iter().map(|driver| Registration {
            driver: text(&driver.name),
            node_id: text(&driver.node_id),
            limit: driver.allocatable.and_then(|allocatable| allocatable.count?.try_into().ok()),
        });
        (text(&object.metadata.unwrap_or_default().name), Self(drivers.collect()))
    }
}

impl Readable for CsiDriver {
    type Wire = plugin::CsiDriver;

    fn convert(object: Self::Wire) -> (Text, Self) {
        let spec = object.spec.unwrap_or_default();
        let group_policy = match &*spec.fs_group_policy {
            b"File" => GroupPolicy::File,
            b"None" => GroupPolicy::None,
            _ => GroupPolicy::ReadWriteOnceWithFsType,
        };
        let driver = Self { attach_required: spec.attach_required.unwrap_or(true), group_policy };
        (text(&object.metadata.unwrap_or_default().name), driver)
    }
}

impl Readable for Lease {
    type Wire = plugin::Lease;

    fn convert(object: Self::Wire) -> (Text, Self) {
        let (metadata, spec) = (object.metadata.unwrap_or_default(), object.spec.unwrap_or_default());
        let lease = Self {
            holder: convert::non_empty(&spec.holder_identity),
            renewed: seconds(spec.renew_time),
            duration: spec.lease_duration_seconds.into(),
        };
        (key(&metadata.namespace, &metadata.name), lease)
    }
}

impl Readable for Secret {
    type Wire = plugin::Secret;

    fn convert(object: Self::Wire) -> (Text, Self) {
        let metadata = object.metadata.unwrap_or_default();
        (key(&metadata.namespace, &metadata.name), Self)
    }
}

fn key(namespace: &[u8], name: &[u8]) -> Text {
    text(&[namespace, name].join(&b'/'))
}

fn seconds(time: Option<wire::Time>) -> i64 {
    time.unwrap_or_default().seconds
}

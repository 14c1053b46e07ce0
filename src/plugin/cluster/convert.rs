//! From Kubernetes' objects to the plugin's. Whatever the sidecar also reads goes through its conversions.

use k8s_openapi::api::{apps::v1 as apps, coordination::v1 as coordination, core::v1 as core, storage::v1 as storage};
use kube::core::PartialObjectMeta;

use super::readable::{Readable, annotation, key, non_empty, seconds, text};
use crate::{
    k8s::slim,
    model::{Sensitive, Text},
    plugin::objects::*,
};

const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
const MANAGED_ANNOTATION: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

impl Readable for Claim {
    type Object = core::PersistentVolumeClaim;

    fn convert(core::PersistentVolumeClaim { metadata, spec, status, .. }: Self::Object) -> (Text, Self) {
        let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let claim = Self {
            uid: text(&metadata.uid),
            controller: controller.map(|owner| owner.uid.as_str().into()),
            phase: text(&status.unwrap_or_default().phase),
            volume: non_empty(&spec.unwrap_or_default().volume_name),
            deleting: metadata.deletion_timestamp.is_some().then(|| slim::meta(&metadata).finalizers),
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
        let affinity = spec.and_then(|spec| spec.node_affinity.clone()?.required);
        let node_affinity = affinity.map(|selector| selector.node_selector_terms.into());
        let core = slim::volume(object);
        // A translation that changes the modes leaves only one.
        let translated = core.spec.as_ref().ok().map(|it| it.profile.access_modes);
        let changed = translated.filter(|translated| *translated != modes.iter().collect());
        let volume = Self {
            mount_mode: changed.unwrap_or_else(|| modes.iter().take(1).collect()),
            is_csi: has_csi_source || core.migrated_to.is_some(),
            core,
            node_affinity,
            claim,
        };
        (volume.core.meta.name.clone(), volume)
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
            core: slim::attachment(object),
        };
        (attachment.core.meta.name.clone(), attachment)
    }
}

impl Readable for Node {
    type Object = core::Node;

    const PAGE_SIZE: u32 = 250;

    fn convert(core::Node { metadata, spec, status, .. }: Self::Object) -> (Text, Self) {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        let node = Self {
            outage: (ready.filter(|it| it.status != "True"))
                .map(|it| Outage { since: seconds(&it.last_transition_time), reported: it.status == "False" }),
            created: seconds(&metadata.creation_timestamp),
            out_of_service: spec.taints.iter().flatten().any(|taint| taint.key == OUT_OF_SERVICE_TAINT),
            labels: metadata.labels.clone().unwrap_or_default(),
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
        let created = seconds(&metadata.creation_timestamp);
        (key(&metadata), Self { attach_required: spec.attach_required.unwrap_or(true), group_policy, created })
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

impl Readable for Event {
    type Object = core::Event;

    fn convert(event: Self::Object) -> (Text, Self) {
        let precise = event.series.and_then(|series| series.last_observed_time).or(event.event_time);
        let time = precise.map(|time| time.0.as_second()).max(event.last_timestamp.map(|time| time.0.as_second()));
        let slim = Self {
            about: text(&event.involved_object.uid),
            is_warning: event.type_.as_deref() == Some("Warning"),
            reason: text(&event.reason),
            message: text(&event.message),
            time: time.unwrap_or(seconds(&event.metadata.creation_timestamp)),
            version: slim::meta(&event.metadata).version,
        };
        (key(&event.metadata), slim)
    }
}

/// These ask for the metadata alone, so a Secret's data stays on the API server.
macro_rules! only_existence {
    ($($slim:ident: $object:ty,)*) => {$(
        impl Readable for $slim {
            type Object = PartialObjectMeta<$object>;

            fn convert(object: Self::Object) -> (Text, Self) {
                (key(&object.metadata), Self)
            }
        }
    )*};
}

only_existence! {
    Deployment: apps::Deployment,
    Secret: core::Secret,
    StatefulSet: apps::StatefulSet,
}

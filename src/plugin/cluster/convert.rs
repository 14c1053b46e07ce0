//! From Kubernetes' objects to the plugin's. Whatever the sidecar also reads goes through its conversions.

use k8s_openapi::api::{apps::v1 as apps, coordination::v1 as coordination, core::v1 as core, storage::v1 as storage};
use kube::core::PartialObjectMeta;

use super::readable::{Readable, annotation, key, non_empty, seconds, text};
use crate::{
    k8s::slim,
    model::{Sensitive, Text},
    plugin::objects::*,
};

const MANAGED_ANNOTATION: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
const MIGRATED_ANNOTATION: &str = "storage.alpha.kubernetes.io/migrated-plugins";
/// With these, autoscalers mark a node that they drain.
const DRAIN_TAINTS: [&str; 4] =
    [Taint::CORDON, "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"];
const OUTAGE_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

impl Readable for Attachment {
    type Object = storage::VolumeAttachment;

    fn convert(object: Self::Object) -> (Text, Self) {
        let (metadata, status) = (&object.metadata, object.status.clone().unwrap_or_default());
        let error = match metadata.deletion_timestamp {
            Some(_) => status.detach_error,
            None => status.attach_error.filter(|_| !status.attached),
        };
        let created = seconds(&metadata.creation_timestamp);
        let attachment = Self {
            created,
            written: metadata.managed_fields.iter().flatten().map(|it| seconds(&it.time)).fold(created, i64::max),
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
        let taints = taints(&spec);
        let node = Self {
            outage: (ready.filter(|it| it.status != "True"))
                .map(|it| Outage { since: seconds(&it.last_transition_time), reported: it.status == "False" }),
            created: seconds(&metadata.creation_timestamp),
            out_of_service: taints.iter().any(|taint| taint.key == OUT_OF_SERVICE_TAINT),
            draining: metadata.deletion_timestamp.is_some() || taints.iter().any(|it| DRAIN_TAINTS.contains(&&*it.key)),
            taints,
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

fn taints(spec: &core::NodeSpec) -> Vec<Taint> {
    let all = spec.taints.iter().flatten();
    let binding = all.filter(|it| it.effect != "PreferNoSchedule" && !OUTAGE_TAINTS.contains(&&*it.key));
    let mut taints: Vec<_> = binding
        .map(|it| Taint { key: it.key.as_str().into(), value: text(&it.value), effect: it.effect.as_str().into() })
        .collect();
    // The scheduler goes by the field, and the taint follows later.
    if spec.unschedulable == Some(true) && !taints.iter().any(|it| it.key == Taint::CORDON) {
        taints.push(Taint { key: Taint::CORDON.into(), value: Text::default(), effect: "NoSchedule".into() });
    }
    taints
}

impl Readable for CsiNode {
    type Object = storage::CSINode;

    fn convert(storage::CSINode { metadata, spec, .. }: Self::Object) -> (Text, Self) {
        let drivers = spec.drivers.into_iter().map(|driver| Registration {
            driver: driver.name.into(),
            node_id: driver.node_id.into(),
            limit: driver.allocatable.and_then(|allocatable| allocatable.count?.try_into().ok()),
        });
        let migrated = annotation(&metadata, MIGRATED_ANNOTATION).into_iter().flat_map(|list| list.split(','));
        (key(&metadata), Self { drivers: drivers.collect(), migrated: migrated.map(Text::from).collect() })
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

//! From Kubernetes' claims, PersistentVolumes and StorageClasses to the plugin's.

use k8s_openapi::{
    api::{core::v1 as core, storage::v1 as storage},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::readable::{Readable, annotation, key, non_empty, text};
use crate::{
    k8s::slim,
    model::{Text, in_tree},
    plugin::objects::*,
};

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const REGION_LABELS: [&str; 2] = ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];

impl Readable for Claim {
    type Object = core::PersistentVolumeClaim;

    fn convert(core::PersistentVolumeClaim { metadata, spec, status, .. }: Self::Object) -> (Text, Self) {
        let spec = spec.unwrap_or_default();
        let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let claim = Self {
            uid: text(&metadata.uid),
            controller: controller.map(|owner| owner.uid.as_str().into()),
            phase: text(&status.unwrap_or_default().phase),
            volume: non_empty(&spec.volume_name),
            terms: terms(&metadata, &spec.storage_class_name, &spec.access_modes, &spec.volume_mode),
            selected_node: annotation(&metadata, "volume.kubernetes.io/selected-node").map(|it| it.as_str().into()),
            deleting: metadata.deletion_timestamp.is_some().then(|| slim::meta(&metadata).finalizers),
        };
        (key(&metadata), claim)
    }
}

impl Readable for Volume {
    type Object = core::PersistentVolume;

    fn convert(mut object: Self::Object) -> (Text, Self) {
        let status = object.status.take().unwrap_or_default();
        let zone_label = ZONE_LABELS.iter().find_map(|key| object.metadata.labels.as_ref()?.get(*key)).cloned();
        let spec = object.spec.get_or_insert_default();
        let terms = terms(&object.metadata, &spec.storage_class_name, &spec.access_modes, &spec.volume_mode);
        let first_mode = spec.access_modes.iter().flatten().take(1).collect();
        let claim = spec.claim_ref.as_ref().map(|claim| ClaimRef {
            key: format!("{}/{}", text(&claim.namespace), text(&claim.name)).into(),
            uid: text(&claim.uid),
        });
        let affinity = spec.node_affinity.take().and_then(|it| Some(Affinity(it.required?.node_selector_terms)));
        let (has_csi_source, goes_with_claim) =
            (spec.csi.is_some(), spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"));

        let core = slim::volume(object);
        let profile = core.spec.as_ref().ok().map(|spec| &spec.profile);
        let keys = profile.filter(|_| !has_csi_source).and_then(|it| in_tree::topology_keys(&it.driver));
        let volume = Self {
            // A translation that changes the modes leaves only one.
            mount_mode: profile.map(|it| it.access_modes).filter(|modes| *modes != terms.modes).unwrap_or(first_mode),
            is_csi: has_csi_source || core.migrated_to.is_some(),
            migrated_affinity: keys.and_then(|keys| migrated(affinity.as_ref(), zone_label.as_deref(), keys)),
            phase: text(&status.phase),
            failure: non_empty(&status.message),
            core,
            affinity,
            terms,
            goes_with_claim,
            claim,
        };
        (volume.core.meta.name.clone(), volume)
    }
}

fn terms(
    metadata: &ObjectMeta,
    class: &Option<String>,
    modes: &Option<Vec<String>>,
    volume_mode: &Option<String>,
) -> Terms {
    let annotated = annotation(metadata, "volume.beta.kubernetes.io/storage-class").cloned();
    Terms {
        class: non_empty(&annotated).or(non_empty(class)),
        modes: modes.iter().flatten().collect(),
        block: volume_mode.as_deref() == Some("Block"),
    }
}

/// Kubernetes gives a migrated volume's affinity the driver's own keys, and takes a zone that it lacks from the label.
fn migrated(affinity: Option<&Affinity>, zone_label: Option<&str>, [zone, region]: [&str; 2]) -> Option<Affinity> {
    let mut terms = affinity.map_or_else(|| vec![Default::default()], |it| it.0.clone());
    let mut has_zone = false;
    for requirement in terms.iter_mut().flat_map(|term| term.match_expressions.iter_mut().flatten()) {
        if ZONE_LABELS.contains(&&*requirement.key) {
            (requirement.key, has_zone) = (zone.into(), true);
        } else if REGION_LABELS.contains(&&*requirement.key) {
            requirement.key = region.into();
        }
    }
    let Some(label) = zone_label.filter(|_| !has_zone) else { return affinity.map(|_| Affinity(terms)) };
    let values = Some(label.split("__").map(String::from).collect());
    let requirement = core::NodeSelectorRequirement { key: zone.into(), operator: "In".into(), values };
    terms.iter_mut().for_each(|term| term.match_expressions.get_or_insert_default().push(requirement.clone()));
    Some(Affinity(terms))
}

impl Readable for StorageClass {
    type Object = storage::StorageClass;

    fn convert(class: Self::Object) -> (Text, Self) {
        let provisioner =
            (class.provisioner != "kubernetes.io/no-provisioner").then(|| class.provisioner.as_str().into());
        let waits_for_pod = class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer");
        (key(&class.metadata), Self { provisioner, waits_for_pod })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_migrated_volume_is_pinned_by_its_drivers_keys() {
        let pinned = |labels, key: Option<&str>| {
            let terms = key.map(|key| json!([{"matchExpressions": [{"key": key, "operator": "In", "values": ["a"]}]}]));
            let affinity = terms.map(|terms| json!({"required": {"nodeSelectorTerms": terms}}));
            let spec = json!({"awsElasticBlockStore": {"volumeID": "vol-1"}, "nodeAffinity": affinity});
            let object = serde_json::from_value(json!({"metadata": {"labels": labels}, "spec": spec})).unwrap();
            Volume::convert(object).1.migrated_affinity.map(|it| it.to_string()).unwrap_or_default()
        };
        assert_eq!(pinned(json!({}), None), "");
        assert_eq!(pinned(json!({}), Some(ZONE_LABELS[1])), "topology.ebs.csi.aws.com/zone=a");
        assert_eq!(pinned(json!({}), Some(REGION_LABELS[1])), "topology.kubernetes.io/region=a");
        assert_eq!(pinned(json!({ZONE_LABELS[0]: "b__c"}), None), "topology.ebs.csi.aws.com/zone In [b, c]");
    }
}

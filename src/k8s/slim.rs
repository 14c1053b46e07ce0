//! From Kubernetes' objects to the model. No object fails to convert: what is wrong with it becomes part of the result.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::{
        core::v1::{CSIPersistentVolumeSource, PersistentVolume, PersistentVolumeSpec, SecretReference},
        storage::v1::{CSINode, VolumeAttachment},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::model::{
    Attachment, Mark, Meta, Node, OrphanNotes, Profile, Record, SecretRef, Sensitive, Source, Spec, Text, Volume,
    fingerprint,
    in_tree::InTree,
    names::{
        MARK_ANNOTATION, MIGRATED_TO_ANNOTATION, NODE_ID_ANNOTATION, ORPHANS_ANNOTATION, RECORD_ANNOTATION,
        RETRY_ANNOTATION,
    },
};

pub fn attachment(VolumeAttachment { metadata, spec, status }: VolumeAttachment) -> Attachment {
    let source = match (spec.source.persistent_volume_name, &spec.source.inline_volume_spec) {
        (Some(name), None) => Source::Volume(name.into()),
        (None, Some(inline)) => volume_spec(&ObjectMeta::default(), inline).map_or(Source::Unknown, Source::Inline),
        _ => Source::Unknown,
    };
    let requested_at = metadata.deletion_timestamp.as_ref().or(metadata.creation_timestamp.as_ref());
    let (meta, status) = (meta(&metadata), status.unwrap_or_default());
    let annotation = |key| lookup(&metadata.annotations, key);
    let record =
        annotation(RECORD_ANNOTATION).and_then(|json| Record::read(json.as_bytes(), &meta.uid, &spec.attacher));
    let annotations = metadata.annotations.iter().flatten();
    let by_others = annotations.filter(|(key, _)| ![NODE_ID_ANNOTATION, RECORD_ANNOTATION].contains(&key.as_str()));
    Attachment {
        meta,
        attacher: spec.attacher.into(),
        node: spec.node_name.into(),
        source,
        attached: status.attached,
        has_attach_error: status.attach_error.is_some(),
        requested_at: requested_at.map_or(0, |time| time.0.as_second()),
        node_id: annotation(NODE_ID_ANNOTATION).and_then(non_empty),
        record: record.map(Box::new),
        mark: annotation(MARK_ANNOTATION).map(|json| Box::new(Mark::parse(json.as_bytes()))),
        retry: fingerprint(&annotation(RETRY_ANNOTATION)),
        others_metadata: fingerprint(&(&metadata.labels, Vec::from_iter(by_others))),
    }
}

pub fn volume(PersistentVolume { metadata, spec, .. }: PersistentVolume) -> Volume {
    let spec = spec.unwrap_or_default();
    let annotation = |key| lookup(&metadata.annotations, key);
    let migrated_to = in_tree(&metadata, &spec).map(|_| annotation(MIGRATED_TO_ANNOTATION).unwrap_or_default().into());
    let spec = volume_spec(&metadata, &spec);
    let notes = annotation(ORPHANS_ANNOTATION).map(|json| OrphanNotes::read(json.as_bytes(), spec.as_ref().ok()));
    Volume { meta: meta(&metadata), spec, migrated_to, notes: notes.map(Box::new) }
}

pub fn node(CSINode { metadata, spec, .. }: CSINode, driver: &str) -> Node {
    let entry = spec.drivers.iter().find(|entry| entry.name == driver);
    Node { meta: meta(&metadata), id: entry.and_then(|entry| non_empty(&entry.node_id)) }
}

pub fn meta(metadata: &ObjectMeta) -> Meta {
    Meta {
        name: text(&metadata.name),
        uid: metadata.uid.as_deref().unwrap_or_default().into(),
        version: metadata.resource_version.as_ref().and_then(|digits| digits.parse().ok()).unwrap_or_default(),
        deleting: metadata.deletion_timestamp.is_some(),
        finalizers: texts(&metadata.finalizers),
    }
}

/// The volume in CSI's terms, or why it cannot be put in them.
pub fn volume_spec(metadata: &ObjectMeta, spec: &PersistentVolumeSpec) -> Result<Spec, Text> {
    let profile = |fs_type, read_only: Option<bool>| Profile {
        access_modes: spec.access_modes.iter().flatten().collect(),
        block: spec.volume_mode.as_deref() == Some("Block"),
        mount_options: Sensitive(texts(&spec.mount_options)),
        fs_type: text(fs_type),
        read_only: read_only.unwrap_or_default(),
        ..Profile::default()
    };
    if let Some(csi) = &spec.csi {
        return Ok(csi_spec(csi, profile(&csi.fs_type, csi.read_only)));
    }
    let (source, fs_type, read_only) =
        in_tree(metadata, spec).ok_or("its source is neither CSI nor one that migrates to CSI")?;
    Ok(source.translate(profile(fs_type, read_only))?)
}

fn csi_spec(csi: &CSIPersistentVolumeSource, profile: Profile) -> Spec {
    let secret = |secret: &Option<SecretReference>| {
        let SecretReference { namespace, name } = secret.as_ref()?;
        Some(Arc::new(SecretRef { namespace: text(namespace), name: text(name) }))
    };
    let attributes = csi.volume_attributes.iter().flatten();
    let profile = Profile {
        driver: csi.driver.as_str().into(),
        attributes: attributes.map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect(),
        publish_secret: secret(&csi.controller_publish_secret_ref),
        node_stage_secret: secret(&csi.node_stage_secret_ref),
        node_publish_secret: secret(&csi.node_publish_secret_ref),
        ..profile
    };
    Spec { handle: csi.volume_handle.as_str().into(), profile: Arc::new(profile) }
}

/// The source, if it is one that migrates to CSI, with the `fsType` and `readOnly` that carry over.
fn in_tree<'a>(
    metadata: &ObjectMeta,
    spec: &'a PersistentVolumeSpec,
) -> Option<(InTree, &'a Option<String>, Option<bool>)> {
    let annotation = |key| lookup(&metadata.annotations, key).map(Text::from);
    Some(if let Some(disk) = &spec.aws_elastic_block_store {
        let source = InTree::AwsEbs { id: disk.volume_id.as_str().into(), partition: disk.partition.unwrap_or(0) };
        (source, &disk.fs_type, disk.read_only)
    } else if let Some(disk) = &spec.gce_persistent_disk {
        let zones = ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"]
            .into_iter()
            .find_map(|key| lookup(&metadata.labels, key).and_then(non_empty))
            .unwrap_or_default();
        let source =
            InTree::GcePd { name: disk.pd_name.as_str().into(), partition: disk.partition.unwrap_or(0), zones };
        (source, &disk.fs_type, disk.read_only)
    } else if let Some(disk) = &spec.azure_disk {
        let [kind, caching_mode, fs_type] =
            [&disk.kind, &disk.caching_mode, &disk.fs_type].map(|field| field.as_deref().map(Text::from));
        let source = InTree::AzureDisk { uri: disk.disk_uri.as_str().into(), kind, caching_mode, fs_type };
        (source, &disk.fs_type, disk.read_only)
    } else if let Some(file) = &spec.azure_file {
        let namespace = file.secret_namespace.clone().or_else(|| spec.claim_ref.as_ref()?.namespace.clone());
        let source = InTree::AzureFile {
            resource_group: annotation("kubernetes.io/azure-file-resource-group").unwrap_or_default(),
            share: file.share_name.as_str().into(),
            volume_name: text(&metadata.name),
            secret: SecretRef { namespace: text(&namespace), name: file.secret_name.as_str().into() },
        };
        (source, &None, file.read_only)
    } else if let Some(disk) = &spec.cinder {
        (InTree::Cinder { id: disk.volume_id.as_str().into() }, &disk.fs_type, disk.read_only)
    } else if let Some(disk) = &spec.vsphere_volume {
        let source =
            InTree::Vsphere { path: disk.volume_path.as_str().into(), policy: text(&disk.storage_policy_name) };
        (source, &disk.fs_type, None)
    } else {
        let disk = spec.portworx_volume.as_ref()?;
        let secret = annotation("openstorage.io/auth-secret-namespace")
            .zip(annotation("openstorage.io/auth-secret-name"))
            .map(|(namespace, name)| SecretRef { namespace, name });
        (InTree::Portworx { id: disk.volume_id.as_str().into(), secret }, &disk.fs_type, disk.read_only)
    })
}

fn lookup<'a>(map: &'a Option<BTreeMap<String, String>>, key: &str) -> Option<&'a str> {
    map.as_ref()?.get(key).map(String::as_str)
}

fn text(field: &Option<String>) -> Text {
    field.as_deref().unwrap_or_default().into()
}

fn texts<C: FromIterator<Text>>(field: &Option<Vec<String>>) -> C {
    field.iter().flatten().map(|item| item.as_str().into()).collect()
}

fn non_empty(text: &str) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}

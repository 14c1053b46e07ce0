//! From the wire to the model. No object fails to convert: what is wrong with it becomes part of the result.

use std::sync::Arc;

use super::wire::{self, ObjectMeta, lookup, persistent_volume_source::Kind, text};
use crate::model::{
    Attachment, Meta, Node, Profile, Record, SecretRef, Sensitive, Source, Spec, Text, Volume,
    in_tree::InTree,
    names::{MIGRATED_TO_ANNOTATION, NODE_ID_ANNOTATION, RECORD_ANNOTATION},
};

pub fn attachment(object: wire::VolumeAttachment) -> Attachment {
    let (metadata, spec) = (object.metadata.unwrap_or_default(), object.spec.unwrap_or_default());
    let source = spec.source.unwrap_or_default();
    let source = match (source.persistent_volume_name, source.inline_volume_spec) {
        (Some(name), None) => Source::Volume(text(&name)),
        (None, Some(inline)) => volume_spec(&ObjectMeta::default(), &inline).map_or(Source::Unknown, Source::Inline),
        _ => Source::Unknown,
    };
    Attachment {
        meta: meta(&metadata),
        attacher: text(&spec.attacher),
        node: text(&spec.node_name),
        source,
        attached: object.status.is_some_and(|status| status.attached),
        requested_at: metadata.deletion_timestamp.or(metadata.creation_timestamp).unwrap_or_default().seconds,
        node_id: lookup(&metadata.annotations, NODE_ID_ANNOTATION).and_then(non_empty),
        record: lookup(&metadata.annotations, RECORD_ANNOTATION).map(|json| Box::new(Record::parse(json))),
    }
}

pub fn volume(object: wire::PersistentVolume) -> Volume {
    let (metadata, spec) = (object.metadata.unwrap_or_default(), object.spec.unwrap_or_default());
    let in_tree = kind(&spec).is_some_and(|kind| !matches!(kind, Kind::Csi(_)));
    Volume {
        meta: meta(&metadata),
        spec: volume_spec(&metadata, &spec),
        migrated_to: in_tree.then(|| text(lookup(&metadata.annotations, MIGRATED_TO_ANNOTATION).unwrap_or_default())),
    }
}

pub fn node(object: wire::CsiNode, driver: &str) -> Node {
    let drivers = object.spec.unwrap_or_default().drivers;
    let id = drivers.iter().find(|entry| entry.name == driver).and_then(|entry| non_empty(&entry.node_id));
    Node { meta: meta(&object.metadata.unwrap_or_default()), id }
}

fn meta(metadata: &ObjectMeta) -> Meta {
    Meta {
        name: text(&metadata.name),
        uid: text(&metadata.uid),
        version: wire::version(&metadata.resource_version),
        deleting: metadata.deletion_timestamp.is_some(),
        finalizers: metadata.finalizers.iter().map(|finalizer| text(finalizer)).collect(),
    }
}

fn kind(spec: &wire::PersistentVolumeSpec) -> Option<&Kind> {
    spec.source.as_ref()?.kind.as_ref()
}

pub fn volume_spec(metadata: &ObjectMeta, spec: &wire::PersistentVolumeSpec) -> Result<Spec, Text> {
    let profile = |fs_type: &[u8], read_only| Profile {
        access_modes: spec.access_modes.iter().collect(),
        block: spec.volume_mode == "Block",
        mount_options: Sensitive(spec.mount_options.iter().map(|option| text(option)).collect()),
        fs_type: text(fs_type),
        read_only,
        ..Profile::default()
    };
    let annotation = |key| lookup(&metadata.annotations, key).map(text);
    let (source, profile) = match kind(spec).ok_or("its source is neither CSI nor one that migrates to CSI")? {
        Kind::Csi(csi) => return Ok(csi_spec(csi, profile(&csi.fs_type, csi.read_only))),
        Kind::AwsElasticBlockStore(disk) => {
            (InTree::AwsEbs { id: text(&disk.id), partition: disk.partition }, profile(&disk.fs_type, disk.read_only))
        }
        Kind::GcePersistentDisk(disk) => {
            let zones = ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"]
                .into_iter()
                .find_map(|key| lookup(&metadata.labels, key).and_then(non_empty))
                .unwrap_or_default();
            let source = InTree::GcePd { name: text(&disk.id), partition: disk.partition, zones };
            (source, profile(&disk.fs_type, disk.read_only))
        }
        Kind::AzureDisk(disk) => {
            let [kind, caching_mode, fs_type] =
                [&disk.kind, &disk.caching_mode, &disk.fs_type].map(|field| field.as_deref().map(text));
            let source = InTree::AzureDisk { uri: text(&disk.disk_uri), kind, caching_mode, fs_type };
            (source, profile(disk.fs_type.as_deref().unwrap_or_default(), disk.read_only))
        }
        Kind::AzureFile(file) => {
            let namespace = file.secret_namespace.as_deref().or(spec.claim_ref.as_ref().map(|claim| &*claim.namespace));
            let source = InTree::AzureFile {
                resource_group: annotation("kubernetes.io/azure-file-resource-group").unwrap_or_default(),
                share: text(&file.share_name),
                volume_name: text(&metadata.name),
                secret: SecretRef { namespace: text(namespace.unwrap_or_default()), name: text(&file.secret_name) },
            };
            (source, profile(b"", file.read_only))
        }
        Kind::Cinder(disk) => (InTree::Cinder { id: text(&disk.id) }, profile(&disk.fs_type, disk.read_only)),
        Kind::VsphereVolume(disk) => {
            let source = InTree::Vsphere { path: text(&disk.volume_path), policy: text(&disk.storage_policy_name) };
            (source, profile(&disk.fs_type, false))
        }
        Kind::PortworxVolume(disk) => {
            let secret = annotation("openstorage.io/auth-secret-namespace")
                .zip(annotation("openstorage.io/auth-secret-name"))
                .map(|(namespace, name)| SecretRef { namespace, name });
            (InTree::Portworx { id: text(&disk.id), secret }, profile(&disk.fs_type, disk.read_only))
        }
    };
    Ok(source.translate(profile)?)
}

fn csi_spec(csi: &wire::CsiSource, profile: Profile) -> Spec {
    let secret = |secret: &Option<wire::SecretReference>| {
        secret
            .as_ref()
            .map(|secret| Arc::new(SecretRef { namespace: text(&secret.namespace), name: text(&secret.name) }))
    };
    let profile = Profile {
        driver: text(&csi.driver),
        attributes: csi.volume_attributes.iter().map(|pair| (text(&pair.key), text(&pair.value))).collect(),
        publish_secret: secret(&csi.controller_publish_secret_ref),
        node_stage_secret: secret(&csi.node_stage_secret_ref),
        node_publish_secret: secret(&csi.node_publish_secret_ref),
        ..profile
    };
    Spec { handle: text(&csi.volume_handle), profile: Arc::new(profile) }
}

pub fn non_empty(bytes: &[u8]) -> Option<Text> {
    (!bytes.is_empty()).then(|| text(bytes))
}

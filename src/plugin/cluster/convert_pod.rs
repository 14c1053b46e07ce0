//! From Kubernetes' Pod to the plugin's.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use super::readable::{Readable, key, non_empty, seconds, text};
use crate::{k8s::slim, model::Text, plugin::objects::*};

impl Readable for Pod {
    type Object = core::Pod;

    const PAGE_SIZE: u32 = 250;

    fn convert(core::Pod { metadata, spec, status, .. }: Self::Object) -> (Text, Self) {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let startup = startup(&spec, &status);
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
            deleted: metadata.deletion_timestamp.as_ref().map(|time| time.0.as_second()),
            startup,
            workload: workload(&metadata),
            volumes: (spec.volumes.iter().flatten())
                .map(|volume| PodVolume { name: volume.name.as_str().into(), source: pod_source(&metadata, volume) })
                .collect(),
        };
        (pod.key.clone(), pod)
    }

    fn watched(self) -> Option<Self> {
        self.may_need_attachments().then_some(Self { startup: Startup::Creating, ..self })
    }
}

/// The kubelet mounts all volumes before it makes the sandbox, pulls an image or starts a container.
fn startup(spec: &core::PodSpec, status: &core::PodStatus) -> Startup {
    let condition = |name| status.conditions.iter().flatten().find(|condition| condition.type_ == name);
    if non_empty(&spec.node_name).is_none() {
        return Startup::Unscheduled(
            condition("PodScheduled").and_then(|it| non_empty(&it.message).or(non_empty(&it.reason))),
        );
    }
    if let (Some("Failed"), Some(reason)) = (status.phase.as_deref(), &status.reason) {
        return Startup::Rejected(format!("{reason}: {}", text(&status.message)).into());
    }
    let inits = status.init_container_statuses.iter().flatten().map(|it| ("init container", it));
    let containers: Vec<_> =
        inits.chain(status.container_statuses.iter().flatten().map(|it| ("container", it))).collect();
    let trouble = containers.iter().find_map(|(kind, it)| Some(format!("{kind} {} {}", it.name, trouble(it)?)));
    let running = containers.iter().find(|(_, it)| it.state.as_ref().is_some_and(|state| state.running.is_some()));
    let is_pending = status.phase.as_deref() == Some("Pending");
    match (trouble, running) {
        (Some(trouble), _) => Startup::Mounted(Some(trouble.into())),
        (None, Some((kind, it))) if is_pending => {
            Startup::Mounted(Some(format!("{kind} {} runs, and another has yet to start", it.name).into()))
        }
        (None, Some(_)) => Startup::Mounted(None),
        _ if condition("PodReadyToStartContainers").is_some_and(|it| it.status == "True") => {
            Startup::Mounted(is_pending.then(|| "the sandbox is ready, so an image may be being pulled".into()))
        }
        // After a reboot the phase stays Running, while the containers wait for their volumes again.
        _ if is_pending || !containers.is_empty() => Startup::Creating,
        _ => Startup::Mounted(None),
    }
}

/// What is wrong with a container that the kubelet has got round to.
fn trouble(container: &core::ContainerStatus) -> Option<String> {
    let (verb, reason, message) = match container.state.as_ref()? {
        core::ContainerState { waiting: Some(it), .. } => ("waits".into(), &it.reason, &it.message),
        core::ContainerState { terminated: Some(it), .. } if it.exit_code != 0 => {
            (format!("exited with code {}", it.exit_code), &it.reason, &it.message)
        }
        _ => return None,
    };
    let reason = reason.as_deref().unwrap_or("no reason given");
    let proves_nothing =
        matches!(reason, "ContainerCreating" | "PodInitializing" | "Unknown" | "ContainerStatusUnknown");
    let message = non_empty(message).map(|message| format!(": {message:.500}")).unwrap_or_default();
    (!proves_nothing).then(|| format!("{verb}: {reason}{message}"))
}

/// A Deployment's ReplicaSet is named after it and the hash of its template.
fn workload(pod: &ObjectMeta) -> Option<Workload> {
    let owner = pod.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    match &*owner.kind {
        "StatefulSet" => {
            Some(Workload { kind: WorkloadKind::StatefulSet, name: owner.name.as_str().into(), revision: None })
        }
        "ReplicaSet" => {
            let hash = pod.labels.as_ref()?.get("pod-template-hash")?;
            let name = owner.name.strip_suffix(hash)?.strip_suffix('-')?.into();
            Some(Workload { kind: WorkloadKind::Deployment, name, revision: Some(hash.as_str().into()) })
        }
        _ => None,
    }
}

fn pod_source(pod: &ObjectMeta, volume: &core::Volume) -> PodSource {
    let claim = |name: &str, owner| PodSource::Claim { key: format!("{}/{name}", text(&pod.namespace)).into(), owner };
    if let Some(source) = &volume.persistent_volume_claim {
        return claim(&source.claim_name, ClaimOwner::Anyone);
    }
    if volume.ephemeral.is_some() {
        return claim(&format!("{}-{}", text(&pod.name), volume.name), ClaimOwner::Pod);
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

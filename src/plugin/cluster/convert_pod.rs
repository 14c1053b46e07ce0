//! From Kubernetes' Pod and DaemonSet to the plugin's.

use k8s_openapi::{
    api::{apps::v1 as apps, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::readable::{Readable, key, non_empty, seconds, text};
use crate::{k8s::slim, model::Text, plugin::objects::*};

impl Readable for Pod {
    type Object = core::Pod;

    const PAGE_SIZE: u32 = 250;

    fn convert(core::Pod { metadata, spec, status, .. }: Self::Object) -> (Text, Self) {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let startup = startup(&spec, &status);
        let unready = status.container_statuses.iter().flatten().find(|it| !it.ready).map(|it| it.name.as_str().into());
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
            finalizers: slim::meta(&metadata).finalizers,
            changes_ownership: spec.security_context.as_ref().is_some_and(|it| {
                it.fs_group.is_some() && it.fs_group_change_policy.as_deref() != Some("OnRootMismatch")
            }),
            component: component(&metadata, &spec).map(|it| Box::new(Component { unready, ..it })),
            constraints: matches!(startup, Startup::Unscheduled(_)).then(|| Box::new(constraints(&spec))),
            startup,
            workload: workload(&metadata),
            volumes: (spec.volumes.iter().flatten())
                .map(|volume| PodVolume { name: volume.name.as_str().into(), source: pod_source(&metadata, volume) })
                .collect(),
        };
        (pod.key.clone(), pod)
    }

    fn watched(self) -> Option<Self> {
        let startup = if self.startup == Startup::Creating { Startup::Creating } else { Startup::Mounted(None) };
        self.has_storage().then_some(Self { startup, ..self })
    }
}

impl Readable for DaemonSet {
    type Object = apps::DaemonSet;

    const PAGE_SIZE: u32 = 250;

    fn convert(apps::DaemonSet { metadata, spec, .. }: Self::Object) -> (Text, Self) {
        let pod = spec.template.spec.unwrap_or_default();
        let constraints = Constraints { is_daemon: true, ..constraints(&pod) };
        (key(&metadata), Self { component: component(&metadata, &pod), constraints })
    }
}

fn constraints(spec: &core::PodSpec) -> Constraints {
    let label = |(key, value): (&String, &String)| core::NodeSelectorRequirement {
        key: key.clone(),
        operator: "In".into(),
        values: Some(vec![value.clone()]),
    };
    let selector =
        spec.node_selector.iter().flatten().map(|entry| {
            vec![core::NodeSelectorTerm { match_expressions: Some(vec![label(entry)]), match_fields: None }]
        });
    let affinity = spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
    let required = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.clone());
    Constraints {
        affinities: selector.chain(required.map(|it| it.node_selector_terms)).map(Affinity).collect(),
        tolerations: spec.tolerations.clone().unwrap_or_default(),
        is_daemon: false,
    }
}

/// Drivers run Kubernetes' own sidecars, and a node plugin needs the kubelet's registration directory.
pub(super) fn component(metadata: &ObjectMeta, spec: &core::PodSpec) -> Option<Component> {
    let names = || spec.containers.iter().flat_map(|it| [Some(&it.name), it.image.as_ref()]).flatten();
    let paths = || spec.volumes.iter().flatten().filter_map(|it| Some(&it.host_path.as_ref()?.path));
    let signs = [
        ("registrar", Role::NodePlugin),
        ("plugins_registry", Role::NodePlugin),
        ("attacher", Role::Attacher),
        ("provisioner", Role::Provisioner),
    ];
    let has = |sign: &str| names().chain(paths()).any(|text| text.contains(sign));
    let roles: Vec<_> = signs.into_iter().filter(|(sign, _)| has(sign)).map(|(_, role)| role).collect();
    if roles.is_empty() {
        return None;
    }
    let arguments = spec.containers.iter().flat_map(|it| it.command.iter().chain(&it.args).flatten());
    let variables = spec.containers.iter().flat_map(|it| it.env.iter().flatten()).filter_map(|it| it.value.as_ref());
    let join = |texts: Vec<&String>| Vec::from_iter(texts.into_iter().map(String::as_str)).join(" ").into();
    Some(Component {
        roles,
        unready: None,
        names: join(names().chain(&metadata.name).collect()),
        settings: join(arguments.chain(variables).chain(paths()).collect()),
    })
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
    let named = |kind| Workload { kind, name: owner.name.as_str().into(), revision: None };
    match &*owner.kind {
        "DaemonSet" => Some(named(WorkloadKind::DaemonSet)),
        "StatefulSet" => Some(named(WorkloadKind::StatefulSet)),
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
    if let Some(csi) = &volume.csi {
        return PodSource::Ephemeral(csi.driver.as_str().into());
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

//! `mount`: checks everything, then marks, stages, publishes and applies the group.

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{
    Marking, connect,
    credentials::{Calls, Credentials, scrub_later},
    down::{ensure_no_strays, tear_down, warn_if_marked},
    kubelet, ownership,
    plan::{GroupBy, group_by},
    record::{Marked, Phase, Record, Staging, Store, boot_id, make_private},
    set_mark,
    target::{self, Original},
};
use crate::{
    csi::{Client, NodeVolume},
    model::{AccessType, CallError, Profile, Spec},
    plugin::{
        cli::{Mount, Pair},
        cluster::Cluster,
        commands::warn_of_controller_manager,
        decide::guard::{self, Mountable},
        exit::Refusal,
        objects::Attachment,
        terminal,
    },
    reconcile::capability,
};

pub async fn mount(cluster: &Cluster, request: &Mount) -> Result<()> {
    let Pair { volume, node } = &request.pair;
    let spec = cluster.decide(|snapshot| Ok(guard::csi_volume(snapshot, volume)?.1.clone())).await?;
    let client = connect(&request.csi_address, &spec.profile.driver, request.local.timeout).await?;
    let store = Store::open(request.local.state_dir.as_deref())?;
    let node_id = client.node_id().await.context("NodeGetInfo failed")?;
    let mountable = cluster.decide(|snapshot| guard::mount(snapshot, volume, &spec, node, &node_id)).await?;

    let (target, earlier) = store.locate(&request.target)?;
    let hints = [&request.csi_address, store.root()];
    kubelet::ensure_unmanaged("the target", target.as_ref(), &hints)?;
    kubelet::ensure_unmanaged("the state directory", store.root(), &hints)?;
    if let Some(earlier) = earlier {
        let same = earlier.driver == spec.profile.driver && earlier.volume_handle == spec.handle;
        ensure!(same, Refusal(format!("the target {target} is taken by volume {}; unmount it first", earlier.volume)));
        if earlier.is_live()? {
            let same = earlier.read_only == is_read_only(request, &spec) && earlier.fs_group == request.fs_group;
            ensure!(same, Refusal(format!("{target} is mounted with other options; unmount it first")));
            mark_again(cluster, &store, earlier, mountable.attachment.as_ref()).await?;
            warn_of_controller_manager();
            return terminal::say(format!("volume {volume} is already mounted at {target}"));
        }
        ensure_no_strays(&earlier)?;
        if let Err(error) = tear_down(&store, &earlier, &request.csi_address, request.local.timeout).await {
            return Err(scrub_later(Some(cluster), &earlier, error).await);
        }
        set_mark(cluster, &earlier, Marking::Remove).await?;
    }

    let mut job = Job::prepare(cluster, request, &client, &store, spec, mountable, target).await?;
    let interrupted = on_interrupt()?;
    store.save(&job.record)?;
    if let Err(error) = job.run(cluster, &client, &store, &interrupted).await {
        job.undo(cluster, request, &store).await;
        return Err(job.credentials.scrub(error));
    }
    warn_of_controller_manager();
    let how = if job.record.read_only { " read-only" } else { "" };
    terminal::say(format!("volume {volume} is mounted{how} at {}", job.record.target))
}

/// Since the mount, the mark may have been removed or the attachment replaced.
async fn mark_again(
    cluster: &Cluster,
    store: &Store,
    mut record: Record,
    attachment: Option<&Attachment>,
) -> Result<()> {
    let current = attachment.map(marked);
    if record.attachment != current {
        set_mark(cluster, &record, Marking::Remove).await?;
        record.attachment = current;
        store.save(&record)?;
    }
    set_mark(cluster, &record, Marking::Add).await
}

fn marked(Attachment { core, .. }: &Attachment) -> Marked {
    Marked { name: core.meta.name.clone(), uid: core.meta.uid.to_string().into() }
}

fn is_read_only(request: &Mount, spec: &Spec) -> bool {
    request.read_only || spec.profile.read_only
}

/// A mount for which everything has been read and checked.
struct Job {
    record: Record,
    /// Absent if the driver does not stage, or has done so for another target.
    stage: Option<NodeVolume>,
    publish: NodeVolume,
    credentials: Credentials,
    /// The group that we give the files.
    group: Option<u32>,
}

impl Job {
    async fn prepare(
        cluster: &Cluster,
        request: &Mount,
        client: &Client,
        store: &Store,
        spec: Spec,
        Mountable { driver, mode, attachment }: Mountable,
        target: String,
    ) -> Result<Self> {
        let (profile, read_only) = (spec.profile.clone(), is_read_only(request, &spec));
        let can = client.node_abilities().await.context("NodeGetCapabilities failed")?;
        let credentials = Credentials::read(
            cluster,
            profile.clone(),
            if can.stage { Calls::StageAndPublish } else { Calls::Publish },
        )
        .await?;
        let mut record = Record {
            original: Original::of(&target, &profile)?,
            target,
            volume: request.pair.volume.clone(),
            node: request.pair.node.clone(),
            driver: profile.driver.clone(),
            volume_handle: spec.handle.clone(),
            socket: request.csi_address.canonicalize()?,
            attachment: attachment.as_ref().map(marked),
            staging: None,
            read_only,
            fs_group: request.fs_group,
            has_credentials: credentials.are_present(),
            boot_id: boot_id()?,
            phase: Phase::Preparing,
        };
        let group_by = group_by(&profile, driver.group_policy, can.mount_group, read_only);
        if let (Some(_), GroupBy::Nobody(reason)) = (request.fs_group, group_by) {
            terminal::warn(format!("--fs-group is not applied, as {reason}"));
        }
        let in_one_mode = Profile { access_modes: mode, ..Profile::clone(&profile) };
        let publish = NodeVolume {
            capability: capability::of(&in_one_mode, can.single_node_multi_writer, &"".into())
                .map_err(|fault| anyhow!("PersistentVolume {} {fault}", record.volume))?,
            spec,
            publish_context: attachment.map(|it| it.publish_context).unwrap_or_default(),
            mount_group: request.fs_group.filter(|_| group_by == GroupBy::Driver),
            secrets: credentials.publish.clone(),
        };

        let mut stage = None;
        if can.stage {
            record.staging = shared_staging(store, &record, &profile)?;
        }
        if can.stage && record.staging.is_none() {
            record.staging = Some(Staging { path: store.staging_path(&record)?, read_only });
            let secrets = credentials.stage.clone();
            let stage = stage.insert(NodeVolume { secrets, ..publish.clone() });
            if let (true, AccessType::Mount { options, .. }) = (read_only, &mut stage.capability.access) {
                options.0.retain(|option| !matches!(&**option, "rw" | "ro"));
                options.0.push("ro".into());
            }
        }
        Ok(Self { record, stage, publish, credentials, group: request.fs_group.filter(|_| group_by == GroupBy::Us) })
    }

    async fn run(&mut self, cluster: &Cluster, client: &Client, store: &Store, stop: &CancellationToken) -> Result<()> {
        let Self { record, publish, .. } = self;
        let enter = |record: &mut Record, phase| {
            record.phase = phase;
            store.save(record)
        };
        // First, so that no detach can slip in.
        set_mark(cluster, record, Marking::Add).await?;
        let staging = record.staging.clone().map(|staging| staging.path);
        if let Some((stage, path)) = self.stage.as_ref().zip(staging.as_ref()) {
            enter(record, Phase::Staging)?;
            make_private(path).with_context(|| format!("cannot create {path}"))?;
            call(stop, client.node_stage(stage, path)).await.context("NodeStageVolume failed")?;
        }
        record.original.make_parents()?;
        enter(record, Phase::Publishing)?;
        let publishing = client.node_publish(publish, staging.as_deref(), &record.target, record.read_only);
        call(stop, publishing).await.context("NodePublishVolume failed")?;

        ensure!(
            target::shows_volume(&record.target)?,
            "the driver reports success, but nothing is mounted at {} as seen from here. Its container must share that \
             path with Bidirectional mount propagation, as it usually does below the kubelet's plugins directory",
            record.target
        );
        let phase = if target::is_mount_point(&record.target)? { Phase::Mounted } else { Phase::Published };
        if let Some(group) = self.group {
            let (target, stop) = (record.target.clone(), stop.clone());
            let given = tokio::task::spawn_blocking(move || ownership::give(&target, group, &stop)).await?;
            given.context("cannot apply --fs-group, and ownership that was already changed cannot be undone")?;
        }
        let done = enter(record, phase);
        if self.group.is_some() { done.context("the changed ownership cannot be undone") } else { done }
    }

    async fn undo(&self, cluster: &Cluster, request: &Mount, store: &Store) {
        let Self { record, credentials, .. } = self;
        match tear_down(store, record, &record.socket, request.local.timeout).await.map_err(|it| credentials.scrub(it))
        {
            Ok(()) => warn_if_marked(record, set_mark(cluster, record, Marking::Remove).await),
            Err(error) => terminal::warn(format!(
                "cannot undo the mount: {error:#}; finish with `kubectl attachments unmount {}`",
                record.target
            )),
        }
    }
}

/// The staging that another target of the volume is using.
fn shared_staging(store: &Store, record: &Record, profile: &Profile) -> Result<Option<Staging>> {
    for sibling in store.siblings(record)? {
        if let Some(staging) = sibling.staging.as_ref().filter(|_| sibling.is_live().unwrap_or(false)) {
            if staging.read_only && !record.read_only && !profile.block {
                bail!(Refusal(format!("the volume is staged read-only for {}; unmount that first", sibling.target)));
            }
            return Ok(sibling.staging);
        }
    }
    Ok(None)
}

async fn call(stop: &CancellationToken, call: impl Future<Output = Result<(), CallError>>) -> Result<()> {
    Ok(stop.run_until_cancelled(call).await.context("interrupted")??)
}

/// The first signal makes the mount fail, and so undoes it. A second one ends the process.
fn on_interrupt() -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let interrupted = CancellationToken::new();
    let token = interrupted.clone();
    tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        next().await;
        token.cancel();
        next().await;
        std::process::exit(1);
    });
    Ok(interrupted)
}

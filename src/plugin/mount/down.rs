//! `unmount`, and the undoing of a mount that failed.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::timeout;

use super::{
    connect,
    record::{Phase, Record, Store},
    set_mark,
    target::{is_mount_point, is_vacant, remove_if_vacant},
};
use crate::{
    model::{CallError, Code},
    plugin::{cli::Unmount, cluster::Cluster, exit::Refusal, terminal},
};

/// The API server may be the very thing that is down.
const MARK_PATIENCE: Duration = Duration::from_secs(5);

pub async fn unmount(cluster: impl Future<Output = Result<Cluster>>, request: &Unmount) -> Result<()> {
    let store = Store::open(request.local.state_dir.as_deref())?;
    let (target, record) = store.locate(&request.target)?;
    let Some(record) = record else {
        bail!(Refusal(format!("{target} was not mounted by `mount`: there is no record of it in {:?}", store.root())));
    };
    tear_down(&store, &record, request.csi_address.as_ref().unwrap_or(&record.socket), request.local.timeout).await?;
    if record.attachment.is_some() {
        let clearing = timeout(MARK_PATIENCE, async { set_mark(&cluster.await?, &record, false).await });
        warn_if_marked(&record, clearing.await.context("the API server does not answer").flatten());
    }
    terminal::say(format!("volume {} is unmounted from {target}", record.volume))
}

pub fn warn_if_marked(record: &Record, cleared: Result<()>) {
    if let Err(error) = cleared {
        let Record { volume, node, .. } = record;
        terminal::warn(format!(
            "cannot clear the attachment's mark: {error:#}; `detach {volume} --node {node}` may need --force"
        ));
    }
}

/// Undoes all that `record` says may have been done. On failure the record stays, for another try.
pub async fn tear_down(store: &Store, record: &Record, socket: &Path, timeout: Duration) -> Result<()> {
    let Record { target, volume_handle: handle, .. } = record;
    let has_other_users = !store.siblings(record)?.is_empty();
    // A new connection each time, since a driver that has crashed may be back.
    let client = async || connect(socket, &record.driver, timeout).await;
    if record.phase >= Phase::Publishing {
        // Drivers delete the target with all that is in it.
        ensure!(
            record.phase != Phase::Mounted || is_mount_point(target)? || is_vacant(target)?,
            Refusal(format!("{target} is no longer mounted and is not empty; move its files away first"))
        );
        let unpublished = client().await?.node_unpublish(handle, target).await;
        ensure_unmounted(record, target, unpublished).context("NodeUnpublishVolume failed")?;
    }
    record.original.restore(target)?;
    if let Some(staging) = record.staging.as_ref().filter(|_| !has_other_users) {
        // The folder is made before the first call to stage, and removed after the last to unstage.
        if record.phase >= Phase::Publishing || Path::new(&staging.path).exists() {
            let unstaged = client().await?.node_unstage(handle, &staging.path).await;
            ensure_unmounted(record, &staging.path, unstaged).context("NodeUnstageVolume failed")?;
        }
        remove_if_vacant(&staging.path)?;
    }
    store.forget(record)
}

/// The kernel has the last word. A driver may decline to undo what it never did, or what it has forgotten.
fn ensure_unmounted(record: &Record, path: &str, result: Result<(), CallError>) -> Result<()> {
    let is_harmless = |error: &CallError| match error.code {
        Code::NotFound => true,
        // After these, the kubelet too takes a call to be still at work.
        Code::Aborted | Code::Cancelled | Code::DeadlineExceeded | Code::ResourceExhausted | Code::Unavailable => false,
        _ => record.phase < Phase::Published,
    };
    match (result, is_mount_point(path)?) {
        (Ok(()), true) => bail!("the driver reports success, but {path} is still mounted"),
        (Err(error), mounted) if mounted || !is_harmless(&error) => Err(error.into()),
        _ => Ok(()),
    }
}

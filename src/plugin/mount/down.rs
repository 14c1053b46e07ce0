//! `unmount`, and the undoing of a mount that failed.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::timeout;

use super::{
    API_PATIENCE, Marking, connect,
    credentials::scrub_later,
    record::{Phase, Record, Store, boot_id},
    set_mark,
    target::{is_mount_point, is_vacant, remove_if_vacant},
};
use crate::{
    model::{CallError, Code},
    plugin::{cli::Unmount, cluster::Cluster, exit::Refusal, terminal},
};

pub async fn unmount(cluster: impl Future<Output = Result<Cluster>>, request: &Unmount) -> Result<()> {
    let store = Store::open(request.local.state_dir.as_deref())?;
    let (target, record) = store.locate(&request.target)?;
    let Some(record) = record else {
        bail!(Refusal(format!("{target} was not mounted by `mount`: there is no record of it in {:?}", store.root())));
    };
    ensure_no_strays(&record)?;
    let socket = request.csi_address.as_ref().unwrap_or(&record.socket);
    if let Err(error) = tear_down(&store, &record, socket, request.local.timeout).await {
        let cluster = timeout(API_PATIENCE, cluster).await.ok().and_then(Result::ok);
        return Err(scrub_later(cluster.as_ref(), &record, error).await);
    }
    if record.attachment.is_some() {
        let clearing = timeout(API_PATIENCE, async { set_mark(&cluster.await?, &record, Marking::Remove).await });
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

/// Drivers delete a target with all that is in it, and since an earlier command anyone may have put files there.
pub fn ensure_no_strays(record: &Record) -> Result<()> {
    let Record { target, phase, .. } = record;
    let seen = match () {
        () if is_mount_point(target)? => Seen::Mount,
        () if Path::new(target).is_symlink() => Seen::Link,
        () => Seen::Plain,
    };
    let boot = if record.boot_id == boot_id()? { Boot::Same } else { Boot::Later };
    ensure!(
        !may_hold_strays(*phase, boot, seen) || is_vacant(target)?,
        Refusal(format!("the volume is not mounted at {target}, which is not empty; move its files away first"))
    );
    Ok(())
}

/// This boot, compared with that of the mount.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Boot {
    Same,
    Later,
}

/// What is at a target.
#[derive(Clone, Copy, Debug)]
enum Seen {
    Mount,
    Link,
    Plain,
}

/// A driver may publish without a mount, as a link or as plain files.
fn may_hold_strays(phase: Phase, boot: Boot, seen: Seen) -> bool {
    let rebooted = boot == Boot::Later;
    match seen {
        _ if !phase.may_be_published() => false,
        Seen::Mount => rebooted,
        Seen::Link => phase == Phase::Mounted,
        Seen::Plain => rebooted || phase != Phase::Published,
    }
}

/// Undoes all that `record` says may have been done. On failure the record stays, for another try.
pub async fn tear_down(store: &Store, record: &Record, socket: &Path, timeout: Duration) -> Result<()> {
    let Record { target, volume_handle: handle, .. } = record;
    let has_other_users = !store.siblings(record)?.is_empty();
    // A new connection each time, since a driver that has crashed may be back.
    let client = async || connect(socket, &record.driver, timeout).await;
    if record.phase.may_be_published() {
        let unpublished = client().await?.node_unpublish(handle, target).await;
        ensure_unmounted(record, target, unpublished).context("NodeUnpublishVolume failed")?;
        // Another try must not unpublish again. A full disk is no reason to stop here, though.
        let phase = if record.phase == Phase::Publishing { Phase::Staging } else { Phase::Unpublished };
        if let Err(error) = store.save(&Record { phase, ..record.clone() }) {
            terminal::warn(format!("{error:#}"));
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_may_not_be_the_volumes_are_kept_from_the_driver() {
        for (phase, seen, expected) in [
            (Phase::Staging, Seen::Plain, [false, false]),
            (Phase::Publishing, Seen::Plain, [true, true]),
            (Phase::Publishing, Seen::Mount, [false, true]),
            (Phase::Publishing, Seen::Link, [false, false]),
            (Phase::Published, Seen::Plain, [false, true]),
            (Phase::Published, Seen::Link, [false, false]),
            (Phase::Mounted, Seen::Plain, [true, true]),
            (Phase::Mounted, Seen::Mount, [false, true]),
            (Phase::Unpublished, Seen::Plain, [false, false]),
        ] {
            assert_eq!(
                [Boot::Same, Boot::Later].map(|boot| may_hold_strays(phase, boot, seen)),
                expected,
                "{phase:?} {seen:?}"
            );
        }
    }
}

//! `attach`, `detach`, `wait` and `retry`, which do to attachments what Kubernetes' own client of the attacher does.

use anyhow::{Result, bail};

use super::waiter::{OnError, Waiter, fail_on_new_error, state};
use crate::{
    model::Text,
    plugin::{
        cli::{Attach, Detach, DryRun, Goal, Pair, Retry, Wait},
        cluster::{Cluster, Write},
        decide::guard::{self, AttachStep, InUse},
        objects::{Attachment, Node, Volume},
        snapshot::{Scope, Snapshot, Stop, visible},
        terminal,
    },
};

pub fn warn_of_controller_manager() {
    terminal::warn(
        "the controller manager does not know of an attachment made by hand until it restarts, and then removes one \
         that no pod wants",
    );
}

pub async fn attach(cluster: &Cluster, request: &Attach) -> Result<()> {
    let Attach { pair: Pair { volume, node }, timeout, no_wait, dry_run } = request;
    let (waiter, dry_run) = (Waiter::new(cluster, *timeout), dry_run.mode);
    check_names(cluster, None, node, Missing::Warn).await?;
    let would = |what: String| terminal::say(format!("would {what} (dry run)"));
    let (name, old_error): (Text, _) = loop {
        match cluster.decide(|snapshot| guard::attach(snapshot, volume, node)).await? {
            AttachStep::NotRequired(driver) => {
                return terminal::say(format!(
                    "volume {volume} needs no attachment: {driver} has attachRequired: false"
                ));
            }
            AttachStep::Exists(it) if dry_run != DryRun::None => {
                return would(format!("change nothing, as VolumeAttachment {} exists", it.core.meta.name));
            }
            AttachStep::WaitOut(it) if dry_run != DryRun::None => {
                return would(format!("wait for VolumeAttachment {} to go, and then attach", it.core.meta.name));
            }
            AttachStep::Exists(attachment) => break (attachment.core.meta.name, attachment.error),
            AttachStep::WaitOut(attachment) => waiter.gone(&attachment, OnError::KeepWaiting).await?,
            AttachStep::Create(disk) => {
                let name = disk.attachment_name(node);
                if cluster.create_attachment(&disk, volume, node, dry_run).await? == Write::Done {
                    if dry_run != DryRun::None {
                        return would(format!("attach volume {volume} to node {node} as VolumeAttachment {name}"));
                    }
                    break (name.into(), None);
                }
                waiter.ensure_time_left(format!("VolumeAttachment {name} is in the way"))?;
            }
        }
    };
    warn_of_controller_manager();
    if *no_wait {
        return terminal::say(format!("volume {volume} is requested on node {node} as VolumeAttachment {name}"));
    }
    let attached = |snapshot: &Snapshot| match snapshot.get::<Attachment>(&name)?.filter(|it| !it.core.meta.deleting) {
        None => Err(Stop::Impossible(format!("VolumeAttachment {name} was deleted before it was attached"))),
        Some(it) if it.is_usable() => Ok(Ok(it.publish_context.clone())),
        Some(it) => fail_on_new_error(it, old_error.as_ref()).map(|()| Err(state(it))),
    };
    let context = waiter.until("attaching", Scope::One(name.clone()), attached).await?;
    terminal::say(format!("volume {volume} is attached to node {node} as VolumeAttachment {name}"))?;
    context.0.iter().try_for_each(|(key, value)| terminal::say(format!("  {key}: {value}")))
}

pub async fn detach(cluster: &Cluster, request: &Detach) -> Result<()> {
    let Detach { pair: Pair { volume, node }, timeout, force, dry_run } = request;
    let (waiter, in_use) = (Waiter::new(cluster, *timeout), if *force { InUse::Ignore } else { InUse::Refuse });
    let decision = |snapshot: &Snapshot| guard::detach(snapshot, volume, node, in_use);
    let found = cluster.decide(decision).await?;
    if found.is_empty() {
        check_names(cluster, Some(volume), node, Missing::Warn).await?;
        return terminal::say(format!("volume {volume} is not attached to node {node}"));
    }
    for attachment in &found {
        // Any change since the guards looked may be a mount's mark, so they look again.
        let mut current = Some(attachment.core.meta.clone());
        while let Some(meta) = current.take_if(|meta| !meta.deleting)
            && cluster.delete_attachment(&meta, dry_run.mode).await? == Write::Conflict
        {
            current = cluster.decide(decision).await?.into_iter().map(|it| it.core.meta).find(|it| it.uid == meta.uid);
            if current.is_some() {
                waiter.ensure_time_left(format!("VolumeAttachment {} keeps changing", meta.name))?;
            }
        }
    }
    if dry_run.mode != DryRun::None {
        return terminal::say(format!("would detach volume {volume} from node {node} (dry run)"));
    }
    for attachment in &found {
        waiter.gone(attachment, OnError::Fail).await?;
    }
    terminal::say(format!("volume {volume} is detached from node {node}"))
}

pub async fn wait(cluster: &Cluster, Wait { volume, node, timeout, goal, must_exist }: &Wait) -> Result<()> {
    let waiter = Waiter::new(cluster, *timeout);
    let missing = if *must_exist { Missing::Fail } else { Missing::Warn };
    check_names(cluster, volume.as_deref(), node, missing).await?;
    let subject = volume.as_ref().map_or("every volume".into(), |volume| format!("volume {volume}"));
    let reached = |snapshot: &Snapshot| {
        let attachments = match volume {
            Some(volume) => guard::attachments(snapshot, volume, node)?,
            None => snapshot.all::<Attachment>()?.values().filter(|it| it.core.node == *node).collect(),
        };
        Ok(match (goal, &attachments[..]) {
            (Goal::Detached, []) => Ok("detached from"),
            (Goal::Attached, _) if attachments.iter().any(|it| it.is_usable()) => Ok("attached to"),
            (Goal::Attached, []) => Err(format!("{subject} has no attachment to node {node}")),
            (_, [only]) => Err(state(only)),
            (_, [first, more @ ..]) => Err(format!("{}, and {} more are left", state(first), more.len())),
        })
    };
    let state = waiter.until("waiting", Scope::All, reached).await?;
    terminal::say(format!("{subject} is {state} node {node}"))
}

pub async fn retry(cluster: &Cluster, Retry { volume, node }: &Retry) -> Result<()> {
    let pending = cluster.decide(|snapshot| guard::retry(snapshot, volume, node.as_ref())).await?;
    if pending.is_empty() {
        return terminal::say(format!("volume {volume} has no attach or detach to retry"));
    }
    for Attachment { core, .. } in pending {
        if cluster.request_retry(&core.meta.name).await? == Write::Done {
            let verb = core.operation().verb();
            terminal::say(format!("asked the attacher to retry the {verb} of volume {volume} on node {}", core.node))?;
        }
    }
    Ok(())
}

/// What to do about a name that no object has.
#[derive(Clone, Copy)]
enum Missing {
    Warn,
    Fail,
}

/// What is deleted counts as detached, and so would a mistyped name.
async fn check_names(cluster: &Cluster, volume: Option<&str>, node: &str, missing: Missing) -> Result<()> {
    let absent = |snapshot: &Snapshot| {
        let volume = volume.map(|name| (format!("PersistentVolume {name}"), snapshot.exists::<Volume>(name)));
        let mut absent = Vec::new();
        for (name, exists) in volume.into_iter().chain([(format!("node {node}"), snapshot.exists::<Node>(node))]) {
            let exists = match missing {
                Missing::Warn => visible(exists)?.unwrap_or(true),
                Missing::Fail => exists?,
            };
            absent.extend((!exists).then_some(name));
        }
        Ok(absent)
    };
    for name in cluster.decide(absent).await? {
        match missing {
            Missing::Warn => terminal::warn(format!("{name} does not exist; is the name right?")),
            Missing::Fail => bail!("{name} does not exist"),
        }
    }
    Ok(())
}

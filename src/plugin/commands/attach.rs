//! `attach`, which asks the attacher for a volume as the controller manager would.

use anyhow::Result;

use super::{
    names::{Missing, check_names},
    waiter::{OnError, Waiter, fail_on_new_error, state},
};
use crate::{
    model::Text,
    plugin::{
        cli::{Attach, DryRun, Pair},
        cluster::{Cluster, Write},
        decide::guard::{self, AttachStep},
        objects::Attachment,
        snapshot::{Snapshot, Stop},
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
    let context = waiter.until("attaching", waiter.watch_one(&name), attached).await?;
    terminal::say(format!("volume {volume} is attached to node {node} as VolumeAttachment {name}"))?;
    context.0.iter().try_for_each(|(key, value)| terminal::say(format!("  {key}: {value}")))
}

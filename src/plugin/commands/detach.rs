//! `detach`, which deletes attachments as the controller manager would, and ends an orphan through one.

use anyhow::{Result, bail};

use super::{
    names::{Missing, check_names},
    waiter::{OnError, Waiter},
};
use crate::{
    model::names::MARK_ANNOTATION,
    plugin::{
        cli::{Detach, DryRun, Pair},
        cluster::{Cluster, MAX_WRITE_ATTEMPTS, Write},
        decide::guard::detach::{OrphanToEnd, Plan, plan},
        objects::Attachment,
        terminal,
    },
};

pub async fn detach(cluster: &Cluster, request: &Detach) -> Result<()> {
    let Pair { volume, node } = &request.pair;
    let (waiter, dry_run) = (Waiter::new(cluster, request.timeout), request.dry_run.mode);
    let Plan { mut attachments, orphan, risks, left } = check(cluster, request).await?;
    if attachments.is_empty() && orphan.is_none() {
        check_names(cluster, Some(volume), node, Missing::Warn).await?;
        return terminal::say(format!("volume {volume} is not attached to node {node}"));
    }
    risks.iter().for_each(|risk| terminal::warn(format!("--force overrides this: {risk}")));
    left.iter().for_each(|orphan| terminal::warn(format!("this stays as it is: {orphan}")));

    if let Some(orphan) = &orphan {
        attachments.extend(adopt(cluster, orphan, dry_run).await?);
    }
    let mut deleted = Vec::new();
    for attachment in attachments {
        deleted.extend(delete(cluster, request, attachment).await?);
    }
    if dry_run != DryRun::None {
        return terminal::say(format!("would detach volume {volume} from node {node} (dry run)"));
    }
    for attachment in &deleted {
        waiter.gone(attachment, OnError::Fail).await?;
    }
    terminal::say(format!("volume {volume} is detached from node {node}"))
}

async fn check(cluster: &Cluster, Detach { pair: Pair { volume, node }, force, .. }: &Detach) -> Result<Plan> {
    cluster.decide(|snapshot| plan(snapshot, volume, node, *force)).await
}

/// Gives the orphan an attachment, since only the deletion of one makes an attacher unpublish.
async fn adopt(cluster: &Cluster, orphan: &OrphanToEnd, dry_run: DryRun) -> Result<Option<Attachment>> {
    let OrphanToEnd { disk, volume, note } = orphan;
    let name = disk.attachment_name(&note.node);
    if cluster.adopt_orphan(disk, volume, note, dry_run).await? == Write::Conflict {
        bail!("someone has just created VolumeAttachment {name}, so the disk is wanted there again");
    }
    cluster.decide(|snapshot| Ok(snapshot.get::<Attachment>(&name)?.cloned())).await
}

/// Takes the mark off, which would hold up the unpublish, and asks for deletion. Returns the last version that was
/// read, unless the attachment has gone.
async fn delete(cluster: &Cluster, request: &Detach, mut attachment: Attachment) -> Result<Option<Attachment>> {
    let (dry_run, uid) = (request.dry_run.mode, attachment.core.meta.uid.clone());
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let meta = &attachment.core.meta;
        if attachment.core.mark.is_some() && dry_run == DryRun::None {
            _ = cluster.annotate::<Attachment>(meta, MARK_ANNOTATION, None).await?;
        } else if meta.deleting || cluster.delete_attachment(meta, dry_run).await? == Write::Done {
            return Ok(Some(attachment));
        }
        // It has changed. That may be a new mount's mark, so the guards look again.
        let current = match request.force {
            true => cluster.decide(|snapshot| Ok(Vec::from_iter(snapshot.get(&meta.name)?.cloned()))).await?,
            false => check(cluster, request).await?.attachments,
        };
        match current.into_iter().find(|it| it.core.meta.uid == uid) {
            Some(current) => attachment = current,
            None => return Ok(None),
        }
    }
    bail!("VolumeAttachment {} keeps changing", attachment.core.meta.name)
}

//! `retry`: has the attacher ask the driver again now.

use anyhow::{Context, Result};
use futures::{StreamExt, stream};

use super::names::{Missing, check_names};
use crate::plugin::{
    cli::Retry,
    cluster::{Cluster, Write},
    decide::guard::{self, Choice},
    objects::Attachment,
    terminal,
};

const PARALLEL_WRITES: usize = 8;

/// Nothing is printed until all is written, so that a closed pipe cannot leave the work half done.
pub async fn retry(cluster: &Cluster, Retry { volume, node, driver }: &Retry) -> Result<()> {
    let choice = Choice { volume: volume.as_ref(), node: node.as_ref(), driver: driver.as_deref() };
    let chosen = cluster.decide(|snapshot| guard::retry(snapshot, &choice)).await?;
    if chosen.is_empty() {
        if let Some(node) = node {
            check_names(cluster, None, node, Missing::Warn).await?;
        }
        return terminal::say("there is no attach or detach to retry");
    }
    let writes = stream::iter(&chosen).map(|it| cluster.request_retry(&it.core.meta.name));
    let outcomes: Vec<_> = writes.buffered(PARALLEL_WRITES).collect().await;

    let mut done = chosen.iter().zip(&outcomes).filter(|(_, outcome)| matches!(outcome, Ok(Write::Done)));
    let printed = done.try_for_each(|(attachment, _)| terminal::say(asked(attachment)));
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    let failed = format!("{} of {} were not retried", errors.len(), chosen.len());
    errors.into_iter().next().map_or(printed, |error| Err(error).context(failed))
}

fn asked(attachment @ Attachment { core, .. }: &Attachment) -> String {
    let action = if attachment.is_usable() { "repeat" } else { "retry" };
    let (operation, volume) = (core.operation().verb(), core.volume_name().unwrap_or(&core.meta.name));
    format!("asked the attacher to {action} the {operation} of volume {volume} on node {}", core.node)
}

//! `forget`: drops the note of an orphan that an operator has dealt with.

use anyhow::{Result, bail};

use crate::{
    model::names::ORPHANS_ANNOTATION,
    plugin::{
        cli::Pair,
        cluster::{Cluster, MAX_WRITE_ATTEMPTS, Write},
        decide::guard,
        objects::Volume,
        terminal,
    },
};

/// The write is guarded, so a note that the attacher adds meanwhile is never lost.
pub async fn forget(cluster: &Cluster, Pair { volume, node }: &Pair) -> Result<()> {
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let Some((meta, rest)) = cluster.decide(|snapshot| guard::forget(snapshot, volume, node)).await? else {
            return terminal::say(format!("volume {volume} has no orphan noted on node {node}"));
        };
        if cluster.annotate::<Volume>(&meta, ORPHANS_ANNOTATION, rest.to_json().as_deref()).await? == Write::Done {
            return terminal::say(format!(
                "forgot the orphan of volume {volume} on node {node}; this detaches nothing"
            ));
        }
    }
    bail!("PersistentVolume {volume} keeps changing")
}

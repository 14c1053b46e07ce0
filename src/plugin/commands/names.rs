//! Points out names that no object has.

use anyhow::{Result, bail};

use crate::plugin::{
    cluster::Cluster,
    objects::{Node, Volume},
    snapshot::{Snapshot, visible},
    terminal,
};

/// What to do about a name that no object has.
#[derive(Clone, Copy)]
pub enum Missing {
    Warn,
    Fail,
}

/// What is deleted counts as detached, and so would a mistyped name.
pub async fn check_names(cluster: &Cluster, volume: Option<&str>, node: &str, missing: Missing) -> Result<()> {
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

//! `mount` and `unmount`, which stand in for the kubelet on a node.
//!
//! Each step is written to a [`Record`] before it is taken. Whatever stops a mount, [`down::tear_down`] can undo it
//! from the record alone.

mod credentials;
mod down;
mod kubelet;
mod ownership;
mod plan;
mod record;
mod target;
mod up;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
pub use down::unmount;
pub use up::mount;

use self::record::Record;
use super::{
    cluster::{Cluster, MAX_WRITE_ATTEMPTS, Write},
    exit::Refusal,
    objects::Attachment,
};
use crate::{csi::Client, model::names::MARK_ANNOTATION};

/// The API server may be the very thing that is down.
const API_PATIENCE: Duration = Duration::from_secs(5);

async fn connect(socket: &Path, driver: &str, timeout: Duration) -> Result<Client> {
    let client = Client::connect(socket, timeout).await.with_context(|| format!("cannot connect to {socket:?}"))?;
    let name = client.name().await?;
    ensure!(name == driver, Refusal(format!("the driver on {socket:?} is {name}, and the volume's is {driver}")));
    Ok(client)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Marking {
    Add,
    Remove,
}

/// Adds the record's target to its attachment's mark, or takes it out.
async fn set_mark(cluster: &Cluster, record: &Record, marking: Marking) -> Result<()> {
    let mounted = marking == Marking::Add;
    let Some(marked) = &record.attachment else { return Ok(()) };
    let uid = marked.uid.as_str().into();
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let found = cluster.decide(|snapshot| Ok(snapshot.get::<Attachment>(&marked.name)?.cloned())).await?;
        let Some(attachment) = found.filter(|it| it.core.meta.uid == uid && (it.is_usable() || !mounted)) else {
            ensure!(!mounted, Refusal(format!("VolumeAttachment {} is being deleted", marked.name)));
            return Ok(());
        };
        let mut mark = attachment.core.mark.map(|mark| *mark).transpose()?.unwrap_or_default();
        let changed =
            if mounted { mark.targets.insert(record.target.clone()) } else { mark.targets.remove(&record.target) };
        let value = mark.to_json();
        if !changed
            || cluster.annotate::<Attachment>(&attachment.core.meta, MARK_ANNOTATION, value.as_deref()).await?
                == Write::Done
        {
            return Ok(());
        }
    }
    bail!("VolumeAttachment {} keeps changing", marked.name)
}

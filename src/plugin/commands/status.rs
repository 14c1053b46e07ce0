//! `status`: a few lines for each driver.

use anyhow::Result;

use super::output::{document, now};
use crate::plugin::{
    cli::Status,
    cluster::Cluster,
    decide::{
        age,
        status::{self, DriverStatus, Example, LeaseState, Pending, VolumeOrphan},
    },
    snapshot::Kind,
    terminal::{self, plain},
};

/// Of each list, so that a cluster fits a screen.
const MAX_SHOWN: usize = 5;

pub async fn status(cluster: &Cluster, flags: &Status) -> Result<()> {
    let mut snapshot = cluster.list_all(&[Kind::Attachment, Kind::Volume, Kind::Node, Kind::CsiDriver]).await?;
    let mut drivers = cluster.decide_with(&mut snapshot, |snapshot| status::all(snapshot, now())).await?;
    drivers.retain(|it| flags.driver.as_ref().is_none_or(|driver| *it.driver == **driver));
    if let Some(format) = flags.output {
        return terminal::write(&document(format, &drivers)?);
    }
    if drivers.is_empty() {
        terminal::tell("note", "no drivers that attach volumes found");
    }
    terminal::write(&drivers.iter().flat_map(lines).map(|line| plain(&line) + "\n").collect::<String>())
}

fn lines(status: &DriverStatus) -> Vec<String> {
    let holder = status.leader.as_deref().unwrap_or_default();
    let leader = match status.lease {
        LeaseState::Held => holder.into(),
        LeaseState::Expired => format!("none; the Lease of {holder} has expired"),
        LeaseState::Released => "none; nobody holds the Lease".into(),
        LeaseState::Missing => "unknown; there is no Lease, as without leader election".into(),
        LeaseState::Forbidden => "unknown; you are forbidden to list leases".into(),
    };
    let errors =
        status.errors.iter().map(|it| format!("{} fails for {}: {}", it.operation, pending(&it.pending), it.message));
    let dead_nodes = status.dead_nodes.iter().map(|it| {
        let since = it.seconds.map(|seconds| format!(" for {}", age(seconds))).unwrap_or_default();
        format!("{} is {}{since} and holds {}", it.node, it.state, it.attachments)
    });
    let orphans = status.orphans.first().map(|VolumeOrphan { volume, orphan }| {
        let seconds = now().saturating_sub(orphan.time.as_second());
        let oldest = Some(Example { volume: volume.clone(), node: orphan.node.clone(), seconds });
        pending(&Pending { count: status.orphans.len(), oldest })
    });
    let unless_none = |it: &Pending| Vec::from_iter((it.count > 0).then(|| pending(it)));
    let sections: [(_, Vec<_>); _] = [
        ("leader", vec![leader]),
        ("attached", vec![status.attached.to_string()]),
        ("attaching", unless_none(&status.attaching)),
        ("detaching", unless_none(&status.detaching)),
        ("errors", errors.collect()),
        ("dead nodes", dead_nodes.collect()),
        ("orphans", Vec::from_iter(orphans)),
        ("multi-attached", status.multi_attached.iter().map(ToString::to_string).collect()),
    ];
    let mut lines = vec![status.driver.to_string()];
    for (title, mut entries) in sections {
        if entries.len() > MAX_SHOWN {
            let more = entries.split_off(MAX_SHOWN).len();
            entries.push(format!("and {more} more"));
        }
        let titles = [title].into_iter().chain(std::iter::repeat(""));
        lines.extend(titles.zip(entries).map(|(title, entry)| format!("  {title:<16}{entry}")));
    }
    lines
}

fn pending(Pending { count, oldest }: &Pending) -> String {
    match oldest {
        Some(Example { volume, node, seconds }) => format!("{count} (oldest {}: {volume} on {node})", age(*seconds)),
        None => count.to_string(),
    }
}

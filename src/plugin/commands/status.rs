//! `status`: a verdict, and a few lines for each driver.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::timeout;

use super::{
    output::{document, now},
    waiter::Waiter,
};
use crate::plugin::{
    cli::Status,
    cluster::{Cluster, Watches},
    decide::{
        age,
        status::{self, DriverStatus, Example, LeaseState, Pending, VolumeOrphan},
    },
    exit::TimedOut,
    objects::{CsiDriver, Lease, Pod},
    snapshot::{Kind, Snapshot},
    terminal::{self, Colour, Palette, plain},
};

/// Of each list, so that a cluster fits a screen.
const MAX_SHOWN: usize = 5;
/// Leases change too often to watch, and run out without any change.
const LEASE_CHECK: Duration = Duration::from_secs(5);

pub async fn status(cluster: &Cluster, flags: &Status) -> Result<()> {
    let waiter = Waiter::new(cluster, flags.timeout);
    let mut snapshot =
        cluster.list_all(&[Kind::Attachment, Kind::Volume, Kind::Node, Kind::CsiDriver, Kind::Pod]).await?;
    let mut drivers = summarise(cluster, &mut snapshot, flags).await?;
    if flags.wait {
        let unknown = flags.driver.as_ref().filter(|_| drivers.is_empty());
        if let Some(driver) = unknown {
            ensure!(
                cluster.decide(|snapshot| snapshot.exists::<CsiDriver>(driver)).await?,
                "driver {driver} is not found"
            );
        }
        // Pods that cannot be seen might wait.
        cluster.decide_with(&mut snapshot, |snapshot| snapshot.all::<Pod>().map(drop)).await?;
        drop(snapshot);
        let following = timeout(waiter.time_left(), follow(cluster, flags, &mut drivers));
        terminal::with_progress("waiting", following).await.unwrap_or(Ok(()))?;
    }

    let printed = print(&drivers, flags);
    if flags.wait && !is_well(&drivers) {
        bail!(TimedOut("not all is well".into()));
    }
    printed
}

fn is_well(drivers: &[DriverStatus]) -> bool {
    drivers.iter().all(|it| it.healthy)
}

async fn summarise(cluster: &Cluster, snapshot: &mut Snapshot, flags: &Status) -> Result<Vec<DriverStatus>> {
    let mut drivers = cluster.decide_with(snapshot, |snapshot| status::all(snapshot, now())).await?;
    drivers.retain(|it| flags.driver.as_ref().is_none_or(|driver| *it.driver == **driver));
    Ok(drivers)
}

/// Keeps `drivers` current until all is well.
async fn follow(cluster: &Cluster, flags: &Status, drivers: &mut Vec<DriverStatus>) -> Result<()> {
    let mut watches = Watches::of_all_volumes(cluster);
    while !is_well(drivers) {
        timeout(LEASE_CHECK, watches.changed()).await.unwrap_or(Ok(()))?;
        if watches.is_current() {
            watches.snapshot.forget::<Lease>();
            *drivers = summarise(cluster, &mut watches.snapshot, flags).await?;
        }
    }
    Ok(())
}

fn print(drivers: &[DriverStatus], flags: &Status) -> Result<()> {
    if let Some(format) = flags.output {
        return terminal::write(&document(format, drivers)?);
    }
    if drivers.is_empty() {
        terminal::tell("note", "no drivers that attach volumes found");
        return Ok(());
    }
    let details = drivers.iter().flat_map(lines).map(|line| plain(&line));
    let all = verdict(drivers, Palette::detect()).into_iter().chain([String::new()]).chain(details);
    terminal::write(&all.map(|line| line + "\n").collect::<String>())
}

fn verdict(drivers: &[DriverStatus], palette: Palette) -> Vec<String> {
    let mut troubled: Vec<_> = drivers.iter().filter_map(|it| Some((it, it.trouble()?))).collect();
    troubled.sort_by_key(|(_, trouble)| !trouble.is_fault);
    let mut lines = Vec::new();
    for (status, trouble) in troubled {
        let pods = match status.waiting_pods {
            Some(1) => "1 pod waits; ".into(),
            Some(count @ 2..) => format!("{count} pods wait; "),
            _ => String::new(),
        };
        let (colour, sign) = if trouble.is_fault { (Colour::Red, "✗") } else { (Colour::Yellow, "·") };
        lines.push(palette.paint(colour, &plain(&format!("{sign} {}: {pods}{}", status.driver, trouble.message))));
        lines.push(plain(&format!("  Next: {}", trouble.next)));
    }
    if lines.is_empty() && drivers.iter().any(|it| it.waiting_pods.is_none()) {
        lines.push(palette.paint(Colour::Yellow, "? no fault is found, but RBAC hides whether pods wait"));
    } else if lines.is_empty() {
        lines.push(palette.paint(Colour::Green, "✓ all is well"));
    }
    lines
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
        ("waiting pods", Vec::from_iter(status.waiting_pods.map(|count| count.to_string()))),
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

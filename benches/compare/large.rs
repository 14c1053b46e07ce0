//! The parts that need a cluster full of attached volumes.

use std::time::Instant;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use testbed::{Attacher, Options};

use crate::fleet::Fleet;
use crate::report::Figure;
use crate::watching::settle;
use crate::{Bench, MIB, TUNED, Trial, fill, relist};

const LARGE: usize = 10_000;
const LARGE_RUNS: u32 = 3;
const HUGE: usize = 100_000;
const HUGE_RUNS: u32 = 1;
/// More than two attaches take, with their retries, and less than any fleet.
const MAX_WRITES: f64 = 40.0;

pub async fn large_cluster(bench: &Bench) -> Result<()> {
    let own = Fleet::start(Options::default()).await?;
    let stranger = own.neighbour().await?;
    fill::attached(bench, &own, LARGE).await?;
    for trial in bench.trials(LARGE_RUNS) {
        let (seconds, peak) = start(&own, &trial).await?;
        bench.add(&trial, Figure::Start(LARGE), seconds)?;
        bench.add(&trial, Figure::Memory(LARGE), peak)?;
        let (_, peak) = start(&stranger, &trial).await?;
        bench.add(&trial, Figure::MemoryAmongForeign(LARGE), peak)?;

        let standby = standby(&own, &trial, LARGE).await?;
        bench.add(&trial, Figure::StandbyMemory(LARGE), standby.resident()? as f64 / MIB)?;
        drop(standby);
        own.scene.lease().delete().await?;
    }
    Ok(())
}

pub async fn huge_cluster(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options::default()).await?;
    fill::attached(bench, &fleet, HUGE).await?;
    for trial in bench.trials(HUGE_RUNS) {
        bench.add(&trial, Figure::MemoryWithRelist(HUGE), peak_with_relist(&fleet, &trial).await?)?;

        let standby = standby(&fleet, &trial, HUGE).await?;
        bench.add(&trial, Figure::StandbyMemory(HUGE), standby.resident()? as f64 / MIB)?;
        bench.add(&trial, Figure::NewLeader(HUGE), promote(&fleet, standby).await?)?;
        fleet.scene.lease().delete().await?;
    }
    Ok(())
}

/// The seconds from a start until the first attach, and the peak memory.
async fn start(fleet: &Fleet, trial: &Trial) -> Result<(f64, f64)> {
    let new = fleet.volume_amid_others("new")?;
    fleet.request(&new).await?;
    let (writes, start) = (fleet.writes().await?, Instant::now());
    let attacher = fleet.attacher(trial).flags(TUNED).start()?;
    fleet.attached(&attacher, [&new]).await?;
    let seconds = start.elapsed().as_secs_f64();
    let peak = finish(fleet, attacher, LARGE, writes).await?;
    fleet.discard(&new).await?;
    Ok((seconds, peak))
}

async fn peak_with_relist(fleet: &Fleet, trial: &Trial) -> Result<f64> {
    let (proxy, unseen) = (fleet.scene.proxy()?, fleet.volume_amid_others("unseen")?);
    let (writes, start) = (fleet.writes().await?, Instant::now());
    let attacher = fleet.attacher(trial).through(&proxy).flags(TUNED).start()?;
    relist::listed_since(&attacher, &proxy, start).await?;
    settle(&attacher, 0).await?;
    let expired = relist::force(fleet, &proxy, &unseen).await?;
    fleet.attached(&attacher, [&unseen]).await?;
    relist::listed_since(&attacher, &proxy, expired).await?;
    let peak = finish(fleet, attacher, HUGE, writes).await?;
    fleet.discard(&unseen).await?;
    Ok(peak)
}

/// Starts a replica while the benchmark holds the Lease. Returns when it has done all that it does while it waits.
async fn standby(fleet: &Fleet, trial: &Trial, size: usize) -> Result<Attacher> {
    let metadata = json!({ "namespace": "default", "name": fleet.scene.lease().name() });
    let spec = json!({ "holderIdentity": "benchmark", "leaseDurationSeconds": 3600 });
    let held = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec });
    fleet.scene.api.create(held).await?;
    let standby = fleet.attacher(trial).flags(TUNED).flags(["--leader-election"]).start()?;
    // The first period may hold only the start, and the second only the wait for the first list.
    for _ in 0..2 {
        settle(&standby, size).await?;
    }
    Ok(standby)
}

/// The seconds until a new leader's first attach. The clock starts at the `acquireTime` that it writes, so neither
/// how a leader leaves nor how often a standby looks plays a part.
async fn promote(fleet: &Fleet, standby: Attacher) -> Result<f64> {
    let (lease, waiting) = (fleet.scene.lease(), fleet.volume_amid_others("waiting")?);
    fleet.request(&waiting).await?;
    lease.patch(json!({ "spec": { "holderIdentity": "", "leaseDurationSeconds": 1 } })).await?;
    fleet.attached(&standby, [&waiting]).await?;
    let attached = Timestamp::now();
    let acquired = serde_json::from_value(lease.get().await?["spec"]["acquireTime"].take())?;
    drop(standby);
    fleet.discard(&waiting).await?;
    Ok(attached.duration_since(acquired).as_secs_f64())
}

/// Stops the attacher once it is idle, and gives its peak memory in MiB. It must have left the attached volumes alone.
async fn finish(fleet: &Fleet, attacher: Attacher, size: usize, writes_before: f64) -> Result<f64> {
    settle(&attacher, size).await?;
    let writes = fleet.writes().await? - writes_before;
    ensure!(writes <= MAX_WRITES, "the attacher made {writes} writes, so it rewrote volumes that were attached");
    Ok(attacher.peak_resident()? as f64 / MIB)
}

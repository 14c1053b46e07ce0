//! The parts that need a cluster full of attached volumes.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use testbed::{Attacher, Options};

use crate::fleet::Fleet;
use crate::report::Figure;
use crate::watching::settle;
use crate::{Bench, MIB, TUNED, Trial, fill, relist};

/// More than two attaches take, with their retries, and less than any fleet.
const MAX_WRITES: f64 = 40.0;

pub async fn large_cluster(bench: &Bench) -> Result<()> {
    let size = bench.options.sizes.iter().copied().max().context("--sizes is empty")?;
    let own = Fleet::start(Options::default()).await?;
    let stranger = own.neighbour().await?;
    fill::attached(bench, &own, 0..size).await?;
    for (fleet, time, memory) in [
        (&own, Figure::Start(size), Figure::Memory(size)),
        (&stranger, Figure::StartAmongForeign(size), Figure::MemoryAmongForeign(size)),
    ] {
        let new = fleet.volume_amid_others("new")?;
        for trial in bench.trials() {
            fleet.request(&new).await?;
            let writes = fleet.writes().await?;
            let start = Instant::now();
            let attacher = fleet.attacher(&trial).flags(TUNED).start()?;
            fleet.attached(&attacher, [&new]).await?;
            let seconds = start.elapsed().as_secs_f64();
            let peak = finish(fleet, attacher, size, writes).await?;
            bench.add(trial.column, time.clone(), seconds);
            bench.add(trial.column, memory.clone(), peak);
            fleet.discard(&new).await?;
        }
    }
    Ok(())
}

pub async fn huge_cluster(bench: &Bench) -> Result<()> {
    let size = bench.options.huge;
    let fleet = Fleet::start(Options::default()).await?;
    fill::attached(bench, &fleet, 0..size).await?;
    for trial in bench.trials() {
        memory_with_relist(bench, &fleet, &trial, size).await?;
        new_leader(bench, &fleet, &trial, size).await?;
    }
    Ok(())
}

async fn memory_with_relist(bench: &Bench, fleet: &Fleet, trial: &Trial, size: usize) -> Result<()> {
    let (proxy, unseen) = (fleet.scene.proxy()?, fleet.volume_amid_others("unseen")?);
    let (writes, start) = (fleet.writes().await?, Instant::now());
    let attacher = fleet.attacher(trial).through(&proxy).flags(TUNED).start()?;
    relist::listed_since(&attacher, &proxy, start).await?;
    settle(&attacher, 0).await?;
    let expired = relist::force(fleet, &proxy, &unseen).await?;
    fleet.attached(&attacher, [&unseen]).await?;
    relist::listed_since(&attacher, &proxy, expired).await?;
    bench.add(trial.column, Figure::MemoryWithRelist(size), finish(fleet, attacher, size, writes).await?);
    fleet.discard(&unseen).await
}

/// The benchmark holds the Lease until the standby has done all that it does while it waits. The clock starts at the
/// `acquireTime` that the standby writes, so neither how a leader leaves nor how often a standby looks plays a part.
async fn new_leader(bench: &Bench, fleet: &Fleet, trial: &Trial, size: usize) -> Result<()> {
    let (waiting, late) = (fleet.volume_amid_others("waiting")?, fleet.volume_amid_others("late")?);
    let lease = fleet.scene.lease();
    let metadata = json!({ "namespace": "default", "name": lease.name() });
    let spec = json!({ "holderIdentity": "benchmark", "leaseDurationSeconds": 3600 });
    let held = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec });
    fleet.scene.api.create(held).await?;
    fleet.provision(&late).await?;
    let election = ["--leader-election", "--leader-election-retry-period=1s"];
    let standby = fleet.attacher(trial).flags(TUNED).flags(election).start()?;
    // The first period may hold only the start, and the second only the wait for the first list.
    for _ in 0..2 {
        settle(&standby, size).await?;
    }
    fleet.request(&waiting).await?;
    lease.patch(json!({ "spec": { "holderIdentity": "", "leaseDurationSeconds": 1 } })).await?;

    let attached_at = async |volume| fleet.attached(&standby, [volume]).await.map(|()| Timestamp::now());
    let change_of_hands = async {
        let mut taken = lease.wait("is taken", |lease| lease["spec"]["acquireTime"].is_string()).await?;
        fleet.ask(&late).await?;
        Ok(serde_json::from_value::<Timestamp>(taken["spec"]["acquireTime"].take())?)
    };
    let (acquired, first, second) = tokio::try_join!(change_of_hands, attached_at(&waiting), attached_at(&late))?;
    bench.add(trial.column, Figure::NewLeader(size), first.duration_since(acquired).as_secs_f64());
    bench.add(trial.column, Figure::NewLeaderLate(size), second.duration_since(acquired).as_secs_f64());
    drop(standby);
    lease.delete().await?;
    fleet.discard(&waiting).await?;
    fleet.discard(&late).await
}

/// Stops the attacher once it is idle, and gives its peak memory in MiB. It must have left the attached volumes alone.
async fn finish(fleet: &Fleet, attacher: Attacher, size: usize, writes_before: f64) -> Result<f64> {
    settle(&attacher, size).await?;
    let writes = fleet.writes().await? - writes_before;
    ensure!(writes <= MAX_WRITES, "the attacher made {writes} writes, so it rewrote volumes that were attached");
    Ok(attacher.peak_resident()? as f64 / MIB)
}

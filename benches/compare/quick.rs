//! The parts that need no large cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use testbed::{Answer, Attacher, Options, Signal, until};
use tokio::time::sleep;

use crate::fleet::{Fleet, each, node};
use crate::table::median;
use crate::{Bench, MIB, TUNED, Trial, awaiting};

const SECOND: Duration = Duration::from_secs(1);
const HUNG_CALLS: usize = 30;

pub async fn latency(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options::default()).await?;
    let count = bench.options.burst as usize / 10;
    for trial in bench.trials() {
        let attacher = fleet.attacher(&trial).flags(TUNED).start()?;
        fleet.attached(&attacher, &fleet.request("v0", "n0").await?).await?;
        bench.table.add(&trial, "Idle memory, MiB", attacher.resident()? as f64 / MIB);
        let mut samples = Vec::new();
        for volume in (1..=count).map(|index| format!("v{index}")) {
            fleet.provision(&volume, false).await?;
            // A real PV is there well before its attachment.
            sleep(Duration::from_millis(20)).await;
            let start = Instant::now();
            fleet.attached(&attacher, &fleet.scene.attachment(&volume, "n0").await?).await?;
            samples.push(start.elapsed().as_secs_f64() * 1e3);
        }
        bench.table.add(&trial, "One attach, median ms", median(&samples).context("no samples")?);
        drop(attacher);
        each(0..count + 1, async |index| fleet.discard(&format!("v{index}"), "n0").await).await?;
    }
    Ok(())
}

pub async fn default_burst(bench: &Bench) -> Result<()> {
    let count = bench.options.burst as usize / 10;
    let fleet = Fleet::start(Options::default()).await?;
    fleet.scene.driver.on_publish(|_| Answer::ok().delayed(Duration::from_millis(100)));
    for (index, trial) in bench.trials().iter().enumerate() {
        let (_attacher, seconds) = burst(&fleet, trial, &[], count, index == 0).await?;
        bench.table.add(trial, &format!("Default flags, {count} attaches of 100 ms each, s"), seconds);
    }
    Ok(())
}

pub async fn tuned_burst(bench: &Bench) -> Result<()> {
    let count = bench.options.burst as usize;
    let fleet = Fleet::start(Options { audit: true, ..Options::default() }).await?;
    let tally = || -> Result<_> {
        let writes = fleet.scene.cluster.audit()?.iter().filter(|entry| entry.is_write()).count();
        Ok((writes, fleet.scene.driver.publishes().len()))
    };
    for (index, trial) in bench.trials().iter().enumerate() {
        let before = tally()?;
        let (attacher, seconds) = burst(&fleet, trial, &TUNED, count, index == 0).await?;
        // Work that trails the last attach counts too.
        sleep(SECOND).await;
        let (cpu, after) = (attacher.cpu_time()?, tally()?);
        bench.table.add(trial, &format!("Tuned flags, {count} attaches, s"), seconds);
        bench.table.add(trial, "CPU for each attach, ms", cpu.as_secs_f64() * 1e3 / count as f64);
        bench.table.add(trial, "API writes for each attach", (after.0 - before.0) as f64 / count as f64);
        bench.table.add(trial, "Driver calls for each attach", (after.1 - before.1) as f64 / count as f64);
    }
    Ok(())
}

/// Times an attacher from its start until it has attached `count` waiting volumes, which the `first` burst creates.
async fn burst(fleet: &Fleet, trial: &Trial, flags: &[&str], count: usize, first: bool) -> Result<(Attacher, f64)> {
    each(0..count, async |index| {
        let (volume, node) = (format!("v{index}"), node(index));
        if first { fleet.request(&volume, &node).await.map(drop) } else { fleet.reset(&volume, &node).await }
    })
    .await?;
    fleet.attachments.until(|census| (census.count(), census.count_attached()) == (count, 0)).await?;
    let start = Instant::now();
    let attacher = fleet.attacher(trial).flags(flags).start()?;
    awaiting(&attacher, fleet.attachments.until(|census| census.count_attached() == count)).await?;
    Ok((attacher, start.elapsed().as_secs_f64()))
}

pub async fn failover(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options::default()).await?;
    for (index, trial) in bench.trials().iter().enumerate() {
        let replica = |host| fleet.attacher(trial).hostname(host).flags(["--leader-election"]).start();
        let leader = replica("leader")?;
        fleet.attached(&leader, &fleet.request(&format!("before{index}"), "n0").await?).await?;
        let standby = replica("standby")?;
        sleep(2 * SECOND).await;
        let start = Instant::now();
        leader.signal(Signal::TERM)?;
        leader.exited().await?;
        fleet.attached(&standby, &fleet.request(&format!("after{index}"), "n0").await?).await?;
        bench.table.add(trial, "SIGTERM to the leader until the next attach, s", start.elapsed().as_secs_f64());
        drop(standby);
        fleet.forget_leader().await?;
    }
    Ok(())
}

pub async fn hung_node(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options::default()).await?;
    let driver = &fleet.scene.driver;
    driver.on_publish(|request| if request.node_id == "id-n0" { Answer::hang() } else { Answer::ok() });
    for trial in bench.trials() {
        each(0..HUNG_CALLS, async |index| fleet.request(&format!("v{index}"), "n0").await).await?;
        // The API rate is lifted and the workers stay as they are by default.
        let attacher = fleet.attacher(&trial).flags(&TUNED[..2]).start()?;
        until("calls hang", async || Ok(driver.in_flight() > 0)).await?;
        sleep(SECOND).await;
        let start = Instant::now();
        fleet.attached(&attacher, &fleet.request("urgent", "n1").await?).await?;
        let figure = format!("One attach while {HUNG_CALLS} hang on another node, s");
        bench.table.add(&trial, &figure, start.elapsed().as_secs_f64());
        drop(attacher);
        fleet.discard("urgent", "n1").await?;
        each(0..HUNG_CALLS, async |index| fleet.discard(&format!("v{index}"), "n0").await).await?;
    }
    Ok(())
}

//! The parts that processors set the pace of: one attach, and very many.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::Options;
use tokio::time::sleep;

use crate::fill::Backlog;
use crate::fleet::{Fleet, each};
use crate::report::{Column, Figure, median};
use crate::{Bench, MIB, SECOND, TUNED, floor};

pub async fn latency(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options::default()).await?;
    let volumes = fleet.volumes("single", 1 + (bench.options.burst as usize).div_ceil(20));
    let (first, others) = volumes.split_at(1);
    for trial in bench.trials() {
        let attacher = fleet.attacher(&trial).flags(TUNED).start()?;
        fleet.attach(&attacher, first).await?;
        bench.add(trial.column, Figure::IdleMemory, attacher.resident()? as f64 / MIB);
        let mut samples = Vec::new();
        for volume in others {
            fleet.provision(volume).await?;
            // A real PV is there well before its attachment.
            sleep(Duration::from_millis(20)).await;
            let start = Instant::now();
            fleet.ask(volume).await?;
            fleet.attached(&attacher, [volume]).await?;
            samples.push(start.elapsed().as_secs_f64() * 1e3);
        }
        bench.add(trial.column, Figure::OneAttach, median(&samples).context("no samples")?);
        drop(attacher);
        each(&volumes, async |volume| fleet.discard(volume).await).await?;
    }
    Ok(())
}

pub async fn tuned_burst(bench: &Bench) -> Result<()> {
    let count = bench.options.burst as usize;
    let fleet = Fleet::start(Options::default()).await?;
    let backlog = Backlog::new(&fleet, count).await?;
    let add_each = |column, figure, total: f64| bench.add(column, figure, total / count as f64);
    for trial in bench.trials_with_floor() {
        backlog.reset(&fleet).await?;
        let (writes, calls) = (fleet.writes().await?, fleet.scene.driver.publishes().len());
        let own_cpu = own_cpu_time()?;
        if trial.column == Column::Floor {
            bench.add(
                trial.column,
                Figure::TunedBurst(count),
                floor::run(&fleet, &backlog.volumes).await?.as_secs_f64(),
            );
        } else {
            let start = Instant::now();
            let attacher = fleet.attacher(&trial).flags(TUNED).start()?;
            fleet.attached(&attacher, &backlog.volumes).await?;
            bench.add(trial.column, Figure::TunedBurst(count), start.elapsed().as_secs_f64());
            // Work that trails the last attach counts too.
            sleep(SECOND).await;
            add_each(trial.column, Figure::CpuPerAttach, attacher.cpu_time()?.as_secs_f64() * 1e3);
        }
        add_each(trial.column, Figure::HarnessCpuPerAttach, (own_cpu_time()? - own_cpu).as_secs_f64() * 1e3);
        let writes = fleet.writes().await? - writes;
        ensure!(writes >= 3.0 * count as f64, "{count} attaches took only {writes} writes, so some were not undone");
        add_each(trial.column, Figure::WritesPerAttach, writes);
        add_each(trial.column, Figure::CallsPerAttach, (fleet.scene.driver.publishes().len() - calls) as f64);
    }
    Ok(())
}

/// That of this process, which holds the driver and the watch that sees the outcome.
fn own_cpu_time() -> Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string("/proc/self/stat")?;
    let (_, after_name) = stat.rsplit_once(") ").context("/proc/self/stat has no name")?;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| Ok(TICK * ticks.parse::<u32>()?)).sum()
}

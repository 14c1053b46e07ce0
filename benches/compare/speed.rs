//! The attacher by itself in a small cluster: one attach, and very many.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::Options;
use tokio::time::sleep;

use crate::fill::Backlog;
use crate::fleet::{Fleet, each};
use crate::report::{Figure, median};
use crate::{Bench, MIB, SECOND, TUNED};

const RUNS: u32 = 3;
const SINGLE_ATTACHES: usize = 100;
const BURST: usize = 1000;

pub async fn idle(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options::default()).await?;
    let volumes = fleet.volumes("single", 1 + SINGLE_ATTACHES);
    let (first, others) = volumes.split_at(1);
    for trial in bench.trials(RUNS) {
        if trial.round == 0 {
            bench.add(&trial, Figure::Binary, fs::metadata(&trial.binary)?.len() as f64 / 1e6)?;
        }
        let attacher = fleet.attacher(&trial).flags(TUNED).start()?;
        fleet.attach(&attacher, first).await?;
        bench.add(&trial, Figure::IdleMemory, attacher.resident()? as f64 / MIB)?;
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
        bench.add(&trial, Figure::OneAttach, median(&samples).context("no samples")?)?;
        drop(attacher);
        each(&volumes, async |volume| fleet.discard(volume).await).await?;
    }
    Ok(())
}

pub async fn burst(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options::default()).await?;
    let backlog = Backlog::new(&fleet, BURST).await?;
    for trial in bench.trials(RUNS) {
        backlog.reset(&fleet).await?;
        let (writes, start) = (fleet.writes().await?, Instant::now());
        let attacher = fleet.attacher(&trial).flags(TUNED).start()?;
        fleet.attached(&attacher, &backlog.volumes).await?;
        let seconds = start.elapsed().as_secs_f64();
        // Work that trails the last attach counts too.
        sleep(SECOND).await;
        let cpu = attacher.cpu_time()?;
        let writes = fleet.writes().await? - writes;
        ensure!(writes >= 3.0 * BURST as f64, "{BURST} attaches took only {writes} writes, so some were not undone");
        bench.add(&trial, Figure::Burst(BURST), seconds)?;
        bench.add(&trial, Figure::CpuPerAttach, cpu.as_secs_f64() * 1e3 / BURST as f64)?;
    }
    Ok(())
}

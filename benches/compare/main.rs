//! Measures our attacher, and any other, side by side on a real control plane.

mod fleet;
mod growth;
mod outage;
mod quick;
mod table;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use testbed::Attacher;

use table::Table;

/// Lifts the limits that would otherwise be what is measured.
const TUNED: [&str; 3] = ["--kube-api-qps=2000", "--kube-api-burst=2000", "--worker-threads=100"];
const MIB: f64 = 1024.0 * 1024.0;

/// Measures attachers side by side, and prints medians, ranges and ratios.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Options {
    /// Another attacher to compare with
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,
    /// Our attacher, such as the static build [default: the one that Cargo has built]
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_csi-attacher"), hide_default_value = true)]
    ours: PathBuf,
    /// How often to measure each figure
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// The parts to run [default: all]
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// Attaches in tuned-burst; latency and default-burst make a tenth as many
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(10..))]
    burst: u32,
    /// Volumes in the cluster for growth; large-cluster uses the largest
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "1000,10000")]
    sizes: Vec<usize>,
    /// Cargo passes this when it benchmarks, and not when it tests.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// Each part has a control plane of its own, which all binaries and repeats share. The last two share one.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Idle memory, and one attach at a time
    Latency,
    /// Many attaches of 100 ms each, with default flags
    DefaultBurst,
    /// Many attaches with high limits: time, CPU, writes and calls
    TunedBurst,
    /// The next attach after the leader is stopped
    Failover,
    /// An attach while calls for another node hang
    HungNode,
    /// Two backlogs, ten dead nodes, and a back end that takes one call for each node; measured once
    Outage,
    /// Start-up time and memory among many volumes, our driver's or another's
    LargeCluster,
    /// Start-up, relist, resync, drain and PV deletion at each size
    Growth,
}

/// One measurement of one binary.
#[derive(Clone)]
struct Trial {
    /// The table's column: 0 for ours.
    column: usize,
    binary: PathBuf,
    repeat: u16,
}

struct Bench {
    options: Options,
    table: Table,
}

impl Bench {
    fn wants(&self, part: Part) -> bool {
        self.options.only.is_empty() || self.options.only.contains(&part)
    }

    /// The binaries alternate in going first, so that neither always meets a warmer or fuller server.
    fn trials(&self) -> Vec<Trial> {
        let round = |repeat| {
            let binaries = [&self.options.ours].into_iter().chain(&self.options.peer).cloned();
            let mut trials: Vec<_> =
                binaries.enumerate().map(|(column, binary)| Trial { column, binary, repeat }).collect();
            if repeat % 2 == 1 {
                trials.reverse();
            }
            trials
        };
        (0..self.options.repeats).flat_map(round).collect()
    }

    async fn run(&self) -> Result<()> {
        for trial in self.trials().iter().filter(|trial| trial.repeat == 0) {
            let file = fs::metadata(&trial.binary).with_context(|| trial.binary.display().to_string())?;
            self.table.add(trial, "Binary, MB", file.len() as f64 / 1e6);
        }
        for &part in Part::value_variants().iter().filter(|&&part| self.wants(part)) {
            match part {
                Part::Latency => quick::latency(self).await?,
                Part::DefaultBurst => quick::default_burst(self).await?,
                Part::TunedBurst => quick::tuned_burst(self).await?,
                Part::Failover => quick::failover(self).await?,
                Part::HungNode => quick::hung_node(self).await?,
                Part::Outage => outage::run(self).await?,
                Part::LargeCluster | Part::Growth => return growth::run(self).await,
            }
        }
        Ok(())
    }
}

/// Waits for something that `attacher` is to bring about. Fails if it ends, or takes absurdly long.
async fn awaiting(attacher: &Attacher, outcome: impl Future<Output = Result<()>>) -> Result<()> {
    let ended = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            attacher.ensure_running()?;
        }
    };
    tokio::select! {
        outcome = tokio::time::timeout(Duration::from_secs(1800), outcome) => outcome.context("the attacher is stuck")?,
        error = ended => error,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let bench = Bench { options: Options::parse(), table: Table::default() };
    let outcome = bench.run().await;
    print!("{}", bench.table);
    outcome
}

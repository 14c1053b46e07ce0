//! Measures our attacher and the Go attacher, one after the other, on a real control plane.

mod drain;
mod etcd;
mod fill;
mod fleet;
mod handover;
mod hung_node;
mod large;
mod outage;
mod pods;
mod relist;
mod report;
mod speed;
mod volume;
mod watching;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, slice, thread};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use report::{Column, Figure, Results};

/// Lifts Go's rate limit, and leaves the workers as they are by default.
const UNLIMITED: [&str; 2] = ["--kube-api-qps=2000", "--kube-api-burst=2000"];
/// Lifts the limits that would otherwise be what is measured.
const TUNED: [&str; 3] = [UNLIMITED[0], UNLIMITED[1], "--worker-threads=100"];
const MIB: f64 = 1024.0 * 1024.0;
const SECOND: Duration = Duration::from_secs(1);

/// Measures both attachers, prints medians and ranges, and saves all samples.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Options {
    /// The Go attacher
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,
    /// Our attacher, such as the static build [default: the one that Cargo has built]
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_csi-attacher"), hide_default_value = true)]
    ours: PathBuf,
    /// How often to measure each figure [default: from once for a long part to five times for a short one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// The parts to run [default: all]
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// After each part, replace all figures in docs/ with those of this run
    #[arg(long)]
    save: bool,
    /// Measure nothing: replace all figures in docs/ with these samples, or redraw them from docs/figures.json
    #[arg(long, value_name = "SAMPLES", num_args = 0.., conflicts_with = "save")]
    publish: Option<Vec<PathBuf>>,
    /// Cargo passes this when it benchmarks, and not when it tests.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// In the order in which they run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Pods move to another node
    Drain,
    /// Pods start while the calls for another node hang
    HungNode,
    /// A pod starts as the leader stops
    Handover,
    /// Pods wait for the storage system to come back
    Outage,
    /// Idle memory, one attach at a time, and the size of the binary
    Idle,
    /// The time and CPU that many attaches take
    Burst,
    /// Start-up time and memory among 10,000 volumes
    LargeCluster,
    /// Memory and a new leader's first attach among 100,000 volumes
    HugeCluster,
}

impl Part {
    async fn measure(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Drain => drain::run(bench).await,
            Self::HungNode => hung_node::run(bench).await,
            Self::Handover => handover::run(bench).await,
            Self::Outage => outage::run(bench).await,
            Self::Idle => speed::idle(bench).await,
            Self::Burst => speed::burst(bench).await,
            Self::LargeCluster => large::large_cluster(bench).await,
            Self::HugeCluster => large::huge_cluster(bench).await,
        }
    }
}

/// One run of one attacher.
struct Trial {
    column: Column,
    binary: PathBuf,
    /// Counts from 0 in each column.
    round: u32,
    rounds: u32,
}

struct Bench {
    options: Options,
    machine: String,
    results: RefCell<Results>,
    /// Written after each sample, so that a run that is cut short loses nothing.
    samples: PathBuf,
}

impl Bench {
    /// For a part that runs with default flags, in which Go's rate limit may decide the outcome.
    fn trials_with_and_without_limit(&self, default_runs: u32) -> Vec<Trial> {
        self.trials_of(&[Column::Peer, Column::PeerUnlimited], default_runs)
    }

    /// For a part that gives both attachers the [`TUNED`] flags.
    fn trials(&self, default_runs: u32) -> Vec<Trial> {
        self.trials_of(&[Column::Peer], default_runs)
    }

    /// The columns take turns in going first, so that none always meets a warmer or fuller server.
    fn trials_of(&self, peer_columns: &[Column], default_runs: u32) -> Vec<Trial> {
        let mut columns = vec![(Column::Ours, &self.options.ours)];
        if let Some(peer) = &self.options.peer {
            columns.extend(peer_columns.iter().map(|&column| (column, peer)));
        }
        let rounds = self.options.runs.unwrap_or(default_runs);
        let mut trials = Vec::new();
        for round in 0..rounds {
            trials.extend(columns.iter().map(|&(column, path)| Trial { column, binary: path.clone(), round, rounds }));
            columns.rotate_left(1);
        }
        trials
    }

    fn add(&self, trial: &Trial, figure: Figure, value: f64) -> Result<()> {
        eprintln!("{:16} {:>10}  {}", trial.column.name(), figure.show(value), figure.label());
        self.results.borrow_mut().add(&self.machine, figure, trial.column, value);
        self.results.borrow().write(&self.samples)
    }

    /// A part that fails does not stop the others.
    async fn run(&self) -> Result<()> {
        for binary in self.options.peer.iter().chain([&self.options.ours]) {
            ensure!(binary.is_file(), "{} is not a file", binary.display());
        }
        eprintln!("The samples go to {}", self.samples.display());
        let only = &self.options.only;
        let mut failures = Vec::new();
        for part in Part::value_variants().iter().filter(|part| only.is_empty() || only.contains(part)) {
            let (name, start) = (part.to_possible_value().context("a part has no name")?, Instant::now());
            if let Err(error) = part.measure(self).await {
                let failure = format!("{}: {error:#}", name.get_name());
                eprintln!("{failure}");
                failures.push(failure);
            }
            eprintln!("{} took {:.0?}", name.get_name(), start.elapsed());
            if self.options.save && self.samples.exists() {
                report::publish(Path::new(report::DOCS), slice::from_ref(&self.samples))?;
            }
        }
        println!("{}", report::paragraphs(&self.results.borrow()).map(|it| it.text()).join("\n\n"));
        ensure!(failures.is_empty(), "some parts failed:\n{}", failures.join("\n"));
        Ok(())
    }
}

fn machine() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo").context("reading /proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    Ok(format!("{} cores of {model}", thread::available_parallelism()?))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let options = Options::parse();
    if let Some(runs) = &options.publish {
        return report::publish(Path::new(report::DOCS), runs);
    }
    let samples =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("samples-{}.json", jiff::Timestamp::now().as_second()));
    Bench { options, samples, machine: machine()?, results: RefCell::default() }.run().await
}

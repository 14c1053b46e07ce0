//! Measures our attacher, and any other, side by side on a real control plane.

mod drain;
mod etcd;
mod fill;
mod fleet;
mod floor;
mod growth;
mod hold;
mod large;
mod outage;
mod relist;
mod report;
mod speed;
mod timers;
mod volume;
mod watching;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, slice, thread};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use report::{Column, Figure, Results};

/// Lifts the rate limit, and leaves the workers as they are by default.
const UNLIMITED: [&str; 2] = ["--kube-api-qps=2000", "--kube-api-burst=2000"];
/// Lifts the limits that would otherwise be what is measured.
const TUNED: [&str; 3] = [UNLIMITED[0], UNLIMITED[1], "--worker-threads=100"];
const MIB: f64 = 1024.0 * 1024.0;
const SECOND: Duration = Duration::from_secs(1);

/// Measures attachers side by side, prints medians, ranges and ratios, and saves all samples.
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
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// The parts to run [default: all but growth]
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// Attaches in tuned-burst; default-burst makes a tenth as many, and latency a twentieth
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(10..))]
    burst: u32,
    /// Pods that move in drain
    #[arg(long, value_name = "N", default_value_t = 50)]
    pods: usize,
    /// Volumes in the cluster for growth; large-cluster uses the largest
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "1000,10000")]
    sizes: Vec<usize>,
    /// Volumes in huge-cluster
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    huge: usize,
    /// After each part, put its rows into docs/figures.json, and make the chart and the tables anew
    #[arg(long)]
    save: bool,
    /// Measure nothing: fill a cluster with so many attached volumes, say how to reach it, and wait
    #[arg(long, value_name = "N", conflicts_with = "save")]
    hold: Option<usize>,
    /// Measure nothing: do what --save does with the samples of earlier runs, or with none
    #[arg(long, value_name = "SAMPLES", num_args = 0.., conflicts_with_all = ["hold", "save"])]
    publish: Option<Vec<PathBuf>>,
    /// Cargo passes this when it benchmarks, and not when it tests.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Idle memory, and one attach at a time
    Latency,
    /// Many attaches with high limits, beside a bare client: time, CPU, writes and calls
    TunedBurst,
    /// Start-up time and memory among many volumes, our driver's or another's
    LargeCluster,
    /// Memory with a relist, and a new leader's first attach, among very many volumes
    HugeCluster,
    /// Pods' volumes move to another node, under the controller manager
    Drain,
    /// Many attaches of 100 ms each, with default flags
    DefaultBurst,
    /// The next attach after the leader is stopped
    Failover,
    /// An attach while calls for another node hang
    HungNode,
    /// Two backlogs, ten dead nodes, and a back end that takes one call for each node
    Outage,
    /// Start-up, relist, resync, drain and PV deletion at each size
    Growth,
}

/// One measurement of one binary.
struct Trial {
    column: Column,
    binary: PathBuf,
    repeat: u16,
}

struct Bench {
    options: Options,
    machine: String,
    results: RefCell<Results>,
    /// Written after each sample, so that a run that is cut short loses nothing.
    samples: PathBuf,
    failures: RefCell<Vec<String>>,
}

impl Bench {
    fn wants(&self, part: Part) -> bool {
        self.options.only.contains(&part) || self.options.only.is_empty() && part != Part::Growth
    }

    /// The binaries take turns in going first, so that none always meets a warmer or fuller server.
    fn trials_with_floor(&self) -> Vec<Trial> {
        let mut binaries = vec![(Column::Ours, self.options.ours.clone()), (Column::Floor, PathBuf::new())];
        binaries.extend(self.options.peer.clone().map(|peer| (Column::Peer, peer)));
        let mut trials = Vec::new();
        for repeat in 0..self.options.repeats {
            trials.extend(binaries.iter().cloned().map(|(column, binary)| Trial { column, binary, repeat }));
            binaries.reverse();
        }
        trials
    }

    fn trials(&self) -> Vec<Trial> {
        self.trials_with_floor().into_iter().filter(|trial| trial.column != Column::Floor).collect()
    }

    fn add(&self, column: Column, figure: Figure, value: f64) {
        eprintln!("{:5} {value:9.3} {:3} {}", format!("{column:?}"), figure.unit(), figure.label());
        self.results.borrow_mut().add(&self.machine, figure, column, value);
        self.note(self.results.borrow().write(&self.samples));
    }

    /// Keeps a failure for the end of the run, which goes on.
    fn note(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            eprintln!("Failed: {error:#}");
            self.failures.borrow_mut().push(format!("{error:#}"));
        }
    }

    async fn attempt(&self, name: &str, work: impl Future<Output = Result<()>>) {
        let start = Instant::now();
        self.note(work.await.context(name.to_owned()));
        eprintln!("{name} took {:.0?}", start.elapsed());
        if self.options.save {
            self.note(report::publish(Path::new(report::DOCS), slice::from_ref(&self.samples)));
        }
    }

    async fn part(&self, part: Part, work: impl AsyncFnOnce(&Self) -> Result<()>) {
        if let Some(name) = part.to_possible_value().filter(|_| self.wants(part)) {
            self.attempt(name.get_name(), work(self)).await;
        }
    }

    async fn run(&self) -> Result<()> {
        eprintln!("The samples go to {}", self.samples.display());
        for trial in self.trials().iter().filter(|trial| trial.repeat == 0) {
            let file = fs::metadata(&trial.binary).with_context(|| trial.binary.display().to_string())?;
            self.add(trial.column, Figure::Binary, file.len() as f64 / 1e6);
        }
        self.part(Part::Latency, speed::latency).await;
        self.part(Part::TunedBurst, speed::tuned_burst).await;
        self.part(Part::LargeCluster, large::large_cluster).await;
        self.part(Part::HugeCluster, large::huge_cluster).await;
        self.part(Part::Drain, drain::run).await;
        timers::run(self).await;
        self.part(Part::Outage, outage::run).await;
        self.part(Part::Growth, growth::run).await;

        println!("{}\nThe samples are in {}", report::tables(&self.results.borrow()), self.samples.display());
        let failures = self.failures.borrow();
        ensure!(failures.is_empty(), "some measurements failed:\n{}", failures.join("\n"));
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
    let bench =
        Bench { options, samples, machine: machine()?, results: RefCell::default(), failures: RefCell::default() };
    match bench.options.hold {
        Some(size) => hold::run(&bench, size).await,
        None => bench.run().await,
    }
}

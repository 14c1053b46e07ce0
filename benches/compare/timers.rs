//! The parts that rate limits, timeouts and backoffs set the pace of, and not processors.
//!
//! Our attacher is measured alone. The peer spends minutes on waiting, so its runs overlap, each with its own driver.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::join_all;
use testbed::{Answer, Options, Signal, until};
use tokio::time::sleep;

use crate::fill::Backlog;
use crate::fleet::{Fleet, each, published};
use crate::report::{Column, Figure};
use crate::{Bench, Part, SECOND, Trial, UNLIMITED, outage};

const HUNG_CALLS: usize = 30;
/// Keeps the overlapping runs from starting up at the same time.
const STAGGER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
enum Scenario {
    DefaultBurst,
    BusyNode,
    HungNode,
    Failover,
}

impl Scenario {
    /// The longest first.
    const ALL: [Self; 4] = [Self::DefaultBurst, Self::BusyNode, Self::HungNode, Self::Failover];

    fn part(self) -> Part {
        match self {
            Self::DefaultBurst => Part::DefaultBurst,
            Self::HungNode => Part::HungNode,
            Self::Failover => Part::Failover,
            Self::BusyNode => Part::Outage,
        }
    }

    async fn measure(self, bench: &Bench, host: &Fleet, trial: &Trial) -> Result<()> {
        let (fleet, burst) = (&host.neighbour().await?, bench.options.burst as usize / 10);
        let (figure, value) = match self {
            Self::DefaultBurst => (Figure::DefaultBurst(burst), default_burst(fleet, trial, burst).await?),
            Self::BusyNode => (Figure::BusyNode, outage::busy_node(fleet, trial).await?),
            Self::HungNode => (Figure::HungNode, hung_node(fleet, trial).await?),
            Self::Failover => (Figure::Failover, failover(fleet, trial).await?),
        };
        bench.add(trial.column, figure, value);
        Ok(())
    }
}

pub async fn run(bench: &Bench) {
    let wanted: Vec<_> = Scenario::ALL.into_iter().filter(|scenario| bench.wants(scenario.part())).collect();
    if !wanted.is_empty() {
        bench.attempt(&format!("{wanted:?}"), run_together(bench, &wanted)).await;
    }
}

async fn run_together(bench: &Bench, scenarios: &[Scenario]) -> Result<()> {
    let host = Fleet::start(Options::default()).await?;
    let trials = bench.trials();
    let runs = scenarios.iter().flat_map(|&scenario| trials.iter().map(move |trial| (scenario, trial)));
    let (ours, peers): (Vec<_>, Vec<_>) = runs.partition(|(_, trial)| trial.column == Column::Ours);
    let measure = async |(scenario, trial): (Scenario, &Trial)| {
        let outcome = scenario.measure(bench, &host, trial).await;
        bench.note(outcome.with_context(|| format!("{scenario:?}, {:?}", trial.column)));
    };
    for run in ours {
        measure(run).await;
    }
    let measure = &measure;
    join_all(peers.into_iter().zip(0..).map(|(run, turn)| async move {
        sleep(STAGGER * turn).await;
        measure(run).await;
    }))
    .await;
    Ok(())
}

/// From the attacher's start until it has attached `count` waiting volumes.
async fn default_burst(fleet: &Fleet, trial: &Trial, count: usize) -> Result<f64> {
    fleet.scene.driver.on_publish(|request| published(&request.volume_id).delayed(SECOND / 10));
    let backlog = Backlog::new(fleet, count).await?;
    backlog.reset(fleet).await?;
    let start = Instant::now();
    let attacher = fleet.attacher(trial).start()?;
    fleet.attached(&attacher, &backlog.volumes).await?;
    let seconds = start.elapsed().as_secs_f64();
    drop(attacher);
    each(&backlog.volumes, async |volume| fleet.discard(volume).await).await?;
    Ok(seconds)
}

async fn failover(fleet: &Fleet, trial: &Trial) -> Result<f64> {
    let replica = |host| fleet.attacher(trial).hostname(host).flags(["--leader-election"]).start();
    let leader = replica("leader")?;
    fleet.attach(&leader, &[fleet.volume("before", 0)]).await?;
    let standby = replica("standby")?;
    sleep(2 * SECOND).await;
    let start = Instant::now();
    leader.signal(Signal::TERM)?;
    leader.exited().await?;
    fleet.attach(&standby, &[fleet.volume("after", 0)]).await?;
    Ok(start.elapsed().as_secs_f64())
}

async fn hung_node(fleet: &Fleet, trial: &Trial) -> Result<f64> {
    let (driver, hung) = (&fleet.scene.driver, fleet.node(0).id());
    driver.on_publish(move |request| if request.node_id == hung { Answer::hang() } else { Answer::ok() });
    each(0..HUNG_CALLS, async |number| fleet.request(&fleet.volume(&format!("hung{number}"), 0)).await).await?;
    let attacher = fleet.attacher(trial).flags(UNLIMITED).start()?;
    until("calls hang", async || Ok(driver.in_flight() > 0)).await?;
    sleep(SECOND).await;
    let start = Instant::now();
    fleet.attach(&attacher, &[fleet.volume("urgent", 1)]).await?;
    Ok(start.elapsed().as_secs_f64())
}

//! A pod starts just as the leader stops, as in a rollout.

use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::Signal;
use tokio::time::sleep;
use tokio::try_join;

use crate::fleet::Fleet;
use crate::report::Figure;
use crate::{Bench, Trial, pods};

const RUNS: u32 = 5;
/// Go has this gate off by default, and its standby then waits for the Lease to run out.
const ELECTION: [&str; 2] = ["--leader-election", "--feature-gates=ReleaseLeaderElectionOnExit=true"];
/// Go's standby reads the Lease as it starts, and then every 5 to 11 s.
const MEAN_POLL: Duration = Duration::from_secs(8);

pub async fn run(bench: &Bench) -> Result<()> {
    let fleet = pods::cluster().await?;
    for trial in bench.trials_with_and_without_limit(RUNS) {
        bench.add(&trial, Figure::Handover, wait_for_standby(&fleet, &trial).await?)?;
        fleet.scene.lease().delete().await?;
    }
    Ok(())
}

/// The pod waits from the signal. It is created once the leader has exited, so that only the standby can serve it.
async fn wait_for_standby(fleet: &Fleet, trial: &Trial) -> Result<f64> {
    let volume = fleet.volume(&format!("{:?}{}", trial.column, trial.round), 0);
    pods::claim(fleet, [&volume]).await?;
    let replica = |host| fleet.attacher(trial).hostname(host).flags(ELECTION).start();
    let leader = replica("leader")?;
    fleet.scene.lease().wait("is taken", |lease| lease["spec"]["acquireTime"].is_string()).await?;
    let standby = replica("standby")?;
    // The runs are spread over the time between two polls, so that Go meets neither its best case nor its worst.
    sleep(MEAN_POLL * (2 * trial.round + 1) / (2 * trial.rounds)).await;

    let start = Instant::now();
    leader.signal(Signal::TERM)?;
    leader.exited().await?;
    let ((), mountable) =
        try_join!(pods::schedule(fleet, &volume), pods::mountable(fleet, &standby, slice::from_ref(&volume)))?;
    Ok(pods::mean_wait([start], &mountable))
}

//! Pods arrive while the storage system refuses every attach, and then it comes back.

use std::iter::repeat;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{Answer, Code};
use tokio::try_join;

use crate::report::{Column, Figure};
use crate::{Bench, Trial, pods};

const RUNS: u32 = 1;
const PODS: usize = 30;
const SECONDS: usize = 60;
const OUTAGE: Duration = Duration::from_secs(SECONDS as u64);

pub async fn run(bench: &Bench) -> Result<()> {
    for trial in bench.trials_with_and_without_limit(RUNS) {
        bench.add(&trial, Figure::Outage(SECONDS), wait_after_outage(&trial, &[]).await?)?;
        if trial.column == Column::Ours {
            let wait = wait_after_outage(&trial, &["--transient-error-grace=10m"]).await?;
            bench.add(&trial, Figure::OutageWithGrace(SECONDS), wait)?;
        }
    }
    Ok(())
}

/// The pods wait from the end of the outage. They arrive all through it, and so are at every stage of their backoffs.
async fn wait_after_outage(trial: &Trial, flags: &[&str]) -> Result<f64> {
    let fleet = pods::cluster().await?;
    let volumes = Vec::from_iter((0..PODS).map(|number| fleet.volume(&format!("pod{number}"), number % pods::NODES)));
    pods::claim(&fleet, &volumes).await?;
    let attacher = pods::rested(fleet.attacher(trial).flags(flags)).await?;

    let end = Instant::now() + OUTAGE;
    fleet.scene.driver.on_publish(move |request| {
        if Instant::now() < end {
            return Answer::fail(Code::Unavailable, "the storage system is down");
        }
        pods::published_in_time(&request.volume_id)
    });
    let (_, mountable) =
        try_join!(pods::arrive(&fleet, &volumes, OUTAGE), pods::mountable(&fleet, &attacher, &volumes))?;
    Ok(pods::mean_wait(repeat(end), &mountable))
}

//! Pods start on healthy nodes while every attach to one other node hangs.

use std::time::Duration;

use anyhow::Result;
use testbed::{Answer, Census, until};
use tokio::try_join;

use crate::fleet::each;
use crate::report::Figure;
use crate::watching::patiently;
use crate::{Bench, Trial, pods};

const RUNS: u32 = 1;
const HUNG_PODS: usize = 20;
/// The default `--timeout`. A pod's wait depends on how soon the hung calls time out, so the pods span one such period.
const ARRIVALS: Duration = Duration::from_secs(15);

pub async fn run(bench: &Bench) -> Result<()> {
    for trial in bench.trials_with_and_without_limit(RUNS) {
        bench.add(&trial, Figure::HungNode(HUNG_PODS), wait_on_healthy_nodes(&trial).await?)?;
    }
    Ok(())
}

/// Each run has a cluster of its own, because the controller manager never gives up on the hung pods.
async fn wait_on_healthy_nodes(trial: &Trial) -> Result<f64> {
    let fleet = pods::cluster().await?;
    let hung = Vec::from_iter((0..HUNG_PODS).map(|number| fleet.volume(&format!("hung{number}"), 0)));
    let healthy = Vec::from_iter((1..pods::NODES).map(|node| fleet.volume(&format!("healthy{node}"), node)));
    pods::claim(&fleet, hung.iter().chain(&healthy)).await?;
    let (driver, hung_id) = (&fleet.scene.driver, fleet.node(0).id());
    driver.on_publish(move |request| {
        if request.node_id == hung_id { Answer::hang() } else { pods::published_in_time(&request.volume_id) }
    });
    let attacher = pods::rested(fleet.attacher(trial)).await?;
    each(&hung, async |volume| pods::schedule(&fleet, volume).await).await?;
    patiently(fleet.until_all(&hung, Census::has)).await?;
    until("calls hang", async || Ok(driver.in_flight() > 0)).await?;

    let (arrivals, mountable) =
        try_join!(pods::arrive(&fleet, &healthy, ARRIVALS), pods::mountable(&fleet, &attacher, &healthy))?;
    Ok(pods::mean_wait(arrivals, &mountable))
}

//! All pods leave a node at once for an empty one.

use std::iter::repeat;
use std::time::Instant;

use anyhow::Result;
use testbed::Attacher;
use tokio::try_join;

use crate::fleet::{Fleet, each};
use crate::report::Figure;
use crate::volume::Volume;
use crate::{Bench, pods};

const RUNS: u32 = 3;
const PODS: usize = 30;

pub async fn run(bench: &Bench) -> Result<()> {
    let fleet = pods::cluster().await?;
    let on_node = |node| Vec::from_iter((0..PODS).map(|number| fleet.volume(&format!("pod{number}"), node)));
    let mut places = [on_node(0), on_node(1)];
    populate(bench, &fleet, &places[0]).await?;
    for trial in bench.trials_with_and_without_limit(RUNS) {
        let attacher = pods::rested(fleet.attacher(&trial)).await?;
        places.reverse();
        bench.add(&trial, Figure::Drain(PODS), move_pods(&fleet, &attacher, &places[0]).await?)?;
    }
    Ok(())
}

async fn populate(bench: &Bench, fleet: &Fleet, volumes: &[Volume]) -> Result<()> {
    pods::claim(fleet, volumes).await?;
    each(volumes, async |volume| pods::schedule(fleet, volume).await).await?;
    let attacher = fleet.scene.attacher().binary(&bench.options.ours).quiet().start()?;
    pods::mountable(fleet, &attacher, volumes).await.map(drop)
}

/// The pods wait from the first eviction.
async fn move_pods(fleet: &Fleet, attacher: &Attacher, moved: &[Volume]) -> Result<f64> {
    let start = Instant::now();
    let replace = each(moved, async |volume| {
        pods::evict(fleet, volume).await?;
        pods::schedule(fleet, volume).await
    });
    let ((), mountable) = try_join!(replace, pods::mountable(fleet, attacher, moved))?;
    Ok(pods::mean_wait(repeat(start), &mountable))
}

//! Backlogs, dead nodes and a busy back end, with the default ten workers.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{Answer, Attacher, Code, Gate, Options, until};
use tokio::time::{sleep, timeout};

use crate::fleet::{Fleet, each};
use crate::report::Figure;
use crate::{Bench, SECOND, Trial, UNLIMITED};

const BACKLOG: usize = 200;
const DEAD_NODES: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(2);
const POD_VOLUMES: usize = 8;
/// Retries in lock step need over two minutes.
const GIVE_UP: Duration = Duration::from_secs(70);

/// These two write too much to overlap with other runs, as [`busy_node`] does.
pub async fn run(bench: &Bench) -> Result<()> {
    let host = Fleet::start(Options::default()).await?;
    for trial in bench.trials() {
        bench.add(trial.column, Figure::DeadNodes, dead_nodes(&host.neighbour().await?, &trial).await?);
    }
    for trial in bench.trials() {
        bench.add(trial.column, Figure::TwoBacklogs, two_backlogs(&host.neighbour().await?, &trial).await?);
    }
    Ok(())
}

/// Returns once the attacher works.
async fn start(fleet: &Fleet, trial: &Trial, call_timeout: Duration) -> Result<Attacher> {
    let attacher = fleet.attacher(trial).flags(UNLIMITED).flags([format!("--timeout={call_timeout:?}")]).start()?;
    fleet.attach(&attacher, &[fleet.volume("first", DEAD_NODES)]).await?;
    Ok(attacher)
}

/// Attaches and detaches arrive in alternation while the back end stands still. Then each call takes 100 ms.
/// Counts the detaches among the next calls.
async fn two_backlogs(fleet: &Fleet, trial: &Trial) -> Result<f64> {
    let (driver, old, new) = (&fleet.scene.driver, fleet.volumes("old", BACKLOG), fleet.volumes("new", BACKLOG));
    let attacher = start(fleet, trial, 60 * SECOND).await?;
    fleet.attach(&attacher, &old).await?;
    let standstill = Gate::new();
    let publish = Answer::ok().delayed(SECOND / 10).held(&standstill);
    let unpublish = publish.clone();
    driver.on_publish(move |_| publish.clone());
    driver.on_unpublish(move |_| unpublish.clone());
    each(new.iter().zip(&old), async |(new, old)| {
        fleet.request(new).await?;
        fleet.attachment(old).delete().await
    })
    .await?;
    sleep(SECOND).await;

    let opened = Instant::now();
    standstill.open();
    let calls = || {
        let publishes = driver.publishes().into_iter().map(|call| (call.at, 0.0));
        let calls = publishes.chain(driver.unpublishes().into_iter().map(|call| (call.at, 1.0)));
        calls.filter(|(at, _)| *at > opened).collect::<Vec<_>>()
    };
    until("enough calls are made", async || Ok(calls().len() >= BACKLOG)).await?;
    let mut calls = calls();
    calls.sort_by_key(|&(at, _)| at);
    Ok(calls[..BACKLOG].iter().map(|(_, detaches)| detaches).sum())
}

/// Each node has five volumes. Three healthy nodes are drained just after the dead ones.
/// Counts the timeouts that pass until they are done.
async fn dead_nodes(fleet: &Fleet, trial: &Trial) -> Result<f64> {
    let volumes: Vec<_> = (0..(DEAD_NODES + 3) * 5).map(|it| fleet.volume(&it.to_string(), it / 5)).collect();
    let dead_ids: Vec<_> = (0..DEAD_NODES).map(|number| fleet.node(number).id()).collect();
    let answer = move |node_id: &String| if dead_ids.contains(node_id) { Answer::hang() } else { Answer::ok() };
    fleet.scene.driver.on_unpublish(move |request| answer(&request.node_id));
    let attacher = start(fleet, trial, TIMEOUT).await?;
    fleet.attach(&attacher, &volumes).await?;

    let start = Instant::now();
    for volume in &volumes {
        fleet.attachment(volume).delete().await?;
    }
    fleet.detached(&attacher, &volumes[DEAD_NODES * 5..]).await?;
    Ok(start.elapsed().div_duration_f64(TIMEOUT))
}

/// The back end refuses a call for a node while it works on another. Gives the seconds until a pod has its volumes.
pub async fn busy_node(fleet: &Fleet, trial: &Trial) -> Result<f64> {
    let attacher = start(fleet, trial, 15 * SECOND).await?;
    let busy_until = Mutex::new(HashMap::new());
    fleet.scene.driver.on_publish(move |request| {
        let (now, mut busy_until) = (Instant::now(), busy_until.lock().unwrap());
        let until = busy_until.entry(request.node_id.clone()).or_insert(now);
        if now < *until {
            return Answer::fail(Code::Aborted, "the node is locked by another call");
        }
        *until = now + SECOND;
        Answer::ok().delayed(SECOND)
    });
    let volumes: Vec<_> = (0..POD_VOLUMES).map(|number| fleet.volume(&number.to_string(), 0)).collect();
    each(&volumes, async |volume| fleet.provision(volume).await).await?;

    let start = Instant::now();
    each(&volumes, async |volume| fleet.ask(volume).await).await?;
    timeout(GIVE_UP, fleet.attached(&attacher, &volumes)).await.unwrap_or(Ok(()))?;
    Ok(start.elapsed().min(GIVE_UP).as_secs_f64())
}

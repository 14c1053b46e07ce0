//! Backlogs, dead nodes and a busy back end, with the default ten workers.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{Answer, Attacher, Cluster, Code, Gate, Object, Options, until};
use tokio::time::{sleep, timeout};

use crate::fleet::{Fleet, each, node};
use crate::{Bench, TUNED, Trial, awaiting};

const SECOND: Duration = Duration::from_secs(1);
const BACKLOG: usize = 200;
const DEAD_NODES: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(2);
const POD_VOLUMES: usize = 8;
/// Retries in lock step need over two minutes.
const GIVE_UP: Duration = Duration::from_secs(70);

/// Timeouts and backoffs decide these figures, and not the machine, so each is measured once.
pub async fn run(bench: &Bench) -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let fleet = || Fleet::join(cluster.clone());
    for trial in bench.trials().iter().filter(|trial| trial.repeat == 0) {
        let figure = format!("Attaches and detaches both have a backlog: detaches among the next {BACKLOG} calls");
        bench.table.add(trial, &figure, two_backlogs(&fleet().await?, trial).await? as f64);
        let figure = format!("Detaches hang on {DEAD_NODES} dead nodes: timeouts until the healthy ones are done");
        bench.table.add(trial, &figure, dead_nodes(&fleet().await?, trial).await?.div_duration_f64(TIMEOUT));
        let figure =
            format!("One call at a time for a node: {POD_VOLUMES} attaches of 1 s, s (given up at {GIVE_UP:?})");
        bench.table.add(trial, &figure, busy_node(&fleet().await?, trial).await?.as_secs_f64());
    }
    Ok(())
}

/// Returns once the attacher works. The API rate is lifted, and the workers stay as they are by default.
async fn start(fleet: &Fleet, trial: &Trial, call_timeout: Duration) -> Result<Attacher> {
    let attacher = fleet.attacher(trial).flags(&TUNED[..2]).flags([format!("--timeout={call_timeout:?}")]).start()?;
    fleet.attached(&attacher, &fleet.request("first", &node(DEAD_NODES)).await?).await?;
    Ok(attacher)
}

/// Creates the attached volumes `v0`, `v1` and so on, each on the node that `place` numbers.
async fn attached(fleet: &Fleet, count: usize, place: impl Fn(usize) -> usize) -> Result<Vec<Object>> {
    let names = |index| (format!("v{index}"), node(place(index)));
    each(0..count, async |index| {
        let (volume, node) = names(index);
        fleet.provision(&volume, true).await?;
        fleet.adopt(&volume, &node).await
    })
    .await?;
    Ok((0..count).map(names).map(|(volume, node)| fleet.scene.attachment_of(&volume, &node)).collect())
}

/// Attaches and detaches arrive in alternation while the back end stands still. Then each call takes 100 ms.
async fn two_backlogs(fleet: &Fleet, trial: &Trial) -> Result<usize> {
    let (driver, old) = (&fleet.scene.driver, attached(fleet, BACKLOG, |index| index).await?);
    let _attacher = start(fleet, trial, 60 * SECOND).await?;
    let standstill = Gate::new();
    let publish = Answer::ok().delayed(SECOND / 10).held(&standstill);
    let unpublish = publish.clone();
    driver.on_publish(move |_| publish.clone());
    driver.on_unpublish(move |_| unpublish.clone());
    each(0..BACKLOG, async |index| {
        fleet.request(&format!("new{index}"), &node(index)).await?;
        old[index].delete().await
    })
    .await?;
    sleep(SECOND).await;

    let opened = Instant::now();
    standstill.open();
    let calls = || {
        let publishes = driver.publishes().into_iter().map(|call| (call.at, 0));
        let calls = publishes.chain(driver.unpublishes().into_iter().map(|call| (call.at, 1)));
        calls.filter(|(at, _)| *at > opened).collect::<Vec<_>>()
    };
    until("enough calls are made", async || Ok(calls().len() >= BACKLOG)).await?;
    let mut calls = calls();
    calls.sort();
    Ok(calls[..BACKLOG].iter().map(|(_, detaches)| detaches).sum())
}

/// Each node has five volumes. Three healthy nodes are drained just after the dead ones.
async fn dead_nodes(fleet: &Fleet, trial: &Trial) -> Result<Duration> {
    let attachments = attached(fleet, (DEAD_NODES + 3) * 5, |index| index / 5).await?;
    let dead_ids: Vec<_> = (0..DEAD_NODES).map(|index| format!("id-{}", node(index))).collect();
    let answer = move |node_id: &String| if dead_ids.contains(node_id) { Answer::hang() } else { Answer::ok() };
    fleet.scene.driver.on_unpublish(move |request| answer(&request.node_id));
    let attacher = start(fleet, trial, TIMEOUT).await?;

    let start = Instant::now();
    for attachment in &attachments {
        attachment.delete().await?;
    }
    let healthy = &attachments[DEAD_NODES * 5..];
    awaiting(&attacher, fleet.attachments.until(|census| !healthy.iter().any(|it| census.has(it.name())))).await?;
    Ok(start.elapsed())
}

/// The back end refuses a call for a node while it works on another.
async fn busy_node(fleet: &Fleet, trial: &Trial) -> Result<Duration> {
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
    let volumes: Vec<_> = (0..POD_VOLUMES).map(|index| format!("v{index}")).collect();
    each(0..POD_VOLUMES, async |index| fleet.provision(&volumes[index], false).await).await?;

    let start = Instant::now();
    each(0..POD_VOLUMES, async |index| fleet.scene.attachment(&volumes[index], "n0").await).await?;
    let pod: Vec<_> = volumes.iter().map(|volume| fleet.scene.attachment_of(volume, "n0")).collect();
    let ready = fleet.attachments.until(|census| pod.iter().all(|it| census.is_attached(it.name())));
    timeout(GIVE_UP, awaiting(&attacher, ready)).await.unwrap_or(Ok(()))?;
    Ok(start.elapsed())
}

//! Two replicas of the real binary on a real control plane, while volumes come and go and everything breaks.
//!
//! `CHAOS_SEED` fixes the faults' order and every other choice, though not the timing. `CHAOS_CYCLES` is the least
//! number of attach and detach cycles. `ATTACHER` names another binary, such as a release build.

mod faults;
mod judge;
mod replica;
mod workload;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;
use testbed::{Cluster, Options, Scene, until};
use tokio::time::sleep;

use judge::{Crime, Record};
use replica::Replica;
use workload::Workload;

fn binary() -> PathBuf {
    std::env::var_os("ATTACHER").map_or_else(|| env!("CARGO_BIN_EXE_csi-attacher").into(), PathBuf::from)
}

fn setting(name: &str, default: usize) -> Result<usize> {
    std::env::var(name).map_or(Ok(default), |value| value.parse().with_context(|| format!("reading {name}")))
}

fn verdict(scene: &Scene, workload: &Workload, replicas: &[Replica]) -> Vec<(Crime, String)> {
    Record::gather(&scene.driver, workload.lives(), replicas.iter().flat_map(Replica::claims).collect()).verdict()
}

#[tokio::test]
async fn the_guarantees_hold_under_every_fault() -> Result<()> {
    let (seed, cycles) = (setting("CHAOS_SEED", 1)?, setting("CHAOS_CYCLES", 500)?);
    println!("CHAOS_SEED={seed} CHAOS_CYCLES={cycles}");
    let mut rng = Rng::with_seed(seed.try_into()?);
    let scene = Scene::new(Cluster::start(Options::default()).await?, binary())?;
    faults::make_unreliable(&scene.driver, &mut rng);
    let workload = Workload::new(&scene).await?;
    let mut replicas = [Replica::start(&scene, &[])?, Replica::start(&scene, &[])?];
    let schedule = faults::schedule(cycles, &mut rng);
    let (start, workload_rng) = (Instant::now(), rng.fork());

    let strike = async {
        println!("seconds  cycles | {0} | {0} | next fault", "    pid  RSS KiB  files");
        let gap = cycles.div_ceil(schedule.len() + 1);
        for (index, fault) in schedule.iter().map(Some).chain([None]).enumerate() {
            // Each fault meets a system that has recovered from the one before.
            workload.reach((gap * (index + 1)).max(workload.cycles() + workload::LANES)).await;
            let [a, b] = [replicas[0].footprint()?, replicas[1].footprint()?];
            let name = fault.map_or("none".into(), |fault| format!("{fault:?}"));
            println!("{:7} {:7} | {a} | {b} | {name}", start.elapsed().as_secs(), workload.cycles());
            if let Some(fault) = fault {
                fault.strike(&scene, &mut replicas, &mut rng).await?;
            }
        }
        workload.wind_down();
        Ok(())
    };
    let outcome = tokio::try_join!(workload.run(workload_rng), strike);

    let crimes = verdict(&scene, &workload, &replicas);
    ensure!(crimes.is_empty(), "{} violations, among them {:#?}", crimes.len(), &crimes[..crimes.len().min(10)]);
    outcome?;
    assert_eq!(scene.driver.published(), [], "disks are left over");
    let (publishes, unpublishes) = (scene.driver.publishes().len(), scene.driver.unpublishes().len());
    println!(
        "{} cycles, {} faults, {publishes} publish and {unpublishes} unpublish calls in {:.0?}: no violation",
        workload.cycles(),
        schedule.len(),
        start.elapsed(),
    );
    Ok(())
}

/// One replica ignores the election, and a saboteur does to objects and disks what a broken attacher would.
#[tokio::test]
async fn the_judge_finds_every_kind_of_violation() -> Result<()> {
    let scene = Scene::new(Cluster::shared().await?, binary())?;
    let workload = Workload::new(&scene).await?;
    let replicas = [Replica::start(&scene, &[])?, Replica::start(&scene, &["--leader-election=false"])?];
    let sabotage = async {
        let mut rng = Rng::with_seed(1);
        loop {
            let strip = json!({ "metadata": { "finalizers": null } });
            let Some((volume, node)) = rng.choice(scene.driver.published()) else {
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let attachment = scene.attachment_of(&volume, node.trim_start_matches("id-"));
            // The object may be gone by now, which only spoils this attempt.
            let _ = match rng.u8(..3) {
                0 => attachment.patch(strip).await,
                1 => workload.pv(&volume).patch(strip).await,
                _ => {
                    scene.driver.set_nodes(&volume, &[]);
                    attachment.patch_status(json!({ "attached": true })).await
                }
            };
        }
    };
    let found = RefCell::new(BTreeSet::new());
    let convicted = until("every kind of violation is found", async || {
        sleep(Duration::from_millis(500)).await;
        found.borrow_mut().extend(verdict(&scene, &workload, &replicas).into_iter().map(|(crime, _)| crime));
        Ok(found.borrow().len() == Crime::KINDS)
    });
    tokio::select! {
        outcome = convicted => outcome.with_context(|| format!("found only {:?}", found.borrow())),
        Err(error) = workload.run(Rng::with_seed(1)) => Err(error),
        never = sabotage => never,
    }
}

#[tokio::test]
async fn connections_that_go_silent_are_replaced_within_45_seconds() -> Result<()> {
    let scene = Scene::new(Cluster::shared().await?, binary())?;
    let proxy = scene.proxy()?;
    let _attacher = scene.attacher().through(&proxy).flags(["--leader-election"]).start()?;
    scene.node("n").await?;
    scene.volume("before", "n").await?.attached().await?;

    proxy.silence_connections();
    let silenced = Instant::now();
    for resource in ["volumeattachments", "persistentvolumes", "csinodes", "leases"] {
        let retry = async || {
            let mut requests = proxy.requests().into_iter();
            Ok(requests.find(|request| request.at > silenced && request.is_about(resource) && request.is_watch()))
        };
        let noticed = testbed::eventually(&format!("{resource} are watched again"), retry).await?.at - silenced;
        println!("{resource}: watched again after {noticed:.1?}");
        ensure!(noticed < Duration::from_secs(45), "{resource} were watched again only after {noticed:?}");
    }
    scene.node("new").await?;
    scene.volume("after", "new").await?.attached().await.map(drop)
}

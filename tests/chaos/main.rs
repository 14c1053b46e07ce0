//! Two replicas of the real binary on a real control plane, while volumes come and go and everything breaks.
//!
//! `CHAOS_SEED` fixes the faults' order and every other choice, though not the timing. `CHAOS_CYCLES` is the least
//! number of attach and detach cycles. `ATTACHER` names another binary, such as a release build.

mod faults;
mod judge;
mod orphans;
mod replica;
mod workload;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;
use testbed::{Answer, Capability, Cluster, Code, Options, Scene};

use judge::{Crime, Deletion, Record};
use orphans::{Fate, Orphan};
use replica::Replica;
use workload::Workload;

const LISTING: [Capability; 3] =
    [Capability::PublishUnpublishVolume, Capability::ListVolumes, Capability::ListVolumesPublishedNodes];

fn binary() -> PathBuf {
    std::env::var_os("ATTACHER").map_or_else(|| env!("CARGO_BIN_EXE_csi-attacher").into(), PathBuf::from)
}

fn setting(name: &str, default: usize) -> Result<usize> {
    std::env::var(name).map_or(Ok(default), |value| value.parse().with_context(|| format!("reading {name}")))
}

fn record(scene: &Scene, workload: &Workload, replicas: &[Replica]) -> Record {
    Record::gather(&scene.driver, workload.lives(), replicas.iter().flat_map(Replica::renewals).collect())
}

/// Fails unless each disk that may have lost its attachment is undone or reported. Prints which, and clears them.
async fn account_for_orphans(scene: &Scene, workload: &Workload<'_>, replicas: &[Replica]) -> Result<()> {
    let mut lives = workload.lives();
    let (early, lost) =
        (count(&lives, |it| it.attached.is_none()), count(&lives, |it| it.deletion == Deletion::LostRace));
    lives.retain(|life| life.deletion != Deletion::Orderly);
    println!("{early} deleted early: {lost} lost the race with the first finalizer, {} may have", lives.len() - lost);

    let orphans = lives.iter().map(|life| Orphan { volume: life.volume.clone(), node_id: life.node_id.clone() });
    let orphans: Vec<_> = orphans.collect();
    let fates = orphans::settled(scene, replicas, &orphans).await?;
    let [cleared, noted, listed] =
        [Fate::Cleared, Fate::Noted, Fate::Listed].map(|it| count(&fates, |fate| *fate == it));
    let record = record(scene, workload, replicas);
    let undone =
        lives.iter().zip(&fates).filter(|(life, fate)| **fate == Fate::Cleared && record.was_undone(life)).count();
    println!(
        "orphans: {undone} undone, {noted} reported with a note, {listed} found only by the listing, {} never published",
        cleared - undone
    );
    orphans::clear(scene, replicas, &orphans, &fates).await
}

fn count<T>(items: &[T], is_counted: impl Fn(&T) -> bool) -> usize {
    items.iter().filter(|item| is_counted(item)).count()
}

#[tokio::test]
async fn the_guarantees_hold_under_every_fault() -> Result<()> {
    let (seed, cycles) = (setting("CHAOS_SEED", 1)?, setting("CHAOS_CYCLES", 500)?);
    println!("CHAOS_SEED={seed} CHAOS_CYCLES={cycles}");
    let mut rng = Rng::with_seed(seed.try_into()?);
    let scene = Scene::new(Cluster::start(Options::default()).await?, binary())?;
    scene.driver.set_capabilities(&LISTING);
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

    let crimes = record(&scene, &workload, &replicas).verdict();
    ensure!(crimes.is_empty(), "{} violations, among them {:#?}", crimes.len(), &crimes[..crimes.len().min(10)]);
    outcome?;
    account_for_orphans(&scene, &workload, &replicas).await?;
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

/// Does to objects and disks what a broken attacher would, each at the one moment at which it counts.
#[tokio::test]
async fn the_judge_finds_every_kind_of_violation() -> Result<()> {
    let scene = Scene::new(Cluster::shared().await?, binary())?;
    let workload = Workload::new(&scene).await?;
    let replicas = [Replica::start(&scene, &["--leader-election=false"])?];
    let attached = async |volume| {
        scene.pv(volume).await?;
        let mut life = workload.begin(volume, "a").await?;
        workload.await_attached(&mut life).await.map(|()| life)
    };
    let crimes = async |life| {
        let record = Record::gather(&scene.driver, vec![workload.end(life).await?], replicas[0].renewals());
        anyhow::Ok(BTreeSet::from_iter(record.verdict().into_iter().map(|(crime, _)| crime)))
    };
    // The replica calls without the Lease throughout.
    let with = |crime| BTreeSet::from([crime, Crime::SecondCaller]);
    assert_eq!(crimes(attached("clean").await?).await?, [Crime::SecondCaller].into());

    scene.driver.set_nodes("leaked", &["id-a"]);
    assert_eq!(crimes(attached("leaked").await?).await?, with(Crime::LeakedDisk));

    let life = attached("taken").await?;
    scene.driver.set_nodes("taken", &[]);
    assert_eq!(crimes(life).await?, with(Crime::DiskTaken));

    let life = attached("unprotected").await?;
    scene.pv_of("unprotected").force_delete().await?;
    assert_eq!(crimes(life).await?, with(Crime::UnprotectedVolume));

    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "never"));
    scene.pv("false").await?;
    let mut life = workload.begin("false", "a").await?;
    life.attachment.attach_error().await?;
    life.attachment.patch_status(json!({ "attached": true })).await?;
    workload.await_attached(&mut life).await?;
    assert_eq!(crimes(life).await?, with(Crime::FalseAttached));
    Ok(())
}

#[tokio::test]
async fn the_judge_tells_an_unreported_orphan_from_a_reported_one() -> Result<()> {
    let scene = Scene::new(Cluster::shared().await?, binary())?;
    scene.driver.set_capabilities(&LISTING);
    scene.node("n").await?;
    scene.pv("v").await?;
    scene.driver.set_nodes("v", &["id-n"]);
    let orphans = [Orphan { volume: "v".into(), node_id: "id-n".into() }];
    assert_eq!(orphans::fates(&scene, &orphans).await?, [Fate::Unreported]);

    let replicas = [Replica::start(&scene, &[])?];
    replicas[0].attacher.logged("Became the leader").await?;
    assert_eq!(orphans::settled(&scene, &replicas, &orphans).await?, [Fate::Listed]);
    orphans::clear(&scene, &replicas, &orphans, &[Fate::Listed]).await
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

//! Leader election. Replicas share this machine's host name unless a test says otherwise, which is the harder case.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Answer, Attacher, Fault, Proxy, Request, Scene, Signal, free_port, http_get, stays, until};

use crate::{
    observability::{answers, read},
    scene,
    support::{NO_TIMEOUT, assert_contains, each, once},
};

/// Expires within a test's patience.
const SHORT: [&str; 4] = [
    "--leader-election",
    "--leader-election-lease-duration=4s",
    "--leader-election-renew-deadline=3s",
    "--leader-election-retry-period=250ms",
];
/// Neither expires nor is polled within a test's patience, so only a release and a watch explain a handover.
const LONG: [&str; 4] = [
    "--leader-election",
    "--leader-election-lease-duration=10m",
    "--leader-election-renew-deadline=5m",
    "--leader-election-retry-period=2m",
];
const OFTEN: &str = "--leader-election-retry-period=250ms";
const WRITER: &str = "external-attacher/writer";
const A_WHILE: Duration = Duration::from_secs(2);

/// Attaches a new volume and returns the process that did it.
async fn attacher_of(scene: &Scene, volume: &str) -> Result<Option<u32>> {
    scene.volume(volume, "n").await?.attached().await?;
    Ok(scene.driver.publishes().last().and_then(|call| call.caller))
}

/// A scene with a node and a replica that has shown that it leads.
async fn led(flags: &[&str]) -> Result<(Scene, Attacher, Proxy)> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    let leader = scene.attacher().through(&proxy).flags(flags).start()?;
    scene.node("n").await?;
    attacher_of(&scene, "first").await?;
    Ok((scene, leader, proxy))
}

async fn standby(scene: &Scene, flags: &[&str]) -> Result<Attacher> {
    let standby = scene.start(flags)?;
    standby.logged("Another process holds the Lease").await?;
    Ok(standby)
}

fn on_leases(proxy: &Proxy, applies: fn(&Request) -> bool, fault: Fault) {
    proxy.on_request(each(move |request| request.is_about("leases") && applies(request), fault));
}

fn is_released(lease: &Value) -> bool {
    lease["spec"]["holderIdentity"] == "" && lease["spec"]["leaseDurationSeconds"] == 1
}

#[tokio::test]
async fn the_lease_names_its_holder_and_both_replicas_are_healthy() -> Result<()> {
    let scene = scene().await?;
    let mut replicas = Vec::new();
    for (host, says) in [("pod.a", "Became the leader"), ("pod.b", "Another process holds the Lease")] {
        let port = free_port()?;
        let own = [format!("--http-endpoint=127.0.0.1:{port}"), format!("--leader-election-labels=by:{host}")];
        let replica = scene.attacher().hostname(host).flags(LONG).flags(own).start()?;
        replica.logged(says).await?;
        assert_eq!(http_get(port, "/healthz/leader-election").await?.0, 200);
        replicas.push(replica);
    }
    let lease = scene.lease().get().await?;
    assert_eq!(lease["spec"]["holderIdentity"], "pod-a");
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 600);
    assert_eq!(lease["metadata"]["labels"], json!({ "by": "pod.a" }));
    Ok(())
}

#[tokio::test]
async fn a_standby_is_idle_until_sigterm_hands_over() -> Result<()> {
    let (scene, leader, _proxy) = led(&LONG).await?;
    let standby = standby(&scene, &LONG).await?;
    assert_eq!(attacher_of(&scene, "before").await?, Some(leader.pid()));
    leader.signal(Signal::TERM)?;
    assert!(leader.exited().await?.success());
    assert_eq!(attacher_of(&scene, "after").await?, Some(standby.pid()));
    assert_eq!(scene.driver.publishes().len(), 3);
    assert_eq!(scene.lease().get().await?["spec"]["leaseTransitions"], 1);
    Ok(())
}

#[tokio::test]
async fn a_standby_polls_when_its_watch_is_forbidden_or_stalled() -> Result<()> {
    for forbidden in [true, false] {
        let (scene, leader, _proxy) = led(&LONG).await?;
        let proxy = scene.proxy()?;
        proxy.stall_watches("leases");
        on_leases(&proxy, Request::is_watch, if forbidden { Fault::Status(403) } else { Fault::None });
        let standby = scene.attacher().through(&proxy).flags(LONG).flags([OFTEN]).start()?;
        standby.logged("Another process holds the Lease").await?;
        leader.signal(Signal::TERM)?;
        leader.exited().await?;
        assert_eq!(attacher_of(&scene, "after").await?, Some(standby.pid()));
        assert_eq!(standby.log().matches("Cannot watch leases").count(), usize::from(forbidden));
    }
    Ok(())
}

#[tokio::test]
async fn a_new_leader_never_publishes_to_a_node_id_that_only_its_cache_remembers() -> Result<()> {
    let (scene, leader, leaders_proxy) = led(&LONG).await?;
    let (node, proxy) = (scene.node("m").await?, scene.proxy()?);
    proxy.stall_watches("csinodes");
    let _standby = scene.attacher().through(&proxy).flags(LONG).start()?;
    let watches_nodes = |request: &Request| request.is_watch() && request.is_about("csinodes");
    until("the standby has listed the nodes", async || Ok(proxy.requests().iter().any(watches_nodes))).await?;
    node.remove().await?;
    leaders_proxy.stall_watches("volumeattachments");
    let attachment = scene.volume("v", "m").await?;

    leader.signal(Signal::TERM)?;
    leader.exited().await?;
    assert!(attachment.attach_error().await?.contains("not found"));
    assert_eq!(scene.driver.publishes().len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_lease_is_kept_on_exit_when_the_gate_says_so() -> Result<()> {
    let (scene, leader, _proxy) =
        led(&[&LONG[..], &["--feature-gates=ReleaseLeaderElectionOnExit=false"]].concat()).await?;
    leader.signal(Signal::TERM)?;
    assert!(leader.exited().await?.success());
    assert_ne!(scene.lease().get().await?["spec"]["holderIdentity"], "");
    Ok(())
}

#[tokio::test]
async fn a_leader_without_its_driver_releases_the_lease_and_competes_again_later() -> Result<()> {
    let (scene, leader, _proxy) = led(&LONG).await?;
    scene.driver.stop();
    scene.lease().wait("is released", is_released).await?;
    scene.driver.start()?;
    assert_eq!(attacher_of(&scene, "after").await?, Some(leader.pid()));
    Ok(())
}

#[tokio::test]
async fn a_blind_leader_says_so_and_releases_the_lease_until_it_sees_again() -> Result<()> {
    let port = free_port()?;
    let endpoint = format!("--http-endpoint=127.0.0.1:{port}");
    let (scene, leader, proxy) = led(&[&SHORT[..], &[&endpoint]].concat()).await?;
    let blind = || read(port, "csi_attacher_blind", &[r#"resource="volumeattachments""#]);
    assert_eq!(blind().await?, Some(0.0));

    proxy.on_request(each(|request| request.is_about("volumeattachments"), Fault::Status(504)));
    proxy.cut_connections();
    assert_contains(&leader.logged("Blind").await?, "volumeattachments");
    scene.lease().wait("is released", is_released).await?;
    let (status, reason) = http_get(port, "/readyz").await?;
    assert_eq!((status, blind().await?), (503, Some(1.0)));
    assert_contains(&reason, "blind");

    proxy.heal();
    answers(port, "/readyz", 200).await?;
    attacher_of(&scene, "second").await.map(drop)
}

#[tokio::test]
async fn a_restarted_leader_takes_its_lease_back_at_once() -> Result<()> {
    let (scene, leader, _proxy) = led(&LONG).await?;
    leader.kill();
    leader.exited().await?;
    let restarted = scene.start(&LONG)?;
    assert_eq!(attacher_of(&scene, "after").await?, Some(restarted.pid()));
    Ok(())
}

#[tokio::test]
async fn a_paused_leader_keeps_its_lease_from_a_namesake_until_it_is_killed() -> Result<()> {
    let (scene, leader, _proxy) = led(&LONG).await?;
    leader.signal(Signal::STOP)?;
    let namesake = standby(&scene, &[&LONG[..], &[OFTEN]].concat()).await?;
    stays("the namesake stands by", A_WHILE, async || Ok(!namesake.log().contains("Became the leader"))).await?;
    leader.kill();
    assert_eq!(attacher_of(&scene, "after").await?, Some(namesake.pid()));
    Ok(())
}

#[tokio::test]
async fn a_killed_namesake_from_another_network_namespace_is_waited_out() -> Result<()> {
    let (scene, leader, _proxy) = led(&SHORT).await?;
    leader.kill();
    leader.exited().await?;
    let metadata = scene.lease().get().await?["metadata"].take();
    let elsewhere = metadata["annotations"][WRITER].as_str().unwrap_or_default().replace("net:[", "net:[1");
    let patch = json!({ "metadata": { "annotations": { WRITER: elsewhere } } });
    scene.lease().patch(patch).await?;
    let (started, successor) = (Instant::now(), standby(&scene, &SHORT).await?);
    assert_eq!(attacher_of(&scene, "after").await?, Some(successor.pid()));
    assert!(scene.driver.publishes()[1].at > started + Duration::from_secs(4));
    Ok(())
}

#[tokio::test]
async fn a_paused_leader_makes_no_call_when_it_wakes() -> Result<()> {
    let (scene, sleeper, _proxy) = led(&SHORT).await?;
    sleeper.signal(Signal::STOP)?;
    // The event waits in its socket, and is the first thing that it sees.
    let attachment = scene.volume("during", "n").await?;
    scene.lease().patch(json!({ "spec": { "holderIdentity": "other", "leaseDurationSeconds": 600 } })).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    sleeper.signal(Signal::CONT)?;
    sleeper.logged("Stopped leading").await?;
    stays("no call is made", A_WHILE, async || Ok(scene.driver.publishes().len() == 1)).await?;
    scene.lease().patch(json!({ "spec": { "holderIdentity": "" } })).await?;
    attachment.attached().await.map(drop)
}

#[tokio::test]
async fn a_leader_that_may_not_renew_says_why_cancels_its_calls_and_recovers() -> Result<()> {
    let (scene, leader, proxy) = led(&[&SHORT[..], &[NO_TIMEOUT]].concat()).await?;
    scene.driver.on_publish(once(Answer::hang()));
    let hung = scene.volume("hung", "n").await?;
    until("a call hangs", async || Ok(scene.driver.in_flight() == 1)).await?;
    on_leases(&proxy, Request::is_write, Fault::Status(403));
    assert!(leader.logged("Cannot update leases.coordination.k8s.io").await?.starts_with('W'));
    leader.logged("Stopped leading").await?;
    until("the call is cancelled", async || Ok(scene.driver.in_flight() == 0)).await?;
    let attachment = scene.volume("during", "n").await?;
    stays("no call is made", A_WHILE, async || Ok(scene.driver.publishes().len() == 2)).await?;
    proxy.heal();
    hung.attached().await?;
    attachment.attached().await.map(drop)
}

#[tokio::test]
async fn an_acquisition_whose_reply_is_lost_is_recognised_as_our_own() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    on_leases(&proxy, |request| request.method == "POST", Fault::LoseReply);
    let leader = scene.attacher().through(&proxy).flags(LONG).start()?;
    scene.node("n").await?;
    assert_eq!(attacher_of(&scene, "v").await?, Some(leader.pid()));
    assert!(leader.log().contains("Cannot create leases"));
    Ok(())
}

#[tokio::test]
async fn anothers_lease_is_respected_whatever_its_clock_says_and_its_metadata_outlasts_it() -> Result<()> {
    let scene = scene().await?;
    let metadata = json!({
        "name": scene.lease().name(), "namespace": "default", "labels": { "team": "a" }, "annotations": { "note": "b" },
    });
    let spec =
        json!({ "holderIdentity": "other", "leaseDurationSeconds": 600, "renewTime": "2001-01-01T00:00:00.000000Z" });
    let manifest =
        json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec });
    let lease = scene.api.create(manifest).await?;
    scene.node("n").await?;
    let attachment = scene.volume("v", "n").await?;
    let _standby = standby(&scene, &SHORT).await?;
    stays("it is untouched", 3 * A_WHILE, async || Ok(attachment.finalizers().await?.is_empty())).await?;

    lease.patch(json!({ "spec": { "leaseDurationSeconds": 1, "renewTime": "2101-01-01T00:00:00.000000Z" } })).await?;
    attachment.attached().await?;
    let metadata = &lease.get().await?["metadata"];
    assert_eq!((&metadata["labels"]["team"], &metadata["annotations"]["note"]), (&json!("a"), &json!("b")));
    Ok(())
}

#[tokio::test]
async fn a_deleted_lease_is_put_back_by_the_leader_and_not_by_a_standby() -> Result<()> {
    let (scene, leader, _proxy) = led(&LONG).await?;
    let standby = standby(&scene, &[&LONG[..], &[OFTEN]].concat()).await?;
    let lease = scene.lease();
    leader.signal(Signal::STOP)?;
    lease.delete().await?;
    stays("the Lease is absent", A_WHILE, async || Ok(!lease.exists().await?)).await?;
    leader.signal(Signal::CONT)?;
    until("the Lease is back", || lease.exists()).await?;
    assert_eq!(attacher_of(&scene, "after").await?, Some(leader.pid()));
    assert!(!standby.log().contains("Became the leader"));
    Ok(())
}

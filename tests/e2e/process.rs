//! Starting, stopping, and living through the loss of the driver or the API server.

use std::{process::Command, time::Duration};

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Capability, Cluster, Gate, Options, Rights, Scene, Serving, Signal, stays, until};

use crate::support::*;
use crate::{binary, scene};

#[tokio::test]
async fn bad_configuration_ends_the_process_with_one_line_that_names_it() -> Result<()> {
    let scene = scene().await?;
    let absent = scene.cluster.sandbox().path("absent");
    let garbled = scene.cluster.sandbox().write("garbled", "clusters: [\n\t}\nusers: 3\n")?;
    let cases = [
        (scene.start(&["--no-such-flag"])?, "no-such-flag".to_owned()),
        (scene.start(&["--timeout=15"])?, "timeout".to_owned()),
        (scene.start(&["--worker-threads=0"])?, "worker-threads".to_owned()),
        (scene.attacher().kubeconfig(&absent).start()?, absent.display().to_string()),
        (scene.attacher().kubeconfig(&garbled).start()?, garbled.display().to_string()),
    ];
    for (attacher, culprit) in cases {
        let status = attacher.exited().await?;
        assert!(matches!(status.code(), Some(1 | 2)), "{culprit}: {status}");
        let log = attacher.log();
        assert_eq!(log.lines().count(), 1, "{log}");
        assert_contains(&log, &culprit);
    }
    Ok(())
}

#[tokio::test]
async fn an_absent_socket_is_named_once_and_waited_for() -> Result<()> {
    let scene = scene().await?;
    scene.driver.stop();
    let attachment = one_volume(&scene).await?;
    let attacher = scene.start(&[])?;

    assert_contains(&attacher.logged("No such file").await?, &scene.driver.socket().display().to_string());
    stays("it is said once", 3 * A_WHILE, async || Ok(attacher.log().matches("No such file").count() == 1)).await?;
    scene.driver.start()?;
    attachment.attached().await.map(drop)
}

#[tokio::test]
async fn nothing_is_called_until_the_probe_stops_saying_not_ready() -> Result<()> {
    let scene = scene().await?;
    scene.driver.set_ready(Some(false));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[])?;
    until("it has probed twice", async || Ok(scene.driver.probes() >= 2)).await?;
    assert!(scene.driver.publishes().is_empty());

    scene.driver.set_ready(None);
    attachment.attached().await.map(drop)
}

#[tokio::test]
async fn unknown_capabilities_are_ignored() -> Result<()> {
    let scene = scene().await?;
    scene.driver.set_capabilities(&[0, 1, 999, Capability::PublishUnpublishVolume.into()]);
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[])?;
    attachment.attached().await?;
    assert_eq!(scene.driver.nodes_of("v"), ["id-n"]);
    Ok(())
}

#[tokio::test]
async fn sigterm_lets_a_call_finish_and_starts_no_other() -> Result<()> {
    let scene = scene().await?;
    let call = Gate::new();
    scene.driver.on_publish(once(Answer::ok().held(&call)));
    let attachment = one_volume(&scene).await?;
    let attacher = scene.start(&[NO_TIMEOUT])?;
    call.reached().await?;

    let said = attacher.log().len();
    attacher.signal(Signal::TERM)?;
    until("it acknowledges the signal", async || Ok(attacher.log().len() > said)).await?;
    scene.volume("late", "n").await?;
    stays("it waits for the call", A_WHILE, async || Ok(attacher.is_running())).await?;
    call.open();
    assert_eq!(attacher.exited().await?.code(), Some(0));
    assert_eq!(attachment.status().await?["attached"], true);
    assert!(publishes(&scene, "late").is_empty());
    Ok(())
}

#[tokio::test]
async fn sigterm_does_not_wait_for_ever_for_a_call() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::hang());
    let attachment = one_volume(&scene).await?;
    let attacher = scene.start(&[NO_TIMEOUT])?;
    until("the call hangs", async || Ok(scene.driver.in_flight() == 1)).await?;
    attacher.signal(Signal::TERM)?;
    assert_eq!(attacher.exited().await?.code(), Some(0));
    assert_eq!(attachment.finalizers().await?, [scene.finalizer()]);
    Ok(())
}

#[tokio::test]
async fn a_signal_ends_the_wait_for_the_driver() -> Result<()> {
    for signal in [Signal::TERM, Signal::INT] {
        let scene = scene().await?;
        scene.driver.set_ready(Some(false));
        let attacher = scene.start(&[])?;
        until("it probes", async || Ok(scene.driver.probes() > 0)).await?;
        attacher.signal(signal)?;
        assert_eq!(attacher.exited().await?.code(), Some(0));
    }
    Ok(())
}

#[tokio::test]
async fn a_restarted_driver_is_noticed_and_asked_again_what_it_can_do() -> Result<()> {
    let scene = scene().await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    one_volume(&scene).await?.attached().await?;

    let probes = scene.driver.probes();
    scene.driver.set_capabilities(&[Capability::PublishUnpublishVolume, Capability::PublishReadonly]);
    scene.driver.start()?;
    until("the idle attacher probes again", async || Ok(scene.driver.probes() > probes)).await?;
    scene.volume_with("after", "n", json!({ "spec": { "csi": { "readOnly": true } } })).await?.attached().await?;
    assert!(scene.driver.publishes()[1].request.readonly);
    Ok(())
}

#[tokio::test]
async fn a_call_cut_off_by_the_drivers_restart_is_made_again() -> Result<()> {
    let scene = scene().await?;
    let call = Gate::new();
    scene.driver.on_publish(once(Answer::ok().held(&call)));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[QUICK_RETRY, NO_TIMEOUT])?;
    call.reached().await?;
    scene.driver.start()?;
    attachment.attached().await?;
    assert_eq!(scene.driver.nodes_of("v"), ["id-n"]);
    Ok(())
}

#[tokio::test]
async fn an_outage_of_the_api_server_is_waited_out() -> Result<()> {
    let scene = Scene::new(Cluster::start(Options::default()).await?, binary())?;
    let call = Gate::new();
    scene.driver.on_publish(once(Answer::ok().held(&call)));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[QUICK_RETRY, NO_TIMEOUT])?;
    call.reached().await?;

    scene.cluster.stop_api_server();
    call.open();
    scene.cluster.restart_api_server().await?;
    attachment.attached().await?;
    assert_eq!(publishes(&scene, "v"), ["id-n"]);
    catch_up(&scene).await?;
    attachment.remove().await
}

#[tokio::test]
async fn a_restore_of_etcd_needs_no_restart() -> Result<()> {
    let scene = Scene::new(Cluster::start(Options::default()).await?, binary())?;
    let node = scene.node("n").await?;
    let undone = scene.volume("undone", "n").await?;
    let backup = scene.cluster.back_up()?;
    let _attacher = scene.start(&[QUICK_RETRY])?;
    // The restored cluster is not to reach these versions during the test.
    for count in 0..500 {
        node.patch(json!({ "metadata": { "labels": { "count": count.to_string() } } })).await?;
    }
    undone.attached().await?;
    catch_up(&scene).await?;

    scene.cluster.restore(&backup).await?;
    undone.attached().await?;
    catch_up(&scene).await?;
    undone.remove().await
}

#[tokio::test]
async fn a_driver_that_retires_its_connections_loses_no_call() -> Result<()> {
    let scene = scene().await?;
    let age = Duration::from_millis(100);
    scene.driver.start_with(Serving { max_connection_age: Some(age), ..Serving::default() })?;
    let call = Gate::new();
    scene.driver.on_publish(once(Answer::ok().held(&call)));
    let slow = one_volume(&scene).await?;
    let _attacher = scene.start(&[NO_RETRY, NO_TIMEOUT])?;
    call.reached().await?;

    for index in 0..10 {
        tokio::time::sleep(age).await;
        scene.volume(&format!("next-{index}"), "n").await?.attached().await?;
    }
    call.open();
    slow.attached().await?;
    assert_eq!((scene.driver.publishes().len(), scene.driver.probes()), (11, 1));
    Ok(())
}

#[tokio::test]
async fn a_driver_may_compress_its_replies() -> Result<()> {
    let scene = scene().await?;
    scene.driver.start_with(Serving { compresses: true, ..Serving::default() })?;
    let _attacher = scene.start(&[])?;
    one_volume(&scene).await?.attached().await.map(drop)
}

#[tokio::test]
async fn a_full_log_pipe_stops_neither_attaches_nor_sigterm() -> Result<()> {
    const INTO_A_FULL_PIPE: &str =
        r#"mkfifo "$0"; exec 3<>"$0"; dd if=/dev/zero of="$0" oflag=nonblock; exec "$@" >&3 2>&3"#;
    let scene = scene().await?;
    let (cluster, mut command) = (&scene.cluster, Command::new("sh"));
    command.args(["-c", INTO_A_FULL_PIPE]).arg(cluster.sandbox().path("pipe")).arg(binary());
    command.arg("--kubeconfig").arg(cluster.kubeconfig(json!({ "token": cluster.token(Rights::Base) }))?);
    let attacher = cluster.sandbox().spawn("attacher", command.arg("--csi-address").arg(scene.driver.socket()))?;

    one_volume(&scene).await?.attached().await?;
    attacher.signal(Signal::TERM)?;
    assert_eq!(attacher.exited().await?.code(), Some(0));
    Ok(())
}

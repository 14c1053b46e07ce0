//! `attach`, `detach` and `wait`, and each of their refusals.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Code, Gate};

use super::{FAILED, MARK, REFUSED, Stage, TIMED_OUT, WARNING};
use crate::support::{FOREIGN_FINALIZER, always, assert_contains, multi_node};

const RETRY: &str = "external-attacher/retry";

#[tokio::test]
async fn attach_and_detach_can_be_repeated() -> Result<()> {
    let stage = Stage::new().await?;
    let _attacher = stage.attacher()?;
    for _ in 0..2 {
        let ran = stage.run("attach pv/@v --node=@a").await?.ok();
        assert_contains(&ran.out, "device: /dev/v");
        assert_contains(&ran.err, WARNING);
    }
    assert_eq!(stage.attachment_of("v", "a").status().await?["attached"], true);
    stage.run("detach @v --node @a").await?.ok();
    assert!(!stage.attachment_of("v", "a").exists().await? && stage.driver.published().is_empty());
    assert_contains(&stage.run("detach @v --node @a").await?.ok().out, "is not attached");
    Ok(())
}

#[tokio::test]
async fn the_drivers_errors_end_the_wait_and_no_finalizer_is_stripped() -> Result<()> {
    let stage = Stage::new().await?;
    let _attacher = stage.attacher()?;
    stage.driver.on_publish(always(Answer::fail(Code::NotFound, "no such disk")));
    stage.driver.on_unpublish(always(Answer::fail(Code::Internal, "busy")));
    stage.run("attach @v --node @a").await?.fails(FAILED, "code = NotFound desc = no such disk");
    stage.run("detach @v --node @a --force").await?.fails(FAILED, "desc = busy");
    assert_eq!(stage.attachment_of("v", "a").finalizers().await?, [stage.finalizer()]);
    Ok(())
}

#[tokio::test]
async fn attach_waits_out_a_deletion() -> Result<()> {
    let (stage, gate) = (Stage::new().await?, Gate::new());
    let _attacher = stage.attacher()?;
    stage.driver.on_unpublish(always(Answer::ok().held(&gate)));
    stage.run("attach @v --node @a").await?.ok();
    stage.attachment_of("v", "a").delete().await?;
    stage.run("attach @v --node @a --timeout 100ms").await?.fails(TIMED_OUT, "still being deleted");
    let attach = stage.cluster.sandbox().spawn("attach", &mut stage.command("attach @v --node @a")?)?;
    testbed::stays("attach waits", crate::support::A_WHILE, async || Ok(attach.is_running())).await?;
    gate.open();
    assert!(attach.exited().await?.success(), "{}", attach.log());
    assert_eq!(stage.driver.publishes().len(), 2);
    Ok(())
}

#[tokio::test]
async fn wait_checks_once_or_watches() -> Result<()> {
    let stage = Stage::new().await?;
    stage.run("wait @v --node @a --for detached --timeout 0").await?.ok();
    stage.run("attach @v --node @a --no-wait").await?.ok();
    for state in ["attached", "detached"] {
        stage.run(&format!("wait @v --node @a --for={state} --timeout=0")).await?.fails(TIMED_OUT, "not attached yet");
    }
    let wait = stage.cluster.sandbox().spawn("wait", &mut stage.command("wait @v --node @a --for attached")?)?;
    testbed::stays("it waits", crate::support::A_WHILE, async || Ok(wait.is_running())).await?;
    let _attacher = stage.attacher()?;
    assert!(wait.exited().await?.success(), "{}", wait.log());
    Ok(())
}

async fn refuses_attach(stage: &Stage, flags: &str, reason: &str) -> Result<()> {
    stage.run(&format!("attach @v --node @a --no-wait {flags}")).await?.fails(REFUSED, reason);
    assert!(!stage.attachment_of("v", "a").exists().await?);
    Ok(())
}

#[tokio::test]
async fn attach_refuses_a_volume_that_another_node_holds_even_while_it_detaches() -> Result<()> {
    let stage = Stage::new().await?;
    let holder = stage.attached("b").await?;
    refuses_attach(&stage, "", stage.b.name()).await?;
    holder.delete().await?;
    refuses_attach(&stage, "", stage.b.name()).await?;
    stage.pv.patch(multi_node()).await?;
    stage.run("attach @v --node @a --no-wait").await?.ok();
    Ok(())
}

#[tokio::test]
async fn attach_refuses_a_disk_that_a_pod_elsewhere_uses_under_any_name() -> Result<()> {
    let stage = Stage::new().await?;
    stage.alias().await?;
    let pod = stage.pod("web", "alias", "b").await?;
    refuses_attach(&stage, "", stage.b.name()).await?;
    pod.patch_status(json!({ "phase": "Succeeded" })).await?;
    stage.run("attach @v --node @a --no-wait").await?.ok();
    Ok(())
}

#[tokio::test]
async fn attach_refuses_what_it_cannot_check() -> Result<()> {
    let stage = Stage::new().await?;
    refuses_attach(&stage, &stage.without("pods").await?, "forbidden to list pods").await
}

/// Then `--force` deletes the attachment, whose foreign finalizer stays.
async fn refuses_detach(stage: &Stage, flags: &str, reason: &str) -> Result<()> {
    let attachment = stage.attached("a").await?;
    stage.run(&format!("detach @v --node @a --force=false {flags}")).await?.fails(REFUSED, reason);
    assert!(attachment.get().await?["metadata"]["deletionTimestamp"].is_null());
    stage.run(&format!("detach @v --node @a --force --timeout 0 {flags}")).await?.fails(TIMED_OUT, "being deleted");
    assert_eq!(attachment.finalizers().await?, [FOREIGN_FINALIZER]);
    Ok(())
}

#[tokio::test]
async fn detach_refuses_while_a_pod_uses_the_disk() -> Result<()> {
    let stage = Stage::new().await?;
    stage.alias().await?;
    refuses_detach(&stage, "", stage.pod("web", "alias", "a").await?.name()).await
}

#[tokio::test]
async fn detach_refuses_while_the_node_reports_it_in_use() -> Result<()> {
    let stage = Stage::new().await?;
    stage.report_in_use(&stage.a).await?;
    refuses_detach(&stage, "", "in use").await
}

#[tokio::test]
async fn detach_refuses_what_it_cannot_check() -> Result<()> {
    let stage = Stage::new().await?;
    refuses_detach(&stage, &stage.without("nodes").await?, "forbidden to get nodes").await
}

#[tokio::test]
async fn force_takes_the_mark_off_even_while_the_attachment_is_deleted() -> Result<()> {
    for is_deleted in [false, true] {
        let stage = Stage::new().await?;
        let attachment = stage.attached("a").await?;
        let mark = json!({ "version": 1, "targets": ["/mnt/rescue"] }).to_string();
        attachment.patch(json!({ "metadata": { "annotations": { MARK: mark } } })).await?;
        if is_deleted {
            attachment.delete().await?;
        }
        stage.run("detach @v --node @a").await?.fails(REFUSED, "/mnt/rescue");
        assert_contains(&stage.run("detach @v --node @a --force --dry-run").await?.ok().err, "/mnt/rescue");
        assert_eq!(attachment.annotation(MARK).await?, Some(mark));
        stage.run("detach @v --node @a --force --timeout 0").await?.fails(TIMED_OUT, "being deleted");
        assert_eq!(attachment.annotation(MARK).await?, None);
    }
    Ok(())
}

#[tokio::test]
async fn retry_reaches_every_attachment_of_a_driver_even_into_a_closed_pipe() -> Result<()> {
    let stage = Stage::new().await?;
    let waiting = [stage.attachment("v", "a").await?, stage.volume("w", "b").await?];
    let settled = stage.volume("x", "a").await?;
    settled.patch_status(json!({ "attached": true })).await?;
    let mut retry = stage.command(&format!("retry --driver {}", stage.driver.name()))?;
    let (reader, writer) = std::io::pipe()?;
    drop(reader);
    retry.stdout(writer);
    super::finish(retry).await?.ok();
    for attachment in waiting {
        assert!(attachment.annotation(RETRY).await?.is_some());
    }
    assert_eq!(settled.annotation(RETRY).await?, None);
    assert_contains(&stage.run("retry @x").await?.ok().out, "repeat the attach");
    stage.run("retry").await?.fails(2, "--driver");
    Ok(())
}

#[tokio::test]
async fn detach_finds_an_attachment_of_any_name() -> Result<()> {
    let stage = Stage::new().await?;
    stage.alias().await?;
    let attachment = stage.attachment_with("alias", "a", json!({ "metadata": { "name": stage.name("odd") } })).await?;
    stage.run("detach @v --node @a").await?.ok();
    assert!(!attachment.exists().await?);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_has_the_guards_and_no_effect() -> Result<()> {
    let stage = Stage::new().await?;
    for flag in ["--dry-run", "--dry-run=server"] {
        assert_contains(&stage.run(&format!("attach @v --node @a {flag}")).await?.ok().out, "would attach");
        assert!(!stage.attachment_of("v", "a").exists().await?);
    }
    let attachment = stage.attached("a").await?;
    for flag in ["--dry-run", "--dry-run=server"] {
        assert_contains(&stage.run(&format!("detach @v --node @a {flag}")).await?.ok().out, "would detach");
        assert!(attachment.get().await?["metadata"]["deletionTimestamp"].is_null());
    }
    stage.report_in_use(&stage.a).await?;
    stage.run("detach @v --node @a --dry-run").await?.fails(REFUSED, "in use");
    stage.run("attach @v --node @b --dry-run").await?.fails(REFUSED, "holds it");
    Ok(())
}

#[tokio::test]
async fn a_mistyped_name_is_pointed_out() -> Result<()> {
    let stage = Stage::new().await?;
    for names in ["@typo --node @a", "@v --node @typo", "--node @typo"] {
        assert_contains(&stage.run(&format!("wait {names} --for detached")).await?.ok().err, "typo does not exist");
        stage.run(&format!("wait {names} --for detached --must-exist")).await?.fails(FAILED, "typo does not exist");
    }
    assert_contains(&stage.run("detach @typo --node @a").await?.ok().err, "typo does not exist");
    assert_eq!(stage.run("wait @v --node @a --for detached --must-exist").await?.ok().err, "");
    Ok(())
}

#[tokio::test]
async fn a_drain_waits_for_every_volume_of_the_node() -> Result<()> {
    let stage = Stage::new().await?;
    let attachments = [stage.attachment("v", "a").await?, stage.volume("w", "a").await?];
    stage.volume("elsewhere", "b").await?;
    stage.run("wait --node @a --for detached --timeout 0").await?.fails(TIMED_OUT, "1 more");
    let wait = stage.cluster.sandbox().spawn("wait", &mut stage.command("wait --node @a --for detached")?)?;
    for attachment in attachments {
        testbed::stays("it waits", crate::support::A_WHILE, async || Ok(wait.is_running())).await?;
        attachment.remove().await?;
    }
    assert!(wait.exited().await?.success(), "{}", wait.log());
    Ok(())
}

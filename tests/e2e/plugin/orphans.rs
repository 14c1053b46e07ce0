//! Orphans in the reports and the safety checks, and the two ways to end one.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Fault, Gate};

use super::{FAILED, ORPHANS, REFUSED, Stage, TIMED_OUT};
use crate::support::{A_WHILE, assert_contains, first};

#[tokio::test]
async fn an_attachment_that_was_forced_away_is_shown_until_it_is_forgotten() -> Result<()> {
    let stage = Stage::new().await?;
    let attacher = stage.attacher()?;
    let attachment = stage.attachment("v", "a").await?;
    attachment.attached().await?;
    attachment.patch(json!({ "metadata": { "finalizers": null } })).await?;
    attachment.remove().await?;
    stage.pv.wait("has a note", |pv| pv["metadata"]["annotations"][ORPHANS].is_string()).await?;

    let listed: Value = serde_json::from_str(&stage.run("list --problems --node @a -o json").await?.ok().out)?;
    let row = &listed["items"][0];
    assert_eq!([&row["state"], &row["orphan"]["nodeID"], &row["orphan"]["kind"]], ["orphan", "id-a", "MaybeMounted"]);
    assert_contains(
        &stage.run(&format!("status --driver {}", stage.driver.name())).await?.ok().out,
        "orphans         1",
    );
    let advice = format!("forget {} --node {}", stage.pv.name(), stage.a.name());
    for subject in ["pv/@v", "pvc/@v", "node/@a"] {
        assert_contains(&stage.run(&format!("why {subject}")).await?.ok().out, &advice);
    }

    assert_contains(&stage.run("forget @v --node @b").await?.ok().out, "no orphan");
    stage.run(&advice).await?.ok();
    let is_forgotten = async || Ok(attacher.is_running() && stage.pv.annotation(ORPHANS).await?.is_none());
    testbed::stays("the note is gone", A_WHILE, is_forgotten).await?;
    assert_eq!(stage.driver.published().len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_orphan_counts_until_force_ends_it_through_the_driver() -> Result<()> {
    let stage = Stage::new().await?;
    let _attacher = stage.attacher()?;
    stage.driver.set_nodes("v", &["id-a"]);
    stage.note_orphans(&["a"]).await?;
    stage.run("attach @v --node @b").await?.fails(REFUSED, "an orphan");
    stage.run("wait --node @a --for detached --timeout 0").await?.fails(TIMED_OUT, "an orphan");
    stage.run("detach @v --node @a").await?.fails(REFUSED, "--force");
    stage.run("detach @v --node @a --force --dry-run=server").await?.ok();
    assert!(stage.driver.unpublishes().is_empty());

    // Without a CSINode, only the note knows the machine.
    stage.api.object(format!("/apis/storage.k8s.io/v1/csinodes/{}", stage.a.name())).remove().await?;
    stage.run("detach @v --node @a --force").await?.ok();
    assert_eq!(stage.driver.published(), []);
    stage.run("wait --node @a --for detached").await?.ok();
    Ok(())
}

#[tokio::test]
async fn force_leaves_an_orphan_whose_disk_another_node_has() -> Result<()> {
    let stage = Stage::new().await?;
    stage.note_orphans(&["a"]).await?;
    stage.attached("b").await?;
    stage.run("detach @v --node @a --force").await?.fails(REFUSED, "in the storage system");
    assert!(!stage.attachment_of("v", "a").exists().await?);
    Ok(())
}

#[tokio::test]
async fn forget_keeps_a_note_that_is_added_meanwhile() -> Result<()> {
    let (stage, gate) = (Stage::new().await?, Gate::new());
    let proxy = stage.proxy()?;
    proxy.on_request(first(|request| request.is_write(), Fault::Hold(gate.clone())));
    stage.note_orphans(&["a"]).await?;
    let mut forget = stage.command(&format!("forget @v --node @a {}", stage.through(&proxy)?))?;
    let forget = stage.cluster.sandbox().spawn("forget", &mut forget)?;
    gate.reached().await?;
    stage.note_orphans(&["a", "b"]).await?;
    gate.open();
    assert!(forget.exited().await?.success(), "{}", forget.log());
    let left = stage.pv.annotation(ORPHANS).await?.unwrap_or_default();
    assert!(left.contains(stage.b.name()) && !left.contains(stage.a.name()), "{left}");
    Ok(())
}

#[tokio::test]
async fn notes_of_a_later_release_are_left_alone() -> Result<()> {
    let stage = Stage::with(json!({ "metadata": { "annotations": { ORPHANS: r#"{"version":2}"# } } })).await?;
    stage.run("forget @v --node @a").await?.fails(FAILED, "version 2");
    assert_contains(&stage.run("why pv/@v").await?.ok().out, "may have orphans");
    Ok(())
}

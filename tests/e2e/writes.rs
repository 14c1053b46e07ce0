//! Writes that fail, are lost, are throttled or meet someone else's.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use testbed::{Fault, Gate, Request, until};

use crate::scene;
use crate::support::*;

/// A proxy hook that gives `fault` to the first attempt at each write.
fn first_attempts(fault: Fault) -> impl Fn(&Request) -> Fault {
    let seen = Mutex::new(BTreeSet::new());
    each(move |request| request.is_write() && seen.lock().unwrap().insert(request.path().to_owned()), fault)
}

#[tokio::test]
async fn a_write_that_fails_or_loses_its_reply_does_not_repeat_the_call() -> Result<()> {
    for fault in [Fault::Status(500), Fault::Status(409), Fault::LoseReply] {
        let scene = scene().await?;
        let proxy = scene.proxy()?;
        proxy.on_request(first_attempts(fault.clone()));
        scene.node("n").await?;
        let pv = scene.pv("v").await?;
        let attachment = scene.attachment("v", "n").await?;
        let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY]).start()?;

        attachment.attached().await?;
        assert_eq!(attachment.finalizers().await?, [scene.finalizer()]);
        assert_eq!(pv.finalizers().await?, [scene.finalizer()]);
        proxy.on_request(first_attempts(fault.clone()));
        attachment.remove().await?;
        pv.remove().await?;
        assert_eq!((publishes(&scene, "v").len(), unpublishes(&scene, "v").len()), (1, 1), "{fault:?}");
    }
    Ok(())
}

#[tokio::test]
async fn what_someone_else_writes_meanwhile_survives() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    scene.node("n").await?;
    let pv = scene.pv("v").await?;
    let attachment = scene.attachment("v", "n").await?;
    let adding = Gate::new();
    proxy.on_request(each(Request::is_write, Fault::Hold(adding.clone())));
    let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY]).start()?;

    adding.reached().await?;
    let theirs = json!({ "finalizers": ["example.com/gone", FOREIGN_FINALIZER], "annotations": { "note": "mine" } });
    for object in [&attachment, &pv] {
        object.patch(json!({ "metadata": theirs })).await?;
    }
    adding.open();
    attachment.attached().await?;

    for object in [&attachment, &pv] {
        let finalizers = BTreeSet::from_iter(object.finalizers().await?);
        assert_eq!(finalizers, ["example.com/gone".to_owned(), FOREIGN_FINALIZER.to_owned(), scene.finalizer()].into());

        // Ours changes its place in the list while its removal is under way.
        let removing = Gate::new();
        proxy.on_request(each(Request::is_write, Fault::Hold(removing.clone())));
        object.delete().await?;
        removing.reached().await?;
        object.patch(json!({ "metadata": { "finalizers": [scene.finalizer(), FOREIGN_FINALIZER] } })).await?;
        removing.open();
        until("only theirs is left", async || Ok(object.finalizers().await? == [FOREIGN_FINALIZER])).await?;
        assert_eq!(object.annotation("note").await?.as_deref(), Some("mine"));
        object.force_delete().await?;
    }
    Ok(())
}

#[tokio::test]
async fn retry_after_is_obeyed() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    proxy.on_request(first(is_status_write, Fault::Status(429)));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY]).start()?;
    attachment.attached().await?;

    let attempts: Vec<_> = proxy.requests().into_iter().filter(is_status_write).collect();
    assert!(attempts[1].at - attempts[0].at >= Duration::from_secs(1));
    assert_eq!(publishes(&scene, "v").len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_given_rate_is_kept() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    scene.node("n").await?;
    let attachments = try_join_all(["a", "b", "c", "d"].map(|volume| scene.volume(volume, "n"))).await?;
    let started = std::time::Instant::now();
    let _attacher = scene.attacher().through(&proxy).flags(["--kube-api-qps=10", "--kube-api-burst=2"]).start()?;
    try_join_all(attachments.iter().map(|attachment| attachment.attached())).await?;
    assert!(proxy.volume_writes()[11].at - started >= Duration::from_secs(1), "ten writes beyond the burst");
    Ok(())
}

#[tokio::test]
async fn without_a_given_rate_there_is_none() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    scene.pv_with("v", multi_node()).await?;
    // At the Go attacher's default rate, their 400 writes would outlast the wait below.
    let names: Vec<_> =
        (0..200).map(|index| json!({ "metadata": { "name": scene.name(&index.to_string()) } })).collect();
    let mut attachments = Vec::new();
    for name in names {
        attachments.push(scene.attachment_with("v", "n", name).await?);
    }
    let attacher = scene.start(&[])?;
    until("all are published", async || Ok(scene.driver.publishes().len() >= 200)).await?;
    drop(attacher);
    // Every later attacher in the shared cluster would have to list them.
    for attachment in attachments {
        attachment.force_delete().await?;
    }
    Ok(())
}

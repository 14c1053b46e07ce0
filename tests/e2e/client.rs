//! The API client, against servers and proxies that client-go copes with.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Cluster, Code, Fault, Options, Proxy, Request, Rights, Scene, until};

use crate::support::*;
use crate::{binary, scene};

fn continues(request: &Request) -> bool {
    request.uri.query().is_some_and(|query| query.contains("continue="))
}

#[tokio::test]
async fn a_server_that_answers_only_json_is_understood() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    proxy.on_request(|_| Fault::OnlyJson);
    let listed = one_volume(&scene).await?;
    let _attacher = scene.attacher().through(&proxy).start()?;
    listed.attached().await?;
    let watched = scene.volume("w", "n").await?;
    watched.attached().await?;
    watched.remove().await
}

#[tokio::test]
async fn a_refused_list_is_logged_with_the_servers_reason() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    proxy.on_request(each(|request| request.is_about("csinodes"), Fault::Query("limit=many".into())));
    let attacher = scene.attacher().through(&proxy).start()?;
    attacher.logged("cannot list csinodes: 400 Bad Request: strconv.ParseInt").await.map(drop)
}

#[tokio::test]
async fn an_expired_continue_token_restarts_the_list() -> Result<()> {
    let scene = Scene::new(Cluster::start(Options::default()).await?, binary())?;
    let proxy = scene.proxy()?;
    scene.node("n").await?;
    let mut attachments = Vec::new();
    for volume in ["a", "b", "c"] {
        attachments.push(scene.volume(volume, "n").await?);
    }
    let expire = first(continues, Fault::Status(410));
    proxy.on_request(move |request| {
        let begins = request.path().ends_with("volumeattachments") && !request.is_watch() && !continues(request);
        if begins { Fault::Query("limit=1".into()) } else { expire(request) }
    });
    let _attacher = scene.attacher().through(&proxy).start()?;
    for attachment in &attachments {
        attachment.attached().await?;
    }
    let continued: Vec<_> = proxy.requests().into_iter().filter(continues).map(|it| it.status).collect();
    assert_eq!(continued[..2], [Some(410), Some(200)]);
    Ok(())
}

#[tokio::test]
async fn a_list_of_several_pages_arrives_whole() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let half_a_page = json!({ "metadata": { "annotations": { "example.com/filler": "x".repeat(33_000) } } });
    let mut attachments = Vec::new();
    for volume in ["a", "b", "c", "d", "e"] {
        scene.pv_with(volume, half_a_page.clone()).await?;
        attachments.push(scene.attachment_with(volume, "n", half_a_page.clone()).await?);
    }
    let _attacher = scene.start(&[NO_RETRY])?;
    for attachment in &attachments {
        attachment.attached().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_repeated_failure_is_one_event_whose_count_grows_across_a_restart() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "the array is offline"));
    let attachment = one_volume(&scene).await?;
    let count = async || anyhow::Ok(event(&scene, &attachment, "offline").await?["count"].as_u64());
    let attacher = scene.attacher().rights(Rights::Events).flags([QUICK_RETRY]).start()?;
    until("it is counted", async || Ok(count().await? >= Some(3))).await?;
    drop(attacher);

    let before = count().await?;
    let _attacher = scene.attacher().rights(Rights::Events).flags([NO_RETRY]).start()?;
    until("the next process counts on", async || Ok(count().await? > before)).await?;
    assert_eq!(events(&scene, &attachment).await?.len(), 1);
    Ok(())
}

/// Has one attach fail, and returns how many requests that took, other than watches and Events.
async fn requests_for_a_failure(flags: &[&str]) -> Result<usize> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "the array is offline"));
    let attachment = one_volume(&scene).await?;
    let proxy = Proxy::start(&scene.cluster, Rights::Events)?;
    let _attacher = scene.attacher().through(&proxy).flags([NO_RETRY]).flags(flags).start()?;
    event(&scene, &attachment, "offline").await?;
    attachment.attach_error().await?;
    Ok(proxy.requests().iter().filter(|request| !request.is_watch() && !request.is_about("events")).count())
}

#[tokio::test]
async fn events_need_none_of_the_rate_limit() -> Result<()> {
    let burst = format!("--kube-api-burst={}", requests_for_a_failure(&[]).await?);
    requests_for_a_failure(&["--kube-api-qps=0.001", &burst]).await.map(drop)
}

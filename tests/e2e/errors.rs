//! How failures are reported, and what they must not give away.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Code, Fault, Feature, Object, Request, Rights, free_port, http_get, until};

use crate::scene;
use crate::support::*;

async fn error_code(attachment: &Object) -> Result<Option<u64>> {
    Ok(attachment.status().await?["attachError"]["errorCode"].as_u64())
}

#[tokio::test]
async fn an_impossible_attach_names_the_culprit_and_holds_up_nothing() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let other_driver = json!({ "drivers": [{ "name": "other.example.com", "nodeID": "x" }] });
    let metadata = json!({ "name": scene.name("foreign") });
    let csi_node =
        json!({ "apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": metadata, "spec": other_driver });
    scene.api.create(csi_node).await?;
    scene.pv_with("deleting", kept()).await?.delete().await?;
    let binary = scene.secret("binary", json!({})).await?;
    binary.patch(json!({ "data": { "key": "/w==" } })).await?;
    let modes = json!({ "spec": { "accessModes": ["ReadOnlyMany", "ReadWriteOnce"] } });
    let not_csi = json!({ "spec": { "csi": null, "hostPath": { "path": "/data" } } });

    let cases = [
        (scene.attachment("absent-pv", "n").await?, scene.name("absent-pv")),
        (scene.attachment("deleting", "n").await?, scene.name("deleting")),
        (scene.volume("a", "absent-node").await?, scene.name("absent-node")),
        (scene.volume("b", "foreign").await?, scene.name("foreign")),
        (scene.volume_with("c", "n", using_secret(&scene, "absent-secret")).await?, scene.name("absent-secret")),
        (scene.volume_with("d", "n", using_secret(&scene, "binary")).await?, "UTF-8".to_owned()),
        (scene.volume_with("e", "n", modes).await?, "ReadOnlyMany".to_owned()),
        (scene.volume_with("not-csi", "n", not_csi).await?, scene.name("not-csi")),
    ];
    let healthy = scene.volume("healthy", "n").await?;
    let _attacher = scene.attacher().rights(Rights::Secrets).start()?;

    healthy.attached().await?;
    for (attachment, culprit) in cases {
        assert_contains(&attachment.attach_error().await?, &culprit);
        assert_eq!(error_code(&attachment).await?, None, "{culprit}");
        assert!(attachment.finalizers().await?.is_empty(), "{culprit}");
        attachment.remove().await?;
    }
    assert_eq!((scene.driver.publishes().len(), scene.driver.unpublishes().len()), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_drivers_error_carries_its_code_until_a_local_error_replaces_it() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::ResourceExhausted, "the node is full"));
    let node = scene.node("n").await?;
    let attachment = scene.volume("v", "n").await?;
    let _attacher = scene.start(&[QUICK_RETRY])?;

    assert_contains(&attachment.attach_error().await?, "rpc error: code = ResourceExhausted desc = the node is full");
    // An older API server drops the field and stores the rest.
    assert_eq!(error_code(&attachment).await?, scene.cluster.has(Feature::ErrorCode).then_some(8));
    assert!(attachment.status().await?["attachError"]["time"].is_string());

    node.remove().await?;
    until("the error is a local one", async || Ok(!attachment.attach_error().await?.contains("rpc error"))).await?;
    assert_eq!(error_code(&attachment).await?, None);
    Ok(())
}

#[tokio::test]
async fn the_feature_gate_turns_the_code_off() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::ResourceExhausted, "the node is full"));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&["--feature-gates=MutableCSINodeAllocatableCount=false"])?;
    attachment.attach_error().await?;
    assert_eq!(error_code(&attachment).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_call_that_times_out_is_reported_and_undone_on_deletion() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::hang());
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&["--timeout=500ms", QUICK_RETRY])?;
    assert_contains(&attachment.attach_error().await?, "rpc error: code = DeadlineExceeded desc = ");
    attachment.remove().await?;
    assert!(!unpublishes(&scene, "v").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_long_error_is_cut_to_fit() -> Result<()> {
    let scene = scene().await?;
    // One of the two has a character across the limit.
    scene
        .driver
        .on_publish(|request| Answer::fail(Code::Internal, format!("{} {}", request.volume_id, "é".repeat(900))));
    scene.node("n").await?;
    let attachments = [("odd", scene.volume("odd", "n").await?), ("even", scene.volume("even", "n").await?)];
    let _attacher = scene.start(&[])?;
    for (volume, attachment) in attachments {
        let message = attachment.attach_error().await?;
        assert_contains(&message, &format!("{volume} ééé"));
        assert!((1000..=1024).contains(&message.len()) && !message.contains('\u{fffd}'), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn a_publish_context_too_large_to_store_is_an_error_without_a_code() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|request| {
        let size = if request.volume_id == "over-the-api-limit" { 300 << 10 } else { 5 << 20 };
        Answer::ok().with_context(&[("blob", &"x".repeat(size))])
    });
    scene.node("n").await?;
    let unstorable = scene.volume("over-the-api-limit", "n").await?;
    let unreadable = scene.volume("over-the-grpc-limit", "n").await?;
    let _attacher = scene.start(&[NO_RETRY])?;

    assert_contains(&unstorable.attach_error().await?, "publish context");
    assert_contains(&unreadable.attach_error().await?, "large");
    for attachment in [unstorable, unreadable] {
        assert_eq!(error_code(&attachment).await?, None);
        attachment.remove().await?;
    }
    assert_eq!(scene.driver.published(), []);
    Ok(())
}

#[tokio::test]
async fn credentials_appear_nowhere_even_if_the_driver_echoes_them() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    scene.secret("s", json!({ "password": "open-sesame" })).await?;
    let mut volume = using_secret(&scene, "s");
    volume["spec"]["mountOptions"] = json!(["password=in-an-option"]);
    let attachment = scene.volume_with("v", "n", volume).await?;
    let echo = Answer::fail(Code::PermissionDenied, "login with open-sesame failed");
    scene.driver.on_publish(always(echo.clone()));
    scene.driver.on_unpublish(always(echo));
    let port = free_port()?;
    let flags = ["--v=10", QUICK_RETRY, &format!("--http-endpoint=127.0.0.1:{port}")];
    let attacher = scene.attacher().rights(Rights::All).flags(flags).start()?;

    assert_contains(&attachment.attach_error().await?, "login with");
    event(&scene, &attachment, "login with").await?;
    let mut said = attachment.get().await?.to_string();
    scene.driver.on_publish(|_| Answer::ok().with_context(&[("token", "in-the-context")]));
    attachment.attached().await?;
    attachment.delete().await?;
    said += &attachment.detach_error().await?;
    said += &json!(events(&scene, &attachment).await?).to_string();
    said += &http_get(port, "/metrics").await?.1;
    said += &attacher.log();

    // The second is the first in base64, as the Secret holds it.
    for credential in ["open-sesame", "b3Blbi1zZXNhbWU", "in-an-option", "in-the-context"] {
        let leak = said.lines().find(|line| line.contains(credential));
        assert_eq!(leak, None, "{credential}");
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_permission_is_named_by_verb_and_resource() -> Result<()> {
    for (refused, named) in [
        ("status", "patch volumeattachments/status"),
        ("persistentvolumes", "list persistentvolumes"),
        ("csinodes", "list csinodes"),
    ] {
        let scene = scene().await?;
        let proxy = scene.proxy()?;
        proxy.on_request(each(move |request| request.is_about(refused), Fault::Status(403)));
        let attachment = one_volume(&scene).await?;
        let attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY]).start()?;
        attacher.logged(named).await?;
        proxy.heal();
        attachment.attached().await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_base_rules_do_not_reach_secrets_and_the_error_says_so() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    scene.secret("s", json!({ "password": "open-sesame" })).await?;
    let attachment = scene.volume_with("v", "n", using_secret(&scene, "s")).await?;
    let _attacher = scene.start(&[])?;
    assert_contains(&attachment.attach_error().await?, "get secrets");
    assert!(scene.driver.publishes().is_empty());
    Ok(())
}

#[tokio::test]
async fn repeated_failures_become_few_events() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "the array is offline"));
    let attachment = one_volume(&scene).await?;
    let proxy = testbed::Proxy::start(&scene.cluster, Rights::Events)?;
    let start = std::time::Instant::now();
    let _attacher =
        scene.attacher().through(&proxy).flags(["--retry-interval-start=5ms", "--retry-interval-max=5ms"]).start()?;

    let event = event(&scene, &attachment, "the array is offline").await?;
    assert_eq!(event["type"], "Warning");
    assert_eq!(event["involvedObject"]["uid"], attachment.get().await?["metadata"]["uid"]);
    until("it has failed 60 times", async || Ok(scene.driver.publishes().len() >= 60)).await?;
    let written = proxy.requests().iter().filter(|request| request.is_about("events")).count();
    // The limit is 30 requests at once and 3 in 2 s, and every other request reads the volume.
    let allowed = (30.0 + 1.5 * start.elapsed().as_secs_f64()) / 2.0 + 1.0;
    assert!(written as f64 <= allowed, "{written} writes of Events, and {allowed:.0} are allowed");
    Ok(())
}

#[tokio::test]
async fn being_denied_events_is_logged_once() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "the array is offline"));
    scene.node("n").await?;
    let attacher = scene.start(&[QUICK_RETRY])?;
    for volume in ["a", "b", "c"] {
        scene.volume(volume, "n").await?.attach_error().await?;
    }
    attacher.logged("create events").await?;
    let mentions = async || Ok(attacher.log().lines().filter(|line| line.contains("create events")).count() == 1);
    testbed::stays("it is said once", A_WHILE, mentions).await
}

#[tokio::test]
async fn a_failure_is_an_event_on_the_claim_in_any_namespace_where_the_rules_allow() -> Result<()> {
    for rights in [Rights::Base, Rights::Events] {
        let scene = scene().await?;
        let team = scene.name("team");
        scene.api.create(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": team } })).await?;
        let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
        let metadata = json!({ "namespace": team, "name": scene.name("data") });
        let claim = json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec });
        let claim = scene.api.create(claim).await?;
        let uid = claim.get().await?["metadata"]["uid"].take();
        let reference = json!({ "kind": "PersistentVolumeClaim", "namespace": team, "name": claim.name(), "uid": uid });
        scene.driver.on_publish(once(Answer::fail(Code::Internal, "the array is offline")));
        scene.node("n").await?;
        let attachment = scene.volume_with("v", "n", json!({ "spec": { "claimRef": reference } })).await?;
        let attacher = scene.attacher().rights(rights).flags([QUICK_RETRY]).start()?;

        attachment.attached().await?;
        if rights == Rights::Base {
            attacher.logged("create events").await?;
        } else {
            let event = event(&scene, &claim, "the array is offline").await?;
            assert_eq!((&event["metadata"]["namespace"], &event["involvedObject"]["uid"]), (&json!(team), &uid));
        }
        attachment.remove().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_log_length_cuts_the_logged_error_and_not_the_status() -> Result<()> {
    let scene = scene().await?;
    let said = format!("the start{}the end", ".".repeat(100));
    scene.driver.on_publish(always(Answer::fail(Code::Internal, &said)));
    let attachment = one_volume(&scene).await?;
    let attacher = scene.start(&["--max-grpc-log-length=60", "--v=5"])?;
    assert_contains(&attachment.attach_error().await?, &said);
    assert_contains(&attacher.logged("Failed to attach").await?, "the start");
    assert!(!attacher.log().contains("the end"));
    Ok(())
}

#[tokio::test]
async fn a_finalizer_that_cannot_be_written_shows_in_the_status() -> Result<()> {
    for (resource, status) in [("volumeattachments", 403), ("volumeattachments", 500), ("persistentvolumes", 500)] {
        let scene = scene().await?;
        let proxy = scene.proxy()?;
        let is_finalizer = move |it: &Request| it.is_write() && it.is_about(resource) && !is_status_write(it);
        proxy.on_request(each(is_finalizer, Fault::Status(status)));
        let attachment = one_volume(&scene).await?;
        let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY]).start()?;
        assert_contains(&attachment.attach_error().await?, &format!("patch {resource}"));
        assert!(scene.driver.publishes().is_empty());
        proxy.heal();
        assert!(attachment.attached().await?["attachError"].is_null());
    }
    Ok(())
}

//! What many tests say. None of them races the clock: to show that something does not wait for a backoff or a
//! timeout, a test makes that wait longer than the testbed's patience.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Answer, Fault, Object, Proxy, Request, Scene};

pub const QUICK_RETRY: &str = "--retry-interval-start=50ms";
pub const NO_RETRY: &str = "--retry-interval-start=5m";
pub const NO_TIMEOUT: &str = "--timeout=1h";

/// How long a test looks out for something that must not happen.
pub const A_WHILE: Duration = Duration::from_millis(500);

pub const NODE_ID: &str = "csi.alpha.kubernetes.io/node-id";
pub const RECORD: &str = "external-attacher/published";
pub const ORPHANS: &str = "external-attacher/orphans";
pub const FOREIGN_FINALIZER: &str = "example.com/keep";

/// A patch that gives an object someone else's finalizer.
pub fn kept() -> Value {
    json!({ "metadata": { "finalizers": [FOREIGN_FINALIZER] } })
}

/// A patch that gives a PersistentVolume a publish secret.
pub fn using_secret(scene: &Scene, secret: &str) -> Value {
    json!({ "spec": { "csi": { "controllerPublishSecretRef": scene.secret_ref(secret) } } })
}

/// A patch that lets a PersistentVolume be attached to many nodes.
pub fn multi_node() -> Value {
    json!({ "spec": { "accessModes": ["ReadWriteMany"] } })
}

/// A driver hook that treats every call alike.
pub fn always<R>(answer: Answer) -> impl Fn(&R) -> Answer + use<R> {
    move |_| answer.clone()
}

/// A driver hook that gives `answer` to the first call and lets the others succeed.
pub fn once<R>(answer: Answer) -> impl Fn(&R) -> Answer + use<R> {
    let answer = Mutex::new(Some(answer));
    move |_| answer.lock().unwrap().take().unwrap_or_else(Answer::ok)
}

/// A proxy hook that gives `fault` to the requests that are `chosen`.
pub fn each(chosen: impl Fn(&Request) -> bool, fault: Fault) -> impl Fn(&Request) -> Fault {
    move |request| if chosen(request) { fault.clone() } else { Fault::None }
}

/// A proxy hook that gives `fault` to the first request that is `chosen`.
pub fn first(chosen: impl Fn(&Request) -> bool, fault: Fault) -> impl Fn(&Request) -> Fault {
    let fault = Mutex::new(Some(fault));
    move |request| fault.lock().unwrap().take_if(|_| chosen(request)).unwrap_or(Fault::None)
}

pub fn is_status_write(request: &Request) -> bool {
    request.is_about("status")
}

/// Creates the node `n`, the volume `v` and their attachment, which it returns.
pub async fn one_volume(scene: &Scene) -> Result<Object> {
    scene.node("n").await?;
    scene.volume("v", "n").await
}

/// Creates the attachment of `v` to `n` as an earlier attacher left it: attached, and with these annotations.
pub async fn inherited(scene: &Scene, annotations: Value) -> Result<Object> {
    let metadata = json!({ "metadata": { "finalizers": [scene.finalizer()], "annotations": annotations } });
    let attachment = scene.attachment_with("v", "n", metadata).await?;
    attachment.patch_status(json!({ "attached": true })).await?;
    Ok(attachment)
}

/// Returns once the attacher has seen every change made so far. Each watch is in order, so it is enough that a new
/// node, volume and attachment get through.
pub async fn catch_up(scene: &Scene) -> Result<()> {
    let marker = format!("marker-{:08x}", fastrand::u32(..));
    scene.node(&marker).await?;
    scene.volume(&marker, &marker).await?.attached().await.map(drop)
}

/// The node ID of each publish call for `volume`, in order of arrival.
pub fn publishes(scene: &Scene, volume: &str) -> Vec<String> {
    let requests = scene.driver.publishes().into_iter().map(|call| call.request);
    requests.filter(|request| request.volume_id == volume).map(|request| request.node_id).collect()
}

/// The node ID of each unpublish call for `volume`, in order of arrival.
pub fn unpublishes(scene: &Scene, volume: &str) -> Vec<String> {
    let requests = scene.driver.unpublishes().into_iter().map(|call| call.request);
    requests.filter(|request| request.volume_id == volume).map(|request| request.node_id).collect()
}

/// The Events about `object`.
pub async fn events(scene: &Scene, object: &Object) -> Result<Vec<Value>> {
    scene.api.list(&format!("/api/v1/events?fieldSelector=involvedObject.name={}", object.name())).await
}

/// Waits for an Event about `object` whose message holds `text`.
pub async fn event(scene: &Scene, object: &Object, text: &str) -> Result<Value> {
    let says_it = |event: &Value| event["message"].as_str().is_some_and(|message| message.contains(text));
    let found = async || Ok(events(scene, object).await?.into_iter().find(says_it));
    testbed::eventually(&format!("an Event says {text:?}"), found).await
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// Makes the attacher list everything again, by telling each of its watches that it is too old.
pub async fn force_relist(proxy: &Proxy) -> Result<()> {
    let before = proxy.requests().len();
    proxy.on_request(each(Request::is_watch, Fault::Status(410)));
    proxy.cut_connections();
    proxy.resume_watches();
    for resource in ["volumeattachments", "persistentvolumes", "csinodes"] {
        let refused = |request: &Request| request.is_about(resource) && request.status == Some(410);
        testbed::until("a watch is refused", async || Ok(proxy.requests()[before..].iter().any(refused))).await?;
    }
    proxy.heal();
    Ok(())
}

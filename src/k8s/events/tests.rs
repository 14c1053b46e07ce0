use std::future::ready;

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::sleep;

use super::*;
use crate::k8s::fixtures::{peer, reply};

fn warning(namespace: &str) -> Warning {
    let object =
        ObjectReference { namespace: Some(namespace.into()), uid: Some(namespace.into()), ..Default::default() };
    Warning { volume: None, object, reason: "Failed", message: "offline".into() }
}

/// Records each batch of warnings a minute after the last. Returns each request's method and the `count` that it sends.
/// A successful reply has the count 5.
async fn requests(batches: &[&[&str]], codes: &[u16]) -> Vec<String> {
    let codes = Mutex::new(Vec::from(codes).into_iter());
    let (sender, requests) = peer(move |_| {
        let code = codes.lock().unwrap().next().unwrap_or(200);
        ready(reply(code, json!({"count": 5, "message": "m", "reason": if code == 404 { "NotFound" } else { "" }})))
    });
    let recorder = Recorder::start(&sender);
    for batch in batches {
        batch.iter().for_each(|namespace| recorder.record(warning(namespace)));
        sleep(Duration::from_secs(60)).await;
    }
    let requests = requests.lock().unwrap();
    requests.iter().map(|(line, body)| format!("{} {}", line.split(' ').next().unwrap(), body["count"])).collect()
}

#[tokio::test(start_paused = true)]
async fn repeats_add_to_the_count_and_share_a_write_while_they_wait() {
    assert_eq!(requests(&[&["a"; 100], &["a"; 2]], &[]).await, ["POST 100", "PATCH 7"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_of_an_earlier_process_is_counted_on() {
    assert_eq!(requests(&[&["a"]], &[409]).await, ["POST 1", "PATCH null", "PATCH 6"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_has_expired_is_created_again() {
    assert_eq!(requests(&[&["a"], &["a"]], &[201, 404]).await, ["POST 1", "PATCH 6", "POST 1"]);
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_patch_events_are_still_created() {
    let sent = requests(&[&["a"], &["a"], &["a"]], &[201, 403, 409, 409]).await;
    assert_eq!(sent, ["POST 1", "PATCH 6", "POST 1", "POST 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_forbids_events_does_not_silence_the_others() {
    assert_eq!(requests(&[&["a"], &["a", "b", "b"]], &[403]).await, ["POST 1", "POST 2"]);
}

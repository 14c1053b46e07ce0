use std::{
    future::{pending, ready},
    sync::atomic::{AtomicU32, Ordering},
};

use futures::FutureExt;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use serde_json::{Value, json};

use super::*;
use crate::k8s::fixtures::{Reply, Requests, peer, reply, streamed};

fn empty_list() -> Reply {
    reply(200, json!({"metadata": {"resourceVersion": "7"}, "items": []}))
}

/// A watch that sends `events` after some seconds, and ends.
fn after(seconds: u64, events: &[Value]) -> Reply {
    let lines = Bytes::from(events.iter().map(|event| format!("{event}\n")).collect::<String>());
    streamed(200, sleep(Duration::from_secs(seconds)).map(|()| lines).into_stream())
}

fn error(code: u16) -> Value {
    json!({"type": "ERROR", "object": {"code": code, "message": "no"}})
}

/// Lists succeed, and `answer` is given the number of each watch.
fn watches(answer: impl Fn(u32) -> Reply + Send + Sync + 'static) -> (Sender, Requests) {
    let count = AtomicU32::new(0);
    peer(move |request| {
        ready(if request.contains("watch=") { answer(count.fetch_add(1, Ordering::Relaxed)) } else { empty_list() })
    })
}

/// What happens in this time, a letter for each event: `[` and `]` around a list, `c` for a change, `S` and `F`.
async fn history(sender: &Sender, seconds: u64) -> String {
    let events = watch::<VolumeAttachment, _>(sender, Freshness::Cached, drop);
    let letters = events.take_until(sleep(Duration::from_secs(seconds))).map(|event| match event {
        WatchEvent::Changed(Event::Init) => '[',
        WatchEvent::Changed(Event::InitDone) => ']',
        WatchEvent::Changed(_) => 'c',
        WatchEvent::Succeeded => 'S',
        WatchEvent::Failed(_) => 'F',
    });
    letters.collect().await
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_succeeds_each_time_that_it_resumes() {
    assert_eq!(history(&watches(|_| after(25, &[])).0, 130).await, "[]SSSSSSS");
}

#[tokio::test(start_paused = true)]
async fn a_list_is_announced_before_it_is_asked_for() {
    let (sender, requests) = watches(|_| after(25, &[]));
    let mut events = watch::<VolumeAttachment, _>(&sender, Freshness::Cached, drop);
    assert!(matches!(events.next().await, Some(WatchEvent::Changed(Event::Init))));
    sleep(Duration::from_secs(1)).await;
    assert!(requests.lock().unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_list_may_take_the_servers_minute_and_no_longer() {
    let (slow, _) = peer(|_| sleep(Duration::from_secs(61)).map(|()| empty_list()));
    assert_eq!(history(&slow, 70).await, "[]S");
    assert_eq!(history(&peer(|_| pending()).0, 70).await, "[F[");
}

#[tokio::test(start_paused = true)]
async fn watches_that_are_accepted_and_never_work_stop_counting_as_successes() {
    let answers: [fn(u32) -> Reply; 4] = [
        |_| streamed(200, stream::pending()),
        |_| after(0, &[]),
        |_| after(0, &[error(500)]),
        |_| after(9, &[error(500)]),
    ];
    for answer in answers {
        let (sender, requests) = watches(answer);
        let history = history(&sender, 200).await;
        assert_eq!(history.trim_end_matches('F'), "[]SSFSFS");
        assert!(history.ends_with("FFF") && requests.lock().unwrap().len() < 100, "{history}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_never_answered_fails() {
    let (sender, _) =
        peer(|request| if request.contains("watch=") { pending().boxed() } else { ready(empty_list()).boxed() });
    assert_eq!(history(&sender, 50).await, "[]SFF");
}

#[tokio::test(start_paused = true)]
async fn a_change_or_a_good_end_shows_that_watches_work_again() {
    let change = json!({"type": "ADDED", "object": {"metadata": {"resourceVersion": "8"}}});
    let (sender, _) =
        watches(move |count| if count < 4 { after(0, &[]) } else { after(25, std::slice::from_ref(&change)) });
    assert_eq!(history(&sender, 40).await, "[]SSFSFSFFcSS");
    let (sender, _) = watches(|count| after(if count < 4 { 0 } else { 25 }, &[]));
    assert_eq!(history(&sender, 40).await, "[]SSFSFSFFSS");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_cannot_resume_begins_with_a_consistent_list() {
    let answers: [fn() -> Reply; 6] = [
        || reply(410, "gone"),
        || reply(504, "Too large resource version"),
        || after(0, &[error(410)]),
        || after(0, &[error(504)]),
        || after(0, &[json!("unreadable")]),
        || after(0, &[json!({"type": "NEWER"})]),
    ];
    for answer in answers {
        let (sender, requests) = watches(move |count| if count == 0 { answer() } else { after(25, &[]) });
        assert_eq!(history(&sender, 10).await.replace('S', ""), "[]F[]");
        let requests = requests.lock().unwrap();
        assert!(requests[0].0.contains("resourceVersion=0") && requests[2].0.ends_with("limit=2500"), "{requests:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_watch_resumes_without_a_list() {
    let (sender, _) = watches(|count| if count < 5 { reply(503, "starting") } else { after(25, &[]) });
    assert_eq!(history(&sender, 20).await, "[]SFFFFFS");
}

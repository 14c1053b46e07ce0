use std::{
    future::{pending, ready},
    io, slice,
    sync::atomic::{AtomicU32, Ordering},
};

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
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

/// Like [`watches`], but only the first list succeeds.
fn only_watches(answer: impl Fn(u32) -> Reply + Send + Sync + 'static) -> (Sender, Requests) {
    let count = AtomicU32::new(0);
    peer(move |request| {
        ready(match request {
            _ if request.contains("watch=") => answer(count.fetch_add(1, Ordering::Relaxed)),
            _ if request.contains("resourceVersion=0") => empty_list(),
            _ => reply(504, "etcd is slow"),
        })
    })
}

/// A watch whose connection breaks after some seconds.
fn cut_after(seconds: u64) -> Reply {
    let cut = sleep(Duration::from_secs(seconds)).map(|()| Err(io::ErrorKind::ConnectionReset.into()));
    Reply::new(StreamBody::new(cut.into_stream()).boxed_unsync())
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
async fn a_list_may_take_minutes_but_not_for_ever() {
    let (slow, _) = peer(|_| sleep(Duration::from_secs(590)).map(|()| empty_list()));
    assert_eq!(history(&slow, 610).await, "[]S");
    assert_eq!(history(&peer(|_| pending()).0, 610).await, "[F[");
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
        let (sender, requests) = only_watches(answer);
        let history = history(&sender, 200).await;
        assert_eq!(history.trim_end_matches('F'), "[]SSFSFS");
        assert!(history.ends_with("FFF") && requests.lock().unwrap().len() < 150, "{history}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_never_answered_fails() {
    let (sender, _) =
        peer(|request| if request.contains("watch=") { pending().boxed() } else { ready(empty_list()).boxed() });
    assert_eq!(history(&sender, 40).await, "[]SF[]S");
}

#[tokio::test(start_paused = true)]
async fn a_change_or_a_good_end_shows_that_watches_work_again() {
    let change = json!({"type": "ADDED", "object": {"metadata": {"resourceVersion": "8"}}});
    let (sender, _) =
        only_watches(move |count| if count < 4 { after(0, &[]) } else { after(25, slice::from_ref(&change)) });
    assert_eq!(history(&sender, 40).await, "[]SSFSFSFFcSS");
    let (sender, _) = only_watches(|count| after(if count < 4 { 0 } else { 25 }, &[]));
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
async fn lists_stand_in_for_refused_watches_and_large_ones_are_spaced() {
    for (list_millis, lists) in [(0, 10..40), (1000, 4..7)] {
        let (sender, _) = peer(move |request| {
            let is_watch = request.contains("watch=");
            let wait = Duration::from_millis(if is_watch { 0 } else { list_millis });
            sleep(wait).map(move |()| if is_watch { reply(502, "no watches here") } else { empty_list() })
        });
        let history = history(&sender, 60).await;
        assert!(lists.contains(&history.matches("[]S").count()), "{history}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_watch_resumes_while_lists_fail_and_when_the_server_is_overloaded() {
    let refusing = |code| move |count| if count < 5 { reply(code, "not now") } else { after(25, &[]) };
    assert_eq!(history(&only_watches(refusing(503)).0, 20).await, "[]SFFFFFS");
    assert_eq!(history(&watches(refusing(429)).0, 20).await, "[]SFFFFFS");
}

#[tokio::test(start_paused = true)]
async fn a_cut_watch_has_not_failed() {
    assert_eq!(history(&watches(|_| cut_after(20)).0, 110).await, "[]SSSSSSS");
}

#[tokio::test(start_paused = true)]
async fn headers_that_come_only_with_the_end_of_a_watch_are_waited_for() {
    let (sender, _) = peer(move |request| match request.contains("watch=") {
        true => sleep(Duration::from_secs(26)).map(|()| after(0, &[])).boxed(),
        false => ready(empty_list()).boxed(),
    });
    assert_eq!(history(&sender, 110).await, "[]SSSSS");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_behind_us_after_a_cut_is_listed_again() {
    let change = json!({"type": "ADDED", "object": {"metadata": {"resourceVersion": "8"}}});
    let (sender, _) =
        watches(move |count| if count == 0 { after(5, slice::from_ref(&change)) } else { after(25, &[]) });
    assert_eq!(history(&sender, 20).await.replace('S', ""), "[]c[]");
}

#[tokio::test(start_paused = true)]
async fn a_first_list_that_fails_is_asked_of_the_servers_cache_again() {
    let count = AtomicU32::new(0);
    let (sender, requests) = peer(move |_| match count.fetch_add(1, Ordering::Relaxed) {
        0 => ready(reply(403, "still loading RBAC")),
        1 => ready(empty_list()),
        _ => ready(after(25, &[])),
    });
    assert_eq!(history(&sender, 10).await, "[F[]SS");
    assert!(requests.lock().unwrap()[1].0.contains("resourceVersion=0"));
}

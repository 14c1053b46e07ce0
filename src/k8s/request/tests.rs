use std::future::{pending, ready};

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::*;
use crate::k8s::{
    fixtures::{peer, reply},
    patch::merge,
};

fn get() -> Option<Request> {
    Request::get::<Secret>(Some("ns"), "a")
}

fn patch() -> Option<Request> {
    Request::patch::<Secret>(Some("ns"), "a", merge(json!({})))
}

#[test]
fn a_name_never_changes_the_shape_of_the_url() {
    let url = |namespace, name| Request::get::<Secret>(Some(namespace), name).map(|request| request.url);
    assert_eq!(url("n?s", "a.b?c#d ").unwrap(), "/api/v1/namespaces/n%3Fs/secrets/a.b%3Fc%23d%20");
    for (namespace, name) in [("ns", ""), ("ns", ".."), ("ns", "a/status"), ("", "a"), ("..", "a"), ("a/b", "a")] {
        assert_eq!(url(namespace, name), None);
    }
}

#[tokio::test(start_paused = true)]
async fn the_reason_that_the_server_gives_at_its_own_limit_arrives() {
    for (request, verb, seconds) in [(patch(), "patch", 34), (get(), "get", 60)] {
        let (sender, _) = peer(move |_| async move {
            sleep(Duration::from_secs(seconds + 1)).await;
            reply(504, json!({"message": "a webhook is slow"}))
        });
        let error = sender.fetch::<Secret>(request).await.unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("cannot {verb} secrets \"ns/a\": 504 Gateway Timeout: a webhook is slow")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn silence_is_given_up_on() {
    for (request, seconds) in [(patch(), 65), (get(), 65)] {
        let (start, (sender, _)) = (Instant::now(), peer(|_| pending()));
        assert!(sender.fetch::<Secret>(request).await.unwrap_err().is_transient());
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_ten_times_on_a_429_or_a_5xx() {
    for (code, header, sends) in [(429, "2", 11), (500, "2", 11), (503, "2", 11), (503, "soon", 1), (403, "2", 1)] {
        let (sender, requests) = peer(move |_| {
            let mut reply = reply(code, "busy");
            reply.headers_mut().insert(RETRY_AFTER, header.parse().unwrap());
            ready(reply)
        });
        let start = Instant::now();
        assert_eq!(sender.fetch::<Secret>(patch()).await.unwrap_err().code().unwrap(), code);
        assert_eq!(requests.lock().unwrap().len(), sends, "{code}");
        assert_eq!(start.elapsed().as_secs(), 2 * (sends as u64 - 1));
    }
}

#[tokio::test]
async fn only_the_api_servers_own_404_means_that_there_is_no_object() {
    let (sender, _) = peer(|_| ready(reply(404, json!({"reason": "NotFound", "message": "not found"}))));
    assert!(sender.fetch::<Secret>(get()).await.unwrap().is_none());
    let (sender, _) = peer(|_| ready(reply(404, "no such route")));
    assert!(sender.fetch::<Secret>(get()).await.unwrap_err().to_string().ends_with("no such route"));
}

#[tokio::test]
async fn an_unreadable_reply_is_not_quoted() {
    let (sender, _) = peer(|_| ready(reply(200, json!({"data": "open-sesame"}))));
    assert!(!format!("{:?}", sender.fetch::<Secret>(get()).await.unwrap_err()).contains("open-sesame"));
}

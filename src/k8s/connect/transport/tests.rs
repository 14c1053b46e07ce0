use std::{convert::Infallible, fs, path::Path};

use http::Response;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time};

use super::*;
use crate::k8s::connect::credentials::REREAD_FILES_AFTER;

/// A transport, and a server that echoes its `Authorization` header with the status that the path names.
struct Echo {
    transport: Transport,
    url: String,
}

impl Echo {
    async fn start(user: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let echo = service_fn(async |request: Request<Incoming>| {
            let header = request.headers()[AUTHORIZATION].to_str().unwrap().to_owned();
            Ok::<_, Infallible>(Response::builder().status(&request.uri().path()[1..]).body(header).unwrap())
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), echo));
            }
        });
        let mut config = Config::new(url.parse().unwrap());
        config.auth_info = serde_json::from_value(user).unwrap();
        Self { transport: Transport::new(config).unwrap(), url }
    }

    async fn presented(&self, status: u16) -> Result<String, BoxError> {
        let request = Request::get(format!("{}/{status}", self.url)).body(Body::empty())?;
        let body = self.transport.clone().send(request).await?.into_body().collect().await?;
        Ok(String::from_utf8(body.to_bytes().into())?)
    }

    async fn presented_after(&self, wait: Duration) -> String {
        // Time runs during I/O, or else the connect timeout would fire at once.
        time::pause();
        time::advance(wait).await;
        time::resume();
        self.presented(200).await.unwrap()
    }
}

/// A plugin whose token is the number of times that it has run.
fn counting_plugin(dir: &Path, expiry: Option<jiff::Timestamp>) -> Value {
    let script =
        r#"echo >> "$RUNS"; printf '{"status":{"token":"%d","expirationTimestamp":"%s"}}' $(wc -l < "$RUNS") "$0""#;
    let args = ["-c", script, &expiry.map(|expiry| expiry.to_string()).unwrap_or_default()];
    json!({"exec": {"command": "sh", "args": args, "env": [{"name": "RUNS", "value": dir.join("runs")}]}})
}

#[tokio::test]
async fn a_token_file_is_read_again_and_may_then_be_gone() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("token");
    fs::write(&file, "first\n").unwrap();
    let echo = Echo::start(json!({"tokenFile": file})).await;
    fs::write(&file, "second\r\n").unwrap();
    assert_eq!(echo.presented(200).await.unwrap(), "Bearer first");
    assert_eq!(echo.presented_after(REREAD_FILES_AFTER).await, "Bearer second");
    fs::remove_file(&file).unwrap();
    assert_eq!(echo.presented_after(REREAD_FILES_AFTER).await, "Bearer second");
}

#[tokio::test]
async fn the_credential_that_wins_is_client_gos() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "file").unwrap();
    for (user, expected) in [
        (json!({"token": "inline", "tokenFile": file.path()}), "Bearer file"),
        (json!({"token": "inline", "tokenFile": file.path().join("absent")}), "Bearer inline"),
        (json!({"token": "inline", "exec": {"command": "false"}}), "Bearer inline"),
        (json!({"token": "", "username": "a", "password": "b"}), "Basic YTpi"),
        (json!({"auth-provider": {"name": "oidc", "config": {"id-token": "id"}}}), "Bearer id"),
    ] {
        assert_eq!(Echo::start(user).await.presented(200).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_plugin_runs_once_for_all_requests_and_again_before_its_token_expires() {
    let (dir, hour) = (tempfile::tempdir().unwrap(), Duration::from_secs(3600));
    let echo = Echo::start(counting_plugin(dir.path(), Some(jiff::Timestamp::now() + hour))).await;
    let together = futures::future::try_join_all((0..5).map(|_| echo.presented(200))).await.unwrap();
    assert_eq!(together, ["Bearer 1"; 5]);
    assert_eq!(echo.presented_after(hour / 2).await, "Bearer 1");
    assert_eq!(echo.presented_after(hour * 9 / 20).await, "Bearer 2");
}

#[tokio::test]
async fn a_token_without_expiry_is_renewed_when_it_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let echo = Echo::start(counting_plugin(dir.path(), None)).await;
    assert_eq!(echo.presented(403).await.unwrap(), "Bearer 1");
    assert_eq!(echo.presented_after(Duration::from_secs(86_400)).await, "Bearer 1");
    assert_eq!(echo.presented(401).await.unwrap(), "Bearer 1");
    assert_eq!(echo.presented(200).await.unwrap(), "Bearer 2");
}

#[tokio::test]
async fn a_plugins_failure_does_not_quote_its_output() {
    for (script, cause) in [
        ("echo hunter2; exit 3", "exit status: 3"),
        ("echo status: hunter2", "its output is no ExecCredential"),
        ("echo 'status: {clientKeyData: hunter2}'", "it gave neither a token nor a certificate with its key"),
    ] {
        let echo = Echo::start(json!({"exec": {"command": "sh", "args": ["-c", script]}})).await;
        let error = echo.presented(200).await.unwrap_err();
        assert_eq!(error.to_string(), format!(r#"credential plugin "sh": {cause}"#));
        assert!(error.source().is_none());
    }
}

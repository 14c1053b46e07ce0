//! The connections to the API server, over HTTP/2.

use std::{
    net::Ipv4Addr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use base64::Engine;
use rustls::{
    ServerConfig, ServerConnection,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::json;
use testbed::{Cluster, Options, Rights, Scene, stays, until};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::support::*;
use crate::{binary, scene};

const RENEW_OFTEN: [&str; 2] = ["--leader-election", "--leader-election-retry-period=250ms"];
const IDLE_LIMIT: Duration = Duration::from_secs(9);

/// A kubeconfig for a balancer that takes one connection ever, and closes it after [`IDLE_LIMIT`] without a byte.
async fn through_one_connection(cluster: &Cluster) -> Result<PathBuf> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (port, api_port) = (listener.local_addr()?.port(), cluster.port());
    tokio::spawn(async move {
        let (client, _) = listener.accept().await?;
        drop(listener);
        carry(client, TcpStream::connect((Ipv4Addr::LOCALHOST, api_port)).await?).await
    });
    let direct = std::fs::read_to_string(cluster.kubeconfig(json!({ "token": cluster.token(Rights::Base) }))?)?;
    cluster.sandbox().write("kubeconfig", direct.replace(&cluster.url(), &format!("https://127.0.0.1:{port}")))
}

async fn carry(mut client: TcpStream, mut server: TcpStream) -> Result<()> {
    let (mut up, mut down) = ([0; 4096], [0; 4096]);
    loop {
        let (bytes, sink) = tokio::select! {
            read = client.read(&mut up) => (&up[..read?], &mut server),
            read = timeout(IDLE_LIMIT, server.read(&mut down)) => (&down[..read??], &mut client),
        };
        if bytes.is_empty() {
            return Ok(());
        }
        sink.write_all(bytes).await?;
    }
}

#[tokio::test]
async fn one_connection_carries_watches_writes_and_the_lease() -> Result<()> {
    let scene = scene().await?;
    let kubeconfig = through_one_connection(&scene.cluster).await?;
    let _attacher = scene.attacher().kubeconfig(kubeconfig).flags(RENEW_OFTEN).start()?;
    let attachment = one_volume(&scene).await?;
    attachment.attached().await?;
    attachment.remove().await
}

#[tokio::test]
async fn pings_keep_a_quiet_connection_open() -> Result<()> {
    // In the shared cluster, the other tests' objects would keep the watches busy.
    let scene = Scene::new(Cluster::start(Options::default()).await?, binary())?;
    let attacher = scene.attacher().kubeconfig(through_one_connection(&scene.cluster).await?).start()?;
    one_volume(&scene).await?.attached().await?;
    stays("it runs", IDLE_LIMIT + 4 * A_WHILE, async || Ok(attacher.is_running())).await?;
    catch_up(&scene).await
}

/// Holds each update of a PersistentVolume with the label `slow` for 30 s, and counts them.
async fn slow_webhook(scene: &Scene) -> Result<Arc<AtomicUsize>> {
    let identity = scene.cluster.client_certificate("webhook")?;
    let chain = vec![CertificateDer::from_pem_file(identity.certificate)?];
    let key = PrivateKeyDer::from_pem_file(identity.key)?;
    let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let tls = Arc::new(tls.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?);
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let authority = base64::engine::general_purpose::STANDARD.encode(std::fs::read(scene.cluster.ca_file())?);
    let webhook = json!({
        "name": "slow.example.com",
        "clientConfig": { "url": format!("https://{}", listener.local_addr()?), "caBundle": authority },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["persistentvolumes"] }],
        "objectSelector": { "matchLabels": { "slow": "true" } },
        "timeoutSeconds": 30,
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let (version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
    let manifest =
        json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "slow" }, "webhooks": [webhook] });
    scene.api.create(manifest).await?;

    let held = Arc::new(AtomicUsize::new(0));
    let count = held.clone();
    thread::spawn(move || -> Result<()> {
        let mut unanswered = Vec::new();
        loop {
            let (mut stream, _) = listener.accept()?;
            ServerConnection::new(tls.clone())?.complete_io(&mut stream)?;
            unanswered.push(stream);
            count.fetch_add(1, Relaxed);
        }
    });
    Ok(held)
}

#[tokio::test]
async fn hundreds_of_slow_writes_hold_up_neither_the_lease_nor_a_watch() -> Result<()> {
    const SLOW: usize = 250;
    let api_server_flags = ["--max-mutating-requests-inflight=5000", "--http2-max-streams-per-connection=100"];
    let options = Options { api_server_flags: api_server_flags.map(String::from).into(), ..Options::default() };
    let scene = Scene::new(Cluster::start(options).await?, binary())?;
    let held = slow_webhook(&scene).await?;
    scene.node("n").await?;
    for index in 0..SLOW {
        scene
            .volume_with(&format!("slow-{index}"), "n", json!({ "metadata": { "labels": { "slow": "true" } } }))
            .await?;
    }
    let _attacher = scene.attacher().flags(RENEW_OFTEN).flags(["--worker-threads=400"]).start()?;
    until("all slow writes are held", async || Ok(held.load(Relaxed) == SLOW)).await?;

    for _ in 0..3 {
        let before = scene.lease().get().await?;
        scene.lease().wait("is renewed", |lease| lease["spec"] != before["spec"]).await?;
    }
    scene.volume("quick", "n").await?.attached().await?;
    assert_eq!(scene.driver.publishes().len(), 1, "the slow writes ended first");
    Ok(())
}

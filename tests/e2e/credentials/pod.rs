//! In-cluster credentials. A mount namespace puts the service account where the kubelet would.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use testbed::{Process, Rights, Scene};

use super::{RevocableToken, attaches, relay::Relay};
use crate::{binary, scene};

const MOUNT: &str = r#"at=/var/run/secrets/kubernetes.io/serviceaccount
mount -t tmpfs tmpfs /var/run && mkdir -p "$at" && mount --bind "$0" "$at" && exec "$@""#;

fn service_account(scene: &Scene, token: &str) -> Result<PathBuf> {
    let dir = scene.cluster.sandbox().path("serviceaccount");
    fs::create_dir(&dir)?;
    fs::copy(scene.cluster.ca_file(), dir.join("ca.crt"))?;
    fs::write(dir.join("namespace"), "kube-public")?;
    fs::write(dir.join("token"), token)?;
    Ok(dir)
}

fn pod(scene: &Scene, account: &Path, host: &str, port: u16) -> Command {
    let mut pod = Command::new("unshare");
    pod.args(["--map-root-user", "--mount", "sh", "-c", MOUNT]).arg(account).arg(binary());
    pod.arg("--csi-address").arg(scene.driver.socket());
    pod.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    pod.env("KUBERNETES_SERVICE_HOST", host).env("KUBERNETES_SERVICE_PORT", port.to_string());
    pod
}

fn start(scene: &Scene, pod: &mut Command) -> Result<Process> {
    scene.cluster.sandbox().spawn("attacher", pod)
}

#[tokio::test]
async fn a_rotated_token_is_picked_up_at_an_ipv6_service_address() -> Result<()> {
    let scene = scene().await?;
    let (relay, first) = (Relay::on_ipv6(&scene.cluster).await?, RevocableToken::issue(&scene).await?);
    let account = service_account(&scene, &first.text)?;
    let attacher = start(&scene, pod(&scene, &account, "::1", relay.port).arg("--v=5"))?;
    attaches(&scene, "before").await?;

    let second = scene.cluster.token(Rights::Base);
    fs::rename(scene.cluster.sandbox().write("token", second)?, account.join("token"))?;
    let tokens = [first.text.clone(), second.to_owned()];
    first.revoke(&scene).await?;
    attaches(&scene, "after").await?;
    assert!(!tokens.iter().any(|token| attacher.log().contains(token)));
    Ok(())
}

#[tokio::test]
async fn the_token_is_the_only_file_that_a_pod_needs() -> Result<()> {
    let scene = scene().await?;
    let account = service_account(&scene, scene.cluster.token(Rights::Base))?;
    fs::remove_file(account.join("namespace"))?;
    fs::remove_file(account.join("ca.crt"))?;
    let mut pod = pod(&scene, &account, "127.0.0.1", scene.cluster.port());
    let _attacher = start(&scene, pod.arg("--leader-election").env("SSL_CERT_FILE", scene.cluster.ca_file()))?;
    attaches(&scene, "v").await
}

#[tokio::test]
async fn https_proxy_applies_in_a_pod_and_kubeconfig_does_not() -> Result<()> {
    let scene = scene().await?;
    let proxy = Relay::proxy(&scene.cluster).await?;
    let account = service_account(&scene, scene.cluster.token(Rights::Base))?;
    // With its final dot the name still fits the certificate, but is not exempt from proxies.
    let mut pod = pod(&scene, &account, "localhost.", proxy.port);
    let _attacher =
        start(&scene, pod.env("HTTPS_PROXY", proxy.url()).env("KUBECONFIG", scene.cluster.admin_kubeconfig()))?;
    attaches(&scene, "v").await?;
    let requests = proxy.requests();
    assert!(requests.first().is_some_and(|head| head.starts_with("CONNECT localhost.:")), "{requests:?}");
    Ok(())
}

#[tokio::test]
async fn the_lease_goes_to_the_service_accounts_namespace() -> Result<()> {
    let scene = scene().await?;
    let account = service_account(&scene, "")?;
    let mut pod = pod(&scene, &account, "127.0.0.1", scene.cluster.port());
    let _attacher =
        start(&scene, pod.args(["--leader-election", "--kubeconfig"]).arg(scene.cluster.admin_kubeconfig()))?;
    let lease = scene.api.object(scene.lease().path().replace("default", "kube-public"));
    testbed::until("the Lease exists", || lease.exists()).await
}

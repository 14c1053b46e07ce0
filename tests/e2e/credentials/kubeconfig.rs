//! Kubeconfigs that kubectl accepts.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base64::Engine;
use serde_json::{Value, json};
use testbed::{Rights, Scene};

use super::{RevocableToken, attaches, relay::Relay};
use crate::scene;

/// A kubeconfig for the scene's cluster in which the given fields of the cluster are replaced.
fn kubeconfig(scene: &Scene, cluster: Value, user: Value) -> Result<PathBuf> {
    let path = scene.cluster.kubeconfig(user)?;
    let mut file: Value = serde_json::from_slice(&fs::read(&path)?)?;
    for (field, value) in cluster.as_object().into_iter().flatten() {
        file["clusters"][0]["cluster"][field] = value.clone();
    }
    scene.cluster.sandbox().write("kubeconfig", serde_saphyr::to_string(&file)?)
}

fn token(scene: &Scene) -> Value {
    json!({"token": scene.cluster.token(Rights::Base)})
}

/// A plugin that prints the file `reply`.
fn plugin(reply: &Path) -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [reply], "interactiveMode": "Never"}})
}

fn exec_credential(status: Value) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}).to_string()
}

/// A file as the `base64` command prints it, in lines.
fn wrapped_base64(path: &Path) -> Result<String> {
    Ok(fs::read(path)?.chunks(57).map(|line| base64::engine::general_purpose::STANDARD.encode(line) + "\n").collect())
}

fn relative(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

#[tokio::test]
async fn each_form_of_credentials_attaches_a_volume() -> Result<()> {
    let scene = scene().await?;
    let (cluster, ca) = (&scene.cluster, scene.cluster.ca_file());
    let identity = cluster.client_certificate(&Rights::Base.user())?;
    let (certificate, key) = (&identity.certificate, &identity.key);
    let token_file = cluster.sandbox().write("token", format!("{}\n", cluster.token(Rights::Base)))?;
    let pem =
        json!({"clientCertificateData": fs::read_to_string(certificate)?, "clientKeyData": fs::read_to_string(key)?});
    let reply = |status| cluster.sandbox().write("reply", exec_credential(status));
    let mut impersonator: Value = serde_json::from_slice(&fs::read(cluster.admin_kubeconfig())?)?;
    impersonator["users"][0]["user"]["as"] = Rights::Base.user().into();

    for (form, server, user) in [
        (
            "relative-paths",
            json!({"certificate-authority": relative(ca)}),
            json!({"client-certificate": relative(certificate), "client-key": relative(key)}),
        ),
        (
            "wrapped-data",
            json!({"certificate-authority": null, "certificate-authority-data": wrapped_base64(ca)?}),
            json!({"client-certificate-data": wrapped_base64(certificate)?, "client-key-data": wrapped_base64(key)?}),
        ),
        (
            "token-file-and-empty-fields",
            json!({"certificate-authority-data": "", "proxy-url": "", "tls-server-name": ""}),
            json!({"tokenFile": relative(&token_file), "token": "", "client-certificate": "", "as": ""}),
        ),
        ("unverified", json!({"certificate-authority": null, "insecure-skip-tls-verify": true}), token(&scene)),
        ("trailing-slash", json!({"server": format!("https://localhost:{}/", cluster.port())}), token(&scene)),
        ("plugin-token", json!({}), plugin(&reply(token(&scene))?)),
        ("plugin-certificate", json!({}), plugin(&reply(pem)?)),
        ("impersonation", json!({}), impersonator["users"][0]["user"].take()),
    ] {
        let _attacher = scene.attacher().kubeconfig(kubeconfig(&scene, server, user)?).start()?;
        attaches(&scene, form).await.context(form)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_token_gives_way_to_the_plugins_next_credentials() -> Result<()> {
    let scene = scene().await?;
    let first = RevocableToken::issue(&scene).await?;
    let reply = scene.cluster.sandbox().write("reply", exec_credential(json!({"token": first.text})))?;
    let _attacher = scene.attacher().kubeconfig(scene.cluster.kubeconfig(plugin(&reply))?).start()?;
    attaches(&scene, "before").await?;

    // A certificate takes effect only on new connections, so this also shows that the pooled ones are dropped.
    let next = scene.cluster.client_certificate(&Rights::Base.user())?;
    let pem = json!({"clientCertificateData": fs::read_to_string(next.certificate)?, "clientKeyData": fs::read_to_string(next.key)?});
    fs::write(&reply, exec_credential(pem))?;
    first.revoke(&scene).await?;
    attaches(&scene, "after").await
}

#[tokio::test]
async fn a_server_with_another_name_is_not_trusted() -> Result<()> {
    let scene = scene().await?;
    let file = kubeconfig(&scene, json!({"tls-server-name": "other.example"}), token(&scene))?;
    scene.attacher().kubeconfig(file).start()?.logged("certificate").await?;
    Ok(())
}

#[tokio::test]
async fn a_proxy_is_used_as_go_would() -> Result<()> {
    let scene = scene().await?;
    // 0.0.0.0 leads to this machine, yet is not exempt from proxies as loopback is.
    for (case, host, no_proxy, in_kubeconfig, proxied) in [
        ("environment", "0.0.0.0", ".svc,10.0.0.0/8,", false, true),
        ("exempt-range", "0.0.0.0", ".svc, 0.0.0.0/8,", false, false),
        ("loopback", "127.0.0.1", "", false, false),
        ("proxy-url", "127.0.0.1", "*", true, true),
    ] {
        let proxy = Relay::proxy(&scene.cluster).await?;
        let target = format!("{host}:{}", scene.cluster.port());
        let server = json!({
            "server": format!("https://{target}"),
            "tls-server-name": "localhost",
            "proxy-url": in_kubeconfig.then(|| proxy.url()),
        });
        let launch = scene.attacher().kubeconfig(kubeconfig(&scene, server, token(&scene))?);
        let _attacher = launch.env("HTTPS_PROXY", proxy.url()).env("NO_PROXY", no_proxy).start()?;
        attaches(&scene, case).await.context(case)?;

        let requests = proxy.requests();
        assert_eq!(!requests.is_empty(), proxied, "{case}");
        let expected =
            |head: &String| head.starts_with(&format!("CONNECT {target} ")) && head.contains("Basic bWU6cEBzcw==");
        assert!(requests.iter().all(expected), "{case}: {requests:?}");
    }
    Ok(())
}

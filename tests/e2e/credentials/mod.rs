//! The ways in which clusters let a sidecar reach the API server and prove who it is.

mod kubeconfig;
mod pod;
mod relay;

use anyhow::Result;
use http::Method;
use serde_json::json;
use testbed::{Object, Scene, until};

/// Whatever attacher runs in the scene gets a new volume attached.
async fn attaches(scene: &Scene, volume: &str) -> Result<()> {
    scene.node(volume).await?;
    scene.volume(volume, volume).await?.attached().await?;
    Ok(())
}

/// A token of the attacher's service account that lasts only as long as a Secret.
struct RevocableToken {
    text: String,
    anchor: Object,
}

impl RevocableToken {
    async fn issue(scene: &Scene) -> Result<Self> {
        let anchor = scene.secret("anchor", json!({})).await?;
        let spec = json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": anchor.name()}});
        let path = "/api/v1/namespaces/default/serviceaccounts/csi-attacher-base/token";
        let mut reply = scene.api.expect(Method::POST, path, Some(&json!({"spec": spec}))).await?;
        Ok(Self { text: serde_json::from_value(reply["status"]["token"].take())?, anchor })
    }

    /// Returns once the API server, which remembers its verdicts for some seconds, refuses the token.
    async fn revoke(self, scene: &Scene) -> Result<()> {
        self.anchor.remove().await?;
        let file = kube::config::Kubeconfig::read_from(scene.cluster.kubeconfig(json!({"token": self.text}))?)?;
        let mut config = kube::Config::try_from(file)?;
        config.proxy_url = None;
        let client = kube::Client::try_from(config)?;
        let refused = async || {
            Ok(matches!(client.apiserver_version().await, Err(kube::Error::Api(status)) if status.code == 401))
        };
        until("the token is refused", refused).await
    }
}

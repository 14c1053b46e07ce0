//! Installs the rules of `deploy/rbac`, so that attachers run under exactly what is shipped.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;

use super::Cluster;

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/rbac");

/// Which components of `deploy/rbac` a service account has beyond the base.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    #[default]
    Base,
    Events,
    Secrets,
    All,
}

impl Rights {
    const EACH: [Self; 4] = [Self::Base, Self::Events, Self::Secrets, Self::All];

    /// The service account's user name, as in a client certificate or the audit log.
    pub fn user(self) -> String {
        format!("system:serviceaccount:default:csi-attacher-{}", self.overlay())
    }

    fn overlay(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn components(self) -> &'static [&'static str] {
        match self {
            Self::Base => &[],
            Self::Events => &["../rbac/events"],
            Self::Secrets => &["../rbac/secrets"],
            Self::All => &["../rbac/events", "../rbac/secrets"],
        }
    }
}

impl Cluster {
    /// Applies one overlay for each of the [`Rights`], and fetches their tokens.
    pub(super) async fn install_rbac(&mut self) -> Result<()> {
        let root = self.sandbox.path("overlays");
        fs::create_dir(&root)?;
        // Kustomize refuses an absolute path to a base.
        symlink(MANIFESTS, root.join("rbac"))?;
        for rights in Rights::EACH {
            let dir = root.join(rights.overlay());
            let suffix = format!("-{}", rights.overlay());
            let overlay = json!({ "resources": ["../rbac"], "components": rights.components(), "nameSuffix": suffix });
            fs::create_dir(&dir)?;
            fs::write(dir.join("kustomization.yaml"), overlay.to_string())?;
        }
        let overlays = json!({ "resources": Rights::EACH.map(Rights::overlay) });
        fs::write(root.join("kustomization.yaml"), overlays.to_string())?;

        // The API server validates anyway, and kubectl would first download its whole schema.
        let mut create = self.kubectl()?;
        let kubectl = self.sandbox.spawn("kubectl", create.args(["create", "--validate=false", "-k"]).arg(root))?;
        ensure!(kubectl.exited().await?.success(), "applying deploy/rbac: {}", kubectl.log());

        for rights in Rights::EACH {
            let token = self.issue_token(rights).await?;
            self.tokens.insert(rights, token);
        }
        Ok(())
    }

    /// A token of the service account with these rights.
    pub fn token(&self, rights: Rights) -> &str {
        &self.tokens[&rights]
    }

    /// Another token of that service account, different from all before it.
    pub async fn issue_token(&self, rights: Rights) -> Result<String> {
        let path = format!("/api/v1/namespaces/default/serviceaccounts/csi-attacher-{}/token", rights.overlay());
        let request = json!({ "spec": { "expirationSeconds": 30 * 24 * 3600 } });
        let mut reply = self.api()?.expect(Method::POST, &path, Some(&request)).await?;
        Ok(serde_json::from_value(reply["status"]["token"].take())?)
    }
}

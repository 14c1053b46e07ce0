//! The pod's service account. As in client-go, only the token and the server's address must be there.

use std::{env, fs};

use anyhow::Context;
use kube::Config;

use super::{
    fields::{certificates, url},
    proxy,
};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub fn config() -> anyhow::Result<Config> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST").zip(variable("KUBERNETES_SERVICE_PORT")))
        .context("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let server = url(&format!("https://{host}:{port}")).ok().filter(|server| server.port().is_some());
    let mut config = Config::new(server.context("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are no address")?);
    config.proxy_url = proxy::from_environment(&config.cluster_url)?;
    config.auth_info.token_file = Some(format!("{ACCOUNT}/token"));

    let file = format!("{ACCOUNT}/ca.crt");
    match fs::read(&file).map_err(anyhow::Error::from).and_then(|pem| certificates(&pem)) {
        Ok(authorities) => (config.root_cert, config.root_cert_file) = (Some(authorities), Some(file.into())),
        Err(error) => tracing::warn!(file, %error, "Cannot read the cluster's authority; trusting the system's"),
    }
    let namespace = fs::read_to_string(format!("{ACCOUNT}/namespace")).unwrap_or_default();
    if !namespace.trim().is_empty() {
        namespace.trim().clone_into(&mut config.default_namespace);
    }
    Ok(config)
}

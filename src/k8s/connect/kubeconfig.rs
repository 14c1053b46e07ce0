//! Picks a kubeconfig's cluster and user as client-go does.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use http::uri::Scheme;
use kube::{
    Config,
    config::{AuthInfo, Cluster, ExecAuthCluster, KubeConfigOptions, Kubeconfig},
};

use super::{
    fields::{certificates, data_or_file, given, url},
    proxy,
};

/// The settings of the current context, or of what `choice` names instead.
pub fn select(file: &Kubeconfig, choice: &KubeConfigOptions) -> anyhow::Result<Config> {
    let name = given(&choice.context).or(given(&file.current_context)).context("current-context is not set")?;
    let context = (file.contexts.iter().find(|entry| entry.name == name))
        .and_then(|entry| entry.context.as_ref())
        .with_context(|| format!("there is no context {name:?}"))?;
    let name = given(&choice.cluster).unwrap_or(&context.cluster);
    let cluster = (file.clusters.iter().find(|entry| entry.name == name))
        .and_then(|entry| entry.cluster.as_ref())
        .with_context(|| format!("there is no cluster {name:?}"))?;
    let user = given(&choice.user)
        .or(given(&context.user))
        .and_then(|name| file.auth_infos.iter().find(|entry| entry.name == name)?.auth_info.clone());

    let mut config = settings(cluster, user.unwrap_or_default()).with_context(|| format!("cluster {name:?}"))?;
    if let Some(namespace) = given(&context.namespace) {
        namespace.clone_into(&mut config.default_namespace);
    }
    Ok(config)
}

fn settings(cluster: &Cluster, mut user: AuthInfo) -> anyhow::Result<Config> {
    let server = url(given(&cluster.server).context("server is not set")?).context("server")?;
    let mut config = Config::new(server.clone());
    config.proxy_url = match given(&cluster.proxy_url) {
        Some(proxy) => Some(url(proxy).context("proxy-url")?),
        None => proxy::from_environment(&server)?,
    };
    user.impersonate.take_if(|name| name.is_empty());
    user.impersonate_uid.take_if(|uid| uid.is_empty());

    if server.scheme() == Some(&Scheme::HTTP) {
        // Credentials never travel in the clear.
        let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
        config.auth_info =
            AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, ..Default::default() };
        return Ok(config);
    }
    ensure!(server.scheme() == Some(&Scheme::HTTPS), "server must begin with https:// or http://");

    let authority = data_or_file(given(&cluster.certificate_authority_data), given(&cluster.certificate_authority))
        .context("certificate-authority")?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = given(&cluster.tls_server_name).map(str::to_owned);
    if let Some(pem) = &authority {
        ensure!(!config.accept_invalid_certs, "insecure-skip-tls-verify contradicts certificate-authority");
        config.root_cert = Some(certificates(pem).context("certificate-authority")?);
        let file =
            given(&cluster.certificate_authority).filter(|_| given(&cluster.certificate_authority_data).is_none());
        // A pipe cannot be read again.
        config.root_cert_file = file.map(PathBuf::from).filter(|file| file.is_file());
    }
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        let cluster = Cluster { certificate_authority: None, certificate_authority_data: None, ..cluster.clone() };
        let described = ExecAuthCluster::try_from(&cluster)?;
        exec.cluster = Some(ExecAuthCluster { certificate_authority_data: authority, ..described });
    }
    config.auth_info = user;
    Ok(config)
}

#[cfg(test)]
mod tests;

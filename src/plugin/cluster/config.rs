//! Finds the kubeconfig where kubectl does, and lays kubectl's flags over it.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use kube::{
    Config,
    config::{self, AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext},
};

use crate::{k8s::connect, plugin::cli::Connection};

pub async fn load(flags: &Connection) -> Result<Config> {
    let paths = flags.kubeconfig.clone().map_or_else(default_paths, |path| vec![path]);
    let mut config = if paths.is_empty() && flags.server.is_none() {
        let mut config = connect::load(None).await.context("found no kubeconfig in $KUBECONFIG or ~/.kube/config")?;
        override_user(&mut config.auth_info, flags);
        config
    } else {
        // The first file to set something wins.
        let mut merged = Kubeconfig::default();
        for path in &paths {
            let file = connect::read(path).and_then(|file| Ok(merged.merge(file)?));
            merged = file.with_context(|| format!("kubeconfig {path:?}"))?;
        }
        let Connection { context, cluster, user, .. } = flags.clone();
        connect::select(&overridden(merged, flags), &KubeConfigOptions { context, cluster, user })
            .context("kubeconfig")?
    };
    if let Some(namespace) = &flags.namespace {
        config.default_namespace = namespace.to_string();
    }
    if flags.impersonate.is_some() {
        config.auth_info.impersonate.clone_from(&flags.impersonate);
        config.auth_info.impersonate_uid.clone_from(&flags.impersonate_uid);
        config.auth_info.impersonate_groups = Some(flags.impersonate_groups.clone());
    }
    Ok(config)
}

/// Whichever cluster and user are chosen get the flags. A blank one stands in for what the file lacks.
fn overridden(mut file: Kubeconfig, flags: &Connection) -> Kubeconfig {
    const BLANK: &str = "(command line)";
    file.clusters.push(NamedCluster { name: BLANK.into(), cluster: Some(Cluster::default()), ..Default::default() });
    file.auth_infos.push(NamedAuthInfo {
        name: BLANK.into(),
        auth_info: Some(AuthInfo::default()),
        ..Default::default()
    });
    if flags.server.is_some() && file.current_context.as_deref().is_none_or(str::is_empty) {
        let context = Some(config::Context { cluster: BLANK.into(), ..Default::default() });
        file.contexts.push(NamedContext { name: BLANK.into(), context, ..Default::default() });
        file.current_context = Some(BLANK.into());
    }
    for context in file.contexts.iter_mut().filter_map(|it| it.context.as_mut()) {
        if !file.auth_infos.iter().any(|user| Some(&user.name) == context.user.as_ref()) {
            context.user = Some(BLANK.into());
        }
    }
    file.clusters.iter_mut().filter_map(|it| it.cluster.as_mut()).for_each(|it| override_cluster(it, flags));
    file.auth_infos.iter_mut().filter_map(|it| it.auth_info.as_mut()).for_each(|it| override_user(it, flags));
    file
}

fn override_cluster(cluster: &mut Cluster, flags: &Connection) {
    if flags.server.is_some() || flags.tls_server_name.is_some() {
        cluster.server = flags.server.clone().or(cluster.server.take());
        cluster.tls_server_name.clone_from(&flags.tls_server_name);
    }
    if flags.certificate_authority.is_some() || flags.insecure_skip_tls_verify == Some(true) {
        cluster.certificate_authority.clone_from(&flags.certificate_authority);
        cluster.certificate_authority_data = None;
        cluster.insecure_skip_tls_verify = flags.insecure_skip_tls_verify;
    }
}

fn override_user(user: &mut AuthInfo, flags: &Connection) {
    if flags.token.is_some() {
        (user.token, user.token_file) = (flags.token.clone(), None);
    }
    if flags.client_certificate.is_some() {
        (user.client_certificate, user.client_certificate_data) = (flags.client_certificate.clone(), None);
    }
    if flags.client_key.is_some() {
        (user.client_key, user.client_key_data) = (flags.client_key.clone(), None);
    }
    user.username = flags.username.clone().or(user.username.take());
    user.password = flags.password.clone().or(user.password.take());
}

fn default_paths() -> Vec<PathBuf> {
    let mut paths = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    paths.retain(|path| path.exists());
    paths
}

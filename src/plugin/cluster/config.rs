//! Finds the kubeconfig where kubectl does.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{k8s::connect, plugin::cli::Connection};

pub async fn load(flags: &Connection) -> Result<Config> {
    let paths = flags.kubeconfig.clone().map_or_else(default_paths, |path| vec![path]);
    let mut config = if paths.is_empty() {
        connect::load(None).await.context("found no kubeconfig in $KUBECONFIG or ~/.kube/config")?
    } else {
        // The first file to set something wins.
        let mut merged = Kubeconfig::default();
        for path in &paths {
            let file = connect::read(path).and_then(|file| Ok(merged.merge(file)?));
            merged = file.with_context(|| format!("kubeconfig {path:?}"))?;
        }
        let Connection { context, cluster, user, .. } = flags.clone();
        connect::select(&merged, &KubeConfigOptions { context, cluster, user }).context("kubeconfig")?
    };
    if let Some(namespace) = &flags.namespace {
        config.default_namespace = namespace.to_string();
    }
    if flags.impersonate.is_some() {
        config.auth_info.impersonate.clone_from(&flags.impersonate);
        config.auth_info.impersonate_groups = Some(flags.impersonate_groups.clone());
    }
    Ok(config)
}

fn default_paths() -> Vec<PathBuf> {
    let mut paths = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    paths.retain(|path| path.exists());
    paths
}

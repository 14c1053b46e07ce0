//! Finds the control plane's programs, and installs them if need be.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const PACKAGES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"];

/// The path of `etcd`, `kube-apiserver`, `kube-controller-manager` or `kubectl`: from `KUBEBUILDER_ASSETS`, else
/// from `PATH`, else from a cache that micromamba fills on first use.
pub fn find(program: &str) -> Result<PathBuf> {
    if let Some(path) = search("KUBEBUILDER_ASSETS", program).or_else(|| search("PATH", program)) {
        return Ok(path);
    }
    let prefix = cache()?.join(PACKAGES.join("_").replace('=', "-"));
    install(&prefix).with_context(|| {
        format!(
            "{program} is neither in KUBEBUILDER_ASSETS nor on PATH. Put etcd, kube-apiserver, \
             kube-controller-manager and kubectl (Kubernetes 1.33 or later) in one of them, or install micromamba, \
             which is then used to fetch {} from conda-forge",
            PACKAGES.join(" ")
        )
    })?;
    Ok(prefix.join("bin").join(program))
}

fn search(variable: &str, program: &str) -> Option<PathBuf> {
    let found = env::split_paths(&env::var_os(variable)?).map(|dir| dir.join(program)).find(|path| path.is_file())?;
    std::path::absolute(found).ok()
}

fn cache() -> Result<PathBuf> {
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = configured.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("set HOME or XDG_CACHE_HOME, to give the control plane's programs a place")?.join("csi-attacher"))
}

fn install(prefix: &Path) -> Result<()> {
    // Written last, so that an interrupted installation is not taken for a whole one.
    let complete = prefix.join("complete");
    if complete.exists() {
        return Ok(());
    }
    let micromamba = search("PATH", "micromamba").context("micromamba is not on PATH")?;
    fs::create_dir_all(cache()?)?;
    let lock = File::create(prefix.with_file_name("install.lock"))?;
    lock.lock()?;
    if complete.exists() {
        return Ok(());
    }
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    // Unlike `eprintln!`, this is not swallowed by the test runner.
    writeln!(io::stderr(), "Installing the control plane, once, into {}", prefix.display())?;
    let status = Command::new(micromamba)
        .args(["create", "--yes", "--override-channels", "--channel=conda-forge", "--prefix"])
        .arg(prefix)
        .args(PACKAGES)
        // By inheriting the file, micromamba keeps the lock even if this process is killed.
        .stdin(lock.try_clone()?)
        .stdout(io::stderr())
        .status()?;
    ensure!(status.success(), "micromamba ended with {status}");
    Ok(fs::write(complete, "")?)
}

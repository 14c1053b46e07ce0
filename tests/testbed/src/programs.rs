//! Finds the control plane's programs, and installs them if need be.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

/// Names the version of Kubernetes to install and run, such as `1.17.2`, whatever else the machine has.
const VERSION_VARIABLE: &str = "TESTBED_KUBERNETES";
const DEFAULT_VERSION: &str = "1.34.3";

/// The path of `etcd`, `kube-apiserver`, `kube-controller-manager` or `kubectl`: from `KUBEBUILDER_ASSETS`, else
/// from `PATH`, else from a cache that micromamba fills on first use. With `TESTBED_KUBERNETES`, only from the cache.
pub fn find(program: &str) -> Result<PathBuf> {
    let prefix = if let Some(version) = env::var_os(VERSION_VARIABLE).filter(|version| !version.is_empty()) {
        let version = version.to_string_lossy();
        let is_version = version.split('.').map(|part| part.parse::<u16>().is_ok()).eq([true; 3]);
        ensure!(is_version, "{VERSION_VARIABLE} is {version:?}, and must be a version such as {DEFAULT_VERSION}");
        install(&packages(&version)).with_context(|| format!("installing {VERSION_VARIABLE}={version}"))?
    } else if let Some(path) = search("KUBEBUILDER_ASSETS", program).or_else(|| search("PATH", program)) {
        return Ok(path);
    } else {
        let packages = packages(DEFAULT_VERSION);
        install(&packages).with_context(|| {
            format!(
                "{program} is neither in KUBEBUILDER_ASSETS nor on PATH. Put etcd, kube-apiserver, \
                 kube-controller-manager and kubectl in one of them, or install micromamba, \
                 which is then used to fetch {} from conda-forge",
                packages.join(" ")
            )
        })?
    };
    Ok(prefix.join("bin").join(program))
}

/// kubectl does not follow the server's version, since an old one cannot render `deploy/`.
fn packages(server: &str) -> [String; 3] {
    [format!("kubernetes-server={server}"), format!("kubernetes-client={DEFAULT_VERSION}"), "etcd=3.4.16".to_owned()]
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

/// Installs `packages`, unless that was done before, and returns their folder.
fn install(packages: &[String]) -> Result<PathBuf> {
    let prefix = cache()?.join(packages.join("_").replace('=', "-"));
    // Written last, so that an interrupted installation is not taken for a whole one.
    let complete = prefix.join("complete");
    if complete.exists() {
        return Ok(prefix);
    }
    let micromamba = search("PATH", "micromamba").context("micromamba is not on PATH")?;
    fs::create_dir_all(cache()?)?;
    let lock = File::create(prefix.with_file_name("install.lock"))?;
    lock.lock()?;
    if complete.exists() {
        return Ok(prefix);
    }
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    // Unlike `eprintln!`, this is not swallowed by the test runner.
    writeln!(io::stderr(), "Installing the control plane, once, into {}", prefix.display())?;
    let Output { status, stdout, stderr } = Command::new(micromamba)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"])
        .arg(&prefix)
        .args(packages)
        // By inheriting the file, micromamba keeps the lock even if this process is killed.
        .stdin(lock.try_clone()?)
        .output()?;
    ensure!(
        status.success(),
        "micromamba ended with {status}:\n{}",
        String::from_utf8_lossy(&[stdout, stderr].concat())
    );
    fs::write(complete, "")?;
    Ok(prefix)
}

//! Running an attacher, ours or any other, and reading what it uses.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::json;

use crate::cluster::write_kubeconfig;
use crate::{Driver, Process, Proxy, Rights, Scene};

/// How to start an attacher. By default it reaches the scene's driver, and the API server with [`Rights::Base`].
#[must_use]
pub struct Launch<'a> {
    scene: &'a Scene,
    binary: PathBuf,
    access: Access,
    socket: PathBuf,
    flags: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    hostname: Option<String>,
    quiet: bool,
}

enum Access {
    Direct(Rights),
    Proxy(String),
    Kubeconfig(PathBuf),
}

impl<'a> Launch<'a> {
    pub(crate) fn new(scene: &'a Scene, binary: &Path) -> Self {
        Self {
            scene,
            binary: binary.to_owned(),
            access: Access::Direct(Rights::Base),
            socket: scene.driver.socket().to_owned(),
            flags: Vec::new(),
            env: Vec::new(),
            hostname: None,
            quiet: false,
        }
    }

    /// Adds flags. They follow `--kubeconfig` and `--csi-address`, so they can override those.
    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// Sets a variable. Only `PATH` is inherited.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn binary(self, binary: impl Into<PathBuf>) -> Self {
        Self { binary: binary.into(), ..self }
    }

    pub fn rights(self, rights: Rights) -> Self {
        Self { access: Access::Direct(rights), ..self }
    }

    /// Reaches the API server through `proxy`, with the proxy's rights.
    pub fn through(self, proxy: &Proxy) -> Self {
        Self { access: Access::Proxy(proxy.url()), ..self }
    }

    /// Uses this kubeconfig. An empty path means in-cluster credentials.
    pub fn kubeconfig(self, path: impl Into<PathBuf>) -> Self {
        Self { access: Access::Kubeconfig(path.into()), ..self }
    }

    pub fn driver(self, driver: &Driver) -> Self {
        Self { socket: driver.socket().to_owned(), ..self }
    }

    /// Gives the process a host name of its own, as a pod has. This needs `unshare` and user namespaces.
    pub fn hostname(self, hostname: &str) -> Self {
        Self { hostname: Some(hostname.to_owned()), ..self }
    }

    /// Does not print the end of the log when the attacher is dropped.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    pub fn start(self) -> Result<Attacher> {
        let cluster = &self.scene.cluster;
        let kubeconfig = match self.access {
            Access::Direct(rights) => cluster.kubeconfig(json!({ "token": cluster.token(rights) }))?,
            Access::Proxy(url) => write_kubeconfig(cluster.sandbox(), json!({ "server": url }), json!({}))?,
            Access::Kubeconfig(path) => path,
        };
        let mut command = match &self.hostname {
            None => Command::new(&self.binary),
            Some(hostname) => {
                let mut unshare = Command::new("unshare");
                unshare.args(["--map-root-user", "--uts", "sh", "-c", r#"hostname "$0" && exec "$@""#, hostname]);
                unshare.arg(&self.binary);
                unshare
            }
        };
        command.arg("--kubeconfig").arg(kubeconfig).arg("--csi-address").arg(self.socket).args(self.flags);
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path))).envs(self.env);
        Ok(Attacher { process: cluster.sandbox().spawn("attacher", &mut command)?, quiet: self.quiet })
    }
}

/// A running attacher. Dropping it kills it and prints the end of its log, which the test runner shows on a failure.
#[must_use = "dropping an attacher kills it"]
pub struct Attacher {
    process: Process,
    quiet: bool,
}

impl Attacher {
    /// The resident memory, in bytes.
    pub fn resident(&self) -> Result<u64> {
        self.memory("VmRSS:")
    }

    /// The most that [`Attacher::resident`] has been.
    pub fn peak_resident(&self) -> Result<u64> {
        self.memory("VmHWM:")
    }

    /// The time that its living threads have spent on a processor.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut total = Duration::ZERO;
        for thread in fs::read_dir(self.proc("task"))? {
            // A thread may end between the listing and the reading.
            if let Ok(statistics) = fs::read_to_string(thread?.path().join("schedstat")) {
                total += Duration::from_nanos(first_number(&statistics)?);
            }
        }
        Ok(total)
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(fs::read_dir(self.proc("fd"))?.count())
    }

    fn memory(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(self.proc("status"))?;
        let (_, kibibytes) = status.split_once(field).context("the attacher has ended")?;
        Ok(first_number(kibibytes)? * 1024)
    }

    fn proc(&self, entry: &str) -> String {
        format!("/proc/{}/{entry}", self.pid())
    }
}

fn first_number(text: &str) -> Result<u64> {
    Ok(text.split_whitespace().next().unwrap_or_default().parse()?)
}

impl Deref for Attacher {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Attacher {
    fn drop(&mut self) {
        if !self.quiet {
            eprintln!("--- the end of the log of attacher {} ---\n{}", self.pid(), self.process.log_tail());
        }
    }
}

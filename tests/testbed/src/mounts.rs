//! A private mount namespace, so that no mount of a test shows on the machine or outlives the test.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{Process, Sandbox};

pub struct MountNamespace {
    /// The namespace lasts as long as this process. There is none for the caller's own namespace.
    keeper: Option<Process>,
}

impl MountNamespace {
    /// Anyone but root needs user namespaces for this, and has only the group 0 inside.
    pub async fn new(sandbox: &Sandbox) -> Result<Self> {
        let mut unshare = Command::new("unshare");
        unshare.args((!is_root()).then_some("--map-root-user"));
        unshare.args(["--mount", "--propagation=private", "sh", "-c", "echo entered; exec sleep infinity"]);
        let keeper = sandbox.spawn("unshare", &mut unshare)?;
        crate::until("the namespace exists", async || {
            keeper.ensure_running().map(|()| keeper.log().contains("entered"))
        })
        .await?;
        Ok(Self { keeper: Some(keeper) })
    }

    /// For a process that is in a container already.
    pub(crate) fn current() -> Self {
        Self { keeper: None }
    }

    /// A command that runs inside. A private namespace is entered at `/`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some(keeper) = &self.keeper else { return Command::new(program) };
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(format!("--target={}", keeper.pid())).arg("--mount");
        if !is_root() {
            nsenter.args(["--user", "--preserve-credentials"]);
        }
        nsenter.arg("--").arg(program);
        nsenter
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let output = self.command(program).args(arguments).output()?;
        ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }

    /// The way from outside to what an absolute `path` is inside.
    pub fn view(&self, path: impl AsRef<Path>) -> PathBuf {
        let pid = self.keeper.as_ref().map_or_else(std::process::id, Process::pid);
        format!("/proc/{pid}/root{}", path.as_ref().display()).into()
    }

    pub fn is_mounted(&self, path: &str) -> bool {
        self.run("mountpoint", &["--quiet", path]).is_ok()
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

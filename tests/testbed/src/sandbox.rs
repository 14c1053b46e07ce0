//! A temporary folder and child processes, none of which outlives this process, however it ends.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::{eventually, lock};

/// Runs when its standard input closes. A killed child may finish one more write, hence the second attempt.
const JANITOR: &str = r#"read -r _; kill -s KILL -- "-$1"; rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }"#;

/// Destructors do not run for statics, nor on a signal. So the cleaning is left to another process, which waits on a
/// pipe that the kernel closes when this one ends.
pub struct Sandbox {
    dir: PathBuf,
    /// Leads the process group that every child joins, so that the group is there before and between them.
    anchor: Child,
    janitor: Child,
    files: AtomicUsize,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("testbed-").tempdir().context("making a temporary folder")?;
        // In a group of its own, it is out of reach of the terminal's Ctrl-C.
        let waiter = |command: &mut Command| {
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        let anchor = waiter(&mut Command::new("cat")).context("starting cat")?;
        let group = anchor.id().to_string();
        let janitor = waiter(Command::new("sh").args(["-c", JANITOR, "janitor", &group]).arg(dir.path()))
            .context("starting sh")?;
        Ok(Self { dir: dir.keep(), anchor, janitor, files: AtomicUsize::new(0) })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A path in the folder that ends in `name` and was not handed out before.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{}-{name}", self.files.fetch_add(1, Ordering::Relaxed)))
    }

    /// Writes a new file whose name ends in `name`.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }

    /// Starts `command` with both of its outputs going to a log.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let log = self.path(&format!("{name}.log"));
        let output = File::create(&log)?;
        command.process_group(self.anchor.id().try_into()?);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("starting {}", command.get_program().display()))?;
        Ok(Process { name: name.to_owned(), child: Mutex::new(child), log })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the child's standard input first.
        let _ = self.janitor.wait();
        let _ = self.anchor.wait();
    }
}

/// A child in a [`Sandbox`]. Dropping it kills it.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    pub fn pid(&self) -> u32 {
        lock(&self.child).id()
    }

    /// All that it has written to standard output and standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a line of the log that holds `text`.
    pub async fn logged(&self, text: &str) -> Result<String> {
        let line = async || Ok(self.log().lines().find(|line| line.contains(text)).map(str::to_owned));
        eventually(&format!("{} logs {text:?}", self.name), line).await
    }

    pub fn is_running(&self) -> bool {
        matches!(lock(&self.child).try_wait(), Ok(None))
    }

    /// Fails, quoting the end of the log, if the process has ended.
    pub fn ensure_running(&self) -> Result<()> {
        let status = lock(&self.child).try_wait()?;
        match status {
            Some(status) => bail!("{} ended with {status}:\n{}", self.name, self.log_tail()),
            None => Ok(()),
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        // Once a child is reaped, its ID may be someone else's.
        self.ensure_running()?;
        Ok(kill_process(Pid::from_child(&lock(&self.child)), signal)?)
    }

    /// Waits for the process to end.
    pub async fn exited(&self) -> Result<ExitStatus> {
        eventually(&format!("{} ends", self.name), async || Ok(lock(&self.child).try_wait()?)).await
    }

    /// Sends SIGKILL and returns when the process is gone.
    pub fn kill(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }

    pub(crate) fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    /// The janitor cannot tell a drop from the death of this process: either closes its pipe.
    #[tokio::test]
    async fn children_and_the_folder_end_with_the_sandbox() -> Result<()> {
        let sandbox = Sandbox::new()?;
        let dir = sandbox.dir().to_owned();
        let child = sandbox.spawn("sleep", Command::new("sleep").arg("600"))?;
        assert!(child.is_running() && dir.exists());

        drop(sandbox);
        assert_eq!(child.exited().await?.signal(), Some(Signal::KILL.as_raw()));
        assert!(!dir.exists());
        Ok(())
    }
}

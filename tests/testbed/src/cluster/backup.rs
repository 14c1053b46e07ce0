//! Taking a cluster back in time, without bumping etcd's revision.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::Cluster;
use crate::lock;

impl Cluster {
    /// Copies etcd's data.
    pub fn back_up(&self) -> Result<PathBuf> {
        let (etcd, backup) = (lock(&self.etcd), self.sandbox.path("backup"));
        etcd.signal(Signal::STOP)?;
        let copied = Command::new("cp").arg("-a").arg(&self.etcd_data).arg(&backup).status();
        etcd.signal(Signal::CONT)?;
        ensure!(copied?.success(), "copying etcd's data failed");
        Ok(backup)
    }

    /// Restarts the control plane on a backup, which is used up.
    pub async fn restore(&self, backup: &Path) -> Result<()> {
        self.stop_api_server();
        lock(&self.etcd).kill();
        fs::remove_dir_all(&self.etcd_data)?;
        fs::rename(backup, &self.etcd_data)?;
        *lock(&self.etcd) = self.sandbox.spawn("etcd", &mut lock(&self.etcd_command))?;
        self.restart_api_server().await
    }
}

//! A node on which the plugin and the example driver share a private mount namespace.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use testbed::{MountNamespace, NodeCapability, Object};

use super::{MARK, Ran, Stage, finish};

/// The node `a` of a stage, where the driver can mount. `v` is attached to it.
pub(super) struct Machine {
    pub(super) stage: Stage,
    pub(super) attachment: Object,
    pub(super) mounts: Arc<MountNamespace>,
    /// The plugin's working directory, which has its records in `state`.
    pub(super) home: PathBuf,
}

impl Machine {
    pub(super) async fn new() -> Result<Self> {
        Self::on(Stage::new().await?).await
    }

    pub(super) async fn on(stage: Stage) -> Result<Self> {
        let (sandbox, attachment) = (stage.cluster.sandbox(), stage.attached("a").await?);
        let (mounts, home) = (Arc::new(MountNamespace::new(sandbox).await?), sandbox.path("home"));
        stage.driver.serve_node("id-a", &mounts, &[NodeCapability::StageUnstageVolume]);
        std::fs::create_dir(&home)?;
        std::fs::create_dir_all(stage.driver.directory("v"))?;
        Ok(Self { stage, attachment, mounts, home })
    }

    pub(super) fn command(&self, line: &str) -> Result<Command> {
        let outside = self.stage.command(line)?;
        let mut inside = self.mounts.command("env");
        inside.arg("--chdir").arg(&self.home).arg(outside.get_program()).args(outside.get_args());
        inside.envs(outside.get_envs().filter_map(|(name, value)| Some((name, value?))));
        inside.env("KUBECTL_ATTACHMENTS_STATE_DIR", "state");
        Ok(inside)
    }

    pub(super) async fn run(&self, line: &str) -> Result<Ran> {
        finish(self.command(line)?).await
    }

    pub(super) fn mount_line(&self, rest: &str) -> String {
        format!("mount @v --node @a --csi-address {} {rest}", self.stage.driver.socket().display())
    }

    pub(super) async fn mount(&self, rest: &str) -> Result<Ran> {
        self.run(&self.mount_line(rest)).await
    }

    /// A path below the working directory, as it is seen on the node.
    pub(super) fn path(&self, relative: &str) -> PathBuf {
        self.mounts.view(self.home.join(relative))
    }

    /// Makes every record one of an earlier boot.
    pub(super) fn age_records(&self) -> Result<()> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let folders = std::fs::read_dir(self.home.join("state"))?.flatten().flat_map(|it| it.path().read_dir());
        for record in folders.flatten().flatten().map(|it| it.path()).filter(|path| path.is_file()) {
            std::fs::write(&record, std::fs::read_to_string(&record)?.replace(boot.trim(), "earlier"))?;
        }
        Ok(())
    }

    /// No mount, record or mark is left.
    pub(super) async fn assert_clean(&self) -> Result<()> {
        let table = self.mounts.command("cat").arg("/proc/self/mountinfo").output()?.stdout;
        assert!(!String::from_utf8(table)?.contains(&*self.home.to_string_lossy()));
        let state = std::fs::read_dir(self.home.join("state")).into_iter().flatten();
        assert_eq!(state.flatten().find(|entry| entry.file_name() != "lock").map(|entry| entry.path()), None);
        assert_eq!(self.attachment.annotation(MARK).await?, None);
        Ok(())
    }
}

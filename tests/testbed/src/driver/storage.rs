//! A storage system in a folder, which the example driver's processes on several nodes share.
//!
//! | Path | Contents |
//! |---|---|
//! | `volumes/<volume>/` | The data. |
//! | `published/<volume>` | A symbolic link to the ID of the one node that has the volume. |
//! | `faults/<call>/<volume>` | An error, which `publish`, `unpublish`, `stage` or `unstage` gives while the file exists. |

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, os::unix};

use tonic::Status;

use super::backend::file_name;

#[derive(Clone)]
pub struct Storage(pub PathBuf);

impl Storage {
    pub fn volumes(&self) -> PathBuf {
        self.0.join("volumes")
    }

    pub fn publish(&self, volume: &str, node: &str) -> Result<(), Status> {
        self.fault("publish", volume)?;
        fs::create_dir_all(self.0.join("published"))?;
        // A link is made whole or not at all, so of two processes only one can win.
        match unix::fs::symlink(node, self.link(volume)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
            _ if self.is_published(volume, node) => Ok(()),
            _ => Err(Status::failed_precondition(format!("volume {volume} is published to another node"))),
        }
    }

    pub fn unpublish(&self, volume: &str, node: &str) -> Result<(), Status> {
        self.fault("unpublish", volume)?;
        if self.is_published(volume, node) {
            fs::remove_file(self.link(volume))?;
        }
        Ok(())
    }

    /// Like a disk, a volume cannot be mounted on a node that it is not published to.
    pub fn admit_stage(&self, volume: &str, node: &str) -> Result<(), Status> {
        self.fault("stage", volume)?;
        if self.is_published(volume, node) {
            return Ok(());
        }
        Err(Status::failed_precondition(format!("volume {volume} is not published to {node}")))
    }

    pub fn admit_unstage(&self, volume: &str) -> Result<(), Status> {
        self.fault("unstage", volume)
    }

    fn is_published(&self, volume: &str, node: &str) -> bool {
        fs::read_link(self.link(volume)).is_ok_and(|holder| holder == Path::new(node))
    }

    fn link(&self, volume: &str) -> PathBuf {
        self.0.join("published").join(file_name(volume))
    }

    fn fault(&self, call: &str, volume: &str) -> Result<(), Status> {
        match fs::read_to_string(self.0.join("faults").join(call).join(file_name(volume))) {
            Ok(message) => Err(Status::internal(message.trim())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_one_node_that_a_volume_is_published_to_can_stage_it() -> anyhow::Result<()> {
        let folder = tempfile::tempdir()?;
        let storage = Storage(folder.path().into());
        let can_stage = || ["a", "b"].map(|node| storage.admit_stage("v", node).is_ok());
        assert_eq!(can_stage(), [false, false]);

        storage.publish("v", "a")?;
        storage.publish("v", "a")?;
        assert!(storage.publish("v", "b").is_err());
        storage.unpublish("v", "b")?;
        assert_eq!(can_stage(), [true, false]);

        storage.unpublish("v", "a")?;
        storage.publish("v", "b")?;
        assert_eq!(can_stage(), [false, true]);
        Ok(())
    }
}

//! What `mount` has done, kept outside the volume so that `unmount` needs no API server. It is stored data.
//!
//! ```text
//! STATE/lock
//! STATE/<hash of the socket and handle>/staging/
//! STATE/<hash of the socket and handle>/<hash of the target>.json
//! ```

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    kubelet,
    target::{self, Original},
};
use crate::{
    model::{Text, stored},
    plugin::terminal,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub target: String,
    pub volume: Text,
    pub node: Text,
    pub driver: Text,
    pub volume_handle: Text,
    pub socket: PathBuf,
    pub attachment: Option<Marked>,
    pub staging: Option<Staging>,
    pub read_only: bool,
    pub fs_group: Option<u32>,
    /// The driver was given secrets, or options that may be such.
    pub has_credentials: bool,
    pub original: Original,
    /// No mount outlives the boot in which it was made.
    pub boot_id: String,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marked {
    pub name: Text,
    pub uid: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Staging {
    pub path: String,
    pub read_only: bool,
}

/// The last step that may have taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Preparing,
    Staging,
    Publishing,
    /// Done, though the target is no mount point.
    Published,
    /// Done, and the target was seen to be a mount point.
    Mounted,
    /// Done and then unpublished, so the target is the user's again. The staging may be left.
    Unpublished,
}

impl Phase {
    pub fn may_be_published(self) -> bool {
        (Self::Publishing..=Self::Mounted).contains(&self)
    }
}

impl Record {
    /// False after a crash halfway, and after a reboot.
    pub fn is_live(&self) -> Result<bool> {
        Ok(self.boot_id == boot_id()?
            && ((self.phase == Phase::Published && target::shows_volume(&self.target)?)
                || (self.phase == Phase::Mounted && target::is_mount_point(&self.target)?)))
    }
}

pub fn boot_id() -> Result<String> {
    const PATH: &str = "/proc/sys/kernel/random/boot_id";
    Ok(fs::read_to_string(PATH).with_context(|| format!("cannot read {PATH}"))?.trim().into())
}

/// The records of this machine. Only one process has them open at a time.
pub struct Store {
    root: PathBuf,
    _lock: File,
}

impl Store {
    pub fn open(chosen: Option<&Path>) -> Result<Self> {
        let root = chosen.map_or_else(default_root, |path| Ok(path.into()))?;
        let open = || -> io::Result<Self> {
            make_private(&root)?;
            let lock = File::create(root.join("lock"))?;
            if lock.try_lock().is_err() {
                terminal::tell("note", "waiting for another mount or unmount to end");
                lock.lock()?;
            }
            Ok(Self { root: root.canonicalize()?, _lock: lock })
        };
        open().with_context(|| format!("cannot keep records in {root:?}; choose another --state-dir"))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The one spelling of `path`, and its record.
    pub fn locate(&self, path: &Path) -> Result<(String, Option<Record>)> {
        let name = target::name(path)?;
        let target = if self.find(&name)?.is_some() { name } else { target::resolve(&name)? };
        self.find(&target).map(|record| (target, record))
    }

    fn find(&self, target: &str) -> Result<Option<Record>> {
        let name = file_name(target);
        let path = entries(&self.root)?.into_iter().map(|folder| folder.join(&name)).find(|path| path.exists());
        path.as_deref().map(read).transpose()
    }

    /// The records of the other targets of the same volume.
    pub fn siblings(&self, record: &Record) -> Result<Vec<Record>> {
        let is_sibling = |path: &PathBuf| *path != self.path(record) && path.extension().is_some_and(|it| it == "json");
        entries(&self.folder(record))?.into_iter().filter(is_sibling).map(|path| read(&path)).collect()
    }

    pub fn staging_path(&self, record: &Record) -> Result<String> {
        target::utf8(self.folder(record).join("staging"))
    }

    /// A crash leaves the old record or the new one, whole.
    pub fn save(&self, record: &Record) -> Result<()> {
        let (folder, path, json) = (self.folder(record), self.path(record), stored::to_json(record));
        let save = || {
            make_private(&folder)?;
            let draft = folder.join("draft");
            let mut file = File::create(&draft)?;
            file.write_all(json.as_bytes())?;
            file.sync_all()?;
            fs::rename(draft, &path)
        };
        save().with_context(|| format!("cannot write {path:?}"))
    }

    pub fn forget(&self, record: &Record) -> Result<()> {
        let path = self.path(record);
        fs::remove_file(&path).with_context(|| format!("cannot remove {path:?}"))?;
        // This fails, as it should, while the folder has anything else in it.
        _ = fs::remove_dir(self.folder(record));
        Ok(())
    }

    fn folder(&self, record: &Record) -> PathBuf {
        self.root.join(hash(&[record.socket.as_os_str().as_bytes(), record.volume_handle.as_bytes()].join(&0)))
    }

    fn path(&self, record: &Record) -> PathBuf {
        self.folder(record).join(file_name(&record.target))
    }
}

fn default_root() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    // Root of a user namespace has the user ID 0 too, so the right to write is the better test.
    let system = || access("/var/lib", Access::WRITE_OK).is_ok().then(kubelet::state_dir);
    let home = || variable("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
    (variable("KUBECTL_ATTACHMENTS_STATE_DIR").or_else(system))
        .or_else(|| Some(home()?.join("kubectl-attachments")))
        .context("there is no home folder to keep records in; give --state-dir")
}

pub fn make_private(folder: impl AsRef<Path>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o750).create(folder)
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {folder:?}")),
    }
}

fn read(path: &Path) -> Result<Record> {
    let json = fs::read(path).with_context(|| format!("cannot read the mount record {path:?}"))?;
    stored::parse(&json).map_err(|flaw| anyhow!("the mount record {path:?} {flaw}"))
}

fn file_name(target: &str) -> String {
    hash(target.as_bytes()) + ".json"
}

fn hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable_where_it_was_put() -> Result<()> {
        let record: Record = stored::tests::round_trip(include_str!("../../../tests/fixtures/mount-record-v1.json"));
        let root = tempfile::tempdir()?;
        let store = Store::open(Some(root.path()))?;
        store.save(&record)?;
        let folder = store.root().join("8909f6df9fe7ca5300c9790b27e2b1d707c9574ffdad75588eb0dc87a4c5ece7");
        assert!(folder.join("c828ffd2df7d2db35b9d982bac90571ca50bf8ceac174cd7adf572ff98d6f09d.json").exists());
        assert_eq!(store.find("/mnt/rescue")?, Some(record));
        Ok(())
    }
}

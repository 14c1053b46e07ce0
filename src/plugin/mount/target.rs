//! The path that a volume is mounted at: its one spelling, and how it was before.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{self, Component, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::{
    model::Profile,
    plugin::{exit::Refusal, terminal},
};

/// As in Linux.
const MAX_LINKS: usize = 40;

/// `path` made absolute, with links resolved in all but its last part. That part is not touched: a dead mount
/// cannot even be looked at.
pub fn name(path: &Path) -> Result<String> {
    let named = path::absolute(path).and_then(|path| beside_resolved_parent(&path));
    utf8(named.with_context(|| format!("cannot resolve {path:?}"))?)
}

/// The same with the last part resolved too, as far as it exists.
pub fn resolve(name: &str) -> Result<String> {
    utf8(resolved(Path::new(name)).with_context(|| format!("cannot resolve {name:?}"))?)
}

fn beside_resolved_parent(path: &Path) -> io::Result<PathBuf> {
    match path.parent().zip(path.file_name()) {
        Some((parent, name)) => Ok(resolved(parent)?.join(name)),
        None => resolved(path),
    }
}

/// An absolute path without links or `..`. Unlike `canonicalize`, it takes one that does not exist yet.
pub fn resolved(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    'links: for _ in 0..MAX_LINKS {
        let (mut done, mut rest) = (PathBuf::new(), path.components());
        while let Some(part) = rest.next() {
            match part {
                Component::ParentDir => _ = done.pop(),
                part => done.push(part),
            }
            if let Ok(destination) = fs::read_link(&done) {
                done.pop();
                path = done.join(destination).join(rest);
                continue 'links;
            }
        }
        return Ok(done);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

pub fn utf8(path: PathBuf) -> Result<String> {
    path.into_os_string().into_string().map_err(|path| anyhow!("{path:?} is not UTF-8, which CSI requires"))
}

/// Comparing devices would miss a bind mount, so this asks the kernel's table.
pub fn is_mount_point(path: &str) -> Result<bool> {
    let table = fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?;
    let listed = path.replace('\\', r"\134").replace(' ', r"\040").replace('\t', r"\011").replace('\n', r"\012");
    Ok(String::from_utf8_lossy(&table).lines().any(|line| line.split(' ').nth(4) == Some(&listed)))
}

/// Whether a volume can be seen at `path`. A driver may also publish it as a link or as plain files.
pub fn shows_volume(path: &str) -> Result<bool> {
    Ok(is_mount_point(path)? || (Path::new(path).exists() && !is_vacant(path)?))
}

/// Whether there is nothing at `path`, or only an empty directory or file.
pub fn is_vacant(path: &str) -> Result<bool> {
    let vacant = match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::read_dir(path).map(|mut entries| entries.next().is_none()),
        Ok(found) => Ok(found.is_file() && found.len() == 0),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    };
    vacant.with_context(|| format!("cannot look at {path}"))
}

/// Removes what is at `path` only if it is empty, so never data. Returns whether it is gone.
pub fn remove_if_vacant(path: &str) -> Result<bool> {
    Ok(is_vacant(path)? && (fs::remove_dir(path).or_else(|_| fs::remove_file(path)).is_ok() || !fs::exists(path)?))
}

/// What was at a target before the mount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Original {
    /// Innermost first.
    missing_parents: Vec<PathBuf>,
    existing: Option<Inode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Inode {
    mode: u32,
    uid: u32,
    gid: u32,
}

impl Original {
    /// Refuses a target at which a mount would hide anything.
    pub fn of(target: &str, &Profile { block, .. }: &Profile) -> Result<Self> {
        ensure!(!is_mount_point(target)?, Refusal(format!("the target {target} is not empty: it is a mount point")));
        ensure!(is_vacant(target)?, Refusal(format!("the target {target} is not empty")));
        let existing = fs::symlink_metadata(target).ok();
        if existing.as_ref().is_some_and(|found| found.is_dir() == block) {
            let needs = if block { "a block volume needs a file" } else { "a file system needs a directory" };
            bail!(Refusal(format!("the target {target} is of the wrong kind: {needs}, or a new path")));
        }
        Ok(Self {
            missing_parents: Path::new(target)
                .ancestors()
                .skip(1)
                .take_while(|it| !it.exists())
                .map(Into::into)
                .collect(),
            existing: existing.map(|found| Inode { mode: found.mode(), uid: found.uid(), gid: found.gid() }),
        })
    }

    /// The target itself is the driver's to create.
    pub fn make_parents(&self) -> Result<()> {
        let Some(parent) = self.missing_parents.first() else { return Ok(()) };
        fs::create_dir_all(parent).with_context(|| format!("cannot create {parent:?}"))
    }

    /// Removes what the mount made. A driver also removes a target that it did not make, so that is put back.
    pub fn restore(&self, target: &str) -> Result<()> {
        match self.existing {
            Some(inode) if !fs::exists(target)? => {
                inode.create(target).with_context(|| format!("cannot restore {target}"))?
            }
            Some(_) => {}
            None if remove_if_vacant(target)? => _ = self.missing_parents.iter().try_for_each(fs::remove_dir),
            None => terminal::warn(format!("{target} is not empty, and is left as it is")),
        }
        Ok(())
    }
}

impl Inode {
    fn create(self, path: &str) -> io::Result<()> {
        match FileType::from_raw_mode(self.mode as _) {
            FileType::Directory => fs::create_dir(path)?,
            _ => drop(File::create_new(path)?),
        }
        chown(path, Some(self.uid), Some(self.gid))?;
        fs::set_permissions(path, Permissions::from_mode(self.mode))
    }
}

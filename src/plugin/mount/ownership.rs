//! Gives a volume's files to a group, as the kubelet does for `fsGroup`.
//!
//! The volume's content is not to be trusted, and another node may be changing it. So each step starts from an open
//! directory, and none follows a symbolic link.

use std::{ffi::CStr, os::fd::OwnedFd};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, Dir, FileType, Gid, Mode, OFlags, chownat, fchmod, fchown, fstat, open, openat, statat};
use tokio_util::sync::CancellationToken;

const OPEN: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
const FILE_BITS: Mode = Mode::RUSR.union(Mode::WUSR).union(Mode::RGRP).union(Mode::WGRP);
const DIRECTORY_BITS: Mode = FILE_BITS.union(Mode::XUSR).union(Mode::XGRP).union(Mode::SGID);

pub fn give(root: &str, group: u32, interrupted: &CancellationToken) -> Result<()> {
    let group = Gid::from_raw(group);
    let mut open_directories = Vec::from_iter(give_open(open(root, OPEN, Mode::empty())?, group)?);
    while let Some(directory) = open_directories.last_mut() {
        ensure!(!interrupted.is_cancelled(), "interrupted");
        let Some(entry) = directory.next().transpose()? else {
            open_directories.pop();
            continue;
        };
        let name = entry.file_name();
        if name != c"." && name != c".." {
            let inner = give_entry(directory, name, group).with_context(|| format!("{name:?}"))?;
            open_directories.extend(inner);
        }
    }
    Ok(())
}

fn give_entry(directory: &Dir, name: &CStr, group: Gid) -> rustix::io::Result<Option<Dir>> {
    let directory = directory.fd()?;
    match FileType::from_raw_mode(statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
        FileType::Directory | FileType::RegularFile | FileType::Fifo => {
            give_open(openat(directory, name, OPEN, Mode::empty())?, group)
        }
        // These cannot be opened without effect, and so keep their mode.
        _ => chownat(directory, name, None, Some(group), AtFlags::SYMLINK_NOFOLLOW).map(|()| None),
    }
}

/// Returns its entries, if it is a directory.
fn give_open(file: OwnedFd, group: Gid) -> rustix::io::Result<Option<Dir>> {
    let mode = fstat(&file)?.st_mode;
    let is_directory = FileType::from_raw_mode(mode) == FileType::Directory;
    fchown(&file, None, Some(group))?;
    fchmod(&file, Mode::from_raw_mode(mode) | if is_directory { DIRECTORY_BITS } else { FILE_BITS })?;
    is_directory.then(|| Dir::new(file)).transpose()
}

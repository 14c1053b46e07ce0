//! The directories that the kubelet cleans up. It deletes what it does not know there, a mounted volume's files too.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Result, bail};

use super::target::resolved;
use crate::plugin::exit::Refusal;

const DEFAULT_ROOT: &str = "/var/lib/kubelet";
/// Below the kubelet's root.
const MANAGED: [&str; 5] = ["pods", "plugins/kubernetes.io", "plugins_registry", "device-plugins", "pod-resources"];
const LOGS: [&str; 2] = ["/var/log/pods", "/var/log/containers"];
/// Below the kubelet's root: node plugins share it with the machine, and the kubelet leaves it alone.
const SAFE: &str = "plugins/kubectl-attachments";

/// The default for `--state-dir`.
pub fn state_dir() -> PathBuf {
    Path::new(DEFAULT_ROOT).join(SAFE)
}

/// Refuses `path`, whose links are resolved. `hints` are paths that may lie below the kubelet's `plugins`.
pub fn ensure_unmanaged(what: &str, path: &Path, hints: &[&Path]) -> Result<()> {
    let roots = roots(path, hints);
    let managed = roots.iter().flat_map(|root| MANAGED.map(|name| (root, root.join(name))));
    let mut managed = managed.chain(roots.first().into_iter().flat_map(|root| LOGS.map(|logs| (root, logs.into()))));
    let by_content = || Some((roots.first()?, path.ancestors().find(|it| holds_pods(it))?.into()));
    let Some((root, directory)) = managed.find(|(_, directory)| is_within(path, directory)).or_else(by_content) else {
        return Ok(());
    };
    bail!(Refusal(format!(
        "{what} {} is in {}, which the kubelet cleans up, and the volume's data would be lost; use a path below {}",
        path.display(),
        directory.display(),
        root.join(SAFE).join("mounts").display(),
    )))
}

/// Every directory that may be a kubelet's root, the likeliest first. Its `--root-dir` can be anywhere.
fn roots(path: &Path, hints: &[&Path]) -> Vec<PathBuf> {
    let is_named = |path: &Path, names: &[&str]| names.iter().any(|name| path.ends_with(name));
    let spellings = hints.iter().flat_map(|hint| [path::absolute(hint), hint.canonicalize()]).flatten();
    let hinted = spellings.filter_map(|hint| {
        Some(hint.ancestors().find(|it| is_named(it, &["plugins", "plugins_registry"]))?.parent()?.into())
    });
    let has = |root: &Path, name| root.join(name).is_dir();
    let laid_out = path.ancestors().filter(|root| {
        is_named(root, &["kubelet"]) || has(root, "plugins_registry") || (has(root, "pods") && has(root, "plugins"))
    });
    hinted.chain(laid_out.map(PathBuf::from)).chain([DEFAULT_ROOT.into()]).collect()
}

/// Also where `directory` is a link, or is bind-mounted on the way to `path`.
fn is_within(path: &Path, directory: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    resolved(directory).is_ok_and(|directory| path.starts_with(directory))
        || identity(directory).is_some_and(|same| path.ancestors().any(|it| identity(it) == Some(same)))
}

/// Recognises the kubelet's `pods` under any name, as in a container that sees nothing else of the root.
fn holds_pods(directory: &Path) -> bool {
    let is_uid = |name: &str| name.len() >= 32 && name.chars().all(|it| it.is_ascii_hexdigit() || it == '-');
    let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.any(|it| it.file_name().to_str().is_some_and(is_uid) && it.path().join("volumes").is_dir())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_kubelets_directories_are_known_by_any_path() -> Result<()> {
        let home = tempfile::tempdir()?;
        let at = |path: &str| home.path().join(path);
        let pod = "alone/0b0e2f3c-6f4e-4d0c-9d55-3c1b7e0a9f11/volumes";
        for directory in ["root/pods", "root/plugins", "hinted/plugins/driver", "moved", "mine/pods", pod] {
            fs::create_dir_all(at(directory))?;
        }
        for (link, to) in [("link", "root/pods"), ("dangling", "root/pods/new"), ("hinted/pods", "moved")] {
            symlink(at(to), at(link))?;
        }
        let check = |path| ensure_unmanaged("it", &resolved(&at(path))?, &[&at("hinted/plugins/driver/csi.sock")]);
        for path in [
            "/var/lib/kubelet/pods/rescue",
            "/var/log/pods/rescue",
            "root/pods",
            "root/pods/new/deep",
            "root/plugins/kubernetes.io/csi/rescue",
            "root/plugins/../pods/rescue",
            "root/absent/../pods/rescue",
            "link/rescue",
            "dangling/rescue",
            "moved/rescue",
            "hinted/device-plugins/rescue",
            "absent/kubelet/pods/rescue",
            "alone/rescue",
        ] {
            assert!(check(path).is_err_and(|error| error.is::<Refusal>()), "{path}");
        }
        for path in ["root/plugins/kubectl-attachments/mounts/a", "root/pods-rescue", "link/../rescue", "mine/pods/a"] {
            check(path)?;
        }
        Ok(())
    }
}

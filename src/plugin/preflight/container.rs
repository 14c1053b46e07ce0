//! The ephemeral container. It inherits nothing, so all that the live attacher has is copied.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::{Container, EphemeralContainer, VolumeMount};

use crate::plugin::cli::Preflight;

/// Where our image and the Go attacher's have their program.
pub const PROGRAM: &str = "/csi-attacher";
/// Where `--mount-whole` mounts volumes.
const WHOLE_VOLUMES: &str = "/preflight";

pub fn like(live: &Container, request: &Preflight, name: String) -> Result<EphemeralContainer> {
    let (program, flags) = match request.flags.is_empty() {
        true => command_line(live)?,
        false => (PROGRAM.to_owned(), request.flags.clone()),
    };
    // Another attacher must not start. So no entry point runs that could drop arguments, and `--check` comes before
    // any word that ends the flags. An attacher that does not know it then exits.
    let check = if request.output.is_some() { "--check=json" } else { "--check" };
    let args = [check.to_owned()].into_iter().chain(flags).collect();

    let mounts = live.volume_mounts.iter().flatten().map(|mount| without_sub_path(mount, request.mount_whole));
    let mut mounts: Vec<_> = mounts.collect::<Result<_>>()?;
    mounts.sort_by(|a, b| a.mount_path.cmp(&b.mount_path));
    mounts.dedup_by(|a, b| a.mount_path == b.mount_path);

    Ok(EphemeralContainer {
        name,
        image: Some(request.image.clone()),
        image_pull_policy: live.image_pull_policy.clone(),
        command: Some(vec![program]),
        args: Some(args),
        working_dir: live.working_dir.clone(),
        env: live.env.clone(),
        env_from: live.env_from.clone(),
        volume_mounts: Some(mounts),
        security_context: live.security_context.clone(),
        ..EphemeralContainer::default()
    })
}

/// The program and the flags that the container would have after a swap.
fn command_line(live: &Container) -> Result<(String, Vec<String>)> {
    let mut command = live.command.iter().flatten().cloned();
    let program = command.next().unwrap_or_else(|| PROGRAM.to_owned());
    ensure!(
        program.ends_with("attacher"),
        "container {} starts its attacher through {program}, which the new image lacks, so a swap must remove its \
         `command`. To check, give the attacher's flags after --",
        live.name
    );
    Ok((program, command.chain(live.args.iter().flatten().cloned()).collect()))
}

fn without_sub_path(mount: &VolumeMount, mount_whole: bool) -> Result<VolumeMount> {
    let Some(sub_path) = mount.sub_path.iter().chain(&mount.sub_path_expr).find(|path| !path.is_empty()) else {
        return Ok(mount.clone());
    };
    let whole = format!("{WHOLE_VOLUMES}/{}", mount.name);
    if !mount_whole {
        bail!(
            "{} is mounted with a subPath, which an ephemeral container may not have. With --mount-whole it is at \
             {whole}/{sub_path}. If a flag names a path in it, give the attacher's flags after --, with the new path",
            mount.mount_path
        );
    }
    Ok(VolumeMount { mount_path: whole, sub_path: None, sub_path_expr: None, ..mount.clone() })
}

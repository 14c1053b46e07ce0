//! Credential plugins: the `exec` entry of a kubeconfig.

use std::{
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    process::{Child, Command, Output, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde::Deserialize;
use serde_json::json;

use super::{
    credentials::{Credentials, Identity, bearer},
    fields::given,
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// At a terminal, the plugin may be waiting for a person to log in.
const TIME_LIMIT_AT_A_TERMINAL: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
struct Reply {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

/// Blocks until the plugin ends or is killed. No error quotes its arguments or output, which may hold credentials.
pub fn run(plugin: &ExecConfig) -> anyhow::Result<Credentials> {
    let program = given(&plugin.command).context("the credential plugin has no command")?;
    output(program, plugin)
        .and_then(|output| credentials(&output, Timestamp::now()))
        .with_context(|| format!("credential plugin {program:?}"))
}

fn output(program: &str, plugin: &ExecConfig) -> anyhow::Result<Vec<u8>> {
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = serde_json::to_value(cluster)?;
    }
    let mut command = Command::new(program);
    let limit = if io::stdin().is_terminal() || io::stderr().is_terminal() {
        TIME_LIMIT_AT_A_TERMINAL
    } else {
        // A group of its own lets its children be killed too, but would cut it off from a terminal.
        command.process_group(0);
        TIME_LIMIT
    };
    let child = command
        .args(plugin.args.iter().flatten())
        .envs(plugin.env.iter().flatten().filter_map(|entry| Some((entry.get("name")?, entry.get("value")?))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        // Plugins prompt and explain their failures there.
        .stderr(Stdio::inherit())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| match given(&plugin.install_hint) {
            Some(hint) => anyhow!("{error}; {hint:?}"),
            None => error.into(),
        })?;
    let output = wait_or_kill(child, limit)?;
    ensure!(output.status.success(), "{}", output.status);
    Ok(output.stdout)
}

fn wait_or_kill(child: Child, limit: Duration) -> anyhow::Result<Output> {
    let (pid, (done, output)) = (Pid::from_child(&child), mpsc::channel());
    thread::Builder::new().spawn(move || drop(done.send(child.wait_with_output())))?;
    let Ok(output) = output.recv_timeout(limit) else {
        kill_process_group(pid, Signal::KILL).or_else(|_| kill_process(pid, Signal::KILL)).ok();
        bail!("killed after {limit:?} without an answer");
    };
    Ok(output?)
}

fn credentials(output: &[u8], now: Timestamp) -> anyhow::Result<Credentials> {
    let Reply { status } = serde_saphyr::from_slice(output).ok().context("its output is no ExecCredential")?;
    let authorization = given(&status.token).map(bearer).transpose()?;
    let identity = match (given(&status.client_certificate_data), given(&status.client_key_data)) {
        (Some(certificate), Some(key)) => Some(Identity { certificate: certificate.into(), key: key.into() }),
        (None, None) if authorization.is_some() => None,
        _ => bail!("it gave neither a token nor a certificate with its key"),
    };
    let expiry = given(&status.expiration_timestamp).map(str::parse::<Timestamp>).transpose();
    let left = expiry.ok().context("its expirationTimestamp is no time")?.map(|expiry| expiry.duration_since(now));
    // Renewed a tenth early, so that no request leaves with credentials that expire on the way.
    let lifetime = left.map(|left| (left - left / 10).try_into().unwrap_or_default());
    Ok(Credentials { authorization, identity, lifetime })
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_hung_plugin_is_killed_with_its_children() {
        let mut command = Command::new("sh");
        command.args(["-c", "sleep 600 & echo >&2; wait"]).process_group(0).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut pipe = child.stderr.take().unwrap();
        pipe.read_exact(&mut [0]).unwrap();
        let error = wait_or_kill(child, Duration::from_millis(1)).unwrap_err();
        assert_eq!(error.to_string(), "killed after 1ms without an answer");
        // The pipe closes when the last process that holds it has ended.
        assert_eq!(pipe.read(&mut [0]).unwrap(), 0);
    }
}

//! Credential plugins: the `exec` entry of a kubeconfig.

use std::{
    io::{self, IsTerminal},
    process::{Command, Stdio},
};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

use super::{
    credentials::{Credentials, Identity, bearer},
    given,
};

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

/// Runs the plugin and blocks until it ends. No error quotes its arguments or output, which may hold credentials.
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
    let output = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(plugin.env.iter().flatten().filter_map(|entry| Some((entry.get("name")?, entry.get("value")?))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        // Plugins prompt and explain their failures there.
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| match given(&plugin.install_hint) {
            Some(hint) => anyhow!("{error}; {hint:?}"),
            None => error.into(),
        })?;
    ensure!(output.status.success(), "{}", output.status);
    Ok(output.stdout)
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

//! The command lines of the control plane's programs.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Feature, Options, Version, audit, pki::Authority};
use crate::{Sandbox, free_port, programs};

/// An inherited variable such as `ETCD_NAME` or `HTTPS_PROXY` would change what a program does.
fn command(program: &str) -> Result<Command> {
    let mut command = Command::new(programs::find(program)?);
    command.env_clear();
    Ok(command)
}

pub fn etcd(data: &Path, url: &str) -> Result<Command> {
    let peer = format!("http://127.0.0.1:{}", free_port()?);
    let mut etcd = command("etcd")?;
    etcd.arg("--data-dir").arg(data);
    etcd.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
    etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
    etcd.arg(format!("--initial-cluster=default={peer}"));
    // The data is thrown away, and a lone member has nobody to wait for.
    etcd.args(["--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=100"]);
    Ok(etcd)
}

pub fn api_server(
    version: Version,
    sandbox: &Sandbox,
    ca: &Authority,
    etcd: &str,
    port: u16,
    options: &Options,
) -> Result<Command> {
    let serving = ca.issue(sandbox, "kube-apiserver", "servers")?;
    let mut server = command("kube-apiserver")?;
    server.args(["--etcd-servers", etcd, "--secure-port", &port.to_string()]);
    server.args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // It would refuse to publish a loopback address.
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=https://localhost",
        "--authorization-mode=RBAC",
        // As in any real cluster. The hostpath example needs it.
        "--allow-privileged",
        // These two rely on controllers that do not run here.
        "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection",
    ]);
    server.args(version.feature_gates());
    if version < Version(20) {
        // It would serve anyone on port 8080.
        server.arg("--insecure-port=0");
    }
    server.arg("--client-ca-file").arg(&ca.certificate);
    server.arg("--tls-cert-file").arg(&serving.certificate).arg("--tls-private-key-file").arg(&serving.key);
    server.arg("--service-account-key-file").arg(&serving.certificate);
    server.arg("--service-account-signing-key-file").arg(&serving.key);
    if options.audit {
        server.arg("--audit-policy-file").arg(sandbox.write("audit-policy.json", audit::policy().to_string())?);
        server.arg("--audit-log-path").arg(sandbox.dir().join(audit::LOG)).arg("--audit-log-maxsize=100000");
    }
    server.args(&options.api_server_flags);
    Ok(server)
}

pub fn controller_manager(version: Version, sandbox: &Sandbox, kubeconfig: &Path) -> Result<Command> {
    let mut manager = command("kube-controller-manager")?;
    manager.arg("--kubeconfig").arg(kubeconfig);
    // It creates this folder, by default under /usr.
    manager.arg("--flex-volume-plugin-dir").arg(sandbox.path("flex"));
    manager.args([
        // Every version takes these older names.
        "--controllers=attachdetach,persistentvolume-binder",
        // A claim that it sees before the claim's volume waits this long to be bound.
        "--pvclaimbinder-sync-period=1s",
        "--leader-elect=false",
        "--secure-port=0",
    ]);
    if version.has(Feature::EphemeralVolumes) {
        manager.arg("--controllers=ephemeral-volume");
    }
    if version < Version(22) {
        // It would listen on every address.
        manager.arg("--port=0");
    }
    manager.args(version.feature_gates());
    Ok(manager)
}

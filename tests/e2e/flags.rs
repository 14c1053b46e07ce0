//! Command lines that were written for the Go attacher.

use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use testbed::{free_port, http_get};

use crate::{binary, observability::reaches, scene};

#[derive(Deserialize)]
struct Manifest {
    source: String,
    args: String,
}

#[tokio::test]
async fn the_arguments_that_real_drivers_publish_attach_a_volume() -> Result<()> {
    let manifests: Vec<Manifest> = serde_saphyr::from_str(include_str!("fixtures/driver-arguments.yaml"))?;
    assert!(manifests.len() >= 10);
    for Manifest { source, args } in manifests {
        attach_with(&args).await.context(source)?;
    }
    Ok(())
}

#[tokio::test]
async fn gos_rarer_spellings_attach_a_volume() -> Result<()> {
    attach_with("-v 5 --timeout 1m30.5s -leader-election=F -worker-threads 0x10 --kube-api-qps -1 --default-fstype=")
        .await?;
    attach_with("--timeout=1ns --automaxprocs --vmodule=csi*=4 -timeout=1h --leader-election true --timeout=1ns").await
}

#[tokio::test]
async fn a_gate_that_we_lack_stops_the_attacher_only_when_it_is_switched_on_by_name() -> Result<()> {
    let refused = Command::new(binary()).arg("--feature-gates=CSIControllerGetNodeInfo=true").output()?;
    let said = String::from_utf8(refused.stderr)?;
    assert!(!refused.status.success() && said.contains("CSIControllerGetNodeInfo is not supported"), "{said}");

    attach_with("--csi-address=$(ADDRESS) --feature-gates=CSIControllerGetNodeInfo=false,NoSuchGate=true").await?;
    attach_with("--csi-address=$(ADDRESS) --feature-gates=AllAlpha=true,AllBeta=true").await
}

/// Does what the kubelet and a pod's mounts would do to `args`, but keeps everything on loopback.
async fn attach_with(args: &str) -> Result<()> {
    let scene = scene().await?;
    let socket = scene.driver.socket().to_str().context("the socket's path is not UTF-8")?;
    let port = free_port()?;
    let flags = args.split(' ').map(|arg| match arg.split_once('=') {
        Some((flag @ "--http-endpoint", _)) => format!("{flag}=127.0.0.1:{port}"),
        Some((flag, value)) if value.ends_with("_NAMESPACE)") => format!("{flag}=default"),
        _ => arg.replace("/csi/csi.sock", socket).replace("$(ADDRESS)", socket),
    });
    // The shipped rules allow Leases in one namespace only, and some manifests name their own.
    let launch = scene.attacher().kubeconfig(scene.cluster.admin_kubeconfig());
    let _attacher = launch.env("POD_NAMESPACE", "default").flags(flags).start()?;
    scene.node("n").await?;
    scene.volume("v", "n").await?.attached().await?;
    assert_eq!(scene.driver.nodes_of("v"), ["id-n"], "{args}");
    if args.contains("--http-endpoint") {
        assert_eq!(http_get(port, "/healthz/leader-election").await?.0, 200, "{args}");
        reaches(port, "leader_election_master_status", &[], 1.0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_lease_goes_to_the_pods_namespace_unless_a_flag_names_one() -> Result<()> {
    for (flag, namespace) in [("", "kube-public"), ("kube-system", "kube-system")] {
        let scene = scene().await?;
        let launch = scene.attacher().kubeconfig(scene.cluster.admin_kubeconfig()).env("POD_NAMESPACE", "kube-public");
        let _attacher = launch.flags(["--leader-election", "--leader-election-namespace", flag]).start()?;
        let lease = scene.api.object(scene.lease().path().replace("default", namespace));
        testbed::until("the Lease exists", || lease.exists()).await?;
    }
    Ok(())
}

#[test]
fn help_and_version_go_to_standard_output() -> Result<()> {
    for (flag, expected) in [("-help", "--csi-address"), ("-version", env!("CARGO_PKG_VERSION"))] {
        let output = Command::new(binary()).arg(flag).output()?;
        assert!(output.status.success() && String::from_utf8(output.stdout)?.contains(expected), "{flag}");
    }
    Ok(())
}

//! What a user of kubectl expects of any command.

use std::process::Command;

use anyhow::Result;
use serde_json::json;
use testbed::{Fault, Gate, Rights};

use super::{BINARY, FAILED, Stage, finish};
use crate::support::{assert_contains, first};

#[tokio::test]
async fn kubeconfigs_are_merged_and_chosen_as_by_kubectl() -> Result<()> {
    let stage = Stage::new().await?;
    stage.pod("web", "v", "a").await?;
    let context =
        json!({ "name": "other", "context": { "cluster": "testbed", "user": "testbed", "namespace": "far" } });
    let first = stage
        .cluster
        .sandbox()
        .write("first", json!({ "current-context": "other", "contexts": [context] }).to_string())?;
    let admin = stage.cluster.admin_kubeconfig();
    let why = async |flags: &str| {
        let mut why = stage.command(&format!("why @web {flags}"))?;
        why.env("KUBECONFIG", std::env::join_paths([&first, &first.with_extension("absent"), admin])?);
        finish(why).await
    };
    why("").await?.fails(FAILED, "pod far/");
    why("--context nowhere").await?.fails(FAILED, "no context \"nowhere\"");
    for flags in ["-ndefault", "--context=testbed", &format!("--kubeconfig {}", admin.display())] {
        why(flags).await?.ok();
    }
    Ok(())
}

#[tokio::test]
async fn kubectls_connection_flags_need_no_kubeconfig() -> Result<()> {
    let stage = Stage::new().await?;
    let server = format!("--server={} --token={}", stage.cluster.url(), stage.cluster.token(Rights::Base));
    let retry = async |flags: &str| {
        let mut retry = stage.command(&format!("retry @v {flags}"))?;
        retry.env("KUBECONFIG", stage.cluster.sandbox().path("absent"));
        finish(retry).await
    };
    retry(&server).await?.fails(FAILED, "certificate");
    retry(&format!("{server} --insecure-skip-tls-verify")).await?.ok();
    let trusted = format!("{server} --certificate-authority={}", stage.cluster.ca_file().display());
    retry(&trusted).await?.ok();
    retry(&format!("{trusted} --token=wrong")).await?.fails(FAILED, "401");

    let (proxy, gate) = (stage.proxy()?, Gate::new());
    proxy.on_request(first(|_| true, Fault::Hold(gate.clone())));
    stage.run(&format!("retry @v -s {} --request-timeout=1", proxy.url())).await?.fails(FAILED, "within 1 s");
    Ok(())
}

#[tokio::test]
async fn a_bad_command_line_is_named() -> Result<()> {
    let stage = Stage::new().await?;
    stage.run("why service/web").await?.fails(2, "expected NAME, or KIND/NAME");
    stage.run("wait --node a --for attached").await?.fails(2, "PV");
    stage.run("attach v --node a --timeout 15").await?.fails(2, "a duration with a unit");
    Ok(())
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly() -> Result<()> {
    let stage = Stage::new().await?;
    stage.attached("a").await?;
    for line in ["list", "list --watch"] {
        let (mut list, (reader, writer)) = (stage.command(line)?, std::io::pipe()?);
        drop(reader);
        list.stdout(writer);
        assert_eq!(finish(list).await?.ok().err, "");
    }
    Ok(())
}

#[tokio::test]
async fn colour_and_progress_are_for_terminals() -> Result<()> {
    let stage = Stage::new().await?;
    stage.pod("web", "v", "a").await?;
    let on_terminal = async |line: &str, no_color: &str| {
        let mut script = Command::new("script");
        let line = line.replace('@', &stage.name(""));
        script.args(["--quiet", "--command", &format!("\"$PLUGIN\" {line}"), "/dev/null"]).env("PLUGIN", BINARY);
        script.env("KUBECONFIG", stage.cluster.admin_kubeconfig()).envs([("TERM", "xterm"), ("NO_COLOR", no_color)]);
        finish(script).await.map(|ran| ran.out)
    };
    assert_contains(&on_terminal("why @web", "").await?, "\x1b[31m✗");
    for plain in [on_terminal("why @web", "1").await?, stage.run("why @web").await?.out] {
        assert!(plain.contains('✗') && !plain.contains('\x1b'), "{plain}");
    }
    assert_contains(&on_terminal("wait @v --node @a --for attached --timeout 3s", "").await?, "waiting (0s)");
    Ok(())
}

#[tokio::test]
async fn kubectl_completes_its_arguments() -> Result<()> {
    let stage = Stage::new().await?;
    let helpers = stage.cluster.sandbox().path("bin");
    std::fs::create_dir(&helpers)?;
    for name in ["kubectl-attachments", "kubectl_complete-attachments"] {
        std::os::unix::fs::symlink(BINARY, helpers.join(name))?;
    }
    for (words, offer) in [(&["wh"][..], "why\n"), (&["detach", "--f"], "--force\n"), (&["list", "-o", "y"], "yaml\n")]
    {
        let mut kubectl = stage.cluster.kubectl()?;
        kubectl.env("PATH", &helpers).args(["__complete", "attachments"]).args(words);
        assert_eq!(finish(kubectl).await?.ok().out, format!("{offer}:4\n"));
    }
    assert_contains(&stage.run("completion bash").await?.ok().out, "--fs-group");
    Ok(())
}

#[tokio::test]
async fn a_busy_api_server_is_waited_for() -> Result<()> {
    let stage = Stage::new().await?;
    let proxy = stage.proxy()?;
    proxy.on_request(first(|_| true, Fault::Status(429)));
    stage.run(&format!("retry @v {}", stage.through(&proxy)?)).await?.ok();
    let requests = proxy.requests();
    assert_eq!(requests[0].uri, requests[1].uri);
    assert!((requests[1].at - requests[0].at).as_secs() >= 1, "Retry-After is ignored");
    Ok(())
}

#[tokio::test]
async fn a_name_never_changes_the_shape_of_a_url() -> Result<()> {
    let stage = Stage::new().await?;
    stage.pod("web", "v", "a").await?;
    for line in ["why @web?x=y", "why @web#x", "why @we%62", "why @web -n default?x", "why node/@a,spec.nodeName!=x"] {
        stage.run(line).await?.fails(FAILED, "is not found");
    }
    Ok(())
}

//! The plugin's roles in `deploy/`, and the commands in the docs.

use anyhow::Result;
use serde_json::{Value, json};

use super::{FAILED, Stage, finish};
use crate::{
    repository,
    support::{assert_contains, using_secret},
};

/// The flag that acts as a user who has only this role.
pub async fn user_with(stage: &Stage, role: &str) -> Result<String> {
    let roles: Vec<Value> = serde_saphyr::from_multiple(&repository::read("deploy/plugin/roles.yaml")?)?;
    let rules = roles.iter().find(|it| it["metadata"]["name"] == format!("kubectl-attachments-{role}"));
    stage.user(role, rules.map(|it| it["rules"].clone()).unwrap_or_default()).await
}

#[tokio::test]
async fn one_role_reads_everything_and_the_other_acts() -> Result<()> {
    let other = crate::scene().await?;
    let stage = Stage::with(using_secret(&other, "login")).await?;
    let (view, edit) = (user_with(&stage, "view").await?, user_with(&stage, "edit").await?);
    stage.pod("web", "v", "a").await?;
    stage.deployment().await?;
    for user in [&view, &edit] {
        for line in ["why @web", "why pvc/@v", "why pv/@v", "why node/@a", "why deploy/@app", "status", "list"] {
            let out = stage.run(&format!("{line} {user}")).await?.ok().out;
            // Other tests' attachments show too, with errors that say "is forbidden".
            assert!(!out.contains("forbidden to"), "{out}");
        }
        stage.run(&format!("wait --node @a --for detached --must-exist {user}")).await?.ok();
    }
    stage.note_orphans(&["b"]).await?;
    for line in ["forget @v --node @b", "attach @v --node @a --no-wait", "retry @v", "detach @v --node @a --force"] {
        stage.run(&format!("{line} {view}")).await?.fails(FAILED, "403 Forbidden");
        stage.run(&format!("{line} {edit}")).await?.ok();
    }
    stage.run(&format!("attach @v --node @a --dry-run=server {view}")).await?.fails(FAILED, "create volumeattachments");
    let watch = stage.cluster.sandbox().spawn("list", &mut stage.command(&format!("list -w --node @a {view}"))?)?;
    watch.logged("wanted but missing").await?;
    stage.attachment("v", "a").await?;
    watch.logged("attaching").await.map(drop)
}

#[tokio::test]
async fn every_command_for_troubleshooting_runs() -> Result<()> {
    let stage = Stage::new().await?;
    let pod = stage.pod("web", "v", "b").await?;
    let attachment =
        stage.attachment_with("v", "a", json!({ "metadata": { "finalizers": [stage.finalizer()] } })).await?;
    stage.note_orphans(&["a"]).await?;
    // No kubelet runs, and only a pod without a node has an empty log.
    let leader = super::pod_with(&stage, "leader", None, json!({ "emptyDir": {} })).await?;
    let page = repository::read("docs/troubleshooting.md")?;
    let blocks: Vec<_> = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert_eq!(page.matches("kubectl ").count(), blocks.concat().matches("kubectl ").count(), "one is outside a block");

    let plugin = stage.command("")?;
    let mut shell = std::process::Command::new("sh");
    shell.envs(plugin.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("KUBECTL", plugin.get_program()).envs([
        ("POD", pod.name()),
        ("LEADER", leader.name()),
        ("PV", stage.pv.name()),
        ("NODE", stage.a.name()),
        ("ATTACHMENT", attachment.name()),
        ("FINALIZER", &stage.finalizer()),
    ]);
    shell.arg("-exuc").arg(format!("kubectl() {{ \"$KUBECTL\" \"$@\"; }}\n{}", blocks.concat()));
    assert_contains(&finish(shell).await?.ok().out, "untainted");
    assert!(!attachment.exists().await?);
    Ok(())
}

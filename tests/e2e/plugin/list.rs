//! `list`.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Cluster, Feature, Options, Scene};

use super::{FAILED, REFUSED, Stage, ephemeral, finish, kubectl, pod_with};
use crate::support::assert_contains;

const EBS: &str = "ebs.csi.aws.com";

#[tokio::test]
async fn it_agrees_with_the_controller_manager() -> Result<()> {
    let cluster = Cluster::start(Options { controller_manager: true, ..Options::default() }).await?;
    let scene = Scene::named(cluster, crate::binary(), EBS)?.with_prefix("");
    let _attacher = scene.start(&[])?;
    scene.managed_node("n").await?;
    // Without it, the controller takes the node for one that has not migrated.
    let migrated = json!({ "storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs" });
    scene
        .api
        .object("/apis/storage.k8s.io/v1/csinodes/n")
        .patch(json!({ "metadata": { "annotations": migrated } }))
        .await?;

    let in_tree = |id: &str| json!({ "awsElasticBlockStore": { "volumeID": format!("aws://zone/{id}") } });
    let mut source = in_tree("vol-migrated");
    source["csi"] = Value::Null;
    for (name, patch) in [("plain", json!({})), ("migrated", json!({ "spec": source }))] {
        scene.pv_with(name, patch).await?;
        scene.claim(name).await?;
        scene.pod(name, name, "n").await?;
    }
    scene
        .pv_with("scratch", json!({ "spec": { "claimRef": { "namespace": "default", "name": "ephemeral-data" } } }))
        .await?;
    pod_with(&scene, "ephemeral", Some("n"), ephemeral()).await?;
    pod_with(&scene, "inline", Some("n"), in_tree("vol-inline")).await?;
    pod_with(&scene, "unscheduled", None, in_tree("vol-unwanted")).await?;

    let mut wanted = vec![("inline", "vol-inline"), ("migrated", "vol-migrated"), ("plain", "plain")];
    wanted.extend(scene.cluster.has(Feature::EphemeralVolumes).then_some(("ephemeral", "scratch")));
    let mut expected = Vec::new();
    for (pod, handle) in wanted {
        let attachment = scene.attachment_of(handle, "n");
        attachment.attached().await?;
        expected.push(json!([[format!("default/{pod}")], handle, attachment.name(), "attached"]));
    }
    let listed: Value = serde_json::from_str(&finish(kubectl(&scene.cluster, "list -ojson")?).await?.ok().out)?;
    let rows = listed["items"].as_array().into_iter().flatten();
    assert_eq!(
        Vec::from_iter(rows.map(|row| json!([row["pods"], row["handle"], row["attachment"], row["state"]]))),
        expected
    );
    assert_eq!(scene.api.list("/apis/storage.k8s.io/v1/volumeattachments").await?.len(), expected.len());
    Ok(())
}

#[tokio::test]
async fn columns_filters_and_formats() -> Result<()> {
    let stage = Stage::new().await?;
    stage.pod("web", "v", "a").await?;
    let attachment = stage.attached("a").await?;
    stage.report_in_use(&stage.a).await?;
    stage.volume("w", "b").await?.patch_status(json!({ "attachError": { "message": "no\x1b[2J luck" } })).await?;
    let list = async |flags: &str| -> Result<String> {
        let ran = stage.run(&format!("list --driver {} {flags}", stage.driver.name())).await?.ok();
        Ok(ran.out.replace(&stage.name(""), ""))
    };
    let cells = |table: String| -> Vec<String> {
        let without_age = |line: &str| {
            let cells = line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).enumerate();
            cells.filter(|(column, _)| *column != 5).map(|(_, cell)| cell).collect::<Vec<_>>().join("|")
        };
        table.lines().map(without_age).collect()
    };
    let (header, sound) = ("VOLUME|CLAIM|PODS|NODE|STATE|LAST ERROR", "v|default/v|default/web|a|attached|<none>");
    let failing = r"w|<none>|<none>|b|failing|no\u{1b}[2J luck";
    assert_eq!(cells(list("").await?), [header, sound, failing]);
    assert_eq!(cells(list("--problems").await?), [header, failing]);
    let none = stage.run(&format!("list --problems --node {}", stage.a.name())).await?.ok();
    assert_contains(&none.err, "no volume has a problem");
    assert_eq!(cells(list("-n default --no-headers").await?), [sound]);
    assert_contains(&list("-o wide").await?, attachment.name());

    let promised = json!({ "items": [{
        "volume": "v", "claim": "default/v", "pods": ["default/web"], "node": "a", "state": "attached",
        "created": attachment.get().await?["metadata"]["creationTimestamp"], "lastError": null,
        "driver": stage.driver.name(), "handle": "v", "attachment": attachment.name(),
        "nodeReportsAttached": false, "nodeReportsInUse": true, "mountedByHand": [], "nodeState": "Ready", "orphan": null,
    }] });
    assert_eq!(serde_json::from_str::<Value>(&list("--node @a -o=json").await?)?, promised);
    assert_eq!(serde_saphyr::from_str::<Value>(&list("--node=@a --output yaml").await?)?, promised);
    Ok(())
}

#[tokio::test]
async fn a_watch_shows_each_change() -> Result<()> {
    let stage = Stage::new().await?;
    let pod = stage.pod("web", "v", "a").await?;
    let watch = stage.cluster.sandbox().spawn("list", &mut stage.command("list -w --node @a")?)?;
    watch.logged("wanted but missing").await?;
    let attachment = stage.attached("a").await?;
    watch.logged(" attached  ").await?;
    stage.report_in_use(&stage.a).await?;
    pod.remove().await?;
    watch.logged("still mounted").await?;
    stage.a.patch_status(json!({ "volumesInUse": null })).await?;
    watch.logged("attached but unwanted").await?;
    attachment.delete().await?;
    watch.logged("detaching").await?;
    attachment.force_delete().await?;
    watch.logged("gone").await.map(drop)
}

#[tokio::test]
async fn an_object_that_cannot_be_decoded_is_left_out_of_reports_but_stops_a_safety_check() -> Result<()> {
    let scene = Scene::new(Cluster::start(Options::default()).await?, crate::binary())?.with_prefix("");
    scene.volume("v", "n").await?;
    // The API server takes a later time than our library does.
    scene.pod("odd", "v", "n").await?.patch_status(json!({ "startTime": "9999-12-31T23:59:59Z" })).await?;
    for line in ["list", "status", "why node/n"] {
        assert_contains(&finish(kubectl(&scene.cluster, line)?).await?.ok().err, "it is left out");
    }
    let watch = scene.cluster.sandbox().spawn("list", &mut kubectl(&scene.cluster, "list --watch")?)?;
    watch.logged("Pod default/odd cannot be decoded").await?;
    watch.logged("attaching").await?;
    scene.pv("w").await?;
    finish(kubectl(&scene.cluster, "attach w --node n")?).await?.fails(FAILED, "Pod default/odd cannot be decoded");
    Ok(())
}

#[tokio::test]
async fn it_does_not_guess_at_what_is_hidden() -> Result<()> {
    let stage = Stage::new().await?;
    let user = stage.without("pods").await?;
    stage.run(&format!("list {user}")).await?.fails(REFUSED, "forbidden to list pods");
    stage.run(&format!("list --watch {user}")).await?.fails(REFUSED, "list pods");
    Ok(())
}

#[tokio::test]
async fn a_watch_says_when_it_is_stale_and_catches_up() -> Result<()> {
    let scene = Scene::new(Cluster::start(Options::default()).await?, crate::binary())?;
    scene.volume("before", "n").await?;
    let watch = scene.cluster.sandbox().spawn("list", &mut kubectl(&scene.cluster, "list --watch")?)?;
    watch.logged("before").await?;
    scene.cluster.stop_api_server();
    watch.logged("what is shown is stale").await?;
    scene.cluster.restart_api_server().await?;
    scene.volume("after", "n").await?;
    watch.logged("note: the API server answers again").await?;
    watch.logged("after").await.map(drop)
}

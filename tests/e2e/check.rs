//! `--check`, beside an attacher or in place of one.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Answer, Cluster, Code, Fault, Feature, Options, Rights, Scene, eventually, until};

use crate::{binary, drift, scene, support::*};

#[derive(Debug)]
struct Checked {
    code: Option<i32>,
    report: Value,
}

impl Checked {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{:#}", self.report);
        self
    }

    /// The objects of the finding with this reason, as one text.
    fn objects(&self, reason: &str) -> Option<String> {
        let finding = self.report["findings"].as_array()?.iter().find(|it| it["reason"] == reason)?;
        Some(finding["objects"].to_string())
    }

    #[track_caller]
    fn finds(&self, reason: &str, text: &str) {
        assert!(self.objects(reason).is_some_and(|it| it.contains(text)), "{reason} {text}: {:#}", self.report);
    }
}

async fn run(scene: &Scene, token: &str, flags: &[&str]) -> Result<(Option<i32>, String)> {
    let mut command = Command::new(binary());
    command.arg("--kubeconfig").arg(scene.cluster.kubeconfig(json!({ "token": token }))?);
    command.arg("--csi-address").arg(scene.driver.socket()).args(flags).env_clear();
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    Ok((output.status.code(), String::from_utf8(output.stdout)?))
}

async fn check_as(scene: &Scene, token: &str, flags: &[&str]) -> Result<Checked> {
    let (code, out) = run(scene, token, &[&["--check=json"], flags].concat()).await?;
    Ok(Checked { code, report: serde_json::from_str(&out)? })
}

async fn check(scene: &Scene, flags: &[&str]) -> Result<Checked> {
    check_as(scene, scene.cluster.token(Rights::All), flags).await
}

fn held(scene: &Scene) -> Value {
    json!({ "metadata": { "finalizers": [scene.finalizer()] } })
}

#[tokio::test]
async fn it_tells_the_pending_work_and_changes_nothing() -> Result<()> {
    let scene = Scene::new(Cluster::start(Options { audit: true, ..Options::default() }).await?, binary())?;
    scene.driver.set_capabilities(&drift::LISTING);
    scene.node("n").await?;
    let (lost_volume, released) = (scene.pv("v").await?, scene.pv_with("released", held(&scene)).await?);
    let lost = inherited(&scene, json!({ NODE_ID: "id-n" })).await?;
    let (coming_volume, coming) = (scene.pv("coming").await?, scene.attachment("coming", "n").await?);
    scene.pv("leaving").await?;
    let leaving = scene.attachment_with("leaving", "n", held(&scene)).await?;
    scene.driver.set_nodes("leaving", &["id-n"]);
    leaving.delete().await?;
    released.delete().await?;
    let objects = [&lost_volume, &released, &lost, &coming_volume, &coming, &leaving];
    let state = || futures::future::try_join_all(objects.map(|object| object.get()));
    let before = state().await?;

    let checked = check(&scene, &["--leader-election"]).await?.exits(0);
    checked.finds("WouldAttach", coming.name());
    checked.finds("WouldDetach", leaving.name());
    checked.finds("WouldRepair", lost.name());
    checked.finds("WouldRelease", released.name());
    checked.finds("MemoryRequest", "32Mi");

    let patches =
        async || Ok::<_, anyhow::Error>(scene.cluster.audit()?.iter().filter(|it| it.verb == "patch").count());
    until("the six dry runs are in the audit log", async || Ok(patches().await? == 6)).await?;
    for write in scene.cluster.audit()?.iter().filter(|entry| entry.is_write()) {
        assert!(write.uri.ends_with("?dryRun=All") && write.resource != "leases", "{write:?}");
    }
    assert_eq!(state().await?, before);
    assert!(scene.driver.publishes().is_empty() && scene.driver.unpublishes().is_empty());
    assert!(!scene.lease().exists().await?);
    Ok(())
}

#[tokio::test]
async fn beside_a_leader_it_shares_the_lease_or_blocks() -> Result<()> {
    let scene = scene().await?;
    let endpoint = format!("--http-endpoint=127.0.0.1:{}", testbed::free_port()?);
    let flags = ["--leader-election", &endpoint, "--prevent-multi-attach=false", "--vmodule=x=1"];
    let _live = scene.start(&flags)?;
    one_volume(&scene).await?.attached().await?;

    let checked = check(&scene, &flags).await?.exits(0);
    checked.finds("LeaseShared", scene.lease().name());
    checked.finds("FlagBlocksRollback", "--prevent-multi-attach");
    checked.finds("FlagDiffers", "--vmodule");
    checked.finds("DisksNotListed", "ListVolumes");

    let (code, text) = run(&scene, scene.cluster.token(Rights::Base), &["--check"]).await?;
    assert!(code == Some(3) && text.starts_with("✗ Do not swap yet"), "{text}");
    assert_contains(&text, scene.lease().name());

    let admin = format!("--kubeconfig={}", scene.cluster.admin_kubeconfig().display());
    let elsewhere = [&admin, "--leader-election", "--leader-election-namespace=kube-system"];
    check(&scene, &elsewhere).await?.exits(3).finds("OtherLease", "Lease default/");
    Ok(())
}

#[tokio::test]
async fn a_missing_right_or_forbidden_secret_blocks_and_no_value_shows() -> Result<()> {
    let scene = scene().await?;
    scene.secret("login", json!({ "password": "hunter22" })).await?;
    scene.pv_with("v", using_secret(&scene, "login")).await?;
    scene.pv_with("w", using_secret(&scene, "absent")).await?;

    let checked = check(&scene, &[]).await?.exits(0);
    checked.finds("SecretUnusable", &scene.name("absent"));
    assert!(!checked.report.to_string().contains("hunter22"));

    let base = scene.cluster.token(Rights::Base);
    let checked = check_as(&scene, base, &[]).await?.exits(3);
    checked.finds("SecretForbidden", &scene.name("login"));
    checked.finds("EventsForbidden", "create events");

    let checked = check(&scene, &["--leader-election", "--leader-election-namespace=kube-system"]).await?.exits(3);
    checked.finds("RightMissing", "create leases in namespace kube-system");
    assert_eq!(checked.objects("RightsGranted"), None);
    Ok(())
}

#[tokio::test]
async fn only_what_the_go_attacher_would_accept_blocks() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let without_volume = scene.attachment("absent", "n").await?;
    let without_node = scene.volume("stranded", "absent").await?;
    let checked = check(&scene, &[]).await?.exits(0);
    checked.finds("StuckWithEither", without_volume.name());
    checked.finds("StuckWithEither", without_node.name());

    let foreign = scene.volume_with("foreign", "n", json!({ "spec": { "csi": { "driver": "other.test" } } })).await?;
    scene.pv_with("v", json!({ "spec": { "csi": { "volumeHandle": "another-disk" } } })).await?;
    let replaced = inherited(&scene, json!({ NODE_ID: "id-n" })).await?;
    scene.node("m").await?;
    scene.volume("twice", "n").await?;
    scene.attachment("twice", "m").await?;
    let checked = check(&scene, &[]).await?.exits(3);
    checked.finds("AttachRefused", foreign.name());
    checked.finds("AttachRefused", &scene.name("twice"));
    checked.finds("WouldAttach", &scene.name("twice"));
    checked.finds("DetachRefused", replaced.name());
    Ok(())
}

#[tokio::test]
async fn disks_out_of_place_are_warnings() -> Result<()> {
    let scene = drift::scene().await?;
    scene.node("n").await?;
    scene.node("m").await?;
    for (volume, nodes) in [("leaked", &["id-n"][..]), ("twice", &["id-n", "id-m"]), ("far", &["id-far"])] {
        scene.pv(volume).await?;
        scene.driver.set_nodes(volume, nodes);
    }
    scene.driver.set_nodes("another-clusters", &["id-theirs"]);
    let checked = check(&scene, &["--max-entries=1"]).await?.exits(0);
    checked.finds("DiskWithoutAttachment", &scene.name("leaked"));
    checked.finds("DiskOnTwoNodes", &scene.name("twice"));
    checked.finds("DiskOnUnknownMachine", "id-far");
    assert!(!checked.report.to_string().contains("id-theirs"));

    scene.driver.on_list(always(Answer::fail(Code::Internal, "array offline")));
    let checked = check(&scene, &[]).await?.exits(0);
    checked.finds("DisksNotListed", "array offline");
    assert_eq!(checked.objects("DisksAgree"), None);
    Ok(())
}

/// Has the API server refuse each write to the scene's attachments after which `expression` is false.
async fn require(scene: &Scene, name: &str, expression: &str) -> Result<()> {
    let (version, metadata) = ("admissionregistration.k8s.io/v1", json!({ "name": scene.name(name) }));
    let resources = ["volumeattachments", "volumeattachments/status"];
    let rule = json!({ "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": resources });
    let expression = format!("object.spec.attacher != '{}' || {expression}", scene.driver.name());
    let policy = json!({
        "matchConstraints": { "resourceRules": [rule] },
        "validations": [{ "expression": expression, "message": name }],
    });
    let binding = json!({ "policyName": scene.name(name), "validationActions": ["Deny"] });
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        scene.api.create(json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec })).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_policy_against_the_record_warns_and_one_against_the_finalizer_or_status_blocks() -> Result<()> {
    let scene = scene().await?;
    one_volume(&scene).await?;
    check(&scene, &[]).await?.exits(0).finds("WritesAdmitted", "record");
    if !scene.cluster.has(Feature::ValidatingAdmissionPolicy) {
        return Ok(());
    }
    let no_record = format!("!has(object.metadata.annotations) || !('{RECORD}' in object.metadata.annotations)");
    for (name, expression, reason, code) in [
        ("no-record", no_record.as_str(), "RecordRefused", 0),
        ("no-status", "!object.status.attached", "WriteRefused", 3),
        ("no-finalizer", "!has(object.metadata.finalizers)", "WriteRefused", 3),
    ] {
        require(&scene, name, expression).await?;
        let names_policy = |checked: &Checked| checked.objects(reason).is_some_and(|it| it.contains(name));
        let found = async || Ok(Some(check(&scene, &[]).await?).filter(names_policy));
        eventually("the policy applies", found).await?.exits(code);
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_checked_does_not_pass() -> Result<()> {
    let scene = scene().await?;
    one_volume(&scene).await?;
    check_as(&scene, "no-such-token", &[]).await?.exits(1).finds("ClusterUnread", "401");

    let proxy = scene.proxy()?;
    proxy.on_request(each(is_status_write, Fault::Status(500)));
    let through_proxy = scene.attacher().through(&proxy).flags(["--check"]).start()?;
    assert_eq!(through_proxy.exited().await?.code(), Some(1));
    assert_contains(&through_proxy.log(), "Dry runs of the attacher's writes failed");

    scene.driver.stop();
    check(&scene, &[]).await?.exits(1).finds("DriverUnreachable", "cannot connect");
    Ok(())
}

//! One table of requests, against the simulated API server and against the real one.

use std::rc::Rc;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use serde_json::json;
use testbed::{Cluster, Scene};

use super::*;
use crate::{
    k8s::{
        ApiError, ApiServer, Client, Write,
        leases::{KubeLeases, Leases},
    },
    model::{Attachment, Change, Failure, Meta, Object, Orphan, OrphanNotes, Record, Text, VolumeChange},
    sim::api::Port,
};

#[derive(Clone, Copy, Debug)]
enum UserAction {
    Create,
    Keep,
    Delete,
    Force,
}

#[derive(Clone, Debug)]
enum Step {
    /// On both the attachment and the volume.
    User(UserAction),
    /// Later patches carry the versions that this reads.
    Read,
    Patch(Change),
    PatchVolume(VolumeChange),
}

fn table() -> Vec<Step> {
    use {
        Step::*,
        UserAction::*,
        VolumeChange::{AddFinalizer, SetOrphans},
    };
    let intent = |ids: &[&str]| {
        let record = Record {
            handle: "v".into(),
            published_as: None,
            secret: None,
            node_ids: ids.iter().map(|&id| id.into()).collect(),
        };
        Patch(Change::PublishIntent { node_id: "id".into(), record: Some(record) })
    };
    let failed = Patch(Change::Failed(Failure { operation: Operation::Attach, message: "no".into(), code: None }));
    let note = Orphan {
        node: "n".into(),
        node_id: "id".into(),
        time: jiff::Timestamp::UNIX_EPOCH,
        kind: OrphanKind::NeverAttached,
        handle: Some("v".into()),
    };
    let [notes, no_notes] =
        [vec![note], vec![]].map(|orphans| PatchVolume(SetOrphans(OrphanNotes { orphans, truncated: false })));
    let (attached, hold) = (Patch(Change::Attached(Default::default())), PatchVolume(AddFinalizer));
    let release = [Patch(Change::RemoveFinalizer), PatchVolume(VolumeChange::RemoveFinalizer)];
    let all = [&[intent(&["id"]), attached.clone(), hold.clone(), notes.clone()][..], &release].concat();
    [
        // Each patch on the version read, then on an outdated one, then where it changes nothing.
        &[User(Create), Read, intent(&["id"]), intent(&["id"]), hold.clone(), hold.clone(), notes.clone(), Read][..],
        &[
            intent(&["id"]),
            hold.clone(),
            failed.clone(),
            failed,
            notes,
            no_notes.clone(),
            Read,
            no_notes,
            intent(&[]),
            Read,
        ],
        &[intent(&["old", "id"]), Read, attached.clone(), Read, attached],
        // A deletion outdates them, and the last finalizer's removal ends it.
        &[User(Delete)],
        &release,
        &[Read],
        &release,
        &[Read],
        &all,
        // A successor of the same name is never written to.
        &[User(Create), Read, User(Force), User(Create)],
        &all,
        // Another's finalizer keeps the objects, which take no new one.
        &[Read, intent(&["id"]), hold.clone(), User(Keep), User(Delete), Read, Patch(Change::Detached), Read],
        &release,
        &[hold.clone(), Read, intent(&["id"]), hold, User(Force), Read],
    ]
    .concat()
}

fn describe<T: Object>(sent: &Meta, write: Result<Write<T>, ApiError>, rest: impl Fn(&T) -> String) -> String {
    let object = |it: &T| {
        let Meta { uid, version, deleting, finalizers, .. } = it.meta();
        format!(
            "same UID {}, same version {}, deleting {deleting}, {} finalizers, {}",
            *uid == sent.uid,
            *version == sent.version,
            finalizers.len(),
            rest(it)
        )
    };
    match write {
        Ok(Write::Done(written)) => format!("done: {}", object(&written)),
        Ok(Write::Outdated(current)) => format!("outdated: {:?}", current.as_ref().map(object)),
        Err(error) => format!("refused: {:?}", error.code()),
    }
}

async fn answers(
    api: &impl ApiServer,
    leases: &impl Leases,
    names: [Text; 3],
    act: impl AsyncFn(UserAction),
) -> Vec<String> {
    let (driver, [attachment, volume, lease]) = (crate::model::fixtures::driver(), names);
    let (mut answers, mut read) = (Vec::new(), [&attachment, &volume].map(|name| crate::model::fixtures::meta(name)));
    for step in table() {
        let version = api.latest_version(Resource::Attachments).await.unwrap();
        assert!(api.attachment(&attachment).await.unwrap().is_none_or(|it| it.meta.version <= version));
        let answer = match &step {
            Step::User(action) => format!("{:?}", act(*action).await),
            Step::Read => {
                let found = [
                    api.attachment(&attachment).await.unwrap().map(|it| it.meta),
                    api.volume(&volume).await.unwrap().map(|it| it.meta),
                ];
                read.iter_mut().zip(found.clone()).for_each(|(read, found)| *read = found.unwrap_or(read.clone()));
                format!("{:?}", found.map(|meta| meta.map(|meta| (meta.deleting, meta.finalizers.len()))))
            }
            Step::Patch(change) => {
                describe(&read[0], api.patch_attachment(&driver, &read[0], change).await, |it: &Attachment| {
                    format!("{:?}", (it.attached, &it.node_id, &it.record))
                })
            }
            Step::PatchVolume(change) => {
                describe(&read[1], api.patch_volume(&driver, &read[1], change).await, |it| format!("{:?}", it.notes))
            }
        };
        answers.push(format!("{step:?}: {answer}"));
    }
    // A create, a second one, an update of the version read, and another of the same.
    let (mut new, mut created) = (Lease::default(), None);
    new.metadata.name = Some(lease.to_string());
    for transitions in 0..4 {
        let base = created.clone().filter(|_| transitions >= 2).unwrap_or(new.clone());
        let written = leases
            .write(&Lease {
                spec: Some(LeaseSpec { lease_transitions: Some(transitions), ..LeaseSpec::default() }),
                ..base
            })
            .await;
        answers.push(format!("{:?} {:?}", written.is_ok(), leases.get().await.unwrap().unwrap().spec));
        created = created.or(written.ok());
    }
    answers
}

fn simulated() -> Vec<String> {
    let mut simulated = Vec::new();
    let config = config::parse(["sim"]).unwrap();
    simulate(1, crate::model::fixtures::driver(), config, false, async |sim| {
        let (port, name) = (Port { world: sim.0.clone(), process: Rc::default() }, sim.attachment("v", "n").meta.name);
        let keep =
            |meta: &mut Meta| meta.finalizers = meta.finalizers.iter().cloned().chain(["other".into()]).collect();
        let act = async |action| {
            sim.write(Actor::User, |store| match action {
                UserAction::Create => {}
                UserAction::Keep => {
                    _ = (
                        store.attachments.update(&name, |it| keep(&mut it.meta)),
                        store.volumes.update("v", |it| keep(&mut it.meta)),
                    )
                }
                UserAction::Delete => _ = (store.attachments.delete(&name), store.volumes.delete("v")),
                UserAction::Force => _ = (store.attachments.remove(&name), store.volumes.remove("v")),
            });
            matches!(action, UserAction::Create).then(|| sim.attach("v", "n"));
        };
        simulated = answers(&port, &port, [name.clone(), "v".into(), "lease".into()], act).await;
    });
    simulated
}

#[tokio::test]
async fn the_simulated_api_server_answers_as_the_real_one_does() -> Result<()> {
    let scene = Scene::new(Cluster::shared().await?, "")?;
    let objects =
        [scene.attachment_of("v", "n"), scene.api.object(format!("/api/v1/persistentvolumes/{}", scene.name("v")))];
    let act = async |action| -> Result<()> {
        for object in &objects {
            match action {
                UserAction::Create => return scene.volume("v", "n").await.map(drop),
                UserAction::Keep => {
                    let finalizers = [object.finalizers().await?, vec!["example.com/other".into()]].concat();
                    object.patch(json!({"metadata": {"finalizers": finalizers}})).await?;
                }
                UserAction::Delete => object.delete().await?,
                UserAction::Force => object.force_delete().await?,
            }
        }
        Ok(())
    };
    let (client, lease) = (scene.cluster.client()?, scene.name("lease"));
    let (api, leases) = (Client::new(client.clone(), None), KubeLeases::new(client, "default", &lease));
    let names = [objects[0].name(), objects[1].name(), &lease].map(Text::from);
    let real = answers(&api, &leases, names, async |action| act(action).await.unwrap()).await;
    let simulated = std::thread::spawn(simulated).join().unwrap();
    assert_eq!(simulated.len(), real.len());
    simulated
        .iter()
        .zip(&real)
        .enumerate()
        .for_each(|(at, (simulated, real))| assert_eq!(simulated, real, "step {at}"));
    Ok(())
}

//! What users feel: pods leave a drained node for its replacement, and the real controller manager moves their volumes.
//!
//! The controller manager keeps its default rate limit. No kubelet lists the volumes as in use, which is what the
//! controller manager sees of a kubelet that unmounts at once.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Answer, Attacher, Options};
use tokio::time::sleep;

use crate::fleet::{Fleet, each, published};
use crate::report::{Column, Figure};
use crate::volume::{Node, Volume};
use crate::watching::awaiting;
use crate::{Bench, SECOND, TUNED, UNLIMITED};

pub async fn run(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options { controller_manager: true, ..Options::default() }).await?;
    let count = bench.options.pods;
    let mut pods = Pods::create(bench, &fleet, count).await?;
    fleet.scene.driver.on_publish(|request| published(&request.volume_id).delayed(SECOND));
    fleet.scene.driver.on_unpublish(|_| Answer::ok().delayed(SECOND));
    for trial in bench.trials() {
        let mut drain = async |flags: &[&str]| pods.drain(&fleet.attacher(&trial).flags(flags).start()?).await;
        let by_default = drain(&[]).await?;
        bench.add(trial.column, Figure::Drain(count), by_default);
        // Ours has no rate limit to lift.
        let unlimited = if trial.column == Column::Ours { by_default } else { drain(&UNLIMITED).await? };
        bench.add(trial.column, Figure::DrainUnlimited(count), unlimited);
    }
    Ok(())
}

/// One pod for each volume. Pods and claims are named like their volumes.
struct Pods<'a> {
    fleet: &'a Fleet,
    volumes: Vec<Volume>,
    /// The node that they are on, and the empty one.
    nodes: [Node; 2],
}

impl<'a> Pods<'a> {
    async fn create(bench: &Bench, fleet: &'a Fleet, count: usize) -> Result<Self> {
        let pods = Self { fleet, volumes: fleet.volumes("pod", count), nodes: [fleet.node(0), fleet.node(1)] };
        for node in &pods.nodes {
            let annotations = json!({ "volumes.kubernetes.io/controller-managed-attach-detach": "true" });
            let metadata = json!({ "name": node.name, "annotations": annotations });
            fleet.scene.api.create(json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata })).await?;
        }
        let unbound = |fields: &mut Value| {
            fields["spec"]["claimRef"].take();
            fields["spec"]["storageClassName"].take();
        };
        each(&pods.volumes, async |volume| {
            fleet.provision_with(volume, unbound).await?;
            fleet.scene.claim(&volume.name()).await?.wait("is bound", |it| it["status"]["phase"] == "Bound").await?;
            fleet.scene.pod(&volume.name(), &volume.name(), &pods.nodes[0].name).await
        })
        .await?;
        let attacher = fleet.scene.attacher().binary(&bench.options.ours).quiet().flags(TUNED).start()?;
        awaiting(&attacher, pods.have_their_volumes()).await?;
        Ok(pods)
    }

    /// The seconds from the first eviction until each pod could mount its volume on the other node.
    async fn drain(&mut self, attacher: &Attacher) -> Result<f64> {
        // The attacher starts, and its rate limit and the controller manager's recover their bursts.
        sleep(3 * SECOND).await;
        self.nodes.reverse();
        let (scene, start) = (&self.fleet.scene, Instant::now());
        each(self.volumes.iter().map(Volume::name), async |name| {
            scene.api.object(format!("/api/v1/namespaces/default/pods/{name}")).delete().await?;
            scene.pod(&name, &name, &self.nodes[0].name).await
        })
        .await?;
        awaiting(attacher, self.have_their_volumes()).await?;
        Ok(start.elapsed().as_secs_f64())
    }

    /// A kubelet mounts a volume once the status of its Node lists it.
    async fn have_their_volumes(&self) -> Result<()> {
        let scene = &self.fleet.scene;
        let node = scene.api.object(format!("/api/v1/nodes/{}", self.nodes[0].name));
        let listed_as = |volume: &Volume| format!("kubernetes.io/csi/{}^{}", scene.driver.name(), volume.handle());
        loop {
            let status = node.status().await?;
            let entries = status["volumesAttached"].as_array().into_iter().flatten();
            let listed: BTreeSet<_> = entries.filter_map(|entry| entry["name"].as_str()).collect();
            if self.volumes.iter().all(|volume| listed.contains(listed_as(volume).as_str())) {
                return Ok(());
            }
            sleep(SECOND / 10).await;
        }
    }
}

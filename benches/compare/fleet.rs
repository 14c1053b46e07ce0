//! One driver with its nodes and volumes, in a control plane that it may share.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use testbed::{Answer, Attacher, Census, Cluster, Launch, Mirror, Object, Options, Scene};

use crate::report::Column;
use crate::volume::{Node, Volume, device};
use crate::watching::{awaiting, patiently};
use crate::{Trial, UNLIMITED};

const NODES: usize = 50;
const REQUESTS_IN_FLIGHT: usize = 16;

pub struct Fleet {
    pub scene: Scene,
    /// One for the whole cluster.
    attachments: Rc<Mirror>,
    nodes: Cell<usize>,
}

pub async fn each<I: IntoIterator, T>(items: I, work: impl AsyncFn(I::Item) -> Result<T>) -> Result<()> {
    stream::iter(items).map(|item| work(item)).buffer_unordered(REQUESTS_IN_FLIGHT).map_ok(drop).try_collect().await
}

/// The driver's answer to a publish that succeeds.
pub fn published(handle: &str) -> Answer {
    let (key, path) = device(handle);
    Answer::ok().with_context(&[(key, &path)])
}

impl Fleet {
    pub async fn start(options: Options) -> Result<Self> {
        let cluster = Cluster::start(options).await?;
        let attachments = Mirror::of_written_attachments(&cluster).await?;
        Self::new(cluster, Rc::new(attachments)).await
    }

    /// Another driver, with nodes of its own, in the same cluster.
    pub async fn neighbour(&self) -> Result<Self> {
        Self::new(self.scene.cluster.clone(), self.attachments.clone()).await
    }

    async fn new(cluster: Arc<Cluster>, attachments: Rc<Mirror>) -> Result<Self> {
        // Each launch names its binary.
        let fleet = Self { scene: Scene::new(cluster, "")?.with_prefix(""), attachments, nodes: Cell::new(0) };
        fleet.scene.driver.on_publish(|request| published(&request.volume_id));
        fleet.add_nodes(NODES).await?;
        Ok(fleet)
    }

    /// Creates CSINodes until there are `count`.
    pub async fn add_nodes(&self, count: usize) -> Result<()> {
        let missing = self.nodes.replace(count.max(self.nodes.get()))..count;
        each(missing.map(|number| self.node(number)), async |it| self.scene.node_with_id(&it.name, &it.id()).await)
            .await
    }

    pub fn attacher(&self, trial: &Trial) -> Launch<'_> {
        let launch = self.scene.attacher().binary(&trial.binary).quiet();
        if trial.column == Column::PeerUnlimited { launch.flags(UNLIMITED) } else { launch }
    }

    pub fn node(&self, number: usize) -> Node {
        Node::new(self.scene.driver.name(), number)
    }

    /// Names a volume on the node with this number. Nothing is created.
    pub fn volume(&self, label: &str, node: usize) -> Volume {
        Volume::new(self.scene.driver.name(), label, self.node(node))
    }

    /// Names volumes that are spread evenly over the nodes.
    pub fn volumes(&self, label: &str, count: usize) -> Vec<Volume> {
        (0..count).map(|number| self.volume(&format!("{label}{number}"), number % NODES)).collect()
    }

    /// Names a volume that lists reach halfway through. An attacher may act on the part of a list that it has.
    pub fn volume_amid_others(&self, label: &str) -> Result<Volume> {
        let mut candidates = (0..u16::MAX).map(|number| self.volume(&format!("{label}{number}"), 0));
        let is_amid = |volume: &Volume| volume.uuid.starts_with('8') && volume.attachment.starts_with("csi-8");
        candidates.find(is_amid).context("no name sorts into the middle")
    }

    pub fn pv(&self, volume: &Volume) -> Object {
        self.scene.pv_of(&volume.name())
    }

    pub fn attachment(&self, volume: &Volume) -> Object {
        self.scene.api.object(format!("/apis/storage.k8s.io/v1/volumeattachments/{}", volume.attachment))
    }

    /// Creates the PersistentVolume.
    pub async fn provision(&self, volume: &Volume) -> Result<Object> {
        self.provision_with(volume, |_| {}).await
    }

    pub async fn provision_with(&self, volume: &Volume, edit: impl FnOnce(&mut Value)) -> Result<Object> {
        let mut fields = volume.fields(self.scene.driver.name());
        edit(&mut fields);
        self.scene.pv_with(&volume.name(), fields).await
    }

    /// Creates the attachment.
    pub async fn ask(&self, volume: &Volume) -> Result<Object> {
        let name = json!({ "metadata": { "name": volume.attachment } });
        self.scene.attachment_with(&volume.name(), &volume.node.name, name).await
    }

    /// Creates both.
    pub async fn request(&self, volume: &Volume) -> Result<Object> {
        self.provision(volume).await?;
        self.ask(volume).await
    }

    /// Creates both, and waits for the attach.
    pub async fn attach(&self, attacher: &Attacher, volumes: &[Volume]) -> Result<()> {
        each(volumes, async |volume| self.request(volume).await).await?;
        self.attached(attacher, volumes).await
    }

    /// Removes a volume and its attachment. No attacher may be running.
    pub async fn discard(&self, volume: &Volume) -> Result<()> {
        self.attachment(volume).force_delete().await?;
        self.pv(volume).force_delete().await?;
        patiently(self.until_all([volume], |census, name| !census.has(name))).await
    }

    pub async fn attached(&self, attacher: &Attacher, volumes: impl IntoIterator<Item = &Volume>) -> Result<()> {
        awaiting(attacher, self.until_all(volumes, Census::is_attached)).await
    }

    /// Waits, with no limit, until `holds` has been true of each volume's attachment.
    pub async fn until_all(
        &self,
        volumes: impl IntoIterator<Item = &Volume>,
        holds: impl Fn(&Census, &str) -> bool,
    ) -> Result<()> {
        for volume in volumes {
            self.attachments.until(|census| holds(census, &volume.attachment)).await?;
        }
        Ok(())
    }

    /// The API server's own count of the changes asked for to volumes and attachments, by anyone.
    pub async fn writes(&self) -> Result<f64> {
        let (_, metrics) = self.scene.api.send(Method::GET, "/metrics", None).await?;
        let has =
            |line: &str, label, values: [&str; 2]| values.iter().any(|it| line.contains(&format!("{label}=\"{it}\"")));
        let requests = str::from_utf8(&metrics)?.lines().filter(|line| line.starts_with("apiserver_request_total{"));
        requests
            .filter(|line| has(line, "verb", ["PATCH", "PUT"]))
            .filter(|line| has(line, "resource", ["persistentvolumes", "volumeattachments"]))
            .map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?))
            .sum()
    }
}

//! Following a large or busy collection by a watch, where polling would load the API server.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use kube::api::WatchEvent;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Cluster;

/// Which objects of one collection exist, and which are attached. It outlasts a restart of the API server.
pub struct Mirror {
    census: watch::Receiver<Census>,
    _task: JoinSet<()>,
}

#[derive(Default)]
pub struct Census {
    attached_by_name: HashMap<String, bool>,
    attached: usize,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Item {
    metadata: Metadata,
    status: Status,
    /// Only in a list.
    items: Vec<Item>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    attached: bool,
}

impl Mirror {
    pub async fn of_attachments(cluster: &Cluster) -> Result<Self> {
        Self::start(cluster, "/apis/storage.k8s.io/v1/volumeattachments").await
    }

    pub async fn of_volumes(cluster: &Cluster) -> Result<Self> {
        Self::start(cluster, "/api/v1/persistentvolumes").await
    }

    async fn start(cluster: &Cluster, path: &'static str) -> Result<Self> {
        let client = cluster.client()?;
        let (sender, mut census) = watch::channel(Census::default());
        let mut task = JoinSet::new();
        task.spawn(async move {
            loop {
                let _ = follow(&client, path, &sender).await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        census.changed().await?;
        Ok(Self { census, _task: task })
    }

    /// Waits, with no limit, until `condition` holds.
    pub async fn until(&self, condition: impl FnMut(&Census) -> bool) -> Result<()> {
        Ok(self.census.clone().wait_for(condition).await.map(drop)?)
    }

    pub fn now<T>(&self, look: impl FnOnce(&Census) -> T) -> T {
        look(&self.census.borrow())
    }
}

async fn follow(client: &kube::Client, path: &str, census: &watch::Sender<Census>) -> Result<()> {
    let list: Item = client.request(http::Request::get(path).body(Vec::new())?).await?;
    let mut listed = Census::default();
    list.items.into_iter().for_each(|item| listed.insert(item));
    census.send_replace(listed);

    let uri = format!("{path}?watch=true&resourceVersion={}", list.metadata.resource_version);
    let mut events = pin!(client.request_events::<Item>(http::Request::get(uri).body(Vec::new())?).await?);
    while let Some(event) = events.next().await {
        match event? {
            WatchEvent::Added(item) | WatchEvent::Modified(item) => census.send_modify(|census| census.insert(item)),
            WatchEvent::Deleted(item) => census.send_modify(|census| census.remove(&item.metadata.name)),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(status) => bail!(status),
        }
    }
    Ok(())
}

impl Census {
    pub fn count(&self) -> usize {
        self.attached_by_name.len()
    }

    pub fn count_attached(&self) -> usize {
        self.attached
    }

    pub fn has(&self, name: &str) -> bool {
        self.attached_by_name.contains_key(name)
    }

    pub fn is_attached(&self, name: &str) -> bool {
        self.attached_by_name.get(name) == Some(&true)
    }

    fn insert(&mut self, item: Item) {
        self.remove(&item.metadata.name);
        self.attached += usize::from(item.status.attached);
        self.attached_by_name.insert(item.metadata.name, item.status.attached);
    }

    fn remove(&mut self, name: &str) {
        self.attached -= usize::from(self.attached_by_name.remove(name) == Some(true));
    }
}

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

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
/// The queries of the list that comes before the watch.
const EVERYTHING: &str = "";
const NOTHING: &str = "?fieldSelector=metadata.name%3Dnothing";

/// Which attachments exist, and which are attached. It outlasts a restart of the API server.
pub struct Mirror {
    census: watch::Receiver<Census>,
    _task: JoinSet<()>,
}

#[derive(Default)]
pub struct Census {
    attached_by_name: HashMap<String, bool>,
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
        Self::start(cluster, EVERYTHING).await
    }

    /// Knows only the attachments that were written since its watch last failed. That spares a large cluster the list.
    pub async fn of_written_attachments(cluster: &Cluster) -> Result<Self> {
        Self::start(cluster, NOTHING).await
    }

    async fn start(cluster: &Cluster, listed: &'static str) -> Result<Self> {
        let client = cluster.client()?;
        let (sender, mut census) = watch::channel(Census::default());
        let mut task = JoinSet::new();
        task.spawn(async move {
            loop {
                let _ = follow(&client, listed, &sender).await;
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

async fn follow(client: &kube::Client, listed: &str, census: &watch::Sender<Census>) -> Result<()> {
    let list: Item = client.request(http::Request::get(format!("{ATTACHMENTS}{listed}")).body(Vec::new())?).await?;
    let mut listed = Census::default();
    list.items.into_iter().for_each(|item| listed.insert(item));
    census.send_replace(listed);

    // The API server ends the watch of a client that falls behind in a burst.
    let mut version = list.metadata.resource_version;
    loop {
        let uri = format!("{ATTACHMENTS}?watch=true&resourceVersion={version}");
        let mut events = pin!(client.request_events::<Item>(http::Request::get(uri).body(Vec::new())?).await?);
        while let Some(event) = events.next().await {
            let (item, exists) = match event? {
                WatchEvent::Added(item) | WatchEvent::Modified(item) => (item, true),
                WatchEvent::Deleted(item) => (item, false),
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(status) => bail!(status),
            };
            version.clone_from(&item.metadata.resource_version);
            census.send_modify(|census| if exists { census.insert(item) } else { census.remove(&item.metadata.name) });
        }
    }
}

impl Census {
    pub fn count(&self) -> usize {
        self.attached_by_name.len()
    }

    pub fn has(&self, name: &str) -> bool {
        self.attached_by_name.contains_key(name)
    }

    pub fn is_attached(&self, name: &str) -> bool {
        self.attached_by_name.get(name) == Some(&true)
    }

    fn insert(&mut self, item: Item) {
        self.attached_by_name.insert(item.metadata.name, item.status.attached);
    }

    fn remove(&mut self, name: &str) {
        self.attached_by_name.remove(name);
    }
}

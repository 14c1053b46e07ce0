use std::time::Instant;

use futures::{
    StreamExt,
    stream::{self, LocalBoxStream},
};
use kube::runtime::watcher;

use crate::{
    engine::Engine,
    k8s::{ApiServer, Client, Freshness, Watch, WatchEvent},
    model::{Attachment, Driver, Event, Node, Object, Volume},
};

/// The three watches. They run in the engine's task, so an event has been applied before the next request is sent.
pub struct Watches {
    attachments: LocalBoxStream<'static, Event<Attachment>>,
    volumes: LocalBoxStream<'static, Event<Volume>>,
    nodes: LocalBoxStream<'static, Event<Node>>,
}

impl Watches {
    pub fn new(api: &Client, driver: &Driver) -> Self {
        let volumes = match driver.can.publish {
            true => adapt(api.watch_volumes(Freshness::Cached), Freshness::Cached),
            false => stream::pending().boxed_local(),
        };
        Self { attachments: attachments(api, Freshness::Cached), volumes, nodes: nodes(api, driver, Freshness::Cached) }
    }

    pub fn relist_attachments(&mut self, api: &Client) {
        self.attachments = attachments(api, Freshness::Consistent);
    }

    /// Gives `engine` a consistent list of the CSINodes. If this is cancelled, [`Self::feed`] completes the list.
    pub async fn relist_nodes(&mut self, api: &Client, engine: &mut Engine) {
        self.nodes = nodes(api, engine.driver(), Freshness::Consistent);
        let mut listed = !engine.driver().can.publish;
        while !listed && let Some(event) = self.nodes.next().await {
            listed = matches!(event, Event::ListEnded { .. });
            engine.node_event(event, Instant::now());
        }
    }

    /// Gives `engine` the next event. Cancelling this loses none.
    pub async fn feed(&mut self, engine: &mut Engine) {
        tokio::select! {
            Some(event) = self.attachments.next() => engine.attachment_event(event, Instant::now()),
            Some(event) = self.volumes.next() => engine.volume_event(event, Instant::now()),
            Some(event) = self.nodes.next() => engine.node_event(event, Instant::now()),
        }
    }
}

fn attachments(api: &Client, first: Freshness) -> LocalBoxStream<'static, Event<Attachment>> {
    adapt(api.watch_attachments(first), first)
}

fn nodes(api: &Client, driver: &Driver, first: Freshness) -> LocalBoxStream<'static, Event<Node>> {
    if driver.can.publish { adapt(api.watch_nodes(driver, first), first) } else { stream::pending().boxed_local() }
}

/// The newest listed object stands in for the list's version, which the watcher does not tell.
fn adapt<T: Object + 'static>(watch: Watch<T>, first: Freshness) -> LocalBoxStream<'static, Event<T>> {
    let (mut lists, mut version) = (0, 0);
    let adapt = move |event: WatchEvent<T>| match event {
        WatchEvent::Changed(watcher::Event::Init) => {
            (lists, version) = (lists + 1, 0);
            Some(Event::ListBegun)
        }
        WatchEvent::Changed(watcher::Event::InitApply(object)) => {
            version = object.meta().version.max(version);
            Some(Event::Listed(object))
        }
        WatchEvent::Changed(watcher::Event::InitDone) => {
            Some(Event::ListEnded { version, consistent: lists > 1 || first == Freshness::Consistent })
        }
        WatchEvent::Changed(watcher::Event::Apply(object)) => Some(Event::Changed(object)),
        WatchEvent::Changed(watcher::Event::Delete(object)) => Some(Event::Deleted(object)),
        WatchEvent::Succeeded => None,
        WatchEvent::Failed(error) => {
            tracing::warn!(%error, "Cannot follow the cluster; trying again");
            None
        }
    };
    watch.map(adapt).filter_map(std::future::ready).boxed_local()
}

use std::time::Instant;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use crate::{
    engine::Engine,
    k8s::{Api, Start, convert, watch},
    model::{Attachment, Driver, Event, Node, Volume},
};

/// The three watches. They run in the engine's task, so an event has been applied before the next request is sent.
pub struct Watches {
    attachments: BoxStream<'static, Event<Attachment>>,
    volumes: BoxStream<'static, Event<Volume>>,
    nodes: BoxStream<'static, Event<Node>>,
}

impl Watches {
    pub fn new(api: &Api, driver: &Driver) -> Self {
        let volumes = match driver.can.publish {
            true => watch(api.clone(), Start::Cached).map(|event| event.map(convert::volume)).boxed(),
            false => stream::pending().boxed(),
        };
        Self { attachments: attachments(api, Start::Cached), volumes, nodes: nodes(api, driver, Start::Cached) }
    }

    pub fn relist_attachments(&mut self, api: &Api) {
        self.attachments = attachments(api, Start::Consistent);
    }

    /// Gives `engine` a consistent list of the CSINodes. If this is cancelled, [`Self::feed`] completes the list.
    pub async fn relist_nodes(&mut self, api: &Api, engine: &mut Engine) {
        self.nodes = nodes(api, engine.driver(), Start::Consistent);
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

fn attachments(api: &Api, start: Start) -> BoxStream<'static, Event<Attachment>> {
    watch(api.clone(), start).map(|event| event.map(convert::attachment)).boxed()
}

fn nodes(api: &Api, driver: &Driver, start: Start) -> BoxStream<'static, Event<Node>> {
    if !driver.can.publish {
        return stream::pending().boxed();
    }
    let driver = driver.name.clone();
    watch(api.clone(), start).map(move |event| event.map(|node| convert::node(node, &driver))).boxed()
}

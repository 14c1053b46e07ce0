//! A model of the Go attacher v4.12, behind the same two ports and with no rate limit. It shares no code with ours
//! but the objects.
//!
//! Its caches follow only the watches, and every change of an attachment but one of its errors queues it. So its own
//! first write earns a failed attach a second try at once, and a successful one may be repeated on an old cache.

mod election;
mod queue;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    future::pending,
};

use futures::{StreamExt, future::join, join};
use kube::runtime::watcher::Event;
use tokio::{sync::Semaphore, time::sleep};

use self::queue::Queue;
use super::{api::Port, backend::disk_of, driver::Socket};
use crate::{
    csi::Connection,
    k8s::{ApiServer, Freshness, Watch, WatchEvent, Write},
    model::{
        Attachment, Change, Failure, Node, Object, Operation, PublishContext, Secrets, Source, Spec, Text, Volume,
        VolumeChange,
    },
};

/// Returns when it would exit.
pub async fn run(socket: &Socket) {
    let (attachments, volumes, nodes, forced, attachment_queue, volume_queue) = Default::default();
    let go = Go { socket, api: &socket.port, attachments, volumes, nodes, forced, attachment_queue, volume_queue };
    socket.lost.run_until_cancelled(election::lead(socket, go.work())).await;
}

type Informer<T> = RefCell<BTreeMap<Text, T>>;

struct Go<'a> {
    socket: &'a Socket,
    api: &'a Port,
    attachments: Informer<Attachment>,
    volumes: Informer<Volume>,
    nodes: Informer<Node>,
    /// The attachments whose status a listing contradicts.
    forced: RefCell<BTreeSet<Text>>,
    attachment_queue: Queue,
    volume_queue: Queue,
}

impl Go<'_> {
    async fn work(&self) {
        let (api, world, listed) = (self.api, &self.api.world, Semaphore::new(0));
        world.reach("the Go attacher leads");
        let attachments = inform(api.watch_attachments(Freshness::Cached), &self.attachments, &listed, |old, new| {
            self.attachment_changed(old, new)
        });
        let volumes = inform(api.watch_volumes(Freshness::Cached), &self.volumes, &listed, |_, new| {
            new.filter(|it| it.meta.deleting).inspect(|volume| self.volume_queue.add(&volume.meta.name));
        });
        let nodes = inform(api.watch_nodes(&world.driver, Freshness::Cached), &self.nodes, &listed, |_, _| {});
        let workers = async {
            listed.acquire_many(3).await.unwrap().forget();
            let attachments = self.attachment_queue.run(&world.config, async |name| self.sync_attachment(name).await);
            let volumes = self.volume_queue.run(&world.config, async |name| self.sync_volume(name).await);
            join(join(attachments, volumes), join(self.resync(), self.compare_listings())).await
        };
        join!(attachments, volumes, nodes, workers);
    }

    fn attachment_changed(&self, old: Option<&Attachment>, new: Option<&Attachment>) {
        let without_errors = |it: &Attachment| {
            let mut rest = Attachment { has_attach_error: false, ..it.clone() };
            rest.meta.version = 0;
            rest
        };
        match new {
            Some(new) if old.map(without_errors) != Some(without_errors(new)) => {
                self.attachment_queue.add(&new.meta.name)
            }
            Some(_) => {}
            None => _ = old.and_then(Attachment::volume_name).inspect(|name| self.volume_queue.add(name)),
        }
    }

    async fn resync(&self) {
        while let Some(period) = self.api.world.config.resync {
            sleep(period).await;
            self.attachments.borrow().keys().for_each(|name| self.attachment_queue.add(name));
        }
    }

    async fn compare_listings(&self) {
        let world = &self.api.world;
        let Some(period) = world.config.reconcile_sync.filter(|_| world.driver.can.list_published_nodes) else {
            return pending().await;
        };
        loop {
            let (attachments, mut listed) = (self.attachments.borrow().clone(), BTreeSet::new());
            let see = |handle: &str, ids: &[String]| listed.extend(ids.iter().map(|id| (disk_of(handle), id.into())));
            self.socket.list_page(0, String::new(), see).await.unwrap();
            for (name, attachment) in attachments.iter().filter(|(_, it)| it.attacher == world.driver.name) {
                let node_id = self.node_id(attachment).or(attachment.node_id.clone());
                let Some((spec, node_id)) = self.spec(attachment).zip(node_id) else { continue };
                if attachment.attached != listed.contains(&(disk_of(&spec.handle), node_id)) {
                    self.forced.borrow_mut().insert(name.clone());
                    self.attachment_queue.add(name);
                }
            }
            sleep(period).await;
        }
    }

    async fn sync_attachment(&self, name: &Text) -> Option<()> {
        let driver = &self.api.world.driver;
        let cached = self.attachments.borrow().get(name).filter(|it| it.attacher == driver.name).cloned();
        let Some(mut attachment) = cached else { return Some(()) };
        let (operation, is_forced) = (attachment.operation(), self.forced.borrow_mut().remove(name));
        let (result, success) = match operation {
            Operation::Attach if is_forced || !attachment.attached => {
                (self.attach(&mut attachment).await, Change::Attached(PublishContext::default()))
            }
            Operation::Detach if is_forced || attachment.meta.is_held_by(driver) => {
                (self.detach(&attachment).await, Change::RemoveFinalizer)
            }
            _ => return Some(()),
        };
        if result.is_none() {
            let failure = Failure { operation, message: "it failed".into(), code: None };
            self.patch(&mut attachment, Change::Failed(failure)).await;
            return None;
        }
        self.patch(&mut attachment, success).await?;
        if operation == Operation::Detach {
            self.patch(&mut attachment, Change::Detached).await;
        }
        Some(())
    }

    async fn attach(&self, attachment: &mut Attachment) -> Option<()> {
        let driver = &self.api.world.driver;
        if let Some(name) = attachment.volume_name() {
            let volume = self.volumes.borrow().get(name).filter(|it| !it.meta.deleting)?.meta.clone();
            if !volume.is_held_by(driver) {
                self.api.patch_volume(driver, &volume, &VolumeChange::AddFinalizer).await.ok()?.current()?;
            }
        }
        let spec = self.spec(attachment)?;
        let secrets = self.secrets(&spec).await?;
        let node_id = self.node_id(attachment)?;
        if !attachment.meta.is_held_by(driver) || attachment.node_id.as_ref() != Some(&node_id) {
            self.patch(attachment, Change::PublishIntent { node_id: node_id.clone(), record: None }).await?;
        }
        self.socket.call(Operation::Attach, &spec.handle, &node_id, &secrets).await.ok()
    }

    async fn detach(&self, attachment: &Attachment) -> Option<()> {
        let spec = self.spec(attachment)?;
        let secrets = self.secrets(&spec).await?;
        let node_id = self.node_id(attachment).or(attachment.node_id.clone())?;
        self.socket.call(Operation::Detach, &spec.handle, &node_id, &secrets).await.ok()
    }

    async fn sync_volume(&self, name: &Text) -> Option<()> {
        let driver = &self.api.world.driver;
        let Some(volume) = self.volumes.borrow().get(name).map(|it| it.meta.clone()) else { return Some(()) };
        let is_named = self.attachments.borrow().values().any(|it| it.volume_name() == Some(name));
        if volume.deleting && volume.is_held_by(driver) && !is_named {
            self.api.patch_volume(driver, &volume, &VolumeChange::RemoveFinalizer).await.ok()?;
        }
        Some(())
    }

    /// Its patches name no version, so one that the port finds outdated is sent again.
    async fn patch(&self, attachment: &mut Attachment, change: Change) -> Option<()> {
        loop {
            match self.api.patch_attachment(&self.api.world.driver, &attachment.meta, &change).await.ok()? {
                Write::Done(written) => {
                    *attachment = written;
                    return Some(());
                }
                Write::Outdated(current) => *attachment = current.filter(|it| it.meta.uid == attachment.meta.uid)?,
            }
        }
    }

    fn spec(&self, attachment: &Attachment) -> Option<Spec> {
        match &attachment.source {
            Source::Inline(spec) => Some(spec.clone()),
            _ => self.volumes.borrow().get(attachment.volume_name()?)?.spec.clone().ok(),
        }
    }

    fn node_id(&self, attachment: &Attachment) -> Option<Text> {
        self.nodes.borrow().get(&attachment.node)?.id.clone()
    }

    async fn secrets(&self, spec: &Spec) -> Option<Secrets> {
        let Some(secret) = &spec.profile.publish_secret else { return Some(Secrets::default()) };
        self.api.secret(secret).await.ok()?.ok()
    }
}

/// Keeps `cache` by `watch`, tells `changed` what each object was and is, and adds a permit after the first list.
async fn inform<T: Object + Clone>(
    mut watch: Watch<T>,
    cache: &Informer<T>,
    listed: &Semaphore,
    changed: impl Fn(Option<&T>, Option<&T>),
) {
    let set = |name: &Text, new: Option<T>| {
        let old = match &new {
            Some(new) => cache.borrow_mut().insert(name.clone(), new.clone()),
            None => cache.borrow_mut().remove(name),
        };
        changed(old.as_ref(), new.as_ref());
    };
    let (mut list, mut permits) = (BTreeMap::new(), 1);
    while let Some(event) = watch.next().await {
        let WatchEvent::Changed(event) = event else { continue };
        match event {
            Event::Init => list.clear(),
            Event::InitApply(object) => _ = list.insert(object.meta().name.clone(), object),
            Event::InitDone => {
                let names: BTreeSet<_> = cache.borrow().keys().chain(list.keys()).cloned().collect();
                names.iter().for_each(|name| set(name, list.remove(name)));
                listed.add_permits(std::mem::take(&mut permits));
            }
            Event::Apply(object) => set(&object.meta().name.clone(), Some(object)),
            Event::Delete(object) => set(&object.meta().name, None),
        }
    }
}

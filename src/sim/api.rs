//! The port to the API server, over a network that may do anything to a request.

use std::{cell::Cell, collections::VecDeque, rc::Rc, time::Duration};

use futures::{Stream, StreamExt, stream};
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use kube::runtime::watcher::Event;
use tokio::{
    sync::oneshot,
    task::spawn_local,
    time::{sleep, timeout},
};

use super::{
    process::{Process, WatchFault},
    store::{Store, Stored},
    world::{Actor, Fault, SECRET, World},
};
use crate::{
    k8s::{
        ApiError, ApiServer, Freshness, Resource, Warning, Watch, WatchEvent, Write,
        leases::{LeaseError, Leases},
    },
    model::{Attachment, Change, Driver, Meta, Node, SecretRef, Secrets, Sensitive, Volume, VolumeChange},
};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Port {
    pub world: Rc<World>,
    pub process: Rc<Process>,
}

pub fn latency() -> Duration {
    Duration::from_millis(fastrand::u64(1..=2))
}

impl Port {
    async fn request<T: 'static>(
        &self,
        what: &'static str,
        effect: impl Fn(&mut Store) -> T + 'static,
    ) -> Result<T, ApiError> {
        let Self { world, process } = self.clone();
        let actor = if process.is_go { Actor::Go } else { Actor::Ours(process.term()) };
        world.reach(what);
        let fault = (world.on_request.borrow_mut())(what);
        if fault != Fault::None {
            // A report shows the lines that name its disk or a process.
            let about = if what.starts_with("patch") { " by the process" } else { "" };
            world.log(|| format!("{}: {what}{about}: {fault:?}", process.pod));
        }
        let (there, back) = match fault {
            Fault::Refused(code) => {
                sleep(latency()).await;
                return Err(ApiError::status(StatusCode::from_u16(code).unwrap(), "", "refused"));
            }
            Fault::LateRequest(delay) => (delay, latency()),
            Fault::LateReply(delay) => (latency(), delay),
            Fault::None | Fault::Duplicated(_) => (latency(), latency()),
        };
        let (reply, replied) = oneshot::channel();
        spawn_local(async move {
            sleep(there).await;
            let result = world.write(actor, &effect);
            if reply.is_closed() && what.starts_with("patch") {
                world.reach("a write arrives after its sender gave up");
            }
            sleep(back).await;
            _ = reply.send(result);
            if let Fault::Duplicated(delay) = fault {
                sleep(delay).await;
                world.write(actor, &effect);
            }
        });
        // Most replies come in time, and timers are most of the simulation's cost.
        // Our election limits its requests itself. Go counts from the reply, so a later one could outlast our wait.
        let is_unlimited = fault == Fault::None || what.ends_with("lease") && !self.process.is_go;
        let reply = if is_unlimited { Ok(replied.await) } else { timeout(REQUEST_TIMEOUT, replied).await };
        reply.ok().and_then(Result::ok).ok_or_else(|| ApiError::no_answer(REQUEST_TIMEOUT))
    }

    async fn get<T: Stored>(&self, what: &'static str, name: &str) -> Result<Option<T>, ApiError> {
        let name = name.to_owned();
        self.request(what, move |store| T::table(store).get(&name)).await
    }

    fn watch<T: Stored>(&self, first: Freshness) -> Watch<T> {
        let has_listed = Rc::default();
        if T::RESOURCE == Resource::Attachments {
            self.process.attachment_watchers.borrow_mut().push(Rc::downgrade(&has_listed));
        }
        // Without an election, only the first check of a watch shows that the term has begun.
        if first == Freshness::Consistent && !self.process.is_elected && !self.process.leads() {
            self.process.begin_term(&self.world);
        }
        let watcher = Watcher {
            port: self.clone(),
            has_listed,
            freshness: first,
            next: None,
            ready: [Event::Init].map(WatchEvent::Changed).into(),
        };
        let events = stream::unfold(watcher, async |mut watcher| Some((watcher.next().await, watcher)));
        events.boxed_local()
    }
}

struct Watcher<T> {
    port: Port,
    has_listed: Rc<Cell<bool>>,
    freshness: Freshness,
    /// The next change to deliver. `None` until a list has succeeded.
    next: Option<usize>,
    ready: VecDeque<WatchEvent<T>>,
}

impl<T: Stored> Watcher<T> {
    async fn next(&mut self) -> WatchEvent<T> {
        let Port { world, process } = self.port.clone();
        loop {
            if let Some(event) = self.ready.pop_front() {
                if matches!(event, WatchEvent::Changed(Event::InitDone)) {
                    self.has_listed.set(true);
                }
                return event;
            }
            let changes = T::table(&mut world.store.borrow_mut()).log.len();
            let watch = &process.watches[T::RESOURCE as usize];
            match (watch.fault.get(), self.next) {
                (WatchFault::Failing, _) => {
                    sleep(Duration::from_secs(2)).await;
                    self.fail(ApiError::status(StatusCode::GATEWAY_TIMEOUT, "Timeout", "too slow"));
                }
                (WatchFault::Compacted, _) => {
                    watch.fault.set(WatchFault::None);
                    self.fail(ApiError::status(StatusCode::GONE, "Expired", "too old"));
                }
                (_, None) => self.list().await,
                (WatchFault::None, Some(next)) if next < changes => {
                    sleep(latency()).await;
                    let store = &mut world.store.borrow_mut();
                    let event =
                        |(object, exists): (T, bool)| if exists { Event::Apply(object) } else { Event::Delete(object) };
                    self.ready
                        .extend(T::table(store).log[next..changes].iter().cloned().map(event).map(WatchEvent::Changed));
                    self.next = Some(changes);
                }
                (fault, _) => {
                    if fault == WatchFault::None && watch.prompt_since.get().is_none() {
                        watch.prompt_since.set(Some(world.elapsed()));
                    }
                    world.changed[T::RESOURCE as usize].notified().await;
                }
            }
        }
    }

    async fn list(&mut self) {
        let is_cached = std::mem::replace(&mut self.freshness, Freshness::Consistent) == Freshness::Cached;
        let behind = if is_cached && self.port.process.id > 0 { fastrand::usize(..6) } else { 0 };
        let listed = self.port.request("list", move |store| {
            let changes = T::table(store).log.len().saturating_sub(behind);
            (T::table(store).at(changes), changes)
        });
        match listed.await {
            Ok((objects, changes)) => {
                self.ready.extend(
                    objects.into_iter().map(Event::InitApply).chain([Event::InitDone]).map(WatchEvent::Changed),
                );
                self.ready.push_back(WatchEvent::Succeeded);
                self.next = Some(changes);
            }
            Err(error) => {
                sleep(Duration::from_millis(500)).await;
                self.fail(error);
            }
        }
    }

    fn fail(&mut self, error: ApiError) {
        self.next = None;
        self.ready.extend([WatchEvent::Failed(error), WatchEvent::Changed(Event::Init)]);
    }
}

impl ApiServer for Port {
    fn watch_attachments(&self, first: Freshness) -> Watch<Attachment> {
        self.watch(first)
    }

    fn watch_volumes(&self, first: Freshness) -> Watch<Volume> {
        self.watch(first)
    }

    fn watch_nodes(&self, _: &Driver, first: Freshness) -> Watch<Node> {
        self.watch(first)
    }

    async fn latest_version(&self, resource: Resource) -> Result<u64, ApiError> {
        let changes = move |store: &mut Store| match resource {
            Resource::Attachments => store.attachments.log.len(),
            Resource::Volumes => store.volumes.log.len(),
            Resource::Nodes => store.nodes.log.len(),
        };
        Ok(self.request("get version", changes).await? as u64)
    }

    async fn attachment(&self, name: &str) -> Result<Option<Attachment>, ApiError> {
        let found = self.get("get attachment", name).await?;
        self.world.judge.borrow_mut().read(&self.process, name, found.as_ref());
        Ok(found)
    }

    async fn volume(&self, name: &str) -> Result<Option<Volume>, ApiError> {
        self.get("get volume", name).await
    }

    async fn node(&self, _: &Driver, name: &str) -> Result<Option<Node>, ApiError> {
        self.get("get node", name).await
    }

    async fn secret(&self, secret: &SecretRef) -> Result<Result<Secrets, String>, ApiError> {
        let exists = self.request("get secret", |store| store.secret_exists).await?;
        Ok(if exists {
            Ok(Sensitive([("key".into(), SECRET.into())].into()))
        } else {
            Err(format!("{secret} not found"))
        })
    }

    async fn patch_attachment(
        &self,
        driver: &Driver,
        meta: &Meta,
        change: &Change,
    ) -> Result<Write<Attachment>, ApiError> {
        let what = match change {
            Change::PublishIntent { .. } => "patch intent",
            Change::Attached(_) => "patch attached",
            Change::Failed(_) => "patch error",
            Change::Detached => "patch detached",
            Change::RemoveFinalizer => "patch finalizer away",
        };
        if let Change::Failed(failure) = change {
            self.world.judge.borrow_mut().told(&self.world, &failure.message);
        }
        let (driver, meta, change) = (driver.clone(), meta.clone(), change.clone());
        self.request(what, move |store| store.patch_attachment(&driver, &meta, &change)).await?
    }

    async fn patch_volume(
        &self,
        driver: &Driver,
        meta: &Meta,
        change: &VolumeChange,
    ) -> Result<Write<Volume>, ApiError> {
        let what = match change {
            VolumeChange::AddFinalizer => "patch volume's finalizer",
            VolumeChange::RemoveFinalizer => "patch volume's finalizer away",
            VolumeChange::SetOrphans(_) => "patch notes",
        };
        let (driver, meta, change) = (driver.clone(), meta.clone(), change.clone());
        self.request(what, move |store| store.patch_volume(&driver, &meta, &change)).await?
    }

    fn warn(&self, warning: Warning) {
        self.world.log(|| {
            format!(
                "{} reports {}: {}",
                self.process.pod,
                warning.volume.as_deref().unwrap_or("inline"),
                warning.message
            )
        });
        self.world.reach(warning.reason);
        self.world.judge.borrow_mut().told(&self.world, &warning.message);
        self.world.events.borrow_mut().push(warning);
    }
}

impl Leases for Port {
    async fn get(&self) -> Result<Option<Lease>, LeaseError> {
        self.request("get lease", |store| store.lease.clone()).await.map_err(|_| LeaseError::Timeout)
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, LeaseError> {
        let (lease, port) = (lease.clone(), self.clone());
        let write = move |store: &mut Store| {
            let written = store.write_lease(lease.clone())?;
            port.world.judge.borrow_mut().lease_writer = port.process.id;
            port.world.changed[3].notify_waiters();
            Ok(written)
        };
        self.request("write lease", write).await.map_err(|_| LeaseError::Timeout)?
    }

    fn versions(&self) -> impl Stream<Item = Result<String, LeaseError>> {
        stream::repeat(()).then(|()| async {
            self.world.changed[3].notified().await;
            sleep(3 * latency()).await;
            Ok(self
                .world
                .store
                .borrow()
                .lease
                .as_ref()
                .and_then(|it| it.metadata.resource_version.clone())
                .unwrap_or_default())
        })
    }

    fn liveness_token(&self) -> Option<String> {
        Some(self.process.id.to_string())
    }

    fn has_ended(&self, token: &str) -> bool {
        let other = &self.world.processes.borrow()[token.parse::<usize>().unwrap()];
        let has_ended = other.pod == self.process.pod && other.killed.is_cancelled();
        has_ended.then(|| self.world.reach("a restarted container proves its predecessor dead")).is_some()
    }
}

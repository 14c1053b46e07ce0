//! Warnings as Events, where RBAC allows them. They never hold up the work that they are about.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use http::StatusCode;
use k8s_openapi::{
    Resource,
    api::core::v1::{Event, PersistentVolume},
};
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};
use tracing::{debug, info};

use super::{
    error::ApiError,
    patch::{self, now},
    port::Warning,
    rate::Rate,
    request::{Request, Sender},
};
use crate::model::fingerprint;

/// A warning takes up to three requests: its Event, a read of the volume, and the claim's Event.
const PER_SECOND: f64 = 1.5;
const BURST: u32 = 30;
/// Events beyond these are dropped; the status and the log still have them.
const MAX_WAITING: usize = 32;
const MAX_COUNTS: usize = 1024;
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(600);

/// The warnings that wait to be written, by their Event's name, and how often each has happened meanwhile.
type Waiting = Arc<Mutex<HashMap<String, (Warning, i32)>>>;

#[derive(Clone)]
pub struct Recorder {
    waiting: Waiting,
    order: mpsc::Sender<String>,
}

impl Recorder {
    pub fn start(sender: &Sender) -> Self {
        let (waiting, (order, names)) = (Waiting::default(), mpsc::channel(MAX_WAITING));
        let sender = sender.with_rate(Some(Rate::new(PER_SECOND, BURST)));
        tokio::spawn(Writer { sender, counts: HashMap::new(), forbidden: HashMap::new() }.run(waiting.clone(), names));
        Self { waiting, order }
    }

    pub fn record(&self, warning: Warning) {
        let name = event_name(&warning);
        match self.waiting.lock().unwrap_or_else(PoisonError::into_inner).entry(name) {
            Entry::Occupied(mut entry) => entry.get_mut().1 = entry.get().1.saturating_add(1),
            Entry::Vacant(entry) if self.order.try_send(entry.key().clone()).is_ok() => _ = entry.insert((warning, 1)),
            Entry::Vacant(_) => {}
        }
    }
}

/// A repeat gets the same name, also from another replica.
fn event_name(Warning { object, reason, message, .. }: &Warning) -> String {
    format!("csi-attacher.{:016x}", fingerprint(&(&object.uid, &object.name, reason, message)))
}

struct Writer {
    sender: Sender,
    /// The `count` of the Events last written. Forgetting one only costs requests.
    counts: HashMap<String, i32>,
    /// When each verb was last refused in each namespace.
    forbidden: HashMap<(&'static str, String), (Instant, ApiError)>,
}

impl Writer {
    async fn run(mut self, waiting: Waiting, mut names: mpsc::Receiver<String>) {
        while let Some(name) = names.recv().await {
            let next = waiting.lock().unwrap_or_else(PoisonError::into_inner).remove(&name);
            let Some((mut warning, times)) = next else { continue };
            let volume = warning.volume.as_ref().and_then(|name| Request::get::<PersistentVolume>(None, name));
            let volume = self.sender.fetch::<PersistentVolume>(volume).await.ok().flatten().unwrap_or_default();
            // `kubectl describe` finds an object's Events by its UID.
            if warning.object.kind.as_deref() == Some(PersistentVolume::KIND) {
                warning.object.uid = volume.metadata.uid;
            }
            let claim = volume.spec.and_then(|spec| spec.claim_ref).filter(|claim| claim.uid.is_some());
            let on_claim = claim.map(|object| Warning { object, ..warning.clone() });
            for warning in [warning].into_iter().chain(on_claim) {
                self.count(&warning, times).await;
            }
        }
    }

    async fn count(&mut self, warning: &Warning, times: i32) {
        if self.counts.len() == MAX_COUNTS {
            self.counts.clear();
        }
        let name = event_name(warning);
        match self.write(&name, warning, times).await {
            Ok(count) => self.counts.extend(count.map(|count| (name, count))),
            Err(error) => debug!(%error, "Dropped an Event"),
        }
    }

    /// Returns the Event's `count`.
    async fn write(&mut self, name: &str, warning: &Warning, times: i32) -> Result<Option<i32>, ApiError> {
        // Events about objects without a namespace live in `default`.
        let namespace = warning.object.namespace.as_deref().unwrap_or("default");
        let patch = |body| Request::patch::<Event>(Some(namespace), name, patch::merge(body));
        let repeat = |count: i32| patch(json!({"count": count.saturating_add(times), "lastTimestamp": now()}));
        // If this finds nothing, the Event has expired. Where `patch` is forbidden, only `create` can tell.
        if let Some(count) = self.counts.remove(name)
            && let Ok(Some(count)) = self.send("patch", namespace, repeat(count)).await
        {
            return Ok(Some(count));
        }
        let event = json!({
            "metadata": {"name": name},
            "involvedObject": warning.object,
            "type": "Warning",
            "reason": warning.reason,
            "message": warning.message,
            "source": {"component": "csi-attacher"},
            "firstTimestamp": now(),
            "lastTimestamp": now(),
            "count": times,
        });
        match self.send("create", namespace, Request::create::<Event>(namespace, &event)).await {
            // An empty patch reads the count without the right to `get`.
            Err(error) if error.code() == Some(StatusCode::CONFLICT) => {
                let count = self.send("patch", namespace, patch(json!({}))).await?;
                self.send("patch", namespace, count.and_then(repeat)).await
            }
            result => result,
        }
    }

    async fn send(
        &mut self,
        verb: &'static str,
        namespace: &str,
        request: Option<Request>,
    ) -> Result<Option<i32>, ApiError> {
        let right = (verb, namespace.to_owned());
        if let Some((_, error)) = self.forbidden.get(&right).filter(|(at, _)| at.elapsed() < FORBIDDEN_PAUSE) {
            return Err(error.clone());
        }
        let result = self.sender.fetch::<Event>(request).await;
        if let Some(error) = result.as_ref().err().filter(|error| error.is_forbidden()) {
            if self.forbidden.is_empty() {
                info!(%error, "Not every failure will be recorded as an Event");
            }
            self.forbidden.retain(|_, (at, _)| at.elapsed() < FORBIDDEN_PAUSE);
            self.forbidden.insert(right, (Instant::now(), error.clone()));
        }
        Ok(result?.and_then(|event| event.count))
    }
}

#[cfg(test)]
mod tests;

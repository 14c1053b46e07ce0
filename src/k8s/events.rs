//! Warnings as Events, where RBAC allows them. They never hold up the work that they are about.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::{Duration, Instant},
};

use http::StatusCode;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};
use tracing::{debug, info};

use super::{Api, Rate, api::Request, patch::now};
use crate::model::Meta;

const PER_SECOND: f64 = 0.5;
const BURST: u32 = 10;
/// Events beyond these are dropped; the status and the log still have them.
const MAX_WAITING: usize = 32;
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Events(mpsc::Sender<Value>);

impl Events {
    pub fn start(api: Api) -> Self {
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        tokio::spawn(send(api, receiver));
        Self(sender)
    }

    pub fn warn(&self, attachment: &Meta, reason: &str, message: &str) {
        let Ok(place) = self.0.try_reserve() else { return };
        // A repeat gets the same name, so the API server keeps one Event for it until that expires.
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one((&attachment.uid, reason, message));
        place.send(json!({
            "metadata": {"name": format!("csi-attacher.{fingerprint:016x}")},
            "involvedObject": {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "VolumeAttachment",
                "name": attachment.name,
                "uid": attachment.uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "csi-attacher"},
            "firstTimestamp": now(),
            "lastTimestamp": now(),
            "count": 1,
        }));
    }
}

async fn send(api: Api, mut events: mpsc::Receiver<Value>) {
    let (mut rate, mut forbidden_at) = (Rate::new(PER_SECOND, BURST), None::<Instant>);
    while let Some(event) = events.recv().await {
        if forbidden_at.is_some_and(|at| at.elapsed() < FORBIDDEN_PAUSE) {
            continue;
        }
        sleep(rate.take(Instant::now())).await;
        // Events about objects without a namespace live in `default`.
        let request = Request::create("events", "/api/v1/namespaces/default/events".into(), &event);
        match api.fetch::<()>(&request).await {
            Err(error) if error.is_forbidden() => {
                if forbidden_at.is_none() {
                    info!(%error, "Failures will not be recorded as Events");
                }
                forbidden_at = Some(Instant::now());
            }
            Err(error) if error.code() != Some(StatusCode::CONFLICT) => debug!(%error, "Dropped an Event"),
            _ => {}
        }
    }
}

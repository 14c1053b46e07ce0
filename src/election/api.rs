//! The Lease's requests, each with a deadline.
//!
//! They are JSON, unlike those of `cluster`, because an update must send back the fields that we do not know.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    api::{GetParams, PostParams, WatchEvent, WatchParams},
    core::Request,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use super::{Settings, lease::Lease, machine::Failed};
use crate::k8s::escape;

const LONGEST_REQUEST: Duration = Duration::from_secs(10);
/// A watch is replaced this often, so that one that has stalled does not stay.
const WATCH_SECONDS: u32 = 30;
const REWATCH_PAUSE: Duration = Duration::from_secs(1);
const FORBIDDEN_WATCH_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{message} (HTTP {code})")]
    Refused { code: u16, message: String },
    #[error("no answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error(transparent)]
    Request(#[from] kube::core::request::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Transport(kube::Error),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => Self::Transport(other),
        }
    }
}

#[derive(Clone)]
pub(super) struct Api {
    client: kube::Client,
    leases: Request,
    namespace: String,
    name: String,
    deadline: Duration,
    /// The verb and text of the last warning, which is not repeated until that verb has succeeded.
    warned: Option<(&'static str, String)>,
}

impl Api {
    pub(super) fn new(client: kube::Client, settings: &Settings) -> Self {
        let namespace = escape(&settings.namespace);
        Self {
            client,
            leases: Request::new(format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")),
            namespace: settings.namespace.clone(),
            name: settings.lease_name.clone(),
            deadline: LONGEST_REQUEST.min(settings.renew_deadline / 2),
            warned: None,
        }
    }

    pub(super) async fn read(&mut self) -> Result<Option<Lease>, Failed> {
        let reply = match self.send(self.leases.get(&self.name, &GetParams::default()).map_err(Error::from)).await {
            Err(Error::Refused { code: 404, .. }) => Ok(None),
            reply => reply.map(Some),
        };
        self.report("get", reply)
    }

    pub(super) async fn write(&mut self, lease: &Lease) -> Result<Lease, Failed> {
        let verb = if lease.version().is_some() { "update" } else { "create" };
        let reply = self.send(self.write_request(lease)).await;
        self.report(verb, reply)
    }

    /// Publishes each `resourceVersion` that a watch of the Lease reports, for ever.
    pub(super) async fn follow(mut self, versions: watch::Sender<String>) {
        loop {
            let limit = Duration::from_secs(WATCH_SECONDS.into()) + self.deadline;
            let end = timeout(limit, self.watch(&versions)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
            let forbidden = matches!(end, Err(Error::Refused { code: 403, .. }));
            // The machine polls as well, so a failure costs only time.
            self.report("watch", end).ok();
            sleep(if forbidden { FORBIDDEN_WATCH_PAUSE } else { REWATCH_PAUSE }).await;
        }
    }

    async fn watch(&self, versions: &watch::Sender<String>) -> Result<(), Error> {
        let selector = format!("metadata.name={}", self.name);
        let params = WatchParams::default().fields(&selector).timeout(WATCH_SECONDS).disable_bookmarks();
        let mut events = pin!(self.client.request_events::<Lease>(self.leases.watch(&params, "0")?).await?);
        while let Some(event) = events.next().await {
            match event? {
                WatchEvent::Added(lease) | WatchEvent::Modified(lease) | WatchEvent::Deleted(lease) => {
                    versions.send_replace(lease.version().unwrap_or_default().to_owned());
                }
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        Ok(())
    }

    fn write_request(&self, lease: &Lease) -> Result<http::Request<Vec<u8>>, Error> {
        let (params, body) = (PostParams::default(), serde_json::to_vec(lease)?);
        Ok(match lease.version() {
            Some(_) => self.leases.replace(&self.name, &params, body)?,
            None => self.leases.create(&params, body)?,
        })
    }

    async fn send(&self, request: Result<http::Request<Vec<u8>>, Error>) -> Result<Lease, Error> {
        let text = timeout(self.deadline, self.client.request_text(request?)).await??;
        Ok(serde_json::from_str(&text)?)
    }

    fn report<T>(&mut self, verb: &'static str, reply: Result<T, Error>) -> Result<T, Failed> {
        let error = match reply {
            Ok(value) => {
                self.warned.take_if(|(warned, _)| *warned == verb);
                return Ok(value);
            }
            Err(error) => error,
        };
        let lease = format!("{}/{}", self.namespace, self.name);
        let warning = Some((verb, error.to_string()));
        if matches!(error, Error::Refused { code: 409, .. }) || warning == self.warned {
            debug!(lease, err = %error, "Cannot {verb} leases.coordination.k8s.io");
        } else {
            warn!(lease, err = %error, "Cannot {verb} leases.coordination.k8s.io");
            self.warned = warning;
        }
        Err(Failed)
    }
}

//! All that the election needs from outside: one Lease, and whether the process that wrote it has ended.

mod liveness;

use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, PostParams, WatchEvent, WatchParams};
use tokio::time::sleep;

use liveness::Liveness;

/// The API server is asked to end each watch after this time. One that outlasts it by [`WATCH_GRACE`] has stalled.
const WATCH_SECONDS: u32 = 30;
const WATCH_GRACE: Duration = Duration::from_secs(5);
const REWATCH_PAUSE: Duration = Duration::from_secs(1);
const FORBIDDEN_WATCH_PAUSE: Duration = Duration::from_secs(60);

/// The election limits the time of each request, and logs failures.
pub trait Leases {
    async fn get(&self) -> Result<Option<Lease>, LeaseError>;

    /// Updates the Lease if it still has this `resourceVersion`, or creates it if `lease` has none.
    async fn write(&self, lease: &Lease) -> Result<Lease, LeaseError>;

    /// The `resourceVersion` of each change, deletions included. The election polls too, so a gap costs only time.
    fn versions(&self) -> impl Stream<Item = Result<String, LeaseError>>;

    /// What a later process can pass to [`Self::has_ended`], to ask about this one.
    fn liveness_token(&self) -> Option<String>;

    /// True only if the process with this token has ended for certain.
    fn has_ended(&self, token: &str) -> bool;
}

/// A request that was refused or not answered. A write may have taken effect all the same.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LeaseError {
    #[error("{message} (HTTP {code})")]
    Refused { code: u16, message: String },
    #[error("no answer in time")]
    Timeout,
    #[error("{0}")]
    Other(String),
}

impl From<kube::Error> for LeaseError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => Self::Other(anyhow::Error::new(other).root_cause().to_string()),
        }
    }
}

/// A Lease in the API server. To other processes, this one has ended once this is dropped.
pub struct KubeLeases {
    api: Api<Lease>,
    name: String,
    liveness: Option<Liveness>,
}

impl KubeLeases {
    pub fn new(client: kube::Client, namespace: &str, name: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), name: name.into(), liveness: Liveness::announce() }
    }

    /// One watch, to its end.
    fn watch(&self) -> impl Stream<Item = Result<String, LeaseError>> {
        let selector = format!("metadata.name={}", self.name);
        let params = WatchParams::default().fields(&selector).timeout(WATCH_SECONDS).disable_bookmarks();
        let events = stream::once(async move { self.api.watch(&params, "0").await }).try_flatten();
        let versions = events.map(|event| match event? {
            WatchEvent::Added(lease) | WatchEvent::Modified(lease) | WatchEvent::Deleted(lease) => {
                Ok(lease.metadata.resource_version.unwrap_or_default())
            }
            WatchEvent::Bookmark(bookmark) => Ok(bookmark.metadata.resource_version),
            WatchEvent::Error(status) => Err(kube::Error::Api(status).into()),
        });
        versions.take_until(sleep(Duration::from_secs(WATCH_SECONDS.into()) + WATCH_GRACE))
    }
}

impl Leases for KubeLeases {
    async fn get(&self) -> Result<Option<Lease>, LeaseError> {
        Ok(self.api.get_opt(&self.name).await?)
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, LeaseError> {
        Ok(match lease.metadata.resource_version {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), lease).await?,
            None => self.api.create(&PostParams::default(), lease).await?,
        })
    }

    fn versions(&self) -> impl Stream<Item = Result<String, LeaseError>> {
        stream::unfold((Box::pin(self.watch()), REWATCH_PAUSE), move |(mut watch, mut pause)| async move {
            loop {
                if let Some(version) = watch.next().await {
                    let forbidden = matches!(version, Err(LeaseError::Refused { code: 403, .. }));
                    return Some((version, (watch, if forbidden { FORBIDDEN_WATCH_PAUSE } else { REWATCH_PAUSE })));
                }
                sleep(pause).await;
                (watch, pause) = (Box::pin(self.watch()), REWATCH_PAUSE);
            }
        })
    }

    fn liveness_token(&self) -> Option<String> {
        self.liveness.as_ref().map(Liveness::token)
    }

    fn has_ended(&self, token: &str) -> bool {
        self.liveness.as_ref().is_some_and(|liveness| liveness.has_ended(token))
    }
}

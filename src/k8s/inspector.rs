//! A client of the API server that cannot change anything.

use std::{fmt, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{authorization::v1::SelfSubjectAccessReview, coordination::v1::Lease};
use kube::{core::ObjectList, runtime::watcher::Event};
use serde_json::json;

use super::{
    ApiError, ApiServer, Client, Freshness, Watch, WatchEvent, Write,
    request::{JSON, Request, Sender, collection, within},
};
use crate::model::{Attachment, Change, Driver, Meta, Node, SecretRef, Volume, VolumeChange};

/// How long the API server may be silent. Someone is waiting for the answer.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
const MAX_LIST_FAILURES: u32 = 3;

/// All that it sends goes through [`Sender::dry_run`].
pub struct Inspector {
    sender: Sender,
    client: Client,
}

/// Something that an account may be allowed to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub verb: &'static str,
    pub group: &'static str,
    /// With any subresource, as in an RBAC rule.
    pub resource: &'static str,
    /// `None` means all.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        self.name.iter().try_for_each(|name| write!(f, " {name}"))?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace}"))
    }
}

impl Inspector {
    pub fn new(client: kube::Client) -> Self {
        let sender = Sender::dry_run(client);
        Self { client: Client::over(sender.clone()), sender }
    }

    pub async fn is_allowed(&self, access: &Access) -> Result<bool, ApiError> {
        let Access { verb, group, resource, namespace, name } = access;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({
            "verb": verb, "group": group, "resource": resource, "subresource": subresource,
            "namespace": namespace, "name": name,
        });
        let request = Request::review(&json!({"spec": {"resourceAttributes": attributes}}));
        let review = within(SILENCE_LIMIT, self.sender.fetch::<SelfSubjectAccessReview>(Some(request))).await?;
        let status = review.and_then(|review| review.status);
        status.map(|status| status.allowed).ok_or_else(|| ApiError::unreadable("the access review has no status"))
    }

    pub async fn list_attachments(&self, see: impl FnMut(Event<Attachment>)) -> Result<(), ApiError> {
        first_list(self.client.watch_attachments(Freshness::Consistent), see).await
    }

    pub async fn list_volumes(&self, see: impl FnMut(Event<Volume>)) -> Result<(), ApiError> {
        first_list(self.client.watch_volumes(Freshness::Consistent), see).await
    }

    pub async fn list_nodes(&self, driver: &Driver, see: impl FnMut(Event<Node>)) -> Result<(), ApiError> {
        first_list(self.client.watch_nodes(driver, Freshness::Consistent), see).await
    }

    /// Those of one namespace or of all, without the nodes' heartbeats.
    pub async fn list_leases(&self, namespace: Option<&str>) -> Result<Vec<Lease>, ApiError> {
        let request = collection::<Lease>(namespace).map(|path| {
            let url = format!("{path}?fieldSelector=metadata.namespace%21%3Dkube-node-lease");
            Request::collection("list leases".into(), url, JSON, SILENCE_LIMIT)
        });
        let list = within(SILENCE_LIMIT, self.sender.fetch::<ObjectList<Lease>>(request)).await?;
        Ok(list.map(|list| list.items).unwrap_or_default())
    }

    pub async fn lease(&self, namespace: &str, name: &str) -> Result<Option<Lease>, ApiError> {
        within(SILENCE_LIMIT, self.sender.fetch(Request::get::<Lease>(Some(namespace), name))).await
    }

    /// Why the Secret is of no use, if it is not. Its values go no further.
    pub async fn fault_of_secret(&self, secret: &SecretRef) -> Result<Option<String>, ApiError> {
        Ok(within(SILENCE_LIMIT, self.client.secret(secret)).await?.err())
    }

    /// What the attachment would be after `change`.
    pub async fn dry_run_attachment(
        &self,
        driver: &Driver,
        meta: &Meta,
        change: &Change,
    ) -> Result<Write<Attachment>, ApiError> {
        within(SILENCE_LIMIT, self.client.patch_attachment(driver, meta, change)).await
    }

    /// What the PersistentVolume would be after `change`.
    pub async fn dry_run_volume(
        &self,
        driver: &Driver,
        meta: &Meta,
        change: &VolumeChange,
    ) -> Result<Write<Volume>, ApiError> {
        within(SILENCE_LIMIT, self.client.patch_volume(driver, meta, change)).await
    }
}

/// Shows `see` the events of `watch` until a list is complete. A list that fails begins again with `Init`.
async fn first_list<T>(mut watch: Watch<T>, mut see: impl FnMut(Event<T>)) -> Result<(), ApiError> {
    let mut failures = 0;
    loop {
        let next = async { watch.next().await.ok_or_else(|| ApiError::other("the list has ended early")) };
        match within(SILENCE_LIMIT, next).await? {
            WatchEvent::Changed(Event::InitDone) => {
                see(Event::InitDone);
                return Ok(());
            }
            WatchEvent::Changed(event) => see(event),
            WatchEvent::Succeeded => {}
            WatchEvent::Failed(error) => {
                failures += 1;
                if error.is_forbidden() || failures == MAX_LIST_FAILURES {
                    return Err(error);
                }
            }
        }
    }
}

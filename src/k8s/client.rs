//! The real API server behind the port.

use http::StatusCode;
use k8s_openapi::api::{
    core::v1::{PersistentVolume, Secret},
    storage::v1::{CSINode, VolumeAttachment},
};

use super::{
    error::ApiError,
    events::Recorder,
    kinds::{Kind, Slim},
    list::current_version,
    patch::{self, Patch},
    port::{ApiServer, Freshness, Resource, Warning, Watch, Write},
    rate::Rate,
    request::{Request, Sender},
    slim,
    watch::watch,
};
use crate::model::{
    Attachment, Change, Driver, Meta, Node, Object, SecretRef, Secrets, Sensitive, Volume, VolumeChange,
};

/// Clones share connections and limits.
#[derive(Clone)]
pub struct Client {
    sender: Sender,
    recorder: Recorder,
}

impl Client {
    /// `rate` applies to neither watches nor Events.
    pub fn new(client: kube::Client, rate: Option<Rate>) -> Self {
        Self::over(Sender::new(client, rate))
    }

    pub(super) fn over(sender: Sender) -> Self {
        Self { recorder: Recorder::start(&sender), sender }
    }

    async fn fetch<K: Kind>(&self, request: Option<Request>) -> Result<Option<K::Model>, ApiError> {
        Ok(self.sender.fetch::<Slim<K>>(request).await?.map(|object| object.model))
    }

    async fn get<K: Kind>(&self, name: &str) -> Result<Option<K::Model>, ApiError> {
        self.fetch::<K>(Request::get::<Slim<K>>(None, name)).await
    }

    async fn patch<K: Kind<Model: Object>>(&self, meta: &Meta, patch: Patch) -> Result<Write<K::Model>, ApiError> {
        let error = match self.fetch::<K>(Request::patch::<Slim<K>>(None, &meta.name, patch)).await {
            Ok(written) => return Ok(written.map_or(Write::Outdated(None), Write::Done)),
            Err(error) => error,
        };
        // A failed precondition and a bad patch can get the same code. Only the object tells them apart.
        if matches!(error.code(), Some(StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY)) {
            let current = self.get::<K>(&meta.name).await?;
            if current.as_ref().is_none_or(|current| current.meta().version != meta.version) {
                return Ok(Write::Outdated(current));
            }
        }
        Err(error)
    }
}

impl ApiServer for Client {
    fn watch_attachments(&self, first: Freshness) -> Watch<Attachment> {
        watch::<VolumeAttachment, _>(&self.sender, first, |attachment| attachment)
    }

    fn watch_volumes(&self, first: Freshness) -> Watch<Volume> {
        watch::<PersistentVolume, _>(&self.sender, first, |volume| volume)
    }

    fn watch_nodes(&self, driver: &Driver, first: Freshness) -> Watch<Node> {
        let driver = driver.name.clone();
        watch::<CSINode, _>(&self.sender, first, move |node| slim::node(node, &driver))
    }

    async fn latest_version(&self, resource: Resource) -> Result<u64, ApiError> {
        match resource {
            Resource::Attachments => current_version::<VolumeAttachment>(&self.sender).await,
            Resource::Volumes => current_version::<PersistentVolume>(&self.sender).await,
            Resource::Nodes => current_version::<CSINode>(&self.sender).await,
        }
    }

    async fn attachment(&self, name: &str) -> Result<Option<Attachment>, ApiError> {
        self.get::<VolumeAttachment>(name).await
    }

    async fn volume(&self, name: &str) -> Result<Option<Volume>, ApiError> {
        self.get::<PersistentVolume>(name).await
    }

    async fn node(&self, driver: &Driver, name: &str) -> Result<Option<Node>, ApiError> {
        Ok(self.get::<CSINode>(name).await?.map(|node| slim::node(node, &driver.name)))
    }

    async fn secret(&self, secret: &SecretRef) -> Result<Result<Secrets, String>, ApiError> {
        let request = Request::get::<Secret>(Some(&secret.namespace), &secret.name);
        let Some(Secret { data, .. }) = self.sender.fetch(request).await? else {
            return Ok(Err(format!("Secret \"{secret}\" not found")));
        };
        let entries = data.into_iter().flatten().map(|(key, value)| match String::from_utf8(value.0) {
            Ok(value) => Ok((key, value)),
            Err(_) => Err(format!("the value of {key:?} in Secret \"{secret}\" is not UTF-8, which CSI requires")),
        });
        Ok(entries.collect::<Result<_, _>>().map(Sensitive))
    }

    async fn patch_attachment(
        &self,
        driver: &Driver,
        meta: &Meta,
        change: &Change,
    ) -> Result<Write<Attachment>, ApiError> {
        self.patch::<VolumeAttachment>(meta, patch::attachment(meta, &driver.finalizer, change)).await
    }

    async fn patch_volume(
        &self,
        driver: &Driver,
        meta: &Meta,
        change: &VolumeChange,
    ) -> Result<Write<Volume>, ApiError> {
        self.patch::<PersistentVolume>(meta, patch::volume(meta, &driver.finalizer, change)).await
    }

    fn warn(&self, warning: Warning) {
        self.recorder.record(warning);
    }
}

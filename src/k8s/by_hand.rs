//! The writes of an attacher's client, which the kubectl plugin makes. Each says whether it took effect: false means
//! that someone else was first, and that the caller should look again.

use http::StatusCode;
use serde_json::json;

use super::{
    Api, ApiError,
    api::Request,
    patch,
    wire::{Resource, VolumeAttachment},
};
use crate::model::Meta;

impl Api {
    pub async fn create_attachment(
        &self,
        name: &str,
        driver: &str,
        volume: &str,
        node: &str,
    ) -> Result<bool, ApiError> {
        let object = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "VolumeAttachment",
            "metadata": {"name": name},
            "spec": {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}},
        });
        let url = format!("{}/{}", VolumeAttachment::GROUP, VolumeAttachment::PLURAL);
        self.attempt(Some(Request::create(VolumeAttachment::PLURAL, url, &object))).await
    }

    /// Deletes the very version that `meta` is of.
    pub async fn delete_attachment(&self, meta: &Meta) -> Result<bool, ApiError> {
        let options = json!({"preconditions": {"uid": meta.uid, "resourceVersion": meta.version.to_string()}});
        self.attempt(Request::get::<VolumeAttachment>(None, &meta.name).map(|get| get.into_delete(&options))).await
    }

    /// Sets or removes an annotation of the very version that `meta` is of.
    pub async fn annotate_attachment(&self, meta: &Meta, key: &str, value: Option<&str>) -> Result<bool, ApiError> {
        let patch =
            patch::of_metadata(json!({"resourceVersion": meta.version.to_string(), "annotations": {key: value}}));
        self.attempt(Request::get::<VolumeAttachment>(None, &meta.name).map(|get| get.into_patch(patch))).await
    }

    async fn attempt(&self, request: Option<Request>) -> Result<bool, ApiError> {
        let Some(request) = request else { return Ok(false) };
        match self.fetch::<()>(&request).await {
            Err(error) if error.is_not_found() || error.code() == Some(StatusCode::CONFLICT) => Ok(false),
            result => result.map(|()| true),
        }
    }
}

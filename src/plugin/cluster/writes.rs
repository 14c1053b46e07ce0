//! The plugin's writes. Each is guarded, and so may find that someone else was first.

use http::StatusCode;
use k8s_openapi::api::storage::v1::{VolumeAttachment, VolumeAttachmentSource, VolumeAttachmentSpec};
use kube::{
    Api,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::json;

use super::{client::ApiError, convert::Readable, reads::Cluster};
use crate::{model::Meta, plugin::objects::Disk};

#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Write {
    Done,
    /// Nothing was written, and the caller should look again.
    Conflict,
}

impl Cluster {
    pub async fn create_attachment(&self, disk: &Disk, volume: &str, node: &str) -> Result<Write, ApiError> {
        let source = VolumeAttachmentSource { persistent_volume_name: Some(volume.into()), inline_volume_spec: None };
        let attachment = VolumeAttachment {
            metadata: ObjectMeta { name: Some(disk.attachment_name(node)), ..ObjectMeta::default() },
            spec: VolumeAttachmentSpec { attacher: disk.driver.to_string(), node_name: node.into(), source },
            status: None,
        };
        let created = Api::all(self.client.clone()).create(&PostParams::default(), &attachment).await;
        outcome("create volumeattachments".into(), created)
    }

    /// Deletes the very version that `meta` is of.
    pub async fn delete_attachment(&self, meta: &Meta) -> Result<Write, ApiError> {
        let same = Preconditions { uid: Some(meta.uid.to_string()), resource_version: Some(meta.version.to_string()) };
        let api = Api::<VolumeAttachment>::all(self.client.clone());
        let deleted = api.delete(&meta.name, &DeleteParams::default().preconditions(same)).await;
        outcome(format!("delete volumeattachments {}", meta.name), deleted)
    }

    /// Sets or removes an annotation of the very version that `meta` is of.
    pub async fn annotate<T: Readable>(&self, meta: &Meta, key: &str, value: Option<&str>) -> Result<Write, ApiError> {
        let patch = json!({"metadata": {"resourceVersion": meta.version.to_string(), "annotations": {key: value}}});
        let patched = self.api::<T>(None).patch(&meta.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        outcome(format!("patch {} {}", T::KIND.plural(), meta.name), patched)
    }
}

fn outcome<T>(action: String, result: kube::Result<T>) -> Result<Write, ApiError> {
    match result.map_err(|error| ApiError::new(action, error)) {
        Ok(_) => Ok(Write::Done),
        Err(error) if error.is_not_found() || error.is(StatusCode::CONFLICT) => Ok(Write::Conflict),
        Err(error) => Err(error),
    }
}

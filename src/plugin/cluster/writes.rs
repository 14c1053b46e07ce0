//! The plugin's writes. Each may find that someone else was first.

use http::StatusCode;
use k8s_openapi::api::storage::v1::{VolumeAttachment, VolumeAttachmentSource, VolumeAttachmentSpec};
use kube::{
    Api,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::{client::ApiError, readable::Readable, reads::Cluster};
use crate::{
    model::{
        Meta, Orphan,
        names::{self, NODE_ID_ANNOTATION, RETRY_ANNOTATION},
    },
    plugin::{
        cli::DryRun,
        objects::{Attachment, Disk},
    },
};

/// How often a guarded write is tried while others keep changing the object.
pub const MAX_WRITE_ATTEMPTS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Write {
    Done,
    /// Nothing was written, and the caller should look again.
    Conflict,
}

impl Cluster {
    pub async fn create_attachment(
        &self,
        disk: &Disk,
        volume: &str,
        node: &str,
        dry_run: DryRun,
    ) -> Result<Write, ApiError> {
        self.create(&attachment(disk, volume, node), dry_run).await
    }

    /// An attachment as an attacher leaves it before it publishes to the note's ID. Deleting it causes an unpublish.
    pub async fn adopt_orphan(
        &self,
        disk: &Disk,
        volume: &str,
        note: &Orphan,
        dry_run: DryRun,
    ) -> Result<Write, ApiError> {
        let mut attachment = attachment(disk, volume, &note.node);
        attachment.metadata.finalizers = Some(vec![names::finalizer(&disk.driver)]);
        attachment.metadata.annotations = Some([(NODE_ID_ANNOTATION.into(), note.node_id.to_string())].into());
        self.create(&attachment, dry_run).await
    }

    async fn create(&self, attachment: &VolumeAttachment, dry_run: DryRun) -> Result<Write, ApiError> {
        let Some(dry_run) = on_server(dry_run) else { return Ok(Write::Done) };
        let created =
            Api::all(self.client.clone()).create(&PostParams { dry_run, field_manager: None }, attachment).await;
        outcome("create volumeattachments".into(), created)
    }

    /// Deletes the very version that `meta` is of.
    pub async fn delete_attachment(&self, meta: &Meta, dry_run: DryRun) -> Result<Write, ApiError> {
        let Some(dry_run) = on_server(dry_run) else { return Ok(Write::Done) };
        let same = Preconditions { uid: Some(meta.uid.to_string()), resource_version: Some(meta.version.to_string()) };
        let api = Api::<VolumeAttachment>::all(self.client.clone());
        let deleted =
            api.delete(&meta.name, &DeleteParams { dry_run, ..DeleteParams::default() }.preconditions(same)).await;
        outcome(format!("delete volumeattachments {}", meta.name), deleted)
    }

    /// Sets or removes an annotation of the very version that `meta` is of.
    pub async fn annotate<T: Readable>(&self, meta: &Meta, key: &str, value: Option<&str>) -> Result<Write, ApiError> {
        self.patch::<T>(&meta.name, json!({"resourceVersion": meta.version.to_string(), "annotations": {key: value}}))
            .await
    }

    /// Needs no guard, since a retry harms no attachment.
    pub async fn request_retry(&self, name: &str) -> Result<Write, ApiError> {
        let now = jiff::Timestamp::now().to_string();
        self.patch::<Attachment>(name, json!({"annotations": {RETRY_ANNOTATION: now}})).await
    }

    async fn patch<T: Readable>(&self, name: &str, metadata: Value) -> Result<Write, ApiError> {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let patched = self.api::<T::Object>(None).patch(name, &PatchParams::default(), &patch).await;
        outcome(format!("patch {} {name}", T::KIND.plural()), patched)
    }
}

fn attachment(disk: &Disk, volume: &str, node: &str) -> VolumeAttachment {
    let source = VolumeAttachmentSource { persistent_volume_name: Some(volume.into()), inline_volume_spec: None };
    VolumeAttachment {
        metadata: ObjectMeta { name: Some(disk.attachment_name(node)), ..ObjectMeta::default() },
        spec: VolumeAttachmentSpec { attacher: disk.driver.to_string(), node_name: node.into(), source },
        status: None,
    }
}

/// The request's `dryRun`, if one is sent at all.
fn on_server(dry_run: DryRun) -> Option<bool> {
    (dry_run != DryRun::Client).then_some(dry_run == DryRun::Server)
}

fn outcome<T>(action: String, result: kube::Result<T>) -> Result<Write, ApiError> {
    match result.map_err(|error| ApiError::new(action, error)) {
        Ok(_) => Ok(Write::Done),
        Err(error) if error.is_not_found() || error.is(StatusCode::CONFLICT) => Ok(Write::Conflict),
        Err(error) => Err(error),
    }
}

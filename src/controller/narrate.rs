//! Tells the operator what happens to each attachment, in the log and in Events.

use k8s_openapi::api::core::v1::ObjectReference;
use tracing::{Span, debug, info, info_span, trace, warn};

use crate::{
    engine::{Notice, Task},
    k8s::{ApiError, ApiServer, Client, Warning},
    model::{Attachment, Change, Meta, Operation, Volume},
    reconcile::{self, Outcome, Request, message},
};

pub struct Narrator<'a> {
    pub api: &'a Client,
    pub max_reply_length: Option<usize>,
}

/// Puts the names to search for on each line about `attachment`.
pub fn span(attachment: &Attachment) -> Span {
    let volume = attachment.volume_name().or(attachment.own_handle()).map(|volume| &**volume);
    info_span!("attachment", attachment = &*attachment.meta.name, volume, node = &*attachment.node)
}

impl Narrator<'_> {
    pub fn notice(&self, attachment: &Attachment, notice: &Notice) {
        let _span = span(attachment).entered();
        let (reason, text) = match notice {
            Notice::Failed(failure) => {
                let reason = match failure.operation {
                    Operation::Attach => "AttachFailed",
                    Operation::Detach => "DetachFailed",
                };
                warn!(error = failure.message, "Failed to {}", failure.operation.verb());
                return self.event(&attachment.meta, reason, &failure.message);
            }
            Notice::Drifted => {
                ("VolumeDrifted", "The driver no longer lists the volume on its node; publishing it again")
            }
            Notice::Abandoned => {
                ("VolumeAbandoned", "The attachment was forced away, and its volume may stay published")
            }
        };
        warn!("{text}");
        self.event(&attachment.meta, reason, text);
    }

    pub fn outcome(&self, Task { attachment, vanished, request }: &Task, outcome: &Outcome) {
        let _span = span(attachment).entered();
        match (request, outcome) {
            (_, Outcome::Unanswered(error)) => warn!(error, "A request to the API server failed; trying again"),
            (Request::Write(Change::Failed(_) | Change::Withdraw), Outcome::Rejected(error)) => {
                warn!(error, "Cannot record the failure on the attachment");
            }
            (Request::Write(change), Outcome::Written(_)) => written(attachment, change),
            (Request::Write(_), Outcome::Attachment(_)) => debug!("The attachment has changed meanwhile"),
            (Request::HoldVolume(_), Outcome::Volume(_)) => debug!("Asked for our finalizer on the PersistentVolume"),
            (Request::Publish(call), Outcome::Published(context)) => {
                debug!(handle = &*call.spec.handle, node_id = &*call.node_id, "ControllerPublishVolume succeeded");
                trace!(keys = self.keys(context.0.keys()), "The driver gave a publish context");
            }
            (Request::Unpublish(call), Outcome::Unpublished) if *vanished => {
                info!(node_id = &*call.node_id, "Undid the publish for an attachment that was forced away");
            }
            (Request::Unpublish(call), Outcome::Unpublished) => {
                debug!(handle = &*call.handle, node_id = &*call.node_id, "ControllerUnpublishVolume succeeded");
            }
            (Request::Unpublish(call), Outcome::CallFailed(error)) if reconcile::is_forgotten(call, error) => {
                let error = message::scrubbed(error, &call.secrets, &[]);
                let text =
                    message::cut(&format!("The driver does not know the earlier node ID {:?}: {error}", call.node_id));
                warn!("{text}");
                self.event(&attachment.meta, "EarlierNodeUnknown", &text);
            }
            _ => {}
        }
    }

    fn event(&self, attachment: &Meta, reason: &'static str, message: &str) {
        let object = ObjectReference {
            api_version: Some("storage.k8s.io/v1".into()),
            kind: Some("VolumeAttachment".into()),
            name: Some(attachment.name.to_string()),
            uid: Some(attachment.uid.to_string()),
            ..ObjectReference::default()
        };
        self.api.warn(Warning { object, reason, message: message.into() });
    }

    fn keys<'a>(&self, keys: impl Iterator<Item = &'a String>) -> String {
        let keys = keys.map(String::as_str).collect::<Vec<_>>().join(",");
        keys.chars().take(self.max_reply_length.unwrap_or(usize::MAX)).collect()
    }
}

fn written(attachment: &Attachment, change: &Change) {
    match change {
        Change::Claim { record: Some(record), .. } if record.is_void() => debug!("Recorded that nothing was published"),
        Change::Claim { node_id, .. } => {
            debug!(node_id = &**node_id, "Stored our finalizer and what will be published")
        }
        Change::Withdraw => debug!("Removed our finalizer, as nothing was published"),
        Change::Attached(_) => info!("Attached"),
        Change::Failed(_) => debug!("Recorded the failure"),
        Change::Detached => debug!("Marked as detached"),
        Change::Release => match attachment.unreadable_record() {
            Some(error) => warn!(%error, "Detached, but only from the node IDs that are known without the record"),
            None => info!("Detached"),
        },
    }
}

pub fn release(volume: &Meta, result: &Result<Option<Volume>, ApiError>) {
    match result {
        Ok(_) => debug!(volume = &*volume.name, "Asked to remove our finalizer from the PersistentVolume"),
        Err(error) => warn!(volume = &*volume.name, %error, "Failed to release the PersistentVolume"),
    }
}

//! Tells the operator what happens to each attachment and orphan, in the log and in Events.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use tracing::{Span, debug, info, info_span, trace, warn};

use crate::{
    k8s::Warning,
    model::{Attachment, Change, Failure, Operation, OrphanKind, VolumeChange},
    reconcile::{
        Outcome, Request, message,
        orphan::{self, Orphaned},
    },
};

pub struct Reporter {
    pub record_event: Box<dyn Fn(Warning)>,
    /// How much of what a driver says is logged.
    pub max_grpc_log_length: Option<usize>,
}

/// Puts the names to search for on each line about `attachment`.
pub fn span(attachment: &Attachment) -> Span {
    let volume = attachment.volume_name().or(attachment.own_handle()).map(|volume| &**volume);
    info_span!(parent: None, "attachment", attachment = &*attachment.meta.name, volume, node = &*attachment.node)
}

fn orphan_span(Orphaned { note, target }: &Orphaned) -> Span {
    let (volume, kind) = (target.volume.as_deref(), note.kind.name());
    info_span!(parent: None, "orphan", volume, handle = &*target.handle, node = &*note.node, node_id = &*note.node_id, kind)
}

impl Reporter {
    pub fn failed(&self, attachment: &Attachment, Failure { operation, message, .. }: &Failure) {
        let _span = span(attachment).entered();
        let error = if message.starts_with("rpc error") { self.cut_for_log(message) } else { message.clone() };
        warn!(error, "Failed to {}", operation.verb());
        let reason = if *operation == Operation::Attach { "AttachFailed" } else { "DetachFailed" };
        self.event(attachment, reason, message);
    }

    pub fn drifted(&self, attachment: &Attachment) {
        let text = "The driver no longer lists the volume on its node; publishing it again";
        span(attachment).in_scope(|| warn!("{text}"));
        self.event(attachment, "VolumeDrifted", text);
    }

    pub fn orphan_found(&self, orphan: &Orphaned, now: Timestamp) {
        let cause = match orphan.note.kind {
            OrphanKind::Listed => "the driver lists it there, and it has no attachment",
            OrphanKind::EarlierNodeID => "the detach could not unpublish this earlier ID of the node",
            OrphanKind::NeverAttached => "its attachment went during the publish",
            OrphanKind::MaybeMounted => "its attachment went without a detach, and it may be mounted",
        };
        match orphan.note.is_being_undone(now) {
            true => self.orphan(orphan, "VolumeOrphaned", &format!("{cause}; unpublishing it")),
            false => self.orphan(orphan, "VolumeAbandoned", &format!("{cause}; it is left to an operator")),
        }
    }

    pub fn orphan_abandoned(&self, orphan: &Orphaned) {
        self.orphan(orphan, "VolumeAbandoned", "it was not unpublished while that was safe; it is left to an operator");
    }

    pub fn orphan_dropped(&self, orphan: &Orphaned) {
        self.orphan(orphan, "VolumeAbandoned", "its PersistentVolume is gone, so this is the last report of it");
    }

    pub fn orphan_ended(&self, orphan: &Orphaned) {
        orphan_span(orphan).in_scope(|| info!("The volume is no orphan on this node any more"));
    }

    /// The span of `attachment` is entered already. Without one, the request is for an orphan or a volume.
    pub fn outcome(&self, attachment: Option<&Attachment>, request: &Request, outcome: &Outcome) {
        match (request, outcome) {
            (_, Outcome::Unanswered(error)) => warn!(error, "A request to the API server failed; trying again"),
            (Request::PatchAttachment(_, Change::Failed(_) | Change::RemoveIntent), Outcome::Rejected(error)) => {
                warn!(error, "Cannot record the failure on the attachment");
            }
            (Request::PatchVolume(volume, change), Outcome::Rejected(error))
                if *change != VolumeChange::AddFinalizer =>
            {
                warn!(volume = &*volume.name, error, "Failed to update the PersistentVolume");
            }
            (_, Outcome::Rejected(error)) if attachment.is_none() => warn!(error, "Cannot unpublish an orphan"),
            (Request::PatchAttachment(_, change), Outcome::Patched(attachment)) => patched(attachment, change),
            (Request::PatchAttachment(..), Outcome::Attachment(_)) => debug!("The attachment has changed meanwhile"),
            (Request::PatchVolume(volume, change), Outcome::Volume(_)) => {
                debug!(volume = &*volume.name, ?change, "Asked to patch the PersistentVolume");
            }
            (Request::Publish(call), Outcome::Published(context)) => {
                debug!(handle = &*call.spec.handle, node_id = &*call.node_id, "ControllerPublishVolume succeeded");
                let keys = || self.cut_for_log(&context.0.keys().map(String::as_str).collect::<Vec<_>>().join(","));
                trace!(keys = keys(), "The driver gave a publish context");
            }
            (Request::Unpublish(call), Outcome::Unpublished) => {
                debug!(handle = &*call.handle, node_id = &*call.node_id, "ControllerUnpublishVolume succeeded");
            }
            (Request::Unpublish(call), Outcome::CallFailed(error)) if call.superseded || attachment.is_none() => {
                let said = message::call_failure(request, error).message;
                let (handle, node_id, logged) = (&*call.handle, &*call.node_id, self.cut_for_log(&said));
                if !orphan::is_unknown_to_driver(call, error) {
                    return warn!(handle, node_id, error = logged, "Cannot unpublish an orphan");
                }
                let text = format!("The driver does not know the earlier node ID {node_id:?}");
                warn!(handle, error = logged, "{text}");
                attachment.inspect(|it| self.event(it, "EarlierNodeUnknown", &format!("{text}: {said}")));
            }
            _ => {}
        }
    }

    pub fn cut_for_log(&self, text: &str) -> String {
        text.chars().take(self.max_grpc_log_length.unwrap_or(usize::MAX)).collect()
    }

    fn orphan(&self, orphan: &Orphaned, reason: &'static str, why: &str) {
        let Orphaned { note, target } = orphan;
        let volume = match &target.volume {
            Some(name) if target.handle.is_empty() => format!("The disk of the missing PersistentVolume {name:?}"),
            _ => format!("Volume {:?}", target.handle),
        };
        let text = format!("{volume} may be published to node {:?} (ID {:?}): {why}", note.node, note.node_id);
        orphan_span(orphan).in_scope(|| warn!("{text}"));
        let object = match &target.volume {
            Some(volume) => reference("v1", "PersistentVolume", volume),
            None => reference("v1", "Node", &note.node),
        };
        let volume = target.volume.clone();
        (self.record_event)(Warning { object, volume, reason, message: message::cut(&text) });
    }

    fn event(&self, attachment: &Attachment, reason: &'static str, text: &str) {
        let object = reference("storage.k8s.io/v1", "VolumeAttachment", &attachment.meta.name);
        let object = ObjectReference { uid: Some(attachment.meta.uid.to_string()), ..object };
        let volume = attachment.volume_name().cloned();
        (self.record_event)(Warning { object, volume, reason, message: message::cut(text) });
    }
}

fn reference(api_version: &str, kind: &str, name: &str) -> ObjectReference {
    let [api_version, kind, name] = [api_version, kind, name].map(|text| Some(text.to_owned()));
    ObjectReference { api_version, kind, name, ..ObjectReference::default() }
}

fn patched(attachment: &Attachment, change: &Change) {
    match change {
        Change::PublishIntent { .. } if attachment.has_withdrawn_intent() => {
            debug!("Recorded that nothing was published")
        }
        Change::PublishIntent { node_id, .. } => {
            debug!(node_id = &**node_id, "Stored our finalizer and what will be published")
        }
        Change::RemoveIntent => debug!("Removed our finalizer, as nothing was published"),
        Change::Attached(_) => info!("Attached"),
        Change::Failed(_) => debug!("Recorded the failure"),
        Change::Detached => debug!("Marked as detached"),
        Change::RemoveFinalizer => match attachment.unreadable_record() {
            Some(error) => warn!(%error, "Detached, but only from the node IDs that are known without the record"),
            None => info!("Detached"),
        },
    }
}

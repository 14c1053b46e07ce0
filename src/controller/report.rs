//! Tells the operator what happens to each attachment and orphan, in the log and in Events.

use k8s_openapi::api::core::v1::ObjectReference;
use tracing::{Span, info, info_span, warn};

use super::orphans::Orphaned;
use crate::{
    k8s::Warning,
    model::{Attachment, CallError, Failure, Operation, OrphanKind, Text, printable},
    reconcile::{Target, message},
    telemetry::Metrics,
};

pub struct Reporter {
    pub record_event: Box<dyn Fn(Warning)>,
    pub metrics: Metrics,
    /// How much of what a driver says is logged.
    pub max_grpc_log_length: Option<usize>,
}

/// Puts the names to search for on each line about `attachment`.
pub fn span(attachment: &Attachment) -> Span {
    let volume = attachment.volume_name().or(attachment.own_handle()).map(|volume| &**volume);
    info_span!(parent: None, "attachment", attachment = &*attachment.meta.name, volume, node = &*attachment.node)
}

fn orphan_span(Orphaned { note, handle, volume }: &Orphaned) -> Span {
    let (volume, kind) = (volume.as_deref(), note.kind.name());
    info_span!(parent: None, "orphan", volume, handle = &**handle, node = &*note.node, node_id = &*note.node_id, kind)
}

impl Reporter {
    /// The span of `attachment` is entered already.
    pub fn failed(&self, attachment: &Attachment, Failure { operation, message, .. }: &Failure) {
        let error = if message.starts_with("rpc error") { self.cut_for_log(message) } else { message.clone() };
        warn!(error, "Failed to {}", operation.verb());
        let reason = if *operation == Operation::Attach { "AttachFailed" } else { "DetachFailed" };
        self.event(attachment, reason, message);
    }

    /// A repair is no wait: Kubernetes had its answer long ago.
    pub fn succeeded(&self, attachment: &Attachment) {
        if attachment.meta.deleting || !attachment.attached {
            self.metrics.observe_wait(attachment);
        }
    }

    pub fn drifted(&self, attachment: &Attachment) {
        // It was marked attached by a version of the driver that did not publish, so nothing was lost.
        if attachment.node_id.is_none() {
            return span(attachment).in_scope(|| info!("Publishing a volume that was attached without a call"));
        }
        let text = "The driver no longer lists the volume on its node; publishing it again";
        span(attachment).in_scope(|| warn!("{text}"));
        self.event(attachment, "VolumeDrifted", text);
    }

    pub fn orphan_found(&self, orphan: &Orphaned, is_being_undone: bool) {
        let cause = match orphan.note.kind {
            OrphanKind::Listed => "the driver lists it there, and it has no attachment",
            OrphanKind::EarlierNodeID => "the detach could not unpublish this earlier ID of the node",
            OrphanKind::NeverAttached => "its attachment went during the publish",
            OrphanKind::MaybeMounted => "its attachment went without a detach, and it may be mounted",
        };
        match is_being_undone {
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

    /// The Go attacher records no disk, so without its PersistentVolume an attachment leaves nothing to note.
    pub fn unidentified_orphan(&self, attachment: &Attachment, node_id: &Text) {
        let (name, node) = (attachment.volume_name().unwrap_or(&attachment.meta.name), &attachment.node);
        let text = format!(
            "The disk of the missing PersistentVolume {name:?} may be published to node {node:?} (ID {node_id:?}): its \
             attachment went without a detach, and this is the only report of it"
        );
        span(attachment).in_scope(|| warn!("{text}"));
        self.orphan_event(attachment.volume_name(), node, "VolumeAbandoned", &text);
    }

    pub fn orphan_not_unpublished(&self, target: &Target, node_id: &str, error: &CallError) {
        let error = self.cut_for_log(&message::cut(&error.to_string()));
        warn!(handle = &*target.handle, node_id, error, "Cannot unpublish an orphan");
    }

    pub fn earlier_id_unknown(&self, attachment: &Attachment, node_id: &str, error: &CallError) {
        let text = format!("The driver does not know the earlier node ID {node_id:?}");
        warn!(error = self.cut_for_log(&message::cut(&error.to_string())), "{text}");
        self.event(attachment, "EarlierNodeUnknown", &format!("{text}: {error}"));
    }

    pub fn cut_for_log(&self, text: &str) -> String {
        text.chars().take(self.max_grpc_log_length.unwrap_or(usize::MAX)).collect()
    }

    fn orphan(&self, orphan: &Orphaned, reason: &'static str, why: &str) {
        let Orphaned { note, handle, volume } = orphan;
        let text = format!("Volume {handle:?} may be published to node {:?} (ID {:?}): {why}", note.node, note.node_id);
        orphan_span(orphan).in_scope(|| warn!("{text}"));
        self.orphan_event(volume.as_ref(), &note.node, reason, &text);
    }

    fn orphan_event(&self, volume: Option<&Text>, node: &str, reason: &'static str, text: &str) {
        let object = match volume {
            Some(volume) => reference("v1", "PersistentVolume", volume),
            None => reference("v1", "Node", node),
        };
        (self.record_event)(Warning { object, volume: volume.cloned(), reason, message: event_text(text) });
    }

    fn event(&self, attachment: &Attachment, reason: &'static str, text: &str) {
        let object = reference("storage.k8s.io/v1", "VolumeAttachment", &attachment.meta.name);
        let object = ObjectReference { uid: Some(attachment.meta.uid.to_string()), ..object };
        let volume = attachment.volume_name().cloned();
        (self.record_event)(Warning { object, volume, reason, message: event_text(text) });
    }
}

/// `kubectl describe` and dashboards show an Event as it is.
fn event_text(text: &str) -> String {
    message::cut(&printable::plain(text))
}

fn reference(api_version: &str, kind: &str, name: &str) -> ObjectReference {
    let [api_version, kind, name] = [api_version, kind, name].map(|text| Some(text.to_owned()));
    ObjectReference { api_version, kind, name, ..ObjectReference::default() }
}

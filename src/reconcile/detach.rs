//! From a deleted or vanished attachment to an unpublished volume.

use std::sync::Arc;

use super::{Progress, Request, Step, Turn, View};
use crate::model::{Attachment, Change, Operation, SecretRef, Source, Spec, Text, Unpublish, names::RECORD_ANNOTATION};

/// The volume to unpublish.
struct Target<'a> {
    handle: &'a Text,
    secret: Option<&'a Arc<SecretRef>>,
    multi_node: bool,
    migrated: bool,
}

pub fn next(view: &View, progress: &Progress) -> Step {
    let attachment = view.attachment;
    let step = target(view, progress).and_then(|target| {
        let registered = view.node.and_then(|node| node.id.as_ref());
        let current = registered.or(attachment.node_id.as_ref()).or(attachment.node_ids().last());
        let current = current.ok_or_else(|| {
            let (node, driver) = (&attachment.node, &view.driver.name);
            Step::Refuse(format!("CSINode {node:?} gives no ID for driver {driver}, and the attachment records none"))
        })?;
        unpublish(view, progress, &target, current)
    });
    match step {
        Ok(Some(call)) => Step::Do(Request::Unpublish(call)),
        // If another finalizer keeps the object, only its status can tell that the volume is detached.
        Ok(None) if attachment.meta.finalizers.len() > 1 && !progress.marked_detached => Step::write(Change::Detached),
        Ok(None) => Step::write(Change::Release),
        Err(first) => first,
    }
}

/// Takes back the publish for an attachment that was forced away, if nobody can have mounted the volume.
pub fn undo(view: &View, progress: &Progress) -> Step {
    let attachment = view.attachment;
    let undoable = progress.may_be_published(attachment) && !progress.announced && !attachment.attached;
    let Some(current) = attachment.node_id.as_ref().filter(|_| undoable) else { return Step::Done };
    if progress.failure.as_ref().is_some_and(|failure| failure.operation == Operation::Detach) {
        return Step::BackOff;
    }
    let target = match target(view, progress) {
        Ok(target) if view.others.may_be_mounted(target.handle, attachment) => return Step::Done,
        Ok(target) => target,
        Err(first) => return first,
    };
    match unpublish(view, progress, &target, current) {
        Ok(None) => Step::Done,
        // A successor takes over once it has recorded the node's ID. Until then it may still go without a detach.
        Ok(Some(_)) if live_others(view, target.handle).any(|other| other.node == attachment.node) => Step::BackOff,
        Ok(Some(call)) => Step::Do(Request::Unpublish(call)),
        Err(first) => first,
    }
}

/// The next call to make, if any is left, or the step that must come before it.
fn unpublish(view: &View, progress: &Progress, target: &Target, current: &Text) -> Result<Option<Unpublish>, Step> {
    let earlier = || view.attachment.node_ids().filter(|id| *id != current);
    let mut remaining = earlier().chain([current]).filter(|id| !progress.unpublished.contains(id)).peekable();
    if remaining.peek().is_none() {
        return Ok(None);
    }
    // Only after a consistent list does the cache hold every claim that earlier leaders made.
    if !view.listed {
        return Err(Step::Wait);
    }
    let scope = (target.multi_node && earlier().next().is_none()).then(|| current.clone());
    progress.need_turn(Turn { handle: target.handle.clone(), node_id: scope })?;
    if !progress.evidence.attachment {
        return Err(Step::Do(Request::ReadAttachment));
    }
    // A live attachment that claims the same ID wants the disk there, and its own detach will unpublish it.
    let claims: Vec<&Text> = live_others(view, target.handle)
        .filter(|other| other.meta.is_held_by(view.driver) && !other.has_void_claim() || other.attached)
        .flat_map(Attachment::node_ids)
        .collect();
    let Some(node_id) = remaining.find(|id| !claims.contains(id)) else { return Ok(None) };
    Ok(Some(Unpublish {
        handle: target.handle.clone(),
        node_id: node_id.clone(),
        superseded: node_id != current,
        secrets: progress.need_secret(target.secret)?,
        migrated: target.migrated,
    }))
}

fn live_others<'a>(view: &View<'a>, handle: &Text) -> impl Iterator<Item = &'a Attachment> + use<'a> {
    let own = &view.attachment.meta.uid;
    view.others.attachments_of(handle).into_iter().filter(move |other| other.meta.uid != *own && !other.meta.deleting)
}

fn target<'a>(view: &View<'a>, progress: &Progress) -> Result<Target<'a>, Step> {
    let attachment = view.attachment;
    let of_spec = |spec: &'a Spec| Target {
        handle: &spec.handle,
        secret: spec.profile.publish_secret.as_ref(),
        multi_node: spec.profile.access_modes.is_multi_node(),
        migrated: spec.profile.migrated || attachment.volume_name().is_none(),
    };
    let name = match &attachment.source {
        Source::Inline(spec) => return Ok(of_spec(spec)),
        Source::Volume(name) => name,
        Source::Unknown => return Err(Step::Refuse(super::UNKNOWN_SOURCE.into())),
    };
    let fitting = view.volume.filter(|volume| volume.is_served_by(&view.driver.name));
    let spec = fitting.and_then(|volume| volume.spec.as_ref().ok()).filter(|spec| attachment.name_fits(&spec.handle));
    let record = attachment.record().filter(|record| attachment.name_fits(&record.handle));
    match (spec, record) {
        (Some(spec), Some(record)) if spec.handle == record.handle => Ok(of_spec(spec)),
        (_, Some(record)) => {
            Ok(Target { handle: &record.handle, secret: record.secret.as_ref(), multi_node: false, migrated: false })
        }
        // With no record to agree with it, a cached volume could be an earlier one of the same name.
        (Some(spec), None) if progress.evidence.volume.is_some() || progress.turn.is_none() => Ok(of_spec(spec)),
        _ => Err(progress.blame_volume(name, unidentified(view, name))),
    }
}

fn unidentified(view: &View, volume: &Text) -> String {
    let attachment = view.attachment;
    let state = if view.volume.is_some() { "is not the one that was attached" } else { "not found" };
    let record = match (attachment.unreadable_record(), attachment.record()) {
        (Some(unreadable), _) => unreadable.to_string(),
        (None, Some(record)) => format!(
            "the handle {:?} in the annotation {} does not fit the attachment's name",
            record.handle, RECORD_ANNOTATION
        ),
        (None, None) => "the attachment does not record its handle".into(),
    };
    format!("PersistentVolume {volume:?} {state}, and {record}")
}

//! The disk to unpublish, which outlives its PersistentVolume.

use std::sync::Arc;

use super::{
    action::{Action, LockScope, Step, VolumeLock},
    progress::Progress,
    view::View,
};
use crate::model::{Attachment, Origin, SecretRef, Secrets, Source, Spec, Text, Unpublish, Volume, disk, names};

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub handle: Text,
    /// The name of the PersistentVolume, which may be gone or replaced.
    pub volume: Option<Text>,
    pub secret: Option<Arc<SecretRef>>,
    scope: LockScope,
    origin: Origin,
}

impl Target {
    pub fn of_spec(spec: &Spec, volume: Option<&Text>) -> Self {
        Self {
            handle: spec.handle.clone(),
            volume: volume.cloned(),
            secret: spec.profile.publish_secret.clone(),
            scope: LockScope::of(spec),
            origin: spec.profile.origin,
        }
    }

    /// What was published for `attachment`, given what has its PersistentVolume's name now.
    pub fn of(attachment: &Attachment, volume: Option<&Volume>) -> Option<Self> {
        let name = attachment.volume_name();
        if let Source::Inline(spec) = &attachment.source {
            return Some(Self::of_spec(spec, None));
        }
        let spec = volume.filter(|it| it.is_served_by(&attachment.attacher)).and_then(|it| it.spec.as_ref().ok());
        let spec = spec.filter(|spec| attachment.name_fits(&spec.handle));
        let Some(record) = attachment.record().filter(|record| attachment.name_fits(&record.handle)) else {
            return spec.map(|spec| Self::of_spec(spec, name));
        };
        let handle = record.published_handle().clone();
        Some(match spec.filter(|spec| disk::is_same_in_volume(&attachment.attacher, &spec.handle, &handle)) {
            Some(spec) => Self { handle, ..Self::of_spec(spec, name) },
            None => Self { handle, secret: record.secret.clone(), ..Self::unidentified(attachment) },
        })
    }

    /// With an empty handle, so that it can only be reported.
    pub fn unidentified(attachment: &Attachment) -> Self {
        let volume = attachment.volume_name().cloned();
        Self { handle: Text::default(), volume, secret: None, scope: LockScope::ThisNode, origin: Origin::Csi }
    }

    /// The live attachments that want the disk on `node_id`, and whose own detach will unpublish it.
    pub fn wanted_by(&self, view: &View, node: &str, node_id: &str) -> Vec<Arc<Attachment>> {
        let mut found = view.attachments_of(&self.handle, self.volume.as_ref(), Some(node_id));
        // Without a record or a PersistentVolume, only its name tells an attachment's disk.
        let (driver, unlocated) = (&view.driver.name, disk::unlocated(&view.driver.name, &self.handle));
        let names =
            [&*self.handle].into_iter().chain(unlocated.as_deref()).map(|it| names::attachment(it, driver, node));
        let named = names.filter_map(|name| view.objects.attachment(&name));
        found.extend(named.filter(|other| other.node_id.as_deref() == Some(node_id)));
        found.retain(|other| !other.meta.deleting && (other.attached || other.has_intent(view.driver)));
        found
    }

    /// `Ok` once no live attachment on `node_id` can want the disk unknown to [`Self::wanted_by`].
    ///
    /// The Go attacher records no disk, and the watch that would bring the volume of its attachment may lag.
    pub fn need_no_unidentified_user(&self, view: &View, node_id: &str, progress: &Progress) -> Step<()> {
        for other in view.objects.unidentified_attachments(Some(node_id)) {
            if !other.meta.deleting && progress.need_is_of_disk(view, &other, &self.handle)? {
                return Err(Action::Requeue);
            }
        }
        Ok(())
    }

    pub fn lock(&self, view: &View, node_id: &Text) -> VolumeLock {
        VolumeLock { disk: view.disk(&self.handle), node_id: node_id.clone(), scope: self.scope }
    }

    pub fn unpublish(&self, node_id: &Text, secrets: Secrets) -> Unpublish {
        let (handle, node_id) = (self.handle.clone(), node_id.clone());
        Unpublish { handle, node_id, superseded: false, secrets, origin: self.origin }
    }
}

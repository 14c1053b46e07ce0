//! What is written to a PersistentVolume outside an attach: the notes of its orphans, and our finalizer's removal.

use super::{action::Request, orphan::Orphans, view::View};
use crate::model::{Driver, Volume, VolumeChange};

/// The next write that `volume` needs, if any.
pub fn reconcile(view: &View, orphans: &Orphans, volume: &Volume) -> Option<Request> {
    orphans.save(view, volume).or_else(|| {
        let may_release = is_leaving(volume, view.driver)
            && view.knowledge.attachments_listed
            && !view.objects.is_named(&volume.meta.name)
            && !orphans.holds(view, volume);
        may_release.then(|| Request::PatchVolume(volume.meta.clone(), VolumeChange::RemoveFinalizer))
    })
}

/// Whether `volume` holds our finalizer but is deleted, or is back with its in-tree plugin.
pub fn is_leaving(volume: &Volume, driver: &Driver) -> bool {
    let rolled_back = volume.migrated_to.as_ref().is_some_and(|to| *to != driver.name);
    volume.meta.is_held_by(driver) && (volume.meta.deleting || rolled_back)
}

/// Whether the change from `before` to `after` may have removed the cause of a failure. Our own writes have not.
pub fn may_end_failure(before: Option<&Volume>, after: &Volume, driver: &Driver) -> bool {
    before.is_none_or(|before| {
        let ours = !before.meta.is_held_by(driver) && after.meta.is_held_by(driver) || before.notes != after.notes;
        !ours || before.meta.uid != after.meta.uid || before.spec != after.spec
    })
}

//! When our finalizer leaves a PersistentVolume, and which of its changes matter to its attachments.

use super::View;
use crate::model::{Driver, Volume};

pub fn may_release(view: &View, volume: &Volume) -> bool {
    is_leaving(volume, view.driver) && !view.objects.is_named(&volume.meta.name)
}

/// Whether `volume` holds our finalizer but is deleted, or is back with its in-tree plugin.
pub fn is_leaving(volume: &Volume, driver: &Driver) -> bool {
    let rolled_back = volume.migrated_to.as_ref().is_some_and(|to| *to != driver.name);
    volume.meta.is_held_by(driver) && (volume.meta.deleting || rolled_back)
}

/// Whether the change from `before` to `after` may have removed the cause of a failure. Our own writes have not.
pub fn may_end_failure(before: Option<&Volume>, after: &Volume, driver: &Driver) -> bool {
    before.is_none_or(|before| {
        let is_ours = !before.meta.is_held_by(driver) && after.meta.is_held_by(driver) || before.notes != after.notes;
        let rest = |it: &Volume| (it.meta.uid.clone(), it.meta.deleting, it.spec.clone(), it.migrated_to.clone());
        !is_ours || rest(before) != rest(after)
    })
}

//! When our finalizer leaves a PersistentVolume.

use crate::model::{Driver, Volume};

/// What is known of the attachments that name a volume.
#[derive(Clone, Copy, Debug)]
pub struct Use {
    /// The attachments were listed consistently in this term.
    pub listed: bool,
    /// An attachment of any driver names the volume, or we are still at work on one that did.
    pub named: bool,
}

/// Whether `volume` holds our finalizer but is deleted, or is back with its in-tree plugin.
pub fn is_leaving(volume: &Volume, driver: &Driver) -> bool {
    let rolled_back = volume.migrated_to.as_ref().is_some_and(|to| *to != driver.name);
    volume.meta.is_held_by(driver) && (volume.meta.deleting || rolled_back)
}

pub fn may_release(volume: &Volume, driver: &Driver, usage: Use) -> bool {
    is_leaving(volume, driver) && usage.listed && !usage.named
}

/// Whether the change from `before` to `after` may have removed the cause of a failure. Our own finalizer has not.
pub fn wakes(before: Option<&Volume>, after: &Volume, driver: &Driver) -> bool {
    before.is_none_or(|before| {
        let only_held = !before.meta.is_held_by(driver) && after.meta.is_held_by(driver) && before.spec == after.spec;
        before.meta.uid != after.meta.uid || !only_held
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{driver, held, spec, volume};

    fn ours(deleting: bool, migrated_to: Option<&str>) -> Volume {
        let mut volume = volume("v");
        volume.meta.deleting = deleting;
        Volume { meta: held(volume.meta), migrated_to: migrated_to.map(Into::into), ..volume }
    }

    #[test]
    fn release() {
        let unused = Use { listed: true, named: false };
        for (case, volume, usage, expected) in [
            ("deleted", ours(true, None), unused, true),
            ("live", ours(false, None), unused, false),
            ("not held", Volume { meta: volume("v").meta, ..ours(true, Some("")) }, unused, false),
            ("named", ours(true, None), Use { named: true, ..unused }, false),
            ("not listed", ours(true, None), Use { listed: false, ..unused }, false),
            ("migrated", ours(false, Some(&driver().name)), unused, false),
            ("rolled back", ours(false, Some("")), unused, true),
            ("rolled back but named", ours(false, Some("")), Use { named: true, ..unused }, false),
        ] {
            assert_eq!(may_release(&volume, &driver(), usage), expected, "{case}");
        }
    }

    #[test]
    fn every_change_but_our_own_wakes() {
        let (bare, ours) = (volume("v"), ours(false, None));
        assert!(wakes(None, &bare, &driver()));
        assert!(wakes(Some(&ours), &ours, &driver()));
        assert!(wakes(Some(&bare), &Volume { spec: Ok(spec("other")), ..ours.clone() }, &driver()));
        assert!(!wakes(Some(&bare), &ours, &driver()));
    }
}

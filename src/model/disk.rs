//! When two handles are one disk.
//!
//! Mostly only if they are equal. But Kubernetes makes the handle of an in-tree GCE disk from a label and that of an
//! Azure file share from an annotation, and both can change; and Azure ignores case in a disk's URI.

use std::borrow::Cow;

use super::{
    Text, fingerprint,
    in_tree::{AZURE_DISK, AZURE_FILE, GCE_PD, UNSPECIFIED},
};

/// What locks and indexes know a disk by. All handles of a disk have one key; two disks may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DiskKey(u64);

impl DiskKey {
    pub fn of(driver: &str, handle: &str) -> Self {
        Self(fingerprint(&name(driver, handle)))
    }
}

/// Whether two handles from any sources are one disk.
pub fn is_same(driver: &str, a: &str, b: &str) -> bool {
    match (GceDisk::parse(driver, a), GceDisk::parse(driver, b)) {
        (Some(a), Some(b)) => {
            let either = |a, b| a == UNSPECIFIED || b == UNSPECIFIED;
            a.name == b.name
                && (a.project == b.project || either(a.project, b.project))
                && ((a.scope, a.location) == (b.scope, b.location) || either(a.location, b.location))
        }
        _ => name(driver, a) == name(driver, b),
    }
}

/// Whether two handles that were read under one PersistentVolume's name, at different times, are one disk.
pub fn is_same_in_volume(driver: &str, a: &str, b: &str) -> bool {
    is_same(driver, a, b) || may_change(driver, a) && may_change(driver, b) && name(driver, a) == name(driver, b)
}

/// Whether two handles are one disk, given the name of the PersistentVolume, if any, that each was read under.
pub fn is_same_through(
    driver: &str,
    (a, a_volume): (&str, Option<&Text>),
    (b, b_volume): (&str, Option<&Text>),
) -> bool {
    if a_volume.is_some() && a_volume == b_volume { is_same_in_volume(driver, a, b) } else { is_same(driver, a, b) }
}

/// Whether the PersistentVolume with this handle may have had another, so that no hash of it proves anything.
pub fn may_change(driver: &str, handle: &str) -> bool {
    driver == AZURE_FILE || GceDisk::parse(driver, handle).is_some_and(|disk| disk.project == UNSPECIFIED)
}

/// The handle that the PersistentVolume had before it got its zone label or resource group annotation.
pub fn unlocated(driver: &str, handle: &str) -> Option<String> {
    may_change(driver, handle).then(|| match driver {
        AZURE_FILE => format!("#{}", name(driver, handle)),
        _ => format!("projects/{UNSPECIFIED}/zones/{UNSPECIFIED}/disks/{}", name(driver, handle)),
    })
}

/// What all of a disk's handles have in common.
fn name<'a>(driver: &str, handle: &'a str) -> Cow<'a, str> {
    match driver {
        AZURE_DISK => handle.to_ascii_lowercase().into(),
        // A storage account's name is unique without its resource group.
        AZURE_FILE => handle.split_once('#').map_or(handle, |(_group, share)| share).into(),
        _ => GceDisk::parse(driver, handle).map_or(handle, |disk| disk.name).into(),
    }
}

struct GceDisk<'a> {
    project: &'a str,
    /// `zones` or `regions`.
    scope: &'a str,
    location: &'a str,
    name: &'a str,
}

impl<'a> GceDisk<'a> {
    fn parse(driver: &str, handle: &'a str) -> Option<Self> {
        match (driver == GCE_PD).then(|| handle.split('/').collect::<Vec<_>>())?[..] {
            ["projects", project, scope, location, "disks", name] => Some(Self { project, scope, location, name }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gce(short: &str) -> String {
        let (project, rest) = short.split_once('/').unwrap();
        let (location, name) = rest.rsplit_once('/').unwrap();
        format!("projects/{project}/{location}/disks/{name}").replace('?', UNSPECIFIED)
    }

    #[test]
    fn gce_handles_are_one_disk_unless_a_part_that_both_give_differs() {
        for (a, b, anywhere, in_one_volume) in [
            ("?/zones/?/d", "p/zones/z/d", true, true),
            ("?/zones/?/d", "?/regions/r/d", true, true),
            ("?/zones/z/d", "p/zones/z/d", true, true),
            ("?/zones/z/d", "?/zones/y/d", false, true),
            ("?/zones/z/d", "?/regions/z/d", false, true),
            ("p/zones/z/d", "p/zones/y/d", false, false),
            ("p/zones/z/d", "q/zones/z/d", false, false),
            ("?/zones/?/d", "?/zones/?/e", false, false),
        ] {
            let (a, b) = (gce(a), gce(b));
            for (a, b) in [(&a, &b), (&b, &a)] {
                assert_eq!(
                    [is_same(GCE_PD, a, b), is_same_in_volume(GCE_PD, a, b)],
                    [anywhere, in_one_volume],
                    "{a} {b}"
                );
                assert!(!in_one_volume || DiskKey::of(GCE_PD, a) == DiskKey::of(GCE_PD, b));
                assert!(!is_same_in_volume("another.driver", a, b));
            }
        }
        assert_eq!(unlocated(GCE_PD, &gce("?/regions/r/d")), Some(gce("?/zones/?/d")));
        assert_eq!(unlocated(GCE_PD, &gce("p/zones/z/d")), None);
    }

    #[test]
    fn azure_ignores_a_disks_case_and_a_shares_resource_group() {
        assert!(is_same(AZURE_DISK, "/resourceGroups/MC_a/disks/d", "/resourcegroups/mc_a/disks/d"));
        assert!(is_same(AZURE_FILE, "#account#share#pv#ns", "group#account#share#pv#ns"));
        assert!(!is_same(AZURE_FILE, "group#account#share#pv#ns", "group#account#other#pv#ns"));
        assert!(!is_same("another.driver", "d", "D"));
        assert_eq!(unlocated(AZURE_FILE, "group#account#share").as_deref(), Some("#account#share"));
    }
}

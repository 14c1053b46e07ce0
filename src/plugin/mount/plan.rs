//! The kubelet's rule for who applies a group to a volume.

use crate::{model::Profile, plugin::objects::GroupPolicy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    Driver,
    Us,
    /// For this reason.
    Nobody(&'static str),
}

pub fn group_by(profile: &Profile, policy: GroupPolicy, driver_takes_group: bool, read_only: bool) -> GroupBy {
    let single_writer = profile.access_modes.read_write_once || profile.access_modes.read_write_once_pod;
    match policy {
        _ if profile.block => GroupBy::Nobody("it is a block volume"),
        _ if driver_takes_group => GroupBy::Driver,
        _ if read_only => GroupBy::Nobody("the mount is read-only"),
        GroupPolicy::File => GroupBy::Us,
        GroupPolicy::None => GroupBy::Nobody("the driver's fsGroupPolicy is None"),
        GroupPolicy::ReadWriteOnceWithFsType if single_writer && !profile.fs_type.is_empty() => GroupBy::Us,
        GroupPolicy::ReadWriteOnceWithFsType => {
            GroupBy::Nobody("the driver's fsGroupPolicy asks for a ReadWriteOnce volume with an fsType")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{GroupPolicy::ReadWriteOnceWithFsType as Usual, *};

    #[test]
    fn the_group_is_applied_as_by_the_kubelet() {
        for (mode, fs_type, policy, traits, expected) in [
            ("ReadWriteOnce", "ext4", Usual, "", Some(GroupBy::Us)),
            ("ReadWriteOncePod", "ext4", Usual, "", Some(GroupBy::Us)),
            ("ReadWriteOnce", "", Usual, "", None),
            ("ReadWriteMany", "nfs", Usual, "", None),
            ("ReadWriteMany", "", GroupPolicy::File, "", Some(GroupBy::Us)),
            ("ReadWriteOnce", "ext4", GroupPolicy::File, "read-only", None),
            ("ReadWriteOnce", "ext4", GroupPolicy::None, "", None),
            ("ReadWriteOnce", "ext4", GroupPolicy::None, "takes-group", Some(GroupBy::Driver)),
            ("ReadWriteOnce", "", GroupPolicy::File, "block takes-group", None),
        ] {
            let (access_modes, block) = ([mode].into_iter().collect(), traits.contains("block"));
            let profile = Profile { access_modes, block, fs_type: fs_type.into(), ..Profile::default() };
            let by = group_by(&profile, policy, traits.contains("takes-group"), traits.contains("read-only"));
            assert_eq!(Some(by).filter(|by| !matches!(by, GroupBy::Nobody(_))), expected, "{mode} {policy:?} {traits}");
        }
    }
}

//! How a volume is to be used, in CSI's terms.

use crate::model::{AccessMode, AccessModes, AccessType, Capability, Profile, Text};

/// On error, gives words that follow the volume's name.
pub fn of(
    profile: &Profile,
    single_node_multi_writer: bool,
    default_fs_type: &Text,
) -> Result<Capability, &'static str> {
    let access = if profile.block {
        AccessType::Block
    } else {
        let fs_type = if profile.fs_type.is_empty() { default_fs_type } else { &profile.fs_type };
        AccessType::Mount { fs_type: fs_type.clone(), options: profile.mount_options.clone() }
    };
    Ok(Capability { access, mode: mode(profile.access_modes, single_node_multi_writer)? })
}

fn mode(modes: AccessModes, single_node_multi_writer: bool) -> Result<AccessMode, &'static str> {
    let single_node = |precise| if single_node_multi_writer { precise } else { AccessMode::SingleNodeWriter };
    match modes {
        AccessModes { read_write_once_pod: true, .. } if modes.read_write_once || modes.is_multi_node() => {
            Err("combines ReadWriteOncePod with other access modes")
        }
        AccessModes { read_write_once_pod: true, .. } => Ok(single_node(AccessMode::SingleNodeSingleWriter)),
        AccessModes { read_write_many: true, .. } => Ok(AccessMode::MultiNodeMultiWriter),
        AccessModes { read_only_many: true, read_write_once: true, .. } => {
            Err("has the access modes ReadOnlyMany and ReadWriteOnce, which CSI cannot express together")
        }
        AccessModes { read_only_many: true, .. } => Ok(AccessMode::MultiNodeReaderOnly),
        AccessModes { read_write_once: true, .. } => Ok(single_node(AccessMode::SingleNodeMultiWriter)),
        _ => Err("has no access mode that CSI knows"),
    }
}

#[cfg(test)]
mod tests {
    use super::{AccessMode::*, *};

    #[test]
    fn access_modes() {
        for (names, plain, precise) in [
            ("ReadWriteOnce", Some(SingleNodeWriter), Some(SingleNodeMultiWriter)),
            ("ReadWriteOncePod", Some(SingleNodeWriter), Some(SingleNodeSingleWriter)),
            ("ReadOnlyMany", Some(MultiNodeReaderOnly), Some(MultiNodeReaderOnly)),
            ("ReadWriteMany ReadOnlyMany ReadWriteOnce", Some(MultiNodeMultiWriter), Some(MultiNodeMultiWriter)),
            ("ReadOnlyMany ReadWriteOnce", None, None),
            ("ReadWriteOncePod ReadWriteMany", None, None),
            ("ReadWriteOncePod ReadWriteOnce", None, None),
            ("WriteOnly", None, None),
        ] {
            let modes = names.split(' ').collect();
            assert_eq!((mode(modes, false).ok(), mode(modes, true).ok()), (plain, precise), "{names}");
        }
    }
}

//! Next steps that several links share. None may lose data, and a risky one starts with what to confirm.

use crate::plugin::{decide::errors::ErrorKind, snapshot::split};

pub const KEEP_DATA: &str = "To keep the data, first set the PersistentVolume's reclaim policy to Retain.";

/// A command of kubectl about a namespaced object.
pub fn kubectl(verb: &str, key: &str) -> String {
    let (namespace, name) = split(key);
    format!("kubectl {verb} {name} -n {namespace}")
}

pub fn logs(pod: &str) -> String {
    kubectl("logs --all-containers", pod)
}

/// For an error of a driver's controller, which talks to the storage system.
pub fn for_controller_error(kind: ErrorKind) -> &'static str {
    use ErrorKind::*;
    match kind {
        ApiServer => "The API server refuses the driver's controller. Give its role the right, or mend the webhook.",
        Denied => {
            "The storage system refuses the driver. Check the driver's credentials, and their permissions for the \
             disk, the machine and any encryption key."
        }
        MissingSecret => "Create the Secret that the error names.",
        Throttled => "The storage system limits the driver's requests. Raise that quota or rate limit, or wait.",
        Full => {
            "The machine is at its limit of disks. Make room: move a pod to another node, and look in the storage \
             system for disks that Kubernetes does not count. Then lower the limit that the driver reports."
        }
        InUse | Busy => {
            "The storage system says that the disk is in use. See there which machine has it. Only once that is off \
             or has unmounted it, detach it there."
        }
        WrongPlace => {
            "The disk cannot reach this node. Run the pod in the disk's zone, and give the PersistentVolume a node \
             affinity that says so."
        }
        Gone => {
            "See in the storage system whether the disk and the machine exist under these IDs, in the driver's account \
             and region. A deleted disk must be restored from a snapshot or backup."
        }
        NotReady => "See in the storage system what state the disk and the machine are in, and mend that there.",
        Unreachable => "The driver cannot reach the storage system. Check that, then DNS, network and certificates.",
        DriverDown => "The driver's container has stopped or restarts. Read its log in the driver's controller pod.",
        Unsupported => {
            "The driver refuses the request. Check the PersistentVolume's handle and modes, and that the machine \
             takes such a disk."
        }
        Slow => {
            "The driver or its storage system is slow or hangs; the driver's log says which. If calls succeed when \
             given longer, raise the attacher's --timeout."
        }
        Masked => "The driver is busy with an earlier call, or backs off after one. Its log has the real error.",
        Silence | Unregistered | Deleting | FileSystem | StaleMount | MissingTool | Other => {
            "Look at the disk and the machine in the storage system, and read the log of the driver's controller pod."
        }
    }
}

/// For an error of the kubelet or of a driver's node plugin.
pub fn for_mount_error(kind: ErrorKind) -> &'static str {
    use ErrorKind::*;
    match kind {
        FileSystem => {
            "Do not format it. Take a snapshot first. Then compare fsType and the mount options with the disk, read \
             dmesg, and only then repair the file system, unmounted."
        }
        InUse => "Another machine may still use the disk. Unlock it only once that machine is off or has unmounted it.",
        Busy => {
            "Something on the node holds the device or the path, such as multipathd or an old mount. Find and end that."
        }
        StaleMount => {
            "An old mount is broken, as after a restart of the driver. Unmount the path that the error names."
        }
        MissingTool => "The node lacks a program or kernel module that this mount needs. Install it there.",
        Denied | ApiServer => {
            "Access is refused. Check the volume's credentials, and the permissions or exports for this node."
        }
        MissingSecret => "Create the Secret that the error names.",
        Unreachable => "The node cannot reach the storage server. Check that it runs, then DNS, network and firewall.",
        NotReady => "See in the storage system what state the volume is in, and mend that there.",
        Gone => "Check that what the error names exists, under that name.",
        Unsupported => {
            "Check the volume's mount options, fsType and modes against what the driver and the node support."
        }
        Slow | Masked => {
            "A mount hangs or is slow. Check the node's network path to the storage, and for a long fsck or chown."
        }
        DriverDown => "The driver's node plugin does not answer. Check that its pod runs there.",
        Silence | Unregistered | Deleting | Throttled | Full | WrongPlace | Other => "Fix what the error names.",
    }
}

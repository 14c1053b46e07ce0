//! Words that several rules share.

use crate::plugin::{
    decide::age,
    objects::{Attachment, Node, Outage},
    snapshot::split,
};

const TAINT: &str = "node.kubernetes.io/out-of-service";

pub const CHECK_ATTACHER: &str = "Check the driver's controller pod and the log of its attacher container.";
pub const RESTART_CONTROLLER_MANAGER: &str =
    "If this lasts, read the log of kube-controller-manager, and restart it so that it rebuilds its state.";

pub fn describe(kind: &str, key: &str) -> String {
    let (namespace, name) = split(key);
    format!("kubectl describe {kind} {name} -n {namespace}")
}

/// A command of ours about the attachment's volume and node, or a look at the node if it has no PersistentVolume.
pub fn command(verb: &str, Attachment { core, .. }: &Attachment) -> String {
    match core.volume_name() {
        Some(volume) => format!("kubectl attachments {verb} {volume} --node {}", core.node),
        None => format!("kubectl attachments list --node {}", core.node),
    }
}

pub fn outage(outage: &Outage, now: i64) -> String {
    let since = jiff::Timestamp::from_second(outage.since).unwrap_or_default();
    format!("{} since {since} ({} ago)", outage.state(), age(now.saturating_sub(outage.since)))
}

pub fn dead_node(name: &str, node: &Node) -> String {
    if node.out_of_service {
        return format!(
            "{name} has the taint {TAINT}, so Kubernetes now deletes its pods and detaches their volumes. If it does \
             not, look for pods that tolerate the taint or have finalizers, and check kube-controller-manager."
        );
    }
    format!(
        "Kubernetes forces the detach 6 minutes after the pod is gone, unless that is disabled, but a pod on a dead \
         node stays Terminating. Bring {name} back, or make sure that the machine is powered off and only then run: \
         kubectl taint nodes {name} {TAINT}=nodeshutdown:NoExecute"
    )
}

pub fn remove_taint(name: &str) -> String {
    format!("If the machine has been restarted since, run: kubectl taint nodes {name} {TAINT}-")
}

pub fn deleted_node(attachment: &Attachment) -> String {
    format!(
        "Deleting a Node does not stop its machine. Make sure that it is powered off or gone, and only then run: {} \
         --force",
        command("detach", attachment)
    )
}

pub fn stuck_mount(node: &str) -> String {
    format!(
        "The kubelet on {node} has to unmount it, and Kubernetes never forces a detach from a Ready node. If this \
         lasts, read the logs of that kubelet and of the driver's node plugin, and end what keeps the mount busy."
    )
}

/// What the gRPC code in a driver's error usually means.
pub fn for_error(message: &str) -> &'static str {
    let code = message.split_once("rpc error: code = ").and_then(|(_, rest)| rest.split(' ').next());
    match code.unwrap_or_default() {
        "DeadlineExceeded" => {
            "The back end is slow. If its calls always take this long, raise the attacher's --timeout."
        }
        "ResourceExhausted" => "The machine has no room for a disk. Look for disks that Kubernetes does not know of.",
        "FailedPrecondition" => "See in the storage system whether another machine has the disk.",
        "NotFound" => "See in the storage system whether the disk and the machine still exist.",
        "PermissionDenied" | "Unauthenticated" => "Check the driver's credentials, and the volume's Secret.",
        _ => "Fix what the error names.",
    }
}

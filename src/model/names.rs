//! Names that Kubernetes, the Go attacher and we must agree on.

use sha2::{Digest, Sha256};

/// The node ID of the latest publish. The Go attacher reads and writes it too.
pub const NODE_ID_ANNOTATION: &str = "csi.alpha.kubernetes.io/node-id";
/// Holds a [`Record`](super::Record).
pub const RECORD_ANNOTATION: &str = "external-attacher/published";
/// On a PersistentVolume, holds [`OrphanNotes`](super::OrphanNotes).
pub const ORPHANS_ANNOTATION: &str = "external-attacher/orphans";
/// Holds a [`Mark`](super::Mark).
pub const MARK_ANNOTATION: &str = "external-attacher/mounted";
/// Any change of its value ends the attachment's backoff.
pub const RETRY_ANNOTATION: &str = "external-attacher/retry";
pub const MIGRATED_TO_ANNOTATION: &str = "pv.kubernetes.io/migrated-to";
pub const LEASE_PREFIX: &str = "external-attacher-leader-";

pub fn sanitise(name: &str) -> String {
    let mut clean: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    if clean.ends_with('-') {
        clean.push('X');
    }
    clean
}

pub fn finalizer(driver: &str) -> String {
    format!("external-attacher/{}", sanitise(driver))
}

pub fn lease(driver: &str) -> String {
    sanitise(&format!("{LEASE_PREFIX}{driver}"))
}

/// The name under which Kubernetes creates, and the kubelet looks for, a VolumeAttachment.
pub fn attachment(handle: &str, driver: &str, node: &str) -> String {
    let digest = Sha256::new().chain_update(handle).chain_update(driver).chain_update(node).finalize();
    format!("csi-{}", hex::encode(digest))
}

/// Whether `name` has the form of [`attachment`].
pub fn is_hashed(name: &str) -> bool {
    let is_digest = |hex: &str| hex.len() == 64 && hex.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    name.strip_prefix("csi-").is_some_and(is_digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_the_go_attachers() {
        assert_eq!(finalizer("ebs.csi.aws.com"), "external-attacher/ebs-csi-aws-com");
        assert_eq!(finalizer("Odd_é"), "external-attacher/Odd--X");
        assert_eq!(lease("ebs.csi.aws.com"), "external-attacher-leader-ebs-csi-aws-com");
    }

    #[test]
    fn attachment_names_match_kubernetes() {
        let name = attachment("vol-0123", "ebs.csi.aws.com", "node-1");
        assert_eq!(name, "csi-07ecfc852da5dfbbd7b01cdb93df1864837f37ce73ed4e3cb83ccc4a0168a004");
        assert!(is_hashed(&name));
        assert!(!is_hashed("csi-by-hand"));
    }
}

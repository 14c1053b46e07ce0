//! What each feature gate means here.

use std::collections::BTreeMap;

/// Gates that give an attacher work which this one does not do, and what would go wrong without it.
/// The Go attacher v4.12 refuses them too, as unknown.
const UNSUPPORTED: [(&str, &str); 1] = [(
    "CSIControllerGetNodeInfo",
    "this attacher does not call ControllerGetNodeInfo, so nodes that rely on it would never register the driver",
)];

pub struct Gates {
    pub error_codes: bool,
    pub release_lease_on_exit: bool,
    pub warnings: Vec<String>,
}

pub fn check(mut given: BTreeMap<String, bool>) -> Result<Gates, String> {
    let mut warnings = Vec::new();
    for (name, reason) in UNSUPPORTED {
        match given.remove(name) {
            Some(true) => return Err(format!("--feature-gates: {name} is not supported: {reason}")),
            // `AllAlpha` covers only the gates that a program knows, so v4.12 starts with it, and so must we.
            None if given.get("AllAlpha") == Some(&true) => {
                warnings.push(format!("--feature-gates: AllAlpha does not switch on {name}: {reason}"));
            }
            Some(false) | None => {}
        }
    }
    let error_codes = given.remove("MutableCSINodeAllocatableCount").unwrap_or(true);
    let release_lease_on_exit = given.remove("ReleaseLeaderElectionOnExit").unwrap_or(true);
    // The Go attacher also accepts the gates of its libraries, none of which changes what it attaches.
    warnings.extend(given.keys().map(|name| format!("--feature-gates: {name} has no effect")));
    Ok(Gates { error_codes, release_lease_on_exit, warnings })
}

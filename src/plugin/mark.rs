//! The annotation by which `mount` tells `detach` that an attachment is in use. It is stored data.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::stored;

pub const ANNOTATION: &str = "external-attacher/mounted";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// Paths on the attachment's node.
    pub targets: BTreeSet<String>,
}

impl Mark {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        stored::parse(json).map_err(|error| format!("the annotation {ANNOTATION} is unreadable: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable() {
        let mark: Mark = stored::tests::round_trip(include_str!("../../tests/fixtures/mounted-v1.json"));
        assert_eq!(Vec::from_iter(mark.targets), ["/mnt/copy", "/mnt/rescue"]);
    }
}

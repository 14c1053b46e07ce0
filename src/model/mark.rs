//! The annotation by which the plugin's `mount` says that an attachment is in use, although no pod needs it.
//!
//! ```json
//! {"version":1,"targets":["/mnt/rescue"]}
//! ```

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Unreadable, names::MARK_ANNOTATION, stored};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark {
    /// Paths on the attachment's node.
    pub targets: BTreeSet<String>,
}

impl Mark {
    pub fn parse(json: &[u8]) -> Result<Self, Unreadable> {
        stored::parse_annotation(MARK_ANNOTATION, json)
    }

    /// The annotation's value, or `None` if it should be absent.
    pub fn to_json(&self) -> Option<String> {
        (!self.targets.is_empty()).then(|| stored::to_json(self))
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

//! Finds the attached volumes that the back end has lost.

use std::collections::{HashMap, HashSet};

use crate::model::{Attachment, Driver, Node, Text, Volume, in_tree};

/// A listing that goes on for longer is taken to be endless.
const MAX_PAGES: usize = 200_000;

/// One comparison of `ListVolumes` with the attachments.
///
/// It expects only what was attached before the first page was asked for, and holds nothing of the pages, so neither a
/// slow listing nor a huge one can mislead or overwhelm it.
#[derive(Default)]
pub struct Audit {
    /// By handle and node ID: the attachments, as name and UID, that no page has shown yet.
    unseen: HashMap<(Text, Text), Vec<(Text, Text)>>,
    /// Handles as the driver lists them, where they differ from ours.
    aliases: HashMap<(Text, Text), Text>,
    tokens: HashSet<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the listing does not end: its page tokens repeat, or there are more than {MAX_PAGES}")]
pub struct Endless;

impl Audit {
    /// Expects the listing to show `attachment`, if it is ours and attached.
    pub fn expect(&mut self, driver: &Driver, attachment: &Attachment, volume: Option<&Volume>, node: Option<&Node>) {
        if attachment.attacher != driver.name || !attachment.attached || attachment.meta.deleting {
            return;
        }
        let node_id = node.and_then(|node| node.id.as_ref()).or(attachment.node_id.as_ref());
        let (Some(handle), Some(node_id)) = (attachment.handle(volume), node_id) else { return };
        if let Some(alias) = in_tree::listed_handle(&driver.name, handle, node_id) {
            self.aliases.insert((alias.into(), node_id.clone()), handle.clone());
        }
        let expected = (attachment.meta.name.clone(), attachment.meta.uid.clone());
        self.unseen.entry((handle.clone(), node_id.clone())).or_insert_with(|| Vec::with_capacity(1)).push(expected);
    }

    pub fn see(&mut self, handle: &str, node_id: &str) {
        let listed = (Text::from(handle), Text::from(node_id));
        self.unseen.remove(&listed);
        if let Some(ours) = self.aliases.remove(&listed) {
            self.unseen.remove(&(ours, listed.1));
        }
    }

    /// Checks that following `token` gets further.
    pub fn turn_page(&mut self, token: &str) -> Result<(), Endless> {
        if self.tokens.len() < MAX_PAGES && self.tokens.insert(token.to_owned()) { Ok(()) } else { Err(Endless) }
    }

    /// After the last page: the name and UID of each attachment that the listing left out.
    pub fn missing(self) -> Vec<(Text, Text)> {
        self.unseen.into_values().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::*;

    fn missing(audit: Audit) -> Vec<String> {
        let mut names: Vec<_> = audit.missing().into_iter().map(|(name, _)| name.to_string()).collect();
        names.sort();
        names
    }

    #[test]
    fn only_live_attached_volumes_are_missed() {
        let mut audit = Audit::default();
        let foreign = Attachment { attacher: "other".into(), ..attached("foreign", "n") };
        let kept = ["listed", "lost", "moved"].map(|volume| attached(volume, "n"));
        for attachment in kept.iter().chain([&claimed("new", "n"), &deleting(attached("old", "n")), &foreign]) {
            audit.expect(&driver(), attachment, None, Some(&node("n")));
        }
        audit.see("handle-listed", "id-n");
        audit.see("handle-moved", "id-elsewhere");
        audit.see("handle-unknown", "id-n");
        assert_eq!(missing(audit), ["lost-n", "moved-n"]);
    }

    #[test]
    fn a_translated_gce_disk_is_found_under_its_full_handle() {
        let gce = Driver::new("pd.csi.storage.gke.io", driver().can);
        let node_id = "projects/p/zones/z/instances/n";
        let volume = Volume { spec: Ok(spec("projects/UNSPECIFIED/zones/z/disks/d")), ..volume("v") };
        let attachment = Attachment {
            attacher: gce.name.clone(),
            node_id: Some(node_id.into()),
            record: None,
            ..attached("v", "n")
        };
        for (listed, expected) in [("projects/p/zones/z/disks/d", 0), ("projects/q/zones/z/disks/d", 1)] {
            let mut audit = Audit::default();
            audit.expect(&gce, &attachment, Some(&volume), None);
            audit.see(listed, node_id);
            assert_eq!(audit.missing().len(), expected);
        }
    }

    #[test]
    fn a_repeated_token_ends_the_listing() {
        let mut audit = Audit::default();
        assert_eq!(["a", "b", "a"].map(|token| audit.turn_page(token)), [Ok(()), Ok(()), Err(Endless)]);
    }
}

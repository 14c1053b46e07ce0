//! Compares the driver's `ListVolumes` with the attachments.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{orphan::Orphaned, target::Target, view::View};
use crate::model::{Attachment, DiskKey, Node, Orphan, OrphanKind, Text, disk};

/// A listing that goes on for longer is taken to be endless.
const MAX_PAGES: usize = 200_000;

/// One comparison.
///
/// It expects only what was attached before the first page was asked for, and holds nothing of the pages that is not
/// about this cluster, so neither a slow listing nor a huge one can mislead or overwhelm it.
#[derive(Default)]
pub struct DriftCheck {
    /// By disk and node ID: the attachments that no page has shown yet.
    unseen: BTreeMap<(DiskKey, Text), Vec<Expected>>,
    /// The names of this cluster's nodes, by ID.
    nodes: HashMap<Text, Text>,
    unexpected: Unexpected,
    tokens: HashSet<String>,
}

/// An attachment, and the handle that it was published with.
type Expected = (Text, Arc<Attachment>);

/// This cluster's volumes that were listed on its nodes without an attachment, by disk and node ID.
pub type Unexpected = BTreeMap<(DiskKey, Text), Orphaned>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the listing does not end: its page tokens repeat, or there are more than {MAX_PAGES}")]
pub struct Endless;

impl DriftCheck {
    pub fn new(view: &View, attachments: Vec<Arc<Attachment>>, nodes: &[Arc<Node>]) -> Self {
        let nodes = nodes.iter().filter_map(|node| Some((node.id.clone()?, node.meta.name.clone()))).collect();
        let mut check = Self { nodes, ..Self::default() };
        for attachment in attachments.into_iter().filter(|it| it.attached && !it.meta.deleting) {
            let registered = view.objects.node(&attachment.node).and_then(|node| node.id.clone());
            let handle = attachment.handle(view.volume_of(&attachment).as_deref()).cloned();
            if let Some((handle, node_id)) = handle.zip(registered.or(attachment.node_id.clone())) {
                let expected = check.unseen.entry((view.disk(&handle), node_id));
                expected.or_insert_with(|| Vec::with_capacity(1)).push((handle, attachment));
            }
        }
        check
    }

    pub fn see(&mut self, view: &View, handle: &str, node_id: &str) {
        let key = (view.disk(handle), Text::from(node_id));
        let is_listed = |ours: &str| disk::is_same(&view.driver.name, ours, handle);
        if let Some(expected) = self.unseen.get_mut(&key) {
            return expected.retain(|(ours, _)| !is_listed(ours));
        }
        let Some(node) = self.nodes.get(node_id) else { return };
        for volume in view.objects.volumes_of(key.0) {
            let Some(spec) = volume.spec.as_ref().ok().filter(|spec| is_listed(&spec.handle)) else { continue };
            if view.attachments_of(&spec.handle, Some(&volume.meta.name), Some(node_id)).is_empty() {
                let note = Orphan {
                    node: node.clone(),
                    node_id: key.1.clone(),
                    time: view.now,
                    kind: OrphanKind::Listed,
                    handle: None,
                };
                let target = Target::of_spec(spec, Some(&volume.meta.name));
                self.unexpected.insert(key.clone(), Orphaned { note, target });
            }
        }
    }

    /// Checks that following `token` gets further.
    pub fn turn_page(&mut self, token: &str) -> Result<(), Endless> {
        if self.tokens.len() < MAX_PAGES && self.tokens.insert(token.to_owned()) { Ok(()) } else { Err(Endless) }
    }

    /// After the last page: the attachments that the listing left out, and what it showed besides.
    pub fn finish(self) -> (Vec<Arc<Attachment>>, Unexpected) {
        (self.unseen.into_values().flatten().map(|(_, attachment)| attachment).collect(), self.unexpected)
    }
}

//! Compares the driver's `ListVolumes` with the attachments.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{Target, View, claims};
use crate::model::{Attachment, DiskKey, Node, Place, Text, disk};

/// A listing that goes on for longer is taken to be endless.
const MAX_PAGES: usize = 200_000;

/// One comparison.
///
/// It goes by the attachments as they were before the first page was asked for, and holds nothing of the pages that is
/// not about this cluster, so neither a slow listing nor a huge one can mislead or overwhelm it.
pub struct Comparison {
    /// By disk and node ID: the attachments that no page has shown yet.
    unseen: BTreeMap<(DiskKey, Text), Vec<Expected>>,
    /// The names of this cluster's nodes, by ID.
    nodes: HashMap<Text, Text>,
    /// For each disk with a note that has had an entry: whether one of them had a node.
    noted: BTreeMap<DiskKey, Option<bool>>,
    findings: Findings,
    tokens: HashSet<String>,
}

/// An attachment, and the handle that it was published with.
type Expected = (Text, Arc<Attachment>);

#[derive(Default)]
pub struct Findings {
    /// They say attached, and the listing leaves them out.
    pub missing: Vec<Arc<Attachment>>,
    /// They wait for an attach or a detach that the listing shows as done.
    pub reached: Vec<Arc<Attachment>>,
    /// By disk and node ID, this cluster's volumes that are on its nodes without an attachment; with the node's name.
    pub unexpected: BTreeMap<(DiskKey, Text), (Target, Text)>,
    /// The disks with a note that have an entry, and are on no node.
    pub on_no_node: BTreeSet<DiskKey>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the listing does not end: its page tokens repeat, or there are more than {MAX_PAGES}")]
pub struct Endless;

impl Comparison {
    /// `noted` are the handles of the disks that have a note.
    pub fn new<'a>(
        view: &View,
        attachments: Vec<Arc<Attachment>>,
        nodes: &[Arc<Node>],
        noted: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut unseen = BTreeMap::<_, Vec<_>>::new();
        for attachment in attachments.into_iter().filter(|it| !it.is_released(view.driver)) {
            let registered = view.objects.node(&attachment.node).and_then(|node| node.id.clone());
            let handle = attachment.handle(view.volume_of(&attachment).as_deref()).cloned();
            if let Some((handle, node_id)) = handle.zip(registered.or(attachment.node_id.clone())) {
                let expected = unseen.entry((view.disk(&handle), node_id));
                expected.or_insert_with(|| Vec::with_capacity(1)).push((handle, attachment));
            }
        }
        Self {
            unseen,
            nodes: nodes.iter().filter_map(|node| Some((node.id.clone()?, node.meta.name.clone()))).collect(),
            noted: noted.into_iter().map(|handle| (view.disk(handle), None)).collect(),
            findings: Findings::default(),
            tokens: HashSet::new(),
        }
    }

    pub fn see(&mut self, view: &View, handle: &str, node_ids: &[String]) {
        let disk = view.disk(handle);
        let is_listed = |ours: &str| disk::is_same(&view.driver.name, ours, handle);
        // One PersistentVolume stands for the disk, however many share its handle.
        let own_target = || {
            let mut volumes = view.objects.volumes_of(disk).filter(|it| it.is_attached_by(&view.driver.name));
            let volume = volumes.find(|it| it.handle().is_some_and(|ours| is_listed(ours)))?;
            Some(Target::of_spec(volume.spec.as_ref().ok()?, Some(&volume.meta.name)))
        };
        let target = std::cell::LazyCell::new(own_target);
        if let Some(has_node) =
            self.noted.get_mut(&disk).filter(|_| target.is_some() || view.objects.volumes_of(disk).next().is_none())
        {
            *has_node = Some(has_node.unwrap_or(false) || !node_ids.is_empty());
        }
        for node_id in node_ids {
            let key = (disk, Text::from(node_id));
            if let Some(expected) = self.unseen.get_mut(&key) {
                let seen = expected.extract_if(.., |(ours, _)| is_listed(ours)).map(|(_, attachment)| attachment);
                self.findings.reached.extend(seen.filter(|it| !it.attached && !it.meta.deleting));
            } else if let Some(node) = self.nodes.get(node_id.as_str())
                && let Some(target) = &*target
            {
                self.findings.unexpected.insert(key, (target.clone(), node.clone()));
            }
        }
    }

    /// Checks that following `token` gets further.
    pub fn turn_page(&mut self, token: &str) -> Result<(), Endless> {
        if self.tokens.len() < MAX_PAGES && self.tokens.insert(token.to_owned()) { Ok(()) } else { Err(Endless) }
    }

    /// After the last page.
    pub fn finish(self, view: &View) -> Findings {
        let mut findings = self.findings;
        for (_, attachment) in self.unseen.into_values().flatten() {
            if attachment.meta.deleting {
                findings.reached.push(attachment);
            } else if attachment.attached {
                findings.missing.push(attachment);
            }
        }
        // An attachment may have come while the pages did.
        findings.unexpected.retain(|(_, node_id), (target, node)| {
            let places = [Place::Node(node), Place::Id(node_id)];
            places
                .into_iter()
                .flat_map(|place| claims::attachments(view, target, place))
                .all(|it| it.is_released(view.driver))
        });
        let on_no_node = self.noted.into_iter().filter(|(_, has_node)| *has_node == Some(false));
        findings.on_no_node = on_no_node.map(|(disk, _)| disk).collect();
        findings
    }
}

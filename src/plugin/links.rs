//! What a snapshot's objects can be looked up by, so that no decision searches a whole table for each pod.

use super::{objects::*, snapshot::split};
use crate::model::{DiskKey, Text};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    Claim(Text),
    /// Two disks may share a key.
    Disk(DiskKey),
    Driver(Text),
    /// An object's own, without its namespace.
    Name(Text),
    Node(Text),
    /// A driver, and its ID for a node.
    NodeId(Text, Text),
    Role(Role),
    Uid(Text),
    Volume(Text),
}

pub trait Linked {
    fn links(&self, _key: &str) -> Vec<Link> {
        Vec::new()
    }
}

impl Linked for Pod {
    fn links(&self, _: &str) -> Vec<Link> {
        let claims = self.volumes.iter().filter_map(|volume| match &volume.source {
            PodSource::Claim { key, .. } => Some(Link::Claim(key.clone())),
            _ => None,
        });
        let roles = self.component.iter().flat_map(|it| &it.roles).map(|role| Link::Role(*role));
        claims.chain(roles).chain(self.node.clone().map(Link::Node)).collect()
    }
}

impl Linked for Attachment {
    fn links(&self, _: &str) -> Vec<Link> {
        let volume = self.core.volume_name().cloned().map(Link::Volume);
        volume.into_iter().chain([Link::Node(self.core.node.clone())]).collect()
    }
}

/// By its disk, its claim and the nodes of its orphans.
impl Linked for Volume {
    fn links(&self, _: &str) -> Vec<Link> {
        let nodes = self.core.orphans().iter().map(|orphan| Link::Node(orphan.node.clone()));
        let claim = self.claim.as_ref().map(|claim| Link::Claim(claim.key.clone()));
        nodes.chain(claim).chain(self.disk().map(|disk| Link::Disk(disk.key()))).collect()
    }
}

/// By the disks in its status.
impl Linked for Node {
    fn links(&self, _: &str) -> Vec<Link> {
        self.attached.union(&self.in_use).map(|disk| Link::Disk(disk.key())).collect()
    }
}

impl Linked for CsiNode {
    fn links(&self, _: &str) -> Vec<Link> {
        let links =
            |it: &Registration| [Link::Driver(it.driver.clone()), Link::NodeId(it.driver.clone(), it.node_id.clone())];
        self.drivers.iter().flat_map(links).collect()
    }
}

impl Linked for Event {
    fn links(&self, _: &str) -> Vec<Link> {
        vec![Link::Uid(self.about.clone())]
    }
}

impl Linked for Lease {
    fn links(&self, key: &str) -> Vec<Link> {
        vec![Link::Name(split(key).1.into())]
    }
}

impl Linked for Claim {}
impl Linked for CsiDriver {}
impl Linked for DaemonSet {}
impl Linked for Deployment {}
impl Linked for Secret {}
impl Linked for StatefulSet {}
impl Linked for StorageClass {}

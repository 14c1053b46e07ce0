//! Nodes, and the drivers that are registered on them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Disk, Taint};
use crate::model::Text;

pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// The controller manager attaches its volumes, and not its kubelet.
    pub managed: bool,
    pub attached: BTreeSet<Disk>,
    pub in_use: BTreeSet<Disk>,
    pub created: i64,
    pub outage: Option<Outage>,
    pub out_of_service: bool,
    /// It is cordoned, being deleted, or picked for removal by an autoscaler.
    pub draining: bool,
    /// Those that keep pods away, apart from what `outage` says.
    pub taints: Vec<Taint>,
    pub labels: BTreeMap<String, String>,
}

impl Node {
    pub fn uses(&self, disk: &Disk) -> bool {
        self.in_use.iter().any(|used| used.is(disk))
    }

    /// Its kubelet is gone, and someone has vouched that its machine is off. What it last reported is then void.
    pub fn is_shut_down(&self) -> bool {
        self.out_of_service && self.outage.is_some()
    }
}

/// A `Ready` condition that is not true.
#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    pub since: i64,
    /// The kubelet itself says so, as opposed to having gone silent.
    pub reported: bool,
}

impl Outage {
    pub fn state(&self) -> &'static str {
        if self.reported { "NotReady" } else { "unreachable" }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CsiNode {
    pub drivers: Vec<Registration>,
    /// The in-tree plugins whose volumes its kubelet hands to CSI drivers.
    pub migrated: Vec<Text>,
}

impl CsiNode {
    pub fn registration(&self, driver: &str) -> Option<&Registration> {
        self.drivers.iter().find(|entry| *entry.driver == *driver)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub driver: Text,
    pub node_id: Text,
    pub limit: Option<usize>,
}

//! Which disks pods use. No attacher can see this, and none may take such a disk away.

use std::{collections::BTreeMap, time::Duration};

use super::{
    backend::{Pair, node_of},
    world::World,
};
use crate::model::{Attachment, Text};

/// Those of all nodes.
#[derive(Default)]
pub struct Kubelets {
    /// By disk and machine, since when it is mounted.
    mounts: BTreeMap<Pair, Duration>,
}

impl Kubelets {
    /// A kubelet mounts a disk once its attachment says attached and the device is there.
    pub fn see(&mut self, world: &World, attachment: &Attachment, disk: &Text) {
        let (backend, node) = (world.backend.borrow(), world.store.borrow().nodes.get(&attachment.node));
        let Some(pair) = node.and_then(|node| node.id).map(|node_id| (disk.clone(), node_id)) else { return };
        if attachment.attached && !attachment.meta.deleting && backend.is_published(&pair) {
            self.mount(backend.place(&pair), world.elapsed());
        }
    }

    pub fn mount(&mut self, place: Pair, now: Duration) {
        self.mounts.entry(place).or_insert(now);
    }

    /// The last pod that used `disk` on `node` has ended.
    pub fn unmount(&mut self, disk: &Text, node: &str) {
        self.mounts.retain(|(mounted, machine), _| mounted != disk || node_of(machine) != node);
    }

    pub fn machine_replaced(&mut self, node: &str) {
        self.mounts.retain(|(_, machine), _| node_of(machine) != node);
    }

    /// The device is gone. Returns since when it was mounted, if it was.
    pub fn lose(&mut self, place: &Pair) -> Option<Duration> {
        self.mounts.remove(place)
    }
}

//! The cost of each decision where many PersistentVolumes share one handle, as file shares do. It is counted in the
//! objects that a decision looks at.

use std::{cell::Cell, collections::BTreeMap, sync::Arc};

use kube::runtime::watcher::Event;

use super::*;
use crate::{
    cache::Cache,
    model::{AccessModes, Attachment, DiskKey, Found, Node, Objects, Place, Volume, fixtures::*},
};

struct Counting(Cache, Cell<usize>);

impl Counting {
    fn count<'a, T: 'a>(&'a self, found: Found<'a, T>) -> Found<'a, T> {
        Box::new(found.inspect(|_| self.1.update(|count| count + 1)))
    }
}

impl Objects for Counting {
    fn attachment(&self, name: &str) -> Option<Arc<Attachment>> {
        self.count(Box::new(self.0.attachment(name).into_iter())).next()
    }

    fn volume(&self, name: &str) -> Option<Arc<Volume>> {
        self.count(Box::new(self.0.volume(name).into_iter())).next()
    }

    fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.count(Box::new(self.0.node(name).into_iter())).next()
    }

    fn volumes_of(&self, disk: DiskKey) -> Found<'_, Volume> {
        self.count(self.0.volumes_of(disk))
    }

    fn noted_volumes(&self, disk: Option<DiskKey>, node_id: Option<&str>) -> Found<'_, Volume> {
        self.count(self.0.noted_volumes(disk, node_id))
    }

    fn attachments_of(&self, disk: DiskKey, place: Place) -> Found<'_, Attachment> {
        self.count(self.0.attachments_of(disk, place))
    }

    fn attachments_naming(&self, volume: &str) -> Found<'_, Attachment> {
        self.count(self.0.attachments_naming(volume))
    }

    fn is_named(&self, volume: &str) -> bool {
        self.0.is_named(volume)
    }
}

/// Of one listing that shows the share on every node, and of an attach's and a detach's checks on every other node.
fn cost(volumes: usize, nodes: usize) -> usize {
    let mut share = spec("share");
    Arc::make_mut(&mut share.profile).access_modes = AccessModes::from_iter(["ReadWriteMany"]);
    let mut cache = Cache::new(driver());
    for at in 0..volumes {
        cache.apply_volume(Event::Apply(Volume { spec: Ok(share.clone()), ..volume(&format!("v{at}")) }));
    }
    for at in 0..nodes {
        cache.apply_node(Event::Apply(node(&format!("n{at}"))));
    }
    for at in (0..nodes).step_by(2) {
        cache.apply_attachment(Event::Apply(Attachment {
            record: None,
            ..attached(&format!("v{at}"), &format!("n{at}"))
        }));
    }
    let (attachments, all_nodes, objects) = (cache.attachments(), cache.nodes(), Counting(cache, Cell::new(0)));
    let view = View { driver: &driver(), policy: &Policy::default(), objects: &objects, memos: &BTreeMap::new() };

    let mut comparison = listing::Comparison::new(&view, attachments.clone(), &all_nodes, ["share"]);
    comparison.see(&view, "share", &Vec::from_iter((0..nodes).map(|at| format!("id-n{at}"))));
    assert_eq!(comparison.finish(&view).unexpected.len(), nodes / 2);
    for attachment in attachments {
        let (target, node_id) =
            (Target::of_spec(&share, attachment.volume_name()), attachment.node_id.clone().unwrap());
        assert_eq!(claims::other_writer(&view, &attachment, &target, Vec::new), None);
        assert!(claims::is_claimed(&view, &target, &node_id) && claims::is_attached_on(&view, "share", &node_id));
        assert!(!claims::is_taken_over(&view, &attachment, &target, &node_id));
    }
    objects.1.get()
}

#[test]
fn ten_times_the_volumes_and_nodes_cost_ten_times_as_much() {
    let (usual, tenfold) = (cost(1000, 200), cost(10_000, 2000));
    assert!(usual > 200 && tenfold <= 10 * usual, "{usual} {tenfold}");
}

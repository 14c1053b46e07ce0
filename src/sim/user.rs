//! What Kubernetes and operators do to the objects. A volume is named like its disk, and `<disk>b` is a second one.

use std::sync::Arc;

use super::{
    Sim,
    store::{Stored, Table},
    world::Pair,
};
use crate::model::{
    AccessModes, Attachment, Change, Node, Origin, Profile, SecretRef, Source, Spec, Text, Volume, VolumeChange,
    fixtures, names,
};

#[derive(Clone, Copy, Default)]
pub struct Kind {
    pub is_multi_node: bool,
    pub has_secret: bool,
}

impl Sim {
    pub fn edit<T: Stored>(&self, change: impl FnOnce(&mut Table<T>)) {
        self.write(None, |store| change(T::table(store)));
    }

    /// Creates the node, or replaces its machine. Its IDs are `<name>-0`, `<name>-1` and so on.
    pub fn add_node(&self, name: &str) {
        self.edit(|nodes: &mut Table<Node>| {
            let machines = nodes.log.iter().filter(|(node, exists)| *exists && &*node.meta.name == name).count();
            nodes.remove(name);
            nodes.create(Node { id: Some(format!("{name}-{machines}").into()), ..fixtures::node(name) });
        });
    }

    /// With GCE's driver it is an in-tree volume, in the `zone` that its label says.
    pub fn spec(&self, disk: &str, kind: Kind, zone: &str) -> Spec {
        let is_in_tree = self.driver.name.starts_with("pd.");
        let profile = Profile {
            driver: self.driver.name.clone(),
            access_modes: AccessModes::from_iter([if kind.is_multi_node { "ReadWriteMany" } else { "ReadWriteOnce" }]),
            origin: if is_in_tree { Origin::InTree } else { Origin::Csi },
            publish_secret: kind
                .has_secret
                .then(|| Arc::new(SecretRef { namespace: "ns".into(), name: "login".into() })),
            attributes: vec![("disk".into(), disk.into())],
            ..Profile::default()
        };
        let handle = if is_in_tree { format!("projects/UNSPECIFIED/zones/{zone}/disks/{disk}") } else { disk.into() };
        Spec { handle: handle.into(), profile: Arc::new(profile) }
    }

    pub fn add_volume(&self, name: &str, kind: Kind) {
        let spec = Ok(self.spec(name.trim_end_matches('b'), kind, "UNSPECIFIED"));
        self.edit(|volumes| volumes.create(Volume { spec, ..fixtures::volume(name) }));
    }

    pub fn label_zone(&self, name: &str, zone: &str) {
        let handle = self.spec(name.trim_end_matches('b'), Kind::default(), zone).handle;
        self.edit(|volumes: &mut Table<Volume>| {
            _ = volumes.update(name, |it| it.spec.as_mut().unwrap().handle = handle)
        });
    }

    /// The attachment that Kubernetes would create. That of a second volume has a name of its own.
    pub fn attachment(&self, volume: &str, node: &str) -> Attachment {
        let mut attachment = fixtures::attachment(volume, node);
        (attachment.attacher, attachment.requested_at) = (self.driver.name.clone(), self.now().as_second());
        if !volume.ends_with('b') {
            let handle = self.spec(volume, Kind::default(), "UNSPECIFIED").handle;
            attachment.meta.name = names::attachment(&handle, &self.driver.name, node).into();
        }
        attachment
    }

    pub fn create(&self, attachment: Attachment) -> Text {
        let name = attachment.meta.name.clone();
        self.edit(|attachments| attachments.create(attachment));
        name
    }

    /// Creates the attachment, and its volume and node unless they exist.
    pub fn attach(&self, volume: &str, node: &str) -> Text {
        if !self.store.borrow().nodes.objects.contains_key(node) {
            self.add_node(node);
        }
        self.add_volume(volume, Kind::default());
        self.create(self.attachment(volume, node))
    }

    pub fn attach_inline(&self, disk: &str, node: &str) -> Text {
        let source = Source::Inline(self.spec(disk, Kind::default(), "UNSPECIFIED"));
        self.create(Attachment { source, ..self.attachment(disk, node) })
    }

    /// Leaves the volume as the Go attacher does, attached and without a record.
    pub fn inherit(&self, volume: &str, node: &str) -> Text {
        let mut attachment = self.attachment(volume, node);
        let node_id = self.store.borrow().nodes.objects[node].id.clone().unwrap();
        let intent = Change::PublishIntent { node_id: node_id.clone(), record: None };
        attachment = Attachment { attached: true, ..fixtures::changed(&attachment, &self.driver, &intent) };
        self.backend.borrow_mut().published.insert((volume.trim_end_matches('b').into(), node_id));
        let meta = self.store.borrow().volumes.objects[volume].meta.clone();
        self.write(None, |store| store.patch_volume(&self.driver, &meta, &VolumeChange::AddFinalizer)).unwrap();
        self.create(attachment)
    }

    pub fn delete(&self, attachment: &str) {
        self.edit(|attachments: &mut Table<Attachment>| attachments.delete(attachment));
    }

    pub fn force_away(&self, attachment: &str) {
        self.edit(|attachments: &mut Table<Attachment>| attachments.remove(attachment));
    }

    pub fn delete_volume(&self, name: &str) {
        self.edit(|volumes: &mut Table<Volume>| volumes.delete(name));
    }

    /// The back end loses a volume by itself.
    pub fn lose(&self, pair: &Pair) {
        self.log(|| format!("the back end loses {pair:?}"));
        self.backend.borrow_mut().published.remove(pair);
        self.judge.borrow_mut().dropped.insert(pair.clone());
    }

    pub fn published(&self) -> Vec<Pair> {
        self.backend.borrow().published.iter().cloned().collect()
    }

    pub fn is_attached(&self, attachment: &str) -> bool {
        self.store.borrow().attachments.objects.get(attachment).is_some_and(|attachment| attachment.attached)
    }

    pub fn is_gone(&self, attachment: &str) -> bool {
        !self.store.borrow().attachments.objects.contains_key(attachment)
    }

    pub fn error(&self, attachment: &str) -> Option<String> {
        let store = self.store.borrow();
        Some(store.errors.get(&store.attachments.objects.get(attachment)?.meta.uid)?.message.clone())
    }
}

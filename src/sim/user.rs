//! What Kubernetes and operators do to the objects. A volume is named like its disk, and `<disk>b` is a second one.

use std::sync::Arc;

use tokio::time::sleep;

use super::{
    SECOND, Sim,
    backend::{Call, Pair},
    driver,
    store::{Stored, Table},
    world::Actor,
};
use crate::{
    k8s::Resource,
    model::{
        AccessModes, Attachment, Change, Code, Mark, Node, Operation, Origin, Orphan, OrphanKind, OrphanNotes, Profile,
        Record, SecretRef, Source, Spec, Text, Volume, VolumeChange, fixtures, names,
    },
};

/// A machine of the cluster that a backup was made in.
const FIRST_CLUSTER: &str = "production";

#[derive(Clone, Copy, Default)]
pub struct Kind {
    pub is_multi_node: bool,
    pub has_secret: bool,
}

impl Sim {
    pub fn edit<T: Stored>(&self, change: impl FnOnce(&mut Table<T>)) {
        self.write(Actor::User, |store| change(T::table(store)));
    }

    /// Creates the node, or replaces its machine. Its IDs are `<name>-0`, `<name>-1` and so on.
    pub fn add_node(&self, name: &str) {
        if !self.backend.borrow().traits.keeps_machines {
            self.kubelets.borrow_mut().machine_replaced(name);
        }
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
        let disk = name.trim_end_matches('b');
        self.backend.borrow_mut().disks.entry(disk.into()).or_insert(kind.is_multi_node);
        let spec = Ok(self.spec(disk, kind, "UNSPECIFIED"));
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
        self.put_on(volume.trim_end_matches('b'), &node_id);
        let meta = self.store.borrow().volumes.objects[volume].meta.clone();
        self.write(Actor::User, |store| store.patch_volume(&self.driver, &meta, &VolumeChange::AddFinalizer)).unwrap();
        self.create(attachment)
    }

    /// The back end has the disk there, by nobody's call.
    pub fn put_on(&self, disk: &str, node_id: &str) {
        self.backend.borrow_mut().set_published(&(disk.into(), node_id.into()), true, self.elapsed());
    }

    /// Brings in an attachment and a note from the backup of another cluster, in which a pod still uses the disk.
    pub fn restore(&self, disk: &str, node: &str) {
        let (copy, volume) = (self.attachment(disk, node), self.store.borrow().volumes.get(disk));
        let Some(volume) = volume.filter(|_| self.is_gone(&copy.meta.name)) else { return };
        let (place, Spec { handle, profile }) = ((disk.into(), FIRST_CLUSTER.into()), volume.spec.unwrap());
        // Such a driver could not have the disk in both clusters.
        if !self.backend.borrow().traits.ignores_node_id {
            self.put_on(disk, FIRST_CLUSTER);
            self.kubelets.borrow_mut().mount(place.clone(), self.elapsed());
            self.judge.borrow_mut().leaks.excuse(place);
        }
        let (secret, node_ids) = (profile.publish_secret.clone(), [FIRST_CLUSTER.into()].into());
        let annotation = Record { handle, published_as: None, secret, node_ids }.to_json(&"original".into());
        let record = Record::read(annotation.as_bytes(), &"copy".into(), &self.driver.name).and_then(Result::ok);
        self.create(fixtures::changed(
            &copy,
            &self.driver,
            &Change::PublishIntent { node_id: FIRST_CLUSTER.into(), record },
        ));

        let (node, node_id, time) = ("far".into(), "far".into(), self.now());
        let note = Orphan { node, node_id, time, kind: OrphanKind::NeverAttached, handle: None };
        let notes = Box::new(Ok(OrphanNotes { orphans: vec![note], truncated: false }));
        self.edit(|volumes: &mut Table<Volume>| _ = volumes.update(disk, |it| _ = it.notes.get_or_insert(notes)));
    }

    /// As Kubernetes does it: only once the kubelet has unmounted the volume, and whatever was mounted by hand.
    pub fn delete(&self, name: &str) {
        if let Some(attachment) = self.get(name).filter(|it| it.mark.is_none()) {
            self.unmount(&attachment);
        }
        self.delete_in_use(name);
    }

    pub fn delete_in_use(&self, name: &str) {
        self.edit(|attachments: &mut Table<Attachment>| attachments.delete(name));
    }

    /// It goes with its finalizer still on, as when a deletion overtakes that or it is forced off after a deletion.
    pub fn force_away(&self, name: &str) {
        self.edit(|attachments: &mut Table<Attachment>| attachments.remove(name));
    }

    pub fn strip(&self, name: &str) {
        let others =
            |it: &Attachment| it.meta.finalizers.iter().filter(|it| **it != self.driver.finalizer).cloned().collect();
        self.update(name, |it| it.meta.finalizers = others(it));
    }

    /// Gives it someone else's finalizer.
    pub fn keep(&self, name: &str) {
        let with_other = |it: &Attachment| it.meta.finalizers.iter().cloned().chain(["other".into()]).collect();
        self.update(name, |it| _ = (!it.meta.deleting).then(|| it.meta.finalizers = with_other(it)));
    }

    pub fn retry(&self, name: &str) {
        self.update(name, |it| it.retry += 1);
    }

    /// The plugin's `mount`, or its `unmount`.
    pub fn toggle_mark(&self, name: &str) {
        match self.get(name) {
            Some(attachment) if attachment.mark.is_some() => {
                attachment.meta.deleting.then(|| self.unmount(&attachment));
                self.update(name, |it| it.mark = None);
            }
            Some(attachment) if attachment.attached && !attachment.meta.deleting => {
                let mark = Mark { targets: ["/mnt/rescue".into()].into() };
                self.update(name, |it| it.mark = Some(Box::new(Ok(mark))));
            }
            _ => {}
        }
    }

    /// During a rolling update without leader election, another pod gets to a detach first.
    pub async fn detach_by_another_pod(&self, name: &str) {
        let is_plain =
            |it: &Attachment| it.attached && !it.meta.deleting && it.mark.is_none() && it.node_ids().count() == 1;
        let Some((attachment, leader)) = self.get(name).filter(is_plain).zip(self.leader()) else { return };
        let Some(pair) = self.judge.borrow().disk(&attachment).zip(attachment.node_id.clone()) else { return };
        if self.judge.borrow().is_in_use(&pair.0, &attachment.node, &attachment.meta.uid) {
            return;
        }
        self.delete(name);
        let (began, handle) = (self.elapsed(), pair.0.clone());
        let call = Call { operation: Operation::Detach, handle, pair: pair.clone(), pod: "other", at: began };
        let (number, answer) = driver::begin(&self.0, &call);
        if answer.code != Code::Ok || answer.after > SECOND {
            return;
        }
        sleep(answer.after + SECOND / 500).await;
        let is_ours_aborted =
            self.judge.borrow().was_aborted(&pair, began) && self.backend.borrow().calls.len() == number + 2;
        let is_seen = leader.has_followed(Resource::Attachments, began) && !leader.connection.borrow().is_cancelled();
        if self.get(name).is_some_and(|it| it.meta.is_held_by(&self.driver)) {
            self.strip(name);
            if is_ours_aborted && is_seen && answer.after < SECOND / 5 {
                self.reach("another pod detaches cleanly");
                self.judge.borrow_mut().notes.take_back_cause(pair);
            }
        }
        sleep(SECOND / 50).await;
    }

    fn unmount(&self, attachment: &Attachment) {
        let judge = self.judge.borrow();
        let disk = judge.disk(attachment).filter(|disk| !judge.is_in_use(disk, &attachment.node, &attachment.meta.uid));
        disk.inspect(|disk| self.kubelets.borrow_mut().unmount(disk, &attachment.node));
    }

    pub fn update(&self, name: &str, change: impl FnOnce(&mut Attachment)) {
        self.edit(|attachments: &mut Table<Attachment>| _ = attachments.update(name, change));
    }

    pub fn get(&self, name: &str) -> Option<Attachment> {
        self.store.borrow().attachments.get(name)
    }

    pub fn delete_volume(&self, name: &str) {
        self.edit(|volumes: &mut Table<Volume>| volumes.delete(name));
    }

    /// The back end loses a volume by itself.
    pub fn lose(&self, pair: &Pair) {
        self.log(|| format!("the back end loses {pair:?}"));
        self.backend.borrow_mut().set_published(pair, false, self.elapsed());
        self.kubelets.borrow_mut().lose(pair);
    }

    pub fn published(&self) -> Vec<Pair> {
        self.backend.borrow().published().iter().cloned().collect()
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

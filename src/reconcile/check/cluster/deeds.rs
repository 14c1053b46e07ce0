use super::{Cluster, Disk, Kind, NODE, Stored, VOLUME, Watched, hold};
use crate::{
    model::{Attachment, Event, Meta, fixtures},
    reconcile::check::{DRIVER, Shared},
};

/// What Kubernetes or an operator does. Attachments go by name, and all are of the one volume on the one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deed {
    /// Waits until the name is free.
    Create(&'static str),
    /// As the Go attacher leaves it: attached and without a record. Here it has someone else's finalizer too.
    Inherit(&'static str),
    Delete(&'static str),
    /// Deletes the attachment and strips its finalizers.
    Force(&'static str),
    /// Gives the node another ID.
    ReplaceNode,
    DeleteVolume,
    ForceVolume,
    /// Creates the PersistentVolume anew, for the same disk.
    CreateVolume,
}

impl Cluster {
    pub fn allows(&self, deed: Deed) -> bool {
        match deed {
            Deed::Create(name) => !self.attachments.contains_key(name),
            Deed::CreateVolume => self.volume.is_none(),
            _ => true,
        }
    }

    pub fn undergo(&mut self, deed: Deed) {
        match deed {
            Deed::Create(name) => self.create(name, fixtures::attachment(VOLUME, NODE)),
            Deed::Inherit(name) => {
                let mut attachment = Attachment { record: None, ..fixtures::attached(VOLUME, NODE) };
                attachment.meta.finalizers = [DRIVER.finalizer.clone(), "other".into()].into();
                self.published.extend(attachment.node_id.clone().map(|id| (id, Disk::Tracked)));
                self.create(name, attachment);
                self.edit_volume(hold);
            }
            Deed::Delete(name) => _ = self.edit(name, |stored| stored.object.meta.deleting = true),
            Deed::Force(name) => {
                let Some(forced) = self.edit(name, |stored| force(&mut stored.object.meta)) else { return };
                self.forced.push(forced.meta.uid.clone());
                for id in forced.node_ids() {
                    self.published.entry(id.clone()).and_modify(|disk| *disk = Disk::Orphaned);
                }
            }
            Deed::ReplaceNode => {
                let version = self.next_version(Kind::Nodes);
                (self.node.meta.version, self.node.id) = (version, Some(format!("id-{version}").into()));
                self.events.push(Watched::Node(Event::Changed(self.node.clone())));
            }
            Deed::DeleteVolume => _ = self.edit_volume(|meta| meta.deleting = true),
            Deed::ForceVolume => self.volume_was_forced = self.edit_volume(force).is_some(),
            Deed::CreateVolume => {
                let mut volume = Shared::new(fixtures::volume(VOLUME));
                (volume.meta.uid, volume.meta.version) = ("anew".into(), self.next_version(Kind::Volumes));
                self.events.push(Watched::Volume(Event::Changed(volume.clone())));
                self.volume = Some(volume);
            }
        }
    }

    fn create(&mut self, name: &str, mut attachment: Attachment) {
        self.created += 1;
        let (uid, version) = (format!("{name}{}", self.created).into(), self.next_version(Kind::Attachments));
        attachment.meta = Meta { name: name.into(), uid, version, ..attachment.meta };
        let (confirmed, object) = (attachment.node_id.clone(), Shared::new(attachment));
        self.events.push(Watched::Attachment(Event::Changed(object.clone())));
        self.attachments.insert(name.into(), Stored { object, has_error: false, confirmed });
    }
}

fn force(meta: &mut Meta) {
    (meta.deleting, meta.finalizers) = (true, [].into());
}

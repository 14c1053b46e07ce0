//! The API server and the driver's back end, for one volume and one node.

mod deeds;

use std::collections::BTreeMap;

pub use deeds::Deed;

use super::{DRIVER, Message, Sabotage, Shared};
use crate::{
    model::{Attachment, Change, Event, Meta, Node, PublishContext, Text, Volume, fixtures},
    reconcile::{Outcome, Request},
};

pub const VOLUME: &str = "v";
pub const NODE: &str = "n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Attachments,
    Volumes,
    Nodes,
}

pub const KINDS: [Kind; 3] = [Kind::Attachments, Kind::Volumes, Kind::Nodes];

#[derive(Clone, Hash)]
pub enum Watched {
    Attachment(Event<Shared<Attachment>>),
    Volume(Event<Shared<Volume>>),
    Node(Event<Shared<Node>>),
}

#[derive(Clone, Hash)]
pub struct Cluster {
    pub attachments: BTreeMap<Text, Stored>,
    pub volume: Option<Shared<Volume>>,
    pub volume_was_forced: bool,
    /// The UIDs of the attachments that were forced away.
    forced: Vec<Text>,
    node: Shared<Node>,
    /// The node IDs that the back end has the volume published to.
    pub published: BTreeMap<Text, Disk>,
    versions: [u64; KINDS.len()],
    created: u8,
    /// For the watches to take.
    pub events: Vec<Watched>,
}

#[derive(Clone, Hash)]
pub struct Stored {
    pub object: Shared<Attachment>,
    pub has_error: bool,
    /// The node ID of the driver's last `OK` to a publish for this UID, unless a void claim has been renewed since.
    pub confirmed: Option<Text>,
}

#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Disk {
    Tracked,
    /// An attachment that recorded this node ID was forced away, and there has been no publish for another since.
    Orphaned,
}

impl Cluster {
    pub fn new(volume: Volume) -> Self {
        Self {
            attachments: BTreeMap::new(),
            volume: Some(Shared::new(volume)),
            volume_was_forced: false,
            forced: Vec::new(),
            node: Shared::new(fixtures::node(NODE)),
            published: BTreeMap::new(),
            versions: [1; KINDS.len()],
            created: 0,
            events: Vec::new(),
        }
    }

    pub fn list(&self, kind: Kind) -> Vec<Watched> {
        fn events<'a, T: Clone + 'a>(objects: impl IntoIterator<Item = &'a T>, version: u64) -> Vec<Event<T>> {
            let listed = objects.into_iter().cloned().map(Event::Listed);
            [Event::ListBegun]
                .into_iter()
                .chain(listed)
                .chain([Event::ListEnded { version, consistent: true }])
                .collect()
        }
        let (version, attachments) = (self.versions[kind as usize], self.attachments.values().map(|it| &it.object));
        match kind {
            Kind::Attachments => events(attachments, version).into_iter().map(Watched::Attachment).collect(),
            Kind::Volumes => events(&self.volume, version).into_iter().map(Watched::Volume).collect(),
            Kind::Nodes => events([&self.node], version).into_iter().map(Watched::Node).collect(),
        }
    }

    /// Lets `message` take effect, and answers as `controller::perform` would.
    pub fn serve(&mut self, message: &Message, sabotage: Option<Sabotage>) -> Outcome {
        let (attachment, request) = match message {
            Message::Task(attachment, request) => (attachment, request),
            Message::ReleaseVolume(meta) => return self.patch_volume(meta, release),
        };
        let meta = &attachment.meta;
        let current = self.attachments.get(&meta.name).map(|stored| stored.object.clone());
        match request {
            Request::ReadAttachment if sabotage == Some(Sabotage::FreshRead) => {
                Outcome::Attachment(Some(Attachment::clone(attachment)))
            }
            Request::ReadAttachment => Outcome::Attachment(current.as_deref().cloned()),
            Request::Write(change) => {
                let guarded = sabotage != Some(Sabotage::UidGuard);
                if guarded
                    && current.as_ref().is_some_and(|it| (&it.meta.uid, it.meta.version) != (&meta.uid, meta.version))
                {
                    return Outcome::Attachment(current.as_deref().cloned());
                }
                self.edit(&meta.name, |stored| stored.patch(change)).map_or(Outcome::Attachment(None), Outcome::Written)
            }
            // An object that is being deleted takes no new finalizer.
            Request::HoldVolume(meta) if self.volume.as_ref().is_some_and(|volume| !volume.meta.deleting) => {
                self.patch_volume(meta, hold)
            }
            Request::HoldVolume(_) | Request::ReadVolume(_) => Outcome::Volume(self.volume.as_deref().cloned()),
            Request::ReadSecret(_) => unreachable!("the volume has no Secret"),
            Request::Publish(call) => {
                let disk = if self.forced.contains(&meta.uid) { Disk::Orphaned } else { Disk::Tracked };
                self.published.insert(call.node_id.clone(), disk);
                Outcome::Published(PublishContext::default())
            }
            Request::Unpublish(call) => {
                self.published.remove(&call.node_id);
                Outcome::Unpublished
            }
        }
    }

    /// Whether `write` would change anything. Once it would not, it never will.
    pub fn would_take(&self, write: &Message, sabotage: Option<Sabotage>) -> bool {
        let mut trial = self.clone();
        trial.serve(write, sabotage);
        trial.versions != self.versions
    }

    /// Notes that the driver has answered `message` with `OK`.
    pub fn confirm(&mut self, message: &Message) {
        if let Message::Task(attachment, Request::Publish(call)) = message
            && let Some(stored) = self.attachments.get_mut(&attachment.meta.name)
            && stored.object.meta.uid == attachment.meta.uid
        {
            stored.confirmed = Some(call.node_id.clone());
        }
    }

    /// Returns the reply. If the object goes with this write, the reply has its old version and the event its old content.
    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Stored)) -> Option<Attachment> {
        let mut before = self.attachments.get(name)?.clone();
        let mut after = before.clone();
        edit(&mut after);
        if is_gone(&after.object.meta) {
            before.object.meta.version = self.next_version(Kind::Attachments);
            self.events.push(Watched::Attachment(Event::Deleted(before.object)));
            self.attachments.remove(name);
        } else if (&*after.object, after.has_error) != (&*before.object, before.has_error) {
            after.object.meta.version = self.next_version(Kind::Attachments);
            self.events.push(Watched::Attachment(Event::Changed(after.object.clone())));
            self.attachments.insert(name.into(), after.clone());
        }
        Some(Attachment::clone(&after.object))
    }

    fn patch_volume(&mut self, meta: &Meta, edit: fn(&mut Meta)) -> Outcome {
        let same = self.volume.as_ref().is_some_and(|volume| volume.meta.uid == meta.uid);
        Outcome::Volume(if same { self.edit_volume(edit) } else { self.volume.as_deref().cloned() })
    }

    fn edit_volume(&mut self, edit: impl FnOnce(&mut Meta)) -> Option<Volume> {
        let mut before = self.volume.clone()?;
        let mut after = before.clone();
        edit(&mut after.meta);
        if is_gone(&after.meta) {
            before.meta.version = self.next_version(Kind::Volumes);
            self.events.push(Watched::Volume(Event::Deleted(before)));
            self.volume = None;
        } else if after.meta != before.meta {
            after.meta.version = self.next_version(Kind::Volumes);
            self.events.push(Watched::Volume(Event::Changed(after.clone())));
            self.volume = Some(after.clone());
        }
        Some(Volume::clone(&after))
    }

    fn next_version(&mut self, kind: Kind) -> u64 {
        self.versions[kind as usize] += 1;
        self.versions[kind as usize]
    }
}

impl Stored {
    fn patch(&mut self, change: &Change) {
        self.confirmed.take_if(|_| matches!(change, Change::Claim { .. }) && self.object.has_void_claim());
        let version = self.object.meta.version;
        *self.object = fixtures::changed(&self.object, change);
        self.object.meta.version = version;
        self.has_error = match change {
            Change::Failed(_) => true,
            Change::Attached(_) | Change::Detached => false,
            _ => self.has_error,
        };
    }
}

fn is_gone(meta: &Meta) -> bool {
    meta.deleting && meta.finalizers.is_empty()
}

fn hold(meta: &mut Meta) {
    if !meta.is_held_by(&DRIVER) {
        meta.finalizers = meta.finalizers.iter().chain([&DRIVER.finalizer]).cloned().collect();
    }
}

fn release(meta: &mut Meta) {
    meta.finalizers = meta.finalizers.iter().filter(|finalizer| **finalizer != DRIVER.finalizer).cloned().collect();
}

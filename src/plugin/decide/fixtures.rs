//! A cluster for table tests. It starts as one pod that has all it needs but its attachment.

use std::sync::Arc;

use crate::{
    model::{self, Orphan, OrphanKind, OrphanNotes, Profile, Text, fixtures, names},
    plugin::{
        objects::*,
        snapshot::{Answer, Kind, Query, Snapshot, SnapshotItem, Stop},
    },
};

pub const NOW: i64 = 1000;

/// What a case changes.
pub type Edit = fn(&mut World);

/// The pod `ns/web` on the node `a` uses the claim `ns/data`, which is bound to the volume `data`.
pub struct World {
    stock: Snapshot,
    hidden: Vec<Kind>,
}

pub fn disk() -> Disk {
    Disk::of(&fixtures::spec("disk"))
}

impl World {
    pub fn with(edit: Edit) -> Self {
        let mut world = Self { stock: Snapshot::default(), hidden: Vec::new() };
        for node in ["a", "b"] {
            let registration =
                Registration { driver: disk().driver, node_id: format!("id-{node}").into(), limit: None };
            world.put(node, Node { managed: true, ..Node::default() });
            world.put(node, CsiNode { drivers: vec![registration], migrated: Vec::new() });
        }
        world.volume("data", "disk");
        world.pod("web", "data", "a");
        edit(&mut world);
        world
    }

    pub fn put<T: SnapshotItem>(&mut self, key: &str, object: T) -> &mut T {
        T::table_mut(&mut self.stock).insert(key.into(), object);
        self.edit(key)
    }

    pub fn edit<T: SnapshotItem>(&mut self, key: &str) -> &mut T {
        T::table_mut(&mut self.stock).get_mut(key).unwrap()
    }

    pub fn remove<T: SnapshotItem>(&mut self, key: &str) {
        T::table_mut(&mut self.stock).remove(key).unwrap();
    }

    pub fn hide<T: SnapshotItem>(&mut self) {
        T::table_mut(&mut self.stock).clear();
        self.hidden.push(T::KIND);
    }

    pub fn web(&mut self) -> &mut Pod {
        self.edit("ns/web")
    }

    pub fn profile(&mut self) -> &mut Profile {
        Arc::make_mut(&mut self.edit::<Volume>("data").core.spec.as_mut().unwrap().profile)
    }

    pub fn use_on(&mut self, node: &str) {
        self.edit::<Node>(node).in_use.insert(disk());
    }

    pub fn list_on(&mut self, node: &str) {
        self.edit::<Node>(node).attached.insert(disk());
    }

    /// The only note on `data`.
    pub fn orphan(&mut self, node: &str, kind: OrphanKind) -> &mut OrphanNotes {
        let orphan = Orphan {
            node: node.into(),
            node_id: format!("id-{node}").into(),
            time: Default::default(),
            kind,
            handle: None,
        };
        let notes = OrphanNotes { orphans: vec![orphan], truncated: false };
        self.edit::<Volume>("data").core.notes.insert(Box::new(Ok(notes))).as_mut().as_mut().unwrap()
    }

    pub fn kill(&mut self, node: &str) {
        self.edit::<Node>(node).outage = Some(Outage { since: NOW - 600, reported: false });
    }

    pub fn shut_down(&mut self, node: &str) {
        self.kill(node);
        self.edit::<Node>(node).out_of_service = true;
    }

    pub fn lease(&mut self, holder: Option<&str>, renewed: i64) {
        let lease = Lease { holder: holder.map(Text::from), renewed, duration: 15 };
        self.put(&format!("system/{}", names::lease(&disk().driver)), lease);
    }

    /// A warning about the object with this UID, later than all before it.
    pub fn event(&mut self, about: &str, reason: &str, message: &str) -> &mut Event {
        let version = Event::table(&self.stock).len() as u64;
        let (about, reason, message) = (about.into(), reason.into(), message.into());
        self.put(&format!("ns/{version}"), Event { about, is_warning: true, reason, message, time: NOW, version })
    }

    /// A volume, and a claim of its name that is bound to it.
    pub fn volume(&mut self, name: &str, handle: &str) {
        let key: Text = format!("ns/{name}").into();
        self.put(
            &key,
            Claim { uid: key.clone(), phase: "Bound".into(), volume: Some(name.into()), ..Claim::default() },
        );
        let (spec, claim) = (Ok(fixtures::spec(handle)), Some(ClaimRef { uid: key.clone(), key }));
        let mount_mode = ["ReadWriteOnce"].into_iter().collect();
        self.put(
            name,
            Volume {
                core: model::Volume { spec, ..fixtures::volume(name) },
                affinity: None,
                migrated_affinity: None,
                terms: Terms::default(),
                phase: "Bound".into(),
                goes_with_claim: false,
                failure: None,
                is_csi: true,
                claim,
                mount_mode,
            },
        );
    }

    pub fn pod(&mut self, name: &str, claim: &str, node: &str) -> &mut Pod {
        let key: Text = format!("ns/{name}").into();
        let source = PodSource::Claim { key: format!("ns/{claim}").into(), owner: ClaimOwner::Anyone };
        let (volumes, node) = (vec![PodVolume { name: "v".into(), source }], Some(node.into()));
        let pod = Pod {
            key: key.clone(),
            uid: name.into(),
            created: 0,
            node,
            phase: "Pending".into(),
            stopped: false,
            deleted: None,
            startup: Startup::Creating,
            workload: None,
            finalizers: [].into(),
            changes_ownership: false,
            component: None,
            constraints: None,
            volumes,
        };
        self.put(&key, pod)
    }

    /// An attachment of `data` that no attacher has seen, under Kubernetes' name.
    pub fn request(&mut self, node: &str) -> &mut Attachment {
        self.request_as(&disk().attachment_name(node), "data", node)
    }

    pub fn request_as(&mut self, name: &str, volume: &str, node: &str) -> &mut Attachment {
        let core = model::Attachment { meta: fixtures::meta(name), ..fixtures::attachment(volume, node) };
        self.put(name, Attachment { core, created: 0, written: 0, publish_context: Default::default(), error: None })
    }

    pub fn attach(&mut self, node: &str) -> &mut Attachment {
        let attachment = self.request(node);
        attachment.core.attached = true;
        attachment
    }

    pub fn detach(&mut self, node: &str) -> &mut Attachment {
        let attachment = self.attach(node);
        attachment.core.meta = model::Meta { deleting: true, ..fixtures::held(attachment.core.meta.clone()) };
        attachment
    }

    /// Runs a decision as the plugin does.
    pub fn decide<T>(mut self, decision: impl Fn(&Snapshot) -> Result<T, Stop>) -> Result<T, String> {
        loop {
            match decision(&self.stock) {
                Err(Stop::Unread(query @ Query { kind, .. })) => {
                    self.stock.note(query, if self.hidden.contains(&kind) { Answer::Forbidden } else { Answer::Read });
                }
                Err(Stop::Forbidden(query)) => return Err(format!("hidden: {query}")),
                Err(Stop::Refused(reason) | Stop::Impossible(reason)) => return Err(reason),
                Ok(decided) => return Ok(decided),
            }
        }
    }
}

pub fn error(message: &str) -> Option<AttachmentError> {
    Some(AttachmentError { time: 0, message: message.into() })
}

//! The simulated API server's objects, and its rules for writing them. A test holds them against the real one's.

use std::collections::BTreeMap;

use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;

use crate::{
    k8s::{ApiError, Resource, Write, leases::LeaseError},
    model::{Attachment, Change, Driver, Failure, Meta, Node, Object, Text, Uid, Volume, VolumeChange, fixtures},
};

/// The objects of one kind, and every change that they have had.
pub struct Table<T> {
    pub objects: BTreeMap<Text, T>,
    /// Each object as it was written, and whether it still existed afterwards.
    pub log: Vec<(T, bool)>,
}

pub trait Stored: Object + Clone + PartialEq + 'static {
    const RESOURCE: Resource;
    fn meta_mut(&mut self) -> &mut Meta;
    fn table(store: &mut Store) -> &mut Table<Self>;
}

macro_rules! stored {
    ($($resource:ident $object:ty, $field:ident;)*) => {$(
        impl Stored for $object {
            const RESOURCE: Resource = Resource::$resource;
            fn meta_mut(&mut self) -> &mut Meta { &mut self.meta }
            fn table(store: &mut Store) -> &mut Table<Self> { &mut store.$field }
        }
    )*};
}
stored! { Attachments Attachment, attachments; Volumes Volume, volumes; Nodes Node, nodes; }

#[derive(Default)]
pub struct Store {
    pub attachments: Table<Attachment>,
    pub volumes: Table<Volume>,
    pub nodes: Table<Node>,
    /// By the attachment's UID.
    pub errors: BTreeMap<Uid, Failure>,
    pub secret_exists: bool,
    pub lease: Option<Lease>,
    lease_version: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), log: Vec::new() }
    }
}

impl<T: Stored> Table<T> {
    pub fn get(&self, name: &str) -> Option<T> {
        self.objects.get(name).cloned()
    }

    /// The objects as they were after the first `changes`.
    pub fn at(&self, changes: usize) -> Vec<T> {
        let latest: BTreeMap<_, _> = self.log[..changes].iter().map(|change| (&change.0.meta().name, change)).collect();
        latest.into_values().filter(|(_, exists)| *exists).map(|(object, _)| object.clone()).collect()
    }

    pub fn create(&mut self, mut object: T) {
        if !self.objects.contains_key(&object.meta().name) {
            object.meta_mut().uid = Uid::Other(format!("#{}", self.log.len() + 1).into());
            self.put(object);
        }
    }

    /// Returns the reply. An update that changes nothing keeps the version, and so does one that ends a deletion.
    pub fn update(&mut self, name: &str, change: impl FnOnce(&mut T)) -> Option<T> {
        let before = self.get(name)?;
        let mut after = before.clone();
        change(&mut after);
        after.meta_mut().version = before.meta().version;
        if after.meta().deleting && after.meta().finalizers.is_empty() {
            self.remove(name);
        } else if after != before {
            return Some(self.put(after));
        }
        Some(after)
    }

    pub fn delete(&mut self, name: &str) {
        self.update(name, |object| object.meta_mut().deleting = true);
    }

    /// Whatever its finalizers say.
    pub fn remove(&mut self, name: &str) {
        if let Some(mut object) = self.objects.remove(name) {
            object.meta_mut().version = self.log.len() as u64 + 1;
            self.log.push((object, false));
        }
    }

    fn put(&mut self, mut object: T) -> T {
        object.meta_mut().version = self.log.len() as u64 + 1;
        self.objects.insert(object.meta().name.clone(), object.clone());
        self.log.push((object.clone(), true));
        object
    }

    /// Like the real client, takes a refusal for an outdated write if the object has changed since `sent`.
    fn patch(&mut self, sent: &Meta, is_guarded: bool, change: impl FnOnce(&mut T)) -> Result<Write<T>, ApiError> {
        let Some(current) = self.get(&sent.name) else { return Ok(Write::Outdated(None)) };
        let (mut after, is_changed) = (current.clone(), current.meta().version != sent.version);
        change(&mut after);
        let is_refused = current.meta().deleting && after.meta().finalizers.len() > current.meta().finalizers.len();
        if current.meta().uid != sent.uid || is_changed && (is_guarded || is_refused) {
            Ok(Write::Outdated(Some(current)))
        } else if is_refused {
            Err(ApiError::status(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", "no new finalizers can be added"))
        } else {
            Ok(Write::Done(self.update(&sent.name, |object| *object = after).unwrap()))
        }
    }
}

impl Store {
    pub fn patch_attachment(
        &mut self,
        driver: &Driver,
        sent: &Meta,
        change: &Change,
    ) -> Result<Write<Attachment>, ApiError> {
        let write = self.attachments.patch(sent, true, |it| *it = fixtures::changed(it, driver, change))?;
        let Write::Done(written) = write else { return Ok(write) };
        let error_before = match change {
            Change::Failed(failure) => self.errors.insert(sent.uid.clone(), failure.clone()),
            Change::Attached(_) | Change::Detached => self.errors.remove(&sent.uid),
            _ => return Ok(Write::Done(written)),
        };
        // The model has no field for the error's text, but its change makes a new version all the same.
        let is_new = written.meta.version == sent.version && error_before.as_ref() != self.errors.get(&sent.uid);
        Ok(Write::Done(if is_new { self.attachments.put(written) } else { written }))
    }

    pub fn patch_volume(
        &mut self,
        driver: &Driver,
        sent: &Meta,
        change: &VolumeChange,
    ) -> Result<Write<Volume>, ApiError> {
        let is_guarded = match change {
            VolumeChange::AddFinalizer => false,
            VolumeChange::RemoveFinalizer => !sent.deleting,
            VolumeChange::SetOrphans(_) => true,
        };
        self.volumes.patch(sent, is_guarded, |Volume { meta, notes, .. }| match change {
            VolumeChange::AddFinalizer if meta.is_held_by(driver) => {}
            VolumeChange::AddFinalizer => {
                meta.finalizers = meta.finalizers.iter().chain([&driver.finalizer]).cloned().collect()
            }
            VolumeChange::RemoveFinalizer => {
                meta.finalizers = meta.finalizers.iter().filter(|name| **name != driver.finalizer).cloned().collect();
            }
            VolumeChange::SetOrphans(new) => *notes = new.to_json().map(|_| Box::new(Ok(new.clone()))),
        })
    }

    /// A write must carry the stored version, or none if nothing is stored.
    pub fn write_lease(&mut self, mut lease: Lease) -> Result<Lease, LeaseError> {
        let stored = self.lease.as_ref().and_then(|stored| stored.metadata.resource_version.as_ref());
        if stored != lease.metadata.resource_version.as_ref() {
            return Err(LeaseError::Refused { code: 409, message: "conflict".into() });
        }
        self.lease_version += 1;
        lease.metadata.resource_version = Some(self.lease_version.to_string());
        Ok(self.lease.insert(lease).clone())
    }
}

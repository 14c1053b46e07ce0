use std::hash::Hash;

use kube::runtime::watcher::Event;

use super::{Cache, CacheEvent, foreign, is_kept, reflector::Reflected};
use crate::model::{Attachment, Driver, Node, Object, Volume, fingerprint};

/// Stands for what the cache keeps of a set of objects, in any order. It lets a list be compared with the cache without
/// being kept.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest(u64);

impl Digest {
    fn of<T: Object>(objects: Vec<std::sync::Arc<T>>) -> Self {
        let mut digest = Self::default();
        objects.iter().for_each(|object| digest.add(object.meta()));
        digest
    }

    fn add(&mut self, kept: &impl Hash) {
        self.0 = self.0.wrapping_add(fingerprint(kept));
    }
}

/// A kind of object that the cache has.
pub trait Cached: Reflected {
    fn apply(cache: &mut Cache, event: Event<Self>) -> Vec<CacheEvent>;
    /// Of the objects as the watch has shown them. `None` during a list.
    fn digest(cache: &Cache) -> Option<Digest>;
    fn add_to(&self, digest: &mut Digest, driver: &Driver);
}

impl Cached for Attachment {
    fn apply(cache: &mut Cache, event: Event<Self>) -> Vec<CacheEvent> {
        cache.apply_attachment(event)
    }

    fn digest(cache: &Cache) -> Option<Digest> {
        let mut digest = Digest::of(cache.attachments.watched()?);
        cache.foreign.entries().iter().for_each(|entry| digest.add(entry));
        Some(digest)
    }

    fn add_to(&self, digest: &mut Digest, driver: &Driver) {
        if self.attacher == driver.name {
            digest.add(&self.meta);
        } else if let Some(entry) = foreign::entry(self) {
            digest.add(&entry);
        }
    }
}

impl Cached for Volume {
    fn apply(cache: &mut Cache, event: Event<Self>) -> Vec<CacheEvent> {
        cache.apply_volume(event)
    }

    fn digest(cache: &Cache) -> Option<Digest> {
        cache.volumes.watched().map(Digest::of)
    }

    fn add_to(&self, digest: &mut Digest, driver: &Driver) {
        if is_kept(self, driver) {
            digest.add(&self.meta);
        }
    }
}

impl Cached for Node {
    fn apply(cache: &mut Cache, event: Event<Self>) -> Vec<CacheEvent> {
        cache.apply_node(event)
    }

    fn digest(cache: &Cache) -> Option<Digest> {
        cache.nodes.watched().map(Digest::of)
    }

    fn add_to(&self, digest: &mut Digest, _: &Driver) {
        digest.add(&self.meta);
    }
}

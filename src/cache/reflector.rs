//! A kube reflector's store of one kind of object, with the replies to our own requests laid over it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::runtime::{
    reflector::{Lookup, ObjectRef, Store, store::Writer},
    watcher::Event,
};

use crate::model::{Attachment, Node, Object, Text, Volume};

pub struct Reflector<T: Reflected> {
    writer: Writer<T>,
    store: Store<T>,
    /// By name, what a reply has shown of a stored object and the watch has yet to.
    replies: BTreeMap<Text, Reply<T>>,
    /// During a list, the stored names that it has yet to show.
    unlisted: Option<BTreeSet<Text>>,
}

struct Reply<T> {
    object: Arc<T>,
    /// A list began after it, and overrules it. Versions are not compared, because a restored etcd turns them back.
    overruled: bool,
}

/// What one name stood for, and what it stands for now.
pub struct Update<T> {
    pub before: Option<Arc<T>>,
    pub after: Option<Arc<T>>,
    /// The object in the watch's `DELETED` event. A list only shows that it is gone.
    pub deleted_event: Option<Arc<T>>,
}

impl<T: Object> Update<T> {
    /// The object that is gone, also where another has taken its name.
    pub fn deleted(&self) -> Option<&Arc<T>> {
        self.before.as_ref().filter(|old| self.after.as_ref().is_none_or(|new| new.meta().uid != old.meta().uid))
    }
}

impl<T: Reflected> Default for Reflector<T> {
    fn default() -> Self {
        let writer = Writer::default();
        Self { store: writer.as_reader(), writer, replies: BTreeMap::new(), unlisted: None }
    }
}

impl<T: Reflected> Reflector<T> {
    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.replies.get(name).map_or_else(|| self.stored(name), |reply| Some(reply.object.clone()))
    }

    /// By name. Only what is wanted is sorted, as to sort a large cluster would hold up all else.
    pub fn select(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        let current = |it: Arc<T>| self.replies.get(&it.meta().name).map_or(it, |reply| reply.object.clone());
        let mut wanted: Vec<_> = self.store.state().into_iter().map(current).filter(|it| is_wanted(it)).collect();
        wanted.sort_unstable_by(|a, b| a.meta().name.cmp(&b.meta().name));
        wanted
    }

    /// All objects without our replies, in no order. `None` during a list.
    pub fn watched(&self) -> Option<Vec<Arc<T>>> {
        self.unlisted.is_none().then(|| self.store.state())
    }

    /// Takes in an event of the watcher.
    ///
    /// The writer would buffer a list and swap it in at its end. Given as changes instead, a list needs no second copy
    /// of the store, and its objects are worked on as they arrive.
    pub fn apply(&mut self, event: Event<T>) -> Vec<Update<T>> {
        match event {
            Event::Init => {
                self.unlisted = Some(self.store.state().iter().map(|object| object.meta().name.clone()).collect());
                self.replies.values_mut().for_each(|reply| reply.overruled = true);
                Vec::new()
            }
            Event::InitApply(object) | Event::Apply(object) => Vec::from_iter(self.put(object)),
            Event::Delete(object) => {
                let update = self.remove(&object.meta().name);
                Vec::from_iter(update.map(|update| Update { deleted_event: Some(Arc::new(object)), ..update }))
            }
            Event::InitDone => self.unlisted.take().iter().flatten().filter_map(|name| self.remove(name)).collect(),
        }
    }

    /// Takes in a newer version of a cached object.
    ///
    /// Only the watch adds and removes objects. So a late reply cannot bring back one that is gone, and the handlers get
    /// the event that says how it went.
    pub fn apply_reply(&mut self, current: T) -> Option<Update<T>> {
        let before = self.get(&current.meta().name)?;
        if before.meta().uid != current.meta().uid || !is_news(&current, &before) {
            return None;
        }
        let after = Arc::new(current);
        self.replies.insert(before.meta().name.clone(), Reply { object: after.clone(), overruled: false });
        Some(Update { before: Some(before), after: Some(after), deleted_event: None })
    }

    fn put(&mut self, object: T) -> Option<Update<T>> {
        let name = object.meta().name.clone();
        self.unlisted.as_mut().map(|unlisted| unlisted.remove(&name));
        let (before, stored) = (self.get(&name), self.stored(&name));
        let is_same_object = stored.as_ref().is_some_and(|stored| stored.meta().uid == object.meta().uid);
        let is_ahead = |reply: &Reply<T>| !reply.overruled && is_news(&*reply.object, &object);
        if !is_same_object || !self.replies.get(&name).is_some_and(is_ahead) {
            self.replies.remove(&name);
        }
        if stored.as_deref() != Some(&object) {
            self.writer.apply_watcher_event(&Event::Apply(object));
        }
        let after = self.get(&name);
        (before != after).then_some(Update { before, after, deleted_event: None })
    }

    fn remove(&mut self, name: &str) -> Option<Update<T>> {
        let before = self.get(name);
        self.replies.remove(name);
        self.writer.apply_watcher_event(&Event::Delete(T::clone(&*self.stored(name)?)));
        Some(Update { before, after: None, deleted_event: None })
    }

    fn stored(&self, name: &str) -> Option<Arc<T>> {
        self.store.get(&ObjectRef::new(name))
    }
}

/// An object that goes with its last finalizer has the same version in the reply as before it.
fn is_news<T: Reflected>(reply: &T, known: &T) -> bool {
    let (new, old) = (reply.meta(), known.meta());
    new.version > old.version || new.version == old.version && new.finalizers.len() < old.finalizers.len()
}

pub trait Reflected: Object + Lookup<DynamicType = ()> + Clone + PartialEq + 'static {}

/// A store's key needs only the name. It would keep its own copy of anything else that it is given.
macro_rules! reflected {
    ($($slim:ty => $kind:ty),*) => {$(
        impl Reflected for $slim {}

        impl Lookup for $slim {
            type DynamicType = ();

            fn kind(_: &()) -> Cow<'_, str> { <$kind as Lookup>::kind(&()) }
            fn group(_: &()) -> Cow<'_, str> { <$kind as Lookup>::group(&()) }
            fn version(_: &()) -> Cow<'_, str> { <$kind as Lookup>::version(&()) }
            fn plural(_: &()) -> Cow<'_, str> { <$kind as Lookup>::plural(&()) }
            fn name(&self) -> Option<Cow<'_, str>> { Some(Cow::Borrowed(&self.meta.name)) }
            fn namespace(&self) -> Option<Cow<'_, str>> { None }
            fn resource_version(&self) -> Option<Cow<'_, str>> { None }
            fn uid(&self) -> Option<Cow<'_, str>> { None }
        }
    )*};
}

reflected! {
    Attachment => k8s_openapi::api::storage::v1::VolumeAttachment,
    Volume => k8s_openapi::api::core::v1::PersistentVolume,
    Node => k8s_openapi::api::storage::v1::CSINode
}

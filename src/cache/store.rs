//! The objects of one kind, merged from lists, a watch and the replies to our own requests.

use std::{collections::BTreeMap, sync::Arc};

use super::News;
use crate::model::{Event, Object, Text};

#[derive(Clone, Hash)]
pub struct Store<T> {
    entries: BTreeMap<Text, Entry<T>>,
    /// The watch has told us everything up to this version. `None` until the first list ends.
    watched: Option<u64>,
}

#[derive(Clone, Hash)]
struct Entry<T> {
    object: Arc<T>,
    seen: Seen,
}

/// How an entry relates to the latest list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Seen {
    /// Known only from before the list began, so the list overrules it. Versions are not compared, because a restored
    /// etcd turns them back.
    Before,
    /// From a reply during the list, which may be older or newer than it.
    Meanwhile,
    Since,
}

/// What one name stood for, and what it stands for now.
pub struct Update<T> {
    pub before: Option<Arc<T>>,
    pub after: Option<Arc<T>>,
}

impl<T: Object> Update<T> {
    /// The object that is gone, also where another has taken its name.
    pub fn vanished(&self) -> Option<&Arc<T>> {
        self.before
            .as_ref()
            .filter(|before| self.after.as_ref().is_none_or(|after| after.meta().uid != before.meta().uid))
    }
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), watched: None }
    }
}

impl<T: Object + PartialEq> Store<T> {
    pub fn is_synced(&self) -> bool {
        self.watched.is_some()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<T>> {
        self.entries.get(name).map(|entry| &entry.object)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.entries.values().map(|entry| &entry.object)
    }

    /// Objects that `keep` rejects count as absent.
    pub fn apply(&mut self, news: News<T>, keep: impl Fn(&T) -> bool) -> Vec<Update<T>> {
        let update = match news {
            News::Watched(Event::ListBegun) => {
                self.entries.values_mut().for_each(|entry| entry.seen = Seen::Before);
                None
            }
            News::Watched(Event::Listed(object)) => {
                let outdated = self.entries.get(&object.meta().name).is_some_and(|entry| {
                    entry.seen != Seen::Before && entry.object.meta().version >= object.meta().version
                });
                if outdated { self.confirm(&object) } else { self.put(keep(&object), object, Seen::Since) }
            }
            News::Watched(Event::ListEnded { version, .. }) => return self.end_list(version),
            News::Watched(Event::Changed(object)) => self.watch(keep(&object), object),
            News::Watched(Event::Deleted(object)) => self.watch(false, object),
            News::Reply(object) if self.is_current(&object) => self.put(keep(&object), object, Seen::Meanwhile),
            News::Reply(_) => None,
            News::Missing(meta) => {
                let same = self.get(&meta.name).is_some_and(|known| known.meta().uid == meta.uid);
                if same { self.remove(&meta.name) } else { None }
            }
        };
        update.into_iter().collect()
    }

    fn watch(&mut self, exists: bool, object: T) -> Option<Update<T>> {
        let version = object.meta().version;
        self.watched = self.watched.max(Some(version));
        // An object that goes with its last finalizer has the same version in the reply as before it.
        let known = self.get(&object.meta().name).map(|known| known.meta().version);
        if known.is_some_and(|known| known > version || known == version && exists) {
            return None;
        }
        self.put(exists, object, Seen::Since)
    }

    fn is_current(&self, reply: &T) -> bool {
        match self.get(&reply.meta().name) {
            Some(known) => reply.meta().version >= known.meta().version,
            // The watch has shown this version already, so it has also shown the deletion.
            None => Some(reply.meta().version) > self.watched,
        }
    }

    fn confirm(&mut self, object: &T) -> Option<Update<T>> {
        self.entries.get_mut(&object.meta().name)?.seen = Seen::Since;
        None
    }

    fn put(&mut self, exists: bool, object: T, seen: Seen) -> Option<Update<T>> {
        let name = &object.meta().name;
        if !exists {
            return self.remove(name);
        }
        let known = self.entries.get_mut(name);
        let seen = known.as_ref().map_or(seen, |known| known.seen.max(seen));
        if let Some(known) = known.filter(|known| *known.object == object) {
            known.seen = seen;
            return None;
        }
        let object = Arc::new(object);
        // Removing first lets the key share the new object's name instead of keeping the old one's alive.
        let before = self.entries.remove(&object.meta().name).map(|entry| entry.object);
        self.entries.insert(object.meta().name.clone(), Entry { object: object.clone(), seen });
        Some(Update { before, after: Some(object) })
    }

    fn remove(&mut self, name: &str) -> Option<Update<T>> {
        self.entries.remove(name).map(|entry| Update { before: Some(entry.object), after: None })
    }

    fn end_list(&mut self, version: u64) -> Vec<Update<T>> {
        self.watched = Some(version);
        let is_gone = |_: &Text, entry: &mut Entry<T>| match entry.seen {
            Seen::Before => true,
            Seen::Meanwhile => entry.object.meta().version <= version,
            Seen::Since => false,
        };
        self.entries
            .extract_if(.., is_gone)
            .map(|(_, entry)| Update { before: Some(entry.object), after: None })
            .collect()
    }
}

use std::collections::BTreeSet;

use super::reflector::Update;
use crate::model::{Object, Text};

/// The names of objects under fixed-size keys. Most keys have one name, so one set is smaller than a set for each.
pub struct Index<K>(BTreeSet<(K, Text)>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Copy> Index<K> {
    /// The names under the keys from `first` to `last`.
    pub fn range(&self, first: K, last: K) -> impl Iterator<Item = &Text> {
        self.0.range((first, Text::default())..).take_while(move |(key, _)| *key <= last).map(|(_, name)| name)
    }

    pub fn set(&mut self, key: K, name: &Text, is_present: bool) {
        let entry = (key, name.clone());
        _ = if is_present { self.0.insert(entry) } else { self.0.remove(&entry) };
    }

    /// Keeps the name of an updated object under its `keys`.
    pub fn follow<T: Object, Keys: IntoIterator<Item = K>>(&mut self, update: &Update<T>, keys: impl Fn(&T) -> Keys) {
        let entries = |object: &T| {
            let name = object.meta().name.clone();
            keys(object).into_iter().map(move |key| (key, name.clone()))
        };
        update.before.as_deref().into_iter().flat_map(entries).for_each(|entry| _ = self.0.remove(&entry));
        self.0.extend(update.after.as_deref().into_iter().flat_map(entries));
    }
}

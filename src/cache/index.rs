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
    pub fn range(&self, first: K, last: K) -> impl Iterator<Item = &Text> + use<'_, K> {
        self.0.range((first, Text::default())..).take_while(move |(key, _)| *key <= last).map(|(_, name)| name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Text> {
        self.0.iter().map(|(_, name)| name)
    }

    /// In order, and each as often as it has names.
    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.0.iter().map(|(key, _)| *key)
    }

    pub fn replace(&mut self, name: &Text, before: impl IntoIterator<Item = K>, after: impl IntoIterator<Item = K>) {
        before.into_iter().for_each(|key| _ = self.0.remove(&(key, name.clone())));
        self.0.extend(after.into_iter().map(|key| (key, name.clone())));
    }

    /// Keeps the name of an updated object under its `keys`.
    pub fn follow<T: Object, Keys: IntoIterator<Item = K>>(&mut self, update: &Update<T>, keys: impl Fn(&T) -> Keys) {
        let [before, after] = [&update.before, &update.after].map(|it| it.as_deref().into_iter().flat_map(&keys));
        if let Some(object) = update.after.as_ref().or(update.before.as_ref()) {
            self.replace(&object.meta().name, before, after);
        }
    }
}

use std::collections::BTreeSet;

use super::Update;
use crate::model::{Object, Text};

/// A map from one text to many. Most keys have a single value, so one ordered set is smaller than a set for each.
#[derive(Default)]
pub struct Index(BTreeSet<(Text, Text)>);

impl Index {
    pub fn insert(&mut self, key: &Text, value: &Text) {
        self.0.insert((key.clone(), value.clone()));
    }

    pub fn remove(&mut self, key: &Text, value: &Text) {
        self.0.remove(&(key.clone(), value.clone()));
    }

    pub fn get<'a>(&'a self, key: &Text) -> impl Iterator<Item = &'a Text> + use<'a> {
        let key = key.clone();
        self.0
            .range((key.clone(), Text::default())..)
            .take_while(move |(found, _)| *found == key)
            .map(|(_, value)| value)
    }

    /// Keeps the name of an updated object under its `key`.
    pub(super) fn follow<T: Object>(&mut self, update: &Update<T>, key: fn(&T) -> Option<&Text>) {
        if let Some(before) = &update.before
            && let Some(key) = key(before)
        {
            self.remove(key, &before.meta().name);
        }
        if let Some(after) = &update.after
            && let Some(key) = key(after)
        {
            self.insert(key, &after.meta().name);
        }
    }
}

use std::{collections::HashSet, hash::Hash, sync::Arc};

use crate::model::Text;

/// Lets equal values, such as a node's name on each of its attachments, share one allocation.
pub struct Interner<T>(HashSet<T>);

pub trait Counted: Clone + Eq + Hash {
    fn references(&self) -> usize;
}

impl<T: ?Sized + Eq + Hash> Counted for Arc<T> {
    fn references(&self) -> usize {
        Self::strong_count(self)
    }
}

impl Counted for Text {
    fn references(&self) -> usize {
        Self::strong_count(self).unwrap_or_default()
    }
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: Counted> Interner<T> {
    pub fn share(&mut self, value: &mut T) {
        if let Some(shared) = self.0.get(value) {
            *value = shared.clone();
            return;
        }
        if self.0.len() == self.0.capacity() {
            // Sweeping only when full, and leaving room, keeps the cost for each value constant.
            self.0.retain(|shared| shared.references() > 1);
            self.0.reserve(self.0.len() / 2);
        }
        self.0.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_shared_while_used_and_dropped_after() {
        let mut interner = Interner::<Text>::default();
        let (mut first, mut second) = (Text::from("node"), Text::from("node"));
        interner.share(&mut first);
        for passing in 0..10_000 {
            interner.share(&mut passing.to_string().into());
        }
        interner.share(&mut second);
        assert!(Text::ptr_eq(&first, &second));
        assert!(interner.0.len() < 16);
    }
}

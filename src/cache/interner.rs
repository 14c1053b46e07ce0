use std::{collections::HashSet, hash::Hash, sync::Arc};

/// Lets equal values, such as a node's name on each of its attachments, share one allocation.
pub struct Interner<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    pub fn share(&mut self, value: &mut Arc<T>) {
        self.share_or_adapt(value, |_| ());
    }

    /// `adapt` sees a value that is new here, and must leave it equal.
    pub fn share_or_adapt(&mut self, value: &mut Arc<T>, adapt: impl FnOnce(&mut Arc<T>)) {
        if let Some(shared) = self.0.get(value) {
            *value = shared.clone();
            return;
        }
        adapt(value);
        if self.0.len() == self.0.capacity() {
            // Sweeping only when full, and leaving room, keeps the cost for each value constant.
            self.0.retain(|shared| Arc::strong_count(shared) > 1);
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
        let mut interner = Interner::<str>::default();
        let (mut first, mut second) = (Arc::from("node"), Arc::from("node"));
        interner.share(&mut first);
        for passing in 0..10_000 {
            interner.share(&mut passing.to_string().into());
        }
        interner.share(&mut second);
        assert!(Arc::ptr_eq(&first, &second));
        assert!(interner.0.len() < 16);
    }
}

use std::collections::{HashMap, HashSet, VecDeque};

use crate::model::Text;

/// A node ID, or `None` for all nodes.
type Scope = Option<Text>;

/// A lock for each volume, which is held either for one node ID or for all of them.
#[derive(Default)]
pub struct Turns(HashMap<Text, Lock>);

#[derive(Default)]
struct Lock {
    held: HashSet<Scope>,
    waiting: VecDeque<(Text, Scope)>,
}

impl Turns {
    /// Whether `key` has the turn now. If not, it waits, and [`Self::release`] or [`Self::cancel`] will name it.
    pub fn take(&mut self, handle: &Text, scope: &Scope, key: &Text) -> bool {
        let lock = self.0.entry(handle.clone()).or_default();
        let free = lock.is_free(scope) && lock.waiting.iter().all(|(_, wanted)| wanted.is_some());
        if free {
            lock.held.insert(scope.clone());
        } else {
            lock.waiting.push_back((key.clone(), scope.clone()));
        }
        free
    }

    /// Returns the keys that have their turn now.
    pub fn release(&mut self, handle: &Text, scope: &Scope) -> Vec<Text> {
        self.change(handle, |lock| _ = lock.held.remove(scope))
    }

    /// Stops waiting. Returns the keys that have their turn now.
    pub fn cancel(&mut self, handle: &Text, key: &Text) -> Vec<Text> {
        self.change(handle, |lock| lock.waiting.retain(|(waiting, _)| waiting != key))
    }

    fn change(&mut self, handle: &Text, change: impl FnOnce(&mut Lock)) -> Vec<Text> {
        let Some(lock) = self.0.get_mut(handle) else { return Vec::new() };
        change(lock);
        let (mut granted, mut at) = (Vec::new(), 0);
        while let Some((_, scope)) = lock.waiting.get(at) {
            if lock.is_free(scope) {
                lock.held.insert(scope.clone());
                granted.extend(lock.waiting.remove(at).map(|(key, _)| key));
            } else if scope.is_none() {
                // Nobody overtakes one who waits for all nodes, or it might wait for ever.
                break;
            } else {
                at += 1;
            }
        }
        if lock.held.is_empty() {
            self.0.remove(handle);
        }
        granted
    }
}

impl Lock {
    fn is_free(&self, scope: &Scope) -> bool {
        self.held.is_empty() || scope.is_some() && !self.held.contains(&None) && !self.held.contains(scope)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_for_all_nodes_excludes_every_other_and_is_not_overtaken() {
        let (mut turns, volume) = (Turns::default(), Text::from("v"));
        let [a, b, c] = ["a", "b", "c"].map(|id| Some(Text::from(id)));
        let taken = [(&a, "a1"), (&b, "b"), (&a, "a2"), (&None, "all"), (&c, "c")]
            .map(|(scope, key)| turns.take(&volume, scope, &key.into()));
        assert_eq!(taken, [true, true, false, false, false]);
        assert!(turns.take(&"w".into(), &None, &"other volume".into()));

        for (scope, granted) in [(&a, "a2"), (&b, ""), (&a, "all"), (&None, "c"), (&c, "")] {
            assert_eq!(turns.release(&volume, scope).join(","), granted);
        }
        assert!(!turns.0.contains_key(&volume));
    }

    #[test]
    fn a_cancelled_wait_lets_those_behind_it_in() {
        let (mut turns, volume) = (Turns::default(), Text::from("v"));
        for (scope, key) in [(Some("a".into()), "a"), (None, "all"), (Some("b".into()), "b")] {
            turns.take(&volume, &scope, &key.into());
        }
        assert_eq!(turns.cancel(&volume, &"all".into()).join(","), "b");
    }
}

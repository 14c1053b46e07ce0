//! Admission of calls to the driver.

use std::collections::HashMap;

use super::RoundRobin;
use crate::model::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Attach,
    Detach,
    /// Apart from attaches, so that a listing that omits thousands of volumes cannot bury a pod that waits.
    Repair,
}

const CLASSES: [Class; 3] = [Class::Attach, Class::Detach, Class::Repair];

/// The right to have one call in flight. It goes back to [`Slots::release`].
#[derive(Debug)]
#[must_use]
pub struct Slot {
    pub class: Class,
    node: Text,
}

/// Caps the calls in flight, and keeps the last fifth of the slots from work that may be what hangs.
pub struct Slots {
    total: usize,
    unreserved: usize,
    taken: usize,
    detaches: usize,
    taken_by_node: HashMap<Text, usize>,
    waiting: [RoundRobin; CLASSES.len()],
    next_class: usize,
}

impl Slots {
    pub fn new(total: usize) -> Self {
        let reserved = if total < 2 { 0 } else { (total / 5).max(1) };
        Self {
            total,
            unreserved: total - reserved,
            taken: 0,
            detaches: 0,
            taken_by_node: HashMap::new(),
            waiting: Default::default(),
            next_class: 0,
        }
    }

    pub fn wait(&mut self, class: Class, node: &Text, key: Text) {
        self.waiting[class as usize].push(node, key);
    }

    pub fn cancel(&mut self, class: Class, node: &Text, key: &Text) {
        self.waiting[class as usize].remove(node, key);
    }

    /// The next waiter that may call now.
    pub fn admit(&mut self) -> Option<(Text, Slot)> {
        if self.taken >= self.total {
            return None;
        }
        let plenty = self.taken < self.unreserved;
        let (class, (node, key)) =
            CLASSES.into_iter().cycle().skip(self.next_class).take(CLASSES.len()).find_map(|class| {
                let queue = &mut self.waiting[class as usize];
                let next = match class {
                    _ if plenty => queue.pop(|_| true),
                    Class::Attach => queue.pop(|node| !self.taken_by_node.contains_key(node)),
                    Class::Detach if self.detaches == 0 => queue.pop(|_| true),
                    Class::Detach | Class::Repair => None,
                };
                Some((class, next?))
            })?;
        self.next_class = class as usize + 1;
        self.taken += 1;
        self.detaches += usize::from(class == Class::Detach);
        *self.taken_by_node.entry(node.clone()).or_default() += 1;
        Some((key, Slot { class, node }))
    }

    pub fn release(&mut self, slot: Slot) {
        self.taken -= 1;
        self.detaches -= usize::from(slot.class == Class::Detach);
        match self.taken_by_node.get_mut(&slot.node) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.taken_by_node.remove(&slot.node),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Class::*, *};

    fn wait(slots: &mut Slots, class: Class, node: &str, count: usize) {
        (0..count).for_each(|n| slots.wait(class, &node.into(), format!("{node}{n}").into()));
    }

    fn admit_all(slots: &mut Slots) -> Vec<Slot> {
        std::iter::from_fn(|| slots.admit()).map(|(_, slot)| slot).collect()
    }

    #[test]
    fn one_node_never_takes_the_last_fifth() {
        for (total, taken) in [(1, 1), (2, 1), (3, 2), (10, 8), (100, 80)] {
            let mut slots = Slots::new(total);
            wait(&mut slots, Attach, "hung", 200);
            assert_eq!(admit_all(&mut slots).len(), taken, "of {total}");
        }
    }

    #[test]
    fn the_reserve_goes_to_an_idle_node_and_to_a_first_detach() {
        let mut slots = Slots::new(20);
        wait(&mut slots, Attach, "hung", 30);
        admit_all(&mut slots);
        wait(&mut slots, Repair, "lost", 1);
        wait(&mut slots, Detach, "hung", 2);
        wait(&mut slots, Attach, "fine", 2);
        let admitted = admit_all(&mut slots);
        let who: Vec<_> = admitted.iter().map(|slot| (slot.class, &*slot.node)).collect();
        assert_eq!(who, [(Detach, "hung"), (Attach, "fine")]);

        admitted.into_iter().for_each(|slot| slots.release(slot));
        assert_eq!(admit_all(&mut slots).len(), 2);
    }

    #[test]
    fn slots_go_round_the_directions_and_the_nodes() {
        let mut slots = Slots::new(1);
        for (class, node) in [(Attach, "a"), (Attach, "b"), (Detach, "c"), (Repair, "d")] {
            wait(&mut slots, class, node, 2);
        }
        let mut order = Vec::new();
        while let Some((key, slot)) = slots.admit() {
            assert!(slots.admit().is_none());
            order.push(key.to_string());
            slots.release(slot);
        }
        assert_eq!(order, ["a0", "c0", "d0", "b0", "c1", "d1", "a1", "b1"]);
    }
}

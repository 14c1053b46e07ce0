use std::collections::{HashMap, VecDeque};

use crate::model::Text;

/// A queue that takes one item from each waiting node in turn, so that a node with much work delays no other.
#[derive(Default)]
pub struct RoundRobin {
    /// May hold nodes whose lane has been emptied by `remove`; they go when they come up.
    order: VecDeque<Text>,
    lanes: HashMap<Text, VecDeque<Text>>,
}

impl RoundRobin {
    pub fn push(&mut self, node: &Text, item: Text) {
        let lane = self.lanes.entry(node.clone()).or_insert_with(|| {
            self.order.push_back(node.clone());
            VecDeque::new()
        });
        lane.push_back(item);
    }

    pub fn remove(&mut self, node: &Text, item: &Text) {
        if let Some(lane) = self.lanes.get_mut(node)
            && let Some(at) = lane.iter().position(|waiting| waiting == item)
        {
            lane.remove(at);
        }
    }

    /// The next node and its oldest item. Nodes that are not `eligible` keep their place.
    pub fn pop(&mut self, eligible: impl Fn(&Text) -> bool) -> Option<(Text, Text)> {
        loop {
            let node = self.order.remove(self.order.iter().position(&eligible)?)?;
            let lane = self.lanes.get_mut(&node)?;
            let item = lane.pop_front();
            if lane.is_empty() {
                self.lanes.remove(&node);
            } else {
                self.order.push_back(node.clone());
            }
            if let Some(item) = item {
                return Some((node, item));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_take_turns_and_skipped_ones_keep_their_place() {
        let mut queue = RoundRobin::default();
        for item in ["a1", "a2", "a3", "b1", "c1", "d1"] {
            queue.push(&item[..1].into(), item.into());
        }
        queue.remove(&"c".into(), &"c1".into());
        assert_eq!(&*queue.pop(|node| &**node != "a").unwrap().1, "b1");
        let rest: Vec<_> = std::iter::from_fn(|| queue.pop(|_| true)).map(|(_, item)| item.to_string()).collect();
        assert_eq!(rest, ["a1", "d1", "a2", "a3"]);
        assert!(queue.lanes.is_empty());
    }
}

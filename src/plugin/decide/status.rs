//! One summary for each driver. The fields and their names are those of `status -o json`, and so a promise.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Serialize;

use super::{
    resolve::{self, Leader},
    whereabouts::ShownOrphan,
};
use crate::{
    model::Text,
    plugin::{
        objects::{Attachment, CsiDriver, Node, Volume},
        snapshot::{Decided, Snapshot, visible},
    },
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverStatus {
    pub driver: Text,
    pub lease: LeaseState,
    pub leader: Option<Text>,
    pub attached: usize,
    pub attaching: Pending,
    pub detaching: Pending,
    /// The commonest first.
    pub errors: Vec<ErrorGroup>,
    /// Those with the most attachments first.
    pub dead_nodes: Vec<DeadNode>,
    /// Single-node volumes that are attached to several nodes.
    pub multi_attached: BTreeSet<Text>,
    /// The oldest first.
    pub orphans: Vec<VolumeOrphan>,
}

#[derive(Debug, Serialize)]
pub struct VolumeOrphan {
    pub volume: Text,
    #[serde(flatten)]
    pub orphan: ShownOrphan,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum LeaseState {
    Held,
    Expired,
    Released,
    #[default]
    Missing,
    Forbidden,
}

#[derive(Debug, Default, Serialize)]
pub struct Pending {
    pub count: usize,
    pub oldest: Option<Example>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Example {
    /// The PersistentVolume, or else the attachment.
    pub volume: Text,
    pub node: Text,
    pub seconds: i64,
}

#[derive(Debug, Serialize)]
pub struct ErrorGroup {
    pub operation: &'static str,
    /// The oldest one's.
    pub message: Text,
    #[serde(flatten)]
    pub pending: Pending,
}

#[derive(Debug, Serialize)]
pub struct DeadNode {
    pub node: Text,
    pub state: &'static str,
    pub seconds: Option<i64>,
    pub attachments: usize,
}

impl Pending {
    /// The attachments come oldest first.
    fn add(&mut self, Attachment { core, .. }: &Attachment, now: i64) {
        self.count += 1;
        self.oldest.get_or_insert_with(|| Example {
            volume: core.volume_name().unwrap_or(&core.meta.name).clone(),
            node: core.node.clone(),
            seconds: now.saturating_sub(core.requested_at).max(0),
        });
    }
}

pub fn all(snapshot: &Snapshot, now: i64) -> Decided<Vec<DriverStatus>> {
    let attaching = snapshot.all::<CsiDriver>()?.iter().filter(|(_, driver)| driver.attach_required);
    let mut by_driver: BTreeMap<_, _> = attaching.map(|(name, _)| (name, Vec::new())).collect();
    for attachment in snapshot.all::<Attachment>()?.values() {
        by_driver.entry(&attachment.core.attacher).or_default().push(attachment);
    }
    let mut orphans = BTreeMap::<_, Vec<_>>::new();
    for Volume { core, .. } in snapshot.all::<Volume>()?.values() {
        for (spec, orphan) in core.spec.iter().flat_map(|spec| core.orphans().iter().map(move |it| (spec, it))) {
            by_driver.entry(&spec.profile.driver).or_default();
            let noted = VolumeOrphan { volume: core.meta.name.clone(), orphan: orphan.into() };
            orphans.entry(&spec.profile.driver).or_default().push(noted);
        }
    }
    // Before the costly part, which would be done again after each read.
    by_driver.keys().try_for_each(|driver| visible(resolve::lease(snapshot, driver)).map(drop))?;
    let multi_attached = resolve::multi_attached(snapshot)?;
    let status = |(driver, attachments)| {
        let own = multi_attached.iter().filter(|(disk, _)| &disk.driver == driver).map(|(_, name)| name.clone());
        let mut orphans = orphans.remove(driver).unwrap_or_default();
        orphans.sort_by_key(|it| it.orphan.time);
        Ok(DriverStatus { multi_attached: own.collect(), orphans, ..of_driver(snapshot, driver, attachments, now)? })
    };
    by_driver.into_iter().map(status).collect()
}

fn of_driver(snapshot: &Snapshot, driver: &Text, mut attachments: Vec<&Attachment>, now: i64) -> Decided<DriverStatus> {
    let lease = visible(resolve::lease(snapshot, driver))?;
    let (lease, leader) = match lease.map(|found| found.map(|(_, lease)| Leader::of(lease, now))) {
        None => (LeaseState::Forbidden, None),
        Some(None) => (LeaseState::Missing, None),
        Some(Some(Leader::Nobody)) => (LeaseState::Released, None),
        Some(Some(Leader::Expired(holder, _))) => (LeaseState::Expired, Some(holder.clone())),
        Some(Some(Leader::Live(holder))) => (LeaseState::Held, Some(holder.clone())),
    };
    let mut status = DriverStatus { driver: driver.clone(), lease, leader, ..DriverStatus::default() };
    let (mut errors, mut by_node) = (BTreeMap::new(), BTreeMap::<_, usize>::new());
    attachments.sort_by_key(|it| it.core.requested_at);
    for attachment @ Attachment { core, error, .. } in attachments {
        *by_node.entry(&core.node).or_default() += 1;
        match (core.meta.deleting, core.attached) {
            (true, _) => status.detaching.add(attachment, now),
            (false, false) => status.attaching.add(attachment, now),
            (false, true) => status.attached += 1,
        }
        let Some(error) = error else { continue };
        let (operation, volume) = (core.operation().verb(), core.volume_name());
        let handle =
            core.handle(volume.map(|name| snapshot.get::<Volume>(name)).transpose()?.flatten().map(|it| &it.core));
        let names = [handle, volume, core.node_id.as_ref(), Some(&core.node)];
        let new = || ErrorGroup { operation, message: error.message.clone(), pending: Pending::default() };
        errors.entry((operation, cause(&error.message, &names))).or_insert_with(new).pending.add(attachment, now);
    }
    status.errors = errors.into_values().collect();
    status.errors.sort_by_key(|group| Reverse(group.pending.count));

    for (name, attachments) in by_node {
        let (state, seconds) = match snapshot.all::<Node>()?.get(name).map(|node| &node.outage) {
            None => ("deleted", None),
            Some(Some(outage)) => (outage.state(), Some(now.saturating_sub(outage.since).max(0))),
            Some(None) => continue,
        };
        status.dead_nodes.push(DeadNode { node: name.clone(), state, seconds, attachments });
    }
    status.dead_nodes.sort_by_key(|node| Reverse(node.attachments));
    Ok(status)
}

/// An error without what differs between volumes: their names, and words that look like IDs or times.
fn cause(message: &str, names: &[Option<&Text>]) -> String {
    let is_specific = |word: &&str| {
        let bare = word.trim_matches(|it: char| !it.is_alphanumeric());
        let is_status_code = bare.len() == 3 && bare.bytes().all(|it| it.is_ascii_digit());
        names.iter().flatten().any(|name| bare == &***name || (name.len() > 3 && word.contains(&***name)))
            || (bare.contains(|it: char| it.is_ascii_digit()) && !is_status_code)
    };
    message.split_whitespace().filter(|word| !is_specific(word)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugin::decide::fixtures::{NOW, World, error};

    #[test]
    fn errors_are_grouped_by_cause_and_dead_nodes_are_named() {
        let world = World::with(|world| {
            for (name, node, since, message) in [
                ("first", "a", 20, "disk \"first\" on a: HTTP 503, request 5f3a"),
                ("second", "b", 10, "disk \"second\" on b: HTTP 503, request 77c1"),
                ("third", "gone", 30, "disk \"third\" on gone: HTTP 403, request 0b1e"),
            ] {
                let attachment = world.request_as(name, name, node);
                (attachment.core.requested_at, attachment.error) = (since, error(message));
            }
            world.attach("a");
            world.detach("b");
            world.kill("b");
        });
        let status = world.decide(|snapshot| all(snapshot, NOW)).unwrap().remove(0);
        assert_eq!((status.attached, status.attaching.count, status.detaching.count), (1, 3, 1));
        let groups = status.errors.iter().map(|it| (it.pending.count, &*it.pending.oldest.as_ref().unwrap().volume));
        assert_eq!(Vec::from_iter(groups), [(2, "second"), (1, "third")]);
        let dead = status.dead_nodes.iter().map(|it| (&*it.node, it.state, it.attachments));
        assert_eq!(Vec::from_iter(dead), [("b", "unreachable", 2), ("gone", "deleted", 1)]);
        assert_eq!((status.lease, status.multi_attached), (LeaseState::Missing, ["data".into()].into()));
    }
}

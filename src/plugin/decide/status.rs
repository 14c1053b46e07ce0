//! One summary for each driver. The fields and their names are those of `status -o json`, and so a promise.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use serde::Serialize;

use super::{
    USUAL_SECONDS, age, errors,
    resolve::{self, Leader, Waiting},
    whereabouts::ShownOrphan,
};
use crate::{
    model::Text,
    plugin::{
        objects::{Attachment, CsiDriver, Node, Volume},
        snapshot::{Decided, Snapshot, split, visible},
    },
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverStatus {
    pub driver: Text,
    pub healthy: bool,
    /// The pods that are placed on a node and have yet to get one of its volumes, unless RBAC hides them.
    pub waiting_pods: Option<usize>,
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
    /// The oldest of the waiting pods, and its age.
    #[serde(skip)]
    waiting_pod: Option<(Text, i64)>,
    #[serde(skip)]
    is_leaderless: bool,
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

/// What is most wrong with a driver.
pub struct Trouble {
    pub message: String,
    /// The command that says more.
    pub next: String,
    /// Otherwise work is merely under way.
    pub is_fault: bool,
}

impl DriverStatus {
    pub fn trouble(&self) -> Option<Trouble> {
        let fault = |message, next| Some(Trouble { message, next, is_fault: true });
        let why = |kind, name: &Text| format!("kubectl attachments why {kind}/{name}");
        if let Some(volume) = self.multi_attached.first() {
            return fault(format!("single-node volume {volume} is attached to two nodes"), why("pv", volume));
        }
        let oldest = self.attaching.oldest.iter().chain(&self.detaching.oldest).max_by_key(|it| it.seconds);
        if self.is_leaderless {
            return fault(
                "no attacher leads".into(),
                oldest.map_or("kubectl get leases -A".into(), |it| why("node", &it.node)),
            );
        }
        if let Some(ErrorGroup { operation, message, pending: Pending { count, oldest: Some(first) } }) =
            self.errors.first()
        {
            return fault(format!("the {operation} fails for {count}: {message}"), why("node", &first.node));
        }
        if let Some(DeadNode { node, state, attachments, .. }) = self.dead_nodes.first() {
            return fault(format!("node {node} is {state} and holds {attachments}"), why("node", node));
        }
        if let Some(VolumeOrphan { volume, orphan }) = self.orphans.first() {
            return fault(format!("volume {volume} is an orphan on node {}", orphan.node), why("pv", volume));
        }
        if let Some(Example { node, seconds, .. }) = oldest {
            let count = self.attaching.count + self.detaching.count;
            let message =
                format!("{count} to attach or detach, the oldest for {}, and no status has an error", age(*seconds));
            return Some(Trouble { message, next: why("node", node), is_fault: *seconds >= USUAL_SECONDS });
        }
        let message = "nothing is left to attach or detach".into();
        self.waiting_pod.as_ref().map(|(pod, seconds)| {
            let (namespace, name) = split(pod);
            let next = format!("kubectl attachments why {name} -n {namespace}");
            Trouble { message, next, is_fault: *seconds >= USUAL_SECONDS }
        })
    }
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
    let waiting = visible(resolve::waiting_pods(snapshot))?;
    let mut waiting_pods = BTreeMap::<_, BTreeSet<_>>::new();
    for Waiting { pod, disk, .. } in waiting.iter().flatten() {
        by_driver.entry(&disk.driver).or_default();
        waiting_pods.entry(&disk.driver).or_default().insert((pod.created, &pod.key));
    }
    // Before the costly part, which would be done again after each read.
    by_driver.keys().try_for_each(|driver| visible(resolve::lease(snapshot, driver)).map(drop))?;
    let multi_attached = resolve::multi_attached(snapshot)?;
    let status = |(driver, attachments)| {
        let own = multi_attached.iter().filter(|(disk, _)| &disk.driver == driver).map(|(_, name)| name.clone());
        let mut orphans = orphans.remove(driver).unwrap_or_default();
        orphans.sort_by_key(|it| it.orphan.time);
        let pods = waiting_pods.get(driver);
        let waiting_pods = waiting.as_ref().map(|_| pods.map_or(0, BTreeSet::len));
        let oldest = pods.and_then(BTreeSet::first);
        let waiting_pod = oldest.map(|(created, key)| ((*key).clone(), now.saturating_sub(*created)));
        let rest = of_driver(snapshot, driver, attachments, now)?;
        let status = DriverStatus { multi_attached: own.collect(), orphans, waiting_pods, waiting_pod, ..rest };
        Ok(DriverStatus { healthy: status.trouble().is_none(), ..status })
    };
    by_driver.into_iter().map(status).collect()
}

fn of_driver(snapshot: &Snapshot, driver: &Text, mut attachments: Vec<&Attachment>, now: i64) -> Decided<DriverStatus> {
    let lease = visible(resolve::lease(snapshot, driver))?;
    // An attacher that has given up leader election leaves its Lease behind, and works on.
    let is_leaderless = lease.flatten().is_some_and(|(key, lease)| {
        let is_outdated = attachments.iter().any(|it| it.core.attached && it.created > lease.renewed + lease.duration);
        Leader::of(lease, now).vacancy(key).is_some() && !is_outdated
    });
    let (lease, leader) = match lease.map(|found| found.map(|(_, lease)| Leader::of(lease, now))) {
        None => (LeaseState::Forbidden, None),
        Some(None) => (LeaseState::Missing, None),
        Some(Some(Leader::Nobody)) => (LeaseState::Released, None),
        Some(Some(Leader::Expired(holder, _))) => (LeaseState::Expired, Some(holder.clone())),
        Some(Some(Leader::Live(holder))) => (LeaseState::Held, Some(holder.clone())),
    };
    let mut status = DriverStatus { driver: driver.clone(), lease, leader, is_leaderless, ..DriverStatus::default() };
    let (mut groups, mut by_node) = (HashMap::new(), BTreeMap::<_, usize>::new());
    attachments.sort_by_key(|it| it.core.requested_at);
    for attachment @ Attachment { core, error, .. } in attachments {
        *by_node.entry(&core.node).or_default() += 1;
        match (core.meta.deleting, core.attached) {
            (true, _) => status.detaching.add(attachment, now),
            (false, false) => status.attaching.add(attachment, now),
            (false, true) => status.attached += 1,
        }
        let Some(error) = error else { continue };
        let volume = core.volume_name().map(|name| snapshot.get::<Volume>(name)).transpose()?.flatten();
        let cause = errors::cause(attachment, volume.and_then(|it| it.core.handle()));
        let group = *groups.entry(cause).or_insert(status.errors.len());
        if group == status.errors.len() {
            let (operation, message) = (core.operation().verb(), error.message.clone());
            status.errors.push(ErrorGroup { operation, message, pending: Pending::default() });
        }
        status.errors[group].pending.add(attachment, now);
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::OrphanKind,
        plugin::{
            decide::fixtures::{Edit, NOW, World, error},
            objects::Startup,
        },
    };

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

    #[test]
    fn all_is_well_only_when_nothing_waits_or_is_left_over() {
        fn run(world: &mut World) {
            world.attach("a");
            world.web().startup = Startup::Mounted(None);
        }
        let cases: [(Edit, Option<&str>); _] = [
            (run, None),
            (|w| _ = w.attach("a"), Some("nothing is left to attach")),
            (|w| _ = w.request("a"), Some("no status has an error")),
            (|w| w.request("a").error = error("no"), Some("attach fails for 1: no")),
            (
                |w| {
                    run(w);
                    w.kill("a")
                },
                Some("node a is unreachable"),
            ),
            (
                |w| {
                    run(w);
                    w.orphan("b", OrphanKind::Listed);
                },
                Some("orphan"),
            ),
            (
                |w| {
                    run(w);
                    w.lease(Some("x"), 0)
                },
                Some("no attacher leads"),
            ),
            (
                |w| {
                    run(w);
                    w.lease(Some("x"), -100)
                },
                None,
            ),
        ];
        for (edit, expected) in cases {
            let status = World::with(edit).decide(|snapshot| all(snapshot, NOW)).unwrap().remove(0);
            let trouble = status.trouble().map(|it| it.message);
            assert_eq!((status.healthy, trouble.is_some()), (expected.is_none(), expected.is_some()), "{trouble:?}");
            assert!(trouble.iter().zip(expected).all(|(found, part)| found.contains(part)), "{trouble:?}");
        }
    }
}

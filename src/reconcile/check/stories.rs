//! What Kubernetes and operators do in each check. The deeds keep their order, but each may come at any moment.

use std::sync::Arc;

use super::{
    Check, Message, Shared,
    cluster::{Cluster, Deed, Deed::*, VOLUME},
    world::World,
};
use crate::{
    model::{Attachment, Change, Volume, fixtures},
    reconcile::{Outcome, Request},
};

/// A state that the search must reach, or the story would not test what it is there for.
type Sight = (&'static str, fn(&Check, &Shared<World>) -> bool);

pub struct Story {
    pub name: &'static str,
    /// Done before the replicas start.
    prologue: &'static [Deed],
    pub deeds: &'static [Deed],
    access_mode: &'static str,
    pub sights: &'static [Sight],
    pub quick_faults: u8,
    pub deep_faults: u8,
}

pub const ALL: [&Story; 10] = [
    &PLAIN,
    &RECREATED,
    &FORCED,
    &SECOND,
    &SECOND_REFUSED,
    &NODE_REPLACED,
    &INHERITED,
    &VOLUME_DELETED,
    &VOLUME_FORCED,
    &VOLUME_LATE,
];

pub const PLAIN: Story = Story {
    name: "attached and detached",
    prologue: &[],
    deeds: &[Create("a"), Delete("a")],
    access_mode: "ReadWriteOnce",
    sights: &[("a stale leader reads an attachment that is gone", |_, world| {
        sends(world, |_, request| *request == Request::ReadAttachment) && world.cluster.attachments.is_empty()
    })],
    quick_faults: 2,
    deep_faults: 3,
};

const RECREATED: Story = Story {
    name: "recreated under one name",
    deeds: &[Create("a"), Delete("a"), Create("a")],
    sights: &[("a successor comes while its predecessor's job lasts", |_, world| {
        world.term().jobs.values().any(|job| is_succeeded(world, &job.attachment))
    })],
    quick_faults: 1,
    deep_faults: 2,
    ..PLAIN
};

pub const FORCED: Story = Story {
    name: "forced away and recreated",
    deeds: &[Create("a"), Force("a"), Create("a"), Delete("a")],
    sights: &[
        ("the driver's answer is on its way to a successor", |_, world| {
            sends(world, |from, request| {
                matches!(request, Request::Write(Change::Attached(_))) && is_succeeded(world, from)
            })
        }),
        ("a publish is undone", |_, world| {
            sends(world, |from, request| {
                matches!(request, Request::Unpublish(_)) && world.term().jobs[&from.meta.uid].vanished.is_some()
            })
        }),
    ],
    ..RECREATED
};

pub const SECOND: Story = Story {
    name: "a second attachment",
    deeds: &[Create("a"), Create("b"), Delete("a")],
    access_mode: "ReadWriteMany",
    sights: &[("a detach leaves the disk to another attachment", |_, world| {
        sends(world, |_, request| *request == Request::Write(Change::Release)) && !world.cluster.published.is_empty()
    })],
    ..RECREATED
};

const SECOND_REFUSED: Story = Story {
    name: "a second attachment of a deleted PV",
    prologue: &[Inherit("a")],
    deeds: &[Create("b"), DeleteVolume, Delete("a")],
    sights: &[WITHDRAWAL],
    ..RECREATED
};

const NODE_REPLACED: Story = Story {
    name: "a replaced node",
    deeds: &[Create("a"), ReplaceNode, Delete("a")],
    sights: &[("the disk is on both machines", |_, world| world.cluster.published.len() == 2)],
    ..RECREATED
};

pub const VOLUME_DELETED: Story = Story {
    name: "a deleted PV",
    deeds: &[Create("a"), DeleteVolume, Delete("a")],
    sights: &[
        WITHDRAWAL,
        ("the PV is released", |_, world| world.term().sent.iter().any(|it| matches!(**it, Message::ReleaseVolume(_)))),
    ],
    ..RECREATED
};

const VOLUME_FORCED: Story = Story {
    name: "a PV forced away",
    deeds: &[Create("a"), ForceVolume, Delete("a")],
    sights: &[("the record serves a detach", |_, world| {
        sends(world, |_, request| matches!(request, Request::Unpublish(_))) && world.leader.cache.volume().is_none()
    })],
    ..RECREATED
};

const VOLUME_LATE: Story = Story {
    name: "a PV that comes late",
    prologue: &[DeleteVolume],
    deeds: &[Create("a"), CreateVolume],
    sights: &[("the watch overtakes the answer that there is no PV", |_, world| {
        world.term().answers.iter().any(|it| it.1 == Outcome::Volume(None)) && world.leader.cache.volume().is_some()
    })],
    ..RECREATED
};

const INHERITED: Story = Story {
    name: "made by the Go attacher",
    prologue: &[Inherit("a")],
    deeds: &[ReplaceNode, Delete("a")],
    sights: &[("the status tells of the detach", |_, world| {
        sends(world, |_, request| *request == Request::Write(Change::Detached))
    })],
    ..RECREATED
};

const WITHDRAWAL: Sight =
    ("a claim is withdrawn", |_, world| sends(world, |_, request| *request == Request::Write(Change::Withdraw)));

impl Story {
    pub fn cluster(&self) -> Cluster {
        let mut spec = fixtures::spec(&format!("handle-{VOLUME}"));
        Arc::make_mut(&mut spec.profile).access_modes = [self.access_mode].into_iter().collect();
        let mut cluster = Cluster::new(Volume { spec: Ok(spec), ..fixtures::volume(VOLUME) });
        self.prologue.iter().for_each(|deed| cluster.undergo(*deed));
        cluster.events.clear();
        cluster
    }
}

fn sends(world: &World, wanted: impl Fn(&Attachment, &Request) -> bool) -> bool {
    world.term().sent.iter().any(|message| matches!(&**message, Message::Task(from, request) if wanted(from, request)))
}

fn is_succeeded(world: &World, attachment: &Attachment) -> bool {
    world.cluster.attachments.get(&attachment.meta.name).is_some_and(|it| it.object.meta.uid != attachment.meta.uid)
}

//! A model check of the production planner and store: every order of a story's deeds, our steps and a few faults.
//!
//! `docs/verification.md` says what it proves and what it leaves out.

mod cluster;
mod guarantees;
mod replica;
mod shared;
mod stories;
mod term;
mod tests;
mod world;

use std::{
    collections::HashSet,
    fmt,
    sync::{LazyLock, Mutex},
};

use stateright::{Model, Property};

use self::{
    shared::Shared,
    stories::Story,
    term::Phase,
    world::{Action, World},
};
use super::Request;
use crate::model::{Attachment, Driver, Meta, fixtures};

static DRIVER: LazyLock<Driver> = LazyLock::new(fixtures::driver);

struct Check {
    story: &'static Story,
    faults: u8,
    sabotage: Option<Sabotage>,
    properties: Vec<Property<Self>>,
    /// The fingerprints of the states that are known to settle.
    settling: Mutex<HashSet<u64>>,
}

/// A safeguard that the model defeats, to show that the check would notice its loss.
#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    /// The API server ignores a write's UID, and its `resourceVersion`, which would otherwise stand in.
    UidGuard,
    /// A read of the attachment is answered from the cache.
    FreshRead,
    /// The planner is told that the attachment's finalizer and record are stored.
    FinalizerFirst,
    /// The planner is told that the attachments were listed in this term.
    ConsistentList,
    /// Every turn is granted at once.
    Turns,
    /// The driver's answers are not recorded, so calls repeat for ever.
    Memory,
}

/// What a leader sends to the API server or the driver.
#[derive(Clone, Hash)]
enum Message {
    /// With the version of the attachment that it was planned from.
    Task(Shared<Attachment>, Request),
    ReleaseVolume(Meta),
}

impl Message {
    fn is_call(&self) -> bool {
        matches!(self, Self::Task(_, request) if request.is_call())
    }

    fn is_write(&self) -> bool {
        matches!(self, Self::Task(_, Request::Write(_) | Request::HoldVolume(_)) | Self::ReleaseVolume(_))
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Task(attachment, request) = self else { return f.write_str("ReleaseVolume") };
        write!(f, "{} at version {}: ", attachment.meta.uid, attachment.meta.version)?;
        match request {
            Request::Publish(call) => write!(f, "Publish({})", call.node_id),
            Request::Unpublish(call) => write!(f, "Unpublish({})", call.node_id),
            _ => request.fmt(f),
        }
    }
}

impl Model for Check {
    type State = Shared<World>;
    type Action = Action;

    fn init_states(&self) -> Vec<Self::State> {
        vec![Shared::new(World::new(self.story.cluster(), self.faults))]
    }

    fn actions(&self, world: &Self::State, actions: &mut Vec<Action>) {
        let deed = self.story.deeds.get(world.deeds_done).filter(|deed| world.cluster.allows(**deed));
        actions.extend(deed.copied().map(Action::Deed));
        actions.extend(world.work());
        actions.extend(world.jobs_in(Phase::Resting).map(Action::Retry));
        actions.extend(world.faults().into_iter().map(Action::Fault));
    }

    fn next_state(&self, world: &Self::State, action: Action) -> Option<Self::State> {
        Some(Shared::new(world.after(action, self.sabotage)))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        self.properties.clone()
    }
}

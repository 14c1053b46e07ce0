//! The work on one attachment, from when it is noticed until nothing is left to do.

use std::{sync::Arc, time::Instant};

use super::setbacks::Setbacks;
use crate::{
    cache::Cache,
    model::{Attachment, Meta, Text},
    queue::{Class, Slot},
    reconcile::{self, Others, Progress, Step, Turn, Verdict, View},
    telemetry::Work,
};

pub struct Job {
    pub attachment: Arc<Attachment>,
    pub vanished: bool,
    /// The number of the list that a detach waits for. Vanishing clears it, because that calls for a new one.
    pub list: Option<u64>,
    pub progress: Progress,
    /// The PersistentVolume that was cached when the latest request was sent.
    pub volume: Option<Meta>,
    pub state: State,
    pub slot: Option<Slot>,
    /// Times the attempt, for the metrics.
    pub work: Option<Work>,
    pub setbacks: Setbacks,
    /// Something changed since the last decision that may have removed the cause of a failure.
    pub woken: bool,
}

pub enum State {
    /// Waits for a worker.
    Queued {
        since: Instant,
    },
    /// `verdict` is the worst of the requests that have ended.
    Working {
        requests: usize,
        verdict: Verdict,
    },
    /// Its next step is due at once.
    Ready,
    AwaitingTurn(Turn),
    AwaitingSlot {
        class: Class,
        since: Instant,
    },
    /// After [`Step::Wait`].
    Blocked,
    Resting {
        until: Instant,
    },
}

impl Job {
    pub fn new(attachment: Arc<Attachment>, progress: Progress, list: u64) -> Self {
        Self {
            attachment,
            vanished: false,
            list: Some(list),
            progress,
            volume: None,
            state: State::Ready,
            slot: None,
            work: None,
            setbacks: Setbacks::default(),
            woken: false,
        }
    }

    pub fn plan(&self, cache: &Cache, default_fs_type: &Text, listed: bool, releasing_volume: bool) -> Step {
        let view = View {
            driver: cache.driver(),
            default_fs_type,
            attachment: &self.attachment,
            vanished: self.vanished,
            volume: cache.volume_of(&self.attachment),
            releasing_volume,
            node: cache.node(&self.attachment.node),
            listed,
            others: cache,
        };
        reconcile::next(&view, &self.progress)
    }

    pub fn class(&self) -> Class {
        match (self.attachment.meta.deleting, self.progress.is_repair()) {
            (true, _) => Class::Detach,
            (false, true) => Class::Repair,
            (false, false) => Class::Attach,
        }
    }
}

impl Others for Cache {
    fn attachments_of(&self, handle: &Text) -> Vec<&Attachment> {
        Cache::attachments_of(self, handle).collect()
    }

    fn may_be_mounted(&self, handle: &Text, attachment: &Attachment) -> bool {
        Cache::may_be_mounted(self, handle, attachment)
    }
}

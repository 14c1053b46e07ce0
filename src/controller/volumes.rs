//! The bookkeeping behind each step of the volume queue's workers.

use super::{state::State, waiters::Topic};
use crate::{
    model::{Objects, Text, VolumeChange},
    reconcile::{self, Outcome, Request, Retry},
};

impl State {
    /// Asks the pure [`reconcile::volume`] what to write to the PersistentVolume `name`.
    pub fn reconcile_volume(&mut self, name: &Text) -> Option<Request> {
        let (view, volume) = (self.cluster.view(), self.cluster.cache.volume(name)?);
        volume.handle().inspect(|handle| self.orphans.saved(&view, view.disk(handle)));
        let request = reconcile::volume::reconcile(&view, &self.orphans, &volume)?;
        if matches!(request, Request::PatchVolume(_, VolumeChange::RemoveFinalizer)) {
            self.cluster.knowledge.releasing.push(name.clone());
        }
        Some(request)
    }

    pub fn volume_written(&mut self, name: &Text, request: &Request, outcome: &Outcome) -> Option<Retry> {
        self.reporter.outcome(None, request, outcome);
        if self.cluster.knowledge.releasing.extract_if(.., |releasing| releasing == name).count() > 0 {
            self.wake_all(Topic::Volume(name.clone()));
        }
        match (request, outcome) {
            // The volume has changed, by this write or another, so more may be due.
            (Request::PatchVolume(meta, _), Outcome::Volume(now)) if now.as_ref().is_none_or(|it| it.meta != *meta) => {
                None
            }
            (_, Outcome::Unanswered(_)) => Some(Retry::Soon),
            _ => Some(Retry::AfterBackoff),
        }
    }
}

//! Performs one request, and says how it ended. Nothing here decides anything.

use tracing::Instrument;

use super::{Finished, narrate};
use crate::{
    csi,
    election::Term,
    engine::Task,
    k8s::{ApiError, ApiServer, Client, Write},
    model::{Change, Driver, Failure, Meta, VolumeChange},
    reconcile::{Outcome, Request, message},
};

pub struct Hands<'a> {
    pub api: &'a Client,
    pub csi: &'a csi::Client,
    pub driver: &'a Driver,
    pub term: &'a Term,
    pub error_codes: bool,
}

impl Hands<'_> {
    pub async fn perform(&self, task: Task) -> Finished {
        let outcome = self.request(&task.attachment.meta, &task.request).instrument(narrate::span(&task.attachment));
        let outcome = outcome.await.unwrap_or_else(|error| {
            let reason = message::api_error(&task.request, &error.to_string());
            if error.is_transient() { Outcome::Unanswered(reason) } else { Outcome::Rejected(reason) }
        });
        Finished::Task(task, outcome)
    }

    pub async fn release(&self, volume: Meta) -> Finished {
        let result =
            self.api.patch_volume(self.driver, &volume, &VolumeChange::RemoveFinalizer).await.map(Write::current);
        Finished::Release(volume, result)
    }

    async fn request(&self, attachment: &Meta, request: &Request) -> Result<Outcome, ApiError> {
        // The process may have been paused since the request was planned, and its timers not yet have fired.
        if !self.term.holds() {
            return Ok(Outcome::Unanswered("this replica no longer leads".into()));
        }
        Ok(match request {
            Request::ReadAttachment => Outcome::Attachment(self.api.attachment(&attachment.name).await?),
            Request::Write(Change::Failed(failure)) if !self.error_codes => {
                self.write(attachment, &Change::Failed(Failure { code: None, ..failure.clone() })).await?
            }
            Request::Write(change) => self.write(attachment, change).await?,
            Request::ReadVolume(name) => Outcome::Volume(self.api.volume(name).await?),
            Request::HoldVolume(volume) => Outcome::Volume(
                self.api.patch_volume(self.driver, volume, &VolumeChange::AddFinalizer).await?.current(),
            ),
            Request::ReadSecret(secret) => {
                self.api.secret(secret).await?.map_or_else(Outcome::Rejected, Outcome::Secret)
            }
            Request::Publish(call) => self.csi.publish(call).await.map_or_else(Outcome::CallFailed, Outcome::Published),
            Request::Unpublish(call) => {
                self.csi.unpublish(call).await.map_or_else(Outcome::CallFailed, |()| Outcome::Unpublished)
            }
        })
    }

    async fn write(&self, attachment: &Meta, change: &Change) -> Result<Outcome, ApiError> {
        Ok(match self.api.patch_attachment(self.driver, attachment, change).await? {
            Write::Done(written) => Outcome::Written(written),
            Write::Outdated(current) => Outcome::Attachment(current),
        })
    }
}

//! What a worker of each queue does with a key: reconcile it, perform the action, take in the outcome, and repeat.

use std::{cell::RefCell, ops::ControlFlow, pin::pin, sync::Arc, time::Duration};

use futures::future::join;
use tokio::time::timeout;
use tracing::{Instrument, Span};

use super::{key::Key, reporter, state::State, work_queue::Next};
use crate::{
    csi::Connection,
    election::Term,
    k8s::{ApiError, ApiServer, Write},
    model::{Attachment, Change, Driver, Failure, Objects, Text},
    reconcile::{Action, Outcome, Request, Retry, message},
};

/// A request that takes longer lets the next key of its node go ahead.
const STALL_TIME: Duration = Duration::from_secs(1);

/// What the workers of one term share.
pub struct Worker<'a, A, C> {
    pub state: &'a RefCell<State>,
    pub api: &'a A,
    pub csi: &'a C,
    pub driver: &'a Driver,
    pub term: &'a Term,
    pub error_codes: bool,
}

impl<A: ApiServer, C: Connection> Worker<'_, A, C> {
    pub async fn sync_attachment(&self, key: &Key) -> Next {
        loop {
            let action = self.state.borrow_mut().reconcile_key(key);
            let flow = match action {
                Action::Done => ControlFlow::Break(Next::Forget),
                Action::Requeue => ControlFlow::Break(Next::Requeue(Retry::AfterBackoff)),
                Action::Wait => self.state.borrow_mut().wait(key),
                Action::Lock(lock) => self.state.borrow_mut().lock(key, lock),
                Action::Fail(reason) => self.state.borrow_mut().fail(key, &reason),
                Action::EndOrphan(disk, node_id) => self.state.borrow_mut().adopt_orphan(key, disk, &node_id),
                Action::AbandonOrphan(disk, node_id) => self.state.borrow_mut().abandon_orphan(disk, &node_id),
                Action::Send(request) => self.send_admitted(key, &request, None).await,
                Action::SendBoth(requests) => self.send_admitted(key, &requests[0], Some(&requests[1])).await,
            };
            if let ControlFlow::Break(next) = flow {
                self.state.borrow_mut().end_attempt(key, next);
                return next;
            }
        }
    }

    pub async fn sync_volume(&self, name: &Text) -> Next {
        loop {
            let Some(request) = self.state.borrow_mut().reconcile_volume(name) else { return Next::Forget };
            let record = |state: &mut State, outcome: &Outcome| state.volume_written(name, &request, outcome);
            if let Some(retry) = self.send(&request, record).await {
                return Next::Requeue(retry);
            }
        }
    }

    async fn send_admitted(&self, key: &Key, first: &Request, second: Option<&Request>) -> ControlFlow<Next> {
        let attachment: Option<Arc<Attachment>> = self.state.borrow_mut().admit(key, first)?;
        let span = attachment.as_deref().map_or_else(Span::none, reporter::span);
        let perform = async |request: Option<&Request>| {
            let request = request?;
            self.state.borrow_mut().sending(key, request);
            self.send(request, |state, outcome| state.record(key, attachment.as_deref(), request, outcome)).await
        };
        let mut both = pin!(join(perform(Some(first)), perform(second)).instrument(span));
        let (first, second) = match timeout(STALL_TIME, &mut both).await {
            Ok(retries) => retries,
            Err(_) => {
                self.state.borrow_mut().stalled(key);
                both.await
            }
        };
        first.max(second).map_or(ControlFlow::Continue(()), |retry| ControlFlow::Break(Next::Requeue(retry)))
    }

    /// Sends one request, has `record` take in its outcome, and lays its reply over the cache.
    async fn send<T>(&self, request: &Request, record: impl FnOnce(&mut State, &Outcome) -> T) -> T {
        let asked = {
            let cache = &self.state.borrow().cluster.cache;
            match request {
                Request::PatchAttachment(meta, _) | Request::PatchVolume(meta, _) => Some(meta.clone()),
                Request::GetAttachment(name) => cache.attachment(name).map(|cached| cached.meta.clone()),
                Request::GetVolume(name) => cache.volume(name).map(|cached| cached.meta.clone()),
                _ => None,
            }
        };
        let outcome = Box::pin(self.try_send(request)).await.unwrap_or_else(|error| {
            let reason = message::api_error(request, &error.to_string());
            if error.is_transient() { Outcome::Unanswered(reason) } else { Outcome::Rejected(reason) }
        });
        let state = &mut *self.state.borrow_mut();
        let result = record(state, &outcome);
        let event = asked.and_then(|asked| match outcome {
            Outcome::Patched(patched) => state.cluster.cache.apply_attachment_reply(&asked, Some(patched)),
            Outcome::Attachment(current) => state.cluster.cache.apply_attachment_reply(&asked, current),
            Outcome::Volume(current) => state.cluster.cache.apply_volume_reply(&asked, current),
            _ => None,
        });
        event.into_iter().for_each(|event| state.handle(event));
        result
    }

    async fn try_send(&self, request: &Request) -> Result<Outcome, ApiError> {
        let Self { api, csi, driver, .. } = *self;
        // The process may have been paused since the decision, and its timers not yet have fired.
        if !self.term.holds() {
            return Ok(Outcome::Unanswered("this replica no longer leads".into()));
        }
        Ok(match request {
            Request::GetAttachment(name) => Outcome::Attachment(api.attachment(name).await?),
            Request::GetVolume(name) | Request::GetOtherVolume(name) => Outcome::Volume(api.volume(name).await?),
            Request::GetNode(name) => Outcome::Node(api.node(driver, name).await?),
            Request::GetSecret(secret) => api.secret(secret).await?.map_or_else(Outcome::Rejected, Outcome::Secret),
            Request::PatchAttachment(meta, change) => {
                let without_code = match change {
                    Change::Failed(it) if !self.error_codes => {
                        Some(Change::Failed(Failure { code: None, ..it.clone() }))
                    }
                    _ => None,
                };
                match api.patch_attachment(driver, meta, without_code.as_ref().unwrap_or(change)).await? {
                    Write::Done(patched) => Outcome::Patched(patched),
                    Write::Outdated(current) => Outcome::Attachment(current),
                }
            }
            Request::PatchVolume(meta, change) => {
                Outcome::Volume(api.patch_volume(driver, meta, change).await?.current())
            }
            Request::Publish(call) => csi.publish(call).await.map_or_else(Outcome::CallFailed, Outcome::Published),
            Request::Unpublish(call) => {
                csi.unpublish(call).await.map_or_else(Outcome::CallFailed, |()| Outcome::Unpublished)
            }
        })
    }
}

//! The steps that an attach and a detach have in common.

use std::sync::Arc;

use tracing::debug;

use super::{
    queue::{CallEnd, Lock},
    state::State,
    worker::{Setback, Worker},
};
use crate::{
    csi::Connection,
    k8s::{ApiServer, Freshness, Resource, Write},
    model::{Attachment, CallError, Change, Code, Node, Objects, Secrets, Text, Volume},
    reconcile::{Memo, Refusal, Subject, Target, View, message},
};

/// Whose calls about a disk a lock keeps out.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Node,
    Disk,
}

impl<A: ApiServer, C: Connection> Worker<'_, A, C> {
    /// Has `decide` look at the attachment with its CSINode and PersistentVolume. As in the Go attacher those come from
    /// the cache, but no error blames a volume on the cache's word.
    pub async fn plan<T>(
        &self,
        attachment: &Attachment,
        freshness: Freshness,
        decide: fn(&View, &Subject) -> Result<T, Refusal>,
    ) -> Result<T, Setback> {
        let node = self.node(attachment).await?;
        let decide_on = |volume| {
            decide(&self.state.borrow().cluster.view(), &Subject { attachment, volume, node: node.as_deref() })
        };
        if freshness == Freshness::Cached && self.state.borrow().readiness.trusts(Resource::Volumes) {
            let cached = self.state.borrow().cluster.view().volume_of(attachment);
            match decide_on(cached) {
                Err(Refusal::Volume(_)) => {}
                decided => return Ok(decided?),
            }
        }
        Ok(decide_on(self.read_volume(attachment).await?)?)
    }

    pub async fn read_volume(&self, attachment: &Attachment) -> Result<Option<Arc<Volume>>, Setback> {
        let Some(name) = attachment.volume_name().filter(|_| self.driver.can.publish) else { return Ok(None) };
        let volume = self.api.volume(name).await?;
        self.state.borrow_mut().take_in_volume(volume.clone());
        Ok(volume.map(Arc::new))
    }

    /// It is read for each call, and never remembered.
    pub async fn read_secret(&self, target: &Target) -> Result<Secrets, Setback> {
        let Some(secret) = &target.secret else { return Ok(Secrets::default()) };
        self.api.secret(secret).await?.map_err(Setback::Refused)
    }

    /// Fails unless the API server still has this very version.
    pub async fn read_afresh(&self, attachment: &Attachment) -> Result<(), Setback> {
        let current = self.api.attachment(&attachment.meta.name).await?;
        let is_unchanged = current.as_ref().is_some_and(|current| current.meta == attachment.meta);
        self.state.borrow_mut().take_in_attachment(attachment, current);
        if is_unchanged { Ok(()) } else { Err(Setback::Outdated) }
    }

    /// Writes to this very version of `attachment`, and returns the next.
    pub async fn patch(&self, attachment: &Attachment, change: Change) -> Result<Attachment, Setback> {
        let written = self.api.patch_attachment(self.driver, &attachment.meta, &change).await;
        let written = written.map_err(|error| error.reworded(|text| message::without_context(text, &change)))?;
        let result = match &written {
            Write::Done(patched) => Ok(patched.clone()),
            Write::Outdated(_) => Err(Setback::Outdated),
        };
        self.state.borrow_mut().take_in_attachment(attachment, written.current());
        result.inspect_err(|_| debug!("The attachment has changed meanwhile"))
    }

    /// Keeps other workers from calling about the disk on this node, and with `Reach::Disk` on any node if it is
    /// single-node.
    pub fn lock(&self, attachment: &Attachment, target: &Target, node_id: &Text, reach: Reach) -> Result<(), Setback> {
        let state = self.state.borrow();
        let disk = state.cluster.view().disk(&target.handle);
        let on_node = [node_id, &attachment.node].map(|name| Lock::DiskOn(disk, name.clone()));
        let locks =
            (reach == Reach::Disk && !target.is_multi_node).then_some(Lock::Disk(disk)).into_iter().chain(on_node);
        let is_locked = state.attachment_queue.lock(&attachment.key(), locks.collect());
        if is_locked { Ok(()) } else { Err(Setback::Locked) }
    }

    pub fn check_may_call(&self) -> Result<(), Setback> {
        if self.state.borrow().readiness.may_call() && !self.term.is_paused() { Ok(()) } else { Err(Setback::Soon) }
    }

    pub fn call_ended(&self, attachment: &Attachment, error: Option<&CallError>) {
        let end = match error.map(|error| error.code) {
            None => CallEnd::Succeeded,
            Some(Code::DeadlineExceeded) => CallEnd::TimedOut,
            Some(Code::Unavailable | Code::ResourceExhausted) => CallEnd::TurnedAway,
            Some(_) => CallEnd::Failed,
        };
        self.memo(attachment, |memo| memo.call_ended(error));
        self.state.borrow().attachment_queue.call_ended(&attachment.key(), end);
    }

    pub fn memo<T>(&self, attachment: &Attachment, with: impl FnOnce(&mut Memo) -> T) -> T {
        with(self.state.borrow_mut().cluster.memo(attachment))
    }

    /// It is read only while the cache may remember a machine that has been replaced.
    async fn node(&self, attachment: &Attachment) -> Result<Option<Arc<Node>>, Setback> {
        let cached = || self.state.borrow().cluster.cache.node(&attachment.node);
        if self.state.borrow().readiness.trusts(Resource::Nodes) || !self.driver.can.publish {
            return Ok(cached());
        }
        let error = match self.api.node(self.driver, &attachment.node).await {
            Ok(node) => return Ok(node.map(Arc::new)),
            Err(error) => error,
        };
        // While CSINodes cannot be had at all, a detach goes by the stored ID. If the cache has another, either may be
        // the older one.
        let is_disputed = cached().is_some_and(|node| node.id.is_some() && node.id != attachment.node_id);
        let is_unavailable = self.state.borrow().readiness.is_failing(Resource::Nodes);
        if attachment.meta.deleting && is_unavailable && !is_disputed { Ok(cached()) } else { Err(error.into()) }
    }
}

/// A watch lags behind our requests, so their replies are laid over the cache.
impl State {
    pub fn take_in_volume(&mut self, current: Option<Volume>) {
        if let Some(event) = current.and_then(|current| self.cluster.cache.apply_volume_reply(current)) {
            self.handle(event);
        }
    }

    /// `current` is what has the name of `asked`, according to a reply.
    fn take_in_attachment(&mut self, asked: &Attachment, current: Option<Attachment>) {
        let Some(current) = current.filter(|current| current.meta.uid == asked.meta.uid) else {
            // Only the watch can tell how it went, so it stays in the cache until then.
            self.cluster.memo(asked).is_gone = true;
            return;
        };
        if let Some(event) = self.cluster.cache.apply_attachment_reply(current) {
            self.handle(event);
        }
    }
}

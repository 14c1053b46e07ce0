//! From a deleted attachment to an unpublished volume.

use std::sync::Arc;

use tracing::{debug, info, warn};

use super::{
    requests::Reach,
    worker::{Setback, Worker},
};
use crate::{
    csi::Connection,
    k8s::{ApiServer, Freshness},
    model::{Attachment, CallError, Change, Code, Operation, Secrets, Text},
    reconcile::{
        Target, claims,
        detach::{self, Plan},
        message,
    },
};

impl<A: ApiServer, C: Connection> Worker<'_, A, C> {
    pub async fn detach(&self, attachment: &Arc<Attachment>, freshness: Freshness) -> Result<(), Setback> {
        // An earlier attempt has failed only to remove the finalizer.
        if self.memo(attachment, |memo| memo.is_detached) {
            return self.mark_detached_and_release(attachment).await;
        }

        let plan = self.plan(attachment, freshness, detach::plan).await?;
        for node_id in plan.node_ids() {
            if self.memo(attachment, |memo| memo.unpublished.contains(node_id)) {
                continue;
            }
            self.lock(attachment, &plan.target, node_id, self.reach(attachment, &plan, node_id))?;
            let secrets = self.read_secret(&plan.target).await?;
            // The cache may be old. By now the name may be a successor's, which has the disk on this very node.
            self.read_afresh(attachment).await?;
            self.term.unpaused().await;
            self.check_may_call()?; // Nothing is awaited between this and the call.
            if self.is_claimed(&plan.target, node_id) {
                debug!(node_id = &**node_id, "Another attachment has the disk there, and its detach will unpublish it");
            } else if *node_id == plan.current_id {
                let result = self.unpublish(attachment, &plan.target, node_id, secrets).await;
                result.map_err(|error| Setback::Call(message::unpublish_failure(&error), error.code))?;
            } else {
                self.unpublish_earlier_id(attachment, &plan, node_id, secrets).await;
            }
            self.memo(attachment, |memo| memo.unpublished.push(node_id.clone()));
        }
        self.memo(attachment, |memo| memo.is_detached = true);
        self.mark_detached_and_release(attachment).await
    }

    /// The error has no secret in it.
    pub async fn unpublish(
        &self,
        attachment: &Arc<Attachment>,
        target: &Target,
        node_id: &Text,
        secrets: Secrets,
    ) -> Result<(), CallError> {
        debug_assert!(attachment.mark.is_none() && self.state.borrow().readiness.has_caught_up());
        let call = target.unpublish(node_id, secrets);
        self.memo(attachment, |memo| memo.call_began(Operation::Detach));
        let result = self.csi.unpublish(&call).await;
        self.call_ended(attachment, result.as_ref().err());
        result.map_err(|error| message::scrubbed(&error, &call.secrets, &[]))?;

        debug!(handle = &*call.handle, node_id = &*call.node_id, "ControllerUnpublishVolume succeeded");
        self.state.borrow_mut().disk_unpublished(attachment, target, node_id);
        Ok(())
    }

    /// It is tried once and cannot fail the detach, since the node's old machine may never answer again.
    async fn unpublish_earlier_id(&self, attachment: &Arc<Attachment>, plan: &Plan, node_id: &Text, secrets: Secrets) {
        if !self.state.borrow().may_be_in_use(attachment, &plan.target, node_id) {
            let Err(error) = self.unpublish(attachment, &plan.target, node_id, secrets).await else { return };
            let reporter = &self.state.borrow().reporter;
            if detach::is_unknown_to_driver(&error) {
                return reporter.earlier_id_unknown(attachment, node_id, &error);
            }
            reporter.orphan_not_unpublished(&plan.target, node_id, &error);
        }
        self.state.borrow_mut().earlier_id_left(attachment, &plan.target, node_id);
    }

    /// After a timeout the call may be going on in the driver anyway. Its retries must not hold up the failover from a
    /// dead node, which they do not in the Go attacher.
    fn reach(&self, attachment: &Attachment, plan: &Plan, node_id: &Text) -> Reach {
        let has_timed_out = self.memo(attachment, |memo| memo.unpublish_error == Some(Code::DeadlineExceeded));
        if has_timed_out && *node_id == plan.current_id { Reach::Node } else { Reach::Disk }
    }

    fn is_claimed(&self, target: &Target, node_id: &Text) -> bool {
        claims::is_claimed(&self.state.borrow().cluster.view(), target, node_id)
    }

    async fn mark_detached_and_release(&self, attachment: &Attachment) -> Result<(), Setback> {
        // If another finalizer keeps the object, only its status can tell that the volume is detached.
        let is_kept = attachment.meta.finalizers.len() > 1;
        let marked = if is_kept { Some(self.patch(attachment, Change::Detached).await?) } else { None };
        self.patch(marked.as_ref().unwrap_or(attachment), Change::RemoveFinalizer).await?;
        self.state.borrow().reporter.succeeded(attachment);
        match attachment.unreadable_record() {
            Some(error) => warn!(%error, "Detached, but only from the node IDs that are known without the record"),
            None => info!("Detached"),
        }
        Ok(())
    }
}

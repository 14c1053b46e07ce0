//! From a new attachment to `attached: true`.

use std::sync::Arc;

use tracing::{debug, info, trace, warn};

use super::{
    requests::Reach,
    worker::{Setback, Worker},
};
use crate::{
    csi::Connection,
    k8s::{ApiServer, Freshness, Resource, Write},
    model::{Attachment, Change, Objects, Operation, PublishContext, Secrets, VolumeChange},
    reconcile::{
        attach::{self, Plan},
        claims, message,
    },
};

impl<A: ApiServer, C: Connection> Worker<'_, A, C> {
    pub async fn attach(&self, attachment: &Arc<Attachment>, freshness: Freshness) -> Result<(), Setback> {
        if !self.driver.can.publish {
            return self.mark_attached(attachment, PublishContext::default()).await;
        }
        // An earlier attempt has failed only to write the status.
        if let Some(context) = self.memo(attachment, |memo| memo.published.clone()) {
            return self.mark_attached(attachment, context).await;
        }

        let plan = self.plan(attachment, freshness, attach::plan).await?;
        self.lock(attachment, &plan.target, &plan.node_id, Reach::Disk)?;
        self.check_only_writer(attachment, &plan)?;
        // Before any finalizer, so that a missing Secret leaves nothing to undo.
        let secrets = self.read_secret(&plan.target).await?;
        self.protect_volume(&plan).await?;
        self.protect_attachment(attachment, &plan).await?;
        self.term.unpaused().await;
        self.check_still_wanted(attachment, &plan)?; // Nothing is awaited between this and the call.
        let context = self.publish(attachment, &plan, secrets).await?;
        self.mark_attached(attachment, context).await
    }

    /// The disk's lock must be held. Otherwise two attachments that arrive together would both find it free.
    fn check_only_writer(&self, attachment: &Attachment, plan: &Plan) -> Result<(), Setback> {
        let state = &mut *self.state.borrow_mut();
        let holder = claims::other_writer(&state.cluster.view(), attachment, &plan.target, || state.orphans_of(plan));
        state.cluster.memo(attachment).refused_for = holder.as_ref().map(|holder| holder.node.clone());
        holder.map_or(Ok(()), |holder| Err(Setback::Refused(holder.reason)))
    }

    /// Puts our finalizer on the PersistentVolume, if there is one.
    async fn protect_volume(&self, plan: &Plan) -> Result<(), Setback> {
        let Some(volume) = &plan.volume else { return Ok(()) };
        // Its release was decided before this attachment came. The finalizer that we see is about to go.
        if self.state.borrow().releasing.contains(&volume.meta.name) {
            return Err(Setback::Soon);
        }
        if volume.meta.is_held_by(self.driver) {
            return Ok(());
        }
        let written = self.api.patch_volume(self.driver, &volume.meta, &VolumeChange::AddFinalizer).await?;
        let is_done = matches!(&written, Write::Done(it) if it.meta.is_held_by(self.driver) && it.spec == volume.spec);
        self.state.borrow_mut().take_in_volume(written.current());
        if is_done { Ok(()) } else { Err(Setback::Outdated) }
    }

    /// Puts our finalizer on the attachment, with all that a detach will need.
    async fn protect_attachment(&self, attachment: &Attachment, plan: &Plan) -> Result<(), Setback> {
        let is_held = attachment.meta.is_held_by(self.driver);
        let has_node_id = is_held && attachment.node_id.as_ref() == Some(&plan.node_id);
        if has_node_id && attachment.record() == plan.record.as_ref() {
            // No write shows that it is still there. Another replica may have detached it unseen: the last leader, or
            // whoever made the listing lose the disk.
            let may_be_gone = attachment.attached || !self.state.borrow().readiness.trusts(Resource::Attachments);
            return if may_be_gone { self.read_afresh(attachment).await } else { Ok(()) };
        }
        // Before the write, as a deletion may overtake it and be seen before its reply.
        self.memo(attachment, |memo| memo.wrote_finalizer |= !is_held);
        let intent = |record| Change::PublishIntent { node_id: plan.node_id.clone(), record };
        let written = match self.patch(attachment, intent(plan.record.clone())).await {
            // Its annotations may be full, or a policy may refuse ours. The Go attacher gets by without a record.
            Err(Setback::Api(error)) if !error.is_transient() && plan.record.is_some() => {
                warn!(%error, "Cannot store the record; trying without it");
                if has_node_id { Ok(()) } else { self.patch(attachment, intent(None)).await.map(drop) }
            }
            written => written.map(drop),
        };
        if matches!(written, Err(Setback::Outdated)) && !is_held {
            self.memo(attachment, |memo| memo.wrote_finalizer = false);
        }
        written.inspect(|()| debug!(node_id = &*plan.node_id, "Stored our finalizer and what will be published"))
    }

    /// The requests since the plan may have taken long, and a deletion may have come meanwhile.
    fn check_still_wanted(&self, attachment: &Attachment, plan: &Plan) -> Result<(), Setback> {
        let current = self.still_attaching(attachment)?;
        let cached =
            plan.volume.as_ref().and_then(|volume| self.state.borrow().cluster.cache.volume(&volume.meta.name));
        let is_planned = |uid| plan.volume.as_ref().is_some_and(|volume| volume.meta.uid == uid);
        if !current.meta.is_held_by(self.driver)
            || cached.is_some_and(|it| it.meta.deleting && is_planned(it.meta.uid.clone()))
        {
            return Err(Setback::Outdated);
        }
        self.check_may_call()
    }

    async fn publish(&self, attachment: &Attachment, plan: &Plan, secrets: Secrets) -> Result<PublishContext, Setback> {
        let call = plan.request(secrets);
        self.memo(attachment, |memo| memo.call_began(Operation::Attach));
        let result = self.csi.publish(&call).await;
        self.call_ended(attachment, result.as_ref().err());
        let context = result.map_err(|error| Setback::Call(message::publish_failure(&call, &error), error.code))?;

        let state = &mut *self.state.borrow_mut();
        state.disk_claimed(attachment, &plan.target.handle, &plan.node_id);
        debug!(handle = &*call.spec.handle, node_id = &*call.node_id, "ControllerPublishVolume succeeded");
        let keys = || Vec::from_iter(context.0.keys().map(String::as_str)).join(",");
        trace!(keys = state.reporter.cut_for_log(&keys()), "The driver gave a publish context");
        attach::check_size(&context).map_err(Setback::Refused)?;
        state.cluster.memo(attachment).published = Some(context.clone());
        Ok(context)
    }

    async fn mark_attached(&self, attachment: &Attachment, context: PublishContext) -> Result<(), Setback> {
        let current = self.still_attaching(attachment)?;
        // Someone has stripped our finalizer. Without it, another attachment's detach may have undone the publish.
        if self.driver.can.publish && !current.meta.is_held_by(self.driver) {
            self.memo(attachment, |memo| memo.published = None);
            return Err(Setback::Outdated);
        }
        if self.patch(&current, Change::Attached(context)).await?.attached {
            self.memo(attachment, |memo| memo.attached());
            self.state.borrow().reporter.succeeded(&current);
            info!("Attached");
        }
        Ok(())
    }

    /// The latest version of `attachment`, unless it is gone or being deleted.
    fn still_attaching(&self, attachment: &Attachment) -> Result<Arc<Attachment>, Setback> {
        let current = self.state.borrow().cluster.attachment(&attachment.key());
        current.filter(|current| !current.meta.deleting).ok_or(Setback::Outdated)
    }
}

//! `attach`, `detach` and `wait`, which do to attachments what Kubernetes' own client of the attacher does.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, timeout};

use crate::{
    model::Text,
    plugin::{
        cli::{Goal, Pair, Timeout},
        cluster::{Cluster, Watches, Write},
        decide::guard::{self, AttachStep},
        exit::TimedOut,
        facts::{Decided, Facts, Scope, Stop},
        objects::{Attachment, AttachmentError},
        terminal::{self, with_progress},
    },
};

pub fn warn_of_controller_manager() {
    terminal::warn(
        "the controller manager does not know of an attachment made by hand until it restarts, and then removes one \
         that no pod wants",
    );
}

pub async fn attach(cluster: &Cluster, Pair { volume, node }: &Pair, timeout: Timeout, no_wait: bool) -> Result<()> {
    let waiter = Waiter::new(cluster, timeout);
    let (name, old_error): (Text, _) = loop {
        match cluster.decide(|facts| guard::attach(facts, volume, node)).await? {
            AttachStep::NotRequired(driver) => {
                return terminal::say(format!(
                    "volume {volume} needs no attachment: {driver} has attachRequired: false"
                ));
            }
            AttachStep::Exists(attachment) => break (attachment.core.meta.name, attachment.error),
            AttachStep::WaitOut(attachment) => waiter.gone(&attachment, false).await?,
            AttachStep::Create(disk) => {
                let name = disk.attachment_name(node);
                if cluster.create_attachment(&disk, volume, node).await? == Write::Done {
                    break (name.into(), None);
                }
                waiter.ensure_time_left(format!("VolumeAttachment {name} is in the way"))?;
            }
        }
    };
    warn_of_controller_manager();
    if no_wait {
        return terminal::say(format!("volume {volume} is requested on node {node} as VolumeAttachment {name}"));
    }
    let attached = |facts: &Facts| match facts.get::<Attachment>(&name)?.filter(|it| !it.core.meta.deleting) {
        None => Err(Stop::Impossible(format!("VolumeAttachment {name} was deleted before it was attached"))),
        Some(it) if it.is_usable() => Ok(Ok(it.publish_context.clone())),
        Some(it) => fail_on_new_error(it, old_error.as_ref()).map(|()| Err(state(it))),
    };
    let context = waiter.until("attaching", Scope::One(name.clone()), attached).await?;
    terminal::say(format!("volume {volume} is attached to node {node} as VolumeAttachment {name}"))?;
    context.0.iter().try_for_each(|(key, value)| terminal::say(format!("  {key}: {value}")))
}

pub async fn detach(cluster: &Cluster, Pair { volume, node }: &Pair, timeout: Timeout, force: bool) -> Result<()> {
    let waiter = Waiter::new(cluster, timeout);
    let decision = |facts: &Facts| guard::detach(facts, volume, node, force);
    let found = cluster.decide(decision).await?;
    if found.is_empty() {
        return terminal::say(format!("volume {volume} is not attached to node {node}"));
    }
    for attachment in &found {
        // Any change since the guards looked may be a mount's mark, so they look again.
        let mut current = Some(attachment.core.meta.clone());
        while let Some(meta) = current.take_if(|meta| !meta.deleting)
            && cluster.delete_attachment(&meta).await? == Write::Conflict
        {
            current = cluster.decide(decision).await?.into_iter().map(|it| it.core.meta).find(|it| it.uid == meta.uid);
            if current.is_some() {
                waiter.ensure_time_left(format!("VolumeAttachment {} keeps changing", meta.name))?;
            }
        }
    }
    for attachment in &found {
        waiter.gone(attachment, true).await?;
    }
    terminal::say(format!("volume {volume} is detached from node {node}"))
}

pub async fn wait(cluster: &Cluster, Pair { volume, node }: &Pair, timeout: Timeout, goal: Goal) -> Result<()> {
    let reached = |facts: &Facts| {
        let attachments = guard::attachments(facts, volume, node)?;
        Ok(match (goal, attachments.first()) {
            (Goal::Detached, None) => Ok("detached from"),
            (Goal::Attached, _) if attachments.iter().any(|it| it.is_usable()) => Ok("attached to"),
            (Goal::Attached, None) => Err(format!("volume {volume} has no attachment to node {node}")),
            (_, Some(attachment)) => Err(state(attachment)),
        })
    };
    let state = Waiter::new(cluster, timeout).until("waiting", Scope::All, reached).await?;
    terminal::say(format!("volume {volume} is {state} node {node}"))
}

/// The result, or else the present state in words.
type Progress<T> = Result<T, String>;

/// Spends one command's `--timeout`.
struct Waiter<'a> {
    cluster: &'a Cluster,
    start: Instant,
    limit: Duration,
}

impl<'a> Waiter<'a> {
    fn new(cluster: &'a Cluster, Timeout { limit }: Timeout) -> Self {
        Self { cluster, start: Instant::now(), limit }
    }

    fn ensure_time_left(&self, state: String) -> Result<Duration> {
        match self.limit.saturating_sub(self.start.elapsed()) {
            Duration::ZERO => bail!(TimedOut(state)),
            left => Ok(left),
        }
    }

    /// Checks once however little time is left, and then after each change to the attachments in `scope`.
    async fn until<T>(&self, what: &str, scope: Scope, check: impl Fn(&Facts) -> Decided<Progress<T>>) -> Result<T> {
        let mut state = match self.cluster.decide(&check).await? {
            Ok(done) => return Ok(done),
            Err(state) => state,
        };
        let left = self.ensure_time_left(state.clone())?;
        let mut watches = Watches::default().of::<Attachment>(self.cluster, scope);
        let following = async {
            loop {
                watches.changed().await?;
                match self.cluster.decide_with(&mut watches.facts, &check).await? {
                    Ok(done) => return Ok(done),
                    Err(now) => state = now,
                }
            }
        };
        let outcome = with_progress(what, timeout(left, following)).await;
        outcome.unwrap_or_else(|_| bail!(TimedOut(state)))
    }

    /// A successor under the same name is another attachment.
    async fn gone(&self, Attachment { core, error, .. }: &Attachment, fail_on_error: bool) -> Result<()> {
        let gone = |facts: &Facts| match facts.get::<Attachment>(&core.meta.name)? {
            Some(it) if it.core.meta.uid != core.meta.uid => Ok(Ok(())),
            Some(it) if fail_on_error => fail_on_new_error(it, error.as_ref()).map(|()| Err(state(it))),
            Some(it) => Ok(Err(state(it))),
            None => Ok(Ok(())),
        };
        self.until("detaching", Scope::One(core.meta.name.clone()), gone).await
    }
}

/// The cause of an error from before the command may be gone, so only the attacher's next try counts.
fn fail_on_new_error(attachment: &Attachment, old: Option<&AttachmentError>) -> Decided<()> {
    match &attachment.error {
        Some(error) if Some(error) != old => {
            Err(Stop::Impossible(format!("{}; the attacher keeps trying", state(attachment))))
        }
        _ => Ok(()),
    }
}

fn state(Attachment { core, error, .. }: &Attachment) -> String {
    let state = match error {
        Some(error) => format!("fails to {}: {}", core.operation().verb(), error.message),
        None if core.meta.deleting => format!("is still being deleted, held by {}", core.meta.finalizers.join(", ")),
        None if core.attached => "is still attached".into(),
        None => "is not attached yet".into(),
    };
    format!("VolumeAttachment {} {state}", core.meta.name)
}

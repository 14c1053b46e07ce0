//! Waiting for attachments to reach a state.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, timeout};

use crate::plugin::{
    cli::Timeout,
    cluster::{Cluster, Watches},
    exit::TimedOut,
    objects::{Attachment, AttachmentError},
    snapshot::{Decided, Scope, Snapshot, Stop},
    terminal::with_progress,
};

/// What an error of the attacher does to a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Fail,
    KeepWaiting,
}

/// The result, or else the present state in words.
type Progress<T> = Result<T, String>;

/// Spends one command's `--timeout`.
pub struct Waiter<'a> {
    cluster: &'a Cluster,
    start: Instant,
    limit: Duration,
}

impl<'a> Waiter<'a> {
    pub fn new(cluster: &'a Cluster, Timeout { limit }: Timeout) -> Self {
        Self { cluster, start: Instant::now(), limit }
    }

    pub fn time_left(&self) -> Duration {
        self.limit.saturating_sub(self.start.elapsed())
    }

    pub fn ensure_time_left(&self, state: String) -> Result<Duration> {
        match self.time_left() {
            Duration::ZERO => bail!(TimedOut(state)),
            left => Ok(left),
        }
    }

    pub fn watch_one(&self, attachment: &str) -> Watches {
        Watches::default().of::<Attachment>(self.cluster, Scope::One(attachment.into()))
    }

    /// Checks once however little time is left, and then after each change that `watches` see.
    pub async fn until<T>(
        &self,
        what: &str,
        mut watches: Watches,
        check: impl Fn(&Snapshot) -> Decided<Progress<T>>,
    ) -> Result<T> {
        let mut state = match self.cluster.decide(&check).await? {
            Ok(done) => return Ok(done),
            Err(state) => state,
        };
        let left = self.ensure_time_left(state.clone())?;
        let following = async {
            loop {
                watches.changed().await?;
                match self.cluster.decide_with(&mut watches.snapshot, &check).await? {
                    Ok(done) => return Ok(done),
                    Err(now) => state = now,
                }
            }
        };
        let outcome = with_progress(what, timeout(left, following)).await;
        outcome.unwrap_or_else(|_| bail!(TimedOut(state)))
    }

    /// A successor under the same name is another attachment.
    pub async fn gone(&self, Attachment { core, error, .. }: &Attachment, on_error: OnError) -> Result<()> {
        let gone = |snapshot: &Snapshot| match snapshot.get::<Attachment>(&core.meta.name)? {
            Some(it) if it.core.meta.uid != core.meta.uid => Ok(Ok(())),
            Some(it) if on_error == OnError::Fail => fail_on_new_error(it, error.as_ref()).map(|()| Err(state(it))),
            Some(it) => Ok(Err(state(it))),
            None => Ok(Ok(())),
        };
        self.until("detaching", self.watch_one(&core.meta.name), gone).await
    }
}

/// The cause of an error from before the command may be gone, so only the attacher's next try counts.
pub fn fail_on_new_error(attachment: &Attachment, old: Option<&AttachmentError>) -> Decided<()> {
    match &attachment.error {
        Some(error) if Some(error) != old => {
            Err(Stop::Impossible(format!("{}; the attacher keeps trying", state(attachment))))
        }
        _ => Ok(()),
    }
}

pub fn state(Attachment { core, error, .. }: &Attachment) -> String {
    let state = match error {
        Some(error) => format!("fails to {}: {}", core.operation().verb(), error.message),
        None if core.meta.deleting => format!("is still being deleted, held by {}", core.meta.finalizers.join(", ")),
        None if core.attached => "is still attached".into(),
        None => "is not attached yet".into(),
    };
    format!("VolumeAttachment {} {state}", core.meta.name)
}

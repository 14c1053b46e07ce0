//! Feeds decisions from the API server: once, or again after each change.

mod client;
mod config;
mod convert;
mod convert_pod;
mod convert_volume;
mod pods;
mod readable;
mod reads;
mod watch;
mod writes;

use anyhow::{Result, bail};
pub use client::ApiError;
use futures::future::try_join_all;
use http::StatusCode;
pub use pods::AttacherPod;
pub use reads::Cluster;
pub use watch::Watches;
pub use writes::{MAX_WRITE_ATTEMPTS, Write};

use self::readable::Readable;
use super::{
    cli::Connection,
    exit::Refusal,
    objects::*,
    snapshot::{Answer, Decided, Kind, Query, Scope, Snapshot, Stop},
};

/// Adds to a snapshot what was just read.
type Addition = Box<dyn FnOnce(&mut Snapshot)>;

impl Cluster {
    pub async fn connect(flags: &Connection) -> Result<Self> {
        let client = client::new(config::load(flags).await?, flags.request_timeout)?;
        Ok(Self { client, skips_undecodable: false })
    }

    /// For a report, which is of use without an object that cannot be decoded. A safety check is not.
    pub fn skipping_undecodable(self) -> Self {
        Self { skips_undecodable: true, ..self }
    }

    /// Runs `decision` on the cluster as it is now.
    pub async fn decide<T>(&self, decision: impl Fn(&Snapshot) -> Decided<T>) -> Result<T> {
        self.decide_with(&mut Snapshot::default(), decision).await
    }

    /// Runs `decision` on `snapshot`, and adds to it whatever it asks for.
    pub async fn decide_with<T>(
        &self,
        snapshot: &mut Snapshot,
        decision: impl Fn(&Snapshot) -> Decided<T>,
    ) -> Result<T> {
        loop {
            let query = match decision(snapshot) {
                Ok(decided) => return Ok(decided),
                Err(Stop::Unread(query)) => query,
                Err(Stop::Forbidden(query)) => bail!(Refusal(format!("cannot tell, as you are forbidden to {query}"))),
                Err(Stop::Refused(reason)) => bail!(Refusal(reason)),
                Err(Stop::Impossible(reason)) => bail!(reason),
            };
            self.answer(query).await?(snapshot);
        }
    }

    /// Lists these kinds side by side, which is quicker than a decision asking for one after another.
    pub async fn list_all(&self, kinds: &[Kind]) -> Result<Snapshot> {
        let answers = try_join_all(kinds.iter().map(|&kind| self.answer(Query { kind, scope: Scope::All }))).await?;
        let mut snapshot = Snapshot::default();
        answers.into_iter().for_each(|add| add(&mut snapshot));
        Ok(snapshot)
    }

    async fn answer(&self, query: Query) -> Result<Addition, ApiError> {
        match query.kind {
            Kind::Attachment => self.answer_as::<Attachment>(query).await,
            Kind::Claim => self.answer_as::<Claim>(query).await,
            Kind::CsiDriver => self.answer_as::<CsiDriver>(query).await,
            Kind::CsiNode => self.answer_as::<CsiNode>(query).await,
            Kind::DaemonSet => self.answer_as::<DaemonSet>(query).await,
            Kind::Deployment => self.answer_as::<Deployment>(query).await,
            Kind::Event => self.answer_as::<Event>(query).await,
            Kind::Lease => self.answer_as::<Lease>(query).await,
            Kind::Node => self.answer_as::<Node>(query).await,
            Kind::Pod => self.answer_as::<Pod>(query).await,
            Kind::Secret => self.answer_as::<Secret>(query).await,
            Kind::StatefulSet => self.answer_as::<StatefulSet>(query).await,
            Kind::StorageClass => self.answer_as::<StorageClass>(query).await,
            Kind::Volume => self.answer_as::<Volume>(query).await,
        }
    }

    async fn answer_as<T: Readable>(&self, query: Query) -> Result<Addition, ApiError> {
        match self.read::<T>(&query).await {
            Ok(mut found) => Ok(Box::new(move |snapshot| {
                T::table_mut(snapshot).append(&mut found);
                snapshot.note(query, Answer::Read);
            })),
            Err(error) if error.is(StatusCode::FORBIDDEN) => {
                Ok(Box::new(|snapshot| snapshot.note(query, Answer::Forbidden)))
            }
            Err(error) => Err(error),
        }
    }
}

//! Feeds decisions from the API server: once, or again after each change.

mod client;
mod config;
mod convert;
mod reads;
mod watch;
mod writes;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use http::StatusCode;
pub use reads::Cluster;
pub use watch::Watches;
pub use writes::Write;

use self::{client::ApiError, convert::Readable};
use super::{
    cli::Connection,
    exit::Refusal,
    facts::{Answer, Decided, Facts, Kind, Query, Scope, Stop},
    objects::*,
};

/// Adds to facts what was just read.
type Addition = Box<dyn FnOnce(&mut Facts)>;

impl Cluster {
    pub async fn connect(flags: &Connection) -> Result<Self> {
        Ok(Self { client: client::new(config::load(flags).await?)? })
    }

    /// Runs `decision` on the cluster as it is now.
    pub async fn decide<T>(&self, decision: impl Fn(&Facts) -> Decided<T>) -> Result<T> {
        self.decide_with(&mut Facts::default(), decision).await
    }

    /// Runs `decision` on `facts`, and adds to them whatever it asks for.
    pub async fn decide_with<T>(&self, facts: &mut Facts, decision: impl Fn(&Facts) -> Decided<T>) -> Result<T> {
        loop {
            let query = match decision(facts) {
                Ok(decided) => return Ok(decided),
                Err(Stop::Unread(query)) => query,
                Err(Stop::Hidden(query)) => bail!(Refusal(format!("cannot tell, as you are forbidden to {query}"))),
                Err(Stop::Refused(reason)) => bail!(Refusal(reason)),
                Err(Stop::Impossible(reason)) => bail!(reason),
            };
            self.answer(query).await?(facts);
        }
    }

    /// Lists these kinds side by side, which is quicker than a decision asking for one after another.
    pub async fn list_all(&self, kinds: &[Kind]) -> Result<Facts> {
        let answers = try_join_all(kinds.iter().map(|&kind| self.answer(Query { kind, scope: Scope::All }))).await?;
        let mut facts = Facts::default();
        answers.into_iter().for_each(|add| add(&mut facts));
        Ok(facts)
    }

    async fn answer(&self, query: Query) -> Result<Addition, ApiError> {
        match query.kind {
            Kind::Attachment => self.answer_as::<Attachment>(query).await,
            Kind::Claim => self.answer_as::<Claim>(query).await,
            Kind::CsiDriver => self.answer_as::<CsiDriver>(query).await,
            Kind::CsiNode => self.answer_as::<CsiNode>(query).await,
            Kind::Lease => self.answer_as::<Lease>(query).await,
            Kind::Node => self.answer_as::<Node>(query).await,
            Kind::Pod => self.answer_as::<Pod>(query).await,
            Kind::Secret => self.answer_as::<Secret>(query).await,
            Kind::Volume => self.answer_as::<Volume>(query).await,
        }
    }

    async fn answer_as<T: Readable>(&self, query: Query) -> Result<Addition, ApiError> {
        match self.read::<T>(&query).await {
            Ok(mut found) => Ok(Box::new(move |facts| {
                T::table_mut(facts).append(&mut found);
                facts.note(query, Answer::Read);
            })),
            Err(error) if error.is(StatusCode::FORBIDDEN) => Ok(Box::new(|facts| facts.note(query, Answer::Forbidden))),
            Err(error) => Err(error),
        }
    }
}

//! Feeds decisions from the API server: once, or again after each change.

mod config;
mod convert;
mod follow;

use anyhow::{Result, bail};
pub use follow::Follower;
use futures::future::try_join_all;

use self::convert::Readable;
use super::{
    cli::Connection,
    exit::Refusal,
    facts::{Answer, Decided, Facts, Kind, Query, Scope, Stop, Table, split},
    objects::*,
};
use crate::k8s::{Api, ApiError, InFlight, Listing, Selection, connect};

/// Brings facts up to date with what was just read.
type Edit = Box<dyn FnOnce(&mut Facts)>;

pub struct Cluster {
    pub api: Api,
    /// From `-n`, or else from the context.
    pub namespace: String,
}

impl Cluster {
    pub async fn connect(flags: &Connection) -> Result<Self> {
        let config = config::load(flags).await?;
        let namespace = flags.namespace.as_deref().unwrap_or(&config.default_namespace).to_owned();
        Ok(Self { api: Api::new(connect::client(config)?, None, InFlight::default()), namespace })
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

    /// Reads all objects of these kinds side by side, which is quicker than a decision asking for one after another.
    pub async fn survey(&self, kinds: &[Kind]) -> Result<Facts> {
        let answers = try_join_all(kinds.iter().map(|&kind| self.answer(Query { kind, scope: Scope::All }))).await?;
        let mut facts = Facts::default();
        answers.into_iter().for_each(|add| add(&mut facts));
        Ok(facts)
    }

    async fn answer(&self, query: Query) -> Result<Edit, ApiError> {
        let read = match query.kind {
            Kind::Attachment => self.read::<Attachment>(&query.scope).await,
            Kind::Claim => self.read::<Claim>(&query.scope).await,
            Kind::CsiDriver => self.read::<CsiDriver>(&query.scope).await,
            Kind::CsiNode => self.read::<CsiNode>(&query.scope).await,
            Kind::Lease => self.read::<Lease>(&query.scope).await,
            Kind::Node => self.read::<Node>(&query.scope).await,
            Kind::Pod => self.read::<Pod>(&query.scope).await,
            Kind::Secret => self.read::<Secret>(&query.scope).await,
            Kind::Volume => self.read::<Volume>(&query.scope).await,
        };
        match read {
            Ok(add) => Ok(Box::new(|facts| {
                add(facts);
                facts.note(query, Answer::Read);
            })),
            Err(error) if error.is_forbidden() => Ok(Box::new(|facts| facts.note(query, Answer::Forbidden))),
            Err(error) => Err(error),
        }
    }

    async fn read<T: Readable>(&self, scope: &Scope) -> Result<Edit, ApiError> {
        let mut found = Table::new();
        if let Scope::One(key) = scope {
            let (namespace, name) = split(key);
            let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
            found.extend(self.api.get(namespace, name).await?.map(T::convert));
        } else {
            let mut listing = Listing::new(self.api.clone(), selection(scope), true);
            while let Some(object) = listing.next().await? {
                found.extend([T::convert(object)]);
            }
        }
        Ok(Box::new(move |facts| T::table_mut(facts).append(&mut found)))
    }
}

fn selection(scope: &Scope) -> Selection {
    let all = Selection::default();
    match scope {
        Scope::All => all,
        Scope::One(name) | Scope::Named(name) => all.with_field("metadata.name", name),
        Scope::OnNode { node, namespace: None } => all.with_field("spec.nodeName", node),
        Scope::OnNode { node, namespace: Some(within) } => all.with_field("spec.nodeName", node).in_namespace(within),
    }
}

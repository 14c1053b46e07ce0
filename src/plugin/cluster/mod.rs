//! Feeds decisions from the API server: once, or again after each change.

mod config;
mod convert;
mod follow;

use anyhow::{Result, bail};
pub use follow::Follower;

use self::convert::Readable;
use super::{
    cli::Connection,
    exit::Refusal,
    facts::{Answer, Decided, Facts, Kind, Query, Scope, Stop, Table, split},
    objects::*,
};
use crate::cluster::{Api, ApiError, Listing, Selection, connect};

pub struct Cluster {
    pub api: Api,
    /// From `-n`, or else from the context.
    pub namespace: String,
}

impl Cluster {
    pub async fn connect(flags: &Connection) -> Result<Self> {
        let config = config::load(flags).await?;
        let namespace = flags.namespace.as_deref().unwrap_or(&config.default_namespace).to_owned();
        Ok(Self { api: Api::new(connect::client(config)?, None), namespace })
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
            match self.answer(facts, &query).await {
                Ok(()) => facts.note(query, Answer::Read),
                Err(error) if error.is_forbidden() => facts.note(query, Answer::Forbidden),
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn answer(&self, facts: &mut Facts, Query { kind, scope }: &Query) -> Result<(), ApiError> {
        match kind {
            Kind::Attachment => self.read::<Attachment>(facts, scope).await,
            Kind::Claim => self.read::<Claim>(facts, scope).await,
            Kind::CsiDriver => self.read::<CsiDriver>(facts, scope).await,
            Kind::CsiNode => self.read::<CsiNode>(facts, scope).await,
            Kind::Lease => self.read::<Lease>(facts, scope).await,
            Kind::Node => self.read::<Node>(facts, scope).await,
            Kind::Pod => self.read::<Pod>(facts, scope).await,
            Kind::Secret => self.read::<Secret>(facts, scope).await,
            Kind::Volume => self.read::<Volume>(facts, scope).await,
        }
    }

    async fn read<T: Readable>(&self, facts: &mut Facts, scope: &Scope) -> Result<(), ApiError> {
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
        T::table_mut(facts).append(&mut found);
        Ok(())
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

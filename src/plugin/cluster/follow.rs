//! Keeps facts current by watching.

use std::{mem, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures::{
    StreamExt,
    stream::{LocalBoxStream, SelectAll},
};
use http::StatusCode;
use tokio::time::{Instant, timeout_at};

use super::{Cluster, Edit, convert::Readable, selection};
use crate::{
    k8s::{ApiError, try_watch},
    model::Event,
    plugin::{
        exit::Refusal,
        facts::{Answer, Facts, Query, Scope, Table},
    },
};

/// Changes come in bursts, and deciding once for each burst is enough.
const BURST: Duration = Duration::from_millis(50);

enum Update {
    Listed(Query, Edit),
    Changed(Edit),
}

#[derive(Default)]
pub struct Follower {
    pub facts: Facts,
    updates: SelectAll<LocalBoxStream<'static, Result<Update, Arc<ApiError>>>>,
    unlisted: Vec<Query>,
}

impl Follower {
    /// Adds a watch. Each kind may have one.
    pub fn of<T: Readable>(mut self, cluster: &Cluster, scope: Scope) -> Self {
        let events = try_watch(cluster.api.clone(), selection(&scope));
        let (query, mut listed) = (Query { kind: T::KIND, scope }, Table::new());
        self.unlisted.push(query.clone());
        let mut update = move |event: Event<T::Wire>| match event.map(T::convert) {
            Event::ListBegun => {
                listed.clear();
                None
            }
            Event::Listed((key, object)) => {
                listed.insert(key, object);
                None
            }
            Event::ListEnded { .. } => {
                let whole = mem::take(&mut listed);
                Some(Update::Listed(query.clone(), Box::new(|facts| *T::table_mut(facts) = whole)))
            }
            Event::Changed((key, object)) => {
                Some(Update::Changed(Box::new(|facts| drop(T::table_mut(facts).insert(key, object)))))
            }
            Event::Deleted((key, _)) => {
                Some(Update::Changed(Box::new(move |facts| drop(T::table_mut(facts).remove(&key)))))
            }
        };
        self.updates
            .push(events.filter_map(move |event| std::future::ready(event.map(&mut update).transpose())).boxed_local());
        self
    }

    /// The first call returns when everything is listed, and each later one after a change.
    pub async fn advance(&mut self) -> Result<()> {
        let starting = !self.unlisted.is_empty();
        while let Some(update) = self.updates.next().await {
            self.apply(update)?;
            if self.unlisted.is_empty() {
                break;
            }
        }
        let end = Instant::now() + BURST;
        while !starting && let Ok(Some(update)) = timeout_at(end, self.updates.next()).await {
            self.apply(update)?;
        }
        Ok(())
    }

    fn apply(&mut self, update: Result<Update, Arc<ApiError>>) -> Result<()> {
        match update {
            Ok(Update::Listed(query, edit)) => {
                edit(&mut self.facts);
                self.unlisted.retain(|unlisted| *unlisted != query);
                self.facts.note(query, Answer::Read);
            }
            Ok(Update::Changed(edit)) => edit(&mut self.facts),
            // Once the API server has answered, its restarts are waited out.
            Err(error)
                if error.code() == Some(StatusCode::GONE) || (self.unlisted.is_empty() && error.is_transient()) => {}
            Err(error) if error.is_forbidden() => bail!(Refusal(error.to_string())),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

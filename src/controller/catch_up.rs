//! How a new leader makes sure that its cache has all that was written before its term.
//!
//! A standby's watch may have stalled. But to replace it by a consistent list would hide new objects until that list
//! reached them, which takes seconds in a large cluster and for ever while such lists fail. So the watch goes on while
//! it is checked.

use std::{cell::RefCell, time::Duration};

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::{sync::watch::Receiver, time::sleep};
use tracing::warn;

use super::state::State;
use crate::{
    cache::{Cached, Digest},
    k8s::{ApiServer, Resource, Watch, WatchEvent},
};

const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub enum Verdict<T> {
    /// The watch has brought a change that was made in this term, and so all earlier ones.
    WatchIsCurrent,
    /// A consistent list shows just what is cached. This watch goes on from that list.
    ListAgrees(Watch<T>),
    /// The list shows something else, and the watch has not brought it.
    WatchIsBehind,
}

/// `list` is a new, consistent watch. `watched` is the version of the last change that the old one has brought.
pub async fn check<T: Cached>(
    api: &impl ApiServer,
    state: &RefCell<State>,
    resource: Resource,
    mut list: Watch<T>,
    watched: Receiver<u64>,
) -> Verdict<T> {
    tokio::select! {
        biased;
        () = watch_passes_now(api, resource, watched) => Verdict::WatchIsCurrent,
        agrees = agrees_with_cache(&mut list, state) => if agrees { Verdict::ListAgrees(list) } else { Verdict::WatchIsBehind },
    }
}

async fn watch_passes_now(api: &impl ApiServer, resource: Resource, mut watched: Receiver<u64>) {
    loop {
        if let Ok(now) = api.latest_version(resource).await
            && watched.wait_for(|version| *version >= now).await.is_ok()
        {
            return;
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn agrees_with_cache<T: Cached>(list: &mut Watch<T>, state: &RefCell<State>) -> bool {
    let mut listed = Digest::default();
    while let Some(event) = list.next().await {
        match event {
            WatchEvent::Changed(Event::Init) => listed = Digest::default(),
            WatchEvent::Changed(Event::InitApply(object)) => object.add_to(&mut listed, &state.borrow().cluster.driver),
            WatchEvent::Changed(_) => return T::digest(&state.borrow().cluster.cache) == Some(listed),
            WatchEvent::Failed(error) => warn!(%error, "Cannot check that the cache is up to date; trying again"),
            WatchEvent::Succeeded => {}
        }
    }
    false
}

//! How a new leader makes sure that its cache has all the attachments that earlier leaders wrote.
//!
//! A standby's watch may have stalled. To replace it by a consistent list would hide new attachments until that list
//! reached them, which in a large cluster takes seconds. So the watch goes on while it is checked.

use std::{cell::RefCell, future::pending};

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::sync::watch::Receiver;

use super::state::State;
use crate::{
    cache::Digest,
    k8s::{ApiServer, Freshness, Watch, WatchEvent},
    model::Attachment,
};

pub enum Check<T> {
    /// The standby's watch has brought a change that was made in this term, and so all earlier ones.
    WatchIsCurrent,
    /// A consistent list shows just what is cached. This watch goes on from that list.
    ListAgrees(Watch<T>),
    Inconclusive,
}

/// `watched` is the version of the last change that the standby's watch has brought.
pub async fn check(api: &impl ApiServer, state: &RefCell<State>, mut watched: Receiver<u64>) -> Check<Attachment> {
    let mut list = api.watch_attachments(Freshness::Consistent);
    let watch_is_current = async {
        match api.latest_version(crate::k8s::Resource::Attachments).await {
            Ok(now) if watched.wait_for(|version| *version >= now).await.is_ok() => {}
            _ => pending().await,
        }
    };
    tokio::select! {
        biased;
        () = watch_is_current => Check::WatchIsCurrent,
        agrees = agrees_with_cache(&mut list, state) => if agrees { Check::ListAgrees(list) } else { Check::Inconclusive },
    }
}

async fn agrees_with_cache(list: &mut Watch<Attachment>, state: &RefCell<State>) -> bool {
    let mut listed = Digest::default();
    loop {
        match list.next().await {
            Some(WatchEvent::Changed(Event::Init)) => {}
            Some(WatchEvent::Changed(Event::InitApply(it))) => listed.add(&it, &state.borrow().cluster.driver),
            Some(WatchEvent::Changed(Event::InitDone)) => return state.borrow().cluster.cache.digest() == Some(listed),
            _ => return false,
        }
    }
}

//! Forcing an attacher that goes through the proxy to list the cluster again.

use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use testbed::{Attacher, Fault, Proxy, Request};
use tokio::time::sleep;

use crate::SECOND;
use crate::fleet::Fleet;
use crate::volume::Volume;
use crate::watching::awaiting;

const WATCHED: [&str; 2] = ["volumeattachments", "persistentvolumes"];

/// Creates `unseen`, which only a new list shows, and lets the watches expire. Returns when they did.
pub async fn force(fleet: &Fleet, proxy: &Proxy, unseen: &Volume) -> Result<Instant> {
    WATCHED.iter().for_each(|resource| proxy.stall_watches(resource));
    fleet.request(unseen).await?;
    let unexpired = Mutex::new(Vec::from(WATCHED));
    proxy.on_request(move |request| {
        let mut unexpired = unexpired.lock().unwrap();
        let expires = unexpired.extract_if(.., |resource| request.is_watch() && request.is_about(resource)).count();
        if expires > 0 { Fault::Status(410) } else { Fault::None }
    });
    let expired = Instant::now();
    proxy.cut_connections();
    proxy.resume_watches();
    Ok(expired)
}

/// Waits for the watches that follow the lists.
pub async fn listed_since(attacher: &Attacher, proxy: &Proxy, since: Instant) -> Result<()> {
    let is_new_watch = |request: &Request| request.at > since && request.is_watch() && request.status == Some(200);
    let watches = |resource: &&str| proxy.requests().iter().any(|it| is_new_watch(it) && it.is_about(resource));
    awaiting(attacher, async {
        while !WATCHED.iter().all(watches) {
            sleep(SECOND / 4).await;
        }
        Ok(())
    })
    .await
}

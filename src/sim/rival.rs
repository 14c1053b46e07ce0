//! A replica that behaves as the Go attacher does: client-go's election, and one plain queue with backoff.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::{Instant, sleep, timeout_at};

use super::{api::latency, driver::Socket};
use crate::{
    controller::{Backoff, Next, WorkQueue},
    csi::Connection,
    k8s::leases::Leases,
    model::{Attachment, Change, Operation, PublishContext, Source, Text, VolumeChange},
    reconcile::{Retry, is_pending},
    telemetry::Metrics,
};

const IDENTITY: &str = "go";
const RETRY_PERIOD: Duration = Duration::from_secs(5);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// Returns when it would exit.
pub async fn run(socket: &Socket, metrics: &Metrics) {
    if socket.port.world.config.leader_election.is_none() {
        return work(socket, metrics).await;
    }
    let observed = RefCell::new((None, Instant::now()));
    while !try_to_hold(socket, &observed).await {
        sleep(RETRY_PERIOD).await;
    }
    // The renew deadline starts only after the last reply and the retry period.
    let until = Arc::new(Mutex::new(Instant::now() + RETRY_PERIOD + RENEW_DEADLINE));
    let fence = until.clone();
    socket.send_only_while(Some(Box::new(move || Instant::now() < *fence.lock().unwrap())));
    let renew = async {
        loop {
            let deadline = *until.lock().unwrap();
            let renewal = async {
                sleep(RETRY_PERIOD).await;
                while !try_to_hold(socket, &observed).await {
                    sleep(RETRY_PERIOD).await;
                }
            };
            let Ok(()) = timeout_at(deadline, renewal).await else { return };
            *until.lock().unwrap() = Instant::now() + RETRY_PERIOD + RENEW_DEADLINE;
        }
    };
    tokio::select! { biased; () = renew => {} () = work(socket, metrics) => {} }
}

type Observed = (Option<(Option<String>, Option<i64>)>, Instant);

async fn try_to_hold(Socket { port, .. }: &Socket, observed: &RefCell<Observed>) -> bool {
    let Ok(lease) = Leases::get(port).await else { return false };
    let Lease { metadata, spec } = lease.unwrap_or_default();
    let LeaseSpec { holder_identity, renew_time, lease_duration_seconds, .. } = spec.unwrap_or_default();
    // It notices a change only by the time's whole seconds.
    let record = Some((holder_identity.clone(), renew_time.map(|time| time.0.as_second())));
    if observed.borrow().0 != record {
        observed.replace((record, Instant::now()));
    }
    let has_expired = observed.borrow().1.elapsed().as_secs() >= lease_duration_seconds.unwrap_or(0) as u64;
    let spec = LeaseSpec {
        holder_identity: Some(IDENTITY.into()),
        lease_duration_seconds: Some(15),
        renew_time: Some(MicroTime(port.world.now())),
        ..LeaseSpec::default()
    };
    (has_expired || matches!(holder_identity.as_deref(), None | Some("" | IDENTITY)))
        && port.write(&Lease { metadata, spec: Some(spec) }).await.is_ok()
}

async fn work(socket: &Socket, metrics: &Metrics) {
    let world = &socket.port.world;
    world.reach("the Go attacher leads");
    let queue = WorkQueue::new(Backoff::of_retries(&world.config), metrics.attachment_queue());
    let feed = async {
        let (mut seen, mut next) = (BTreeMap::new(), 0);
        loop {
            for (attachment, _) in &world.store.borrow().attachments.log[next..] {
                next += 1;
                if seen.insert(attachment.meta.uid.clone(), attachment.operation()) != Some(attachment.operation()) {
                    queue.add(&attachment.meta.name);
                }
            }
            world.changed[0].notified().await;
        }
    };
    let sync =
        async |name: &Text| sync(socket, name).await.map_or(Next::Requeue(Retry::AfterBackoff), |()| Next::Forget);
    futures::future::join(feed, queue.run(world.config.worker_threads, sync)).await;
}

async fn sync(socket: &Socket, name: &Text) -> Option<()> {
    let (world, driver) = (&socket.port.world, &socket.port.world.driver);
    let current =
        || world.store.borrow().attachments.get(name).filter(|it| it.attacher == driver.name && is_pending(it, driver));
    let Some(attachment) = current() else { return Some(()) };
    let patch = async |change: Change| {
        sleep(2 * latency()).await;
        let now = current().filter(|now: &Attachment| now.meta.uid == attachment.meta.uid)?;
        world.write(Some(&socket.port.process), |store| store.patch_attachment(driver, &now.meta, &change)).ok()
    };
    let volume = attachment.volume_name().and_then(|name| world.store.borrow().volumes.get(name));
    let spec = match &attachment.source {
        Source::Inline(spec) => spec,
        _ => volume.as_ref()?.spec.as_ref().ok().filter(|spec| attachment.name_fits(&spec.handle))?,
    };
    let registered = world.store.borrow().nodes.get(&attachment.node).and_then(|node| node.id);
    if attachment.meta.deleting {
        let node_id = registered.or(attachment.node_id.clone())?;
        socket.call(Operation::Detach, &spec.handle, &node_id, &Default::default()).await.ok()?;
        patch(Change::Detached).await;
        return patch(Change::RemoveFinalizer).await.map(drop);
    }
    let node_id = registered?;
    if let Some(volume) = &volume {
        (!volume.meta.deleting).then_some(())?;
        world.write(None, |store| store.patch_volume(driver, &volume.meta, &VolumeChange::AddFinalizer)).ok()?;
    }
    patch(Change::PublishIntent { node_id: node_id.clone(), record: None }).await?;
    socket.call(Operation::Attach, &spec.handle, &node_id, &Default::default()).await.ok()?;
    patch(Change::Attached(PublishContext::default())).await.map(drop)
}

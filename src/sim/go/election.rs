//! client-go's leader election.

use std::{
    cell::RefCell,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{csi::Connection, k8s::leases::Leases, sim::driver::Socket};

const IDENTITY: &str = "go";
const RETRY_PERIOD: Duration = Duration::from_secs(5);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// Does `work` once it is elected, and returns when it would exit.
pub async fn lead(socket: &Socket, work: impl Future<Output = ()>) {
    if socket.port.world.config.leader_election.is_none() {
        return work.await;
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
    tokio::select! { biased; () = renew => {} () = work => {} }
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

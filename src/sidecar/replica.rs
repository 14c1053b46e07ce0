//! A replica's life: connect to the driver, stand by, lead, and go back a step when the driver, the Lease or the sight
//! of the cluster is lost.

use std::{future::pending, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::{
    controller::{Blindness, Context, Controller, Ending},
    csi::Connection,
    election::{self, Election, Priority, Term, Withdrawal},
    k8s::{ApiServer, leases::Leases},
    model::{Driver, names},
};

/// Keeps a driver that drops each connection from making us spin, and from defeating every backoff.
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// What a replica needs of its surroundings, besides the API server's objects.
pub trait Environment {
    type Connection: Connection;
    type Leases: Leases;

    /// Waits for a driver that is ready.
    async fn connect(&self) -> (Self::Connection, Driver);
    fn leases(&self, settings: &election::Settings) -> Option<Self::Leases>;
    fn host_name(&self) -> String;
}

pub async fn run<A: ApiServer + 'static>(
    context: &Context<A>,
    environment: &impl Environment,
    shutdown: &CancellationToken,
) {
    let mut connected = shutdown.run_until_cancelled(environment.connect()).await;
    // Another driver, or one with other capabilities, gets another controller.
    while let Some((mut csi, driver)) = connected {
        context.metrics.set_driver_name(&driver.name);
        let controller = Controller::new(driver.clone(), context);
        let (election, election_loop) = elect(context, environment, &driver).unzip();
        let replica = Replica { context, controller: &controller, election, shutdown };
        let life = async {
            loop {
                replica.serve(&csi).await;
                let reconnect = sleep(RECONNECT_PAUSE).then(|()| environment.connect());
                match shutdown.run_until_cancelled(reconnect).await {
                    Some((next, same)) if same == driver => csi = next,
                    other => return other,
                }
            }
        };
        // Each has a waker of its own, so that one's events do not poll the others.
        let mut parts = FuturesUnordered::new();
        parts.extend(election_loop.map(|run| run.map(|never| match never {}).boxed_local()));
        parts.extend([controller.watch().map(|()| None).boxed_local(), life.boxed_local()]);
        connected = parts.next().await.flatten();
    }
}

fn elect<A, E: Environment>(
    context: &Context<A>,
    environment: &E,
    driver: &Driver,
) -> Option<(Election, impl Future<Output = std::convert::Infallible>)> {
    let given = context.config.leader_election.clone()?;
    let settings = election::Settings {
        namespace: given.namespace,
        lease_name: names::lease(&driver.name),
        identity: names::sanitise(&environment.host_name()),
        lease_duration: given.lease_duration,
        renew_deadline: given.renew_deadline,
        retry_period: given.retry_period,
        labels: given.labels,
    };
    let (election, run) = Election::new(environment.leases(&settings)?, settings, context.clock.clone());
    let leadership = election.leadership();
    context.health.set_election_check(move || leadership.check());
    context.metrics.set_leader(false);
    Some((election, run))
}

struct Replica<'a, A> {
    context: &'a Context<A>,
    controller: &'a Controller<'a, A>,
    election: Option<Election>,
    shutdown: &'a CancellationToken,
}

impl<A: ApiServer + 'static> Replica<'_, A> {
    /// Leads whenever it may, until this connection is of no more use or the process is to stop. A lost connection ends
    /// the term too, because a restarted driver may have other capabilities.
    async fn serve(&self, csi: &impl Connection) {
        let Context { config, metrics, health, .. } = self.context;
        let set_connected =
            |connected| (health.set_driver_connected(connected), metrics.set_driver_connected(connected));
        let stop = async || _ = self.shutdown.run_until_cancelled(csi.lost()).await;
        set_connected(true);
        if let Some(election) = &self.election {
            // A cancelled call may still be queued in this connection, so the next term needs another.
            while self.lead_one_term(election, csi, stop).await == Some(Ending::Clean) {}
            let keeps_lease = self.shutdown.is_cancelled() && !config.release_lease_on_exit;
            set_connected(!csi.is_lost());
            election.withdraw(if keeps_lease { Withdrawal::Expire } else { Withdrawal::Release }).await;
        } else {
            let mut blindness = self.controller.blindness();
            tokio::select! {
                biased;
                () = stop() => {}
                () = blindness.wait_for(|it| *it != Blindness::Total).map(drop) => {
                    self.controller.lead(csi, &Term::endless(), stop()).await;
                }
            }
            set_connected(!csi.is_lost());
        }
        match (self.shutdown.is_cancelled(), csi.is_lost()) {
            (true, _) => {}
            (false, true) => warn!("Lost the connection to the CSI driver"),
            (false, false) => warn!("Abandoned the calls in flight; connecting to the CSI driver again"),
        }
    }

    /// `None` once `stop` is ready.
    async fn lead_one_term(&self, election: &Election, csi: &impl Connection, stop: impl AsyncFn()) -> Option<Ending> {
        let leadership = election.leadership();
        let mut worsening = Box::pin(compete_until_blinder(election, self.controller.blindness()).fuse());
        let term = tokio::select! {
            biased;
            () = stop() => return None,
            () = &mut worsening => None,
            term = leadership.begun() => Some(term),
        };
        let mut ending = Ending::Clean;
        if let Some(term) = term {
            self.context.metrics.set_leader(true);
            let fence = term.clone();
            csi.send_only_while(Some(Box::new(move || fence.holds())));
            let stop_or_blind = async {
                tokio::select! {
                    biased;
                    () = stop() => {}
                    () = &mut worsening => warn!("Releasing the Lease, in case another replica can see the cluster"),
                }
            };
            ending = self.controller.lead(csi, &term, stop_or_blind).await;
            self.context.metrics.set_leader(false);
        }
        if futures::future::FusedFuture::is_terminated(&worsening) {
            election.withdraw(Withdrawal::Release).await;
        }
        if ending == Ending::Clean {
            csi.send_only_while(None);
        }
        Some(ending)
    }
}

/// Competes as eagerly as the replica's sight allows, and returns when that gets worse.
///
/// All replicas may be blind at once. So one that still sees attachments leads after all, if nobody else will.
async fn compete_until_blinder(election: &Election, mut blindness: watch::Receiver<Blindness>) {
    loop {
        let before = *blindness.borrow_and_update();
        match before {
            Blindness::None => election.compete(Priority::Normal),
            Blindness::Partial => election.compete(Priority::Last),
            Blindness::Total => election.withdraw(Withdrawal::Release).await,
        }
        if blindness.changed().await.is_err() {
            return pending().await;
        }
        if *blindness.borrow() > before {
            return;
        }
    }
}

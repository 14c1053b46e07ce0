//! The life cycle: connect to the driver, stand by, lead, and go back a step when the Lease or the driver is lost.

use std::{convert::Infallible, rc::Rc, time::Duration};

use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::driver;
use crate::{
    controller::{Controller, Ending, Surroundings},
    csi,
    election::{self, Election, Priority, Term, Withdrawal},
    k8s::leases::KubeLeases,
    model::{Driver, names},
};

/// Keeps a driver that drops each connection from making us spin, and from defeating every backoff.
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub async fn live(around: &Surroundings, leases: Option<&kube::Client>, shutdown: &CancellationToken) {
    let connect = || driver::connect(&around.config, &around.metrics);
    let Some((mut csi, driver)) = shutdown.run_until_cancelled(connect()).await else { return };
    let mut replica = Replica::new(driver, around, leases);
    loop {
        set_connected(around, true);
        let ending = replica.serve(&csi, around, shutdown).await;
        set_connected(around, !csi.is_lost());
        if let Some(election) = &replica.election {
            // While the driver may still be busy with our calls, a successor had better wait for the Lease to expire.
            let wanted = around.config.release_lease_on_exit || !shutdown.is_cancelled();
            election
                .withdraw(if wanted && ending == Ending::Clean { Withdrawal::Release } else { Withdrawal::Expire })
                .await;
        }
        if shutdown.is_cancelled() {
            return;
        }

        match ending {
            Ending::Clean => warn!("Lost the connection to the CSI driver"),
            Ending::CallsAbandoned => warn!("Abandoned the calls in flight; connecting to the CSI driver again"),
        }
        let reconnect = shutdown.run_until_cancelled(async {
            sleep(RECONNECT_PAUSE).await;
            connect().await
        });
        let Some((client, driver)) = replica.controller.stand_by(reconnect).await else { return };
        csi = client;
        if driver != *replica.controller.driver() {
            replica = Replica::new(driver, around, leases);
        }
    }
}

fn set_connected(around: &Surroundings, connected: bool) {
    around.health.set_driver_connected(connected);
    around.metrics.set_driver_connected(connected);
}

/// All that depends on which driver answered.
struct Replica {
    controller: Controller,
    election: Option<Election>,
    _election_loop: JoinSet<Infallible>,
}

impl Replica {
    fn new(driver: Driver, around: &Surroundings, leases: Option<&kube::Client>) -> Self {
        let mut election_loop = JoinSet::new();
        let election = leases.zip(around.config.leader_election.clone()).map(|(client, given)| {
            let settings = election::Settings {
                namespace: given.namespace,
                lease_name: names::lease(&driver.name),
                identity: names::sanitise(&rustix::system::uname().nodename().to_string_lossy()),
                lease_duration: given.lease_duration,
                renew_deadline: given.renew_deadline,
                retry_period: given.retry_period,
                labels: given.labels,
            };
            let leases = KubeLeases::new(client.clone(), &settings.namespace, &settings.lease_name);
            let (election, run) = Election::new(leases, settings, Rc::new(jiff::Timestamp::now));
            election_loop.spawn_local(run);
            let leadership = election.leadership();
            around.health.set_election_check(move || leadership.check());
            around.metrics.set_leader(false);
            election
        });
        Self { controller: Controller::new(driver, around.clone()), election, _election_loop: election_loop }
    }

    /// Leads whenever it may, until the driver is lost, calls are abandoned or the process is to stop.
    async fn serve(&mut self, csi: &csi::Client, around: &Surroundings, shutdown: &CancellationToken) -> Ending {
        let stop = async || _ = shutdown.run_until_cancelled(csi.lost()).await;
        // A replica that cannot read the cluster would hold the Lease to no purpose.
        tokio::select! {
            () = self.controller.sync() => {}
            () = stop() => return Ending::Clean,
        }
        let Some(election) = &self.election else {
            return self.controller.lead(csi, &Term::endless(), stop()).await;
        };
        election.compete(Priority::Normal);
        let leadership = election.leadership();
        loop {
            let term = tokio::select! {
                biased;
                () = stop() => return Ending::Clean,
                term = self.controller.stand_by(leadership.begun()) => term,
            };
            tokio::select! {
                () = self.controller.catch_up() => {}
                () = term.ended() => continue,
                () = stop() => return Ending::Clean,
            }
            around.metrics.set_leader(true);
            let fence = term.clone();
            csi.send_only_while(move || fence.holds());
            let ending = self.controller.lead(csi, &term, stop()).await;
            around.metrics.set_leader(false);
            // An abandoned call may still be queued in this connection, so the next term needs another.
            if shutdown.is_cancelled() || csi.is_lost() || ending == Ending::CallsAbandoned {
                return ending;
            }
            csi.send_freely();
        }
    }
}

//! Leader election on a Lease that replicas built on client-go may share.
//!
//! [`machine`] decides, [`api`] speaks to the API server, and [`term`] tells the workers. The loop here joins them.

mod api;
mod lease;
mod machine;
#[cfg(test)]
mod simulation;
mod term;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tracing::warn;

use api::Api;
use machine::{Intent, Machine, Step};
use term::Office;
pub(crate) use term::{Leadership, Term};

/// How long [`Election::withdraw`] waits for the release.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// The Lease to compete for, and the pace.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) namespace: String,
    pub(crate) lease_name: String,
    pub(crate) identity: String,
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
    pub(crate) labels: BTreeMap<String, String>,
}

/// This replica's part in the election. Dropping it ends the term and lets the Lease expire.
pub(crate) struct Election {
    intent: watch::Sender<Intent>,
    office: Office,
    may_hold: watch::Receiver<bool>,
    _tasks: JoinSet<()>,
}

impl Election {
    /// Starts to observe the Lease, so that its expiry is already being timed when [`Self::compete`] is called.
    pub(crate) fn start(client: kube::Client, settings: Settings) -> Self {
        let api = Api::new(client, &settings);
        let office = Office::new(&settings);
        let intent = watch::Sender::new(Intent::Observe);
        let (may_hold_sender, may_hold) = watch::channel(false);
        let (version_sender, version) = watch::channel(String::new());
        let candidate = Candidate {
            machine: Machine::new(settings, fastrand::u64(..), Instant::now()),
            api: api.clone(),
            office: office.clone(),
            intent: intent.subscribe(),
            version,
            may_hold: may_hold_sender,
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(api.follow(version_sender));
        tasks.spawn(candidate.run());
        Self { intent, office, may_hold, _tasks: tasks }
    }

    /// Takes the Lease whenever it is free, until [`Self::withdraw`].
    pub(crate) fn compete(&self) {
        self.intent.send_replace(Intent::Compete);
    }

    /// Ends the term at once and stops competing. The Lease is released, or else left to expire.
    pub(crate) async fn withdraw(&self, release: bool) {
        self.intent.send_replace(if release { Intent::Release } else { Intent::Observe });
        self.office.vacate();
        if release && timeout(RELEASE_TIMEOUT, self.may_hold.clone().wait_for(|held| !held)).await.is_err() {
            warn!("Could not release the Lease in time; another replica may have to wait for it to expire");
        }
    }

    pub(crate) fn leadership(&self) -> Leadership {
        self.office.leadership()
    }
}

impl Drop for Election {
    fn drop(&mut self) {
        self.office.vacate();
    }
}

/// The loop that performs the machine's steps, one at a time.
struct Candidate {
    machine: Machine,
    api: Api,
    office: Office,
    intent: watch::Receiver<Intent>,
    /// The Lease's latest `resourceVersion` according to the watch.
    version: watch::Receiver<String>,
    may_hold: watch::Sender<bool>,
}

impl Candidate {
    async fn run(mut self) {
        loop {
            match self.decide() {
                Step::Read => {
                    let reply = self.api.read().await;
                    self.machine.read(reply, Instant::now());
                }
                Step::Write(lease) => {
                    let reply = self.api.write(&lease).await;
                    self.machine.wrote(reply, Instant::now());
                }
                Step::Wait(until) => tokio::select! {
                    () = sleep_until(until) => {}
                    Ok(()) = self.intent.changed() => {}
                    Ok(()) = self.version.changed() => self.machine.notified(&self.version.borrow(), Instant::now()),
                },
            }
        }
    }

    fn decide(&mut self) -> Step {
        // The borrow keeps `withdraw` out until the outcome is published, so no term begins behind its back.
        let intent = self.intent.borrow_and_update();
        let step = self.machine.next(*intent, Instant::now(), Timestamp::now());
        self.office.hold_until(self.machine.leads_until());
        self.may_hold.send_replace(self.machine.may_hold());
        step
    }
}

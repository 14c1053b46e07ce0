//! The controller. Reflectors watch VolumeAttachments and PersistentVolumes and feed two rate-limited work queues, whose
//! workers call the driver and write status and finalizers back.
//!
//! | Part | Where |
//! |---|---|
//! | The reflectors | [`watches`] runs them, and [`crate::cache`] has their stores |
//! | Their event handlers | [`handlers`] |
//! | The queues, and the worker loop | [`queue`] |
//! | What a worker does with a key | [`attach`], [`detach`] and [`volume`], which leave decisions to [`crate::reconcile`] |
//! | How it takes a setback | [`worker`] |
//! | What a term must know before it acts | [`readiness`] |
//! | Disks without an attachment | [`orphans`] |

mod attach;
mod catch_up;
mod detach;
mod handlers;
mod listing;
mod orphans;
mod queue;
mod readiness;
mod report;
mod requests;
mod state;
mod status;
mod volume;
mod watches;
mod worker;

use std::{cell::RefCell, future::pending, rc::Rc, time::Duration};

use futures::{FutureExt, StreamExt, channel::mpsc, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
pub use watches::Blindness;

use self::{report::Reporter, state::State, watches::Watches, worker::Worker};
use crate::{
    config::Config,
    csi::Connection,
    election::Term,
    k8s::ApiServer,
    model::{Clock, Driver},
    telemetry::{Health, Metrics},
};

/// How long calls may go on after a stop was asked for.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// How long past the lease duration a resource's lists and watches may fail before the replica counts as blind.
const BLINDNESS_GRACE: Duration = Duration::from_secs(20);

/// What every controller of this process is built from.
pub struct Context<A> {
    pub config: Config,
    pub api: Rc<A>,
    pub clock: Clock,
    pub metrics: Metrics,
    pub health: Health,
}

/// Serves one driver, through any number of terms and connections.
pub struct Controller<'a, A> {
    context: &'a Context<A>,
    driver: Driver,
    state: RefCell<State>,
    watches: Watches,
}

/// How a term's work ended.
#[derive(PartialEq, Eq)]
pub enum Ending {
    Clean,
    /// The connection to the driver may still hold a call of ours.
    CallsCancelled,
}

impl<'a, A: ApiServer + 'static> Controller<'a, A> {
    pub fn new(driver: Driver, context: &'a Context<A>) -> Self {
        let Context { config, api, clock, metrics, health } = context;
        let api = api.clone();
        let record_event = Box::new(move |warning| api.warn(warning));
        let reporter =
            Reporter { record_event, metrics: metrics.clone(), max_grpc_log_length: config.max_grpc_log_length };
        Self {
            state: RefCell::new(State::new(driver.clone(), config, clock.clone(), metrics, reporter)),
            watches: Watches::new(config.lease_duration() + BLINDNESS_GRACE, metrics.clone(), health.clone()),
            context,
            driver,
        }
    }

    /// Does all that needs no driver. It must be polled for as long as the controller lives, on a standby too.
    pub async fn watch(&self) {
        let (api, driver, state) = (&*self.context.api, &self.driver, &self.state);
        let volume_queue = state.borrow().volume_queue.clone();
        run_all([
            self.watches.run(api, driver, state).boxed_local(),
            volume_queue.run(async |name, _, _| volume::sync(api, driver, state, name).await).boxed_local(),
            status::publish(state, &self.context.metrics).boxed_local(),
        ])
        .await;
    }

    pub fn blindness(&self) -> watch::Receiver<Blindness> {
        self.watches.blindness()
    }

    /// Works until `term` ends, which cancels everything, or until `stop` is ready and what is under way has finished.
    pub async fn lead(&self, csi: &impl Connection, term: &Term, stop: impl Future<Output = ()>) -> Ending {
        if self.state.borrow_mut().readiness.connect(term) {
            self.watches.begin_term();
        }
        self.state.borrow_mut().resync();
        tokio::select! {
            biased;
            () = term.ended() => {}
            () = stop.then(|()| self.drain()) => {}
            () = self.work(csi, term) => {}
        }

        let state = &mut *self.state.borrow_mut();
        let has_calls = state.attachment_queue.load().running != [0, 0];
        state.disconnect();
        // Without an election nobody takes over, so the term outlasts the connection.
        if self.context.config.leader_election.is_some() {
            state.end_term();
        }
        if has_calls { Ending::CallsCancelled } else { Ending::Clean }
    }

    /// Runs the workers of the attachment queue, and the periodic jobs.
    async fn work(&self, csi: &impl Connection, term: &Term) {
        let (Context { config, api, .. }, Self { driver, state, .. }) = (self.context, self);
        let (withheld, withheld_errors) = mpsc::unbounded();
        let worker = Worker { state, api: &**api, csi, term, driver, config, withheld };
        let queue = state.borrow().attachment_queue.clone();
        run_all([
            queue.run(async |key, job, kind| worker.sync(key, job, kind).await).boxed_local(),
            worker.write_withheld_errors(withheld_errors).boxed_local(),
            listing::run(state, csi, config).boxed_local(),
            self.resync().boxed_local(),
        ])
        .await;
    }

    async fn resync(&self) {
        while let Some(period) = self.context.config.resync {
            sleep(period).await;
            self.state.borrow_mut().resync();
        }
    }

    async fn drain(&self) {
        let attachments = self.state.borrow().attachment_queue.clone();
        let volumes = self.state.borrow().volume_queue.clone();
        self.state.borrow_mut().readiness.disconnect();
        attachments.set_paused(true);
        _ = timeout(DRAIN_TIME, attachments.idle().then(|()| volumes.idle())).await;
    }
}

/// Never ends. Each job has a waker of its own, so that one's events do not poll the others.
async fn run_all(jobs: impl IntoIterator<Item = impl Future<Output = ()>>) {
    FuturesUnordered::from_iter(jobs).collect::<()>().await;
    pending().await
}

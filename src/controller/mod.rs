//! The controller. Reflectors watch VolumeAttachments and PersistentVolumes and feed two rate-limited work queues, whose
//! workers call the driver and write status and finalizers back.
//!
//! | Part | Where |
//! |---|---|
//! | The watchers | `k8s::watch` |
//! | The reflectors | [`watches`] runs them, and [`crate::cache`] has their stores |
//! | Their event handlers | [`handlers`] |
//! | The two queues, and the worker loop | [`state`] has them, and [`work_queue`] is their type |
//! | What a worker does with a key | [`worker`], which asks the pure [`crate::reconcile`]; [`attachments`] and [`volumes`] keep its books |
//! | Who may call the driver | [`locks`] and [`admission`] |

mod admission;
mod attachments;
mod backoff;
mod catch_up;
mod drift;
mod handlers;
mod key;
mod locks;
mod reporter;
mod state;
mod status;
mod volumes;
mod waiters;
mod watches;
mod work_queue;
mod worker;

use std::{
    cell::{Cell, RefCell},
    future::pending,
    rc::Rc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::join, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
pub use watches::Blindness;
#[cfg(test)]
pub use {
    backoff::Backoff,
    work_queue::{Next, WorkQueue},
};

use self::{
    reporter::Reporter,
    state::{Role, State},
    watches::Watches,
    worker::Worker,
};
use crate::{
    config::Config,
    csi::Connection,
    election::{Predecessor, Term},
    k8s::ApiServer,
    model::{Clock, Driver},
    telemetry::{Health, Metrics},
};

/// Workers beyond one for each slot, so that the API server is kept busy while all slots are.
const API_WORKERS: usize = 24;
/// Few, which leaves most requests in flight to attachments. Pods wait for those.
const VOLUME_WORKERS: usize = 8;
/// How long calls may go on after a stop was asked for.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// The longest that a publish which another pod's leader cancelled is taken to go on.
const MAX_HANDOVER: Duration = Duration::from_secs(15);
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
    handover_ends: Cell<Instant>,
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
        let reporter = Reporter { record_event, max_grpc_log_length: config.max_grpc_log_length };
        Self {
            state: RefCell::new(State::new(driver.clone(), config, clock.clone(), metrics, reporter)),
            watches: Watches::new(config.lease_duration() + BLINDNESS_GRACE, metrics.clone(), health.clone()),
            handover_ends: Cell::new(Instant::now()),
            context,
            driver,
        }
    }

    /// Keeps the cache and the metrics current, on a standby too. It must be polled for as long as the controller lives.
    pub async fn watch(&self) {
        let reflectors = self.watches.run(&*self.context.api, &self.driver, &self.state);
        join(reflectors, status::publish(&self.state, &self.context.metrics)).await;
    }

    pub fn blindness(&self) -> watch::Receiver<Blindness> {
        self.watches.blindness()
    }

    /// Works until `term` ends, which cancels everything, or until `stop` is ready and what is under way has finished.
    pub async fn lead(&self, csi: &impl Connection, term: &Term, stop: impl Future<Output = ()>) -> Ending {
        self.watches.begin_term();
        self.state.borrow_mut().term.role = Role::Leading;
        self.state.borrow_mut().resync();
        tokio::select! {
            biased;
            () = term.ended() => {}
            () = stop.then(|()| self.drain()) => {}
            () = self.work(csi, term) => {}
        }
        let state = &mut *self.state.borrow_mut();
        let has_calls = state.term.admission.calls().any(|(_, calls)| calls > 0);
        state.end_term(&self.context.config);
        if has_calls { Ending::CallsCancelled } else { Ending::Clean }
    }

    /// Runs the workers of both queues, and the periodic jobs.
    async fn work(&self, csi: &impl Connection, term: &Term) {
        let (Context { config, api, .. }, Self { driver, state, .. }) = (self.context, self);
        let worker = Worker { state, api: &**api, csi, driver, term, error_codes: config.error_codes };
        let (attachment_queue, volume_queue) =
            (state.borrow().attachment_queue.clone(), state.borrow().volume_queue.clone());
        let mut jobs = FuturesUnordered::from_iter([
            self.await_handover(term).boxed_local(),
            attachment_queue
                .run(config.worker_threads + API_WORKERS, async |key| worker.sync_attachment(key).await)
                .boxed_local(),
            volume_queue.run(VOLUME_WORKERS, async |name| worker.sync_volume(name).await).boxed_local(),
        ]);
        jobs.extend(config.resync.map(|period| self.resync(period).boxed_local()));
        let listing = config.reconcile_sync.filter(|_| driver.can.publish && driver.can.list_published_nodes);
        jobs.extend(listing.map(|period| drift::run(state, csi, term, config, period).boxed_local()));
        while jobs.next().await.is_some() {}
        pending().await
    }

    async fn await_handover(&self, term: &Term) {
        if term.predecessor() == Predecessor::OtherPod {
            self.handover_ends.set(Instant::now() + self.context.config.lease_duration().min(MAX_HANDOVER));
        }
        if self.handover_ends.get() > Instant::now() {
            sleep_until(self.handover_ends.get()).await;
        }
        self.state.borrow_mut().learn(|knowledge| knowledge.handover_over = true);
    }

    async fn resync(&self, period: Duration) {
        loop {
            sleep(period).await;
            self.state.borrow_mut().resync();
        }
    }

    async fn drain(&self) {
        let (attachments, volumes) = {
            let state = &mut *self.state.borrow_mut();
            state.term.role = Role::Draining;
            (state.attachment_queue.clone(), state.volume_queue.clone())
        };
        _ = timeout(DRAIN_TIME, async { while attachments.idle().await | volumes.idle().await {} }).await;
    }
}

//! Runs the [`Engine`] against the real world: feeds it the watches, and performs its effects.

mod drift;
mod narrate;
mod perform;
mod watches;

use std::{
    future::pending,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::time::sleep_until;

use self::{narrate::Narrator, perform::Hands, watches::Watches};
use crate::{
    config::Config,
    csi,
    election::Term,
    engine::{self, Effect, Engine, Task},
    k8s::{ApiError, Client},
    model::{Driver, Meta, Operation, Volume},
    queue::Backoff,
    reconcile::{Outcome, drift::Audit},
    telemetry::{Health, Metrics},
};

/// How long calls may go on after a stop was asked for. Kubernetes grants a pod 30 s by default.
const DRAIN_TIME: Duration = Duration::from_secs(10);

/// What every controller of this process is built from.
#[derive(Clone)]
pub struct Surroundings {
    pub config: Arc<Config>,
    pub api: Client,
    pub metrics: Metrics,
    pub health: Health,
}

/// Serves one driver, through any number of terms and connections.
pub struct Controller {
    around: Surroundings,
    engine: Engine,
    watches: Watches,
}

/// How a term's work ended.
#[derive(PartialEq, Eq)]
pub enum Ending {
    Clean,
    /// The driver may still be busy with a call of ours.
    CallsAbandoned,
}

enum Finished {
    Task(Task, Outcome),
    Release(Meta, Result<Option<Volume>, ApiError>),
}

impl Controller {
    pub fn new(driver: Driver, around: Surroundings) -> Self {
        let config = &around.config;
        let retry = Backoff { start: config.retry_interval_start, max: config.retry_interval_max };
        let settings = engine::Settings {
            slots: config.worker_threads,
            retry,
            repair: drift::backoff(retry, config.reconcile_sync.unwrap_or_default()),
            default_fs_type: config.default_fstype.as_str().into(),
        };
        around.health.set_caches_synced(false);
        let watches = Watches::new(&around.api, &driver);
        Self { engine: Engine::new(driver, settings, around.metrics.clone()), watches, around }
    }

    pub fn driver(&self) -> &Driver {
        self.engine.driver()
    }

    /// Keeps the cache warm until `until` is ready.
    pub async fn stand_by<T>(&mut self, until: impl Future<Output = T>) -> T {
        let mut until = pin!(until);
        loop {
            tokio::select! {
                biased;
                result = &mut until => return result,
                () = self.watches.feed(&mut self.engine) => {}
            }
        }
    }

    pub async fn sync(&mut self) {
        while !self.engine.is_synced() {
            self.watches.feed(&mut self.engine).await;
        }
        self.around.health.set_caches_synced(true);
    }

    /// A standby's watch may have stalled, and a node ID is the one thing that is not read afresh before a publish.
    pub async fn catch_up(&mut self) {
        self.watches.relist_nodes(&self.around.api, &mut self.engine).await;
    }

    /// Works until `term` ends, which cancels everything, or until `stop` is ready and what is under way has finished.
    pub async fn lead(&mut self, csi: &csi::Client, term: &Term, stop: impl Future<Output = ()>) -> Ending {
        let Surroundings { config, api, metrics, .. } = &self.around;
        let (engine, watches) = (&mut self.engine, &mut self.watches);
        let driver = engine.driver().clone();
        let hands = Hands { api, csi, driver: &driver, term, error_codes: config.error_codes };
        let narrator = Narrator { api, max_reply_length: config.max_grpc_log_length };
        let audit_period = config.reconcile_sync.filter(|_| driver.can.publish && driver.can.list_published_nodes);

        let (mut stop, mut ended) = (pin!(stop), pin!(term.ended()));
        let mut under_way = FuturesUnordered::<LocalBoxFuture<Finished>>::new();
        let mut listing: LocalBoxFuture<Option<Audit>> = pending().boxed_local();
        let mut alarm = pin!(sleep_until(Instant::now().into()));
        let mut next_resync = config.resync.map(|period| Instant::now() + period);
        let mut next_audit = audit_period.map(|_| Instant::now());
        let (mut drain_end, mut calls) = (None, 0_usize);

        engine.begin_term(Instant::now());
        loop {
            let now = Instant::now();
            if next_resync.is_some_and(|due| due <= now) {
                next_resync = config.resync.map(|period| now + period);
                engine.resync(now);
            }
            if next_audit.take_if(|due| *due <= now && drain_end.is_none()).is_some() {
                listing = drift::list(csi, term, config.max_entries, engine.audit()).boxed_local();
            }
            for effect in engine.advance(now) {
                match effect {
                    Effect::Perform(task) => {
                        calls += usize::from(task.request.is_call());
                        under_way.push(hands.perform(task).boxed_local());
                    }
                    Effect::Release(volume) => under_way.push(hands.release(volume).boxed_local()),
                    Effect::Relist => watches.relist_attachments(api),
                    Effect::Notify(attachment, notice) => narrator.notice(&attachment, &notice),
                }
            }
            report_backlog(engine, metrics);
            if drain_end.is_some_and(|end| under_way.is_empty() || end <= now) {
                break;
            }

            let due = drain_end.or([engine.next_due(), next_resync, next_audit].into_iter().flatten().min());
            if let Some(due) = due.map(Into::into).filter(|due| *due != alarm.deadline()) {
                alarm.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                () = &mut ended => break,
                () = &mut stop, if drain_end.is_none() => {
                    engine.drain();
                    listing = pending().boxed_local();
                    drain_end = Some(Instant::now() + DRAIN_TIME);
                }
                Some(finished) = under_way.next() => match finished {
                    Finished::Task(task, outcome) => {
                        calls -= usize::from(task.request.is_call());
                        narrator.outcome(&task, &outcome);
                        engine.task_ended(&task, &outcome, Instant::now());
                    }
                    Finished::Release(volume, result) => {
                        narrate::release(&volume, &result);
                        engine.release_ended(&volume, result.map_err(|error| error.is_transient()), Instant::now());
                    }
                },
                audit = &mut listing => {
                    listing = pending().boxed_local();
                    next_audit = audit_period.map(|period| Instant::now() + period);
                    audit.into_iter().for_each(|audit| engine.audit_ended(audit, Instant::now()));
                }
                () = watches.feed(engine) => {}
                () = &mut alarm, if due.is_some() => {}
            }
        }
        engine.end_term();
        report_backlog(engine, metrics);
        if calls == 0 { Ending::Clean } else { Ending::CallsAbandoned }
    }
}

fn report_backlog(engine: &Engine, metrics: &Metrics) {
    for operation in Operation::ALL {
        let (count, oldest) = engine.backlog(operation);
        let age = oldest.map(|second| jiff::Timestamp::now().as_second().saturating_sub(second));
        metrics.set_pending(operation, count, age.map(|age| Duration::from_secs(age.try_into().unwrap_or_default())));
    }
}

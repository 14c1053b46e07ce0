//! Random histories, named scenarios, and the simulated API server beside the real one.

mod backoff;
mod conformance;
mod handover;
mod memory;
mod orphans;
mod outages;
mod races;
mod search;
mod seeds;
mod slow_lease;
mod writers;

use std::time::Duration;

use super::{
    SECOND, Sim,
    backend::{Answer, Call, Listing},
    process::WatchFault,
    report, simulate,
    store::Table,
    user::Kind,
    world::{Actor, Fault},
};
use crate::{
    config,
    k8s::Resource::{self, Attachments, Volumes},
    model::{Abilities, Code, Driver, Operation, OrphanKind, Text, Volume},
};

const MINUTE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(100);
const NO_RETRY: &str = "--retry-interval-start=5m";
const SHARED: Kind = Kind { is_multi_node: true, has_secret: false };
const WITH_SECRET: Kind = Kind { is_multi_node: false, has_secret: true };

type Happening = fn(&Sim);

/// Runs `test` with these flags, and fails if any step of it breaks a guarantee.
#[track_caller]
fn scenario(flags: &str, test: impl AsyncFnOnce(Sim)) {
    scenario_with("disk.example.com", 1, flags, test);
}

/// The driver lists published nodes if the flags say how often to ask.
#[track_caller]
fn scenario_with(driver: &str, seed: u64, flags: &str, test: impl AsyncFnOnce(Sim)) {
    let config = config::parse(["sim"].into_iter().chain(flags.split_whitespace())).unwrap();
    let can =
        Abilities { publish: true, list_published_nodes: flags.contains("reconcile-sync"), ..Abilities::default() };
    let world = simulate(seed, Driver::new(driver, can), config, true, test);
    if let Some(report) = report(&world) {
        panic!("{report}");
    }
}

impl Sim {
    async fn pass(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    /// How long it took.
    async fn until(&self, holds: impl Fn() -> bool) -> Duration {
        self.within(30 * MINUTE, Duration::from_millis(20), holds).await.expect("it never happened")
    }

    async fn attached(&self, volume: &str, node: &str) -> Text {
        let name = self.attach(volume, node);
        self.until(|| self.is_attached(&name)).await;
        name
    }

    /// Returns while the publish to the node `n` is still in flight.
    async fn force_away_during_publish(&self, volume: &str) {
        self.pass(MOMENT).await;
        let calls = self.calls(Operation::Attach);
        self.answer(Operation::Attach, Answer::ok(8000));
        let name = self.attach(volume, "n");
        self.until(|| self.calls(Operation::Attach) > calls).await;
        self.pass(MOMENT).await;
        self.force_away(&name);
        self.pass(MOMENT).await;
    }

    fn calls(&self, operation: Operation) -> usize {
        self.backend.borrow().calls.iter().filter(|call| call.operation == operation).count()
    }

    fn answer(&self, operation: Operation, answer: Answer) {
        self.on_call(move |call| if call.operation == operation { answer } else { Answer::ok(1) });
    }

    fn fail_request(&self, which: &'static str, fault: Fault) {
        self.on_request(move |what| if what == which { fault } else { Fault::None });
    }

    fn notes(&self, volume: &str) -> Vec<OrphanKind> {
        self.store.borrow().volumes.objects[volume].orphans().iter().map(|note| note.kind).collect()
    }

    fn has_volume(&self, name: &str) -> bool {
        self.store.borrow().volumes.objects.contains_key(name)
    }

    /// A change that means nothing to the attacher, as that of a label.
    fn touch_volume(&self, name: &str) {
        let with_label = |it: &Volume| it.meta.finalizers.iter().cloned().chain(["label".into()]).collect();
        self.edit(|volumes: &mut Table<Volume>| _ = volumes.update(name, |it| it.meta.finalizers = with_label(it)));
    }
}

fn is_dead(call: &Call) -> bool {
    call.pair.1.starts_with("dead")
}

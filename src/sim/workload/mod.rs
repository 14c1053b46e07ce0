//! Gives our attacher and the model of the Go attacher the same work, and measures how long pods wait.

mod manager;
mod script;
mod storage;

use std::{cell::RefCell, future::pending, time::Duration};

use futures::{FutureExt, future::join_all};
use tokio::time::{sleep, timeout};

pub use self::script::{Health, Script, Trouble};
use self::storage::Storage;
use super::{SECOND, Sim, report, simulate, user::Kind};
use crate::model::{Abilities, Driver};

/// A pod that is not ready by then counts as ready then.
const HORIZON: Duration = Duration::from_secs(7200);

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub mean_wait: Duration,
    /// Until the last pod was ready.
    pub calls: usize,
    /// Of machines, by a driver that merges a node's calls.
    pub updates: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub ours: Outcome,
    pub go: Outcome,
    one_call: Duration,
}

impl Comparison {
    pub fn of(script: &Script) -> Self {
        Self { go: run(script, "go"), ours: run(script, "a"), one_call: script.call_time }
    }

    pub fn wait_ratio(&self) -> f64 {
        self.ours.mean_wait.div_duration_f64(self.go.mean_wait)
    }

    pub fn call_ratio(&self) -> f64 {
        self.ours.calls as f64 / self.go.calls as f64
    }

    pub fn is_behind(&self) -> bool {
        self.ours.mean_wait > self.go.mean_wait.mul_f64(1.15) + self.one_call || self.call_ratio() >= 1.5
    }
}

/// The pod `go` is the Go attacher.
fn run(script: &Script, pod: &'static str) -> Outcome {
    let can = Abilities { publish: true, list_published_nodes: script.lists, ..Abilities::default() };
    let (mut outcome, shows_calls) = (None, std::env::var_os("SIM_CALLS").is_some());
    let world =
        simulate(script.seed, Driver::new("disk.example.com", can), script.config(), shows_calls, async |sim| {
            set_up(&sim, script);
            sim.start(pod);
            sleep(SECOND).await;
            let mut storage = Storage::new(script.clone(), sim.elapsed());
            *sim.0.on_call.borrow_mut() = Box::new(move |call, backend| storage.answer(call, backend));

            let live = async |pod| timeout(HORIZON, manager::run_pod(&sim, script, pod)).await.unwrap_or(HORIZON);
            let (counted, others): (Vec<_>, Vec<_>) = script.pods.iter().partition(|pod| script.can_start(pod));
            let background = join_all(others.into_iter().map(|pod| manager::run_pod(&sim, script, pod)));
            let waits = tokio::select! {
                biased;
                never = background.then(|_| pending()) => never,
                waits = join_all(counted.into_iter().map(live)) => waits,
            };

            let mean_wait = waits.iter().sum::<Duration>() / waits.len() as u32;
            let backend = sim.backend.borrow();
            outcome = Some(Outcome { mean_wait, calls: backend.calls.len(), updates: backend.updates });
        });
    for (time, line) in world.history.iter().flat_map(RefCell::take).filter(|(_, line)| line.contains(" calls to ")) {
        println!("{:8.3} {line}", time.as_secs_f64());
    }
    assert_eq!(world.violation.borrow().as_ref(), None, "workload {}: {:?}", script.seed, report(&world));
    outcome.unwrap()
}

fn set_up(sim: &Sim, script: &Script) {
    sim.backend.borrow_mut().traits = script.traits;
    (0..script.nodes.len()).for_each(|node| sim.add_node(&script::node_name(node)));
    for pod in &script.pods {
        for volume in pod.volume_names() {
            sim.add_volume(&volume, Kind::default());
            pod.from.inspect(|node| _ = sim.inherit(&volume, &script::node_name(*node)));
        }
    }
}

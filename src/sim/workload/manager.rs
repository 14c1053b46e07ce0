//! A model of the controller manager, which turns a pod into attachments and decides when the pod may start.
//!
//! It runs one operation at a time for each volume. That polls the attachment, gives up at the first error that it sees
//! there, and then backs off without looking.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::script::{Pod, Script, node_name};
use crate::{
    model::{Operation, Text},
    sim::Sim,
};

const FIRST_POLL: Duration = Duration::from_millis(500);
const POLL_GROWTH: f64 = 1.05;
const PATIENCE: Duration = Duration::from_secs(120);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(122);

/// Returns how long the pod has waited for its volumes.
pub async fn run_pod(sim: &Sim, script: &Script, pod: &Pod) -> Duration {
    sleep(pod.at).await;
    let start = Instant::now();
    let move_volume = async |volume: String| {
        if let Some(node) = pod.from {
            let name = sim.attachment(&volume, &node_name(node)).meta.name;
            sim.delete(&name);
            if script.attaches_after_failed_detach {
                poll(sim, &name, Operation::Detach).await;
            } else {
                persist(sim, &name, Operation::Detach).await;
            }
        }
        if let Some(node) = pod.to {
            let name = sim.create(sim.attachment(&volume, &node_name(node)));
            persist(sim, &name, Operation::Attach).await;
        }
    };
    join_all(pod.volume_names().map(move_volume)).await;
    start.elapsed()
}

async fn persist(sim: &Sim, name: &Text, operation: Operation) {
    let mut backoff = FIRST_BACKOFF;
    while !poll(sim, name, operation).await {
        sleep(backoff).await;
        backoff = (2 * backoff).min(MAX_BACKOFF);
    }
}

/// Whether it has seen the operation succeed.
async fn poll(sim: &Sim, name: &Text, operation: Operation) -> bool {
    let (start, mut pause) = (Instant::now(), FIRST_POLL);
    while start.elapsed() < PATIENCE {
        sleep(pause).await;
        if if operation == Operation::Attach { sim.is_attached(name) } else { sim.is_gone(name) } {
            return true;
        }
        if sim.error(name).is_some() {
            return false;
        }
        pause = pause.mul_f64(POLL_GROWTH);
    }
    false
}

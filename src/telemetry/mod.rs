//! What an operator sees of the process: logs, metrics and health checks.

mod health;
mod logs;
mod metrics;
mod queue_metrics;
mod server;
mod status;

use prometheus::{Registry, core::Collector};

pub use health::Health;
pub use logs::{LogFormat, LogSettings, init};
pub use metrics::Metrics;
pub use queue_metrics::{QueueMetrics, Work};
pub use server::{HttpSettings, Server};
pub use status::Status;

/// Locks state that each holder leaves whole, so that a panic elsewhere is no reason to refuse it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    collector
        .and_then(|collector| registry.register(Box::new(collector.clone())).map(|()| collector))
        .expect("metric names are constants, valid and distinct")
}

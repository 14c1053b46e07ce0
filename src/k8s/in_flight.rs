use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Each request in flight has a connection of its own, so this also bounds their memory.
const LIMIT: usize = 32;

/// Bounds the requests in flight, other than lists and watches. Clones share the count.
#[derive(Clone)]
pub struct InFlight(Arc<Semaphore>);

impl Default for InFlight {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(LIMIT)))
    }
}

impl InFlight {
    /// Whether so many wait for the API server that it, and not we, sets the pace.
    pub fn is_crowded(&self) -> bool {
        self.0.available_permits() <= LIMIT / 2
    }

    /// The semaphore is never closed, so there always is a permit.
    pub(super) async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        self.0.acquire().await.ok()
    }
}

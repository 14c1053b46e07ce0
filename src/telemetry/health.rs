//! The facts behind the health routes.

use std::sync::{Arc, Mutex};

use super::lock;

type Check = Box<dyn Fn() -> Result<(), String> + Send>;

/// Set by the rest of the process and read by the HTTP server. Clones share their state.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    driver_connected: bool,
    /// What is wrong with the watches, if anything is.
    watches: Option<String>,
    election: Option<Check>,
}

impl Health {
    pub fn set_driver_connected(&self, connected: bool) {
        lock(&self.0).driver_connected = connected;
    }

    pub fn set_watches(&self, health: Result<(), String>) {
        lock(&self.0).watches = health.err();
    }

    /// Replaces the check behind `/healthz/leader-election`, which passes until there is one.
    pub fn set_election_check(&self, check: impl Fn() -> Result<(), String> + Send + 'static) {
        lock(&self.0).election = Some(Box::new(check));
    }

    pub(super) fn readiness(&self) -> Result<(), String> {
        match &*lock(&self.0) {
            State { driver_connected: false, .. } => Err("the CSI driver is not connected".to_owned()),
            State { watches, .. } => watches.clone().map_or(Ok(()), Err),
        }
    }

    pub(super) fn election(&self) -> Result<(), String> {
        lock(&self.0).election.as_ref().map_or(Ok(()), |check| check())
    }
}

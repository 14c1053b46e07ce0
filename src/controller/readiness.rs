//! What a term must know before it acts.
//!
//! A standby's watches may have stalled, so each term has them [checked](super::catch_up). Attaches go ahead at once.
//! Unpublishes, notes and the release of a volume rest on what is *not* in the cache, so they wait for that check.

use crate::{election::Term, k8s::Resource};

#[derive(Default)]
pub struct Readiness {
    /// `None` on a standby.
    term: Option<Term>,
    /// Whether there is a driver, and no stop was asked for.
    is_connected: bool,
    /// By [`Resource`]: whether the cache has all that was written before the term.
    is_checked: [bool; 3],
    is_failing: [bool; 3],
}

impl Readiness {
    /// Returns whether a term begins with this connection.
    pub fn connect(&mut self, term: &Term) -> bool {
        self.is_connected = true;
        self.term.replace(term.clone()).is_none()
    }

    pub fn disconnect(&mut self) {
        self.is_connected = false;
    }

    pub fn end_term(&mut self) {
        *self = Self { is_failing: self.is_failing, ..Self::default() };
    }

    pub fn set_checked(&mut self, resource: Resource) {
        self.is_checked[resource as usize] = self.term.is_some();
    }

    pub fn set_failing(&mut self, resource: Resource, is_failing: bool) {
        self.is_failing[resource as usize] = is_failing;
    }

    /// It goes by the clock, since the process may have been paused and its timers not yet have fired.
    pub fn leads(&self) -> bool {
        self.term.as_ref().is_some_and(Term::holds)
    }

    pub fn may_call(&self) -> bool {
        self.is_connected && self.leads()
    }

    /// Whether the cache has all that earlier leaders wrote to attachments.
    pub fn has_caught_up(&self) -> bool {
        self.is_checked[Resource::Attachments as usize] && self.leads()
    }

    pub fn is_failing(&self, resource: Resource) -> bool {
        self.is_failing[resource as usize]
    }

    /// Whether the cache of `resource` may stand in for a read.
    pub fn trusts(&self, resource: Resource) -> bool {
        self.is_checked[resource as usize] && !self.is_failing(resource)
    }
}

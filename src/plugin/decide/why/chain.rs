//! The links between a pod's volume and its disk, and what is said of each.

use std::fmt::Display;

use crate::{
    model::Text,
    plugin::facts::{Decided, Stop},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Sound,
    Hidden,
    /// Worth a look, but no proof of a fault.
    Noted,
    /// The first link that is broken.
    Broken,
    /// Broken as well, perhaps only because of the first.
    AlsoBroken,
}

#[derive(Debug)]
pub struct Link {
    pub health: Health,
    pub text: String,
}

#[derive(Debug)]
pub struct Chain {
    /// The volume's name in the pod.
    pub volume: Text,
    pub links: Vec<Link>,
    /// The safe next step, for the first broken link.
    pub next: Option<String>,
    pub(super) attached: bool,
}

impl Chain {
    pub(super) fn sound(&mut self, text: String) {
        self.links.push(Link { health: Health::Sound, text });
    }

    pub(super) fn note(&mut self, text: String) {
        self.links.push(Link { health: Health::Noted, text });
    }

    pub(super) fn broken(&mut self, text: String, next: impl Into<String>) {
        let health = if self.next.is_none() { Health::Broken } else { Health::AlsoBroken };
        self.next.get_or_insert(next.into());
        self.links.push(Link { health, text });
    }

    /// What was looked up about `subject`. If RBAC hides that, the chain says so and the caller goes on without it.
    pub(super) fn see<T>(&mut self, subject: impl Display, looked_up: Decided<T>) -> Decided<Option<T>> {
        let Err(Stop::Hidden(query)) = looked_up else { return looked_up.map(Some) };
        let text = format!("{subject}: hidden by RBAC (forbidden to {query})");
        self.links.push(Link { health: Health::Hidden, text });
        Ok(None)
    }
}

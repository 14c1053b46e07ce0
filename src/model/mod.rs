//! The slim objects that we keep, and their names and keys.

mod attachment;
mod call;
mod driver;
#[cfg(test)]
pub mod fixtures;
pub mod in_tree;
pub mod names;
mod record;
mod volume;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use attachment::{Attachment, Change, Failure, Operation, Source};
pub use call::{AccessMode, AccessType, CallError, Capability, Code, Publish, Unpublish};
pub use driver::{Abilities, Driver};
pub use record::{Record, UnreadableRecord};
pub use volume::{AccessModes, Profile, SecretRef, Spec, Volume, VolumeChange};

/// Immutable text that objects, indexes and requests share without copying.
pub type Text = Arc<str>;

/// The time of day, which a simulation can replace. It only fills timestamps; durations come from tokio's clock.
pub type Clock = std::rc::Rc<dyn Fn() -> jiff::Timestamp>;

/// The values of a Secret, as a driver receives them.
pub type Secrets = Sensitive<BTreeMap<String, String>>;

/// What the driver's controller tells its node plugin about an attached volume.
pub type PublishContext = Sensitive<BTreeMap<String, String>>;

/// A value that may hold credentials, and so is never printed.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Sensitive<T>(pub T);

impl<T> fmt::Debug for Sensitive<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Meta {
    pub name: Text,
    pub uid: Text,
    /// The `resourceVersion`, which grows with every write to objects of one kind.
    pub version: u64,
    pub deleting: bool,
    pub finalizers: Arc<[Text]>,
}

impl Meta {
    pub fn is_held_by(&self, driver: &Driver) -> bool {
        self.finalizers.contains(&driver.finalizer)
    }
}

/// A CSINode, as one driver sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub meta: Meta,
    /// Never empty: to a driver, an empty ID means every node.
    pub id: Option<Text>,
}

pub trait Object {
    fn meta(&self) -> &Meta;
}

impl Object for Attachment {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Object for Volume {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Object for Node {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// What listing and then watching one kind of object reveals.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event<T> {
    /// A list is about to be asked for. If it fails halfway, this comes again.
    ListBegun,
    Listed(T),
    /// Whatever was not listed did not exist at `version`. A list that is not consistent may be arbitrarily old.
    ListEnded {
        version: u64,
        consistent: bool,
    },
    Changed(T),
    Deleted(T),
}

impl<T> Event<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Event<U> {
        match self {
            Self::ListBegun => Event::ListBegun,
            Self::Listed(object) => Event::Listed(convert(object)),
            Self::ListEnded { version, consistent } => Event::ListEnded { version, consistent },
            Self::Changed(object) => Event::Changed(convert(object)),
            Self::Deleted(object) => Event::Deleted(convert(object)),
        }
    }
}

//! What has been read of the cluster so far.
//!
//! A decision is a pure function of a [`Snapshot`]. When it asks for something that is not there yet, it stops with
//! [`Stop::Unread`]; the caller reads just that and runs it again. So each command reads only what it needs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    fmt,
};

use super::objects::*;
use crate::model::Text;

pub type Table<T> = BTreeMap<Text, T>;
pub type Decided<T> = Result<T, Stop>;

/// Why a decision has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Unread(Query),
    /// RBAC forbids the query.
    Forbidden(Query),
    /// A guard says no.
    Refused(String),
    /// The request makes no sense for what is there.
    Impossible(String),
}

impl Stop {
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Forbidden(_))
    }
}

/// For evidence that a decision can do without: `None` if RBAC hides it.
pub fn visible<T>(looked_up: Decided<T>) -> Decided<Option<T>> {
    match looked_up {
        Err(Stop::Forbidden(_)) => Ok(None),
        looked_up => looked_up.map(Some),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    All,
    /// The object with this key.
    One(Text),
    /// The objects of this name, in any namespace.
    Named(Text),
    InNamespace(Text),
    /// The Events about the object with this key.
    About(Text),
    OnNode {
        node: Text,
        namespace: Option<Text>,
    },
}

impl Scope {
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::OnNode { namespace, .. } => namespace.as_deref(),
            Self::InNamespace(namespace) => Some(namespace),
            Self::About(key) => Some(split(key).0),
            Self::All | Self::One(_) | Self::Named(_) => None,
        }
    }
}

/// Says what an RBAC rule would have to allow.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.scope, self.scope.namespace()) {
            (Scope::One(key), _) => write!(f, "get {} {key}", self.kind.plural()),
            (_, Some(namespace)) => write!(f, "list {} in {namespace}", self.kind.plural()),
            _ => write!(f, "list {}", self.kind.plural()),
        }
    }
}

pub trait SnapshotItem: Sized + 'static {
    const KIND: Kind;

    fn table(snapshot: &Snapshot) -> &Table<Self>;
    fn table_mut(snapshot: &mut Snapshot) -> &mut Table<Self>;
}

macro_rules! snapshot {
    ($($kind:ident $plural:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Kind { $($kind,)* }

        impl Kind {
            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => stringify!($plural),)* }
            }
        }

        #[derive(Default)]
        pub struct Snapshot {
            $($plural: Table<$kind>,)*
            answers: HashMap<Query, Answer>,
        }

        $(impl SnapshotItem for $kind {
            const KIND: Kind = Kind::$kind;

            fn table(snapshot: &Snapshot) -> &Table<Self> {
                &snapshot.$plural
            }

            fn table_mut(snapshot: &mut Snapshot) -> &mut Table<Self> {
                &mut snapshot.$plural
            }
        })*
    };
}

snapshot! {
    Attachment volumeattachments,
    Claim persistentvolumeclaims,
    CsiDriver csidrivers,
    CsiNode csinodes,
    Deployment deployments,
    Event events,
    Lease leases,
    Node nodes,
    Pod pods,
    Secret secrets,
    StatefulSet statefulsets,
    Volume persistentvolumes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Read,
    Forbidden,
}

impl Snapshot {
    pub fn note(&mut self, query: Query, answer: Answer) {
        self.answers.insert(query, answer);
    }

    pub fn get<T: SnapshotItem>(&self, key: &str) -> Decided<Option<&T>> {
        let found = T::table(self).get(key);
        if found.is_none() {
            self.require::<T>(Scope::One(key.into()))?;
        }
        Ok(found)
    }

    pub fn exists<T: SnapshotItem>(&self, key: &str) -> Decided<bool> {
        Ok(self.get::<T>(key)?.is_some())
    }

    pub fn all<T: SnapshotItem>(&self) -> Decided<&Table<T>> {
        self.require::<T>(Scope::All).map(|()| T::table(self))
    }

    pub fn pods_on(&self, node: &Text, namespace: Option<&str>) -> Decided<Vec<&Pod>> {
        self.require::<Pod>(Scope::OnNode { node: node.clone(), namespace: namespace.map(Text::from) })?;
        let is_within = |pod: &Pod| namespace.is_none_or(|namespace| split(&pod.key).0 == namespace);
        Ok(self.pods.values().filter(|pod| pod.node.as_ref() == Some(node) && is_within(pod)).collect())
    }

    pub fn pods_in(&self, namespace: &str) -> Decided<Vec<&Pod>> {
        self.require::<Pod>(Scope::InNamespace(namespace.into()))?;
        Ok(self.pods.values().filter(|pod| split(&pod.key).0 == namespace).collect())
    }

    /// The latest first. Names recur, so the UID tells an object's own.
    pub fn events(&self, key: &str, uid: &str) -> Decided<Vec<&Event>> {
        self.require::<Event>(Scope::About(key.into()))?;
        let mut events: Vec<_> = self.events.values().filter(|event| *event.about == *uid).collect();
        events.sort_by_key(|event| Reverse((event.time, event.version)));
        Ok(events)
    }

    pub fn leases_named(&self, name: &str) -> Decided<Vec<(&Text, &Lease)>> {
        self.require::<Lease>(Scope::Named(name.into()))?;
        Ok(self.leases.iter().filter(|(key, _)| split(key).1 == name).collect())
    }

    pub fn driver(&self, name: &str) -> Decided<CsiDriver> {
        Ok(self.get(name)?.copied().unwrap_or_default())
    }

    fn require<T: SnapshotItem>(&self, scope: Scope) -> Decided<()> {
        if self.answers.get(&Query { kind: T::KIND, scope: Scope::All }) == Some(&Answer::Read) {
            return Ok(());
        }
        let query = Query { kind: T::KIND, scope };
        match self.answers.get(&query) {
            Some(Answer::Read) => Ok(()),
            Some(Answer::Forbidden) => Err(Stop::Forbidden(query)),
            None => Err(Stop::Unread(query)),
        }
    }
}

/// The namespace, which may be empty, and the name in a key.
pub fn split(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

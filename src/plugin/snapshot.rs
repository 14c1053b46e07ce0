//! What has been read of the cluster so far.
//!
//! A decision is a pure function of a [`Snapshot`]. When it asks for something that is not there yet, it stops with
//! [`Stop::Unread`]; the caller reads just that and runs it again. So each command reads only what it needs.

use std::{
    cell::OnceCell,
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    fmt,
};

use super::{
    links::{Link, Linked},
    objects::*,
};
use crate::model::Text;

/// After so many reads of one kind, a list of their namespace is cheaper than more of them, and after twice as many a
/// list of the cluster. That also bounds how often a decision is run again.
const MAX_NARROW_READS: usize = 10;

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
            // That is where the Events about objects without a namespace are.
            Self::About(key) => Some(key.split_once('/').map_or("default", |(namespace, _)| namespace)),
            Self::One(key) => Some(split(key).0).filter(|namespace| !namespace.is_empty()),
            Self::All | Self::Named(_) => None,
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

pub trait SnapshotItem: Linked + Sized + 'static {
    const KIND: Kind;

    fn table(snapshot: &Snapshot) -> &Table<Self>;
    fn table_mut(snapshot: &mut Snapshot) -> &mut Table<Self>;
    fn index(snapshot: &Snapshot) -> &OnceCell<Index>;
}

/// The keys of the objects that have each link.
pub type Index = HashMap<Link, Vec<Text>>;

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
            $($plural: (Table<$kind>, OnceCell<Index>),)*
            answers: HashMap<Query, Answer>,
            reads: HashMap<Kind, usize>,
        }

        $(impl SnapshotItem for $kind {
            const KIND: Kind = Kind::$kind;

            fn table(snapshot: &Snapshot) -> &Table<Self> {
                &snapshot.$plural.0
            }

            fn table_mut(snapshot: &mut Snapshot) -> &mut Table<Self> {
                snapshot.$plural.1.take();
                &mut snapshot.$plural.0
            }

            fn index(snapshot: &Snapshot) -> &OnceCell<Index> {
                &snapshot.$plural.1
            }
        })*
    };
}

snapshot! {
    Attachment volumeattachments,
    Claim persistentvolumeclaims,
    CsiDriver csidrivers,
    CsiNode csinodes,
    DaemonSet daemonsets,
    Deployment deployments,
    Event events,
    Lease leases,
    Node nodes,
    Pod pods,
    Secret secrets,
    StatefulSet statefulsets,
    StorageClass storageclasses,
    Volume persistentvolumes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Read,
    Forbidden,
}

impl Snapshot {
    pub fn note(&mut self, query: Query, answer: Answer) {
        *self.reads.entry(query.kind).or_default() += 1;
        self.answers.insert(query, answer);
    }

    /// So that the next decision reads them again.
    pub fn forget<T: SnapshotItem>(&mut self) {
        T::table_mut(self).clear();
        self.answers.retain(|query, _| query.kind != T::KIND);
        self.reads.remove(&T::KIND);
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

    /// Of all objects of a kind, those that have `link`, with their keys.
    pub fn linked<T: SnapshotItem>(&self, link: Link) -> Decided<impl Iterator<Item = (&Text, &T)>> {
        self.linked_within(Scope::All, link)
    }

    pub fn pods_on(&self, node: &Text, namespace: Option<&str>) -> Decided<Vec<&Pod>> {
        let scope = Scope::OnNode { node: node.clone(), namespace: namespace.map(Text::from) };
        let pods = self.linked_within::<Pod>(scope, Link::Node(node.clone()))?.map(|(_, pod)| pod);
        Ok(pods.filter(|pod| namespace.is_none_or(|namespace| split(&pod.key).0 == namespace)).collect())
    }

    pub fn pods_in(&self, namespace: &str) -> Decided<Vec<&Pod>> {
        self.require::<Pod>(Scope::InNamespace(namespace.into()))?;
        Ok(Pod::table(self).values().filter(|pod| split(&pod.key).0 == namespace).collect())
    }

    /// The pods that name the claim, finished ones included.
    pub fn claim_users<'a>(&'a self, claim: &str) -> Decided<impl Iterator<Item = &'a Pod> + use<'a>> {
        let pods = self.linked_within(Scope::InNamespace(split(claim).0.into()), Link::Claim(claim.into()))?;
        Ok(pods.map(|(_, pod)| pod))
    }

    /// The latest first. Names recur, so the UID tells an object's own.
    pub fn events(&self, key: &str, uid: &str) -> Decided<Vec<&Event>> {
        let events = self.linked_within::<Event>(Scope::About(key.into()), Link::Uid(uid.into()))?;
        let mut events: Vec<_> = events.map(|(_, event)| event).collect();
        events.sort_by_key(|event| Reverse((event.time, event.version)));
        Ok(events)
    }

    pub fn leases_named(&self, name: &str) -> Decided<Vec<(&Text, &Lease)>> {
        Ok(self.linked_within(Scope::Named(name.into()), Link::Name(name.into()))?.collect())
    }

    pub fn driver(&self, name: &str) -> Decided<CsiDriver> {
        Ok(self.get(name)?.copied().unwrap_or_default())
    }

    fn linked_within<T: SnapshotItem>(&self, scope: Scope, link: Link) -> Decided<impl Iterator<Item = (&Text, &T)>> {
        self.require::<T>(scope)?;
        let table = T::table(self);
        let keys = T::index(self).get_or_init(|| index(table)).get(&link);
        Ok(keys.into_iter().flatten().filter_map(|key| table.get_key_value(key)))
    }

    fn require<T: SnapshotItem>(&self, scope: Scope) -> Decided<()> {
        let query = |scope| Query { kind: T::KIND, scope };
        let namespace = scope.namespace().map(|namespace| query(Scope::InNamespace(namespace.into())));
        let (cluster, exact) = (query(Scope::All), query(scope));
        let is_read = |query: &Query| self.answers.get(query) == Some(&Answer::Read);
        if is_read(&cluster) || namespace.as_ref().is_some_and(is_read) || is_read(&exact) {
            return Ok(());
        }
        if self.answers.contains_key(&exact) {
            return Err(Stop::Forbidden(exact));
        }
        let wider = match self.reads.get(&T::KIND).map_or(0, |reads| reads / MAX_NARROW_READS) {
            // A list of Secrets would alarm whoever reads the audit log.
            _ if T::KIND == Kind::Secret => [None, None],
            0 => [None, None],
            1 => [namespace.or(Some(cluster)), None],
            _ => [Some(cluster), namespace],
        };
        let untried = wider.into_iter().flatten().find(|query| !self.answers.contains_key(query));
        Err(Stop::Unread(untried.unwrap_or(exact)))
    }
}

fn index<T: Linked>(table: &Table<T>) -> Index {
    let mut index = Index::new();
    for (key, object) in table {
        for link in object.links(key) {
            let keys = index.entry(link).or_default();
            if keys.last() != Some(key) {
                keys.push(key.clone());
            }
        }
    }
    index
}

/// The namespace, which may be empty, and the name in a key.
pub fn split(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

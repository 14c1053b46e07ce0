//! What has been read of the cluster so far.
//!
//! A decision is a pure function of [`Facts`]. When it asks for something that is not there yet, it stops with
//! [`Stop::Unread`]; the caller reads just that and runs it again. So each command reads only what it needs.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use super::objects::{Attachment, Claim, CsiDriver, CsiNode, Lease, Node, Pod, Secret, Volume};
use crate::model::Text;

pub type Table<T> = BTreeMap<Text, T>;
pub type Decided<T> = Result<T, Stop>;

/// Why a decision has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Unread(Query),
    /// RBAC forbids the query.
    Hidden(Query),
    /// A guard says no.
    Refused(String),
    /// The request makes no sense for what is there.
    Impossible(String),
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
    OnNode {
        node: Text,
        namespace: Option<Text>,
    },
}

impl Scope {
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::OnNode { namespace, .. } => namespace.as_deref(),
            Self::All | Self::One(_) | Self::Named(_) => None,
        }
    }
}

/// Says what an RBAC rule would have to allow.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.scope {
            Scope::One(key) => write!(f, "get {} {key}", self.kind.plural()),
            Scope::OnNode { namespace: Some(namespace), .. } => write!(f, "list {} in {namespace}", self.kind.plural()),
            _ => write!(f, "list {}", self.kind.plural()),
        }
    }
}

pub trait Fact: Sized + 'static {
    const KIND: Kind;

    fn table(facts: &Facts) -> &Table<Self>;
    fn table_mut(facts: &mut Facts) -> &mut Table<Self>;
}

macro_rules! facts {
    ($($kind:ident $plural:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Kind { $($kind,)* }

        impl Kind {
            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => stringify!($plural),)* }
            }
        }

        #[derive(Default)]
        pub struct Facts {
            $($plural: Table<$kind>,)*
            answers: HashMap<Query, Answer>,
        }

        $(impl Fact for $kind {
            const KIND: Kind = Kind::$kind;

            fn table(facts: &Facts) -> &Table<Self> {
                &facts.$plural
            }

            fn table_mut(facts: &mut Facts) -> &mut Table<Self> {
                &mut facts.$plural
            }
        })*
    };
}

facts! {
    Attachment volumeattachments,
    Claim persistentvolumeclaims,
    CsiDriver csidrivers,
    CsiNode csinodes,
    Lease leases,
    Node nodes,
    Pod pods,
    Secret secrets,
    Volume persistentvolumes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Read,
    Forbidden,
}

impl Facts {
    pub fn note(&mut self, query: Query, answer: Answer) {
        self.answers.insert(query, answer);
    }

    pub fn get<T: Fact>(&self, key: &str) -> Decided<Option<&T>> {
        let found = T::table(self).get(key);
        if found.is_none() {
            self.require::<T>(Scope::One(key.into()))?;
        }
        Ok(found)
    }

    pub fn all<T: Fact>(&self) -> Decided<&Table<T>> {
        self.require::<T>(Scope::All).map(|()| T::table(self))
    }

    pub fn pods_on(&self, node: &Text, namespace: Option<&str>) -> Decided<Vec<&Pod>> {
        self.require::<Pod>(Scope::OnNode { node: node.clone(), namespace: namespace.map(Text::from) })?;
        let is_within = |pod: &Pod| namespace.is_none_or(|namespace| split(&pod.key).0 == namespace);
        Ok(self.pods.values().filter(|pod| pod.node.as_ref() == Some(node) && is_within(pod)).collect())
    }

    pub fn leases_named(&self, name: &str) -> Decided<Vec<(&Text, &Lease)>> {
        self.require::<Lease>(Scope::Named(name.into()))?;
        Ok(self.leases.iter().filter(|(key, _)| split(key).1 == name).collect())
    }

    pub fn driver(&self, name: &str) -> Decided<CsiDriver> {
        Ok(self.get(name)?.copied().unwrap_or_default())
    }

    fn require<T: Fact>(&self, scope: Scope) -> Decided<()> {
        if self.answers.get(&Query { kind: T::KIND, scope: Scope::All }) == Some(&Answer::Read) {
            return Ok(());
        }
        let query = Query { kind: T::KIND, scope };
        match self.answers.get(&query) {
            Some(Answer::Read) => Ok(()),
            Some(Answer::Forbidden) => Err(Stop::Hidden(query)),
            None => Err(Stop::Unread(query)),
        }
    }
}

/// The namespace, which may be empty, and the name in a key.
pub fn split(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

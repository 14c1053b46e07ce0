//! Collects the findings along one chain, and makes its last fault the cause.

use std::{collections::BTreeMap, mem, rc::Rc};

use super::finding::{Finding, Reason, Severity};
use crate::plugin::{
    decide::{
        age,
        errors::{self, Spreads},
        resolve,
    },
    objects::{Attachment, Disk},
    snapshot::{Decided, Snapshot, SnapshotItem, Stop, visible},
};

/// `Ok` means that nothing here is in the way, so the caller goes on to the next step.
pub type Followed<T = ()> = Result<T, End>;

pub enum End {
    /// The chain has reached its last link.
    Root,
    Stopped(Stop),
}

impl From<Stop> for End {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

pub enum Seen<'a, T> {
    Found(&'a T),
    Missing,
    Hidden,
}

impl<'a, T> Seen<'a, T> {
    pub fn found(&self) -> Option<&'a T> {
        match self {
            Self::Found(object) => Some(object),
            Self::Missing | Self::Hidden => None,
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Missing)
    }
}

pub struct Trail<'a> {
    pub snapshot: &'a Snapshot,
    pub now: i64,
    findings: Vec<Finding>,
    own_names: Vec<&'a str>,
    /// These two outlast a chain, since many pods ask for the same.
    attachments: BTreeMap<Disk, Rc<[&'a Attachment]>>,
    spreads: Option<Spreads<'a>>,
}

impl<'a> Trail<'a> {
    pub fn new(snapshot: &'a Snapshot, now: i64) -> Self {
        Self { snapshot, now, findings: Vec::new(), own_names: Vec::new(), attachments: BTreeMap::new(), spreads: None }
    }

    /// Follows one chain from its start.
    pub fn follow(&mut self, chain: impl FnOnce(&mut Self) -> Followed) -> Decided<Vec<Finding>> {
        self.run(chain)?;
        let (mut findings, names) = (mem::take(&mut self.findings), mem::take(&mut self.own_names));
        let last = findings.iter().rposition(Finding::is_conclusion);
        // What waits for work that is under way is no fault either.
        let ceiling = last.map_or(Severity::Note, |last| findings[last].severity);
        for (index, finding) in findings.iter_mut().enumerate() {
            if Some(index) != last {
                (finding.severity, finding.next) = (finding.severity.min(ceiling), None);
                continue;
            }
            finding.pattern = errors::pattern(&finding.message, &names);
            if finding.severity == Severity::Problem {
                finding.severity = Severity::Cause;
            }
        }
        Ok(findings)
    }

    /// Looks at something that is not in the way. Its first fault becomes a note, and the chain goes on.
    pub fn aside(&mut self, check: impl FnOnce(&mut Self) -> Followed) -> Followed {
        let start = self.findings.len();
        self.run(check)?;
        if let Some(fault) = self.findings[start..].iter().position(Finding::is_conclusion) {
            self.findings.truncate(start + fault + 1);
            let fault = &mut self.findings[start + fault];
            (fault.severity, fault.next) = (Severity::Note, None);
        }
        Ok(())
    }

    fn run(&mut self, chain: impl FnOnce(&mut Self) -> Followed) -> Decided<()> {
        match chain(self) {
            Ok(()) | Err(End::Root) => Ok(()),
            Err(End::Stopped(stop)) => self.see(Err::<(), _>(stop)).map(drop),
        }
    }

    pub fn ok(&mut self, reason: Reason, message: String) {
        self.add(reason, Severity::Ok, message, None);
    }

    pub fn note(&mut self, reason: Reason, message: String) {
        self.add(reason, Severity::Note, message, None);
    }

    /// A fault behind which there may be another. `next` is the advice if there is none.
    pub fn link(&mut self, reason: Reason, message: String, next: impl Into<String>) {
        self.add(reason, Severity::Problem, message, Some(next.into()));
    }

    /// A fault behind which nothing can be seen.
    pub fn root<T>(&mut self, reason: Reason, message: String, next: impl Into<String>) -> Followed<T> {
        self.link(reason, message, next);
        Err(End::Root)
    }

    /// A step that is waited for, but has given no ground for blame.
    pub fn under_way(&mut self, reason: Reason, message: String) {
        self.add(reason, Severity::Note, message, Some("Ask again in a minute.".into()));
    }

    fn add(&mut self, reason: Reason, severity: Severity, message: String, next: Option<String>) {
        if next.is_some() || !self.findings.iter().any(|it| it.message == message) {
            self.findings.push(Finding { reason, severity, message, next, pattern: String::new() });
        }
    }

    /// Declares a name that is particular to this chain, so that causes which differ only in it are told once.
    pub fn own(&mut self, name: &'a str) {
        self.own_names.push(name);
    }

    /// Evidence that the chain can do without. If RBAC hides it, that is said.
    pub fn see<T>(&mut self, evidence: Decided<T>) -> Decided<Option<T>> {
        if let Err(Stop::Forbidden(query)) = &evidence {
            self.add(Reason::Forbidden, Severity::Unknown, format!("hidden by RBAC (forbidden to {query})"), None);
        }
        visible(evidence)
    }

    pub fn get<T: SnapshotItem>(&mut self, key: &str) -> Decided<Seen<'a, T>> {
        Ok(match self.see(self.snapshot.get(key))? {
            Some(Some(object)) => Seen::Found(object),
            Some(None) => Seen::Missing,
            None => Seen::Hidden,
        })
    }

    pub fn attachments_of(&mut self, disk: &Disk) -> Decided<Rc<[&'a Attachment]>> {
        if let Some(found) = self.attachments.get(disk) {
            return Ok(found.clone());
        }
        let found = self.see(resolve::attachments(self.snapshot, disk, |_| true))?.unwrap_or_default();
        Ok(self.attachments.entry(disk.clone()).or_insert(found.into()).clone())
    }

    pub fn spreads(&mut self) -> Decided<&Spreads<'a>> {
        if self.spreads.is_none() {
            self.spreads = visible(self.snapshot.all::<Attachment>())?.map(|all| Spreads::of(all.values()));
        }
        Ok(self.spreads.get_or_insert_default())
    }

    pub fn since(&self, time: i64) -> String {
        age(self.now.saturating_sub(time))
    }
}

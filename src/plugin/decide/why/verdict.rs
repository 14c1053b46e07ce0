//! The conclusions of all reports, each told once.

use std::{cmp::Reverse, collections::HashMap};

use super::{Finding, Report, SubjectKind};
use crate::model::Text;

pub struct Verdict<'a> {
    /// The first of those that are alike.
    pub finding: &'a Finding,
    /// The pods that have it.
    pub pods: Vec<&'a Text>,
    /// How many volumes have it without a pod.
    pub volumes: usize,
}

/// Causes before work that is under way, and then the most widespread first.
pub fn verdicts(reports: &[Report]) -> Vec<Verdict<'_>> {
    let (mut verdicts, mut places) = (Vec::new(), HashMap::new());
    for report in reports {
        for finding in report.all_findings().filter(|it| it.is_conclusion()) {
            let place = *places.entry((finding.reason, finding.severity, &finding.pattern)).or_insert_with(|| {
                verdicts.push(Verdict { finding, pods: Vec::new(), volumes: 0 });
                verdicts.len() - 1
            });
            let verdict = &mut verdicts[place];
            if report.kind != SubjectKind::Pod {
                verdict.volumes += usize::from(!report.findings.contains(finding));
            } else if verdict.pods.last() != Some(&&report.name) {
                verdict.pods.push(&report.name);
            }
        }
    }
    verdicts.sort_by_key(|it| Reverse((it.finding.severity, it.pods.len() + it.volumes)));
    verdicts
}

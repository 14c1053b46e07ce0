//! The conclusions of all reports, each told once.

use std::{cmp::Reverse, collections::HashMap};

use super::{Finding, Report, SubjectKind};

pub struct Verdict<'a> {
    /// The first of those that are alike.
    pub finding: &'a Finding,
    /// The index of its report.
    pub report: usize,
    /// How many pods, and how many volumes without a pod, have it.
    pub pods: usize,
    pub volumes: usize,
}

/// Causes before work that is under way, and then the most widespread first.
pub fn verdicts(reports: &[Report]) -> Vec<Verdict<'_>> {
    let (mut verdicts, mut places) = (Vec::new(), HashMap::new());
    for (index, report) in reports.iter().enumerate() {
        let mut counted = Vec::new();
        for finding in report.all_findings().filter(|it| it.is_conclusion()) {
            let place =
                *places.entry((finding.reason, finding.severity as u8, &finding.pattern)).or_insert_with(|| {
                    verdicts.push(Verdict { finding, report: index, pods: 0, volumes: 0 });
                    verdicts.len() - 1
                });
            if report.kind != SubjectKind::Pod {
                verdicts[place].volumes += usize::from(!report.findings.contains(finding));
            } else if !counted.contains(&place) {
                verdicts[place].pods += 1;
                counted.push(place);
            }
        }
    }
    verdicts.sort_by_key(|it| Reverse((it.finding.severity, it.pods + it.volumes)));
    verdicts
}

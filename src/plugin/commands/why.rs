//! `why`: prints the verdict, and then the chains that lead to it.

use anyhow::Result;

use super::output::{document, now};
use crate::plugin::{
    cli::Why,
    cluster::Cluster,
    decide::why::{
        Finding, Report, Severity, SubjectKind, VolumeReport, explain,
        verdict::{Verdict, verdicts},
    },
    terminal::{self, Colour, Palette, plain},
};

const MAX_VERDICTS: usize = 5;
/// Of the volumes and the pods that are no verdict's example, this many are shown if they have something to say.
const MAX_OTHERS: usize = 2;
/// How much of a message is repeated below the verdict that has told it.
const MAX_REPEATED_CHARS: usize = 70;

pub async fn why(cluster: &Cluster, Why { subject: (kind, name), output }: &Why) -> Result<()> {
    let reports = cluster.decide(|snapshot| explain(snapshot, *kind, cluster.namespace(), name, now())).await?;
    if let Some(format) = output {
        return terminal::write(&document(*format, &reports)?);
    }
    let all = verdicts(&reports);
    let (told, untold) = all.split_at(all.len().min(MAX_VERDICTS));
    let page = Page { reports: &reports, told, palette: Palette::detect() };
    let mut lines = page.verdict();
    lines.extend((!untold.is_empty()).then(|| format!("… and {} more, which -o yaml shows", untold.len())));
    lines.push(String::new());
    lines.extend(page.chains());
    terminal::write(&lines.into_iter().map(|line| line + "\n").collect::<String>())
}

struct Page<'a> {
    /// The subject's comes first.
    reports: &'a [Report],
    told: &'a [Verdict<'a>],
    palette: Palette,
}

impl Page<'_> {
    fn verdict(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Verdict { finding, pods, volumes } in self.told {
            let who = match (&pods[..], volumes) {
                ([first, _, ..], _) => format!("{} pods, such as {first}: ", pods.len()),
                (_, 2..) => format!("{volumes} volumes, such as this: "),
                ([only], 0) if self.reports.len() > 1 => format!("pod {only}: "),
                _ => String::new(),
            };
            let (colour, sign) =
                if finding.severity == Severity::Cause { (Colour::Red, "✗") } else { (Colour::Yellow, "·") };
            lines.push(self.palette.paint(colour, &plain(&format!("{sign} {who}{}", finding.message))));
            lines.extend(finding.next.as_ref().map(|next| format!("  Next: {}", plain(next))));
        }
        if lines.is_empty() {
            let hidden = self.reports.iter().flat_map(Report::all_findings).find(|it| it.severity == Severity::Unknown);
            lines.push(match hidden {
                Some(hidden) => self
                    .palette
                    .paint(Colour::Yellow, &plain(&format!("? no cause is found, but some is {}", hidden.message))),
                None => self.palette.paint(Colour::Green, "✓ no fault is found"),
            });
        }
        lines
    }

    fn chains(&self) -> Vec<String> {
        let Some((subject, pods)) = self.reports.split_first() else { return Vec::new() };
        let is_brief = subject.kind != SubjectKind::Pod && pods.len() + subject.volumes.len() > 1;
        let mut lines = self.report(subject, is_brief);
        let shown = self.choose(pods, |pod| pod.all_findings().collect(), is_brief);
        lines.extend(shown.iter().flat_map(|pod| self.report(pod, is_brief)));
        let sound = pods.iter().filter(|pod| !pod.all_findings().any(Finding::is_conclusion)).count();
        if shown.len() < pods.len() {
            lines.push(format!("Pods without a fault: {sound} of {}. With -o yaml, each pod is shown.", pods.len()));
        }
        lines
    }

    /// The examples of the verdicts, and a few that have something else to say.
    fn choose<'r, T>(&self, all: &'r [T], findings: impl Fn(&'r T) -> Vec<&'r Finding>, is_brief: bool) -> Vec<&'r T> {
        let mut others = 0;
        let is_shown = |item: &&'r T| {
            let findings = findings(item);
            if !is_brief || findings.iter().any(|it| self.is_told(it)) {
                return true;
            }
            let is_other =
                findings.iter().any(|it| it.severity > Severity::Ok) && !findings.iter().any(|it| it.is_conclusion());
            others += usize::from(is_other);
            is_other && others <= MAX_OTHERS
        };
        all.iter().filter(is_shown).collect()
    }

    fn is_told(&self, finding: &Finding) -> bool {
        self.told.iter().any(|verdict| std::ptr::eq(verdict.finding, finding))
    }

    fn report(&self, report: &Report, is_brief: bool) -> Vec<String> {
        let leaves = |findings: &[Finding]| -> Vec<_> {
            findings.iter().filter(|it| !is_brief || it.severity > Severity::Ok).map(|it| vec![self.leaf(it)]).collect()
        };
        let volume = |VolumeReport { name, node, findings }: &VolumeReport| {
            let node = node.as_ref().filter(|_| !matches!(report.kind, SubjectKind::Pod | SubjectKind::Node));
            let place = node.map(|node| format!(" on node {node}")).unwrap_or_default();
            tree(&format!("volume {name}{place}"), leaves(findings))
        };
        let volumes = self.choose(&report.volumes, |it| it.findings.iter().collect(), is_brief);
        let volumes: Vec<_> = volumes.into_iter().map(volume).collect();
        let children = match report.kind {
            SubjectKind::Pod => [volumes, leaves(&report.findings)],
            _ => [leaves(&report.findings), volumes],
        };
        tree(&report.summary, children.concat())
    }

    fn leaf(&self, finding: &Finding) -> String {
        let mut text = plain(&finding.message);
        if let Some((end, _)) = text.char_indices().nth(MAX_REPEATED_CHARS).filter(|_| self.is_told(finding)) {
            text.replace_range(end.., "…");
        }
        let (colour, sign) = match finding.severity {
            Severity::Ok => (Colour::Green, "✓"),
            Severity::Unknown => (Colour::Yellow, "?"),
            Severity::Note => (Colour::Yellow, "·"),
            Severity::Problem | Severity::Cause => (Colour::Red, "!"),
        };
        format!("{} {text}", self.palette.paint(colour, sign))
    }
}

fn tree(heading: &str, children: Vec<Vec<String>>) -> Vec<String> {
    let (mut lines, count) = (vec![plain(heading)], children.len());
    for (index, child) in children.into_iter().enumerate() {
        let (branch, stem) = if index + 1 < count { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        let prefixes = [branch].into_iter().chain(std::iter::repeat(stem));
        lines.extend(prefixes.zip(child).map(|(prefix, line)| format!("{prefix}{line}")));
    }
    lines
}

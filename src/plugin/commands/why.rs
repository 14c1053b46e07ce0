//! `why`: prints each report as a tree.

use anyhow::Result;

use super::output::{document, now};
use crate::plugin::{
    cli::Why,
    cluster::Cluster,
    decide::why::{Finding, Report, Severity, SubjectKind, VolumeReport, explain},
    terminal::{self, Colour, Palette, plain},
};

pub async fn why(cluster: &Cluster, Why { subject: (kind, name), output }: &Why) -> Result<()> {
    let reports = cluster.decide(|snapshot| explain(snapshot, *kind, cluster.namespace(), name, now())).await?;
    if let Some(format) = output {
        return terminal::write(&document(*format, &reports)?);
    }
    let palette = Palette::detect();
    let lines = reports.iter().enumerate().flat_map(|(index, report)| {
        let mut findings = report.volumes.iter().flat_map(|it| &it.findings).chain(&report.findings);
        // A subject may have hundreds of pods.
        if index > 0 && findings.all(|it| it.severity == Severity::Ok) {
            return vec![format!("{} {}", palette.paint(Colour::Green, "✓"), plain(&report.summary))];
        }
        tree(&report.summary, children(report, palette))
    });
    terminal::write(&lines.map(|line| line + "\n").collect::<String>())
}

/// Each child is its lines.
fn children(report: &Report, palette: Palette) -> Vec<Vec<String>> {
    let leaves = |findings: &[Finding]| findings.iter().map(|it| leaf(it, palette)).collect::<Vec<_>>();
    let volume = |VolumeReport { name, node, findings }: &VolumeReport| {
        let node = node.as_ref().filter(|_| !matches!(report.kind, SubjectKind::Pod | SubjectKind::Node));
        let place = node.map(|node| format!(" on node {node}")).unwrap_or_default();
        tree(&format!("volume {name}{place}"), leaves(findings))
    };
    let volumes: Vec<_> = report.volumes.iter().map(volume).collect();
    match report.kind {
        SubjectKind::Pod if volumes.is_empty() => [vec![vec!["no volumes".into()]], leaves(&report.findings)].concat(),
        SubjectKind::Pod => [volumes, leaves(&report.findings)].concat(),
        _ => [leaves(&report.findings), volumes].concat(),
    }
}

fn leaf(finding: &Finding, palette: Palette) -> Vec<String> {
    let text = plain(&finding.message);
    let line = match finding.severity {
        Severity::Ok => format!("{} {text}", palette.paint(Colour::Green, "✓")),
        Severity::Unknown => format!("{} {text}", palette.paint(Colour::Yellow, "?")),
        Severity::Note => format!("{} {text}", palette.paint(Colour::Yellow, "·")),
        Severity::Problem => format!("{} {text}", palette.paint(Colour::Yellow, "!")),
        Severity::Cause => palette.paint(Colour::Red, &format!("✗ {text}")),
    };
    let next = finding.next.as_ref().filter(|_| finding.severity == Severity::Cause);
    [line].into_iter().chain(next.map(|next| format!("  Next: {}", plain(next)))).collect()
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

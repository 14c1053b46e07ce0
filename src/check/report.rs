//! The findings, the verdict that follows from them, and their two forms.

use std::fmt::Display;

use serde::Serialize;
use serde_json::{Value, json};

use crate::model::printable::{escape_in_quotes, plain};

/// Of one finding, in the text.
const SHOWN_OBJECTS: usize = 5;

/// In the order in which findings are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Blocker,
    /// Something that could block the swap could not be checked.
    Failed,
    Warning,
    /// Something was not checked, and the verdict stands without it.
    Skipped,
    Note,
    Passed,
}

/// What the findings about many objects have in common.
#[derive(Debug, Serialize)]
pub struct Kind {
    /// Scripts match on it.
    pub reason: &'static str,
    pub severity: Severity,
    pub message: &'static str,
    pub next: Option<&'static str>,
}

#[derive(Serialize)]
struct Finding {
    #[serde(flatten)]
    kind: &'static Kind,
    objects: Vec<Object>,
}

#[derive(Serialize)]
struct Object {
    name: String,
    detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Safe,
    Blocked,
    Unknown,
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Safe => 0,
            Self::Unknown => 1,
            Self::Blocked => 3,
        }
    }

    /// How the first line of the text begins.
    fn headline(self) -> &'static str {
        match self {
            Self::Safe => "✓ Safe to swap",
            Self::Blocked => "✗ Do not swap yet",
            Self::Unknown => "? Could not check",
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub driver: Option<String>,
    /// By severity, and then as they were added.
    findings: Vec<Finding>,
}

impl Report {
    pub fn add(&mut self, kind: &'static Kind, name: impl Display, detail: impl Display) {
        let object = Object { name: name.to_string(), detail: detail.to_string() };
        if let Some(finding) = self.findings.iter_mut().find(|it| it.kind.reason == kind.reason) {
            return finding.objects.push(object);
        }
        let place = self.findings.partition_point(|it| it.kind.severity <= kind.severity);
        self.findings.insert(place, Finding { kind, objects: vec![object] });
    }

    pub fn has(&self, kind: &Kind) -> bool {
        self.findings.iter().any(|it| it.kind.reason == kind.reason)
    }

    /// A blocker is certain, whatever else could not be checked.
    pub fn verdict(&self) -> Verdict {
        match self.findings.first().map(|worst| worst.kind.severity) {
            Some(Severity::Blocker) => Verdict::Blocked,
            Some(Severity::Failed) | None => Verdict::Unknown,
            Some(_) => Verdict::Safe,
        }
    }

    pub fn text(&self) -> String {
        let mut lines = vec![self.first_line(), String::new()];
        for Finding { kind, objects } in &self.findings {
            lines.push(format!("{} {}", sign(kind.severity), kind.message));
            for Object { name, detail } in objects.iter().take(SHOWN_OBJECTS) {
                lines.push(if detail.is_empty() { format!("    {name}") } else { format!("    {name}: {detail}") });
            }
            if objects.len() > SHOWN_OBJECTS {
                lines.push(format!("    and {} more, which the JSON form lists", objects.len() - SHOWN_OBJECTS));
            }
            lines.extend(kind.next.map(|next| format!("  Next: {next}")));
        }
        lines.iter().map(|line| plain(line) + "\n").collect()
    }

    /// One line, with the verdict first.
    pub fn json(&self) -> String {
        let (verdict, driver, findings) = (json!(self.verdict()), json!(self.driver), json!(self.findings));
        escape_in_quotes(&format!(r#"{{"verdict":{verdict},"driver":{driver},"findings":{findings}}}"#)) + "\n"
    }

    fn first_line(&self) -> String {
        let count = |severity| self.findings.iter().filter(|it| it.kind.severity == severity).count();
        let (blockers, warnings) = (count(Severity::Blocker), count(Severity::Warning));
        let unchecked = count(Severity::Failed) + count(Severity::Skipped);
        let driver = self.driver.as_deref().unwrap_or("an unknown driver");
        let headline = self.verdict().headline();
        format!("{headline}: {driver} (blockers: {blockers}, warnings: {warnings}, not checked: {unchecked})")
    }
}

/// Whether a report, in either form, begins with `line`.
pub fn is_verdict(line: &str) -> bool {
    let headlines = [Verdict::Safe, Verdict::Blocked, Verdict::Unknown].map(Verdict::headline);
    line.starts_with(r#"{"verdict":"#) || headlines.iter().any(|headline| line.starts_with(headline))
}

/// Whether the report that begins with `line` is about `driver`.
pub fn is_verdict_on(line: &str, driver: &str) -> bool {
    match serde_json::from_str::<Value>(line) {
        Ok(report) => report["driver"] == driver,
        Err(_) => line.contains(&format!(": {driver} (")),
    }
}

fn sign(severity: Severity) -> char {
    match severity {
        Severity::Blocker => '✗',
        Severity::Failed | Severity::Skipped => '?',
        Severity::Warning => '!',
        Severity::Note => '·',
        Severity::Passed => '✓',
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn kind(reason: &'static str, severity: Severity) -> Kind {
        Kind { reason, severity, message: reason, next: None }
    }

    const WARNING: Kind = kind("warning", Severity::Warning);
    const FAILED: Kind = kind("failed", Severity::Failed);
    const BLOCKER: Kind = kind("blocker", Severity::Blocker);

    #[test]
    fn the_worst_finding_gives_the_verdict() {
        let mut report = Report::default();
        assert_eq!(report.verdict(), Verdict::Unknown);
        for (kind, code) in [(&WARNING, 0), (&FAILED, 1), (&BLOCKER, 3), (&WARNING, 3)] {
            report.add(kind, "object", "");
            assert_eq!(report.verdict().exit_code(), code);
        }
    }

    #[test]
    fn both_forms_are_recognised_by_their_first_line() {
        let mut report = Report { driver: Some("a.test".into()), ..Report::default() };
        report.add(&WARNING, "object", "");
        for form in [report.text(), report.json()] {
            let line = form.lines().next().unwrap();
            assert!(is_verdict(line) && is_verdict_on(line, "a.test") && !is_verdict_on(line, "test"), "{line}");
        }
    }

    #[test]
    fn the_text_groups_what_the_json_lists_and_neither_has_an_escape() {
        let mut report = Report::default();
        for index in 0..8 {
            report.add(&WARNING, format!("pv-{index}"), "\x1b[2J\u{9b}\n");
        }
        let (text, json) = (report.text(), report.json());
        assert!(text.contains("pv-4") && !text.contains("pv-5") && text.contains("and 3 more"), "{text}");
        assert!(!(text + &json).contains(['\x1b', '\u{9b}']));
        let parsed: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(parsed["findings"][0]["objects"][7], json!({"name": "pv-7", "detail": "\x1b[2J\u{9b}\n"}));
    }
}

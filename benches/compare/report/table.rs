//! The results as Markdown.

use std::collections::BTreeSet;

use super::figure::{Section, rounded};
use super::results::{Column, Results, Row};

/// A paragraph of the manual that is made from the results.
pub struct Paragraph {
    /// Does not depend on the results, so it finds the paragraph in the page.
    pub opening: String,
    rest: String,
}

impl Paragraph {
    pub fn text(&self) -> String {
        format!("{}{}", self.opening, self.rest)
    }
}

pub fn paragraphs(results: &Results) -> [Paragraph; 4] {
    let machines = Vec::from_iter(BTreeSet::from_iter(results.rows().map(|row| row.machine.as_str())));
    let method = Paragraph {
        opening: "Each figure is the median of its runs, with their range in brackets, measured on ".into(),
        rest: format!("{}.", machines.join(" and on ")),
    };
    [table(results, Section::Wait), table(results, Section::Memory), table(results, Section::Speed), method]
}

fn table(results: &Results, section: Section) -> Paragraph {
    let columns = section.columns();
    let names = Vec::from_iter(columns.iter().map(|column| column.name())).join(" | ");
    let lines: String = results.rows_of(section).map(|row| line(row, columns)).collect();
    Paragraph {
        opening: format!("| {} |", section.title()),
        rest: format!(" Runs | {names} |\n|---|--:|{}{lines}", "--:|".repeat(columns.len())),
    }
}

fn line(row: &Row, columns: &[Column]) -> String {
    let counts = columns.iter().map(|&column| row.samples(column).len());
    let runs = counts.filter(|&count| count > 0).min().unwrap_or_default();
    let cells = Vec::from_iter(columns.iter().map(|&column| cell(row, column))).join(" | ");
    format!("\n| {} | {runs} | {cells} |", row.figure.label())
}

/// The median, and the range if there is one.
fn cell(row: &Row, column: Column) -> String {
    let Some(median) = row.median(column) else { return "–".into() };
    let [least, most] =
        [f64::min, f64::max].map(|pick| rounded(row.samples(column).iter().copied().fold(median, pick)));
    let median = row.figure.show(median);
    if least == most { median } else { format!("{median} ({least}–{most})") }
}

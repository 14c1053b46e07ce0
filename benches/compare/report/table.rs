//! The results as Markdown tables.

use std::collections::BTreeSet;

use super::figure::{Target, rounded};
use super::results::{Column, Results, Row};

const HEAD: &str = "| Figure | Runs | Ours | Go | Ours ÷ Go | Target |\n|---|--:|--:|--:|--:|---|\n";

pub fn tables(results: &Results) -> String {
    let rows: Vec<_> = results.rows().collect();
    let table = |rows: &[&Row]| {
        let lines: String = rows.iter().map(|row| lines(row)).collect();
        format!("\n### {}\n\n{HEAD}{lines}", rows[0].figure.section())
    };
    let tables: String = rows.chunk_by(|a, b| a.figure.section() == b.figure.section()).map(table).collect();
    let machines = Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|row| row.machine.as_str())));
    format!("\nMedians, with the range in brackets, measured on {}.\n{tables}", machines.join(" and on "))
}

/// The floor gets a line of its own where a target rests on it.
fn lines(row: &Row) -> String {
    let [ours, peer, floor] = [Column::Ours, Column::Peer, Column::Floor].map(|column| cell(row, column));
    let counts = [Column::Ours, Column::Peer].map(|column| row.samples(column).len());
    let runs = counts.into_iter().filter(|&count| count > 0).min().unwrap_or_default();
    let ratio = row.ratio(Column::Peer).map(rounded).unwrap_or_default();
    let mut lines = format!("| {} | {runs} | {ours} | {peer} | {ratio} | {} |\n", row.figure.label(), verdict(row));
    if let (Some(ratio), "s") = (row.ratio(Column::Floor), row.figure.unit()) {
        let label = format!("The floor: the same writes by a bare client. Ours ÷ floor is {}", rounded(ratio));
        lines += &format!("| {label} | {} | {floor} | | | |\n", row.samples(Column::Floor).len());
    }
    lines
}

/// The median, and the range if there is one.
fn cell(row: &Row, column: Column) -> String {
    let Some(median) = row.median(column) else { return String::new() };
    let [least, most] =
        [f64::min, f64::max].map(|pick| rounded(row.samples(column).iter().copied().fold(median, pick)));
    let median = row.figure.show(median);
    if least == most { median } else { format!("{median} ({least}–{most})") }
}

fn verdict(row: &Row) -> String {
    let (words, limit, reached) = match row.figure.target() {
        None => return String::new(),
        Some(Target::Value(limit)) => (format!("{limit} {}", row.figure.unit()), limit, row.median(Column::Ours)),
        Some(Target::TimesPeer(limit)) => (format!("{limit:.2} × Go"), limit, row.ratio(Column::Peer)),
        Some(Target::TimesFloor(limit)) => (format!("{limit:.2} × the floor"), limit, row.ratio(Column::Floor)),
    };
    match reached {
        Some(reached) if reached <= limit => format!("{words}: met"),
        Some(_) => format!("{words}: **missed**"),
        None => words,
    }
}

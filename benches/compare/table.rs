//! The results, as a Markdown table.

use std::cell::RefCell;
use std::fmt;

use crate::Trial;

const COLUMNS: [&str; 2] = ["ours", "peer"];

/// Each figure's samples by column, in the order of first measurement.
#[derive(Default)]
pub struct Table(RefCell<Vec<(String, [Vec<f64>; 2])>>);

impl Table {
    pub fn add(&self, trial: &Trial, figure: &str, value: f64) {
        eprintln!("{:4} {:>9}  {figure}", COLUMNS[trial.column], rounded(value));
        let mut rows = self.0.borrow_mut();
        let row = rows.iter().position(|(name, _)| name == figure).unwrap_or_else(|| {
            rows.push((figure.to_owned(), Default::default()));
            rows.len() - 1
        });
        rows[row].1[trial.column].push(value);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "\n| Figure: median (range) | Runs | Ours | Peer | Ours ÷ peer |\n|---|--:|--:|--:|--:|")?;
        for (figure, [ours, peer]) in self.0.borrow().iter() {
            let ratio = median(ours).zip(median(peer)).map(|(ours, peer)| rounded(ours / peer)).unwrap_or_default();
            writeln!(out, "| {figure} | {} | {} | {} | {ratio} |", ours.len(), cell(ours), cell(peer))?;
        }
        Ok(())
    }
}

pub fn median(samples: &[f64]) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(sorted.get(sorted.len() / 2)?.midpoint(sorted[(sorted.len() - 1) / 2]))
}

fn cell(samples: &[f64]) -> String {
    let Some(median) = median(samples).map(rounded) else { return String::new() };
    let [least, most] = [f64::min, f64::max].map(|pick| rounded(samples.iter().copied().fold(samples[0], pick)));
    if least == most { median } else { format!("{median} ({least}–{most})") }
}

/// Three significant digits.
fn rounded(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

//! All samples of a run, and the file that holds them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::figure::{Figure, Section};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Column {
    Ours,
    Peer,
    /// The peer with its rate limit lifted, where `Peer` has default flags.
    PeerUnlimited,
}

impl Column {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "Ours",
            Self::Peer => "Go",
            Self::PeerUnlimited => "Go, limit lifted",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub figure: Figure,
    pub machine: String,
    samples: BTreeMap<Column, Vec<f64>>,
}

impl Row {
    pub fn samples(&self, column: Column) -> &[f64] {
        self.samples.get(&column).map_or(&[], Vec::as_slice)
    }

    pub fn median(&self, column: Column) -> Option<f64> {
        median(self.samples(column))
    }
}

#[derive(Default)]
pub struct Results(BTreeMap<Figure, Row>);

impl Results {
    pub fn add(&mut self, machine: &str, figure: Figure, column: Column, value: f64) {
        let row = self.0.entry(figure).or_insert(Row { figure, machine: machine.into(), samples: BTreeMap::new() });
        row.samples.entry(column).or_default().push((value * 1e4).round() / 1e4);
    }

    /// A row is replaced whole, so that its columns always come from one run.
    pub fn update(&mut self, newer: Self) {
        self.0.extend(newer.0);
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.0.values()
    }

    pub fn rows_of(&self, section: Section) -> impl Iterator<Item = &Row> {
        self.rows().filter(move |row| row.figure.section() == section)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let parse = || -> Result<Vec<Row>> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
        let rows = parse().with_context(|| format!("reading {}", path.display()))?;
        Ok(Self(rows.into_iter().map(|row| (row.figure, row)).collect()))
    }

    /// One row on each line.
    pub fn write(&self, path: &Path) -> Result<()> {
        let lines = self.rows().map(|row| Ok(format!("\n  {}", serde_json::to_string(row)?)));
        let json = format!("[{}\n]\n", lines.collect::<Result<Vec<_>>>()?.join(","));
        fs::write(path, json).with_context(|| format!("writing {}", path.display()))
    }
}

pub fn median(samples: &[f64]) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(sorted.get(sorted.len() / 2)?.midpoint(sorted[(sorted.len() - 1) / 2]))
}

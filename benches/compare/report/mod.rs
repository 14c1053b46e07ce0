//! From samples to the manual. `figures.json` is where the figures stand, and the chart and tables are made from it.

mod chart;
mod figure;
mod results;
mod table;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::figure::Figure;
pub use self::results::{Column, Results, median};
pub use self::table::paragraphs;

pub const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");
const RESULTS: &str = "figures.json";

/// Replaces the results file in `docs` with `runs`, if there are any, and writes what is made from it.
/// No row of the old file stays, so that an old figure never passes for a new one.
pub fn publish(docs: &Path, runs: &[PathBuf]) -> Result<()> {
    if !runs.is_empty() {
        let mut results = Results::default();
        for run in runs {
            results.update(Results::read(run)?);
        }
        results.write(&docs.join(RESULTS))?;
    }
    derived(docs)?.iter().try_for_each(|(path, text)| fs::write(path, text).with_context(|| path.display().to_string()))
}

/// Each file that is made from the results file in `docs`, and what it should hold.
pub fn derived(docs: &Path) -> Result<[(PathBuf, String); 2]> {
    let results = Results::read(&docs.join(RESULTS))?;
    let path = docs.join("performance.md");
    let page = fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
    let mut parts = Vec::from_iter(page.trim_end().split("\n\n").map(str::to_owned));
    for paragraph in paragraphs(&results) {
        let old = parts.iter_mut().find(|part| part.starts_with(&paragraph.opening));
        *old.with_context(|| format!("no paragraph of {} starts with {:?}", path.display(), paragraph.opening))? =
            paragraph.text();
    }
    let page = parts.join("\n\n") + "\n";
    Ok([(path, page), (docs.join("figures.svg"), chart::chart(&results))])
}

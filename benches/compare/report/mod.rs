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
pub use self::table::tables;

pub const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");
const RESULTS: &str = "figures.json";
const BEGIN: &str = "<!-- Made from figures.json by the benchmark's --publish. Do not edit from here -->\n";
const END: &str = "\n<!-- to here. -->";

/// Takes the rows of `runs` into the results file in `docs`, and writes what is made from it.
pub fn publish(docs: &Path, runs: &[PathBuf]) -> Result<()> {
    let mut results = Results::read(&docs.join(RESULTS))?;
    for run in runs {
        results.update(Results::read(run)?);
    }
    results.write(&docs.join(RESULTS))?;
    derived(docs)?.iter().try_for_each(|(path, text)| fs::write(path, text).with_context(|| path.display().to_string()))
}

/// Each file that is made from the results file in `docs`, and what it should hold.
pub fn derived(docs: &Path) -> Result<[(PathBuf, String); 2]> {
    let results = Results::read(&docs.join(RESULTS))?;
    let path = docs.join("performance.md");
    let page = fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
    let around = page.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) =
        around.with_context(|| format!("{} lacks the marks {BEGIN:?} and {END:?}", path.display()))?;
    let page = [before, BEGIN, &tables(&results), END, after].concat();
    Ok([(path, page), (docs.join("figures.svg"), chart::chart(&results))])
}

//! The manual's chart and tables say what the benchmark measured. The benchmark has no test harness, so this is apart.

mod report;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use report::{Column, DOCS, Figure, Results, median, paragraphs};

const FILES: [&str; 3] = ["figures.json", "figures.svg", "performance.md"];

fn stale(docs: &Path) -> Result<Vec<PathBuf>> {
    let differs = |(path, text): &(PathBuf, String)| !fs::read_to_string(path).is_ok_and(|actual| actual == *text);
    Ok(report::derived(docs)?.into_iter().filter(differs).map(|(path, _)| path).collect())
}

fn results(figure: Figure, columns: &[(Column, &[f64])]) -> Results {
    let mut results = Results::default();
    for &(column, samples) in columns {
        samples.iter().for_each(|&value| results.add("2 cores", figure, column, value));
    }
    results
}

#[test]
fn the_chart_and_the_tables_agree_with_the_samples() -> Result<()> {
    let stale = stale(Path::new(DOCS))?;
    assert!(stale.is_empty(), "{stale:?}: run `cargo bench --profile dev --bench compare -- --publish`");
    Ok(())
}

fn copy_of_docs() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for file in FILES {
        fs::copy(Path::new(DOCS).join(file), folder.path().join(file))?;
    }
    Ok(folder)
}

#[test]
fn new_samples_make_both_stale_until_they_are_published() -> Result<()> {
    let folder = copy_of_docs()?;
    let docs = folder.path();
    results(Figure::Handover, &[(Column::Ours, &[1234.0])]).write(&docs.join("figures.json"))?;
    assert_eq!(stale(docs)?.len(), 2);

    report::publish(docs, &[])?;
    assert_eq!(stale(docs)?.len(), 0);
    assert!(fs::read_to_string(docs.join("figures.svg"))?.contains(">1,234 s<"));
    assert!(fs::read_to_string(docs.join("performance.md"))?.contains("| 1 | 1,234 s | – | – |"));
    Ok(())
}

#[test]
fn only_the_published_runs_remain_and_a_later_one_replaces_a_row_whole() -> Result<()> {
    let folder = copy_of_docs()?;
    let runs = ["first.json", "second.json"].map(|name| folder.path().join(name));
    results(Figure::Binary, &[(Column::Ours, &[1.0]), (Column::Peer, &[2.0])]).write(&runs[0])?;
    results(Figure::Binary, &[(Column::Ours, &[3.0])]).write(&runs[1])?;
    report::publish(folder.path(), &runs)?;

    let published = Results::read(&folder.path().join("figures.json"))?;
    let medians = published.rows().map(|row| (row.median(Column::Ours), row.median(Column::Peer)));
    assert_eq!(Vec::from_iter(medians), [(Some(3.0), None)]);
    Ok(())
}

#[test]
fn a_wait_has_its_runs_and_a_median_and_range_for_each_column() {
    let columns: [(Column, &[f64]); 3] =
        [(Column::Ours, &[9.0, 5.0, 6.0]), (Column::Peer, &[12.0, 8.0, 30.0]), (Column::PeerUnlimited, &[5.0; 3])];
    let [waits, ..] = paragraphs(&results(Figure::Drain(2000), &columns));
    let expected = "\
| A pod's mean wait | Runs | Ours | Go | Go, limit lifted |
|---|--:|--:|--:|--:|
| A node of 2,000 pods is drained | 3 | 6.00 s (5.00–9.00) | 12.0 s (8.00–30.0) | 5.00 s |";
    assert_eq!(waits.text(), expected);
}

#[test]
fn the_median_of_an_even_count_lies_between_the_middle_two() {
    assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), Some(3.0));
    assert_eq!(median(&[]), None);
}

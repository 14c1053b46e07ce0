//! The manual's chart and tables say what the benchmark measured. The benchmark has no test harness, so this is apart.

mod report;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use report::{Column, DOCS, Figure, Results, median, tables};

const FILES: [&str; 3] = ["figures.json", "figures.svg", "performance.md"];

fn stale(docs: &Path) -> Result<Vec<PathBuf>> {
    let differs = |(path, text): &(PathBuf, String)| !fs::read_to_string(path).is_ok_and(|actual| actual == *text);
    Ok(report::derived(docs)?.into_iter().filter(differs).map(|(path, _)| path).collect())
}

fn results(figure: &Figure, columns: &[(Column, &[f64])]) -> Results {
    let mut results = Results::default();
    for &(column, samples) in columns {
        samples.iter().for_each(|&value| results.add("2 cores", figure.clone(), column, value));
    }
    results
}

#[test]
fn the_chart_and_the_tables_agree_with_the_samples() -> Result<()> {
    let stale = stale(Path::new(DOCS))?;
    assert!(stale.is_empty(), "{stale:?}: run `cargo bench --profile dev --bench compare -- --publish`");
    Ok(())
}

#[test]
fn new_samples_make_both_stale_until_they_are_published() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (docs, run) = (folder.path(), folder.path().join("run.json"));
    for file in FILES {
        fs::copy(Path::new(DOCS).join(file), docs.join(file))?;
    }
    let mut all = Results::read(&docs.join(FILES[0]))?;
    let newer = || results(&Figure::Binary, &[(Column::Ours, &[1234.0])]);
    newer().write(&run)?;
    all.update(newer());
    all.write(&docs.join(FILES[0]))?;
    assert_eq!(stale(docs)?.len(), 2);

    fs::copy(Path::new(DOCS).join(FILES[0]), docs.join(FILES[0]))?;
    report::publish(docs, &[run])?;
    assert_eq!(stale(docs)?.len(), 0);
    assert!(fs::read_to_string(docs.join("figures.svg"))?.contains(">1,234 MB<"));
    let page = fs::read_to_string(docs.join("performance.md"))?;
    assert!(
        page.contains("| Size of the binary | 1 | 1,234 MB |  |  | 10 MB: **missed** |"),
        "a row is replaced whole"
    );
    assert_eq!(Results::read(&docs.join(FILES[0]))?.rows().count(), all.rows().count(), "the other rows stay");
    Ok(())
}

#[test]
fn a_row_has_medians_ranges_runs_ratios_and_a_verdict() {
    let columns: [(Column, &[f64]); 3] =
        [(Column::Ours, &[9.0, 5.0, 6.0]), (Column::Peer, &[12.0, 8.0, 30.0]), (Column::Floor, &[5.0, 5.0, 5.0])];
    let tables = tables(&results(&Figure::TunedBurst(2000), &columns));
    let expected = "\
| 2,000 attaches, tuned flags | 3 | 6.00 s (5.00–9.00) | 12.0 s (8.00–30.0) | 0.500 | 1.10 × the floor: **missed** |
| The floor: the same writes by a bare client. Ours ÷ floor is 1.20 | 3 | 5.00 s | | | |
";
    assert!(tables.ends_with(expected), "{tables}");
}

#[test]
fn a_tiny_ratio_is_not_shown_as_zero() {
    let tables = tables(&results(&Figure::OneAttach, &[(Column::Ours, &[1.0]), (Column::Peer, &[3000.0])]));
    assert!(tables.contains("| 3,000 ms | below 0.001 |"), "{tables}");
}

#[test]
fn the_median_of_an_even_count_lies_between_the_middle_two() {
    assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), Some(3.0));
    assert_eq!(median(&[]), None);
}

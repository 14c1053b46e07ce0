//! The headline figures as pairs of bars, in SVG.

use super::results::{Column, Results, Row};

const WIDTH: usize = 860;
const MARGIN: usize = 20;
const HEADER: usize = 56;
const PANEL_WIDTH: usize = 420;
const PANEL_HEIGHT: usize = 76;
/// Leaves room for the name before a bar and the value after it.
const LONGEST_BAR: f64 = 250.0;
const BARS: [(Column, &str, &str); 2] = [(Column::Ours, "csi-attacher", "ours"), (Column::Peer, "Go", "peer")];

/// It brings its own background, because a page's theme need not be the one that an image is told of.
const STYLE: &str = r#"<style>
  text { font: 13px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
  .heading { font-size: 15px; font-weight: 600 }
  .note { font-size: 12px; fill: #59636e }
  .card { fill: #ffffff; stroke: #d1d9e0 }
  .ours { fill: #0969da }
  .peer { fill: #8c959f }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc }
    .note { fill: #9198a1 }
    .card { fill: #0d1117; stroke: #3d444d }
    .ours { fill: #4493f8 }
    .peer { fill: #656c76 }
  }
</style>"#;

pub fn chart(results: &Results) -> String {
    let rows: Vec<_> = results.rows().filter(|row| row.figure.is_headline()).collect();
    let height = HEADER + rows.len().div_ceil(2) * PANEL_HEIGHT + 4;
    let panels: String = rows.iter().enumerate().map(|(place, row)| panel(place, row)).collect();
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>csi-attacher beside the Go attacher</title>
{STYLE}
<rect class="card" x="0.5" y="0.5" width="{}" height="{}" rx="6"/>
<text class="heading" x="{MARGIN}" y="32">Beside the Go attacher</text>
<text class="note" x="{}" y="32" text-anchor="end">Medians. Shorter is better. Each pair has its own scale.</text>
{panels}</svg>
"#,
        WIDTH - 1,
        height - 1,
        WIDTH - MARGIN,
    )
}

fn panel(place: usize, row: &Row) -> String {
    let (x, y) = (MARGIN + place % 2 * PANEL_WIDTH, HEADER + place / 2 * PANEL_HEIGHT);
    let most = BARS.iter().filter_map(|&(column, ..)| row.median(column)).fold(f64::MIN_POSITIVE, f64::max);
    let bar = |(&(column, name, class), top): (&(Column, &str, &str), usize)| {
        let value = row.median(column)?;
        let (length, baseline) = ((value / most * LONGEST_BAR).max(1.0), top + 11);
        Some(format!(
            r#"  <text class="note" y="{baseline}">{name}</text>
  <rect class="{class}" x="78" y="{top}" width="{length:.1}" height="14" rx="2"/>
  <text x="{:.1}" y="{baseline}">{}</text>
"#,
            length + 84.0,
            row.figure.show(value),
        ))
    };
    let bars: String = BARS.iter().zip([20, 38]).filter_map(bar).collect();
    format!("<g transform=\"translate({x} {y})\">\n  <text y=\"12\">{}</text>\n{bars}</g>\n", row.figure.label())
}

//! A pod's waits as bars on one scale, in SVG.

use super::figure::Section;
use super::results::{Column, Results, Row};

const WIDTH: usize = 860;
const MARGIN: usize = 20;
const HEADER: usize = 56;
const PANEL_WIDTH: usize = 420;
const PANEL_HEIGHT: usize = 94;
const PANELS_DOWN: usize = 3;
const FIRST_BAR: usize = 20;
const BAR_PITCH: usize = 18;
/// Leaves room for the name before a bar and the value after it.
const LONGEST_BAR: f64 = 240.0;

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
    let rows: Vec<_> = results.rows_of(Section::Wait).collect();
    let height = HEADER + rows.len().min(PANELS_DOWN) * PANEL_HEIGHT + 4;
    let longest = rows.iter().flat_map(|row| bars(row)).map(|(_, wait)| wait).fold(f64::MIN_POSITIVE, f64::max);
    let panels: String = rows.iter().enumerate().map(|(place, row)| panel(place, row, longest)).collect();
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>A pod's wait with csi-attacher and with the Go attacher</title>
{STYLE}
<rect class="card" x="0.5" y="0.5" width="{}" height="{}" rx="6"/>
<text class="heading" x="{MARGIN}" y="32">How long a pod waits for its volume</text>
<text class="note" x="{}" y="32" text-anchor="end">Under the real controller manager. Shorter is better.</text>
{panels}</svg>
"#,
        WIDTH - 1,
        height - 1,
        WIDTH - MARGIN,
    )
}

fn bars(row: &Row) -> impl Iterator<Item = (Column, f64)> {
    Section::Wait.columns().iter().filter_map(|&column| Some((column, row.median(column)?)))
}

fn panel(place: usize, row: &Row, longest: f64) -> String {
    let (x, y) = (MARGIN + place / PANELS_DOWN * PANEL_WIDTH, HEADER + place % PANELS_DOWN * PANEL_HEIGHT);
    let bar = |(line, (column, wait)): (usize, (Column, f64))| {
        let (name, class) = if column == Column::Ours { ("csi-attacher", "ours") } else { (column.name(), "peer") };
        let top = FIRST_BAR + line * BAR_PITCH;
        let (length, baseline) = ((wait / longest * LONGEST_BAR).max(1.0), top + 11);
        format!(
            r#"  <text class="note" y="{baseline}">{name}</text>
  <rect class="{class}" x="96" y="{top}" width="{length:.1}" height="14" rx="2"/>
  <text x="{:.1}" y="{baseline}">{}</text>
"#,
            length + 102.0,
            row.figure.show(wait),
        )
    };
    let bars: String = bars(row).enumerate().map(bar).collect();
    let label = row.figure.label().replace('`', "");
    format!("<g transform=\"translate({x} {y})\">\n  <text y=\"12\">{label}</text>\n{bars}</g>\n")
}

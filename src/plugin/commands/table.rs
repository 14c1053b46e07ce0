//! The rows of `list` as aligned columns.

use crate::plugin::{
    cli::{Format, List},
    decide::{
        age,
        rows::{NodeState, Row, State},
    },
    terminal::{Colour, Palette, plain},
};

const NONE: &str = "<none>";
/// More pods than this are only counted, except in wide output.
const MAX_PODS: usize = 3;
const STATE: &str = "STATE";

pub struct Table {
    wide: bool,
    needs_header: bool,
    /// They only grow, so that the rows of a watch stay aligned.
    widths: Vec<usize>,
}

impl Table {
    pub fn new(flags: &List) -> Self {
        Self { wide: flags.output == Some(Format::Wide), needs_header: !flags.no_headers, widths: Vec::new() }
    }

    pub fn render(&mut self, rows: &[Row], now: i64, palette: Palette) -> String {
        let titles: Vec<_> = self.cells(&Row::default(), now).into_iter().map(|(title, _)| title).collect();
        self.widths.resize(titles.len(), 0);
        let header = (self.needs_header && !rows.is_empty()).then(|| titles.iter().map(ToString::to_string).collect());
        self.needs_header &= header.is_none();
        let texts = |row| self.cells(row, now).iter().map(|(_, text)| plain(text)).collect();
        let body = rows.iter().map(|row| (texts(row), Some(colour(row.state))));
        let lines: Vec<(Vec<String>, _)> = header.map(|header| (header, None)).into_iter().chain(body).collect();
        for (cells, _) in &lines {
            self.widths.iter_mut().zip(cells).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }

        let mut text = String::new();
        for (cells, colour) in lines {
            let mut padding = 0;
            for ((cell, width), title) in cells.iter().zip(&self.widths).zip(&titles) {
                text += &" ".repeat(padding);
                text += &colour.filter(|_| *title == STATE).map_or_else(|| cell.clone(), |it| palette.paint(it, cell));
                padding = width - cell.chars().count() + 3;
            }
            text.push('\n');
        }
        text
    }

    fn cells(&self, row: &Row, now: i64) -> Vec<(&'static str, String)> {
        let or_none = |text: Option<&str>| text.filter(|text| !text.is_empty()).unwrap_or(NONE).to_owned();
        let pods = match row.pods.split_at_checked(MAX_PODS) {
            Some((shown, more @ [_, ..])) if !self.wide => format!("{},+{}", shown.join(","), more.len()),
            _ => row.pods.join(","),
        };
        let since = row.created.or(row.orphan.as_ref().map(|orphan| orphan.time.as_second()));
        let mut cells = vec![
            ("VOLUME", or_none(row.volume.as_deref().or(row.handle.as_deref()))),
            ("CLAIM", or_none(row.claim.as_deref())),
            ("PODS", or_none(Some(&pods))),
            ("NODE", row.node.to_string()),
            (STATE, row.state.name().into()),
            ("AGE", or_none(since.map(|since| age(now.saturating_sub(since))).as_deref())),
        ];
        if self.wide {
            cells.extend([
                ("DRIVER", row.driver.to_string()),
                ("HANDLE", or_none(row.handle.as_deref())),
                ("ATTACHMENT", or_none(row.attachment.as_deref())),
                (
                    "IN USE",
                    if row.node_state == NodeState::Missing {
                        "unknown".into()
                    } else {
                        row.node_reports_in_use.to_string()
                    },
                ),
                ("MOUNTED BY HAND", or_none(Some(&row.mounted_by_hand.join(",")))),
            ]);
        }
        cells.push(("LAST ERROR", or_none(row.last_error.as_deref())));
        cells
    }
}

fn colour(state: State) -> Colour {
    match state {
        State::Attached | State::Gone => Colour::Green,
        State::Failing
        | State::WantedButMissing
        | State::MultiAttached
        | State::Orphan
        | State::NodeMissing
        | State::NodeNotReady => Colour::Red,
        State::Attaching | State::Detaching | State::AttachedButUnwanted | State::StillMounted => Colour::Yellow,
    }
}

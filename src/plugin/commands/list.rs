//! `list`: filters the rows and prints them, once or as they change.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    output::{document, now},
    table::Table,
};
use crate::plugin::{
    cli::{DataFormat, Format, List},
    cluster::{Cluster, Watches},
    decide::rows::{self, Row, State},
    snapshot::{Kind, split},
    terminal::{self, Palette},
};

pub async fn list(cluster: &Cluster, flags: &List, namespace: Option<&str>) -> Result<()> {
    let mut table = Table::new(flags);
    let mut as_table = |rows: &[Row]| table.render(rows, now(), Palette::detect());
    let is_chosen = |row: &Row| is_chosen(row, flags, namespace.filter(|_| !flags.all_namespaces));
    if !flags.watch {
        let kinds = [Kind::Pod, Kind::Claim, Kind::Volume, Kind::Attachment, Kind::Node, Kind::CsiDriver];
        let mut rows = cluster.decide_with(&mut cluster.list_all(&kinds).await?, rows::all).await?;
        rows.retain(is_chosen);
        return terminal::write(&match flags.output {
            Some(Format::Json) => document(DataFormat::Json, &rows)?,
            Some(Format::Yaml) => document(DataFormat::Yaml, &rows)?,
            _ if rows.is_empty() => {
                terminal::tell("note", if flags.problems { "no volume has a problem" } else { "no volumes found" });
                String::new()
            }
            _ => as_table(&rows),
        });
    }

    let mut watches = Watches::of_all_volumes(cluster);
    let mut before = Vec::new();
    loop {
        watches.changed().await?;
        let rows = cluster.decide_with(&mut watches.snapshot, rows::all).await?;
        let changed = changes(&before, &rows, is_chosen);
        terminal::write(&match flags.output {
            Some(Format::Json) => changed.iter().map(terminal::json).collect::<Result<_>>()?,
            Some(Format::Yaml) => {
                let document = |row| Ok(format!("---\n{}", terminal::yaml(row)?));
                changed.iter().map(document).collect::<Result<_>>()?
            }
            _ => as_table(&changed),
        })?;
        before = rows;
    }
}

fn is_chosen(row: &Row, flags: &List, namespace: Option<&str>) -> bool {
    flags.node.as_ref().is_none_or(|node| row.node == *node)
        && flags.driver.as_ref().is_none_or(|driver| *row.driver == **driver)
        && !(flags.problems && row.state == State::Attached)
        && namespace.is_none_or(|namespace| row.claim.iter().chain(&row.pods).any(|key| split(key).0 == namespace))
}

/// The rows that are new, changed or gone. One that leaves the choice is shown once more, so a problem is seen to end.
fn changes(before: &[Row], after: &[Row], is_chosen: impl Fn(&Row) -> bool) -> Vec<Row> {
    let identity = |row: &Row| {
        let orphan = row.orphan.as_ref().map(|orphan| orphan.node_id.clone());
        (row.node.clone(), row.driver.clone(), row.handle.clone().or(row.attachment.clone()), orphan)
    };
    let mut shown = BTreeMap::<_, Vec<_>>::new();
    before.iter().filter(|row| is_chosen(row)).for_each(|row| shown.entry(identity(row)).or_default().push(row));
    let is_changed = |row: &&Row| shown.get(&identity(row)).map_or_else(|| is_chosen(row), |old| !old.contains(row));
    let mut changed: Vec<_> = after.iter().filter(is_changed).cloned().collect();
    after.iter().for_each(|row| drop(shown.remove(&identity(row))));
    changed.extend(shown.into_values().flatten().map(|row| Row {
        state: State::Gone,
        last_error: None,
        ..row.clone()
    }));
    changed
}

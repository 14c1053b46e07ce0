//! Disks that may be attached to a machine although no attachment says so.

use crate::{
    model::{Orphan, OrphanKind, names::ORPHANS_ANNOTATION},
    plugin::decide::{
        age,
        why::{case::Case, finding::*},
    },
};

pub fn noted(case: &Case) -> Outcome {
    // An attachment's report stands beside that of its volume.
    when(case.subject.is_none())?;
    let (name, volume) = case.volume()?;
    let orphans = volume.core.orphans();
    let worst = given(orphans.iter().max_by_key(|it| (Some(&it.node) != case.node_name, it.kind)))?;
    let describe = |Orphan { node, node_id, time, kind, .. }: &Orphan| {
        format!("node {node} as {node_id} ({}, {} ago)", kind.name(), age(case.now.saturating_sub(time.as_second())))
    };
    let places = Vec::from_iter(orphans.iter().map(describe)).join(" and ");
    let message = format!("PersistentVolume {name}: is an orphan: with no attachment, it may be attached to {places}");
    if case.pod.is_some() {
        let is_single_node = !given(case.spec)?.profile.access_modes.is_multi_node();
        let competes = is_single_node && case.node_name.is_some_and(|node| *node != worst.node);
        if !(competes && (worst.kind == OrphanKind::MaybeMounted || matches!(case.awaits_attach(), Ok(true)))) {
            return note(message);
        }
    }
    problem(
        message,
        format!(
            "Make sure that {} does not have it mounted, detach it in the storage system, and then run: kubectl \
             attachments forget {name} --node {}",
            worst.node_id, worst.node
        ),
    )
}

pub fn unknown(case: &Case) -> Outcome {
    when(case.subject.is_none())?;
    let (name, volume) = case.volume()?;
    match given(volume.core.notes.as_deref())? {
        Err(unreadable) => note(format!("PersistentVolume {name}: may have orphans, but {unreadable}")),
        Ok(notes) => {
            when(notes.truncated)?;
            note(format!("PersistentVolume {name}: had more orphans than fit {ORPHANS_ANNOTATION}, on any node"))
        }
    }
}

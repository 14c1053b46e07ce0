//! Disks that may be attached to a machine although no attachment says so.

use super::{
    case::Case,
    finding::Reason::*,
    trail::{Followed, Trail},
};
use crate::{
    model::OrphanKind,
    plugin::{
        decide::{
            guard::detach::obstacle_to_ending,
            whereabouts::{Aliases, NotedOrphan},
        },
        objects::Volume,
        snapshot::{Decided, visible},
    },
};

/// The PersistentVolumes that may have the notes. Those of a shared disk can be many, and its orphans block nothing.
fn aliases<'a>(trail: &mut Trail<'a>, volume: &'a Volume, search: bool) -> Decided<Aliases<'a>> {
    let found = volume.disk().filter(|_| search).map(|disk| visible(Aliases::of(trail.snapshot, &disk))).transpose()?;
    let aliases = found.flatten().unwrap_or_else(|| Aliases(vec![volume]));
    if let Some(doubt) = aliases.unknown_orphans() {
        trail.note(OrphansUnknown, doubt);
    }
    Ok(aliases)
}

pub fn of_volume<'a>(trail: &mut Trail<'a>, volume: &'a Volume) -> Followed {
    let orphans = aliases(trail, volume, true)?.orphans().collect();
    blame_first(trail, orphans, |_| true)
}

/// Whether an orphan keeps a single-node disk from the case's node.
pub fn is_elsewhere<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Followed {
    let Some(volume) = case.volume else { return Ok(()) };
    let orphans = aliases(trail, volume, case.is_single_node())?.orphans().collect();
    blame_first(trail, orphans, |it| {
        case.is_single_node() && (it.note.node != *case.node || it.note.kind == OrphanKind::EarlierNodeID)
    })
}

/// Whether a single-node disk that a pod has may have a second writer.
pub fn may_write<'a>(trail: &mut Trail<'a>, case: &Case<'a>) -> Followed {
    let Some(volume) = case.volume else { return Ok(()) };
    let orphans = aliases(trail, volume, false)?.orphans().collect();
    blame_first(trail, orphans, |it| {
        case.is_single_node() && it.note.node != *case.node && it.note.kind == OrphanKind::MaybeMounted
    })
}

fn blame_first<'a>(
    trail: &mut Trail<'a>,
    mut orphans: Vec<NotedOrphan<'a>>,
    is_in_the_way: impl Fn(&NotedOrphan) -> bool,
) -> Followed {
    const MAX_NOTED: usize = 3;
    let blamed = orphans.iter().position(is_in_the_way).map(|index| orphans.remove(index));
    orphans.iter().take(MAX_NOTED).for_each(|orphan| trail.note(Orphaned, orphan.to_string()));
    blamed.map_or(Ok(()), |orphan| blame(trail, orphan))
}

pub fn blame<'a>(trail: &mut Trail<'a>, orphan: NotedOrphan<'a>) -> Followed {
    let (volume, note) = (orphan.volume_name(), orphan.note);
    trail.own(volume);
    let obstacle =
        orphan.volume.disk().map(|disk| visible(obstacle_to_ending(trail.snapshot, &disk, orphan))).transpose()?;
    let next = match obstacle {
        Some(Some(None)) => format!(
            "Make sure that machine {} is off or does not have the disk mounted, and only then run: kubectl \
             attachments detach {volume} --node {node} --force. If the storage system shows it detached already: \
             kubectl attachments forget {volume} --node {node}",
            note.node_id,
            node = note.node
        ),
        _ => orphan.by_hand(),
    };
    trail.root(Orphaned, format!("{orphan}, as noted {} ago", trail.since(note.time.as_second())), next)
}

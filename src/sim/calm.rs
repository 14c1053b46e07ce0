//! After a storm: everything must reach its goal or say why it cannot, writes and calls must stop, and no disk may be
//! forgotten.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    SECOND, Sim,
    backend::{Listing, disk_of},
    process::{Process, WatchFault},
};
use crate::model::{Attachment, OrphanKind, Text, Volume};

/// The longest waits are the default backoff and a driver's own, of five minutes each.
const CONVERGENCE: Duration = Duration::from_secs(900);
/// Longer than the wait for the last repeat of a detach.
const QUIET: Duration = Duration::from_secs(65);

pub async fn come_to_rest(sim: &Sim, nodes: &[&str]) {
    end_faults(sim, nodes);
    let deadline = Instant::now() + 3 * CONVERGENCE;
    loop {
        sim.within(CONVERGENCE, SECOND, || unsettled(sim).is_none()).await;
        if let Some(disk) = unsettled(sim) {
            return sim.require(false, "no convergence", Some(&disk));
        }
        let before = (sim.writes(), sim.backend.borrow().calls.len());
        remove_what_cannot_succeed(sim);
        sleep(QUIET).await;
        let is_quiet = before == (sim.writes(), sim.backend.borrow().calls.len());
        let is_whole = |it: &Process| it.watches.iter().all(|watch| watch.fault.get() == WatchFault::None);
        if is_quiet && unsettled(sim).is_none() && sim.leader().is_some_and(|it| is_whole(&it)) {
            break;
        }
        if Instant::now() > deadline {
            return sim.require(false, "writes or calls never cease", None);
        }
    }
    for place in sim.published() {
        let is_known = sim.judge.borrow().is_known(sim, &place);
        sim.require(is_known, "a published disk has neither an attachment nor a note", Some(&place.0));
    }
    for volume in sim.store.borrow().volumes.objects.values() {
        check_notes(sim, volume);
    }
}

fn end_faults(sim: &Sim, nodes: &[&str]) {
    sim.log(|| "process: faults end".into());
    sim.heal();
    sim.store.borrow_mut().secret_exists = true;
    // A disk that is always left out is repaired for ever.
    sim.backend.borrow_mut().traits.listing = Listing::Exact;
    sim.running().iter().filter(|process| process.is_go).for_each(|process| process.killed.cancel());
    if sim.running().iter().all(|process| process.terminated.is_cancelled()) {
        sim.running().iter().for_each(|process| process.killed.cancel());
        sim.start("d");
    }
    nodes.iter().filter(|node| sim.store.borrow().nodes.get(node).is_none()).for_each(|node| sim.add_node(node));
}

fn remove_what_cannot_succeed(sim: &Sim) {
    let attachments: Vec<_> = sim.store.borrow().attachments.objects.values().cloned().collect();
    for attachment in attachments {
        let name = &attachment.meta.name;
        match is_hopeless(sim, &attachment) {
            _ if attachment.attacher != sim.driver.name => sim.force_away(name),
            true if attachment.mark.is_some() => sim.toggle_mark(name),
            true if attachment.meta.deleting => sim.force_away(name),
            true => sim.delete(name),
            false => {}
        }
    }
}

/// Whether it cannot succeed until a user acts, and says so.
fn is_hopeless(sim: &Sim, attachment: &Attachment) -> bool {
    let Some(error) = sim.error(&attachment.meta.name) else { return false };
    let volume = attachment.volume_name().map(|name| sim.store.borrow().volumes.get(name));
    if attachment.meta.deleting {
        let is_marked = attachment.mark.is_some() && error.contains("mounted");
        return attachment.meta.is_held_by(&sim.driver)
            && (is_marked || attachment.record.is_none() && volume == Some(None));
    }
    let lacks_volume = volume.is_some_and(|it| it.is_none_or(|it| it.meta.deleting));
    lacks_volume || error.contains("single-node") || error.contains("FailedPrecondition")
}

/// A disk that still has something due.
fn unsettled(sim: &Sim) -> Option<Text> {
    let (store, driver) = (sim.store.borrow(), &sim.driver);
    let is_lost = |it: &Attachment| {
        let node_id = store.nodes.get(&it.node).and_then(|node| node.id);
        let handle = it.handle(it.volume_name().and_then(|name| store.volumes.objects.get(name)));
        let pair = handle.map(|handle| disk_of(handle)).zip(node_id);
        driver.can.list_published_nodes && pair.is_some_and(|pair| !sim.backend.borrow().is_published(&pair))
    };
    let is_due =
        |it: &Attachment| if it.meta.deleting { it.meta.is_held_by(driver) } else { !it.attached || is_lost(it) };
    let mut ours = store.attachments.objects.values().filter(|it| it.attacher == driver.name);
    if let Some(attachment) = ours.find(|it| is_due(it) && !is_hopeless(sim, it)) {
        return sim.judge.borrow().disk(attachment);
    }
    let is_named = |name| store.attachments.objects.values().any(|it| it.volume_name() == Some(name));
    let mut deleted = store.volumes.objects.values().filter(|it| it.meta.deleting && it.meta.is_held_by(driver));
    deleted.find(|it| !is_named(&it.meta.name)).and_then(Volume::handle).map(|handle| disk_of(handle))
}

/// No note outlasts what ends it.
fn check_notes(sim: &Sim, volume: &Volume) {
    let (disk, backend) = (disk_of(volume.handle().unwrap()), sim.backend.borrow());
    for note in volume.orphans() {
        let is_attached = sim.store.borrow().attachments.objects.values().any(|it| {
            let is_of_disk = sim.judge.borrow().disk(it).as_ref() == Some(&disk) && it.record().is_some();
            is_of_disk && it.attached && !it.meta.deleting && it.node_id.as_ref() == Some(&note.node_id)
        });
        let is_nowhere = backend.published().iter().all(|(published, _)| *published != disk);
        let is_unlisted =
            note.kind == OrphanKind::Listed && !backend.is_published(&(disk.clone(), note.node_id.clone()));
        let is_refuted = is_attached || sim.driver.can.list_published_nodes && (is_nowhere || is_unlisted);
        sim.require(!is_refuted, "a note outlasts its orphan", Some(&disk));
    }
}

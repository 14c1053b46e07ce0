//! Disks without an attachment.

use super::*;
use crate::model::{Attachment, OrphanKind::*};

impl Sim {
    /// Returns while the publish is still in flight.
    async fn force_away_during_publish(&self, volume: &str) {
        let calls = self.calls(Operation::Attach);
        self.answer(Operation::Attach, Answer::ok(8000));
        let name = self.attach(volume, "n");
        self.until(|| self.calls(Operation::Attach) > calls).await;
        self.pass(MOMENT).await;
        self.force_away(&name);
        self.pass(MOMENT).await;
    }
}

#[test]
fn an_undo_outlasts_the_process_and_holds_the_volume() {
    for (is_killed, next) in [(true, "a"), (true, "b"), (false, "a"), (false, "b")] {
        scenario("--leader-election", async |sim| {
            let leader = sim.start("a");
            sim.force_away_during_publish("v").await;
            sim.delete_volume("v");
            if is_killed { &leader.killed } else { &leader.terminated }.cancel();
            sim.until(|| leader.killed.is_cancelled()).await;
            assert_eq!(sim.notes("v"), [NeverAttached]);
            sim.start(next);
            sim.until(|| !sim.has_volume("v")).await;
            sim.pass(MINUTE).await;
            assert_eq!(sim.published(), []);
        });
    }
}

#[test]
fn a_stopping_leader_notes_what_goes_while_its_calls_drain() {
    scenario("", async |sim| {
        let leader = sim.start("a");
        sim.answer(Operation::Attach, Answer::ok(3000));
        let name = sim.attach("v", "n");
        sim.pass(SECOND).await;
        leader.terminated.cancel();
        sim.set_watch_fault(&leader, Attachments, WatchFault::Stalled);
        sim.force_away(&name);
        sim.until(|| leader.killed.is_cancelled()).await;
        assert_eq!(sim.notes("v"), [NeverAttached]);
    });
}

#[test]
fn a_deletion_that_races_the_status_write_is_undone_only_if_that_write_provably_failed() {
    let cases = [
        (Fault::LateRequest(2 * SECOND), WatchFault::None, true),
        (Fault::LateRequest(2 * SECOND), WatchFault::Stalled, true),
        (Fault::LateReply(2 * SECOND), WatchFault::None, false),
        (Fault::LateReply(2 * SECOND), WatchFault::Compacted, false),
    ];
    for (write, watch, is_undone) in cases {
        scenario("", async |sim| {
            let leader = sim.start("a");
            sim.fail_request("patch attached", write);
            sim.answer(Operation::Attach, Answer::ok(500));
            let name = sim.attach("v", "n");
            sim.pass(MOMENT).await;
            (watch != WatchFault::None).then(|| sim.set_watch_fault(&leader, Attachments, WatchFault::Stalled));
            sim.pass(SECOND).await;
            sim.force_away(&name);
            sim.set_watch_fault(&leader, Attachments, watch);
            sim.pass(MINUTE).await;
            assert_eq!(
                (sim.published().is_empty(), sim.notes("v").is_empty()),
                (is_undone, is_undone),
                "{write:?} {watch:?}"
            );
        });
    }
}

#[test]
fn an_undo_is_tried_for_an_hour_and_then_left_to_an_operator() {
    for (outage, is_undone) in [(50, true), (70, false)] {
        scenario("", async |sim| {
            sim.start("a");
            sim.force_away_during_publish("v").await;
            sim.answer(Operation::Detach, Answer::refuse(Code::Unavailable));
            sim.pass(outage * MINUTE).await;
            sim.heal();
            sim.pass(20 * MINUTE).await;
            let left = if is_undone { (0, vec![], 0) } else { (1, vec![MaybeMounted], 1) };
            assert_eq!((sim.published().len(), sim.notes("v"), sim.count("VolumeAbandoned")), left);
            sim.delete_volume("v");
            assert!(sim.until(|| !sim.has_volume("v")).await < MOMENT);
        });
    }
}

#[test]
fn a_disk_that_may_be_mounted_is_never_undone_by_any_later_process() {
    scenario("", async |sim| {
        let first = sim.start("a");
        sim.force_away(&sim.attached("v", "n").await);
        sim.pass(MOMENT).await;
        first.killed.cancel();
        sim.start("a");
        sim.force_away_during_publish("v").await;
        sim.pass(10 * MINUTE).await;
        assert_eq!((sim.calls(Operation::Detach), sim.notes("v")), (0, vec![MaybeMounted]));

        sim.attached("v", "n").await;
        assert!(sim.until(|| sim.notes("v").is_empty()).await < MOMENT);
    });
}

#[test]
fn what_a_standby_saw_go_is_not_reported_and_only_forbids_an_undo() {
    scenario("--leader-election", async |sim| {
        let leader = sim.start("a");
        let name = sim.attached("v", "n").await;
        sim.start("b");
        sim.pass(SECOND).await;
        sim.delete(&name);
        sim.pass(SECOND).await;
        leader.terminated.cancel();
        sim.pass(MINUTE).await;
        assert!(sim.events.borrow().is_empty() && sim.notes("v").is_empty());
        sim.force_away_during_publish("v").await;
        sim.pass(MINUTE).await;
        assert_eq!((sim.calls(Operation::Detach), sim.notes("v")), (1, vec![MaybeMounted]));
    });
}

#[test]
fn a_successor_takes_the_note_off_before_it_publishes() {
    scenario("", async |sim| {
        sim.start("a");
        sim.force_away_during_publish("v").await;
        let name = sim.attach("v", "n");
        sim.until(|| sim.calls(Operation::Attach) == 2).await;
        assert_eq!(sim.notes("v"), []);
        sim.pass(10 * MINUTE).await;
        assert_eq!((sim.is_attached(&name), sim.calls(Operation::Detach), sim.count("VolumeAbandoned")), (true, 0, 0));
    });
}

#[test]
fn a_successor_that_never_publishes_only_delays_the_undo() {
    scenario("", async |sim| {
        sim.start("a");
        sim.force_away_during_publish("v").await;
        sim.fail_request("patch intent", Fault::Refused(403));
        let name = sim.attach("v", "n");
        sim.pass(30 * MINUTE).await;
        sim.delete(&name);
        assert!(sim.until(|| sim.published().is_empty() && sim.notes("v").is_empty()).await < MOMENT);
    });
}

#[test]
fn an_earlier_node_id_that_never_unpublishes_holds_up_no_pod() {
    scenario("--prevent-multi-attach", async |sim| {
        sim.start("a");
        let name = sim.attached("v", "n").await;
        sim.add_node("n");
        sim.on_call(|call| if &*call.pair.1 == "n-0" { Answer::refuse(Code::Internal) } else { Answer::ok(1) });
        sim.pass(SECOND).await;
        sim.delete(&name);
        assert!(sim.until(|| sim.is_gone(&name)).await < MOMENT);
        assert_eq!(sim.notes("v"), [EarlierNodeID]);
        sim.attached("v", "m").await;

        sim.pass(70 * MINUTE).await;
        let tries = sim.calls(Operation::Detach);
        sim.pass(70 * MINUTE).await;
        assert_eq!(
            (sim.calls(Operation::Detach), sim.count("VolumeAbandoned"), sim.notes("v")),
            (tries, 1, vec![EarlierNodeID])
        );
    });
}

#[test]
fn an_earlier_node_id_that_hangs_delays_neither_an_attach_elsewhere_nor_its_own_backoff() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        let name = sim.attached("v", "n").await;
        sim.add_node("n");
        sim.on_call(|call| if &*call.pair.1 == "n-0" { Answer::HANG } else { Answer::ok(1) });
        sim.pass(SECOND).await;
        sim.delete(&name);
        sim.until(|| sim.is_gone(&name)).await;
        for _ in 0..10 {
            let next = sim.attach("v", "m");
            assert!(sim.until(|| sim.is_attached(&next)).await < MOMENT);
            sim.delete(&next);
            sim.pass(10 * SECOND).await;
        }
        assert_eq!(sim.backend.borrow().calls.iter().filter(|call| &*call.pair.1 == "n-0").count(), 1 + 2);
    });
}

#[test]
fn an_earlier_node_id_is_reported_although_its_volume_is_not_cached() {
    scenario("", async |sim| {
        let leader = sim.start("a");
        sim.add_node("n");
        sim.pass(SECOND).await;
        sim.set_watch_fault(&leader, Volumes, WatchFault::Stalled);
        sim.add_volume("v", Kind::default());
        let name = sim.inherit("v", "n");
        sim.add_node("n");
        sim.on_call(|call| if &*call.pair.1 == "n-0" { Answer::refuse(Code::Internal) } else { Answer::ok(1) });
        sim.pass(SECOND).await;
        sim.delete(&name);
        sim.until(|| sim.is_gone(&name)).await;
        assert_eq!(sim.count("VolumeOrphaned"), 1);
    });
}

#[test]
fn an_earlier_node_id_that_fails_as_its_disk_becomes_unknown_is_tried_again() {
    scenario("", async |sim| {
        sim.add_node("n");
        sim.add_volume("v", Kind::default());
        let name = sim.inherit("v", "n");
        sim.add_node("n");
        let slow_failure = Answer { after: 2 * SECOND, ..Answer::refuse(Code::Internal) };
        sim.on_call(move |call| if &*call.pair.1 == "n-0" { slow_failure } else { Answer::ok(1) });
        sim.start("a");
        sim.delete(&name);
        sim.pass(SECOND).await;
        sim.edit(|volumes: &mut Table<Volume>| volumes.remove("v"));
        sim.pass(MINUTE).await;
        sim.heal();
        sim.add_volume("v", Kind::default());
        sim.until(|| sim.is_gone(&name)).await;
        assert_eq!((sim.published(), sim.count("VolumeOrphaned")), (vec![], 0));
    });
}

#[test]
fn a_volume_is_released_although_the_write_of_its_notes_timed_out() {
    scenario("", async |sim| {
        sim.start("a");
        sim.force_away_during_publish("v").await;
        sim.fail_request("patch notes", Fault::LateRequest(60 * MINUTE));
        sim.until(|| sim.calls(Operation::Detach) == 1).await;
        sim.pass(SECOND).await;
        sim.heal();
        sim.delete_volume("v");
        assert!(sim.until(|| !sim.has_volume("v")).await < 10 * SECOND);
    });
}

#[test]
fn a_late_removal_of_a_note_does_not_take_the_next_one() {
    scenario("", async |sim| {
        sim.start("a");
        sim.force_away(&sim.attached("v", "n").await);
        sim.until(|| sim.notes("v") == [MaybeMounted]).await;
        sim.fail_request("patch notes", Fault::LateRequest(20 * SECOND));
        let successor = sim.attached("v", "n").await;
        sim.pass(MOMENT).await;
        sim.heal();
        sim.force_away(&successor);
        sim.pass(MINUTE).await;
        assert_eq!(sim.notes("v"), [MaybeMounted]);
    });
}

#[test]
fn a_successor_through_another_volume_is_published_as_its_own_volume_says() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        sim.force_away_during_publish("v").await;
        sim.delete_volume("v");
        let name = sim.attach("vb", "n");
        assert!(sim.until(|| sim.is_attached(&name)).await < 20 * SECOND);
        assert!(!sim.has_volume("v") && sim.count("AttachFailed") == 0);
    });
}

#[test]
fn a_note_whose_volume_is_gone_moves_to_the_next_volume_of_its_disk() {
    scenario("", async |sim| {
        sim.start("a");
        let name = sim.attached("v", "n").await;
        sim.edit(|volumes: &mut Table<Volume>| volumes.remove("v"));
        sim.pass(SECOND).await;
        sim.force_away(&name);
        sim.pass(SECOND).await;
        sim.add_volume("vb", Kind::default());
        assert!(sim.until(|| sim.notes("vb") == [MaybeMounted]).await < MOMENT);
    });
}

#[test]
fn a_finalizer_that_is_stripped_leaves_an_orphan_although_another_keeps_the_attachment() {
    scenario("", async |sim| {
        sim.start("a");
        let name = sim.attached("v", "n").await;
        let strip = |it: &mut Attachment| (it.meta.deleting, it.meta.finalizers) = (true, ["other".into()].into());
        sim.edit(|all| _ = all.update(&name, strip));
        assert!(sim.until(|| sim.notes("v") == [MaybeMounted]).await < MOMENT);
    });
}

#[test]
fn without_a_volume_the_note_lives_in_memory() {
    scenario("", async |sim| {
        sim.start("a");
        sim.force_away_during_publish("v").await;
        sim.edit(|volumes: &mut Table<Volume>| volumes.remove("v"));
        let inline = sim.attach_inline("inline", "n");
        sim.pass(SECOND).await;
        sim.force_away(&inline);
        sim.pass(MINUTE).await;
        assert_eq!((sim.calls(Operation::Detach), sim.published()), (2, vec![]));
    });
}

#[test]
fn a_disk_whose_handle_is_not_known_is_reported_and_noted_once_it_is() {
    scenario("", async |sim| {
        sim.add_node("n");
        sim.add_volume("v", Kind::default());
        let name = sim.inherit("v", "n");
        sim.edit(|volumes: &mut Table<Volume>| volumes.remove("v"));
        sim.start("a");
        sim.pass(SECOND).await;
        sim.force_away(&name);
        sim.pass(MINUTE).await;
        assert!(sim.events.borrow()[0].message.contains("missing PersistentVolume \"v\""));
        sim.add_volume("v", Kind::default());
        assert!(sim.until(|| sim.notes("v") == [MaybeMounted]).await < MOMENT);
    });
}

#[test]
fn a_disk_whose_handle_is_not_known_forbids_every_undo_on_its_node() {
    for is_witnessed in [true, false] {
        scenario("--leader-election", async |sim| {
            sim.add_node("n");
            sim.add_volume("v", Kind::default());
            let name = sim.inherit("v", "n");
            sim.edit(|volumes: &mut Table<Volume>| volumes.remove("v"));
            let leader = sim.start("a");
            sim.pass(SECOND).await;
            sim.start("b");
            sim.pass(SECOND).await;
            sim.force_away(&name);
            sim.pass(SECOND).await;
            (!is_witnessed).then(|| leader.terminated.cancel());
            sim.force_away_during_publish("vb").await;
            sim.pass(MINUTE).await;
            assert_eq!((sim.calls(Operation::Detach), sim.notes("vb")), (0, vec![MaybeMounted]));
        });
    }
}

#[test]
fn an_undo_waits_until_the_notes_of_its_volume_are_cached() {
    scenario("--leader-election", async |sim| {
        let leader = sim.start("a");
        sim.pass(SECOND).await;
        let standby = sim.start("b");
        sim.pass(SECOND).await;
        [Attachments, Volumes]
            .into_iter()
            .for_each(|resource| sim.set_watch_fault(&standby, resource, WatchFault::Stalled));
        sim.force_away(&sim.attached("v", "n").await);
        sim.until(|| sim.notes("v") == [MaybeMounted]).await;
        leader.terminated.cancel();
        sim.set_watch_fault(&standby, Attachments, WatchFault::Compacted);
        sim.force_away_during_publish("v").await;
        sim.pass(MINUTE).await;
        sim.set_watch_fault(&standby, Volumes, WatchFault::None);
        sim.pass(10 * MINUTE).await;
        assert_eq!((sim.calls(Operation::Detach), sim.notes("v")), (0, vec![MaybeMounted]));
    });
}

#[test]
fn an_undo_does_not_wait_for_a_volume_without_notes() {
    scenario("", async |sim| {
        let leader = sim.start("a");
        sim.pass(SECOND).await;
        sim.set_watch_fault(&leader, Volumes, WatchFault::Stalled);
        sim.force_away_during_publish("v").await;
        sim.pass(10 * SECOND).await;
        assert_eq!((sim.calls(Operation::Detach), sim.published()), (1, vec![]));
    });
}

#[test]
fn a_successor_that_takes_a_note_off_an_uncached_volume_answers_for_the_disk() {
    scenario("--leader-election", async |sim| {
        let leader = sim.start("a");
        sim.pass(SECOND).await;
        let standby = sim.start("b");
        sim.pass(SECOND).await;
        sim.set_watch_fault(&standby, Volumes, WatchFault::Stalled);
        sim.force_away_during_publish("v").await;
        leader.killed.cancel();
        sim.until(|| standby.leads()).await;
        sim.fail_request("patch notes", Fault::LateReply(2 * SECOND));
        let successor = sim.attach("v", "n");
        sim.until(|| sim.notes("v").is_empty()).await;
        sim.delete(&successor);
        sim.pass(MINUTE).await;
        assert_eq!((sim.calls(Operation::Attach), sim.is_gone(&successor), sim.published()), (1, true, vec![]));
    });
}

#[test]
fn notes_that_cannot_be_read_are_kept_and_forbid_an_undo() {
    scenario("", async |sim| {
        sim.start("a");
        let newer = Some(Box::new(crate::model::OrphanNotes::parse(br#"{"version":2}"#)));
        sim.add_volume("v", Kind::default());
        sim.edit(|volumes: &mut Table<Volume>| _ = volumes.update("v", |it| it.notes = newer));
        sim.force_away_during_publish("v").await;
        sim.pass(10 * MINUTE).await;
        assert_eq!((sim.calls(Operation::Detach), sim.count("patch notes"), sim.count("VolumeAbandoned")), (0, 0, 1));
    });
}

#[test]
fn a_listing_reports_what_it_shows_twice_and_nothing_is_stored_or_called() {
    scenario("--reconcile-sync=1m", async |sim| {
        sim.add_node("n");
        sim.add_volume("v", Kind::default());
        let listed = [("v", "n-0"), ("v", "elsewhere"), ("unknown", "n-0")];
        listed.iter().for_each(|(disk, node_id)| sim.put_on(disk, node_id));
        sim.start("a");
        for reports in [0, 1, 1, 1] {
            sim.pass(MINUTE / 2).await;
            assert_eq!(sim.count("VolumeAbandoned"), reports);
            sim.pass(MINUTE / 2).await;
        }
        assert_eq!((sim.writes(), sim.backend.borrow().calls.len()), (0, 0));
    });
}

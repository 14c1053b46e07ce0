//! Unpublishes for an attachment that is gone: undos, and repeats for an attach that lands late.

use super::*;
use crate::model::OrphanKind::*;

impl Sim {
    fn unpublish_seconds(&self) -> Vec<u64> {
        let calls = &self.backend.borrow().calls;
        calls.iter().filter(|call| call.operation == Operation::Detach).map(|call| call.at.as_secs()).collect()
    }

    /// Deletes the attachment of `v` to `n` after its publish has timed out, 30 s before that lands.
    async fn detach_before_the_publish_lands(&self) {
        self.backend.borrow_mut().traits.confirms_early = true;
        self.answer(Operation::Attach, Answer::ok(46_000));
        let name = self.attach("v", "n");
        self.pass(16 * SECOND).await;
        self.heal();
        self.delete(&name);
        assert!(self.until(|| self.is_gone(&name)).await < MOMENT);
    }
}

#[test]
fn a_deletion_that_races_the_status_write_is_undone_only_if_its_event_shows_that_it_won() {
    let cases = [
        (Fault::LateRequest(2 * SECOND), WatchFault::None, true),
        (Fault::LateRequest(2 * SECOND), WatchFault::Compacted, false),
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
            sim.set_watch_fault(&leader, Attachments, WatchFault::Stalled);
            sim.pass(SECOND).await;
            sim.force_away(&name);
            // The reply to the write comes first, and must not swallow the event.
            sim.pass(5 * SECOND).await;
            sim.set_watch_fault(&leader, Attachments, watch);
            sim.pass(MINUTE).await;
            let is_clear = (sim.published().is_empty(), sim.notes("v").is_empty());
            assert_eq!(is_clear, (is_undone, is_undone), "{write:?} {watch:?}");
        });
    }
}

#[test]
fn nothing_is_undone_if_the_finalizer_was_stripped_first() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        sim.answer(Operation::Attach, Answer { code: Code::Internal, ..Answer::ok(1) });
        let name = sim.attach("v", "n");
        sim.pass(SECOND).await;
        sim.strip(&name);
        sim.delete(&name);
        sim.pass(10 * MINUTE).await;
        assert_eq!((sim.calls(Operation::Detach), sim.notes("v")), (0, vec![MaybeMounted]));
    });
}

#[test]
fn an_undo_is_tried_for_an_hour_and_outlasts_its_volume() {
    for (outage, is_undone) in [(50, true), (70, false)] {
        scenario("", async |sim| {
            sim.start("a");
            sim.force_away_during_publish("v").await;
            sim.answer(Operation::Detach, Answer::refuse(Code::Unavailable));
            sim.delete_volume("v");
            assert!(sim.until(|| !sim.has_volume("v")).await < MOMENT);
            sim.pass(outage * MINUTE).await;
            sim.heal();
            sim.pass(20 * MINUTE).await;
            assert_eq!((sim.published().is_empty(), sim.count("VolumeAbandoned")), (is_undone, u32::from(!is_undone)));
        });
    }
}

#[test]
fn an_undo_ends_when_it_times_out_or_its_note_is_forgotten() {
    for answer in [Answer::HANG, Answer::refuse(Code::Internal)] {
        scenario("--retry-interval-start=1m", async |sim| {
            let leader = sim.start("a");
            sim.force_away_during_publish("v").await;
            sim.answer(Operation::Detach, answer);
            sim.pass(10 * SECOND).await;
            if answer.code == Code::Internal {
                sim.set_watch_fault(&leader, Volumes, WatchFault::Stalled);
                sim.edit(|all: &mut Table<Volume>| _ = all.update("v", |it| it.notes = None));
            }
            sim.pass(30 * MINUTE).await;
            assert_eq!(sim.calls(Operation::Detach), 1);
        });
    }
}

#[test]
fn a_successor_keeps_the_disk_under_any_name_and_id() {
    for (volume, is_registered_anew) in [("v", false), ("vb", false), ("v", true), ("vb", true)] {
        scenario("", async |sim| {
            sim.backend.borrow_mut().traits.keeps_machines = true;
            sim.start("a");
            sim.force_away_during_publish("v").await;
            is_registered_anew.then(|| sim.add_node("n"));
            sim.attached(volume, "n").await;
            sim.pass(10 * MINUTE).await;
            assert_eq!((sim.calls(Operation::Detach), sim.published().len()), (0, 1));
        });
    }
}

#[test]
fn a_successor_that_the_cache_has_yet_to_show_keeps_the_disk() {
    scenario("", async |sim| {
        let leader = sim.start("a");
        sim.force_away_during_publish("v").await;
        sim.set_watch_fault(&leader, Attachments, WatchFault::Stalled);
        sim.attach("v", "n");
        sim.pass(10 * MINUTE).await;
        assert_eq!(sim.calls(Operation::Detach), 0);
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
        assert_eq!(sim.calls(Operation::Detach), 0);
        sim.delete(&name);
        assert!(sim.until(|| sim.published().is_empty() && sim.notes("v").is_empty()).await <= 5 * MINUTE);
    });
}

#[test]
fn an_undo_ends_for_good_once_a_single_node_disk_is_attached_anywhere() {
    for (kind, is_undone) in [(Kind::default(), false), (SHARED, true)] {
        scenario("--retry-interval-start=1m", async |sim| {
            sim.start("a");
            sim.add_volume("v", kind);
            sim.force_away_during_publish("v").await;
            sim.answer(Operation::Detach, Answer::refuse(Code::Unavailable));
            sim.pass(10 * SECOND).await;
            sim.heal();
            let other = sim.attached("v", "m").await;
            sim.strip(&other);
            sim.delete_in_use(&other);
            sim.pass(10 * MINUTE).await;
            assert_eq!(sim.published().len(), if is_undone { 1 } else { 2 });
        });
    }
}

#[test]
fn an_inline_volume_is_undone_too() {
    scenario("", async |sim| {
        sim.start("a");
        sim.add_node("n");
        sim.answer(Operation::Attach, Answer::ok(8000));
        let inline = sim.attach_inline("inline", "n");
        sim.pass(SECOND).await;
        sim.force_away(&inline);
        sim.pass(MINUTE).await;
        assert_eq!((sim.calls(Operation::Detach), sim.published()), (1, vec![]));
    });
}

#[test]
fn forcing_a_hung_detach_frees_the_volume_but_a_hung_undo_does_not() {
    scenario("--leader-election --timeout=1m", async |sim| {
        sim.start("a");
        let old = sim.attached("v", "dead").await;
        sim.force_away_during_publish("w").await;
        sim.answer(Operation::Detach, Answer::HANG);
        sim.delete(&old);
        sim.pass(10 * SECOND).await;
        let [forced, undone] = ["v", "w"].map(|volume| sim.attach(volume, "m"));
        sim.pass(SECOND).await;
        sim.force_away(&old);
        assert!(sim.until(|| sim.is_attached(&forced)).await < MOMENT);
        assert!(sim.until(|| sim.is_attached(&undone)).await > 50 * SECOND);
    });
}

#[test]
fn an_attach_that_lands_after_its_detach_is_undone_by_a_repeat() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        sim.detach_before_the_publish_lands().await;
        sim.pass(30 * MINUTE).await;
        assert_eq!((sim.unpublish_seconds(), sim.published(), sim.count("patch notes")), (vec![16, 31, 76], vec![], 0));
    });
}

#[test]
fn no_repeat_follows_once_the_disk_is_attached_again() {
    for node in ["n", "m"] {
        scenario("", async |sim| {
            sim.start("a");
            sim.detach_before_the_publish_lands().await;
            sim.attached("v", node).await;
            sim.pass(30 * MINUTE).await;
            assert_eq!(sim.unpublish_seconds(), [16], "{node}");
        });
    }
}

#[test]
fn a_detach_is_not_repeated_after_an_attach_or_a_plain_refusal() {
    for answer in [Answer::ok(1), Answer::refuse(Code::Internal)] {
        scenario(NO_RETRY, async |sim| {
            sim.start("a");
            sim.answer(Operation::Attach, answer);
            let name = sim.attach("v", "n");
            sim.pass(SECOND).await;
            sim.keep(&name);
            sim.delete(&name);
            sim.pass(10 * MINUTE).await;
            assert_eq!(sim.calls(Operation::Detach), 1);
        });
    }
}

//! What a volume's life costs, and when a failure is tried again.

use super::*;
use crate::model::Attachment;

const REFUSED: Answer = Answer::refuse(Code::Internal);

#[test]
fn a_whole_life_costs_five_writes_and_two_calls() {
    scenario("", async |sim| {
        sim.start("a");
        let name = sim.attached("v", "n").await;
        sim.delete_volume("v");
        sim.pass(MINUTE).await;
        assert!(sim.has_volume("v"));
        sim.delete(&name);
        sim.pass(60 * MINUTE).await;
        assert!(sim.is_gone(&name) && !sim.has_volume("v"));
        assert_eq!((sim.writes(), sim.backend.borrow().calls.len()), (5, 2));
    });
}

#[test]
fn a_volume_is_released_when_only_a_list_shows_that_another_drivers_attachment_is_gone() {
    scenario("", async |sim| {
        let process = sim.start("a");
        sim.delete(&sim.attached("v", "n").await);
        let foreign = sim.create(Attachment { attacher: "other".into(), ..sim.attachment("v", "m") });
        sim.delete_volume("v");
        sim.pass(SECOND).await;
        sim.set_watch_fault(&process, Attachments, WatchFault::Stalled);
        sim.force_away(&foreign);
        sim.pass(SECOND).await;
        assert!(sim.has_volume("v"));
        sim.set_watch_fault(&process, Attachments, WatchFault::Compacted);
        assert!(sim.until(|| !sim.has_volume("v")).await < 2 * SECOND);
    });
}

#[test]
fn failures_back_off_whatever_resyncs_relists_and_wake_ups_happen() {
    scenario("--retry-interval-start=10s --resync=1s", async |sim| {
        let process = sim.start("a");
        sim.answer(Operation::Attach, REFUSED);
        sim.attach("v", "n");
        for second in 0..1300 {
            sim.set_watch_fault(&process, Resource::ALL[second % 3], WatchFault::Compacted);
            (second == 100).then(|| sim.touch_volume("v"));
            sim.pass(SECOND).await;
        }
        let mut times: Vec<_> = sim.backend.borrow().calls.iter().map(|call| call.at.as_secs_f64()).collect();
        assert_eq!(times.remove(4).round(), 100.0, "the woken try");
        for (pair, nominal) in times.windows(2).zip([10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0]) {
            assert!((0.8 * nominal..nominal + 0.1).contains(&(pair[1] - pair[0])), "{times:?}");
        }
        assert!(times.len() >= 8);
    });
}

#[test]
fn a_backoff_ends_when_its_cause_may_be_gone() {
    let retry = |sim: &Sim| {
        let name = sim.attachment("v", "n").meta.name;
        sim.edit(|all: &mut Table<Attachment>| _ = all.update(&name, |it| it.retry += 1));
    };
    let cases: [(&str, Happening, usize); 7] = [
        ("its CSINode changes", |sim| sim.add_node("n"), 1),
        ("its volume changes", |sim| sim.touch_volume("v"), 1),
        ("a detach on its node", |sim| sim.delete(&sim.attachment("w", "n").meta.name), 1),
        ("a detach of its volume", |sim| sim.delete(&sim.attachment("v", "m").meta.name), 1),
        ("an operator asks", retry, 1),
        ("another CSINode changes", |sim| sim.add_node("m"), 0),
        ("an unrelated detach", |sim| sim.delete(&sim.attachment("w", "m").meta.name), 0),
    ];
    for (case, happen, tries) in cases {
        scenario(NO_RETRY, async |sim| {
            sim.start("a");
            for (volume, node) in [("w", "n"), ("v", "m"), ("w", "m")] {
                sim.attached(volume, node).await;
            }
            sim.answer(Operation::Attach, REFUSED);
            sim.attach("v", "n");
            sim.pass(SECOND).await;
            happen(&sim);
            sim.pass(SECOND).await;
            assert_eq!(sim.calls(Operation::Attach), 4 + tries, "{case}");
        });
    }
}

#[test]
fn a_change_during_the_failing_call_is_not_missed_and_skips_one_backoff_only() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        sim.answer(Operation::Attach, Answer { after: SECOND, ..REFUSED });
        sim.attach("v", "n");
        sim.pass(SECOND / 2).await;
        sim.touch_volume("v");
        sim.pass(MINUTE).await;
        assert_eq!(sim.calls(Operation::Attach), 2);
    });
}

#[test]
fn a_detach_and_a_successor_inherit_no_backoff() {
    scenario("", async |sim| {
        sim.start("a");
        sim.answer(Operation::Attach, REFUSED);
        let name = sim.attach("v", "n");
        sim.pass(20 * MINUTE).await;
        sim.delete(&name);
        assert!(sim.until(|| sim.is_gone(&name)).await < MOMENT);
        sim.heal();
        sim.attach("v", "n");
        assert!(sim.until(|| sim.is_attached(&name)).await < MOMENT);
    });
}

#[test]
fn an_api_outage_pauses_briefly_and_repeats_no_call() {
    scenario("", async |sim| {
        sim.start("a");
        sim.fail_request("patch attached", Fault::Refused(500));
        let name = sim.attach("v", "n");
        sim.pass(60 * MINUTE).await;
        sim.on_request(|_| Fault::Refused(500));
        let other = sim.attach("w", "n");
        sim.pass(60 * MINUTE).await;
        sim.heal();
        assert!(sim.until(|| sim.is_attached(&name) && sim.is_attached(&other)).await <= 15 * SECOND);
        assert_eq!(sim.calls(Operation::Attach), 2);
    });
}

#[test]
fn a_status_that_cannot_be_written_neither_stops_nor_hastens_the_calls() {
    scenario("--retry-interval-start=10s", async |sim| {
        sim.start("a");
        sim.answer(Operation::Attach, REFUSED);
        sim.fail_request("patch error", Fault::Refused(500));
        sim.attach("v", "n");
        sim.pass(10 * MINUTE).await;
        assert!((4..=8).contains(&sim.calls(Operation::Attach)), "{}", sim.calls(Operation::Attach));
    });
}

#[test]
fn a_finalizer_that_keeps_failing_to_be_written_shows_in_the_status() {
    for patch in ["patch intent", "patch volume's finalizer"] {
        for fault in [Fault::Refused(500), Fault::Refused(403), Fault::LateRequest(60 * MINUTE)] {
            scenario("", async |sim| {
                sim.start("a");
                sim.fail_request(patch, fault);
                let name = sim.attach("v", "n");
                assert!(sim.until(|| sim.error(&name).is_some()).await < 15 * SECOND, "{patch} {fault:?}");
                assert!(sim.store.borrow().attachments.objects[&name].meta.finalizers.is_empty());
            });
        }
    }
}

#[test]
fn repairs_back_off_while_the_listing_omits_a_volume_and_end_when_it_is_back() {
    scenario("--reconcile-sync=1m", async |sim| {
        sim.start("a");
        sim.attached("v", "n").await;
        let pair = sim.published().remove(0);
        let lose_for = async |minutes| {
            let before = sim.calls(Operation::Attach);
            for _ in 0..minutes * 2 {
                sim.lose(&pair);
                sim.pass(MINUTE / 2).await;
            }
            sim.calls(Operation::Attach) - before
        };
        assert_eq!(lose_for(20).await, 4);
        sim.put_on(&pair.0, &pair.1);
        sim.pass(2 * MINUTE).await;
        assert_eq!(lose_for(1).await, 1);

        // The volume is being deleted, so no repair can succeed.
        sim.delete_volume("v");
        lose_for(5).await;
        sim.put_on(&pair.0, &pair.1);
        sim.pass(2 * MINUTE).await;
        let writes = sim.writes();
        sim.pass(20 * MINUTE).await;
        assert_eq!(sim.writes(), writes);
    });
}

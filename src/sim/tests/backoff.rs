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
        let woken = times.iter().position(|time| (100.0..100.1).contains(time)).expect("the woken try");
        times.remove(woken);
        for (pair, nominal) in times.windows(2).zip([10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0]) {
            assert!((0.5 * nominal..f64::min(1.2 * nominal, 300.0) + 0.1).contains(&(pair[1] - pair[0])), "{times:?}");
        }
        assert!(times.len() >= 8);
    });
}

#[test]
fn a_backoff_ends_when_its_cause_may_be_gone() {
    let cases: [(&str, Happening, usize); 9] = [
        ("its CSINode changes", |sim| sim.add_node("n"), 1),
        ("its volume changes", |sim| sim.touch_volume("v"), 1),
        ("a detach on its node", |sim| sim.delete(&sim.attachment("w", "n").meta.name), 1),
        ("a detach of its volume", |sim| sim.delete(&sim.attachment("v", "m").meta.name), 1),
        ("an operator asks", |sim| sim.retry(&sim.attachment("v", "n").meta.name), 1),
        ("it gets a label", |sim| sim.update(&sim.attachment("v", "n").meta.name, |it| it.others_metadata += 1), 1),
        ("it gets a finalizer", |sim| sim.keep(&sim.attachment("v", "n").meta.name), 1),
        ("another CSINode changes", |sim| sim.add_node("m"), 0),
        ("an unrelated detach", |sim| sim.delete(&sim.attachment("w", "m").meta.name), 0),
    ];
    for (case, happen, tries) in cases {
        scenario(NO_RETRY, async |sim| {
            sim.start("a");
            ["v", "w"].into_iter().for_each(|volume| sim.add_volume(volume, SHARED));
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
        assert!((3..=5).contains(&lose_for(20).await));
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

#[test]
fn a_retry_costs_one_request_and_an_attach_of_a_protected_volume_two() {
    scenario("", async |sim| {
        sim.start("a");
        sim.delete(&sim.attached("v", "n").await);
        sim.pass(SECOND).await;
        let requests = || {
            sim.writes()
                + ["attachment", "volume", "node"].map(|it| sim.count(&format!("get {it}"))).iter().sum::<u32>()
        };
        let before = requests();
        sim.attached("v", "n").await;
        assert_eq!(requests() - before, 2);

        sim.answer(Operation::Attach, REFUSED);
        sim.attach("w", "n");
        sim.pass(MINUTE).await;
        let before = (requests(), sim.calls(Operation::Attach));
        sim.pass(60 * MINUTE).await;
        assert_eq!((requests() - before.0) as usize, sim.calls(Operation::Attach) - before.1);
    });
}

#[test]
fn a_listing_that_shows_the_goal_as_reached_ends_a_backoff_in_both_directions() {
    scenario(&format!("{NO_RETRY} --reconcile-sync=10s"), async |sim| {
        sim.start("a");
        let lost_answer = Answer { code: Code::Internal, ..Answer::ok(1) };
        sim.on_call(move |_| lost_answer);
        let name = sim.attach("v", "n");
        sim.pass(SECOND).await;
        sim.heal();
        assert!(sim.until(|| sim.is_attached(&name)).await < 10 * SECOND);
        sim.on_call(move |_| lost_answer);
        sim.delete(&name);
        sim.pass(SECOND).await;
        sim.heal();
        assert!(sim.until(|| sim.is_gone(&name)).await < 10 * SECOND);
    });
}

#[test]
fn the_retry_annotation_repairs_what_says_attached() {
    scenario("", async |sim| {
        sim.start("a");
        let name = sim.attached("v", "n").await;
        sim.lose(&("v".into(), "n-0".into()));
        sim.retry(&name);
        sim.pass(MINUTE).await;
        assert_eq!((sim.published().len(), sim.calls(Operation::Attach), sim.is_attached(&name)), (1, 2, true));
    });
}

#[test]
fn a_passing_error_of_an_attach_reaches_the_status_when_the_grace_ends_and_any_other_at_once() {
    let hangs_later = Answer::HANG;
    for (flags, first, later, seconds) in [
        (NO_RETRY, Code::Unavailable, REFUSED, 30),
        (NO_RETRY, Code::Aborted, REFUSED, 30),
        ("--timeout=1h", Code::DeadlineExceeded, hangs_later, 30),
        ("", Code::Unavailable, REFUSED, 1),
        (NO_RETRY, Code::ResourceExhausted, REFUSED, 0),
    ] {
        scenario(&format!("--transient-error-grace=30s {flags}"), async |sim| {
            sim.start("a");
            let mut first_answer = Some(Answer::refuse(first));
            sim.on_call(move |_| first_answer.take().unwrap_or(later));
            let name = sim.attach("v", "n");
            assert!(sim.until(|| sim.count("AttachFailed") > 0).await < MOMENT);
            let took = sim.until(|| sim.error(&name).is_some()).await;
            assert_eq!(took.as_secs_f64().round(), f64::from(seconds), "{first:?} {flags}");
        });
    }
}

#[test]
fn the_grace_hides_neither_a_failed_detach_nor_a_newer_error_and_writes_none_after_a_success() {
    scenario("--transient-error-grace=30s", async |sim| {
        sim.start("a");
        let unavailable = Answer::refuse(Code::Unavailable);
        sim.on_call(move |_| unavailable);
        let name = sim.attach("v", "n");
        sim.pass(3 * SECOND).await;
        sim.heal();
        sim.pass(MINUTE).await;
        assert_eq!((sim.is_attached(&name), sim.count("patch error")), (true, 0));

        sim.on_call(move |_| unavailable);
        sim.delete(&name);
        assert!(sim.until(|| sim.error(&name).is_some()).await < MOMENT);

        sim.answer(Operation::Attach, Answer::refuse(Code::ResourceExhausted));
        let full = sim.attach("w", "m");
        sim.pass(MOMENT).await;
        sim.on_call(move |_| unavailable);
        assert!(sim.until(|| sim.error(&full).unwrap().contains("Unavailable")).await < 2 * SECOND);
    });
}

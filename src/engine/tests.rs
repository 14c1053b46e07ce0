//! The queues, on virtual time.

use std::time::Duration;

use super::{rig::Rig, *};
use crate::model::{CallError, Change, Code, SecretRef, fixtures::*};

const SECOND: Duration = Duration::from_secs(1);

fn refusal() -> Outcome {
    Outcome::CallFailed(CallError { code: Code::Internal, description: "no".into(), from_driver: true })
}

fn is_publish(task: &Task) -> bool {
    matches!(task.request, Request::Publish(_))
}

/// A leader whose driver refuses every publish, one second after the first refusal for `v-n`.
fn backing_off() -> Rig {
    let mut rig = Rig::leading(10);
    rig.fault = |task| is_publish(task).then(refusal);
    rig.create("v", "n");
    rig.pass(SECOND);
    rig
}

#[test]
fn a_whole_life_costs_five_writes_and_two_calls() {
    let mut rig = Rig::leading(10);
    rig.create("v", "n");
    assert!(rig.attachments["v-n"].attached);
    rig.delete_volume("v");
    assert!(rig.volumes.contains_key("v"));
    rig.delete("v-n");
    rig.engine.resync(rig.now);
    rig.pass(3600 * SECOND);
    assert!(rig.attachments.is_empty() && rig.volumes.is_empty());
    assert_eq!((rig.writes, rig.calls.len()), (5, 2));
    assert_eq!(rig.engine.next_due(), None);
}

#[test]
fn failures_back_off_whatever_resyncs_and_relists_happen() {
    let mut rig = Rig::leading(10);
    rig.fault = |task| is_publish(task).then(refusal);
    rig.create("v", "n");
    for _ in 0..3000 {
        rig.engine.resync(rig.now);
        rig.relist();
        rig.pass(SECOND / 2);
    }
    let gaps = rig.calls.windows(2).map(|pair| (pair[1].0 - pair[0].0).as_secs_f64());
    for (gap, nominal) in gaps.zip([10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0]) {
        assert!((0.8 * nominal..=nominal).contains(&gap), "{gap} for {nominal}");
    }
    assert!(rig.calls.len() >= 8);
}

#[test]
fn a_backoff_ends_when_its_cause_may_be_gone() {
    type Happening = fn(&mut Rig);
    let cases: [(&str, Happening, usize); 6] = [
        ("its CSINode changes", |rig| rig.touch_node("n"), 2),
        ("its volume changes", |rig| rig.touch_volume("v"), 2),
        ("a detach on its node", |rig| rig.detach_one("w", "n"), 2),
        ("a detach of its volume", |rig| rig.detach_one("v", "m"), 2),
        ("another CSINode changes", |rig| rig.touch_node("m"), 1),
        ("an unrelated detach", |rig| rig.detach_one("w", "m"), 1),
    ];
    for (name, happen, publishes) in cases {
        let mut rig = backing_off();
        happen(&mut rig);
        assert_eq!(rig.calls_like("publish"), publishes, "{name}");
    }
}

#[test]
fn a_change_during_the_failing_call_is_not_missed() {
    let mut rig = Rig::leading(10);
    rig.hangs = is_publish;
    rig.create("v", "n");
    rig.touch_node("n");
    rig.end_hung(Some(refusal()));
    assert_eq!(rig.calls_like("publish"), 2);
}

#[test]
fn a_detach_and_a_successor_inherit_no_backoff() {
    let mut rig = backing_off();
    rig.pass(1000 * SECOND);
    rig.delete("v-n");
    assert!(rig.attachments.is_empty());
    rig.fault = |_| None;
    rig.create("v", "n");
    assert!(rig.attachments["v-n"].attached);
}

#[test]
fn a_hung_node_delays_no_other_and_its_waiters_can_be_deleted() {
    let mut rig = Rig::leading(10);
    rig.hangs = |task| is_publish(task) && &*task.attachment.node == "hung";
    (0..100).for_each(|n| rig.create(&format!("v{n}"), "hung"));
    assert_eq!(rig.hung.len(), 8);
    assert_eq!(rig.engine.backlog(Operation::Attach).0, 100);

    rig.delete("v99-hung");
    rig.create("v99", "fine");
    assert!(rig.attachments["v99-fine"].attached);

    rig.hangs = |_| false;
    rig.end_hung(None);
    assert_eq!(rig.engine.backlog(Operation::Attach), (0, None));
}

#[test]
fn a_single_node_volume_has_one_call_at_a_time() {
    let mut rig = Rig::leading(10);
    rig.create("v", "a");
    rig.hangs = |task| matches!(task.request, Request::Unpublish(_));
    rig.delete("v-a");
    rig.create("v", "b");
    rig.create("v", "c");
    rig.delete("v-b");
    assert_eq!(rig.calls.len(), 2);
    rig.end_hung(None);
    assert!(rig.attachments["v-c"].attached);
}

#[test]
fn a_secret_is_read_again_after_a_long_wait_for_a_slot() {
    let mut rig = Rig::leading(1);
    rig.secret = Some(Arc::new(SecretRef { namespace: "ns".into(), name: "login".into() }));
    rig.hangs = |task| is_publish(task) && task.attachment.meta.name.starts_with("slow");
    ["slow", "v"].into_iter().for_each(|volume| rig.create(volume, "n"));
    rig.pass(5 * SECOND);
    assert_eq!(rig.secret_reads, 2);
    rig.end_hung(None);
    assert_eq!((rig.secret_reads, rig.attachments["v-n"].attached), (3, true));
}

#[test]
fn an_api_outage_pauses_briefly_and_repeats_no_call() {
    let mut rig = Rig::leading(10);
    rig.fault =
        |task| matches!(task.request, Request::Write(Change::Attached(_))).then(|| Outcome::Unanswered("500".into()));
    rig.create("v", "n");
    rig.pass(3600 * SECOND);
    rig.fault = |_| None;
    rig.pass(15 * SECOND);
    assert_eq!((rig.attachments["v-n"].attached, rig.calls.len()), (true, 1));
}

#[test]
fn a_status_that_cannot_be_written_does_not_stop_the_retries() {
    let mut rig = Rig::leading(10);
    rig.fault = |task| match task.request {
        Request::Publish(_) => Some(refusal()),
        Request::Write(Change::Failed(_)) => Some(Outcome::Unanswered("500".into())),
        _ => None,
    };
    rig.create("v", "n");
    rig.pass(120 * SECOND);
    assert!((3..6).contains(&rig.calls.len()), "{:?}", rig.calls);
}

#[test]
fn a_publish_for_a_vanished_attachment_is_undone_before_its_volume_goes() {
    let mut rig = Rig::leading(10);
    rig.hangs = is_publish;
    rig.create("v", "n");
    rig.force("v-n");
    rig.delete_volume("v");
    assert!(rig.volumes.contains_key("v"));
    rig.end_hung(None);
    assert_eq!((rig.calls_like("unpublish"), rig.volumes.len()), (1, 0));
}

#[test]
fn an_undo_that_keeps_failing_is_given_up_with_a_warning() {
    let mut rig = Rig::leading(10);
    rig.fault = |task| task.request.is_call().then(refusal);
    rig.create("v", "n");
    rig.force("v-n");
    rig.pass(36_000 * SECOND);
    assert_eq!(rig.calls_like("unpublish"), 11);
    assert!(matches!(rig.notices.last(), Some(Notice::Abandoned)) && rig.engine.next_due().is_none());
}

#[test]
fn a_disk_that_may_be_mounted_is_never_undone() {
    let mut rig = Rig::leading(10);
    rig.create("v", "n");
    rig.force("v-n");
    rig.hangs = is_publish;
    rig.create("v", "n");
    rig.force("v-n");
    rig.end_hung(None);
    assert_eq!(rig.calls_like("unpublish"), 0);
}

#[test]
fn a_new_leader_releases_no_volume_on_the_word_of_its_cache() {
    let mut rig = Rig::leading(10);
    rig.create("v", "n");
    rig.delete("v-n");
    rig.engine.end_term();
    // The other replica attaches it again, and our watch does not tell.
    rig.attachments.insert("v-n".into(), attached("v", "n"));
    rig.delete_volume("v");
    rig.engine.begin_term(rig.now);
    rig.settle();
    assert!(rig.volumes.contains_key("v"));
}

#[test]
fn repairs_back_off_while_the_listing_omits_a_volume() {
    let mut rig = Rig::leading(10);
    rig.create("v", "n");
    let mut list_each_minute = |minutes, shown: bool| {
        let before = rig.calls.len();
        for _ in 0..minutes {
            let mut audit = rig.engine.audit();
            shown.then(|| audit.see("handle-v", "id-n"));
            rig.engine.audit_ended(audit, rig.now);
            rig.pass(60 * SECOND);
        }
        rig.calls.len() - before
    };
    assert_eq!([list_each_minute(20, false), list_each_minute(1, true), list_each_minute(1, false)], [4, 0, 1]);
}

#[test]
fn draining_stores_results_and_starts_nothing() {
    let mut rig = Rig::leading(1);
    rig.hangs = is_publish;
    ["first", "waiting"].into_iter().for_each(|volume| rig.create(volume, "n"));
    rig.engine.drain();
    rig.create("new", "n");
    rig.end_hung(None);
    assert_eq!((rig.calls.len(), rig.attachments["first-n"].attached), (1, true));
    assert!(rig.attachments["new-n"].meta.finalizers.is_empty());
}

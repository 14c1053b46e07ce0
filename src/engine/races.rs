//! News that arrives while a request is in flight.

use std::time::Duration;

use super::{rig::Rig, *};
use crate::model::{Change, fixtures::*};

#[test]
fn a_wake_up_skips_one_backoff_only() {
    let mut rig = Rig::leading(10);
    rig.hangs = |task| task.request.is_call();
    rig.fault = |task| (task.request == Request::Write(Change::Release)).then(|| Outcome::Rejected("denied".into()));
    rig.detach_one("v", "n");
    rig.touch_node("n");
    rig.end_hung(None);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.notices.len(), 2);
}

#[test]
fn a_late_not_found_does_not_hide_a_new_volume() {
    let mut rig = Rig::leading(10);
    rig.touch_node("n");
    rig.hangs = |task| matches!(task.request, Request::ReadVolume(_));
    rig.attachments.insert("v-n".into(), attachment("v", "n"));
    rig.relist();
    rig.settle();
    assert_eq!(rig.hung.len(), 1);

    rig.hangs = |_| false;
    rig.volumes.insert("v".into(), volume("v"));
    rig.touch_volume("v");
    rig.end_hung(Some(Outcome::Volume(None)));
    assert!(rig.attachments["v-n"].attached);
}

#[test]
fn an_outdated_release_is_repeated_although_the_watch_was_first() {
    let Rig { mut engine, now, .. } = Rig::leading(10);
    let rolled_back =
        |version| Volume { meta: held(Meta { version, ..meta("v") }), migrated_to: Some("".into()), ..volume("v") };
    engine.volume_event(Event::Changed(rolled_back(2)), now);
    assert!(matches!(engine.advance(now)[..], [Effect::Release(_)]));
    engine.volume_event(Event::Changed(rolled_back(3)), now);
    engine.release_ended(&rolled_back(2).meta, Ok(Some(rolled_back(3))), now);
    assert!(matches!(engine.advance(now)[..], [Effect::Release(Meta { version: 3, .. })]));
}

#[test]
fn a_detach_does_not_leave_the_disk_to_a_claim_that_is_being_withdrawn() {
    let mut rig = Rig::leading(10);
    rig.create("v", "n");
    rig.fault = |task| match task.request {
        Request::ReadVolume(_) => Some(Outcome::Rejected("denied".into())),
        Request::Write(Change::Withdraw) => Some(Outcome::Unanswered("it may yet land".into())),
        _ => None,
    };
    let twin = Attachment { meta: meta("twin"), ..attachment("v", "n") };
    rig.attachments.insert("twin".into(), twin);
    rig.relist();
    rig.settle();
    assert!(rig.attachments["twin"].meta.is_held_by(&driver()));
    rig.delete("v-n");
    assert_eq!(rig.calls_like("unpublish"), 1);
}

#[test]
fn writes_that_have_no_effect_back_off_and_say_so() {
    let mut rig = Rig::leading(10);
    rig.fault = |task| match task.request {
        Request::Write(Change::Claim { .. }) => Some(Outcome::Written((*task.attachment).clone())),
        _ => None,
    };
    rig.create("v", "n");
    rig.pass(Duration::from_secs(60));
    assert!(rig.calls.is_empty() && rig.writes < 50, "{} writes", rig.writes);
    assert!(matches!(&rig.notices[0], Notice::Failed(failure) if failure.message.contains("do not last")));
}

#[test]
fn a_deletion_before_the_first_publish_uses_no_remembered_secret_and_needs_none() {
    let mut rig = Rig::leading(2);
    rig.secret = Some(Arc::new(crate::model::SecretRef { namespace: "ns".into(), name: "login".into() }));
    rig.hangs = |task| matches!(task.request, Request::Publish(_));
    ["slow", "waiting"].into_iter().for_each(|volume| rig.create(volume, "n"));
    rig.fault = |task| matches!(task.request, Request::ReadSecret(_)).then(|| Outcome::Rejected("not found".into()));
    rig.delete("waiting-n");
    assert_eq!((rig.calls.len(), rig.attachments.contains_key("waiting-n")), (1, false));
}

#[test]
fn an_impossible_repair_ends_when_the_volume_is_listed_again() {
    let mut rig = Rig::leading(10);
    rig.create("v", "n");
    rig.delete_volume("v");
    for shown in [false, true] {
        let mut audit = rig.engine.audit();
        shown.then(|| audit.see("handle-v", "id-n"));
        rig.engine.audit_ended(audit, rig.now);
        rig.settle();
        assert_eq!(rig.engine.next_due().is_none(), shown);
    }
}

#[test]
fn a_disk_that_a_successor_takes_over_is_not_reported_as_abandoned() {
    let mut rig = Rig::leading(10);
    rig.hangs = |task| matches!(task.request, Request::Publish(_));
    rig.create("v", "n");
    rig.force("v-n");
    rig.create("v", "n");
    rig.hangs = |_| false;
    rig.end_hung(None);
    rig.pass(Duration::from_secs(60));
    assert!(rig.attachments["v-n"].attached && rig.engine.next_due().is_none());
    assert_eq!((rig.calls_like("unpublish"), rig.notices.len()), (0, 0));
}

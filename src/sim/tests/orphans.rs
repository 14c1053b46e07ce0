//! Disks without an attachment, and their notes.

use super::*;
use crate::model::{Orphan, OrphanKind::*, OrphanNotes};

impl Sim {
    fn set_notes(&self, volume: &str, notes: Result<OrphanNotes, crate::model::Unreadable>) {
        self.edit(|all: &mut Table<Volume>| _ = all.update(volume, |it| it.notes = Some(Box::new(notes))));
    }

    /// An attachment of ours on `n-0`, whose node now has the ID `n-1`.
    async fn on_a_replaced_node(&self, earlier_id: Answer) -> Text {
        let name = self.attached("v", "n").await;
        self.add_node("n");
        self.on_call(move |call| if &*call.pair.1 == "n-0" { earlier_id } else { Answer::ok(1) });
        self.pass(SECOND).await;
        name
    }
}

#[test]
fn a_note_outlasts_the_process_and_then_causes_no_call_and_holds_no_volume() {
    for (is_killed, next) in [(true, "a"), (true, "b"), (false, "a"), (false, "b")] {
        scenario("--leader-election", async |sim| {
            let leader = sim.start("a");
            sim.force_away_during_publish("v").await;
            if is_killed { &leader.killed } else { &leader.terminated }.cancel();
            sim.until(|| leader.killed.is_cancelled()).await;
            sim.start(next);
            sim.pass(10 * MINUTE).await;
            assert_eq!((sim.calls(Operation::Detach), sim.notes("v")), (0, vec![NeverAttached]));
            sim.delete_volume("v");
            assert!(sim.until(|| !sim.has_volume("v")).await < MOMENT);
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
        sim.force_away(&name);
        sim.until(|| leader.killed.is_cancelled()).await;
        assert_eq!(sim.notes("v"), [NeverAttached]);
    });
}

#[test]
fn a_disk_that_may_be_mounted_is_noted_until_it_is_attached_again() {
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
fn what_a_standby_saw_go_is_not_reported() {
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
    });
}

#[test]
fn a_leader_that_has_not_caught_up_notes_what_it_has_attached_itself() {
    scenario("", async |sim| {
        let leader = sim.start("a");
        sim.until(|| sim.count("list") >= 3).await;
        leader.killed.cancel();
        let mut lists = 0;
        sim.on_request(move |what| {
            lists += usize::from(what == "list");
            if what == "get version" || what == "list" && lists > 3 { Fault::Refused(504) } else { Fault::None }
        });
        let leader = sim.start("a");
        let name = sim.attached("v", "n").await;
        sim.pass(MINUTE).await;
        sim.force_away(&name);
        sim.pass(SECOND).await;
        assert_eq!((leader.has_caught_up(), sim.notes("v")), (false, vec![MaybeMounted]));
    });
}

#[test]
fn without_an_election_force_is_noted_unless_it_looks_like_another_pods_detach() {
    let (busy, failing) = (Answer::refuse(Code::Aborted), Answer::refuse(Code::Internal));
    let (nothing, down): (Happening, Happening) = (|_| {}, |sim| sim.leader().unwrap().stop_driver(MINUTE));
    let marked: Happening = |sim| sim.toggle_mark(&sim.attachment("v", "n").meta.name);
    for (case, answer, happen, seconds, is_noted) in [
        ("aborted", busy, nothing, 40, false),
        ("under way", Answer::HANG, nothing, 5, false),
        ("timed out", Answer::HANG, nothing, 20, true),
        ("failed", failing, nothing, 1, true),
        ("no driver", busy, down, 5, true),
        ("mounted by hand", busy, marked, 1, true),
    ] {
        scenario(NO_RETRY, async |sim| {
            sim.start("a");
            let name = sim.attached("v", "n").await;
            sim.answer(Operation::Detach, answer);
            happen(&sim);
            sim.delete(&name);
            sim.pass(seconds * SECOND).await;
            sim.force_away(&name);
            sim.pass(SECOND).await;
            assert_eq!(!sim.notes("v").is_empty(), is_noted, "{case}");
        });
    }
}

#[test]
fn an_earlier_node_id_is_tried_once_and_holds_up_no_pod() {
    for answer in [Answer::refuse(Code::Internal), Answer::HANG] {
        scenario("--prevent-multi-attach", async |sim| {
            sim.start("a");
            let name = sim.on_a_replaced_node(answer).await;
            sim.delete(&name);
            assert!(sim.until(|| sim.is_gone(&name)).await < answer.after.min(15 * SECOND) + MOMENT);
            sim.attached("v", "m").await;
            sim.pass(120 * MINUTE).await;
            let left = (sim.calls(Operation::Detach), sim.count("VolumeAbandoned"), sim.notes("v"));
            assert_eq!(left, (2, 1, vec![EarlierNodeID]));
        });
    }
}

#[test]
fn an_earlier_node_id_is_left_while_another_attachment_uses_its_machine() {
    scenario("", async |sim| {
        sim.backend.borrow_mut().traits.keeps_machines = true;
        sim.start("a");
        let name = sim.on_a_replaced_node(Answer::ok(1)).await;
        sim.attached("vb", "n").await;
        sim.delete(&name);
        sim.until(|| sim.is_gone(&name)).await;
        assert_eq!((sim.calls(Operation::Detach), sim.published().len()), (0, 1));
    });
}

#[test]
fn a_restored_backup_takes_no_disk_from_the_first_cluster() {
    scenario("", async |sim| {
        sim.add_node("n");
        sim.add_volume("v", Kind::default());
        sim.restore("v", "n");
        sim.start("a");
        let name = sim.attached("v", "n").await;
        sim.delete(&name);
        sim.pass(10 * MINUTE).await;
        assert_eq!((sim.is_gone(&name), sim.published()), (true, vec![("v".into(), "production".into())]));
        assert_eq!(sim.calls(Operation::Detach), 1);
    });
}

#[test]
fn a_note_that_cannot_be_stored_holds_no_volume() {
    for fault in [Fault::Refused(422), Fault::LateRequest(60 * MINUTE)] {
        scenario(NO_RETRY, async |sim| {
            sim.start("a");
            sim.fail_request("patch notes", fault);
            sim.force_away(&sim.attached("v", "n").await);
            sim.pass(MINUTE).await;
            sim.delete_volume("v");
            assert!(sim.until(|| !sim.has_volume("v")).await < 11 * SECOND);
            sim.pass(SECOND).await;
            assert!(sim.events.borrow().last().unwrap().message.contains("last report"));
        });
    }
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
fn a_finalizer_that_is_stripped_is_not_put_back_and_leaves_an_orphan_although_another_keeps_the_attachment() {
    scenario("", async |sim| {
        sim.start("a");
        let name = sim.attached("v", "n").await;
        sim.keep(&name);
        sim.strip(&name);
        sim.pass(30 * MINUTE).await;
        assert!(!sim.get(&name).unwrap().meta.is_held_by(&sim.driver));
        sim.delete(&name);
        assert!(sim.until(|| sim.notes("v") == [MaybeMounted]).await < MOMENT);
    });
}

#[test]
fn a_disk_whose_handle_is_not_known_is_reported() {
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
    });
}

#[test]
fn notes_that_cannot_be_read_are_kept_and_forbid_an_undo() {
    scenario("", async |sim| {
        sim.start("a");
        sim.add_volume("v", Kind::default());
        sim.set_notes("v", OrphanNotes::parse(br#"{"version":2}"#));
        sim.force_away_during_publish("v").await;
        sim.pass(10 * MINUTE).await;
        assert_eq!((sim.calls(Operation::Detach), sim.count("patch notes"), sim.count("VolumeAbandoned")), (0, 0, 1));
    });
}

#[test]
fn the_mark_of_an_overflow_goes_with_the_last_note() {
    scenario("", async |sim| {
        sim.start("a");
        sim.add_volume("v", Kind::default());
        let note =
            Orphan { node: "n".into(), node_id: "n-0".into(), time: sim.now(), kind: MaybeMounted, handle: None };
        sim.set_notes("v", Ok(OrphanNotes { orphans: vec![note], truncated: true }));
        sim.attached("v", "n").await;
        sim.until(|| sim.store.borrow().volumes.objects["v"].notes.is_none()).await;
    });
}

#[test]
fn what_two_listings_show_is_noted_on_one_volume_until_one_does_not() {
    scenario("--reconcile-sync=1m", async |sim| {
        sim.add_node("n");
        ["v", "vb"].into_iter().for_each(|volume| sim.add_volume(volume, Kind::default()));
        let listed = [("v", "n-0"), ("v", "elsewhere"), ("unknown", "n-0")];
        listed.iter().for_each(|(disk, node_id)| sim.put_on(disk, node_id));
        sim.start("a");
        for notes in [0, 1, 1, 1] {
            sim.pass(MINUTE / 2).await;
            assert_eq!((sim.count("VolumeAbandoned"), sim.notes("v").len() as u32), (notes, notes));
            sim.pass(MINUTE / 2).await;
        }
        assert_eq!((sim.writes(), sim.backend.borrow().calls.len(), sim.notes("v")), (1, 0, vec![Listed]));
        sim.lose(&("v".into(), "n-0".into()));
        assert!(sim.until(|| sim.notes("v").is_empty()).await < MINUTE);
    });
}

#[test]
fn a_note_ends_when_two_listings_show_its_disk_on_no_node_but_not_when_they_leave_it_out() {
    for (listing, notes) in [(Listing::Exact, 0), (Listing::OmitsDisks, 1)] {
        scenario("--reconcile-sync=1m", async |sim| {
            sim.backend.borrow_mut().traits.listing = listing;
            sim.start("a");
            sim.force_away(&sim.attached("v0", "n").await);
            sim.pass(SECOND).await;
            sim.lose(&("v0".into(), "n-0".into()));
            sim.pass(MINUTE + SECOND).await;
            assert_eq!(sim.notes("v0").len(), 1);
            sim.pass(MINUTE).await;
            assert_eq!(sim.notes("v0").len(), notes);
        });
    }
}

#[test]
fn more_orphans_than_fit_are_reported_once_and_stop_no_write() {
    scenario("--reconcile-sync=1m", async |sim| {
        sim.add_volume("v", SHARED);
        for node in (0..300).map(|at| format!("n{at}")) {
            sim.add_node(&node);
            sim.put_on("v", &format!("{node}-0"));
        }
        sim.start("a");
        sim.pass(30 * MINUTE).await;
        let is_truncated = sim.store.borrow().volumes.objects["v"].notes.clone().unwrap().unwrap().truncated;
        assert_eq!((sim.count("VolumeAbandoned"), sim.writes(), is_truncated), (300, 1, true));
        sim.create(sim.attachment("v", "n0"));
        sim.published().iter().skip(1).for_each(|pair| sim.lose(pair));
        sim.until(|| sim.store.borrow().volumes.objects["v"].notes.is_none()).await;
    });
}

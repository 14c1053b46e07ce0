//! Changes that arrive while a request is in flight or a key waits.

use super::*;
use crate::model::Attachment;

#[test]
fn a_secret_is_read_again_after_a_long_wait_for_a_slot() {
    scenario("--worker-threads=1", async |sim| {
        sim.start("a");
        sim.answer(Operation::Attach, Answer::ok(5000));
        sim.add_volume("v", WITH_SECRET);
        sim.attach("slow", "n");
        sim.pass(SECOND).await;
        sim.attached("v", "n").await;
        assert_eq!(sim.count("get secret"), 2);
    });
}

#[test]
fn a_deletion_before_the_first_publish_needs_neither_a_slot_nor_the_secret() {
    scenario("--worker-threads=1", async |sim| {
        sim.start("a");
        sim.answer(Operation::Attach, Answer::HANG);
        sim.add_volume("v", WITH_SECRET);
        sim.attach("slow", "n");
        sim.pass(SECOND).await;
        let name = sim.attach("v", "n");
        sim.pass(SECOND).await;
        assert_eq!(sim.count("patch intent"), 2);
        sim.store.borrow_mut().secret_exists = false;
        sim.delete(&name);
        assert!(sim.until(|| sim.is_gone(&name)).await < MOMENT);
    });
}

#[test]
fn an_attachment_that_is_left_a_disk_unpublishes_it_although_it_never_published() {
    scenario("--worker-threads=1", async |sim| {
        sim.start("a");
        let first = sim.attached("v", "n").await;
        sim.answer(Operation::Attach, Answer::HANG);
        sim.attach("slow", "m");
        sim.pass(SECOND).await;
        let twin = sim.attach("vb", "n");
        for name in [first, twin] {
            sim.pass(SECOND).await;
            sim.delete(&name);
        }
        sim.until(|| sim.published().is_empty()).await;
    });
}

#[test]
fn a_detach_does_not_leave_the_disk_to_an_intent_that_is_being_withdrawn() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        let first = sim.attached("v", "n").await;
        sim.on_request(|what| match what {
            "patch volume's finalizer" => Fault::Refused(403),
            "patch intent away" => Fault::LateRequest(MINUTE),
            _ => Fault::None,
        });
        sim.attach("vb", "n");
        sim.pass(SECOND).await;
        sim.delete(&first);
        sim.pass(2 * MINUTE).await;
        assert_eq!(sim.published(), []);
    });
}

#[test]
fn a_detach_spares_an_attachment_whose_disk_only_its_name_tells() {
    scenario("", async |sim| {
        sim.add_node("n");
        sim.add_volume("v", Kind::default());
        sim.inherit("v", "n");
        sim.edit(|volumes: &mut Table<Volume>| volumes.remove("v"));
        sim.start("a");
        let twin = sim.attached("vb", "n").await;
        sim.delete(&twin);
        sim.until(|| sim.is_gone(&twin)).await;
        assert_eq!(sim.published().len(), 1);
    });
}

#[test]
fn a_detach_spares_an_attachment_whose_disk_only_an_uncached_volume_tells() {
    for (other_volume, detaches) in [("vb", 0), ("wb", 1)] {
        scenario("", async |sim| {
            let leader = sim.start("a");
            let first = sim.attached("v", "n").await;
            sim.set_watch_fault(&leader, Volumes, WatchFault::Stalled);
            sim.add_volume(other_volume, Kind::default());
            sim.inherit(other_volume, "n");
            sim.pass(SECOND).await;
            sim.delete(&first);
            sim.pass(MOMENT).await;
            assert_eq!(sim.is_gone(&first), detaches == 1);
            sim.set_watch_fault(&leader, Volumes, WatchFault::None);
            sim.until(|| sim.is_gone(&first)).await;
            assert_eq!((sim.calls(Operation::Detach), sim.published().len()), (detaches, 1));
        });
    }
}

#[test]
fn a_write_that_hangs_holds_up_its_node_for_a_second_at_most() {
    scenario("--worker-threads=1", async |sim| {
        sim.start("a");
        sim.fail_request("patch intent", Fault::LateRequest(MINUTE));
        sim.attach("hung", "n");
        sim.pass(MOMENT).await;
        sim.heal();
        let name = sim.attach("v", "n");
        assert!(sim.until(|| sim.is_attached(&name)).await < SECOND + MOMENT);
    });
}

#[test]
fn a_late_not_found_does_not_hide_a_new_volume() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        sim.add_node("n");
        sim.fail_request("get volume", Fault::LateReply(2 * SECOND));
        let name = sim.create(sim.attachment("v", "n"));
        sim.pass(SECOND).await;
        sim.add_volume("v", Kind::default());
        assert!(sim.until(|| sim.is_attached(&name)).await < 2 * SECOND);
    });
}

#[test]
fn an_outdated_release_is_repeated_although_the_watch_was_first() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        sim.delete(&sim.attached("v", "n").await);
        sim.fail_request("patch volume's finalizer away", Fault::LateRequest(2 * SECOND));
        sim.edit(|all: &mut Table<Volume>| _ = all.update("v", |it| it.migrated_to = Some("".into())));
        sim.pass(SECOND).await;
        sim.touch_volume("v");
        assert!(sim.until(|| !sim.store.borrow().volumes.objects["v"].meta.is_held_by(&sim.driver)).await < 4 * SECOND);
    });
}

#[test]
fn writes_that_do_not_last_back_off_and_say_so() {
    scenario("--retry-interval-start=10s", async |sim| {
        sim.start("a");
        let name = sim.attach("v", "n");
        let (webhook, its_name) = (sim.clone(), name.clone());
        sim.on_request(move |what| {
            let undo = |all: &mut Table<Attachment>| _ = all.update(&its_name, |it| it.requested_at += 1);
            (what == "patch intent").then(|| webhook.edit(undo));
            Fault::None
        });
        sim.pass(MINUTE).await;
        assert!(sim.calls(Operation::Attach) == 0 && sim.writes() < 50, "{} writes", sim.writes());
        assert!(sim.error(&name).unwrap().contains("do not last"));
    });
}

#[test]
fn a_gce_disk_is_one_disk_under_every_zone_label() {
    scenario_with("pd.csi.storage.gke.io", 1, "", async |sim| {
        sim.start("a");
        sim.add_volume("v", Kind::default());
        sim.label_zone("v", "z");
        let first = sim.attached("v", "n").await;
        let record = sim.store.borrow().attachments.objects[&first].record().unwrap().clone();
        assert!(record.handle.contains("zones/UNSPECIFIED") && record.published_handle().contains("zones/z"));

        let twin = sim.attached("vb", "n").await;
        sim.delete(&twin);
        sim.until(|| sim.is_gone(&twin)).await;
        assert_eq!(sim.calls(Operation::Detach), 0);

        sim.add_node("m");
        let by_go = sim.inherit("v", "m");
        sim.label_zone("v", "y");
        [&first, &by_go].into_iter().for_each(|name| sim.delete(name));
        sim.until(|| sim.is_gone(&first) && sim.is_gone(&by_go)).await;
        let zones = |node: &str| {
            sim.backend.borrow().calls.iter().rfind(|it| it.pair.1.starts_with(node)).unwrap().handle.clone()
        };
        assert!(zones("n").contains("zones/z") && zones("m").contains("zones/y") && sim.published().is_empty());
    });
}

#[test]
fn with_one_writer_the_oldest_goes_and_the_next_follows_at_once() {
    for have_intents in [false, true] {
        scenario(&format!("--prevent-multi-attach {NO_RETRY}"), async |sim| {
            let mut names = Vec::new();
            for node in ["n", "m", "k"] {
                names.push(sim.attach("v", node));
                let intent = crate::model::Change::PublishIntent { node_id: format!("{node}-0").into(), record: None };
                let meta = sim.store.borrow().attachments.objects[names.last().unwrap()].meta.clone();
                have_intents
                    .then(|| sim.write(Actor::User, |store| store.patch_attachment(&sim.driver, &meta, &intent)));
                sim.pass(SECOND).await;
            }
            sim.start("a");
            for (at, name) in names.iter().enumerate() {
                sim.pass(MOMENT).await;
                assert!(sim.is_attached(name) && sim.published().len() == 1, "{have_intents} {at}");
                assert!(names[at + 1..].iter().all(|next| sim.error(next).unwrap().contains("published to node")));
                sim.delete(name);
            }
        });
    }
}

#[test]
fn one_writer_waits_for_an_orphan_that_may_be_mounted_until_its_note_is_removed() {
    scenario(&format!("--prevent-multi-attach {NO_RETRY}"), async |sim| {
        sim.start("a");
        sim.force_away(&sim.attached("v", "n").await);
        let next = sim.attach("v", "m");
        sim.pass(MINUTE).await;
        assert!(sim.error(&next).unwrap().contains("node \"n\""));
        sim.edit(|all: &mut Table<Volume>| _ = all.update("v", |it| it.notes = None));
        assert!(sim.until(|| sim.is_attached(&next)).await < MOMENT);
    });
}

#[test]
fn a_second_writer_waits_for_an_attachment_whose_disk_only_an_uncached_volume_tells() {
    for (other_volume, is_blocked) in [("v", true), ("vb", true), ("w", false), ("wb", false)] {
        scenario("--prevent-multi-attach", async |sim| {
            let leader = sim.start("a");
            sim.add_node("n");
            sim.pass(SECOND).await;
            sim.set_watch_fault(&leader, Volumes, WatchFault::Stalled);
            sim.add_volume(other_volume, Kind::default());
            let first = sim.inherit(other_volume, "n");
            let second = sim.attach("v", "m");
            sim.pass(SECOND).await;
            assert_eq!(sim.is_attached(&second), !is_blocked, "{other_volume}");
            sim.answer(Operation::Detach, Answer::ok(10_000));
            sim.delete(&first);
            sim.until(|| sim.is_attached(&second)).await;
            assert_eq!(sim.is_gone(&first), is_blocked, "{other_volume}");
        });
    }
}

#[test]
fn a_second_writer_waits_for_an_orphan_that_is_noted_on_an_uncached_volume() {
    scenario("--prevent-multi-attach --leader-election", async |sim| {
        let leader = sim.start("a");
        sim.pass(SECOND).await;
        let standby = sim.start("b");
        sim.pass(SECOND).await;
        sim.set_watch_fault(&standby, Volumes, WatchFault::Stalled);
        sim.force_away(&sim.attached("v", "n").await);
        sim.pass(SECOND).await;
        leader.terminated.cancel();
        let next = sim.attach("v", "m");
        sim.pass(MINUTE).await;
        assert!(sim.error(&next).unwrap().contains("node \"n\"") && sim.published().len() == 1);
    });
}

#[test]
fn a_second_writer_follows_the_detach_of_an_uncached_volume_at_once_and_not_its_forced_deletion() {
    for is_forced in [false, true] {
        scenario(&format!("--prevent-multi-attach {NO_RETRY}"), async |sim| {
            let leader = sim.start("a");
            sim.add_node("n");
            sim.pass(SECOND).await;
            sim.set_watch_fault(&leader, Volumes, WatchFault::Stalled);
            sim.add_volume("v", Kind::default());
            let (first, second) = (sim.inherit("v", "n"), sim.attach("v", "m"));
            sim.pass(SECOND).await;
            (if is_forced { Sim::force_away } else { Sim::delete })(&sim, &first);
            let wait = sim.within(10 * MINUTE, MOMENT, || sim.is_attached(&second)).await;
            assert_eq!(wait, (!is_forced).then_some(MOMENT));
        });
    }
}

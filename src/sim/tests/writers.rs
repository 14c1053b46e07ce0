//! One writer for a single-node volume, and mounts by hand.

use super::*;
use crate::model::Node;

#[test]
fn a_second_node_waits_without_a_finalizer_until_the_first_lets_go() {
    fn first(sim: &Sim) -> Text {
        sim.attachment("v", "n").meta.name
    }
    let endings: [(&str, Happening); 4] = [
        ("it is deleted, and its detach fails", |sim| sim.delete(&first(sim))),
        ("it is forced away", |sim| sim.force_away(&first(sim))),
        ("its node is deleted", |sim| sim.edit(|nodes: &mut Table<Node>| nodes.remove("n"))),
        ("its machine is replaced", |sim| sim.add_node("n")),
    ];
    for (ending, happen) in endings {
        scenario(NO_RETRY, async |sim| {
            sim.start("a");
            let first = sim.attached("v", "n").await;
            sim.answer(Operation::Detach, Answer::refuse(Code::Internal));
            let second = sim.attach("vb", "m");
            sim.pass(SECOND).await;
            let error = sim.error(&second).unwrap();
            assert!(error.contains("node \"n\"") && error.contains(&*first), "{error}");
            assert!(sim.get(&second).unwrap().meta.finalizers.is_empty());
            happen(&sim);
            assert!(sim.until(|| sim.is_attached(&second)).await < MOMENT, "{ending}");
        });
    }
}

#[test]
fn a_publish_whose_status_is_unwritten_keeps_a_second_node_off() {
    scenario("", async |sim| {
        sim.start("a");
        sim.fail_request("patch attached", Fault::Refused(500));
        ["n", "m"].into_iter().for_each(|node| _ = sim.attach("v", node));
        sim.pass(MINUTE).await;
        assert_eq!(sim.published().len(), 1);
    });
}

#[test]
fn what_is_attached_to_two_nodes_already_is_still_repaired() {
    scenario("--reconcile-sync=1m", async |sim| {
        sim.add_volume("v", Kind::default());
        ["n", "m"].into_iter().for_each(|node| _ = (sim.add_node(node), sim.inherit("v", node)));
        sim.lose(&("v".into(), "m-0".into()));
        sim.start("a");
        assert!(sim.until(|| sim.published().len() == 2).await < SECOND);
    });
}

#[test]
fn a_second_node_waits_for_an_attachment_of_the_go_attacher_whose_volume_is_not_cached() {
    scenario("", async |sim| {
        let leader = sim.start("a");
        sim.add_node("n");
        sim.pass(SECOND).await;
        sim.set_watch_fault(&leader, Volumes, WatchFault::Stalled);
        sim.add_volume("v", Kind::default());
        let (first, second) = (sim.inherit("v", "n"), sim.attach("v", "m"));
        sim.pass(MINUTE).await;
        assert!(!sim.is_attached(&second));
        sim.delete(&first);
        assert!(sim.until(|| sim.is_attached(&second)).await < MOMENT);
    });
}

#[test]
fn a_mount_by_hand_outlasts_the_deletion_of_its_attachment_and_keeps_other_nodes_off() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        let (name, twin) = (sim.attached("v", "n").await, sim.attached("vb", "n").await);
        sim.toggle_mark(&name);
        [&name, &twin].into_iter().for_each(|name| sim.delete(name));
        let second = sim.attach("v", "m");
        sim.pass(MINUTE).await;
        assert!(sim.error(&name).unwrap().contains("/mnt/rescue") && sim.error(&second).unwrap().contains("by hand"));
        assert_eq!((sim.is_gone(&twin), sim.calls(Operation::Detach)), (true, 0));
        sim.toggle_mark(&name);
        assert!(sim.until(|| sim.is_gone(&name) && sim.is_attached(&second)).await < MOMENT);
    });
}

#[test]
fn with_multi_attach_prevented_the_oldest_goes_and_the_next_follows_at_once() {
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
fn prevented_multi_attach_waits_for_an_orphan_that_may_be_mounted_until_its_note_is_removed() {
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
fn prevented_multi_attach_waits_for_an_orphan_that_is_noted_on_an_uncached_volume() {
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

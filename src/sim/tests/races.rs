//! Changes that arrive while a request is in flight or a key waits.

use super::*;
use crate::{k8s::Resource, model::Attachment};

#[test]
fn a_deletion_before_the_first_publish_needs_neither_a_worker_nor_the_secret() {
    scenario("--worker-threads=1", async |sim| {
        sim.start("a");
        sim.answer(Operation::Attach, Answer::HANG);
        sim.add_volume("v", WITH_SECRET);
        sim.attach("slow", "n");
        sim.pass(SECOND).await;
        let name = sim.attach("v", "n");
        sim.pass(SECOND).await;
        assert_eq!(sim.count("patch intent"), 1);
        sim.store.borrow_mut().secret_exists = false;
        sim.delete(&name);
        assert!(sim.until(|| sim.is_gone(&name)).await < MOMENT);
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
fn a_finalizer_means_an_unpublish_whoever_wrote_it() {
    let withdrawn = crate::model::Record { handle: "v".into(), published_as: None, secret: None, node_ids: [].into() };
    for record in [None, Some(withdrawn)] {
        scenario("--worker-threads=1", async |sim| {
            sim.start("a");
            sim.answer(Operation::Attach, Answer::ok(5000));
            sim.attach("slow", "n");
            sim.pass(SECOND).await;
            let name = sim.attach("v", "n");
            sim.pass(SECOND).await;
            let intent = crate::model::Change::PublishIntent { node_id: "n-0".into(), record };
            sim.update(&name, |it| *it = crate::model::fixtures::changed(it, &sim.driver, &intent));
            sim.put_on("v", "n-0");
            sim.delete(&name);
            sim.until(|| sim.is_gone(&name)).await;
            assert_eq!(sim.published().len(), 1);
        });
    }
}

#[test]
fn an_attachment_that_is_left_a_disk_unpublishes_it_although_its_own_publish_failed() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        let first = sim.attached("v", "n").await;
        sim.answer(Operation::Attach, Answer::refuse(Code::Internal));
        let twin = sim.attach("vb", "n");
        for (name, published) in [(first, 1), (twin, 0)] {
            sim.pass(SECOND).await;
            sim.delete(&name);
            sim.until(|| sim.is_gone(&name)).await;
            assert_eq!(sim.published().len(), published);
        }
    });
}

#[test]
fn a_volume_whose_release_is_in_flight_is_not_attached() {
    scenario("", async |sim| {
        sim.start("a");
        sim.delete(&sim.attached("v", "n").await);
        sim.fail_request("patch volume's finalizer away", Fault::LateRequest(2 * SECOND));
        sim.edit(|all: &mut Table<Volume>| _ = all.update("v", |it| it.migrated_to = Some("".into())));
        sim.pass(SECOND).await;
        sim.attached("v", "n").await;
        sim.pass(MINUTE).await;
        assert!(sim.store.borrow().volumes.objects["v"].meta.is_held_by(&sim.driver));
    });
}

#[test]
fn a_refused_record_stops_no_attach() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        let mut fault = Some(Fault::Refused(422));
        sim.on_request(move |what| fault.take_if(|_| what == "patch intent").unwrap_or(Fault::None));
        let name = sim.attach("v", "n");
        assert!(sim.until(|| sim.is_attached(&name)).await < MOMENT);
        assert!(sim.get(&name).is_some_and(|it| it.record.is_none() && it.meta.is_held_by(&sim.driver)));
    });
}

#[test]
fn a_detach_does_not_believe_a_cached_node_id_that_may_be_older_than_the_stored_one() {
    scenario("", async |sim| {
        let leader = sim.start("a");
        sim.attached("other", "n").await;
        sim.set_watch_fault(&leader, Resource::Nodes, WatchFault::Failing);
        sim.pass(MINUTE).await;
        sim.add_node("n");
        let name = sim.attached("v", "n").await;
        sim.fail_request("get node", Fault::Refused(503));
        sim.delete(&name);
        sim.pass(10 * SECOND).await;
        assert_eq!((sim.calls(Operation::Detach), sim.is_gone(&name)), (0, false));
        sim.on_request(|_| Fault::None);
        sim.until(|| sim.is_gone(&name)).await;
        assert_eq!((sim.calls(Operation::Detach), sim.published().len()), (1, 1));
    });
}

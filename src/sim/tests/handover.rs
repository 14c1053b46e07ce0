//! From one leader to the next.

use super::*;

const ELECT: &str = "--leader-election --timeout=60s";

#[test]
fn sigterm_during_a_slow_call_hands_over_within_seven_seconds() {
    scenario(ELECT, async |sim| {
        let leader = sim.start("a");
        sim.on_call(|call| Answer::ok(if &*call.pair.0 == "slow" { 12_000 } else { 1 }));
        let slow = sim.attach("slow", "n");
        sim.pass(SECOND).await;
        sim.start("b");
        sim.pass(SECOND).await;
        leader.terminated.cancel();
        sim.delete(&slow);
        let next = sim.attach("v", "m");
        assert!(sim.until(|| sim.is_attached(&next)).await < 5 * SECOND + MOMENT);
        // The cancelled publish lands after the handover, and a repeat of the unpublish comes later still.
        sim.pass(MINUTE).await;
        assert!(sim.is_gone(&slow) && sim.published().len() == 1);
    });
}

#[test]
fn the_next_leader_detaches_at_once_and_undoes_a_cancelled_publish_that_lands_later() {
    scenario(ELECT, async |sim| {
        let leader = sim.start("a");
        sim.answer(Operation::Attach, Answer::ok(12_000));
        let name = sim.attach("v", "n");
        sim.pass(SECOND).await;
        sim.delete(&name);
        leader.terminated.cancel();
        sim.until(|| leader.killed.is_cancelled()).await;
        sim.start("a2");
        assert!(sim.until(|| sim.is_gone(&name)).await < MOMENT);
        sim.until(|| !sim.published().is_empty()).await;
        sim.pass(MINUTE).await;
        assert_eq!(sim.published(), []);
    });
}

#[test]
fn a_stopping_leader_stores_results_and_starts_nothing() {
    scenario("--worker-threads=1", async |sim| {
        let leader = sim.start("a");
        sim.answer(Operation::Attach, Answer::ok(2000));
        let first = sim.attach("first", "n");
        sim.pass(MOMENT).await;
        sim.attach("waiting", "n");
        sim.pass(SECOND).await;
        leader.terminated.cancel();
        sim.attach("new", "m");
        assert!(sim.until(|| leader.killed.is_cancelled()).await < SECOND + MOMENT);
        assert_eq!((sim.calls(Operation::Attach), sim.count("patch intent"), sim.is_attached(&first)), (1, 1, true));
    });
}

#[test]
fn a_restarted_container_takes_a_long_lease_back_at_once_and_its_namesake_does_not() {
    let openshift = "--leader-election-lease-duration=137s --leader-election-renew-deadline=107s --leader-election-retry-period=26s";
    for (pod, wait) in [("a", 0..2), ("a2", 137..170)] {
        scenario(&format!("{ELECT} {openshift}"), async |sim| {
            let first = sim.start("a");
            sim.attached("before", "n").await;
            first.killed.cancel();
            sim.start(pod);
            let name = sim.attach("after", "n");
            assert!(wait.contains(&sim.until(|| sim.is_attached(&name)).await.as_secs()));
        });
    }
}

#[test]
fn a_new_leader_releases_no_volume_on_the_word_of_its_cache() {
    scenario(ELECT, async |sim| {
        let leader = sim.start("a");
        sim.delete(&sim.attached("v", "n").await);
        let standby = sim.start("b");
        sim.pass(SECOND).await;
        sim.set_watch_fault(&standby, Attachments, WatchFault::Stalled);
        sim.attached("v", "n").await;
        sim.delete_volume("v");
        sim.fail_request("list", Fault::LateRequest(3 * SECOND));
        leader.terminated.cancel();
        sim.pass(MINUTE).await;
        assert!(standby.leads() && sim.has_volume("v"));
    });
}

#[test]
fn a_new_leader_neither_repairs_nor_reports_what_the_last_one_has_detached() {
    scenario(&format!("{ELECT} --reconcile-sync=1s"), async |sim| {
        let leader = sim.start("a");
        let name = sim.attached("v", "n").await;
        let standby = sim.start("b");
        sim.pass(SECOND).await;
        sim.set_watch_fault(&standby, Attachments, WatchFault::Stalled);
        sim.delete(&name);
        sim.pass(SECOND).await;
        sim.fail_request("list", Fault::LateRequest(3 * SECOND));
        leader.terminated.cancel();
        sim.pass(MINUTE).await;
        assert!(standby.leads() && sim.events.borrow().is_empty() && sim.notes("v").is_empty());
    });
}

#[test]
fn a_new_leader_attaches_and_detaches_without_waiting_for_its_list() {
    scenario(ELECT, async |sim| {
        let leader = sim.start("a");
        let old = sim.attached("old", "n").await;
        let standby = sim.start("b");
        sim.pass(SECOND).await;
        sim.fail_request("list", Fault::LateReply(4 * SECOND));
        leader.terminated.cancel();
        sim.until(|| standby.leads()).await;
        sim.pass(MOMENT).await;
        let new = sim.attach("new", "n");
        sim.delete(&old);
        assert!(sim.until(|| sim.is_attached(&new) && sim.is_gone(&old)).await < MOMENT);
    });
}

#[test]
fn a_new_leader_keeps_its_watches_while_lists_fail() {
    scenario(ELECT, async |sim| {
        let leader = sim.start("a");
        sim.attached("old", "n").await;
        sim.start("b");
        sim.pass(SECOND).await;
        sim.on_request(|what| if matches!(what, "list" | "get version") { Fault::Refused(504) } else { Fault::None });
        leader.terminated.cancel();
        sim.pass(5 * MINUTE).await;
        let new = sim.attach("new", "n");
        assert!(sim.until(|| sim.is_attached(&new)).await < MOMENT);
    });
}

#[test]
fn a_new_leader_gives_up_a_stalled_watch_that_has_missed_nothing() {
    scenario(ELECT, async |sim| {
        let leader = sim.start("a");
        sim.attached("v", "n").await;
        sim.create(crate::model::Attachment { attacher: "other".into(), ..sim.attachment("w", "n") });
        let standby = sim.start("b");
        sim.pass(SECOND).await;
        let lists = sim.count("list");
        leader.terminated.cancel();
        sim.pass(SECOND).await;
        assert_eq!(sim.count("list") - lists, 3, "one of each resource");
        assert!(standby.has_caught_up() && standby.attachment_watchers.borrow()[0].upgrade().is_none());
    });
}

#[test]
fn deleting_the_lease_makes_no_second_leader() {
    scenario(ELECT, async |sim| {
        let replicas = ["a", "a2", "b"].map(|pod| sim.start(pod));
        for round in 0..3000 {
            sim.pass(MOMENT).await;
            assert!(replicas.iter().filter(|replica| replica.leads()).count() <= 1);
            if round % 213 == 212 {
                sim.store.borrow_mut().lease = None;
                (round % 2 == 0).then(|| sim.changed[3].notify_waiters());
            }
        }
        sim.attached("v", "n").await;
    });
}

#[test]
fn a_blind_leader_makes_way_after_the_lease_duration_and_twenty_seconds() {
    for resource in Resource::ALL {
        scenario(ELECT, async |sim| {
            let leader = sim.start("a");
            sim.pass(SECOND).await;
            let standby = sim.start("b");
            sim.pass(10 * MINUTE).await;
            assert!(leader.leads(), "a quiet cluster is not blindness");
            sim.set_watch_fault(&leader, resource, WatchFault::Failing);
            // The first failure takes two seconds to arrive.
            assert_eq!(sim.until(|| standby.leads()).await.as_secs(), 2 + 35);
        });
    }
}

#[test]
fn a_blind_replica_leads_again_on_fresh_reads_only_if_it_sees_attachments() {
    for resource in Resource::ALL {
        scenario(ELECT, async |sim| {
            let leader = sim.start("a");
            sim.attached("before", "n").await;
            sim.set_watch_fault(&leader, resource, WatchFault::Failing);
            sim.until(|| !leader.leads()).await;
            let again = sim.within(5 * MINUTE, MOMENT, || leader.leads()).await;
            assert_eq!(again.map(|wait| wait.as_secs()), (resource != Attachments).then_some(10));

            sim.add_node("n");
            let name = sim.attach("after", "n");
            sim.pass(5 * MINUTE).await;
            assert_eq!(sim.is_attached(&name), resource != Attachments);
            sim.set_watch_fault(&leader, resource, WatchFault::None);
            sim.until(|| sim.is_attached(&name)).await;
            assert!(sim.published().contains(&("after".into(), "n-1".into())));
        });
    }
}

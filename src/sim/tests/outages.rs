//! Backlogs and dead nodes, with ten workers unless said otherwise.

use super::*;

const TIMEOUT: Duration = Duration::from_secs(15);

impl Sim {
    /// So many volumes on each of so many nodes, node by node.
    fn fleet(&self, prefix: &str, nodes: usize, each: usize) -> Vec<Text> {
        let places = (0..nodes).flat_map(|node| (0..each).map(move |volume| (node, volume)));
        places
            .map(|(node, volume)| self.attach(&format!("{prefix}{node}x{volume}"), &format!("{prefix}{node}")))
            .collect()
    }

    async fn all_attached(&self, names: &[Text]) -> Duration {
        self.until(|| names.iter().all(|name| self.is_attached(name))).await
    }

    async fn detach_all(&self, names: &[Text]) -> Duration {
        names.iter().for_each(|name| self.delete(name));
        self.until(|| names.iter().all(|name| self.is_gone(name))).await
    }

    fn kill_dead_nodes(&self, others_take: u64) {
        self.on_call(move |call| if is_dead(call) { Answer::HANG } else { Answer::ok(others_take) });
    }
}

#[test]
fn detaches_get_half_of_a_backlog_and_repairs_pass_none_of_it() {
    scenario("--timeout=60s --reconcile-sync=5s", async |sim| {
        sim.start("a");
        let (old, lost) = (sim.fleet("old", 20, 10), sim.fleet("lost", 10, 10));
        sim.all_attached(&[&old[..], &lost].concat()).await;
        sim.on_call(|_| Answer::ok(20_000));
        sim.fleet("new", 40, 8);
        sim.pass(SECOND).await;
        old.iter().for_each(|name| sim.delete(name));
        sim.published().iter().filter(|(disk, _)| disk.starts_with("lost")).for_each(|pair| sim.lose(pair));
        sim.on_call(|_| Answer::ok(100));
        let before = sim.backend.borrow().calls.len();
        sim.until(|| sim.backend.borrow().calls.len() >= before + 200).await;
        let count =
            |kind| sim.backend.borrow().calls[before..][..200].iter().filter(|it| it.pair.0.starts_with(kind)).count();
        assert!((80..=120).contains(&count("old")) && count("lost") == 0, "{:?}", ["old", "new", "lost"].map(count));
    });
}

#[test]
fn what_waited_in_a_backlog_needs_no_unpublish_and_few_have_a_finalizer() {
    scenario("--timeout=60s", async |sim| {
        sim.start("a");
        sim.kill_dead_nodes(1);
        let names = sim.fleet("dead", 20, 10);
        sim.pass(2 * SECOND).await;
        assert!(sim.count("patch intent") <= 10);
        names.iter().for_each(|name| sim.delete(name));
        sim.pass(2 * SECOND).await;
        assert_eq!(names.iter().filter(|name| !sim.is_gone(name)).count(), 10, "only those in flight are left");
        sim.heal();
        sim.detach_all(&names).await;
        assert_eq!(sim.calls(Operation::Detach), 10);
    });
}

#[test]
fn healthy_detaches_pass_a_dead_zone() {
    for (nodes, each, timeouts) in [(10, 5, 2), (50, 2, 9), (10, 30, 2), (3, 40, 1)] {
        scenario("", async |sim| {
            sim.start("a");
            let [dead, fine, later] =
                [sim.fleet("dead", nodes, each), sim.fleet("fine", 3, 5), sim.fleet("later", 3, 5)];
            sim.all_attached(&[&dead[..], &fine, &later].concat()).await;
            sim.kill_dead_nodes(10);
            for name in &dead {
                sim.delete(name);
                sim.pass(Duration::from_millis(5)).await;
            }
            let took = sim.detach_all(&fine).await;
            assert!(took <= timeouts * TIMEOUT + SECOND, "{nodes} nodes: {took:?}");
            sim.pass(TIMEOUT + SECOND).await;
            let took = sim.all_attached(&sim.fleet("new", 3, 5)).await;
            assert!(took < SECOND, "{nodes} nodes with {each}: {took:?}");
            assert!(sim.detach_all(&later).await < TIMEOUT);
        });
    }
}

#[test]
fn one_node_may_use_most_slots_and_delays_no_other() {
    for (slots, used) in [(5, 4), (10, 9), (100, 90)] {
        scenario(&format!("--worker-threads={slots} --timeout=1h"), async |sim| {
            sim.start("a");
            sim.kill_dead_nodes(1);
            sim.fleet("dead", 1, 200);
            sim.pass(SECOND).await;
            assert_eq!(sim.calls(Operation::Attach), used);
            let fine = sim.fleet("fine", 2, 3);
            assert!(sim.all_attached(&fine).await + sim.detach_all(&fine).await < SECOND);
        });
    }
}

#[test]
fn each_finished_detach_wakes_one_waiter() {
    scenario(NO_RETRY, async |sim| {
        sim.start("a");
        let old = sim.fleet("n", 1, 30);
        sim.all_attached(&old).await;
        sim.answer(Operation::Attach, Answer::refuse(Code::Internal));
        (0..40).for_each(|volume| _ = sim.attach(&format!("failing{volume}"), "n0"));
        sim.pass(SECOND).await;
        for name in old {
            sim.detach_all(&[name]).await;
        }
        sim.pass(SECOND).await;
        let woken: std::collections::BTreeSet<_> =
            sim.backend.borrow().calls[70..].iter().map(|it| it.pair.0.clone()).collect();
        assert_eq!((sim.calls(Operation::Attach), woken.len()), (30 + 40 + 30, 30 + 30));
    });
}

#[test]
fn a_back_end_with_one_call_for_each_node_is_served_back_to_back() {
    for seed in 0..20 {
        scenario_with("disk.example.com", seed, "", async |sim| {
            sim.start("a");
            sim.backend.borrow_mut().traits.node_calls = crate::sim::backend::NodeCalls::OneAtATime;
            sim.on_call(|_| Answer::ok(1000));
            assert!(sim.all_attached(&sim.fleet("n", 1, 8)).await < 8 * SECOND + 3 * MOMENT);
        });
    }
}

#[test]
fn a_shared_volume_attaches_while_its_detach_hangs_on_a_replaced_node() {
    scenario("", async |sim| {
        sim.start("a");
        sim.add_volume("v", SHARED);
        let old = sim.attached("v", "dead").await;
        sim.add_node("dead");
        sim.kill_dead_nodes(1);
        sim.delete(&old);
        sim.pass(SECOND).await;
        assert!(sim.all_attached(&[sim.attach("v", "fine")]).await < MOMENT);
    });
}

#[test]
fn a_node_that_has_recovered_is_served_under_endless_healthy_load() {
    for workers in [1, 2, 10] {
        scenario(&format!("--worker-threads={workers}"), async |sim| {
            sim.start("a");
            sim.kill_dead_nodes(3000);
            let stuck = sim.fleet("dead", 1, 1);
            // Work comes a little faster than it is done.
            for round in 0..60 {
                sim.pass(Duration::from_millis(2900)).await;
                sim.fleet(&format!("fine{round}n"), workers, 1);
                (round == 6).then(|| sim.on_call(|_| Answer::ok(3000)));
            }
            assert!(sim.is_attached(&stuck[0]), "{workers} workers");
        });
    }
}

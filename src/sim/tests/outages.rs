//! Backlogs and dead nodes, with ten workers unless said otherwise. The pod `go` is the plain queue to compare with.

use std::{cell::Cell, collections::BTreeMap, rc::Rc};

use super::*;
use crate::model::Text;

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

    /// The back end takes one call at a time for each `key`, and refuses the rest.
    fn one_at_a_time(&self, millis: u64, key: fn(&Call) -> Text) {
        let mut busy_until = BTreeMap::new();
        self.on_call(move |call| {
            let until = busy_until.entry(key(call)).or_insert(call.at);
            if call.at < *until {
                return Answer::refuse(Code::Aborted);
            }
            *until = call.at + Duration::from_millis(millis);
            Answer::ok(millis)
        });
    }
}

#[test]
fn detaches_get_half_of_a_backlog_and_repairs_go_on() {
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
        assert!((80..=120).contains(&count("old")) && count("lost") >= 10, "{:?}", ["old", "new", "lost"].map(count));
    });
}

#[test]
fn what_waited_in_a_backlog_needs_no_unpublish_and_few_have_a_finalizer() {
    scenario("--timeout=60s", async |sim| {
        sim.start("a");
        sim.kill_dead_nodes(1);
        let names = sim.fleet("dead", 20, 10);
        sim.pass(2 * SECOND).await;
        assert!(sim.count("patch intent") <= 10 + 10 + 20);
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
            assert!(sim.all_attached(&sim.fleet("new", 3, 5)).await < SECOND);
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
            sim.one_at_a_time(1000, |call| call.pair.1.clone());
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
fn healthy_work_is_never_much_later_than_one_pass_of_a_plain_queue() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let slots = [1, 2, 3, 5, 10, 10, 20][random.usize(..7)];
        // For each node, how long its calls take. The dead ones take the timeout.
        let nodes = (0..random.usize(2..25))
            .map(|_| [15_000, 15_000, 20, 200, 2000, 10_000][random.usize(..6)])
            .collect::<Vec<_>>();
        let mut work: Vec<_> =
            (0..random.usize(10..120)).map(|_| (random.usize(..nodes.len()), random.bool())).collect();
        random.bool().then(|| work.sort());
        let mut plain = vec![0; slots - if slots < 5 { 0 } else { (slots / 10).max(1) }];
        work.iter().for_each(|(node, _)| *plain.iter_mut().min().unwrap() += nodes[*node]);
        let bound = Duration::from_millis(plain.into_iter().max().unwrap()).mul_f64(1.25) + TIMEOUT;

        scenario_with("disk.example.com", seed, &format!("--worker-threads={slots}"), async |sim| {
            sim.start("a");
            let attach = |at: usize| sim.attach(&format!("v{at}"), &work[at].0.to_string());
            sim.all_attached(&(0..work.len()).filter(|at| work[*at].1).map(attach).collect::<Vec<_>>()).await;
            let times = nodes.clone();
            sim.on_call(move |call| match times[call.pair.1.trim_end_matches("-0").parse::<usize>().unwrap()] {
                15_000 => Answer::HANG,
                millis => Answer::ok(millis),
            });
            let names: Vec<_> = (0..work.len()).map(attach).collect();
            names.iter().zip(&work).filter(|(_, (_, detaches))| *detaches).for_each(|(name, _)| sim.delete(name));
            let is_done = |(name, (node, detaches)): (&Text, &(usize, bool))| {
                nodes[*node] == 15_000 || if *detaches { sim.is_gone(name) } else { sim.is_attached(name) }
            };
            let took = sim.within(bound, SECOND, || names.iter().zip(&work).all(is_done)).await;
            assert!(took.is_some(), "seed {seed}, {slots} slots: not within {bound:?}");
        });
    }
}

#[test]
fn a_node_that_has_recovered_is_served_under_endless_healthy_load() {
    for slots in [1, 2, 10] {
        scenario(&format!("--worker-threads={slots}"), async |sim| {
            sim.start("a");
            sim.kill_dead_nodes(3000);
            let stuck = sim.fleet("dead", 1, 1);
            sim.fleet("fine", 10, 5 * slots);
            sim.pass(TIMEOUT + SECOND / 2).await;
            sim.on_call(|_| Answer::ok(3000));
            assert!(sim.all_attached(&stuck).await <= 5 * TIMEOUT, "{slots} slots");
            assert!(sim.published().len() < 40 * slots, "the load has not ended");
        });
    }
}

#[test]
fn where_timeouts_or_aborts_are_routine_we_keep_up_with_the_plain_queue() {
    let cases: [(&str, usize, usize, Happening, f64); 6] = [
        ("each first call times out, on many nodes", 20, 5, first_calls_time_out, 1.15),
        ("each first call times out, on one node", 1, 100, first_calls_time_out, 1.2),
        (
            "half of the calls abort",
            20,
            5,
            |sim| sim.on_call(|_| if fastrand::bool() { Answer::refuse(Code::Aborted) } else { Answer::ok(1000) }),
            1.0,
        ),
        ("one call at a time for each node", 20, 5, |sim| sim.one_at_a_time(1000, |call| call.pair.1.clone()), 1.0),
        ("one call at a time in all", 10, 2, |sim| sim.one_at_a_time(1000, |_| "".into()), 1.0),
        ("nothing fails, on one node", 1, 100, |sim| sim.on_call(|_| Answer::ok(1000)), 1.2),
    ];
    for (case, nodes, each, trouble, ratio) in cases {
        let [ours, plain] = ["a", "go"].map(|pod| {
            let took = Rc::new(Cell::new(Duration::ZERO));
            for seed in 0..5 {
                scenario_with("disk.example.com", seed, "", async |sim| {
                    sim.start(pod);
                    trouble(&sim);
                    took.set(took.get() + sim.all_attached(&sim.fleet("n", nodes, each)).await / 5);
                });
            }
            took.get().as_secs_f64()
        });
        println!("{case}: {ours:.0} s, and the plain queue {plain:.0} s");
        assert!(ours <= ratio * plain, "{case}: {ours} against {plain}");
    }
}

/// The back end needs 20 s, goes on when the caller gives up, and then answers at once.
fn first_calls_time_out(sim: &Sim) {
    let mut seen = std::collections::BTreeSet::new();
    sim.on_call(move |call| Answer::ok(if seen.insert(call.pair.clone()) { 20_000 } else { 100 }));
}

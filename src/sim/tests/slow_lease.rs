//! Writes of the Lease that take seconds. The judge checks each call for being the only leader's.

use super::*;

const FLAGS: &str = "--leader-election --timeout=5m";

fn slow_writes(sim: &Sim, fault: impl Fn() -> Fault + 'static) {
    sim.on_request(move |what| if what == "write lease" { fault() } else { Fault::None });
}

/// The write takes effect at its beginning, or at its end.
fn faults(delay: Duration) -> [Fault; 2] {
    [Fault::LateReply(delay), Fault::LateRequest(delay)]
}

#[test]
fn writes_of_almost_half_the_lease_duration_cancel_no_call() {
    for fault in faults(Duration::from_millis(7400)) {
        scenario(FLAGS, async |sim| {
            let leader = sim.start("a");
            sim.attached("first", "n").await;
            _ = ["b", "go"].map(|pod| sim.start(pod));
            slow_writes(&sim, move || fault);
            sim.on_call(|_| Answer::ok(120_000));
            sim.pass(11 * SECOND).await;
            let name = sim.attached("slow", "n").await;
            sim.delete(&name);
            sim.until(|| sim.is_gone(&name)).await;
            assert_eq!((sim.calls(Operation::Attach), sim.calls(Operation::Detach)), (2, 1));
            assert_eq!((leader.term().1, sim.count("a term begins")), (1, 1));
        });
    }
}

#[test]
fn a_late_renewal_holds_new_calls_back_and_cancels_none() {
    scenario(FLAGS, async |sim| {
        let leader = sim.start("a");
        sim.on_call(|_| Answer::ok(30_000));
        let running = sim.attach("running", "n");
        sim.pass(SECOND).await;
        // It is sent after 5 s, and answered 4.5 s past the renew deadline.
        slow_writes(&sim, || Fault::LateRequest(Duration::from_millis(9500)));
        sim.pass(10 * SECOND).await;
        slow_writes(&sim, || Fault::None);
        sim.attach("next", "m");
        assert_eq!(sim.until(|| sim.calls(Operation::Attach) == 2).await.as_secs(), 3);
        sim.until(|| sim.is_attached(&running)).await;
        assert_eq!((sim.calls(Operation::Attach), leader.term().1), (2, 1));
    });
}

#[test]
fn work_gets_done_with_writes_of_almost_the_renew_deadline() {
    for fault in faults(Duration::from_millis(9500)) {
        scenario(FLAGS, async |sim| {
            slow_writes(&sim, move || fault);
            sim.start("a");
            for index in 0..5 {
                let name = sim.attach(&format!("v{index}"), "n");
                assert!(sim.until(|| sim.is_attached(&name)).await < 20 * SECOND);
                sim.pass(index * SECOND).await;
                sim.delete(&name);
                assert!(sim.until(|| sim.is_gone(&name)).await < 20 * SECOND);
            }
        });
    }
}

#[test]
fn only_one_replica_starts_calls_however_slow_the_writes_are() {
    for seed in 0..20 {
        scenario_with("disk.example.com", seed, FLAGS, async |sim| {
            let replicas = ["a", "a2", "b"].map(|pod| sim.start(pod));
            slow_writes(&sim, || faults(Duration::from_millis(fastrand::u64(..25_000)))[fastrand::usize(..2)]);
            sim.on_call(|_| Answer::ok(fastrand::u64(..3000)));
            for index in 0..100 {
                sim.attach(&format!("v{index}"), "n");
                sim.pass(Duration::from_millis(fastrand::u64(..20_000))).await;
                assert!(replicas.iter().filter(|replica| replica.leads()).count() <= 1);
            }
            assert!(sim.count("a term begins") > 5 && sim.calls(Operation::Attach) > 50);
        });
    }
}

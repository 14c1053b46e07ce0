//! The search for workloads in which we are behind the Go attacher. `SIM_WORKLOADS=7..8` replays one, and
//! `SIM_CALLS=1` shows its calls.

use super::{seeds::for_each_seed, *};
use crate::sim::{
    backend::{NodeCalls, OwnBackoff},
    workload::{Comparison, Health, Script, Trouble},
};

#[test]
fn we_are_seldom_behind_the_go_attacher_and_well_ahead_on_the_whole() {
    let results = for_each_seed("SIM_WORKLOADS", "0..200", |seed| Some(Comparison::of(&Script::random(seed))));
    let mut behind: Vec<_> = results.iter().filter(|(_, it)| it.is_behind() || results.len() == 1).collect();
    behind.sort_by(|(_, a), (_, b)| b.wait_ratio().total_cmp(&a.wait_ratio()));
    for (seed, comparison) in &behind {
        let Comparison { ours, go, .. } = comparison;
        println!(
            "\nReplay with: SIM_WORKLOADS={seed}..{} cargo test --lib seldom_behind -- --nocapture\n{}\n\
             The mean pod waits {:.1?}, against {:.1?} with Go; {} calls against {}",
            seed + 1,
            Script::random(*seed),
            ours.mean_wait,
            go.mean_wait,
            ours.calls,
            go.calls,
        );
    }
    let mean = |ratio: fn(&Comparison) -> f64| {
        (results.iter().map(|(_, it)| ratio(it).ln()).sum::<f64>() / results.len() as f64).exp()
    };
    let (wait, calls) = (mean(Comparison::wait_ratio), mean(Comparison::call_ratio));
    let behind = results.iter().filter(|(_, it)| it.is_behind()).count();
    println!(
        "\nBehind in {behind} of {}. Geometric means: {wait:.3} times the wait, {calls:.3} times the calls",
        results.len()
    );
    // The share is about 1%, and varies that much again between small ranges of seeds.
    assert!(50 * behind <= results.len(), "behind in more than 2% of the workloads");
    assert!(wait < 0.8 || results.len() == 1, "not well ahead");
}

/// 30 pods of four volumes, each on a node of its own.
fn pods_of_four() -> Script {
    let mut script = Script::plain(30, "");
    (0..30).for_each(|node| script.add_pod(Duration::ZERO, 4, None, Some(node)));
    script
}

#[test]
fn a_pods_volumes_stay_together_and_so_do_a_drivers_batches() {
    let plain = Comparison::of(&pods_of_four());
    assert!(plain.wait_ratio() <= 1.1, "{plain:?}");

    let mut script = pods_of_four();
    script.traits.node_calls = NodeCalls::Merged;
    let merged = Comparison::of(&script);
    assert!(merged.ours.updates <= merged.go.updates * 5 / 4, "{merged:?}");
}

#[test]
fn healthy_volumes_pass_fifty_failing_nodes() {
    let mut script = Script::plain(51, "--retry-interval-start=200ms --retry-interval-max=200ms");
    script.nodes[..50].fill(Health::Failing(Script::FOR_EVER));
    (0..50).for_each(|node| script.add_pod(Duration::ZERO, 1, None, Some(node)));
    script.add_pod(7 * SECOND, 6, None, Some(50));
    let comparison = Comparison::of(&script);
    assert!(comparison.wait_ratio() < 1.0, "{comparison:?}");
}

#[test]
fn one_hopeless_volume_does_not_keep_its_node_in_a_drivers_own_backoff() {
    for seed in 0..20 {
        let mut script = Script { seed, ..Script::plain(1, "") };
        script.traits.own_backoff = OwnBackoff::ForNode;
        (0..10).for_each(|at| script.add_pod(at * 20 * SECOND, 1, None, Some(0)));
        script.pods[0].is_hopeless = true;
        let comparison = Comparison::of(&script);
        println!("{comparison:?}");
        assert!(!comparison.is_behind(), "{comparison:?}");
    }
}

#[test]
fn a_rate_limit_that_counts_refused_calls_is_not_used_up_by_retries() {
    let mut script = Script::plain(3, "");
    script.trouble = Trouble::Quota { per_second: 0.5, burst: 20.0, counts_refused: true };
    (0..130).for_each(|pod| script.add_pod(Duration::ZERO, 1, None, Some(pod % 3)));
    let comparison = Comparison::of(&script);
    assert!(comparison.wait_ratio() < 1.15 && comparison.call_ratio() < 1.0, "{comparison:?}");
}

#[test]
fn under_a_rate_limit_a_broken_node_does_not_take_every_retry() {
    // With these seeds the broken node answers as the rate limit does.
    let ratios = [1, 3, 5, 7, 9].map(|seed| {
        let mut script = Script { seed, ..Script::plain(2, "") };
        script.trouble = Trouble::Quota { per_second: 0.5, burst: 5.0, counts_refused: false };
        script.nodes[0] = Health::Failing(Script::FOR_EVER);
        (0..44).for_each(|pod| script.add_pod(pod * SECOND / 4, 1, None, Some(usize::from(pod % 11 == 10))));
        Comparison::of(&script).wait_ratio()
    });
    assert!(ratios.iter().all(|ratio| *ratio < 0.25), "{ratios:?}");
}

#[test]
fn with_a_grace_pods_start_soon_after_an_outage() {
    const SEEDS: u32 = 10;
    for (flags, seconds) in [("", 50), ("--transient-error-grace=10m", 15)] {
        let mut script = Script { call_time: SECOND / 10, ..Script::plain(30, flags) };
        script.trouble = Trouble::Outage(Duration::ZERO..150 * SECOND, Code::Unavailable);
        (0..30).for_each(|node| script.add_pod(node as u32 * 4 * SECOND, 1, None, Some(node)));
        // One run is up to luck: a pod that just misses the controller manager's look waits two minutes for the next.
        let wait = |seed| Comparison::of(&Script { seed, ..script.clone() }).ours.mean_wait;
        let mean_wait = (0..SEEDS.into()).map(wait).sum::<Duration>() / SEEDS;
        // The mean pod came 92 s before the end.
        let further_wait = mean_wait - 92 * SECOND;
        println!("{flags}: {further_wait:?}");
        assert!(further_wait < seconds * SECOND, "{flags}: {further_wait:?}");
    }
}

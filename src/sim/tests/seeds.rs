//! `SIM_SEEDS=7..8` replays one history, and `SIM_LINES` says how much of a failing one to show.

use std::{
    collections::BTreeMap,
    panic::catch_unwind,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::sim::{random, report};

/// A run that reaches one of these too seldom shows little.
const RARE_STATES: [&str; 13] = [
    "a write arrives after its sender gave up",
    "the fence stops a call",
    "the Go attacher leads",
    "a restarted container proves its predecessor dead",
    "a volume is released",
    "an orphan is unpublished",
    "an orphan is lost in an excused window",
    "patch intent away",
    "patch detached",
    "patch notes",
    "get node",
    "VolumeAbandoned",
    "VolumeDrifted",
];

#[test]
fn no_history_breaks_a_guarantee() {
    let range = std::env::var("SIM_SEEDS").unwrap_or("0..2000".into());
    let (first, end) =
        range.split_once("..").map(|(first, end)| (first.parse().unwrap(), end.parse().unwrap())).unwrap();
    let (next, reached, failed) = (AtomicU64::new(first), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let most_failures = 1 + (end - first) as usize / 2500;
    let run_seeds = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| *seed < end && failed.lock().unwrap().len() < most_failures) {
            let counts = catch_unwind(|| {
                let world = random::run(seed, false);
                world.judge.borrow().violation.is_none().then(|| world.counts.take())
            });
            match counts.ok().flatten() {
                Some(counts) => counts.into_keys().for_each(|it| *reached.lock().unwrap().entry(it).or_insert(0) += 1),
                None => failed.lock().unwrap().push(seed),
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(run_seeds))
    });

    let (reached, mut failed) = (reached.into_inner().unwrap(), failed.into_inner().unwrap());
    failed.sort();
    for seed in &failed {
        println!("\nReplay with: SIM_SEEDS={seed}..{} cargo test --lib no_history", seed + 1);
        println!("Seed {seed} breaks: {}", report(&random::run(*seed, true)).unwrap_or_default());
    }
    assert!(failed.is_empty(), "these seeds break a guarantee: {failed:?}");
    println!("Of {} histories, so many reached each state: {reached:#?}", end - first);
    for state in RARE_STATES {
        assert!(reached.get(state).copied().unwrap_or(0) >= (end - first) / 400, "too few histories reach {state:?}");
    }
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    // Another thread has other hash keys, and none of this one's state.
    let histories = || (0..25).map(|seed| random::run(seed, true).history.as_ref().unwrap().take()).collect::<Vec<_>>();
    let (here, there) = (histories(), std::thread::spawn(histories).join().unwrap());
    assert!(here == there && here[0] != here[1] && here.iter().all(|history| history.len() > 40));
}

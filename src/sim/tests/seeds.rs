//! `SIM_SEEDS=7..8` replays one history, `SIM_LINES` says how much of a failing one to show, and `SIM_FAILURES` after
//! how many to stop.

use std::{
    collections::BTreeMap,
    panic::catch_unwind,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::sim::{report, storm};

/// A run that reaches one of these too seldom shows little.
const RARE_STATES: [&str; 15] = [
    "a write arrives after its sender gave up",
    "the fence stops a call",
    "the Go attacher leads",
    "a restarted container proves its predecessor dead",
    "a volume is released",
    "an unpublish from memory",
    "an earlier node ID is unpublished",
    "an attach lands after its detach",
    "another pod detaches cleanly",
    "an orphan is lost in an excused window",
    "patch detached",
    "patch notes",
    "get node",
    "VolumeAbandoned",
    "VolumeDrifted",
];

/// Runs `run` on all cores for the range of seeds in the environment's `variable`, until it returns `None`.
pub fn for_each_seed<T: Send>(variable: &str, default: &str, run: impl Fn(u64) -> Option<T> + Sync) -> Vec<(u64, T)> {
    let range = std::env::var(variable).unwrap_or(default.into());
    let (first, end) = range.split_once("..").unwrap();
    let (next, end) = (AtomicU64::new(first.parse().unwrap()), end.parse().unwrap());
    let run_seeds = || -> Vec<_> {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
        seeds.map_while(|seed| Some((seed, run(seed)?))).collect()
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(run_seeds)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    results.sort_by_key(|(seed, _)| *seed);
    results
}

#[test]
fn no_history_breaks_a_guarantee() {
    let most_failures = std::env::var("SIM_FAILURES").map_or(5, |most| most.parse().unwrap());
    let (reached, failed) = (Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let histories = for_each_seed("SIM_SEEDS", "0..2000", |seed| {
        let counts = catch_unwind(|| {
            let world = storm::run(seed, false);
            world.violation.borrow().is_none().then(|| world.counts.take())
        });
        match counts.ok().flatten() {
            Some(counts) => counts.into_keys().for_each(|it| *reached.lock().unwrap().entry(it).or_insert(0) += 1),
            None => failed.lock().unwrap().push(seed),
        }
        (failed.lock().unwrap().len() < most_failures).then_some(())
    });

    let (reached, failed) = (reached.into_inner().unwrap(), failed.into_inner().unwrap());
    for seed in &failed {
        println!("\nReplay with: SIM_SEEDS={seed}..{} cargo test --lib no_history", seed + 1);
        let report = catch_unwind(|| report(&storm::run(*seed, true)).unwrap_or_default());
        println!("Seed {seed} breaks: {}", report.unwrap_or("an assertion ".into()));
    }
    assert!(failed.is_empty(), "these seeds break a guarantee: {failed:?}");
    println!("Of {} histories, so many reached each state: {reached:#?}", histories.len());
    // One history is a replay.
    if histories.len() != 1 {
        let too_rare = too_rare(&reached, histories.len() as u64);
        assert!(too_rare.is_empty(), "too few histories reach {too_rare:?}; run 2,000 or more");
    }
}

/// Each state must be reached by one history in 400, and by one at least.
fn too_rare(reached: &BTreeMap<&str, u64>, histories: u64) -> Vec<&'static str> {
    let is_too_rare = |state: &&str| reached.get(state).copied().unwrap_or(0) < histories.div_ceil(400).max(1);
    RARE_STATES.into_iter().filter(is_too_rare).collect()
}

#[test]
fn a_state_that_is_never_reached_fails_a_run_of_any_size() {
    let all_but_one: BTreeMap<_, _> = RARE_STATES[1..].iter().map(|state| (*state, 5)).collect();
    for histories in [0, 2, 399, 2000] {
        assert_eq!(too_rare(&all_but_one, histories), RARE_STATES[..1]);
    }
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    // Another thread has other hash keys, and none of this one's state.
    let histories = || (0..25).map(|seed| storm::run(seed, true).history.as_ref().unwrap().take()).collect::<Vec<_>>();
    let (here, there) = (histories(), std::thread::spawn(histories).join().unwrap());
    assert!(here == there && here[0] != here[1] && here.iter().all(|history| history.len() > 40));
}

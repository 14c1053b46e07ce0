use std::collections::BTreeMap;

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::{
    Check, Sabotage,
    guarantees::{self, HELD, KEPT, SETTLES, TRUTHFUL, VOLUME_HELD},
    stories::{self, Story},
};

/// Searches until a guarantee breaks. Returns a shortest run, a step to a line, for each property that has one.
fn search(
    story: &'static Story,
    faults: u8,
    sabotage: Option<Sabotage>,
    properties: Vec<Property<Check>>,
) -> BTreeMap<&'static str, String> {
    let check = Check { story, faults, sabotage, properties, settling: Default::default() };
    let checker = check.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    println!("{}: {} states with up to {faults} faults", story.name, checker.unique_state_count());
    let lines = |actions: Vec<_>| actions.iter().map(|action| format!("\n  {action:?}")).collect();
    checker.discoveries().into_iter().map(|(name, path)| (name, lines(path.into_actions()))).collect()
}

fn verify(faults: fn(&Story) -> u8) {
    for story in stories::ALL {
        let sights = story.sights.iter().map(|(name, seen)| Property::sometimes(name, *seen));
        let runs = search(story, faults(story), None, guarantees::all().into_iter().chain(sights).collect());
        for Property { name, .. } in guarantees::all() {
            assert!(!runs.contains_key(name), "{}: it is false that {name}, after{}", story.name, runs[name]);
        }
        for (sight, _) in story.sights {
            assert!(runs.contains_key(sight), "{}: it never happens that {sight}", story.name);
        }
    }
}

fn breaks(guarantee: &str, story: &'static Story, faults: u8, sabotage: Sabotage) {
    let property = guarantees::all().into_iter().filter(|property| property.name == guarantee).collect();
    let run = search(story, faults, Some(sabotage), property).remove(guarantee).expect("a counterexample");
    println!("it is false that {guarantee}, after{run}");
}

#[test]
fn the_guarantees_hold() {
    verify(|story| story.quick_faults);
}

#[test]
#[ignore = "takes minutes"]
fn the_guarantees_hold_under_more_faults() {
    verify(|story| story.deep_faults);
}

#[test]
fn without_the_uid_guard_an_answer_lands_on_a_successor() {
    breaks(TRUTHFUL, &stories::FORCED, 0, Sabotage::UidGuard);
}

#[test]
fn without_the_fresh_read_a_stale_leader_leaks_a_disk() {
    breaks(HELD, &stories::PLAIN, 2, Sabotage::FreshRead);
}

#[test]
fn without_the_finalizer_before_the_call_a_disk_is_unprotected() {
    breaks(HELD, &stories::PLAIN, 0, Sabotage::FinalizerFirst);
}

#[test]
fn without_the_consistent_list_a_volume_in_use_is_released() {
    breaks(VOLUME_HELD, &stories::VOLUME_DELETED, 2, Sabotage::ConsistentList);
}

#[test]
fn without_turns_a_detach_takes_the_disk_from_a_live_attachment() {
    breaks(KEPT, &stories::SECOND, 0, Sabotage::Turns);
}

#[test]
fn a_livelock_is_found() {
    breaks(SETTLES, &stories::PLAIN, 0, Sabotage::Memory);
}

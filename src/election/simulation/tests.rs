use super::*;

const SEEDS: u64 = 40;

/// Runs every seed through a storm and a calm. Returns how many terms each replica began, or the first overlap.
fn run(scenario: Scenario) -> Result<[u32; 3], String> {
    let mut terms = [0; 3];
    for seed in 0..SEEDS {
        let (mut world, mut previous) = (World::new(scenario, seed), Vec::new());
        while world.time < STORM + 120 * SECOND {
            let leaders = world.tick();
            if leaders.len() > 1 {
                return Err(format!("seed {seed}: {leaders:?} lead at {:?}", world.time));
            }
            if world.time > STORM + 90 * SECOND {
                assert!(!leaders.is_empty() && leaders == previous, "seed {seed}: no steady leader in the calm");
            }
            leaders.iter().filter(|leader| !previous.contains(*leader)).for_each(|&leader| terms[leader] += 1);
            previous = leaders;
        }
    }
    Ok(terms)
}

const PLAIN: Scenario = Scenario { with_client_go: false, deletions: false, skew: 0.03 };

#[track_caller]
fn assert_safe_and_lively(scenario: Scenario) {
    let terms = run(scenario).unwrap();
    assert!(terms.iter().all(|&count| count >= 20), "too few changes of leader to show anything: {terms:?}");
}

#[test]
fn replicas_with_one_identity_never_lead_together() {
    assert_safe_and_lively(Scenario { skew: 0.25, ..PLAIN });
}

#[test]
fn we_never_lead_together_with_client_go() {
    assert_safe_and_lively(Scenario { with_client_go: true, ..PLAIN });
}

#[test]
fn deleting_the_lease_makes_no_second_leader() {
    assert_safe_and_lively(Scenario { deletions: true, ..PLAIN });
}

#[test]
fn the_simulation_finds_two_leaders_when_clock_rates_differ_beyond_the_margin() {
    assert!(run(Scenario { skew: 0.7, ..PLAIN }).is_err());
}

use serde_json::{Value, json};

use super::{Intent::*, *};
use crate::election::fixtures::{COMPETE, COMPETE_LAST, SECOND, Store, settings};
use crate::k8s::leases::LeaseError;

const VERSION_1: &str = include_str!("../../../tests/fixtures/lease-writer-v1.json");
const VERSION_2: &str = include_str!("../../../tests/fixtures/lease-writer-v2.json");
const VERSION_3: &str = include_str!("../../../tests/fixtures/lease-writer-v3.json");
const TOKEN: &str = "3f1c9a52-7d0e-4b8a-9c41-5e2f6a7b8c9d net:[4026532301] 9d3e5f7a1b2c4d6e";

/// One machine and a store that answers at once.
struct Rig {
    machine: Machine,
    store: Store,
    start: Instant,
    now: Instant,
    /// The liveness token of a process that is known to have ended.
    ended: Option<&'static str>,
}

impl Rig {
    fn new(settings: Settings) -> Self {
        let now = Instant::now();
        Self {
            machine: Machine::new(settings, 1, Some(TOKEN.into()), now),
            store: Store::default(),
            start: now,
            now,
            ended: None,
        }
    }

    fn leading() -> Self {
        let mut rig = Self::new(settings("a"));
        assert_eq!(rig.time_to_lead(), Duration::ZERO);
        rig
    }

    fn behind(holder: &str, seconds: i64) -> Self {
        let mut rig = Self::new(settings("a"));
        rig.edit("spec", json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "leaseTransitions": 4}));
        rig
    }

    /// Sets fields as another client would.
    fn edit(&mut self, part: &str, fields: Value) {
        let mut lease = self.stored();
        fields.as_object().unwrap().iter().for_each(|(field, value)| lease[part][field] = value.clone());
        self.store.write_lease(serde_json::from_value(lease).unwrap()).unwrap();
    }

    /// Replaces the process with a new one, which can prove that the first has ended.
    fn restart(&mut self, identity: &str) {
        (self.machine, self.ended) = (Machine::new(settings(identity), 2, None, self.now), Some(TOKEN));
    }

    fn restarted_behind(stored: &str) -> Self {
        let mut rig = Self::new(settings("a"));
        rig.store.write_lease(serde_json::from_str(stored).unwrap()).unwrap();
        rig.restart("a");
        rig
    }

    /// How many seconds it takes to lead.
    fn take_over(&mut self) -> u64 {
        self.time_to_lead().as_secs()
    }

    fn pauses_at(&self) -> Option<Instant> {
        self.machine.deadlines().map(|deadlines| deadlines.pause)
    }

    fn stored(&self) -> Value {
        json!(self.store.lease)
    }

    fn next(&mut self, intent: Intent) -> Step {
        self.machine.set_intent(intent);
        self.machine.next(self.now, Timestamp::UNIX_EPOCH + (self.now - self.start))
    }

    fn read(&mut self) {
        self.machine.read(Ok::<_, LeaseError>(self.store.lease.clone()), self.now, |token| self.ended == Some(token));
    }

    /// Performs steps until the machine waits, and returns until when.
    fn settle(&mut self, intent: Intent) -> Instant {
        loop {
            match self.next(intent) {
                Step::Read => self.read(),
                Step::Write(lease) => self.machine.wrote(self.store.write_lease(*lease), self.now),
                Step::Wait(until) => return until,
            }
        }
    }

    fn time_to_lead(&mut self) -> Duration {
        self.time_to_lead_with(COMPETE)
    }

    fn time_to_lead_with(&mut self, intent: Intent) -> Duration {
        let start = self.now;
        loop {
            let until = self.settle(intent);
            if self.pauses_at().is_some() {
                return self.now - start;
            }
            self.now = until;
        }
    }

    /// Reads, then makes a claim that takes effect unanswered.
    fn lose_a_reply(&mut self) {
        self.settle(Observe);
        let Step::Write(lease) = self.next(COMPETE) else { panic!("no claim") };
        self.store.write_lease(*lease).unwrap();
        self.machine.wrote(Err(LeaseError::Timeout), self.now);
    }
}

#[test]
fn a_new_lease_has_the_fields_that_client_go_reads() {
    let lease = Rig::leading().stored();
    let time = "1970-01-01T00:00:00.000000Z";
    let spec = json!({
        "holderIdentity": "a", "leaseDurationSeconds": 15, "leaseTransitions": 0, "acquireTime": time, "renewTime": time,
    });
    assert_eq!((&lease["spec"], &lease["metadata"]["labels"]), (&spec, &json!({"role": "leader"})));
}

#[test]
fn the_advertised_duration_is_rounded_up_and_a_second_beyond_the_deadline() {
    for (lease_ms, renew_ms, seconds) in [(15_500, 10_000, 16), (900, 600, 2), (u64::MAX >> 20, 10_000, i32::MAX)] {
        let (lease_duration, renew_deadline) = (Duration::from_millis(lease_ms), Duration::from_millis(renew_ms));
        let mut rig = Rig::new(Settings { lease_duration, renew_deadline, ..settings("a") });
        rig.time_to_lead();
        assert_eq!(rig.stored()["spec"]["leaseDurationSeconds"], seconds);
    }
}

#[test]
fn a_held_lease_is_taken_after_its_own_duration_and_a_retry_period_even_if_it_bears_our_name() {
    for holder in ["b", "a"] {
        let mut rig = Rig::behind(holder, 42);
        assert_eq!(rig.time_to_lead(), 47 * SECOND);
        assert_eq!(rig.stored()["spec"]["leaseTransitions"], 5);
    }
}

#[test]
fn expiry_is_timed_while_only_observing_and_ignores_metadata() {
    let mut rig = Rig::behind("b", 15);
    rig.settle(Observe);
    rig.now += 60 * SECOND;
    rig.edit("metadata", json!({"labels": {"team": "storage"}}));
    rig.settle(Observe);
    assert_eq!(rig.stored()["spec"]["holderIdentity"], "b");
    assert_eq!(rig.time_to_lead(), Duration::ZERO);
}

#[test]
fn a_released_lease_is_taken_when_the_watch_reports_it_or_else_at_the_next_poll() {
    for (watched, wait) in [(true, Duration::ZERO), (false, 5 * SECOND)] {
        let mut rig = Rig::behind("b", 15);
        rig.settle(COMPETE);
        rig.edit("spec", json!({"holderIdentity": ""}));
        rig.machine.notified(if watched { "2" } else { "1" }, rig.now);
        assert_eq!(rig.time_to_lead(), wait);
    }
}

#[test]
fn the_deadline_counts_from_the_request_not_the_reply() {
    let mut rig = Rig::leading();
    rig.now += 5 * SECOND;
    let Step::Write(lease) = rig.next(COMPETE) else { panic!("no renewal") };
    rig.machine.wrote(rig.store.write_lease(*lease), rig.now + 4 * SECOND);
    assert_eq!(rig.pauses_at(), Some(rig.now + 10 * SECOND));
}

#[test]
fn the_term_ends_before_a_go_replica_that_overlooked_a_renewal_takes_over() {
    let mut rig = Rig::new(Settings { retry_period: SECOND / 4, ..settings("a") });
    for (millis, counted_from) in [(0, 0), (250, 0), (750, 0), (1000, 1), (1500, 1)] {
        rig.now = rig.start + Duration::from_millis(millis);
        rig.settle(COMPETE);
        let end = rig.start + (counted_from + 15) * SECOND - EXPIRY_MARGIN;
        assert_eq!(rig.machine.deadlines(), Some(Deadlines { pause: rig.now + 10 * SECOND, end }));
    }
}

#[test]
fn what_others_wrote_survives_a_renewal() {
    let mut rig = Rig::leading();
    rig.edit("metadata", json!({"labels": {"team": "storage"}, "annotations": {"note": "x"}, "finalizers": ["a/b"]}));
    rig.now += 5 * SECOND;
    rig.settle(COMPETE);
    rig.edit("spec", json!({"strategy": "OldestEmulationVersion"}));
    rig.now += 5 * SECOND;
    rig.settle(COMPETE);
    let lease = rig.stored();
    assert_eq!(rig.pauses_at(), Some(rig.now + 10 * SECOND));
    assert_eq!(lease["metadata"]["labels"], json!({"team": "storage", "role": "leader"}));
    assert_eq!(lease["metadata"]["annotations"]["note"], "x");
    assert_eq!(lease["metadata"]["finalizers"], json!(["a/b"]));
    assert_eq!(
        (&lease["spec"]["strategy"], &lease["spec"]["leaseTransitions"]),
        (&json!("OldestEmulationVersion"), &json!(0))
    );
}

#[test]
fn a_claim_whose_reply_was_lost_is_recognised() {
    for intent in [COMPETE, COMPETE_LAST] {
        let mut rig = Rig::behind("", 1);
        rig.lose_a_reply();
        assert_eq!(rig.pauses_at(), None);
        assert_eq!(rig.time_to_lead_with(intent), Duration::ZERO);
    }
}

#[test]
fn a_namesakes_record_is_not_mistaken_for_a_lost_claim() {
    let mut rig = Rig::behind("", 1);
    rig.lose_a_reply();
    rig.edit("spec", json!({"renewTime": "1970-01-01T00:00:00.000001Z"}));
    assert_eq!(rig.time_to_lead(), 20 * SECOND);
}

#[test]
fn a_release_frees_the_lease_even_after_a_lost_reply() {
    let mut rig = Rig::behind("", 1);
    rig.lose_a_reply();
    assert!(rig.machine.may_hold());
    rig.settle(Release);
    let spec = &rig.stored()["spec"];
    assert_eq!((&spec["holderIdentity"], &spec["leaseDurationSeconds"]), (&json!(""), &json!(1)));
    assert!(!rig.machine.may_hold());
}

#[test]
fn a_usurped_leader_steps_down_and_releases_nothing() {
    for intent in [COMPETE, Release] {
        let mut rig = Rig::leading();
        rig.edit("spec", json!({"holderIdentity": "b"}));
        rig.machine.notified("2", rig.now);
        rig.settle(intent);
        assert_eq!((rig.pauses_at(), &rig.stored()["spec"]["holderIdentity"]), (None, &json!("b")));
    }
}

#[test]
fn a_deleted_lease_is_put_back_by_its_leader_and_waited_out_by_a_standby() {
    for (mut rig, wait) in [(Rig::leading(), Duration::ZERO), (Rig::behind("b", 30), 35 * SECOND)] {
        rig.settle(COMPETE);
        rig.store.lease = None;
        rig.machine.notified("2", rig.now);
        assert_eq!(rig.time_to_lead(), wait);
        assert_eq!(rig.stored()["spec"]["holderIdentity"], "a");
    }
}

#[test]
fn writes_that_keep_failing_are_paced() {
    let mut rig = Rig::behind("", 1);
    let mut writes = 0;
    while rig.now < rig.start + 60 * SECOND && writes < 100 {
        match rig.next(COMPETE) {
            Step::Read => rig.read(),
            Step::Write(_) => {
                writes += 1;
                rig.machine.wrote(Err(LeaseError::Timeout), rig.now);
            }
            Step::Wait(until) => rig.now = until,
        }
    }
    assert_eq!(writes, 13);
}

#[test]
fn the_last_priority_waits_until_the_lease_has_been_free_for_two_retry_periods() {
    let withdrawn = |intent| {
        let mut rig = Rig::leading();
        rig.settle(intent);
        rig
    };
    let new = Rig::new(settings("a"));
    let cases = [
        (new, 10),
        (Rig::behind("", 1), 10),
        (Rig::behind("b", 15), 30),
        (withdrawn(Release), 10),
        (withdrawn(Observe), 30),
    ];
    for (mut rig, seconds) in cases {
        assert_eq!(rig.time_to_lead_with(COMPETE_LAST), seconds * SECOND);
    }
}

#[test]
fn a_leader_keeps_renewing_at_the_last_priority() {
    let mut rig = Rig::leading();
    while rig.now < rig.start + 60 * SECOND {
        rig.now = rig.settle(COMPETE_LAST);
        assert!(rig.pauses_at() > Some(rig.now));
    }
}

#[test]
fn a_write_that_is_answered_after_a_withdrawal_begins_no_term() {
    let mut rig = Rig::leading();
    rig.now += 5 * SECOND;
    let Step::Write(lease) = rig.next(COMPETE) else { panic!("no renewal") };
    rig.machine.set_intent(Observe);
    rig.machine.set_intent(COMPETE_LAST);
    rig.machine.wrote(rig.store.write_lease(*lease), rig.now);
    assert_eq!(rig.pauses_at(), None);
}

#[test]
fn the_lease_is_written_as_in_the_fixture() {
    let mut lease = Rig::leading().store.lease.unwrap();
    lease.metadata.resource_version = None;
    assert_eq!(lease, serde_json::from_str(VERSION_3).unwrap());
}

#[test]
fn only_a_current_and_readable_annotation_of_an_ended_namesake_cuts_the_wait_short() {
    assert_eq!([VERSION_2, VERSION_3].map(|stored| Rig::restarted_behind(stored).take_over()), [0, 0]);
    assert_eq!(Rig::restarted_behind(VERSION_1).take_over(), 20);
    assert_eq!(Rig::restarted_behind(&VERSION_2.replace(r#"version\":2"#, r#"version\":4"#)).take_over(), 20);
    let spoilers: [fn(&mut Rig); 4] = [
        |rig| rig.ended = None,
        |rig| rig.edit("spec", json!({"renewTime": "1970-01-01T00:00:00.000001Z"})),
        |rig| rig.edit("spec", json!({"holderIdentity": "b"})),
        |rig| rig.restart("b"),
    ];
    for spoil in spoilers {
        let mut rig = Rig::restarted_behind(VERSION_2);
        spoil(&mut rig);
        assert_eq!(rig.take_over(), 20);
    }
}

//! The queue alone, on virtual time. A key is `<node><number>`, and is a detach if it ends with `-`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::advance;

use super::{keys::Keys, *};
use crate::{model::DiskKey, telemetry::Metrics};

const SECOND: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(15);
const BACKOFF: Backoff = Backoff { start: Duration::from_secs(100), max: Duration::from_secs(1000) };

struct Queue(Keys<String>);

fn job(key: &str) -> Job {
    let operation = if key.ends_with('-') { Operation::Detach } else { Operation::Attach };
    Job { operation, is_awaited: true, node: key[..1].into() }
}

impl Queue {
    fn new(workers: usize) -> Self {
        Self(Keys::new(Pace { workers, backoff: BACKOFF, timeout: TIMEOUT }, Metrics::new().attachment_queue()))
    }

    fn add(&mut self, keys: &str) -> &mut Self {
        keys.split_whitespace().for_each(|key| self.0.add(&key.into(), job(key)));
        self
    }

    fn add_many(&mut self, node: &str, count: usize, suffix: &str) -> &mut Self {
        (0..count).for_each(|at| _ = self.add(&format!("{node}{at}{suffix}")));
        self
    }

    /// What the free workers take.
    fn take(&mut self) -> String {
        self.0.end_backoffs();
        Vec::from_iter(std::iter::from_fn(|| self.0.take()).map(|(key, ..)| key)).join(" ")
    }

    fn end(&mut self, keys: &str, end: CallEnd) -> &mut Self {
        for key in keys.split_whitespace().map(String::from) {
            self.0.call_ended(&key, end);
            self.0.give_back(&key, if end == CallEnd::Succeeded { Next::Forget } else { Next::Retry });
        }
        self
    }

    fn fail(&mut self, keys: &str) -> &mut Self {
        assert_eq!(self.add(keys).take(), keys);
        self.end(keys, CallEnd::Failed)
    }

    fn succeed(&mut self, key: &str) -> &mut Self {
        assert_eq!(self.add(key).take(), key);
        self.end(key, CallEnd::Succeeded)
    }

    /// The worker of `key` asks for the one disk, and gives the key back if it is refused.
    fn lock(&mut self, key: &str) -> bool {
        let is_granted = self.0.lock(&key.into(), vec![Lock::Disk(DiskKey::of("driver", "disk"))]);
        if !is_granted {
            self.0.give_back(&key.into(), Next::Locked);
        }
        is_granted
    }
}

#[tokio::test(start_paused = true)]
async fn without_trouble_the_oldest_goes_first_and_a_key_is_queued_once() {
    let mut queue = Queue::new(3);
    assert_eq!(queue.add("a1 a2 b1 a1 a3 b2").take(), "a1 a2 b1");
    assert_eq!(queue.add("a1").end("a2 b1", CallEnd::Succeeded).take(), "a3 b2");
    assert_eq!(queue.end("a1 a3 b2", CallEnd::Succeeded).take(), "");
    assert!(!queue.0.is_busy());
}

#[tokio::test(start_paused = true)]
async fn attaches_and_detaches_share_the_workers_and_retries_get_a_quarter_as_many() {
    assert_eq!(Queue::new(4).add("a1 a2 a3 a4 b1- b2- b3-").take(), "a1 b1- a2 b2-");

    let mut queue = Queue::new(11);
    queue.fail("r1 s1 t1 u1");
    advance(2 * BACKOFF.start).await;
    queue.0.end_backoffs();
    let is_retry =
        Vec::from_iter(queue.add_many("a", 20, "").take().split(' ').map(|key| u8::from(!key.starts_with('a'))));
    assert_eq!(is_retry, [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_last_tenth_goes_to_an_idle_or_an_answering_node() {
    for (workers, open) in [(4, 4), (5, 4), (10, 9), (100, 90)] {
        assert_eq!(Queue::new(workers).add_many("a", 200, "").take().split(' ').count(), open);
    }
    let mut queue = Queue::new(5);
    queue.add_many("a", 9, "").take();
    assert_eq!(queue.add("b1 b2").take(), "b1");
    assert_eq!(queue.end("b1", CallEnd::Failed).take(), "b2");
    assert_eq!(queue.end("b2", CallEnd::Failed).end("a0", CallEnd::Succeeded).take(), "a4 a5");
}

#[tokio::test(start_paused = true)]
async fn the_last_tenth_goes_to_no_suspect_and_to_no_detach_while_those_may_all_hang() {
    let mut queue = Queue::new(5);
    assert_eq!(queue.add("a1- b1- c1- d1- e1- f1- g1-").take(), "a1- b1- c1- d1-");
    assert_eq!(queue.add("h1").take(), "h1");
    assert_eq!(queue.end("h1", CallEnd::TimedOut).add("h2").take(), "");

    let mut queue = Queue::new(5);
    queue.add("a1- b1- c1- d1- e1- f1- g1-").take();
    assert_eq!(queue.end("a1-", CallEnd::Succeeded).take(), "e1- f1-");
}

#[tokio::test(start_paused = true)]
async fn for_two_timeouts_after_one_the_nodes_take_turns_and_a_suspect_counts_as_doubtful() {
    for (wait, expected) in [(SECOND, "s2 a1 b1 a2"), (2 * TIMEOUT, "s2 a1 a2 a3")] {
        let mut queue = Queue::new(4);
        queue.add("s1").take();
        queue.end("s1", CallEnd::TimedOut).add("s2 s3 s4 a1 a2 a3 b1");
        advance(wait).await;
        assert_eq!(queue.take(), expected);
        assert_eq!(queue.0.order.load().suspect_nodes, 1);
        queue.end("s2", CallEnd::Succeeded);
        assert_eq!(queue.0.order.load().suspect_nodes, 0);
    }
}

#[test]
fn each_wait_is_spread_around_a_doubling_one_and_at_most_the_maximum() {
    fastrand::seed(1);
    for (failures, least, most) in [(0, 50, 120), (1, 100, 240), (3, 400, 960), (u32::MAX, 500, 1000)] {
        let waits = BTreeSet::from_iter((0..500).map(|_| BACKOFF.next(&mut { failures }).as_secs()));
        let (first, last) = (*waits.first().unwrap(), *waits.last().unwrap());
        assert!((least..least * 11 / 10).contains(&first) && (most * 9 / 10..=most).contains(&last), "{first} {last}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wake_leaves_the_backoff_and_another_job_or_a_restart_ends_it() {
    let (mut queue, key) = (Queue::new(1), String::from("a1"));
    let due = queue.fail("a1").add("a1").0.end_backoffs();
    assert_eq!(queue.take(), "");
    queue.0.wake(&key);
    assert_eq!(queue.take(), "a1");
    assert_eq!(queue.end("a1", CallEnd::Failed).0.end_backoffs(), due);

    queue.0.restart(&key);
    assert_eq!(queue.0.take().unwrap().2, Try::First);
    queue.0.add(&key, job("a1-"));
    queue.end("a1", CallEnd::Failed);
    assert_eq!(queue.0.take(), Some((key, job("a1-"), Try::First)));
}

#[tokio::test(start_paused = true)]
async fn a_wake_during_the_work_brings_the_key_again_once() {
    let mut queue = Queue::new(1);
    queue.add("a1").take();
    (0..3).for_each(|_| queue.0.wake(&"a1".into()));
    assert_eq!(queue.take(), "");
    assert_eq!(queue.end("a1", CallEnd::Failed).take(), "a1");
    assert_eq!(queue.end("a1", CallEnd::Failed).take(), "");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_waits_for_its_disk_holds_no_worker_and_each_release_lets_one_go() {
    let mut queue = Queue::new(4);
    queue.add("a1 b1 c1 d1 e1").take();
    assert_eq!(["a1", "b1", "c1", "d1"].map(|key| queue.lock(key)), [true, false, false, false]);
    assert_eq!(queue.take(), "e1");
    assert_eq!(queue.end("a1", CallEnd::Succeeded).take(), "b1");
    // Neither takes the lock after all.
    assert_eq!(queue.end("b1", CallEnd::Failed).0.order.waiting(), 1);
    queue.0.remove(&"c1".into());
    assert_eq!(queue.take(), "d1");
    assert!(queue.lock("d1"));
}

#[tokio::test(start_paused = true)]
async fn a_success_wakes_one_key_of_its_disk_or_else_of_its_node_but_none_that_timed_out() {
    let mut queue = Queue::new(4);
    queue.add("a0").take();
    queue.end("a0", CallEnd::TimedOut).fail("a1 a2").add("b1").take();
    queue.lock("b1");
    queue.end("b1", CallEnd::Failed).add("a3").take();
    queue.lock("a3");
    assert_eq!(queue.end("a3", CallEnd::Succeeded).take(), "b1");
    assert_eq!(["a4", "a5", "a6"].map(|key| queue.succeed(key).take()), ["a2", "a1", ""]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_succeeds_also_wakes_two_more_node_after_node() {
    let mut queue = Queue::new(9);
    queue.fail("a1 a2 b1 b2 c1 d1");
    assert_eq!(queue.succeed("z1").take(), "");
    queue.0.wake(&"d1".into());
    queue.take();
    assert_eq!(queue.end("d1", CallEnd::Succeeded).take(), "a2 b2");

    let mut queue = Queue::new(4);
    queue.add("a1 a2 a3 a4").take();
    queue.end("a1 a2 a3 a4", CallEnd::TimedOut).0.wake(&"a1".into());
    queue.take();
    assert_eq!(queue.end("a1", CallEnd::Succeeded).take(), "a4 a3", "even if they hung");
}

#[tokio::test(start_paused = true)]
async fn early_tries_are_rationed_except_after_a_detach() {
    let mut queue = Queue::new(4);
    queue.fail("a1");
    let mut woken = Vec::new();
    for _ in 0..5 {
        for _ in 0..2 {
            let taken = queue.succeed("a2").take();
            queue.end(&taken, CallEnd::Failed);
            woken.push(taken.len() / 2);
        }
        advance(BACKOFF.max).await;
        assert_eq!(queue.take(), "a1");
        queue.end("a1", CallEnd::Failed);
    }
    assert_eq!(woken, [1, 0, 1, 0, 1, 0, 0, 0, 0, 0]);
    assert_eq!(queue.succeed("a3-").take(), "a1");
}

#[tokio::test(start_paused = true)]
async fn an_early_try_that_met_another_retry_of_its_node_does_not_count() {
    let mut queue = Queue::new(4);
    queue.fail("a1 a2").succeed("a3").0.wake(&"a1".into());
    assert_eq!(queue.take(), "a2 a1");
    assert_eq!(queue.end("a2", CallEnd::Failed).end("a1", CallEnd::Succeeded).take(), "a2");
}

#[tokio::test(start_paused = true)]
async fn a_retry_passes_no_older_key_and_only_a_call_that_hung_counts_towards_its_wait() {
    for (end, last) in [(CallEnd::TimedOut, "a3 r1"), (CallEnd::Failed, "a3")] {
        let mut queue = Queue::new(2);
        queue.add("r1 a1 a2 a3").take();
        advance(2 * BACKOFF.start).await;
        assert_eq!(queue.end("r1", end).take(), "a2");
        assert_eq!(queue.end("a1 a2", CallEnd::Succeeded).take(), last);
    }
}

/// The seconds between each key's calls, while 40 keys are refused with `end` for long.
async fn waits_while_refused(end: CallEnd, serves_one: bool) -> Vec<Vec<u64>> {
    fastrand::seed(1);
    let (mut queue, mut calls) = (Queue::new(100), BTreeMap::<String, Vec<u64>>::new());
    queue.add("z1").add_many("a", 40, "");
    for second in 0..10_000 {
        for key in queue.take().split_whitespace().rev() {
            queue.end(key, if key == "z1" && serves_one { CallEnd::Succeeded } else { end });
            calls.entry(key.into()).or_default().push(second);
        }
        advance(SECOND).await;
    }
    calls.remove("z1");
    calls.values().map(|times| times.windows(2).map(|pair| pair[1] - pair[0]).collect()).collect()
}

#[tokio::test(start_paused = true)]
async fn retries_are_put_off_under_a_rate_limit_only_and_never_the_first_or_past_the_maximum() {
    for (end, serves_one, is_throttled) in
        [(CallEnd::TurnedAway, true, true), (CallEnd::TurnedAway, false, false), (CallEnd::Failed, true, false)]
    {
        let waits = waits_while_refused(end, serves_one).await;
        let longest = |retry: usize| waits.iter().map(|waits| waits[retry]).max().unwrap();
        assert!(longest(0) <= 121 && longest(1) <= 241, "{end:?} {waits:?}");
        assert_eq!(longest(2) > 481, is_throttled, "{end:?} {serves_one} {waits:?}");
        assert!(waits.iter().flatten().all(|wait| *wait <= 1001), "{end:?} {waits:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_has_only_waited_for_an_object_is_not_doubtful() {
    let mut queue = Queue::new(1);
    queue.add("a1").take();
    queue.0.give_back(&"a1".into(), Next::Retry);
    queue.0.wake(&"a1".into());
    assert_eq!(queue.0.take().unwrap().2, Try::First);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_waiters_for_one_disk_are_each_taken_twice_at_most() {
    let (mut queue, mut takes) = (Queue::new(4), 0);
    queue.add_many("a", 1000, "");
    let mut holder = None;
    for _ in 0..1000 {
        while let Some((key, ..)) = queue.0.take() {
            takes += 1;
            holder = queue.lock(&key).then_some(key).or(holder);
        }
        queue.end(&holder.take().unwrap(), CallEnd::Succeeded);
    }
    assert!(takes < 2000 && !queue.0.is_busy(), "{takes}");
}

//! How the back end answers under a script. The nth call about a disk fares alike whichever attacher makes it.

use std::{collections::BTreeMap, time::Duration};

use super::script::{Health, Script, Trouble};
use crate::{
    model::{Code, Operation, Text, fingerprint},
    sim::backend::{Answer, Backend, Call, node_of},
};

/// A cloud takes a moment even to say no.
const REFUSAL_TIME: Duration = Duration::from_millis(50);

pub struct Storage {
    script: Script,
    start: Duration,
    calls: BTreeMap<(Text, bool), u64>,
    /// What is left of the quota, and when that was.
    quota: Option<(f64, Duration)>,
    busy_until: Duration,
}

impl Storage {
    pub fn new(script: Script, start: Duration) -> Self {
        Self { script, start, calls: BTreeMap::new(), quota: None, busy_until: Duration::ZERO }
    }

    pub fn answer(&mut self, call: &Call, backend: &Backend) -> Answer {
        let (now, disk, is_attach) = (call.at - self.start, &call.pair.0, call.operation == Operation::Attach);
        let count = self.calls.entry((disk.clone(), is_attach)).or_default();
        *count += 1;
        let dice = fingerprint(&(self.script.seed, disk, is_attach, *count));
        let takes = self.script.call_time.mul_f64(0.75 + (dice % 501) as f64 / 1000.0);
        let refuse = |code| Answer { after: REFUSAL_TIME, ..Answer::refuse(code) };
        // Drivers differ in the code that they give one cause.
        let one_of = |codes: [Code; 2]| codes[(self.script.seed % 2) as usize];
        let fail = Answer { after: takes, ..Answer::refuse(one_of([Code::Internal, Code::Unavailable])) };
        let throttled = refuse(one_of([Code::ResourceExhausted, Code::Unavailable]));
        let full = refuse(one_of([Code::ResourceExhausted, Code::Internal]));

        match self.script.trouble.clone() {
            Trouble::Outage(during, Code::DeadlineExceeded) if during.contains(&now) => return Answer::HANG,
            Trouble::Outage(during, code) if during.contains(&now) => return refuse(code),
            Trouble::Quota { per_second, burst, counts_refused }
                if !self.spend(now, per_second, burst, counts_refused) =>
            {
                return throttled;
            }
            Trouble::OneCallAtATime if now < self.busy_until => return refuse(Code::Aborted),
            Trouble::Flaky(share) if dice / 501 % 100 < share => return fail,
            _ => {}
        }
        let (pod, _) = disk.split_once('x').unwrap();
        if is_attach && self.script.pods[pod.parse::<usize>().unwrap()].is_hopeless {
            return refuse(Code::NotFound);
        }
        // Every operation is idempotent, and what is done already takes no time.
        if backend.is_published(&call.pair) == is_attach {
            return Answer { after: REFUSAL_TIME, ..Answer::ok(0) };
        }
        if is_attach && self.script.is_exclusive && backend.published().iter().any(|(other, _)| other == disk) {
            return refuse(Code::FailedPrecondition);
        }
        let takes = match self.script.nodes[node_of(&call.pair.1)[1..].parse::<usize>().unwrap()] {
            Health::Dead(until) if now < until => return Answer::HANG,
            Health::Failing(until) if now < until => return fail,
            Health::Full(room) if is_attach && backend.disks_on(&call.pair.1) >= room => return full,
            Health::Slow(factor) => takes * factor,
            _ => takes,
        };
        self.busy_until = now + takes;
        Answer { after: takes, ..Answer::ok(0) }
    }

    fn spend(&mut self, now: Duration, per_second: f64, burst: f64, counts_refused: bool) -> bool {
        let (left, then) = self.quota.unwrap_or((burst, now));
        let left = (left + (now - then).as_secs_f64() * per_second).min(burst);
        let is_granted = left >= 1.0;
        self.quota = Some((if is_granted || counts_refused { (left - 1.0).max(-burst) } else { left }, now));
        is_granted
    }
}

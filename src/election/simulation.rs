//! Several replicas on one Lease, on virtual time, with skewed clocks and an unreliable network.

mod client_go;
mod tests;

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

use super::{
    Settings, lease,
    machine::{Intent, Machine, Priority, Step},
};
use client_go::ClientGo;

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const COMPETE: Intent = Intent::Compete(Priority::Normal);
pub(super) const COMPETE_LAST: Intent = Intent::Compete(Priority::Last);
const TICK: Duration = Duration::from_millis(100);
const STORM: Duration = Duration::from_secs(400);

pub(super) fn settings(identity: &str) -> Settings {
    Settings {
        namespace: "default".into(),
        lease_name: "lease".into(),
        identity: identity.into(),
        lease_duration: 15 * SECOND,
        renew_deadline: 10 * SECOND,
        retry_period: 5 * SECOND,
        labels: [("role".into(), "leader".into())].into(),
    }
}

#[derive(Debug)]
pub(super) struct Failed;

/// The API server's rule: a write must carry the stored version, or none if nothing is stored.
#[derive(Default)]
pub(super) struct Store {
    pub(super) lease: Option<Lease>,
    writes: u64,
}

impl Store {
    pub(super) fn write(&mut self, mut lease: Lease) -> Result<Lease, Failed> {
        if self.lease.as_ref().and_then(lease::version) != lease::version(&lease) {
            return Err(Failed);
        }
        self.writes += 1;
        lease.metadata.resource_version = Some(self.writes.to_string());
        Ok(self.lease.insert(lease).clone())
    }
}

type Reply = Result<Option<Lease>, Failed>;

enum Elector {
    /// With its liveness token.
    Ours(Box<Machine>, String),
    Go(Box<ClientGo>),
}

/// A request on its way. It may take effect after its sender has given up, or never.
struct Flight {
    replica: usize,
    write: Option<Lease>,
    arrives: Option<Duration>,
    reply: Reply,
    returns: Option<Duration>,
}

struct Replica {
    elector: Elector,
    clock_rate: f64,
    wall_origin: Timestamp,
    waiting: bool,
    cut_off_until: Duration,
    /// The liveness tokens of its earlier processes.
    ended: Vec<String>,
}

#[derive(Clone, Copy)]
struct Scenario {
    with_client_go: bool,
    /// Whether the Lease is deleted now and then; otherwise replicas crash.
    deletions: bool,
    /// The largest relative error of a clock's rate.
    skew: f64,
}

struct World {
    scenario: Scenario,
    rng: Rng,
    origin: Instant,
    time: Duration,
    store: Store,
    last_absent: Duration,
    replicas: Vec<Replica>,
    flights: Vec<Flight>,
}

impl World {
    fn new(scenario: Scenario, seed: u64) -> Self {
        let (mut rng, origin) = (Rng::with_seed(seed), Instant::now());
        let replicas = (0..3)
            .map(|index| Replica {
                elector: match index {
                    0 if scenario.with_client_go => Elector::Go(Box::new(ClientGo::new(origin))),
                    _ => Self::start(&mut rng, origin),
                },
                clock_rate: 1.0 + scenario.skew * (2.0 * rng.f64() - 1.0),
                wall_origin: Timestamp::UNIX_EPOCH + rng.u32(..) * SECOND,
                waiting: false,
                cut_off_until: Duration::ZERO,
                ended: Vec::new(),
            })
            .collect();
        Self {
            scenario,
            rng,
            origin,
            time: Duration::ZERO,
            store: Store::default(),
            last_absent: Duration::ZERO,
            replicas,
            flights: Vec::new(),
        }
    }

    /// All of our replicas have the same identity.
    fn start(rng: &mut Rng, now: Instant) -> Elector {
        let process = rng.u64(..);
        let mut machine = Machine::new(settings("twin"), process, Some(process.to_string()), now);
        machine.set_intent(COMPETE);
        Elector::Ours(Box::new(machine), process.to_string())
    }

    fn now(&self, replica: usize) -> Instant {
        self.origin + self.time.mul_f64(self.replicas[replica].clock_rate)
    }

    fn once_in(&mut self, seconds: u32) -> bool {
        self.time < STORM && self.rng.u128(..(seconds * SECOND).as_millis()) < TICK.as_millis()
    }

    /// Advances by one tick and returns the replicas that lead.
    fn tick(&mut self) -> Vec<usize> {
        self.time += TICK;
        self.deliver();
        // A Lease that comes and goes between two polls leaves no trace, so each is left alone for a while.
        if self.store.lease.is_none() {
            self.last_absent = self.time;
        } else if self.scenario.deletions && self.time > self.last_absent + 20 * SECOND && self.once_in(20) {
            self.store.lease = None;
        }
        for replica in 0..self.replicas.len() {
            self.disturb(replica);
            self.act(replica);
        }
        (0..self.replicas.len()).filter(|&replica| self.leads(replica)).collect()
    }

    fn leads(&self, replica: usize) -> bool {
        let until = match &self.replicas[replica].elector {
            Elector::Ours(machine, _) => machine.leads_until(),
            Elector::Go(go) => go.leads_until,
        };
        until.is_some_and(|until| self.now(replica) < until)
    }

    fn disturb(&mut self, index: usize) {
        let now = self.now(index);
        let [cut_off, crash, rethink, event] = [80, 150, 40, 20].map(|seconds| self.once_in(seconds));
        let replica = &mut self.replicas[index];
        if cut_off && self.time > 30 * SECOND {
            replica.cut_off_until = self.time + self.rng.u32(..30) * SECOND;
        }
        let Elector::Ours(machine, token) = &mut replica.elector else { return };
        if self.time >= STORM {
            machine.set_intent(COMPETE);
        } else if rethink {
            machine.set_intent([Intent::Observe, Intent::Release, COMPETE, COMPETE, COMPETE_LAST][self.rng.usize(..5)]);
        } else if crash && !self.scenario.deletions {
            replica.ended.push(token.clone());
            (replica.elector, replica.waiting) = (Self::start(&mut self.rng, now), false);
            self.flights.iter_mut().filter(|flight| flight.replica == index).for_each(|flight| flight.returns = None);
        } else if event && !replica.waiting {
            machine.notified("stale", now);
        }
    }

    fn act(&mut self, index: usize) {
        let now = self.now(index);
        let replica = &mut self.replicas[index];
        if replica.waiting {
            return;
        }
        let wall = replica.wall_origin + (now - self.origin);
        let step = match &mut replica.elector {
            Elector::Ours(machine, _) => machine.next(now, wall),
            Elector::Go(go) => go.next(now, wall),
        };
        let write = match step {
            Step::Wait(_) => return,
            Step::Read => None,
            Step::Write(lease) => Some(*lease),
        };
        replica.waiting = true;
        let (there, back) = match self.rng.u8(..20) {
            _ if self.time < replica.cut_off_until => (None, 50),
            _ if self.time >= STORM => (Some(0), 0),
            0 => (Some(self.rng.u32(..200)), 50),
            1..4 => (Some(self.rng.u32(..20)), self.rng.u32(20..35)),
            _ => (Some(0), 0),
        };
        let reply_is_lost = back == 50;
        let arrives = there.map(|ticks| self.time + ticks * TICK);
        let flight =
            Flight { replica: index, write, arrives, reply: Err(Failed), returns: Some(self.time + back * TICK) };
        if reply_is_lost {
            self.flights.push(Flight { write: flight.write.clone(), reply: Err(Failed), returns: None, ..flight });
            self.flights.push(Flight { arrives: None, ..flight });
        } else {
            self.flights.push(flight);
        }
    }

    fn deliver(&mut self) {
        for mut flight in std::mem::take(&mut self.flights) {
            if flight.arrives.take_if(|at| *at <= self.time).is_some() {
                flight.reply = match flight.write.clone() {
                    Some(lease) => self.store.write(lease).map(Some),
                    None => Ok(self.store.lease.clone()),
                };
            }
            if flight.returns.is_some_and(|at| at <= self.time) {
                let now = self.now(flight.replica);
                let replica = &mut self.replicas[flight.replica];
                replica.waiting = false;
                match (&mut replica.elector, flight.write) {
                    (Elector::Ours(machine, _), None) => {
                        machine.read(flight.reply, now, |token| replica.ended.iter().any(|ended| ended == token))
                    }
                    (Elector::Ours(machine, _), Some(_)) => machine.wrote(flight.reply.map(Option::unwrap), now),
                    (Elector::Go(go), write) => go.answered(write.is_some(), flight.reply, now),
                }
            } else if flight.arrives.or(flight.returns).is_some() {
                self.flights.push(flight);
            }
        }
    }
}

//! A workload: pods, and what goes wrong when. It is made beforehand, so it depends on nothing that an attacher does.

use std::{fmt, ops::Range, time::Duration};

use fastrand::Rng;

use crate::{
    config::{self, Config},
    model::Code,
    sim::{
        SECOND,
        backend::{NodeCalls, OwnBackoff, Traits},
    },
};

#[derive(Clone, Debug)]
pub struct Script {
    pub seed: u64,
    pub flags: String,
    /// The usual one. Each call takes from 0.75 to 1.25 times as long.
    pub call_time: Duration,
    pub traits: Traits,
    pub lists: bool,
    /// Whether the storage refuses a disk that is still on another machine.
    pub is_exclusive: bool,
    pub attaches_after_failed_detach: bool,
    pub trouble: Trouble,
    pub nodes: Vec<Health>,
    pub pods: Vec<Pod>,
}

/// Of the whole back end.
#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    None,
    /// Every call gets this code. With `DeadlineExceeded`, it hangs.
    Outage(Range<Duration>, Code),
    /// Calls beyond this rate and burst are refused, and may use up the quota too.
    Quota {
        per_second: f64,
        burst: f64,
        counts_refused: bool,
    },
    OneCallAtATime,
    /// So many of a hundred calls fail.
    Flaky(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Fine,
    /// Its calls take so many times as long.
    Slow(u32),
    /// Its calls hang until then.
    Dead(Duration),
    Failing(Duration),
    /// It has room for so many volumes.
    Full(usize),
}

/// At its time it leaves the node `from`, and then comes to the node `to`.
#[derive(Clone, Debug)]
pub struct Pod {
    pub number: usize,
    pub at: Duration,
    pub volumes: usize,
    pub from: Option<usize>,
    pub to: Option<usize>,
    /// No attach of its volumes ever succeeds.
    pub is_hopeless: bool,
}

pub fn node_name(node: usize) -> String {
    format!("n{node}")
}

impl Pod {
    pub fn volume_names(&self) -> impl Iterator<Item = String> {
        (0..self.volumes).map(|volume| format!("{}x{volume}", self.number))
    }
}

impl Script {
    pub const FOR_EVER: Duration = Duration::from_secs(1 << 30);

    /// No pods and no trouble, with calls of one second.
    pub fn plain(nodes: usize, flags: &str) -> Self {
        Self {
            seed: 1,
            flags: flags.into(),
            call_time: SECOND,
            traits: Traits::default(),
            lists: false,
            is_exclusive: false,
            attaches_after_failed_detach: false,
            trouble: Trouble::None,
            nodes: vec![Health::Fine; nodes],
            pods: Vec::new(),
        }
    }

    pub fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let workers = pick(random, [1, 2, 3, 5, 10, 10, 10, 10, 20, 50, 100]);
        let flags = format!("--worker-threads={workers} --timeout={}s", pick(random, [15, 15, 15, 60]));
        let mut script = Self {
            seed,
            call_time: Duration::from_millis(pick(random, [100, 500, 1000, 1000, 3000, 8000])),
            lists: random.u8(..3) == 0,
            is_exclusive: random.bool(),
            attaches_after_failed_detach: random.bool(),
            ..Self::plain(pick(random, [1, 2, 3, 5, 10, 20, 50]), &flags)
        };
        script.add_random_pods(random);
        for _ in 0..pick(random, [0, 1, 1, 1, 2]) {
            script.add_random_trouble(random);
        }
        // Something must be measured.
        if !script.pods.iter().any(|pod| script.can_start(pod)) {
            script.nodes.push(Health::Fine);
            (0..5).for_each(|_| script.add_pod(SECOND, 1, None, Some(script.nodes.len() - 1)));
        }
        script
    }

    pub fn add_pod(&mut self, at: Duration, volumes: usize, from: Option<usize>, to: Option<usize>) {
        self.pods.push(Pod { number: self.pods.len(), at, volumes, from, to, is_hopeless: false });
    }

    pub fn config(&self) -> Config {
        config::parse(["sim"].into_iter().chain(self.flags.split_whitespace())).unwrap()
    }

    /// Only the wait of such a pod counts.
    pub fn can_start(&self, pod: &Pod) -> bool {
        let is_lost =
            |node: &usize| matches!(self.nodes[*node], Health::Dead(Self::FOR_EVER) | Health::Failing(Self::FOR_EVER));
        let is_stuck = pod.from.iter().any(is_lost) && (self.is_exclusive || !self.attaches_after_failed_detach);
        pod.to.is_some_and(|node| !is_lost(&node)) && !is_stuck && !pod.is_hopeless
    }

    /// New pods, a drain, or a backlog in which some pods come, some go and some move.
    fn add_random_pods(&mut self, random: &mut Rng) {
        let (nodes, most_volumes) = (self.nodes.len(), pick(random, [1, 1, 2, 4]));
        let spread = SECOND * pick(random, [0, 0, 10, 60, 300]);
        let shape = if nodes > 1 { pick(random, ["new", "drain", "backlog"]) } else { "new" };
        let drained = nodes.div_ceil(4);
        for _ in 0..random.usize(10..=60) {
            let (from, to) = match shape {
                "new" => (None, Some(random.usize(..nodes))),
                "drain" => (Some(random.usize(..drained)), Some(random.usize(drained..nodes))),
                _ => {
                    let from = random.usize(..nodes);
                    let to = (from + random.usize(1..nodes)) % nodes;
                    pick(random, [(None, Some(to)), (Some(from), None), (Some(from), Some(to))])
                }
            };
            self.add_pod(spread.mul_f64(random.f64()), random.usize(1..=most_volumes), from, to);
        }
    }

    fn add_random_trouble(&mut self, random: &mut Rng) {
        let lasting = SECOND * random.u32(20..600);
        let until = pick(random, [lasting, Self::FOR_EVER]);
        let share = pick(random, [0.1, 0.3, 0.6]);
        let mut strike_nodes = |health: Health| {
            let count = (share * self.nodes.len() as f64).ceil() as usize;
            let first = Rng::with_seed(self.seed).usize(..=self.nodes.len() - count);
            self.nodes[first..first + count].fill(health);
        };
        match random.u8(..12) {
            0 => strike_nodes(Health::Slow(random.u32(3..10))),
            1 | 2 => strike_nodes(Health::Dead(until)),
            3 => strike_nodes(Health::Failing(until)),
            4 => self.fill_a_node(random),
            5 | 6 => {
                let (start, code) =
                    (SECOND * pick(random, [0, 0, 5]), pick(random, [Code::Unavailable, Code::DeadlineExceeded]));
                self.trouble = Trouble::Outage(start..start + lasting, code);
            }
            7 => {
                let (per_second, burst) = (pick(random, [0.5, 1.0, 5.0]), pick(random, [5.0, 20.0]));
                self.trouble = Trouble::Quota { per_second, burst, counts_refused: random.bool() };
            }
            8 => self.traits.node_calls = pick(random, [NodeCalls::Merged, NodeCalls::OneAtATime]),
            9 => self.trouble = pick(random, [Trouble::OneCallAtATime, Trouble::Flaky(10), Trouble::Flaky(40)]),
            10 => {
                self.traits.node_calls = NodeCalls::Merged;
                self.traits.joins_operations = true;
            }
            _ => {
                self.traits.own_backoff =
                    pick(random, [OwnBackoff::None, OwnBackoff::ForDiskAndNode, OwnBackoff::ForNode]);
                self.pods[0].is_hopeless = true;
            }
        }
    }

    /// Its pods fit only when as many volumes have left it.
    fn fill_a_node(&mut self, random: &mut Rng) {
        let node = random.usize(..self.nodes.len());
        let volumes_of = |pods: &[Pod], end: fn(&Pod) -> Option<usize>| -> usize {
            pods.iter().filter(|pod| end(pod) == Some(node)).map(|pod| pod.volumes).sum()
        };
        let coming = volumes_of(&self.pods, |pod| pod.to);
        let latest = random.u32(10..200);
        (0..coming.min(30)).for_each(|_| self.add_pod(SECOND * random.u32(..latest), 1, Some(node), None));
        self.nodes[node] = Health::Full(volumes_of(&self.pods, |pod| pod.from).max(coming));
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { flags, call_time, traits, trouble, nodes, pods, .. } = self;
        let volumes: usize = pods.iter().map(|pod| pod.volumes).sum();
        let leaving = pods.iter().filter(|pod| pod.from.is_some()).count();
        let last = pods.iter().map(|pod| pod.at).max().unwrap_or_default();
        write!(f, "{flags}, calls of {call_time:?}, {} pods ({leaving} leaving a node) ", pods.len())?;
        write!(f, "with {volumes} volumes within {last:.0?}, {} nodes; {trouble:?}", nodes.len())?;
        for same in nodes.chunk_by(PartialEq::eq).filter(|same| same[0] != Health::Fine) {
            write!(f, ", {} nodes {:?}", same.len(), same[0])?;
        }
        let hopeless = pods.iter().filter(|pod| pod.is_hopeless).count();
        write!(f, ", {hopeless} hopeless, {:?} calls, own backoff {:?}", traits.node_calls, traits.own_backoff)?;
        write!(f, ", listing {}, attach after a failed detach {}", self.lists, self.attaches_after_failed_detach)
    }
}

fn pick<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).unwrap()
}

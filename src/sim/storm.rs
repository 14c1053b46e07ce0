//! A random history: a storm of users' actions and faults, and then a calm in which all must come to rest.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    sync::LazyLock,
    time::Duration,
};

use fastrand::Rng;
use jiff::SignedDuration;
use tokio::{
    task::spawn_local,
    time::{Instant, sleep},
};

use super::{
    SECOND, Sim, Skew,
    api::REQUEST_TIMEOUT,
    backend::{Answer, Listing, NodeCalls, OwnBackoff, Traits},
    calm,
    process::{Process, WatchFault},
    simulate,
    store::Table,
    user::Kind,
    world::{Fault, World},
};
use crate::{
    config::{self, Config},
    k8s::Resource,
    model::{Abilities, Attachment, Code, Driver, Node, Text, Volume, fixtures},
};

const STEPS: usize = 40;
const NODES: [&str; 4] = ["n", "m", "k", "j"];
const DISKS: [&str; 6] = ["v0", "v1", "v2", "v3", "v4", "v5"];

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let flags = "sim --leader-election --timeout=3s --reconcile-sync=8s";
    config::parse(flags.split(' ')).unwrap()
});

macro_rules! troubles {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        /// Each seed switches on a random subset.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        enum Trouble { $($(#[$doc])* $name),* }
        const TROUBLES: &[Trouble] = &[$(Trouble::$name),*];
    };
}

troubles! {
    RefusedRequests,
    LateRequests,
    LateReplies,
    DuplicatedRequests,
    FailingCalls,
    SlowCalls,
    ClockSkew,
    GoAttacher,
    /// This and each of the rest is a step of the storm.
    SecondVolume,
    InlineVolume,
    Backlog,
    ForeignAttachment,
    ForeignFinalizer,
    /// A DELETE has read the attachment without a finalizer, and removes it whatever it has got since.
    DeleteRace,
    /// It is deleted, and its finalizer is forced off a while later.
    ForcedAttachment,
    /// The finalizer is stripped first, so that no detach is ever asked for.
    StrippedAttachment,
    ShortLivedAttachment,
    RestoredBackup,
    MountByHand,
    AnotherPodDetaches,
    RetryAnnotation,
    DeletedVolume,
    ForcedVolume,
    ZoneLabel,
    MissingSecret,
    ReplacedNode,
    DeletedNode,
    DeadNode,
    LostVolume,
    StalledWatch,
    CompactedWatch,
    FailingWatch,
    Outage,
    /// This and each of the rest strikes a process.
    DriverRestart,
    Kill,
    Terminate,
    Pause,
}

pub fn run(seed: u64, keeps_history: bool) -> Rc<World> {
    let mut random = Rng::with_seed(seed);
    let can = Abilities { publish: true, list_published_nodes: random.bool(), ..Abilities::default() };
    let driver = Driver::new(if random.u8(..4) == 0 { "pd.csi.storage.gke.io" } else { "disk.example.com" }, can);
    let (config, traits) = (random_config(&mut random), random_traits(&mut random));
    simulate(random.u64(..), driver, config, keeps_history, async |sim| {
        sim.backend.borrow_mut().traits = traits;
        let share = fastrand::f64() * 0.5 + 0.1;
        let storm = Rc::new(Storm {
            sim,
            troubles: TROUBLES.iter().copied().filter(|_| fastrand::f64() < share).collect(),
            nodes: &NODES[..fastrand::usize(1..=4)],
            disks: &DISKS[..[1, 1, 2, 3, 6][fastrand::usize(..5)]],
            dead_node: RefCell::default(),
            outage_ends: Cell::new(Instant::now()),
        });
        storm.begin();
        for _ in 0..STEPS {
            storm.step().await;
            if storm.sim.violation.borrow().is_some() {
                return;
            }
        }
        calm::come_to_rest(&storm.sim, storm.nodes).await;
    })
}

fn random_config(random: &mut Rng) -> Config {
    let mut config = CONFIG.clone();
    config.worker_threads = [1, 2, 5, 10][random.usize(..4)];
    config.prevent_multi_attach = random.u8(..4) == 0;
    config.transient_error_grace = (random.u8(..8) == 0).then_some(10 * SECOND);
    config.leader_election.take_if(|_| random.u8(..5) == 0);
    // A short backoff puts more retries into the storm than the default does.
    if random.u8(..8) > 0 {
        (config.retry_interval_start, config.retry_interval_max) = (SECOND / 2, 4 * SECOND);
    }
    config
}

fn random_traits(random: &mut Rng) -> Traits {
    use {Listing::*, NodeCalls::*};
    Traits {
        ignores_node_id: random.u8(..3) == 0,
        keeps_machines: random.u8(..3) == 0,
        confirms_early: random.u8(..3) == 0,
        joins_operations: random.u8(..3) == 0,
        own_backoff: if random.u8(..6) == 0 { OwnBackoff::ForDiskAndNode } else { OwnBackoff::None },
        node_calls: [Parallel, Parallel, Parallel, Parallel, Merged, OneAtATime][random.usize(..6)],
        listing: [Exact, Exact, Exact, OmitsDisks, ShowsOneNode, MinuteOld][random.usize(..6)],
    }
}

struct Storm {
    sim: Sim,
    troubles: BTreeSet<Trouble>,
    nodes: &'static [&'static str],
    disks: &'static [&'static str],
    dead_node: RefCell<Option<&'static str>>,
    outage_ends: Cell<Instant>,
}

fn any<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    fastrand::choice(items.into_iter().collect::<Vec<_>>())
}

/// As often a matter of milliseconds, which decides a race, as one of seconds.
fn a_while(longest: Duration) -> Duration {
    Duration::from_millis((longest.as_millis() as f64).powf(fastrand::f64()) as u64)
}

fn kind(disk: &str) -> Kind {
    Kind { is_multi_node: matches!(disk, "v1" | "v4"), has_secret: matches!(disk, "v2" | "v4") }
}

impl Storm {
    fn strikes(&self, trouble: Trouble, one_in: u8) -> bool {
        self.troubles.contains(&trouble) && fastrand::u8(..one_in) == 0
    }

    fn begin(self: &Rc<Self>) {
        let (sim, config) = (&self.sim, &self.sim.config);
        sim.log(|| format!("process settings: {config:?} {:?} {:?}", sim.backend.borrow().traits, self.troubles));
        self.nodes.iter().for_each(|node| sim.add_node(node));
        self.disks.iter().for_each(|disk| sim.add_volume(disk, kind(disk)));
        self.disks.iter().filter(|_| fastrand::u8(..4) == 0).for_each(|disk| _ = sim.inherit(disk, self.nodes[0]));
        let storm = self.clone();
        sim.on_request(move |_| storm.fate_of_request());
        let storm = self.clone();
        sim.on_call(move |call| storm.answer(&call.pair.1));
        if config.leader_election.is_none() {
            return self.start("a");
        }
        // Two pods may share a host name.
        let third = if self.strikes(Trouble::GoAttacher, 1) {
            Some("go")
        } else {
            any([None, Some("a2"), Some("c")]).flatten()
        };
        third.into_iter().chain(["a", "b"]).for_each(|pod| self.start(pod));
    }

    fn fate_of_request(&self) -> Fault {
        if Instant::now() < self.outage_ends.get() {
            Fault::Refused(503)
        } else if self.strikes(Trouble::RefusedRequests, 15) {
            Fault::Refused([403, 429, 500][fastrand::usize(..3)])
        } else if self.strikes(Trouble::LateRequests, 15) {
            Fault::LateRequest(REQUEST_TIMEOUT.mul_f64(3.0 * fastrand::f64()))
        } else if self.strikes(Trouble::LateReplies, 15) {
            Fault::LateReply(REQUEST_TIMEOUT.mul_f64(2.0 * fastrand::f64()))
        } else if self.strikes(Trouble::DuplicatedRequests, 15) {
            Fault::Duplicated(a_while(10 * SECOND))
        } else {
            Fault::None
        }
    }

    fn answer(&self, node_id: &str) -> Answer {
        let ok = Answer { after: a_while(SECOND), ..Answer::ok(0) };
        if self.dead_node.borrow().is_some_and(|node| node_id.starts_with(node)) {
            Answer::HANG
        } else if self.strikes(Trouble::FailingCalls, 3) {
            let code = [Code::Internal, Code::Aborted, Code::ResourceExhausted][fastrand::usize(..3)];
            Answer { code, takes_effect: fastrand::bool(), ..ok }
        } else if self.strikes(Trouble::SlowCalls, 4) {
            Answer::ok(fastrand::u64(1_000..[12_000, 12_000, 40_000][fastrand::usize(..3)]))
        } else {
            ok
        }
    }

    fn start(&self, pod: &'static str) {
        let time_of_day = SignedDuration::from_secs(fastrand::i64(-5000..5000));
        let skew = Skew { time_of_day, slowness: Duration::from_millis(fastrand::u64(..4_000)) };
        self.sim.start_skewed(pod, if self.strikes(Trouble::ClockSkew, 1) { skew } else { Skew::default() });
    }

    fn restart_ended_pods(&self) {
        let pods: BTreeSet<_> = self.sim.processes.borrow().iter().map(|process| process.pod).collect();
        let running = self.sim.running();
        pods.into_iter().filter(|pod| running.iter().all(|it| it.pod != *pod)).for_each(|pod| self.start(pod));
    }

    async fn step(&self) {
        sleep(a_while(12 * SECOND)).await;
        fastrand::bool().then(|| self.restart_ended_pods());
        let (sim, disk, node) = (&self.sim, *any(self.disks).unwrap(), *any(self.nodes).unwrap());
        let trouble = any(self.troubles.range(Trouble::SecondVolume..).copied()).filter(|_| fastrand::bool());
        match trouble {
            None if fastrand::u8(..5) < 2 => sim.delete(&self.any_attachment()),
            None => _ = self.create(disk, node),
            Some(trouble) if trouble >= Trouble::DriverRestart => self.strike_process(trouble, disk, node).await,
            Some(trouble) => {
                sim.log(|| format!("{trouble:?} at {disk}"));
                self.strike_cluster(trouble, disk, node).await;
            }
        }
    }

    fn create(&self, volume: &str, node: &str) -> Text {
        self.sim.add_volume(volume, kind(volume.trim_end_matches('b')));
        self.sim.create(self.sim.attachment(volume, node))
    }

    /// The newest is the likeliest to be in the middle of something.
    fn any_attachment(&self) -> Text {
        let attachments = &self.sim.store.borrow().attachments;
        let newest = attachments.log.last().map(|(it, _)| it.meta.name.clone()).filter(|_| fastrand::bool());
        newest.or_else(|| any(attachments.objects.keys().cloned())).unwrap_or_default()
    }

    /// Mostly the leader.
    fn any_process(&self) -> Rc<Process> {
        let leader = self.sim.running().into_iter().find(|process| process.leads()).filter(|_| fastrand::u8(..3) > 0);
        leader.or_else(|| any(self.sim.running())).unwrap_or_default()
    }

    async fn strike_cluster(&self, trouble: Trouble, disk: &'static str, node: &'static str) {
        let (sim, attachment) = (&self.sim, self.any_attachment());
        match trouble {
            Trouble::SecondVolume => _ = self.create(&format!("{disk}b"), node),
            Trouble::InlineVolume => _ = sim.attach_inline("inline", node),
            Trouble::Backlog => (0..fastrand::u8(5..25)).for_each(|at| _ = self.create(&format!("w{at}x"), node)),
            Trouble::ForeignAttachment => {
                sim.create(Attachment { attacher: "other".into(), ..fixtures::attachment(disk, "elsewhere") });
            }
            Trouble::ForeignFinalizer => sim.keep(&attachment),
            Trouble::DeleteRace => {
                let name = self.create(disk, node);
                if sim.store.borrow().attachments.objects[&name].meta.finalizers.is_empty() {
                    sleep(a_while(SECOND / 20)).await;
                    sim.force_away(&name);
                }
            }
            Trouble::ForcedAttachment => {
                sim.delete_in_use(&attachment);
                sleep(a_while(10 * SECOND)).await;
                sim.force_away(&attachment);
            }
            Trouble::StrippedAttachment => {
                sim.strip(&attachment);
                sim.delete_in_use(&attachment);
            }
            Trouble::ShortLivedAttachment => {
                let name = self.create(disk, node);
                sleep(a_while(6 * SECOND)).await;
                if fastrand::bool() { sim.delete(&name) } else { sim.force_away(&name) }
            }
            Trouble::RestoredBackup => sim.restore(disk, node),
            Trouble::MountByHand => sim.toggle_mark(&attachment),
            Trouble::AnotherPodDetaches if sim.config.leader_election.is_none() => {
                sim.detach_by_another_pod(&attachment).await;
            }
            Trouble::RetryAnnotation => sim.retry(&attachment),
            Trouble::DeletedVolume => sim.delete_volume(disk),
            Trouble::ForcedVolume => sim.edit(|volumes: &mut Table<Volume>| volumes.remove(disk)),
            Trouble::ZoneLabel => sim.label_zone(disk, any(["z", "UNSPECIFIED"]).unwrap()),
            Trouble::MissingSecret => sim.store.borrow_mut().secret_exists ^= true,
            Trouble::ReplacedNode => sim.add_node(node),
            Trouble::DeletedNode => sim.edit(|nodes: &mut Table<Node>| nodes.remove(node)),
            Trouble::DeadNode => _ = self.dead_node.replace(fastrand::bool().then_some(node)),
            Trouble::LostVolume => _ = any(sim.published()).map(|pair| sim.lose(&pair)),
            Trouble::StalledWatch => self.break_watch(WatchFault::Stalled, 20 * SECOND),
            Trouble::CompactedWatch => self.break_watch(WatchFault::Compacted, SECOND),
            Trouble::FailingWatch => self.break_watch(WatchFault::Failing, 90 * SECOND),
            Trouble::Outage => self.outage_ends.set(Instant::now() + a_while(30 * SECOND)),
            _ => {}
        }
    }

    async fn strike_process(&self, trouble: Trouble, disk: &str, node: &str) {
        let process = self.any_process();
        self.sim.log(|| format!("{trouble:?} of process {}", process.pod));
        match trouble {
            Trouble::DriverRestart => process.stop_driver(a_while(60 * SECOND)),
            Trouble::Kill => process.killed.cancel(),
            Trouble::Terminate => process.terminated.cancel(),
            // The Go attacher has no fence, so no guarantee holds across its pauses.
            Trouble::Pause if !process.is_go => {
                // Often just as it sets out to call the driver.
                self.create(disk, node);
                sleep(Duration::from_millis(fastrand::u64(3..9))).await;
                process.pause(Duration::from_secs(fastrand::u64(..40)));
            }
            _ => {}
        }
    }

    fn break_watch(&self, fault: WatchFault, longest: Duration) {
        let (sim, process) = (self.sim.clone(), self.any_process());
        let resource = Resource::ALL[[0, 0, 1, 2][fastrand::usize(..4)]];
        sim.set_watch_fault(&process, resource, fault);
        spawn_local(async move {
            sleep(longest.mul_f64(fastrand::f64())).await;
            let is_too_old = fault == WatchFault::Stalled && fastrand::bool();
            sim.set_watch_fault(&process, resource, if is_too_old { WatchFault::Compacted } else { WatchFault::None });
        });
    }
}

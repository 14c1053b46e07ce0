//! A random history: a storm of users' actions and faults, and then a calm in which all must come to rest.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, sync::LazyLock, time::Duration};

use jiff::SignedDuration;
use tokio::{
    task::spawn_local,
    time::{Instant, sleep},
};

use super::{
    SECOND, Sim, Skew,
    api::REQUEST_TIMEOUT,
    simulate,
    store::Table,
    user::Kind,
    world::{Answer, Fault, Process, WatchFault, World, pair},
};
use crate::{
    config::{self, Config},
    model::{Abilities, Attachment, Code, Driver, Node, Text, Volume},
    reconcile::{is_pending, volume::is_leaving},
};

const STEPS: usize = 40;
/// The bound of guarantee 4. The longest wait is that between repairs, 16 times `--reconcile-sync`.
const CONVERGENCE: Duration = Duration::from_secs(200);
const NODES: [&str; 4] = ["n", "m", "k", "j"];
const DISKS: [&str; 6] = ["v0", "v1", "v2", "v3", "v4", "v5"];

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let flags =
        "sim --leader-election --timeout=3s --retry-interval-start=500ms --retry-interval-max=4s --reconcile-sync=8s";
    config::parse(flags.split(' ')).unwrap()
});

/// Each seed switches on a random subset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    RefusedRequests,
    LateRequests,
    LateReplies,
    DuplicatedRequests,
    FailingCalls,
    SlowCalls,
    ClockSkew,
    GoAttacher,
    // Each of the rest is a step of the storm.
    SecondVolume,
    InlineVolume,
    ForeignAttachment,
    ForeignFinalizer,
    DeleteRace,
    ForcedAttachment,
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
    DriverRestart,
    Kill,
    Terminate,
    Pause,
}

#[rustfmt::skip]
const TROUBLES: [Trouble; 30] = { use Trouble::*; [
    RefusedRequests, LateRequests, LateReplies, DuplicatedRequests, FailingCalls, SlowCalls, ClockSkew, GoAttacher,
    SecondVolume, InlineVolume, ForeignAttachment, ForeignFinalizer, DeleteRace, ForcedAttachment, DeletedVolume,
    ForcedVolume, ZoneLabel, MissingSecret, ReplacedNode, DeletedNode, DeadNode, LostVolume, StalledWatch,
    CompactedWatch, FailingWatch, Outage, DriverRestart, Kill, Terminate, Pause,
]};

pub fn run(seed: u64, keeps_history: bool) -> Rc<World> {
    let mut random = fastrand::Rng::with_seed(seed);
    let can = Abilities { publish: true, list_published_nodes: random.bool(), ..Abilities::default() };
    let driver = Driver::new(if random.u8(..4) == 0 { "pd.csi.storage.gke.io" } else { "disk.example.com" }, can);
    let worker_threads = [1, 2, 5, 10][random.usize(..4)];
    let config = Config { worker_threads, prevent_multi_attach: random.u8(..4) == 0, ..CONFIG.clone() };
    simulate(random.u64(..), driver, config, keeps_history, async |sim| {
        let share = fastrand::f64() * 0.5 + 0.1;
        let troubles = TROUBLES.into_iter().filter(|_| fastrand::f64() < share).collect();
        let (nodes, disks) = (&NODES[..fastrand::usize(1..=4)], &DISKS[..fastrand::usize(1..=6)]);
        let storm = Rc::new(Storm {
            sim,
            troubles,
            nodes,
            disks,
            dead_node: RefCell::default(),
            outage_ends: RefCell::new(Instant::now()),
        });
        storm.begin();
        for _ in 0..STEPS {
            storm.step().await;
            if storm.sim.judge.borrow().violation.is_some() {
                return;
            }
        }
        storm.calm().await;
    })
}

struct Storm {
    sim: Sim,
    troubles: BTreeSet<Trouble>,
    nodes: &'static [&'static str],
    disks: &'static [&'static str],
    dead_node: RefCell<Option<&'static str>>,
    outage_ends: RefCell<Instant>,
}

fn any<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    fastrand::choice(items.into_iter().collect::<Vec<_>>())
}

/// As often a matter of milliseconds, which decides a race, as one of seconds.
fn a_while(longest: Duration) -> Duration {
    Duration::from_millis(
        longest.as_millis().try_into().map(|it: u32| f64::from(it).powf(fastrand::f64())).unwrap() as u64
    )
}

fn kind(disk: &str) -> Kind {
    Kind { is_multi_node: matches!(disk, "v1" | "v4"), has_secret: matches!(disk, "v2" | "v4") }
}

impl Storm {
    fn strikes(&self, trouble: Trouble, one_in: u8) -> bool {
        self.troubles.contains(&trouble) && fastrand::u8(..one_in) == 0
    }

    fn begin(self: &Rc<Self>) {
        self.sim.log(|| format!("process settings: {} slots, {:?}", self.sim.config.worker_threads, self.troubles));
        self.nodes.iter().for_each(|node| self.sim.add_node(node));
        self.disks.iter().for_each(|disk| self.sim.add_volume(disk, kind(disk)));
        self.disks.iter().filter(|_| fastrand::u8(..4) == 0).for_each(|disk| _ = self.sim.inherit(disk, self.nodes[0]));
        let storm = self.clone();
        self.sim.on_request(move |_| match () {
            () if Instant::now() < *storm.outage_ends.borrow() => Fault::Refused(503),
            () if storm.strikes(Trouble::RefusedRequests, 15) => Fault::Refused([403, 429, 500][fastrand::usize(..3)]),
            () if storm.strikes(Trouble::LateRequests, 15) => {
                Fault::LateRequest(REQUEST_TIMEOUT.mul_f64(3.0 * fastrand::f64()))
            }
            () if storm.strikes(Trouble::LateReplies, 15) => {
                Fault::LateReply(REQUEST_TIMEOUT.mul_f64(2.0 * fastrand::f64()))
            }
            () if storm.strikes(Trouble::DuplicatedRequests, 15) => Fault::Duplicated(a_while(10 * SECOND)),
            () => Fault::None,
        });
        let storm = self.clone();
        self.sim.on_call(move |call| {
            let code = [Code::Internal, Code::Aborted, Code::ResourceExhausted][fastrand::usize(..3)];
            let ok = Answer { after: a_while(SECOND), ..Answer::ok(0) };
            match () {
                () if storm.dead_node.borrow().is_some_and(|node| call.pair.1.starts_with(node)) => Answer::HANG,
                () if storm.strikes(Trouble::FailingCalls, 4) => Answer { code, takes_effect: fastrand::bool(), ..ok },
                () if storm.strikes(Trouble::SlowCalls, 4) => Answer::ok(fastrand::u64(1_000..12_000)),
                () => ok,
            }
        });
        // Two pods may share a host name.
        let third = if self.troubles.contains(&Trouble::GoAttacher) {
            Some("go")
        } else {
            any([None, Some("a2"), Some("c")]).flatten()
        };
        third.into_iter().chain(["a", "b"]).for_each(|pod| self.start(pod));
    }

    fn start(&self, pod: &'static str) {
        let time_of_day = SignedDuration::from_secs(fastrand::i64(-5000..5000));
        let skew = Skew { time_of_day, slowness: Duration::from_millis(fastrand::u64(..4_000)) };
        self.sim.start_skewed(pod, if self.strikes(Trouble::ClockSkew, 1) { skew } else { Skew::default() });
    }

    fn running(&self) -> Vec<Rc<Process>> {
        self.sim.processes.borrow().iter().filter(|process| !process.killed.is_cancelled()).cloned().collect()
    }

    fn restart_ended_pods(&self) {
        let pods: BTreeSet<_> = self.sim.processes.borrow().iter().map(|process| process.pod).collect();
        pods.into_iter().filter(|pod| self.running().iter().all(|it| it.pod != *pod)).for_each(|pod| self.start(pod));
    }

    async fn step(&self) {
        sleep(a_while(12 * SECOND)).await;
        fastrand::bool().then(|| self.restart_ended_pods());
        let (sim, disk, node) = (&self.sim, *any(self.disks).unwrap(), *any(self.nodes).unwrap());
        // The newest is the likeliest to be in the middle of something.
        let newest =
            sim.store.borrow().attachments.log.last().map(|(it, _)| it.meta.name.clone()).filter(|_| fastrand::bool());
        let attachment =
            newest.or_else(|| any(sim.store.borrow().attachments.objects.keys().cloned())).unwrap_or_default();
        let leader = self.running().into_iter().find(|process| process.leads()).filter(|_| fastrand::u8(..3) > 0);
        let process = leader.or_else(|| any(self.running())).unwrap_or_default();
        let trouble = any(self.troubles.range(Trouble::SecondVolume..).copied()).filter(|_| fastrand::bool());
        trouble.inspect(|trouble| {
            sim.log(|| {
                format!(
                    "{trouble:?} {}",
                    if *trouble >= Trouble::DriverRestart {
                        format!("of process {}", process.pod)
                    } else {
                        format!("at {disk}")
                    }
                )
            })
        });
        match trouble {
            None if fastrand::u8(..5) < 2 => sim.delete(&attachment),
            None => {
                sim.add_volume(disk, kind(disk));
                sim.create(sim.attachment(disk, node));
            }
            Some(Trouble::SecondVolume) => {
                sim.add_volume(&format!("{disk}b"), kind(disk));
                sim.create(sim.attachment(&format!("{disk}b"), node));
            }
            Some(Trouble::InlineVolume) => _ = sim.attach_inline("inline", node),
            Some(Trouble::ForeignAttachment) => {
                sim.create(Attachment {
                    attacher: "other".into(),
                    ..crate::model::fixtures::attachment(disk, "elsewhere")
                });
            }
            Some(Trouble::ForeignFinalizer) => sim.edit(|all: &mut Table<Attachment>| {
                let with_other = |it: &Attachment| it.meta.finalizers.iter().cloned().chain(["other".into()]).collect();
                all.update(&attachment, |it| _ = (!it.meta.deleting).then(|| it.meta.finalizers = with_other(it)));
            }),
            // The DELETE has read the attachment without a finalizer, and removes it whatever it has got since.
            Some(Trouble::DeleteRace) => {
                let name = sim.create(sim.attachment(disk, node));
                if sim.store.borrow().attachments.objects[&name].meta.finalizers.is_empty() {
                    sleep(a_while(SECOND / 20)).await;
                    sim.force_away(&name);
                }
            }
            Some(Trouble::ForcedAttachment) => sim.force_away(&attachment),
            Some(Trouble::DeletedVolume) => sim.delete_volume(disk),
            Some(Trouble::ForcedVolume) => sim.edit(|volumes: &mut Table<Volume>| volumes.remove(disk)),
            Some(Trouble::ZoneLabel) => sim.label_zone(disk, any(["z", "UNSPECIFIED"]).unwrap()),
            Some(Trouble::MissingSecret) => sim.store.borrow_mut().secret_exists ^= true,
            Some(Trouble::ReplacedNode) => sim.add_node(node),
            Some(Trouble::DeletedNode) => sim.edit(|nodes: &mut Table<Node>| nodes.remove(node)),
            Some(Trouble::DeadNode) => _ = self.dead_node.replace(fastrand::bool().then_some(node)),
            Some(Trouble::LostVolume) => _ = any(sim.published()).map(|pair| sim.lose(&pair)),
            Some(Trouble::StalledWatch) => self.break_watch(process, WatchFault::Stalled, 20 * SECOND),
            Some(Trouble::CompactedWatch) => self.break_watch(process, WatchFault::Compacted, SECOND),
            Some(Trouble::FailingWatch) => self.break_watch(process, WatchFault::Failing, 90 * SECOND),
            Some(Trouble::Outage) => _ = self.outage_ends.replace(Instant::now() + a_while(30 * SECOND)),
            Some(Trouble::DriverRestart) => process.connection.borrow().cancel(),
            Some(Trouble::Kill) => process.killed.cancel(),
            Some(Trouble::Terminate) => process.terminated.cancel(),
            // The Go attacher has no fence, so no guarantee holds across its pauses.
            Some(Trouble::Pause) if !process.is_go => {
                // Often just as it sets out to call the driver.
                sim.create(sim.attachment(disk, node));
                sleep(Duration::from_millis(fastrand::u64(3..9))).await;
                process.paused_until.set(Some(Instant::now() + Duration::from_secs(fastrand::u64(..40))));
            }
            Some(_) => {}
        }
    }

    fn break_watch(&self, process: Rc<Process>, fault: WatchFault, longest: Duration) {
        let (sim, kind) = (self.sim.clone(), [0, 0, 1, 2][fastrand::usize(..4)]);
        sim.set_watch_fault(&process, kind, fault);
        spawn_local(async move {
            sleep(longest.mul_f64(fastrand::f64())).await;
            let is_too_old = fault == WatchFault::Stalled && fastrand::bool();
            sim.set_watch_fault(&process, kind, if is_too_old { WatchFault::Compacted } else { WatchFault::None });
        });
    }

    /// Guarantee 4, and that no orphan is forgotten.
    async fn calm(&self) {
        let sim = &self.sim;
        let require = |holds, rule, disk: Option<&Text>| sim.judge.borrow_mut().require(holds, rule, disk);
        sim.log(|| "process: faults end".into());
        sim.heal();
        sim.store.borrow_mut().secret_exists = true;
        self.running().iter().filter(|process| process.is_go).for_each(|process| process.killed.cancel());
        if self.running().iter().all(|process| process.terminated.is_cancelled()) {
            self.start("d");
        }
        self.nodes
            .iter()
            .filter(|node| sim.store.borrow().nodes.get(node).is_none())
            .for_each(|node| sim.add_node(node));
        // Whatever can never succeed must say why, and is then removed.
        for _ in 0..2 {
            sim.within(CONVERGENCE, SECOND, || self.unsettled().is_none()).await;
            let unsettled = self.unsettled();
            require(unsettled.is_none(), "4: no convergence", unsettled.as_ref());
            for Attachment { meta, attacher, .. } in
                self.attachments().into_iter().filter(|it| is_pending(it, &sim.driver))
            {
                if meta.deleting || attacher != sim.driver.name {
                    sim.force_away(&meta.name)
                } else {
                    sim.delete(&meta.name)
                }
            }
        }
        let activity = || {
            let writes: u32 =
                sim.counts.borrow().iter().filter(|(what, _)| what.starts_with("patch")).map(|(_, count)| count).sum();
            (writes, sim.backend.borrow().calls.len(), self.unsettled())
        };
        // Late requests, pauses and broken watches may outlast the storm.
        let deadline = Instant::now() + CONVERGENCE;
        loop {
            let before = activity();
            sleep(20 * SECOND).await;
            let is_whole =
                |it: &Rc<Process>| it.leads() && it.watches.iter().all(|fault| fault.get() == WatchFault::None);
            if before == activity() && before.2.is_none() && self.running().iter().any(is_whole) {
                break;
            }
            for it in self.attachments().into_iter().filter(|it| self.is_hopeless(it)) {
                if it.meta.deleting { sim.force_away(&it.meta.name) } else { sim.delete(&it.meta.name) }
            }
            if Instant::now() > deadline {
                return require(false, "4: writes or calls never cease", before.2.as_ref());
            }
        }
        sleep(SECOND).await;
        for pair in sim.published() {
            let judge = sim.judge.borrow();
            let is_known = judge.is_accounted_for(sim, &pair) || judge.losses.is_settled(sim, &pair);
            drop(judge);
            require(is_known, "a published disk has neither an attachment nor a report", Some(&pair.0));
        }
    }

    fn attachments(&self) -> Vec<Attachment> {
        self.sim.store.borrow().attachments.objects.values().cloned().collect()
    }

    /// Whether it cannot succeed until a user acts, and says so.
    fn is_hopeless(&self, attachment: &Attachment) -> bool {
        let (sim, store) = (&self.sim, self.sim.store.borrow());
        let volume = attachment.volume_name().map(|name| store.volumes.objects.get(name));
        let is_impossible = match attachment.meta.deleting {
            true => attachment.record.is_none() && volume == Some(None),
            false => volume.is_some_and(|it| it.is_none_or(|it| it.meta.deleting)),
        };
        let error = sim.error(&attachment.meta.name);
        error.is_some_and(|error| is_impossible || sim.config.prevent_multi_attach && error.contains("single-node"))
    }

    /// A disk that still has something due.
    fn unsettled(&self) -> Option<Text> {
        let (sim, store) = (&self.sim, self.sim.store.borrow());
        let is_lost = |it: &Attachment| {
            let node_id = store.nodes.objects.get(&it.node).and_then(|node| node.id.as_ref());
            let handle = it.handle(it.volume_name().and_then(|name| store.volumes.objects.get(name)));
            let is_missing = |(handle, id): (&Text, _)| !sim.backend.borrow().published.contains(&pair(handle, id));
            sim.driver.can.list_published_nodes && !it.meta.deleting && handle.zip(node_id).is_some_and(is_missing)
        };
        let mut ours = store.attachments.objects.values().filter(|it| it.attacher == sim.driver.name);
        let attachment = ours.find(|it| (is_pending(it, &sim.driver) || is_lost(it)) && !self.is_hopeless(it));
        let is_named = |name| store.attachments.objects.values().any(|it| it.volume_name() == Some(name));
        let volume = store.volumes.objects.values().find(|it| is_leaving(it, &sim.driver) && !is_named(&it.meta.name));
        let name =
            attachment.map(|it| it.volume_name().map_or("inline", |name| name)).or(volume.map(|it| &*it.meta.name));
        name.map(|name| name.trim_end_matches('b').into())
    }
}

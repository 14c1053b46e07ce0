//! One deterministic simulator for all logic that needs a cluster.
//!
//! Each replica is the shipped [`replica::run`]: the cache, both queues, the workers and the election. Only the two
//! ports, the clock and randomness are simulated, and one seed fixes them all. The [`judge`] sees every step of every
//! test.

mod api;
mod backend;
mod calm;
mod driver;
mod go;
mod judge;
mod kubelet;
mod process;
mod store;
mod storm;
mod tests;
mod user;
mod workload;
mod world;

use std::{cell::RefCell, future::poll_fn, ops::Deref, pin::pin, rc::Rc, task::ready, time::Duration};

use jiff::SignedDuration;
use tokio::{
    sync::Notify,
    task::{LocalSet, spawn_local},
    time::{Instant, sleep, sleep_until},
};

pub use self::store::Store;
use self::{
    api::Port,
    backend::{Answer, Call},
    driver::Socket,
    process::Process,
    world::{Fault, World},
};
use crate::{
    config::Config,
    controller::Context,
    election,
    model::Driver,
    sidecar::replica::{self, Environment},
    telemetry::{Health, Metrics},
};

pub const SECOND: Duration = Duration::from_secs(1);

thread_local! {
    /// Nothing reads them, and they take longer to set up than a history takes to run.
    static METRICS: Metrics = Metrics::new();
}

#[derive(Clone)]
struct Sim(Rc<World>);

/// How a replica's clocks are wrong.
#[derive(Clone, Copy, Default)]
struct Skew {
    time_of_day: SignedDuration,
    /// A slow monotonic clock lengthens the leader's own deadline by this much.
    slowness: Duration,
}

/// Runs `test` in a new world on virtual time, and returns that world.
fn simulate(seed: u64, driver: Driver, config: Config, keeps_history: bool, test: impl AsyncFnOnce(Sim)) -> Rc<World> {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let world = Rc::new(World {
            driver,
            config,
            store: RefCell::default(),
            changed: Default::default(),
            backend: RefCell::default(),
            kubelets: RefCell::default(),
            judge: RefCell::default(),
            violation: RefCell::default(),
            processes: RefCell::default(),
            on_request: RefCell::new(Box::new(|_| Fault::None)),
            on_call: RefCell::new(Box::new(|_, _| Answer::ok(1))),
            events: RefCell::default(),
            counts: RefCell::default(),
            history: keeps_history.then(RefCell::default),
            start: Instant::now(),
        });
        world.store.borrow_mut().secret_exists = true;
        test(Sim(world.clone())).await;
        // A hook may hold the world that holds it.
        Sim(world.clone()).heal();
        world
    })
}

impl Sim {
    fn start(&self, pod: &'static str) -> Rc<Process> {
        self.start_skewed(pod, Skew::default())
    }

    /// The pod `go` runs the Go attacher. Pods whose names begin alike have one host name.
    fn start_skewed(&self, pod: &'static str, skew: Skew) -> Rc<Process> {
        let id = self.processes.borrow().len();
        let process = Rc::new(Process {
            id,
            pod,
            is_go: pod == "go",
            is_elected: self.config.leader_election.is_some(),
            ..Process::default()
        });
        self.processes.borrow_mut().push(process.clone());
        self.log(|| format!("process {pod} starts"));
        let port = Port { world: self.0.clone(), process: process.clone() };
        spawn_local(async move {
            let Port { world, process } = &port;
            let (mut life, mut resumed) = (pin!(live(&port, skew)), None);
            let unless_paused = poll_fn(|cx| {
                if process.paused_until.get().is_some() {
                    ready!(resumed.get_or_insert_with(|| Box::pin(process.resumed())).as_mut().poll(cx));
                    (resumed, _) = (None, process.paused_until.take());
                    world.changed.iter().for_each(Notify::notify_waiters);
                }
                life.as_mut().poll(cx)
            });
            tokio::select! { biased; () = process.killed.cancelled() => {} () = unless_paused => {} }
            process.killed.cancel();
            world.log(|| format!("process {pod} has ended"));
        });
        process
    }

    fn on_request(&self, hook: impl FnMut(&str) -> Fault + 'static) {
        *self.0.on_request.borrow_mut() = Box::new(hook);
    }

    fn on_call(&self, mut hook: impl FnMut(&Call) -> Answer + 'static) {
        *self.0.on_call.borrow_mut() = Box::new(move |call, _| hook(call));
    }

    fn running(&self) -> Vec<Rc<Process>> {
        self.processes.borrow().iter().filter(|process| !process.killed.is_cancelled()).cloned().collect()
    }

    fn heal(&self) {
        self.on_request(|_| Fault::None);
        self.on_call(|_| Answer::ok(1));
    }

    /// How long it took, or `None` if `holds` did not within `limit`.
    async fn within(&self, limit: Duration, step: Duration, holds: impl Fn() -> bool) -> Option<Duration> {
        let start = Instant::now();
        while !holds() {
            (start.elapsed() < limit).then_some(())?;
            sleep(step).await;
        }
        Some(start.elapsed())
    }
}

impl Deref for Sim {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

async fn live(port: &Port, skew: Skew) {
    let (world, metrics) = (port.world.clone(), METRICS.with(Metrics::clone));
    if port.process.is_go {
        let (socket, _) = port.connect().await;
        port.process.terminated.run_until_cancelled(go::run(&socket)).await;
        return;
    }
    let mut config = world.config.clone();
    config.leader_election.iter_mut().for_each(|election| election.renew_deadline += skew.slowness);
    let clock = Rc::new(move || world.now() + skew.time_of_day);
    let context = Context { config, api: Rc::new(port.clone()), clock, metrics, health: Health::default() };
    replica::run(&context, port, &port.process.terminated).await;
}

impl Environment for Port {
    type Connection = Socket;
    type Leases = Self;

    async fn connect(&self) -> (Socket, Driver) {
        if let Some(until) = self.process.driver_down_until.get() {
            sleep_until(until).await;
        }
        self.process.connection.take();
        self.process.fence.take();
        (Socket { port: self.clone(), lost: self.process.connection.borrow().clone() }, self.world.driver.clone())
    }

    fn leases(&self, _: &election::Settings) -> Option<Self> {
        Some(self.clone())
    }

    fn host_name(&self) -> String {
        self.process.pod[..1].into()
    }
}

/// The violation, with the last of what happened to its disk and to the processes.
fn report(world: &World) -> Option<String> {
    let (rule, disk, at) = world.violation.borrow().clone()?;
    let history = world.history.as_ref()?.borrow();
    let is_relevant = |line: &str| disk.as_ref().is_none_or(|disk| line.contains(&**disk) || line.contains("process"));
    let lines = history.iter().filter(|(time, line)| *time <= at && is_relevant(line));
    let lines: Vec<_> = lines.map(|(time, line)| format!("{:8.3} {line}", time.as_secs_f64())).collect();
    let shown = std::env::var("SIM_LINES").map_or(40, |lines| lines.parse().unwrap());
    Some(format!("{rule} {}\n{}", disk.unwrap_or_default(), lines[lines.len().saturating_sub(shown)..].join("\n")))
}

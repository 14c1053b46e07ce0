//! The parts that need a large cluster. It is filled once, and grows from one size to the next.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{Attacher, Fault, Mirror, Options, Proxy, eventually};
use tokio::time::sleep;

use crate::fleet::{Fleet, each, node};
use crate::{Bench, MIB, Part, TUNED, Trial, awaiting};

/// The first so many volumes are on the node that is drained.
const DRAINED: usize = 250;
const MAX_DELETED: usize = 10_000;
const WATCHED: [&str; 2] = ["volumeattachments", "persistentvolumes"];
/// Frequent renewals, so that even a short stall shows as a gap.
const ELECTION: [&str; 2] = ["--leader-election", "--leader-election-retry-period=500ms"];
const RESYNC: Duration = Duration::from_secs(3);
const RESYNCS: u32 = 2;

pub async fn run(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options::default()).await?;
    fleet.scene.node("drained").await?;
    let mut filled = 0;
    for size in BTreeSet::from_iter(bench.options.sizes.iter().copied()) {
        eprintln!("Filling the cluster up to {size} attached volumes");
        each(filled..size, async |index| {
            let (volume, node) = (format!("v{index}"), if index < DRAINED { "drained".into() } else { node(index) });
            fleet.provision(&volume, true).await?;
            fleet.adopt(&volume, &node).await
        })
        .await?;
        filled = size;
        if bench.wants(Part::LargeCluster) && bench.options.sizes.iter().all(|&other| other <= size) {
            large_cluster(bench, &fleet, size).await?;
        }
        for trial in bench.trials().iter().filter(|_| bench.wants(Part::Growth)) {
            Growth { bench, fleet: &fleet, trial, size, proxy: fleet.scene.proxy()? }.measure().await?;
        }
    }
    Ok(())
}

async fn large_cluster(bench: &Bench, own: &Fleet, size: usize) -> Result<()> {
    let stranger = Fleet::join(own.scene.cluster.clone()).await?;
    for (fleet, whose) in [(own, "its own"), (&stranger, "another driver's")] {
        for trial in bench.trials() {
            let attachment = fleet.request("new", "n0").await?;
            let start = Instant::now();
            let attacher = fleet.attacher(&trial).flags(TUNED).start()?;
            fleet.attached(&attacher, &attachment).await?;
            let among = format!("among {size} volumes, {whose}");
            bench.table.add(&trial, &format!("Start to first attach {among}, s"), start.elapsed().as_secs_f64());
            sleep(Duration::from_secs(3)).await;
            bench.table.add(&trial, &format!("Peak memory {among}, MiB"), attacher.peak_resident()? as f64 / MIB);
            drop(attacher);
            fleet.discard("new", "n0").await?;
        }
    }
    Ok(())
}

/// One binary at one size. It goes through the proxy, which forces the relist and sees the renewals.
struct Growth<'a> {
    bench: &'a Bench,
    fleet: &'a Fleet,
    trial: &'a Trial,
    size: usize,
    proxy: Proxy,
}

/// When a phase began, and the CPU time that the attacher had used by then.
struct Mark(Instant, Duration);

impl Mark {
    fn now(attacher: &Attacher) -> Result<Self> {
        Ok(Self(Instant::now(), attacher.cpu_time()?))
    }
}

impl Growth<'_> {
    async fn measure(&self) -> Result<()> {
        let (attacher, start) = self.start(&[]).await?;
        self.report("start-up", &attacher, start).await?;
        self.relist(&attacher).await?;
        let drained = self.drain(&attacher).await?;
        each(0..drained, async |index| self.fleet.adopt(&format!("v{index}"), "drained").await).await?;
        // This takes longer than all the rest together.
        if self.trial.repeat == 0 {
            self.delete_pvs(&attacher).await?;
        }
        self.stop(attacher).await?;
        self.fleet.discard("unseen", "n0").await?;
        self.resync().await
    }

    /// Returns once the attacher has attached one new volume.
    async fn start(&self, flags: &[&str]) -> Result<(Attacher, Mark)> {
        let attachment = self.fleet.request("new", "n0").await?;
        let start = Mark(Instant::now(), Duration::ZERO);
        let launch = self.fleet.attacher(self.trial).through(&self.proxy);
        let attacher = launch.flags(TUNED).flags(ELECTION).flags(flags).start()?;
        self.fleet.attached(&attacher, &attachment).await?;
        Ok((attacher, start))
    }

    async fn stop(&self, attacher: Attacher) -> Result<()> {
        drop(attacher);
        self.fleet.discard("new", "n0").await?;
        self.fleet.forget_leader().await
    }

    /// From the watches' expiry until a volume that only a new list shows is attached. That includes any backoff.
    async fn relist(&self, attacher: &Attacher) -> Result<()> {
        WATCHED.iter().for_each(|resource| self.proxy.stall_watches(resource));
        let attachment = self.fleet.request("unseen", "n0").await?;
        let unexpired = Mutex::new(Vec::from(WATCHED));
        self.proxy.on_request(move |request| {
            let mut unexpired = unexpired.lock().unwrap();
            let expires = unexpired.extract_if(.., |resource| request.is_watch() && request.is_about(resource)).count();
            if expires > 0 { Fault::Status(410) } else { Fault::None }
        });
        let start = Mark::now(attacher)?;
        self.proxy.cut_connections();
        self.proxy.resume_watches();
        self.fleet.attached(attacher, &attachment).await?;
        self.report("relist", attacher, start).await
    }

    async fn drain(&self, attacher: &Attacher) -> Result<usize> {
        let (count, attachments) = (DRAINED.min(self.size), &self.fleet.attachments);
        let left = attachments.now(|census| census.count()) - count;
        let start = Mark::now(attacher)?;
        each(0..count, async |index| self.fleet.scene.attachment_of(&format!("v{index}"), "drained").delete().await)
            .await?;
        awaiting(attacher, attachments.until(|census| census.count() == left)).await?;
        self.report(&format!("draining {count}"), attacher, start).await?;
        Ok(count)
    }

    /// Deletes as many detached PVs as there are attached ones, up to a limit. The attached ones stay for the next trial.
    async fn delete_pvs(&self, attacher: &Attacher) -> Result<()> {
        let volumes = Mirror::of_volumes(&self.fleet.scene.cluster).await?;
        let (count, left) = (MAX_DELETED.min(self.size), volumes.now(|census| census.count()));
        each(0..count, async |index| self.fleet.provision(&format!("old{index}"), true).await).await?;
        volumes.until(|census| census.count() == left + count).await?;
        settle(attacher).await?;
        let start = Mark::now(attacher)?;
        each(0..count, async |index| self.fleet.scene.pv_of(&format!("old{index}")).delete().await).await?;
        awaiting(attacher, volumes.until(|census| census.count() == left)).await?;
        self.report(&format!("deleting {count} PVs"), attacher, start).await
    }

    /// Nothing outside shows when a resync begins or ends, so its cost is the CPU time of a whole period.
    async fn resync(&self) -> Result<()> {
        let (attacher, _) = self.start(&[&format!("--resync={RESYNC:?}")]).await?;
        settle(&attacher).await?;
        let start = Mark::now(&attacher)?;
        sleep(RESYNCS * RESYNC).await;
        self.report_use("resync", &attacher, start.0, (attacher.cpu_time()? - start.1) / RESYNCS).await?;
        self.stop(attacher).await
    }

    /// Reports a phase whose outcome has just shown. Its CPU time includes any work that trails the outcome.
    async fn report(&self, phase: &str, attacher: &Attacher, start: Mark) -> Result<()> {
        self.add(phase, "s", start.0.elapsed().as_secs_f64());
        settle(attacher).await?;
        self.report_use(phase, attacher, start.0, attacher.cpu_time()? - start.1).await
    }

    async fn report_use(&self, phase: &str, attacher: &Attacher, since: Instant, cpu: Duration) -> Result<()> {
        self.add(phase, "CPU s", cpu.as_secs_f64());
        self.add(phase, "peak MiB so far", attacher.peak_resident()? as f64 / MIB);
        let end = Instant::now();
        let renewals = eventually("the Lease is renewed", async || {
            let requests = self.proxy.requests().into_iter();
            let accepted = requests.filter(|request| matches!(request.status, Some(200 | 201)));
            let renewals = accepted.filter(|request| request.is_write() && request.is_about("leases"));
            let times: Vec<_> = renewals.map(|request| request.at).collect();
            Ok(times.last().is_some_and(|&last| last > end).then_some(times))
        })
        .await?;
        let gaps = renewals.windows(2).filter(|pair| pair[1] > since).map(|pair| pair[1] - pair[0]);
        self.add(phase, "longest gap between renewals (0.5 s apart), s", gaps.max().unwrap_or_default().as_secs_f64());
        Ok(())
    }

    fn add(&self, phase: &str, unit: &str, value: f64) {
        self.bench.table.add(self.trial, &format!("{} volumes, {phase}: {unit}", self.size), value);
    }
}

/// Waits until the attacher is all but idle, or ten seconds.
async fn settle(attacher: &Attacher) -> Result<()> {
    for _ in 0..40 {
        let before = attacher.cpu_time()?;
        sleep(Duration::from_millis(250)).await;
        if attacher.cpu_time()?.saturating_sub(before) < Duration::from_millis(5) {
            break;
        }
    }
    Ok(())
}

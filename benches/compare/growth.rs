//! What each phase of an attacher's life costs while a cluster grows from one size to the next.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Attacher, Mirror, Options, Proxy, eventually};
use tokio::time::sleep;

use crate::fleet::{Fleet, each};
use crate::report::Figure;
use crate::volume::Volume;
use crate::watching::{awaiting, patiently, settle};
use crate::{Bench, MIB, TUNED, Trial, fill, relist};

const MAX_DRAINED: usize = 250;
const MAX_DELETED: usize = 10_000;
/// Frequent renewals, so that even a short stall shows as a gap.
const ELECTION: [&str; 2] = ["--leader-election", "--leader-election-retry-period=500ms"];
const RESYNC: Duration = Duration::from_secs(3);
const RESYNCS: u32 = 2;

pub async fn run(bench: &Bench) -> Result<()> {
    let fleet = Fleet::start(Options::default()).await?;
    let mut filled = 0;
    for size in BTreeSet::from_iter(bench.options.sizes.iter().copied()) {
        fill::attached(bench, &fleet, filled..size).await?;
        filled = size;
        for trial in &bench.trials() {
            let (new, proxy) = (fleet.volume_amid_others("new")?, fleet.scene.proxy()?);
            Growth { bench, fleet: &fleet, trial, size, new, proxy }.measure().await?;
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
    /// It waits for each attacher that starts.
    new: Volume,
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
        let unseen = self.fleet.volume_amid_others("unseen")?;
        let drained: Vec<_> =
            (0..MAX_DRAINED.min(self.size)).map(|number| self.fleet.volume(&format!("drained{number}"), 0)).collect();
        let (attacher, start) = self.start(&[]).await?;
        self.report("start-up", &attacher, start).await?;
        self.relist(&attacher, &unseen).await?;
        self.drain(&attacher, &drained).await?;
        // This takes longer than all the rest together.
        if self.trial.repeat == 0 {
            self.delete_pvs(&attacher).await?;
        }
        self.stop(attacher).await?;
        self.fleet.discard(&unseen).await?;
        each(&drained, async |volume| self.fleet.pv(volume).force_delete().await).await?;
        self.resync().await
    }

    /// Returns once the attacher has attached one new volume.
    async fn start(&self, flags: &[&str]) -> Result<(Attacher, Mark)> {
        self.fleet.request(&self.new).await?;
        let start = Mark(Instant::now(), Duration::ZERO);
        let launch = self.fleet.attacher(self.trial).through(&self.proxy);
        let attacher = launch.flags(TUNED).flags(ELECTION).flags(flags).start()?;
        self.fleet.attached(&attacher, [&self.new]).await?;
        Ok((attacher, start))
    }

    async fn stop(&self, attacher: Attacher) -> Result<()> {
        drop(attacher);
        self.fleet.discard(&self.new).await?;
        // Spares the next attacher the wait for this one's Lease.
        self.fleet.scene.lease().delete().await
    }

    /// From the watches' expiry until a volume that only a new list shows is attached. That includes any backoff.
    async fn relist(&self, attacher: &Attacher, unseen: &Volume) -> Result<()> {
        let cpu = attacher.cpu_time()?;
        let expired = relist::force(self.fleet, &self.proxy, unseen).await?;
        self.fleet.attached(attacher, [unseen]).await?;
        self.report("relist", attacher, Mark(expired, cpu)).await
    }

    async fn drain(&self, attacher: &Attacher, volumes: &[Volume]) -> Result<()> {
        self.fleet.attach(attacher, volumes).await?;
        settle(attacher, self.size).await?;
        let start = Mark::now(attacher)?;
        each(volumes, async |volume| self.fleet.attachment(volume).delete().await).await?;
        self.fleet.detached(attacher, volumes).await?;
        self.report(&format!("draining {}", volumes.len()), attacher, start).await
    }

    /// Deletes as many detached PVs as there are attached ones, up to a limit.
    async fn delete_pvs(&self, attacher: &Attacher) -> Result<()> {
        let written = Mirror::of_written_volumes(&self.fleet.scene.cluster).await?;
        let volumes = self.fleet.volumes("old", MAX_DELETED.min(self.size));
        let held = |fields: &mut Value| fields["metadata"]["finalizers"] = json!([self.fleet.scene.finalizer()]);
        each(&volumes, async |volume| self.fleet.provision_with(volume, held).await).await?;
        patiently(written.until(|census| census.count() == volumes.len())).await?;
        settle(attacher, self.size).await?;
        let start = Mark::now(attacher)?;
        each(&volumes, async |volume| self.fleet.pv(volume).delete().await).await?;
        awaiting(attacher, written.until(|census| census.count() == 0)).await?;
        self.report(&format!("deleting {} PVs", volumes.len()), attacher, start).await
    }

    /// Nothing outside shows when a resync begins or ends, so its cost is the CPU time of a whole period.
    async fn resync(&self) -> Result<()> {
        let (attacher, _) = self.start(&[&format!("--resync={RESYNC:?}")]).await?;
        settle(&attacher, self.size).await?;
        let start = Mark::now(&attacher)?;
        sleep(RESYNCS * RESYNC).await;
        self.report_use("resync", &attacher, start.0, (attacher.cpu_time()? - start.1) / RESYNCS).await?;
        self.stop(attacher).await
    }

    /// Reports a phase whose outcome has just shown. Its CPU time includes any work that trails the outcome.
    async fn report(&self, phase: &str, attacher: &Attacher, start: Mark) -> Result<()> {
        self.add(phase, "time", "s", start.0.elapsed().as_secs_f64());
        settle(attacher, self.size).await?;
        self.report_use(phase, attacher, start.0, attacher.cpu_time()? - start.1).await
    }

    async fn report_use(&self, phase: &str, attacher: &Attacher, since: Instant, cpu: Duration) -> Result<()> {
        self.add(phase, "CPU time", "s", cpu.as_secs_f64());
        self.add(phase, "peak memory so far", "MiB", attacher.peak_resident()? as f64 / MIB);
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
        self.add(
            phase,
            "longest gap between renewals (0.5 s apart)",
            "s",
            gaps.max().unwrap_or_default().as_secs_f64(),
        );
        Ok(())
    }

    fn add(&self, phase: &str, measure: &str, unit: &str, value: f64) {
        let figure = Figure::Growth { volumes: self.size, what: format!("{phase}: {measure}"), unit: unit.into() };
        self.bench.add(self.trial.column, figure, value);
    }
}

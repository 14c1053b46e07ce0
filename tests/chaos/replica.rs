//! One pod: an attacher, its own instance of the driver and its own path to the API server.

use anyhow::Result;
use serde_json::Value;
use testbed::{Attacher, Driver, Proxy, Scene, free_port, http_get};

use crate::judge::Renewal;

/// Short waits, so that little of the run is spent idle.
const FLAGS: [&str; 9] = [
    "--leader-election",
    "--leader-election-lease-duration=3s",
    "--leader-election-renew-deadline=2s",
    "--leader-election-retry-period=250ms",
    "--retry-interval-start=20ms",
    "--retry-interval-max=1s",
    "--reconcile-sync=500ms",
    "--timeout=1s",
    "--worker-threads=16",
];

/// Replicas have the same host name, so the Lease's holder field does not tell them apart.
pub struct Replica {
    pub attacher: Attacher,
    pub driver: Driver,
    pub proxy: Proxy,
    port: u16,
    /// Of the processes that were here before.
    earlier_renewals: Vec<Renewal>,
}

impl Replica {
    pub fn start(scene: &Scene, flags: &[&str]) -> Result<Self> {
        let (driver, proxy) = (scene.driver.replica(scene.cluster.sandbox())?, scene.proxy()?);
        let port = free_port()?;
        let launch = scene.attacher().driver(&driver).through(&proxy).flags(FLAGS).flags(flags);
        let attacher = launch.flags([format!("--http-endpoint=127.0.0.1:{port}")]).start()?;
        Ok(Self { attacher, driver, proxy, port, earlier_renewals: Vec::new() })
    }

    /// Puts a new pod in the place of this one, whose attacher has ended.
    pub fn replace(&mut self, scene: &Scene) -> Result<()> {
        *self = Self { earlier_renewals: self.renewals(), ..Self::start(scene, &[])? };
        Ok(())
    }

    /// The renewals that the API server accepted, in order.
    pub fn renewals(&self) -> Vec<Renewal> {
        let names_a_holder =
            |body: &[u8]| serde_json::from_slice(body).is_ok_and(|lease: Value| lease["spec"]["holderIdentity"] != "");
        let requests = self.proxy.requests().into_iter().filter(|request| {
            request.is_about("leases") && matches!(request.status, Some(200 | 201)) && names_a_holder(&request.body)
        });
        let own = requests.map(|request| Renewal { at: request.at, pid: self.attacher.pid() });
        self.earlier_renewals.iter().copied().chain(own).collect()
    }

    /// The sum of `csi_attacher_orphans`.
    pub async fn orphans(&self) -> Result<usize> {
        let (_, metrics) = http_get(self.port, "/metrics").await?;
        let samples = metrics.lines().filter_map(|line| line.strip_prefix("csi_attacher_orphans{")?.split_once(' '));
        samples.map(|(_, value)| Ok(value.parse::<usize>()?)).sum()
    }

    /// The process ID, resident KiB and open files. Fails if the attacher has ended by itself.
    pub fn footprint(&self) -> Result<String> {
        let attacher = &self.attacher;
        attacher.ensure_running()?;
        Ok(format!("{:7} {:8} {:6}", attacher.pid(), attacher.resident()? / 1024, attacher.open_files()?))
    }
}

//! One pod: an attacher, its own instance of the driver and its own path to the API server.

use anyhow::Result;
use serde_json::Value;
use testbed::{Attacher, Driver, Proxy, Scene};

use crate::judge::Claim;

/// Short waits, so that little of the run is spent idle.
const FLAGS: [&str; 8] = [
    "--leader-election",
    "--leader-election-lease-duration=3s",
    "--leader-election-renew-deadline=2s",
    "--leader-election-retry-period=250ms",
    "--retry-interval-start=20ms",
    "--retry-interval-max=1s",
    "--timeout=1s",
    "--worker-threads=16",
];

/// Replicas have the same host name, so the Lease's holder field does not tell them apart.
pub struct Replica {
    pub attacher: Attacher,
    pub driver: Driver,
    pub proxy: Proxy,
    /// Of the processes that were here before.
    earlier_claims: Vec<Claim>,
}

impl Replica {
    pub fn start(scene: &Scene, flags: &[&str]) -> Result<Self> {
        let (driver, proxy) = (scene.driver.replica(scene.cluster.sandbox())?, scene.proxy()?);
        let attacher = scene.attacher().driver(&driver).through(&proxy).flags(FLAGS).flags(flags).start()?;
        Ok(Self { attacher, driver, proxy, earlier_claims: Vec::new() })
    }

    /// Puts a new pod in the place of this one, whose attacher has ended.
    pub fn replace(&mut self, scene: &Scene) -> Result<()> {
        *self = Self { earlier_claims: self.claims(), ..Self::start(scene, &[])? };
        Ok(())
    }

    /// The claims that the API server accepted, in order.
    pub fn claims(&self) -> Vec<Claim> {
        let names_a_holder =
            |body: &[u8]| serde_json::from_slice(body).is_ok_and(|lease: Value| lease["spec"]["holderIdentity"] != "");
        let requests = self.proxy.requests().into_iter().filter(|request| {
            request.is_about("leases") && matches!(request.status, Some(200 | 201)) && names_a_holder(&request.body)
        });
        let own = requests.map(|request| Claim { at: request.at, pid: self.attacher.pid() });
        self.earlier_claims.iter().copied().chain(own).collect()
    }

    /// The process ID, resident KiB and open files. Fails if the attacher has ended by itself.
    pub fn footprint(&self) -> Result<String> {
        let attacher = &self.attacher;
        attacher.ensure_running()?;
        Ok(format!("{:7} {:8} {:6}", attacher.pid(), attacher.resident()? / 1024, attacher.open_files()?))
    }
}

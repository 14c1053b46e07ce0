//! What goes wrong, and in which order.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use testbed::{Answer, Code, Driver, Scene, Signal};
use tokio::time::sleep;

use crate::replica::Replica;

const SPELL: Duration = Duration::from_millis(1500);
/// Longer than the Lease lasts.
const OUTAGE: Duration = Duration::from_secs(4);
const CYCLES_PER_ROUND: usize = 2500;

/// Each strikes the leader unless it says otherwise.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Sigkill,
    /// The standby takes over with caches that are out of date, and stay so for a while.
    SigtermWithStaleStandby,
    Sigstop,
    DriverRestart,
    ApiServerRestart,
    Status(u16),
    LostReplies,
    StalledWatches,
    CutConnections,
    /// Strikes either replica.
    SilentConnections,
}

/// Rounds of every fault, each shuffled. The later half of the rounds ends no process, so that a leak has time to show.
pub fn schedule(cycles: usize, rng: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let rounds = cycles.div_ceil(CYCLES_PER_ROUND).max(1);
    let round = |index| {
        let mut faults = vec![Sigstop, DriverRestart, ApiServerRestart, Status(429), Status(500)];
        faults.extend([LostReplies, StalledWatches, CutConnections, SilentConnections]);
        if index < rounds.div_ceil(2) {
            faults.extend([Sigkill, SigtermWithStaleStandby]);
        }
        rng.shuffle(&mut faults);
        faults
    };
    (0..rounds).flat_map(round).collect()
}

impl Fault {
    pub async fn strike(self, scene: &Scene, replicas: &mut [Replica; 2], rng: &mut Rng) -> Result<()> {
        let [a, b] = replicas;
        let (leader, standby) = if a.renewals().last() > b.renewals().last() { (a, b) } else { (b, a) };
        match self {
            Self::Sigkill => {
                leader.attacher.kill();
                leader.replace(scene)?;
            }
            Self::SigtermWithStaleStandby => {
                stall_caches(standby).await;
                leader.attacher.signal(Signal::TERM)?;
                ensure!(leader.attacher.exited().await?.success(), "SIGTERM did not end the attacher cleanly");
                sleep(SPELL).await;
                leader.replace(scene)?;
            }
            Self::Sigstop => {
                leader.attacher.signal(Signal::STOP)?;
                sleep(OUTAGE).await;
                leader.attacher.signal(Signal::CONT)?;
            }
            Self::DriverRestart => {
                leader.driver.stop();
                sleep(SPELL.mul_f64(rng.f64())).await;
                leader.driver.start()?;
            }
            Self::ApiServerRestart => scene.cluster.restart_api_server().await?,
            Self::Status(code) => spoil_requests(leader, testbed::Fault::Status(code), rng).await,
            Self::LostReplies => spoil_requests(leader, testbed::Fault::LoseReply, rng).await,
            Self::StalledWatches => stall_caches(leader).await,
            Self::CutConnections => leader.proxy.cut_connections(),
            Self::SilentConnections if rng.bool() => leader.proxy.silence_connections(),
            Self::SilentConnections => standby.proxy.silence_connections(),
        }
        leader.proxy.heal();
        standby.proxy.heal();
        Ok(())
    }
}

async fn stall_caches(replica: &Replica) {
    replica.proxy.stall_watches("volumeattachments");
    replica.proxy.stall_watches("persistentvolumes");
    sleep(SPELL).await;
}

async fn spoil_requests(replica: &Replica, fault: testbed::Fault, rng: &mut Rng) {
    let roll = die(rng);
    replica.proxy.on_request(move |_| if roll() < 30 { fault.clone() } else { testbed::Fault::None });
    sleep(SPELL).await;
}

/// Throughout the run, some calls are slow, fail, fail after taking effect, or time out.
pub fn make_unreliable(driver: &Driver, rng: &mut Rng) {
    let answer = |roll| match roll {
        0..2 => Answer::fail(Code::NotFound, "not found, supposedly"),
        2..4 => Answer::fail_after_effect(Code::Internal, "done, and failed all the same"),
        4 => Answer::hang(),
        // Long enough for the attacher to see a deletion during the call.
        5..25 => Answer::ok().delayed(Duration::from_millis(100)),
        _ => Answer::ok(),
    };
    let (publish, unpublish) = (die(rng), die(rng));
    driver.on_publish(move |_| answer(publish()));
    driver.on_unpublish(move |_| answer(unpublish()));
}

/// Rolls a number below 100, on any thread.
fn die(rng: &mut Rng) -> impl Fn() -> u8 + Send + Sync + use<> {
    let rng = Mutex::new(rng.fork());
    move || rng.lock().unwrap().u8(..100)
}

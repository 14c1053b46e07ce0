//! Plays Kubernetes: moves volumes from node to node, and notes what it saw for the judge.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use futures::future::try_join_all;
use http::Method;
use testbed::{Mirror, Object, Scene, until};
use tokio::time::{sleep, timeout};

use crate::judge::{Deletion, Life, Look};

/// How many volumes move at a time.
pub const LANES: usize = 24;
/// Few, so that attachments' names keep coming back with new UIDs.
const NODES: [&str; 3] = ["a", "b", "c"];
/// A cycle that takes longer is stuck.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Workload<'a> {
    scene: &'a Scene,
    attachments: Mirror,
    lives: RefCell<Vec<Life>>,
    /// The lives that were seen attached.
    cycles: Cell<usize>,
    winding_down: Cell<bool>,
}

/// A [`Life`] whose attachment has not been deleted yet.
pub struct Begun {
    pub attachment: Object,
    volume: String,
    node_id: String,
    created: Look,
    attached: Option<Look>,
}

impl<'a> Workload<'a> {
    pub async fn new(scene: &'a Scene) -> Result<Self> {
        try_join_all(NODES.map(|node| scene.node(node))).await?;
        let attachments = Mirror::of_attachments(&scene.cluster).await?;
        Ok(Self { scene, attachments, lives: RefCell::default(), cycles: Cell::new(0), winding_down: Cell::new(false) })
    }

    /// Runs until [`Self::wind_down`], and then until every attachment is gone, and every PV that can have no orphan.
    pub async fn run(&self, mut rng: Rng) -> Result<()> {
        try_join_all((0..LANES).map(|lane| self.lane(lane, rng.fork()))).await.map(drop)
    }

    pub fn wind_down(&self) {
        self.winding_down.set(true);
    }

    pub fn lives(&self) -> Vec<Life> {
        self.lives.borrow().clone()
    }

    pub fn cycles(&self) -> usize {
        self.cycles.get()
    }

    pub async fn reach(&self, cycles: usize) {
        while self.cycles() < cycles {
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn lane(&self, lane: usize, mut rng: Rng) -> Result<()> {
        'volumes: for generation in (0..).take_while(|_| !self.winding_down.get()) {
            let volume = format!("v{lane}-{generation}");
            let pv = self.scene.pv_of(&volume);
            insist(&pv, true, || self.scene.pv(&volume)).await?;
            let mut last = false;
            while !last {
                last = self.winding_down.get() || rng.u8(..16) == 0;
                let node = NODES[rng.usize(..NODES.len())];
                let Ok(life) = timeout(PATIENCE, self.live(&volume, node, last, &mut rng)).await else {
                    anyhow::bail!("stuck: {}", self.scene.attachment_of(&volume, node).get().await?);
                };
                let life = life?;
                let may_be_orphaned = life.deletion != Deletion::Orderly;
                self.note(life);
                // Its publish may still be on its way, and a later attachment would hide what becomes of it.
                if may_be_orphaned {
                    continue 'volumes;
                }
            }
            let released = async {
                while pv.exists().await.unwrap_or(true) {
                    sleep(Duration::from_millis(50)).await;
                }
            };
            timeout(PATIENCE, released).await.with_context(|| format!("{} is never released", pv.path()))?;
        }
        Ok(())
    }

    /// One attachment. The PV is deleted during its `last`.
    async fn live(&self, volume: &str, node: &str, last: bool, rng: &mut Rng) -> Result<Life> {
        let mut life = self.begin(volume, node).await?;
        // Some are deleted in the middle of being attached.
        if last || rng.u8(..8) != 0 {
            self.await_attached(&mut life).await?;
        }
        if last {
            let pv = self.scene.pv_of(volume);
            insist(&pv, false, || pv.delete()).await?;
        }
        // The first finalizer comes soon, and the race with it is wanted.
        sleep(Duration::from_millis(rng.u64(..if life.attached.is_some() { 50 } else { 10 }))).await;
        self.end(life).await
    }

    pub async fn begin(&self, volume: &str, node: &str) -> Result<Begun> {
        let (attachment, node_id) = (self.scene.attachment_of(volume, node), format!("id-{node}"));
        let created = self.look(volume, &node_id);
        insist(&attachment, true, || self.scene.attachment(volume, node)).await?;
        self.attachments.until(|census| census.has(attachment.name())).await?;
        Ok(Begun { attachment, volume: volume.into(), node_id, created, attached: None })
    }

    pub async fn await_attached(&self, life: &mut Begun) -> Result<()> {
        self.attachments.until(|census| census.is_attached(life.attachment.name())).await?;
        life.attached = Some(self.look(&life.volume, &life.node_id));
        Ok(())
    }

    pub async fn end(&self, life: Begun) -> Result<Life> {
        let Begun { attachment, volume, node_id, created, attached } = life;
        let outlived_its_pv =
            attached.is_some() && self.scene.pv_of(&volume).exists().await.is_ok_and(|exists| !exists);
        let doomed = self.look(&volume, &node_id);
        let deletion = self.delete(&attachment).await?;
        // One that is attached has had its finalizer for long.
        let deletion = if attached.is_some() { Deletion::Orderly } else { deletion };
        self.attachments.until(|census| !census.has(attachment.name())).await?;
        let gone = self.look(&volume, &node_id);
        Ok(Life { volume, node_id, created, attached, doomed, deletion, gone, outlived_its_pv })
    }

    fn look(&self, volume: &str, node_id: &str) -> Look {
        Look { published: self.scene.driver.nodes_of(volume).iter().any(|id| id == node_id), at: Instant::now() }
    }

    /// A plain DELETE, as the controller manager sends it. The reply is the object as it was left or removed.
    async fn delete(&self, attachment: &Object) -> Result<Deletion> {
        let deletion = Cell::new(Deletion::Unknown);
        let request = async || {
            let metadata = &self.scene.api.expect(Method::DELETE, attachment.path(), None).await?["metadata"];
            let is_lost = metadata["finalizers"].is_array() && metadata["deletionTimestamp"].is_null();
            deletion.set(if is_lost { Deletion::LostRace } else { Deletion::Orderly });
            Ok(())
        };
        insist(attachment, false, request).await?;
        Ok(deletion.get())
    }

    fn note(&self, life: Life) {
        self.cycles.set(self.cycles() + usize::from(life.attached.is_some()));
        self.lives.borrow_mut().push(life);
    }
}

/// Repeats a creation or deletion until it is known to have happened, since the API server may be restarting.
async fn insist<T, F>(object: &Object, exists: bool, request: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<T>>,
{
    let done = async || {
        if request().await.is_ok() || object.exists().await.is_ok_and(|found| found == exists) {
            return Ok(true);
        }
        sleep(Duration::from_millis(100)).await;
        Ok(false)
    };
    until(&format!("the API server accepts a request for {}", object.path()), done).await
}

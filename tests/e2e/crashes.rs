//! SIGKILL before and after each API request and driver call of an attach and of a detach.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::{Context, Result};
use serde_json::json;
use testbed::{Answer, Attacher, Fault, Gate, Object, Proxy, Request, Rights, Scene, until};

use crate::scene;
use crate::support::*;

/// The attacher dies with `step`, counted from 0, under way.
#[derive(Clone, Copy, Debug)]
struct Moment {
    step: usize,
    took_effect: bool,
}

/// Lets the steps before a moment through, and stops time there.
struct Trap {
    moment: Moment,
    steps: AtomicUsize,
    sprung: Gate,
}

impl Trap {
    /// Counts a step and picks its treatment. A step that runs beside the trapped one never takes effect.
    fn next<T>(&self, pass: T, hold: impl Fn(&Gate) -> T, hold_reply: impl Fn(&Gate) -> T) -> T {
        match self.steps.fetch_add(1, SeqCst).cmp(&self.moment.step) {
            Ordering::Less => pass,
            Ordering::Equal if self.moment.took_effect => hold_reply(&self.sprung),
            Ordering::Equal => hold(&self.sprung),
            Ordering::Greater => hold(&Gate::new()),
        }
    }

    fn request(&self, request: &Request) -> Fault {
        // Filling the caches is no step of any one volume.
        if ["volumeattachments", "persistentvolumes", "csinodes"].iter().any(|list| request.path().ends_with(list)) {
            return Fault::None;
        }
        self.next(Fault::None, |gate| Fault::Hold(gate.clone()), |gate| Fault::HoldReply(gate.clone()))
    }

    fn call(&self) -> Answer {
        self.next(Answer::ok(), |gate| Answer::ok().held(gate), |gate| Answer::ok().reply_held(gate))
    }
}

/// One volume with a secret, so that reading the secret is a step too.
struct Volume {
    scene: Scene,
    pv: Object,
    attachment: Object,
}

impl Volume {
    async fn new() -> Result<Self> {
        let scene = scene().await?;
        scene.node("n").await?;
        scene.secret("s", json!({ "password": "open-sesame" })).await?;
        let pv = scene.pv_with("v", using_secret(&scene, "s")).await?;
        Ok(Self { attachment: scene.attachment("v", "n").await?, pv, scene })
    }

    fn attacher(&self) -> Result<Attacher> {
        self.scene.attacher().rights(Rights::Secrets).start()
    }

    /// Runs an attacher and kills it at `moment`. Returns false if it was `done` in fewer steps.
    async fn crash(&self, moment: Moment, done: impl AsyncFn() -> Result<bool>) -> Result<bool> {
        let trap = Arc::new(Trap { moment, steps: AtomicUsize::new(0), sprung: Gate::new() });
        let proxy = Proxy::start(&self.scene.cluster, Rights::Secrets)?;
        let (for_requests, for_publish, for_unpublish) = (trap.clone(), trap.clone(), trap.clone());
        proxy.on_request(move |request| for_requests.request(request));
        self.scene.driver.on_publish(move |_| for_publish.call());
        self.scene.driver.on_unpublish(move |_| for_unpublish.call());

        let attacher = self.scene.attacher().through(&proxy).flags([NO_TIMEOUT]).start()?;
        until("the trap springs or the work is done", async || Ok(trap.sprung.arrivals() > 0 || done().await?)).await?;
        attacher.kill();
        self.scene.driver.on_publish(|_| Answer::ok());
        self.scene.driver.on_unpublish(|_| Answer::ok());

        if self.is_published() {
            assert_eq!(self.attachment.finalizers().await?, [self.scene.finalizer()], "{moment:?}");
            assert_eq!(self.pv.finalizers().await?, [self.scene.finalizer()], "{moment:?}");
        }
        Ok(trap.steps.load(SeqCst) > moment.step)
    }

    fn is_published(&self) -> bool {
        !self.scene.driver.nodes_of("v").is_empty()
    }

    async fn is_attached(&self) -> Result<bool> {
        Ok(self.attachment.status().await?["attached"] == true)
    }

    async fn crash_attaching(&self, moment: Moment) -> Result<bool> {
        let crashed = self.crash(moment, async || self.is_attached().await).await?;
        assert!(self.is_published() || !self.is_attached().await?, "attached without a disk at {moment:?}");
        Ok(crashed)
    }

    async fn delete(&self) -> Result<()> {
        self.pv.delete().await?;
        self.attachment.delete().await
    }

    async fn ends_without_a_trace(&self) -> Result<()> {
        let _successor = self.attacher()?;
        self.attachment.gone().await?;
        self.pv.gone().await?;
        anyhow::ensure!(!self.is_published(), "the disk has leaked");
        Ok(())
    }
}

/// Plays `story` for one moment after another, until it says that the work has no such step. The steps are thus
/// found, not assumed, and a new one is covered as soon as the attacher takes it.
async fn at_every_moment(story: impl AsyncFn(Volume, Moment) -> Result<bool>) -> Result<()> {
    for step in 0..20 {
        for took_effect in [false, true] {
            let moment = Moment { step, took_effect };
            if !story(Volume::new().await?, moment).await.with_context(|| format!("{moment:?}"))? {
                // The secret, the call and a write to each of the two objects.
                assert!(step >= 4, "only {step} steps were seen");
                return Ok(());
            }
        }
    }
    anyhow::bail!("the steps do not end")
}

#[tokio::test]
async fn an_interrupted_attach_is_finished() -> Result<()> {
    at_every_moment(async |volume, moment| {
        let crashed = volume.crash_attaching(moment).await?;
        let _successor = volume.attacher()?;
        assert_eq!(volume.attachment.attached().await?["attachmentMetadata"], json!({ "device": "/dev/v" }));
        assert_eq!(volume.attachment.finalizers().await?, [volume.scene.finalizer()]);
        assert_eq!(volume.pv.finalizers().await?, [volume.scene.finalizer()]);
        assert!(volume.is_published() && volume.scene.driver.unpublishes().is_empty());
        Ok(crashed)
    })
    .await
}

#[tokio::test]
async fn an_interrupted_attach_that_is_no_longer_wanted_leaks_nothing() -> Result<()> {
    at_every_moment(async |volume, moment| {
        let crashed = volume.crash_attaching(moment).await?;
        volume.delete().await?;
        volume.ends_without_a_trace().await?;
        Ok(crashed)
    })
    .await
}

#[tokio::test]
async fn an_interrupted_detach_is_finished() -> Result<()> {
    at_every_moment(async |volume, moment| {
        let attacher = volume.attacher()?;
        volume.attachment.attached().await?;
        attacher.kill();
        volume.delete().await?;
        let crashed = volume.crash(moment, async || Ok(!volume.pv.exists().await?)).await?;
        volume.ends_without_a_trace().await?;
        Ok(crashed)
    })
    .await
}

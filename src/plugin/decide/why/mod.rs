//! Follows each volume of a pod, link by link, to the first that is broken.

mod attachment;
mod chain;
#[cfg(test)]
mod tests;

use attachment::Placement;
pub use chain::{Chain, Health};

use super::resolve::{self, ClaimFault};
use crate::{
    model::{Spec, Text},
    plugin::{
        facts::{Decided, Facts, Stop, split},
        objects::{Attachment, Disk, Node, Pod, PodSource, Volume},
    },
};

pub struct Explanation {
    pub heading: String,
    pub chains: Vec<Chain>,
}

pub fn explain(facts: &Facts, key: &str, now: i64) -> Decided<Explanation> {
    let pod = facts.get::<Pod>(key)?.ok_or_else(|| Stop::Impossible(format!("pod {key} is not found")))?;
    let place = pod.node.as_ref().map_or("not scheduled".into(), |node| format!("on node {node}"));
    let chains = pod.volumes.iter().map(|volume| {
        let chain = Chain { volume: volume.name.clone(), links: Vec::new(), next: None, attached: false };
        let mut walk = Walk { facts, pod, now, chain };
        walk.source(&volume.source).map(|()| walk.chain)
    });
    let mut chains: Vec<_> = chains.collect::<Decided<_>>()?;
    // An attached volume is a suspect only when nothing else explains why the pod does not run.
    if &*pod.phase != "Running" && chains.iter().all(|chain| chain.next.is_none()) {
        let events = kubectl_describe("pod", key);
        for chain in chains.iter_mut().filter(|chain| chain.attached) {
            chain.broken(
                "attached, so the trouble is in the mount".into(),
                format!("Read the pod's events ({events}), then the logs of the kubelet and the driver on its node."),
            );
        }
    }
    Ok(Explanation { heading: format!("pod {key}: {}, {place}", pod.phase), chains })
}

struct Walk<'a> {
    facts: &'a Facts,
    pod: &'a Pod,
    now: i64,
    chain: Chain,
}

impl<'a> Walk<'a> {
    fn source(&mut self, source: &'a PodSource) -> Decided<()> {
        match source {
            PodSource::Claim { key, ephemeral } => return self.claim(key, *ephemeral),
            PodSource::Inline(Ok(spec)) => {
                self.chain.sound(format!("inline volume: {}", describe(spec)));
                return self.disk(spec, None);
            }
            PodSource::Inline(Err(reason)) => self.chain.broken(
                format!("inline volume: cannot be translated to CSI: {reason}"),
                "Correct the volume in the pod's template.",
            ),
            PodSource::Other => self.chain.sound("needs no CSI attachment".into()),
        }
        Ok(())
    }

    fn claim(&mut self, key: &str, ephemeral: bool) -> Decided<()> {
        let subject = format!("claim {key}");
        let Some(found) = self.chain.see(&subject, resolve::claim(self.facts, self.pod, key, ephemeral))? else {
            return self.beyond_hidden(None);
        };
        let (fault, next) = match found {
            Ok((claim, name)) => {
                self.chain.sound(format!("{subject}: Bound"));
                return match self.chain.see(format!("PersistentVolume {name}"), self.facts.get::<Volume>(name))? {
                    None => self.beyond_hidden(Some(name)),
                    Some(volume) => self.volume(name, volume, |volume| resolve::is_bound_to(volume, claim)),
                };
            }
            Err(ClaimFault::Missing) if ephemeral => (
                "not found".into(),
                format!(
                    "The controller manager creates it. See why it does not: {}",
                    kubectl_describe("pod", &self.pod.key)
                ),
            ),
            Err(ClaimFault::Missing) => {
                ("not found".into(), "Create the claim, or correct its name in the pod.".into())
            }
            Err(ClaimFault::NotOwned) => (
                "not owned by this pod, as an ephemeral volume's claim must be".into(),
                "The claim may hold someone else's data. Rename the pod or its volume.".into(),
            ),
            Err(ClaimFault::Unbound(claim)) => (
                format!("not bound ({})", claim.phase),
                format!("See what it waits for: {}", kubectl_describe("pvc", key)),
            ),
        };
        self.chain.broken(format!("{subject}: {fault}"), next);
        if self.pod.node.is_none() {
            self.scheduled();
        }
        Ok(())
    }

    fn volume(&mut self, name: &str, volume: Option<&'a Volume>, is_ours: impl Fn(&Volume) -> bool) -> Decided<()> {
        let subject = format!("PersistentVolume {name}");
        match volume {
            None => self.chain.broken(
                format!("{subject}: not found"),
                "If the disk still exists, create a PersistentVolume of this name for it. Keep the claim.",
            ),
            Some(volume) if !is_ours(volume) => {
                let other = volume
                    .claim
                    .as_ref()
                    .map_or("is empty".into(), |it| format!("is {} with UID {:?}", it.key, it.uid));
                self.chain.broken(
                    format!("{subject}: mismatch, as it is not bound to this claim: its claimRef {other}"),
                    "Find out whose data it holds. If it is this claim's, set claimRef.uid to the claim's UID.",
                );
            }
            Some(volume @ Volume { spec: Ok(spec), .. }) => {
                self.chain.sound(format!("{subject}: {}", describe(spec)));
                return self.disk(spec, Some(volume));
            }
            Some(Volume { is_csi: false, .. }) => {
                self.chain.sound(format!("{subject}: not CSI, so it needs no CSI attachment"))
            }
            Some(Volume { spec: Err(reason), .. }) => self.chain.broken(
                format!("{subject}: cannot be translated to CSI: {reason}"),
                "Set its reclaim policy to Retain, then replace it with a CSI PersistentVolume for the same disk.",
            ),
        }
        Ok(())
    }

    fn disk(&mut self, spec: &'a Spec, volume: Option<&'a Volume>) -> Decided<()> {
        let disk = Disk::of(spec);
        let subject = format!("CSIDriver {}", disk.driver);
        if self.chain.see(&subject, self.facts.driver(&disk.driver))?.is_some_and(|it| !it.attach_required) {
            self.chain.sound(format!("{subject}: attachRequired is false, so the volume needs no attachment"));
            return self.scheduled().map_or(Ok(()), |node| self.mount_only(&Placement { spec, volume, disk, node }));
        }
        match self.scheduled() {
            Some(node) => self.placement(&Placement { spec, volume, disk, node }),
            None => Ok(()),
        }
    }

    /// Without the disk's handle there is still the node to look at, and an attachment that names the volume.
    fn beyond_hidden(&mut self, volume: Option<&Text>) -> Decided<()> {
        let Some(node) = self.scheduled() else { return Ok(()) };
        self.node(node, false)?;
        let Some(volume) = volume else { return Ok(()) };
        let Some(all) = self.chain.see("VolumeAttachment", self.facts.all::<Attachment>())? else { return Ok(()) };
        match all.values().find(|it| it.core.node == *node && it.core.volume_name() == Some(volume)) {
            Some(attachment) if attachment.is_usable() => self.attached(attachment),
            Some(attachment) => self.pending(attachment),
            None => self.chain.sound("no VolumeAttachment to this node names the volume".into()),
        }
        Ok(())
    }

    /// The node that is to get the volume.
    fn scheduled(&mut self) -> Option<&'a Text> {
        if !self.pod.wants_volumes() {
            self.chain.sound("the pod has finished, so it needs nothing".into());
            return None;
        }
        if self.pod.node.is_none() {
            self.chain.broken(
                "node: none, as the pod is not scheduled".into(),
                format!(
                    "Nothing is attached before then. See the scheduler's reason: {}",
                    kubectl_describe("pod", &self.pod.key)
                ),
            );
        }
        self.pod.node.as_ref()
    }

    fn node(&mut self, name: &str, attached: bool) -> Decided<()> {
        let subject = format!("node {name}");
        match self.chain.see(&subject, self.facts.get::<Node>(name))? {
            None => {}
            Some(None) => self.chain.broken(
                format!("{subject}: not found"),
                "Bring the node back, or delete the pod so that it is scheduled anew.",
            ),
            Some(Some(Node { managed: true, .. })) => {
                self.chain.sound(format!("{subject}: the controller manager attaches for it"))
            }
            Some(Some(_)) if attached => {
                self.chain.sound(format!("{subject}: unmanaged, so its kubelet attaches for it"))
            }
            Some(Some(_)) => self.chain.broken(
                format!("{subject}: not managed by the attach/detach controller"),
                "Run its kubelet with enableControllerAttachDetach: true, which sets the annotation \
                 volumes.kubernetes.io/controller-managed-attach-detach.",
            ),
        }
        Ok(())
    }
}

fn describe(spec: &Spec) -> String {
    let migrated = if spec.profile.migrated { ", translated from in-tree" } else { "" };
    format!("handle {} of driver {}{migrated}", spec.handle, spec.profile.driver)
}

fn kubectl_describe(kind: &str, key: &str) -> String {
    let (namespace, name) = split(key);
    format!("kubectl describe {kind} {name} -n {namespace}")
}

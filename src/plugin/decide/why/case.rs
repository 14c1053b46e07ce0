//! What the rules are asked about: as much of pod, claim, volume, disk and node as there is.

use std::cell::OnceCell;

use super::finding::{Finding, Severity, Skip, given, when};
use crate::{
    model::{Spec, Text},
    plugin::{
        decide::resolve,
        objects::{Attachment, Claim, Disk, Event, Node, Pod, PodSource, PodVolume, Startup, Volume},
        snapshot::{Decided, Snapshot, split, visible},
    },
};

#[derive(Clone)]
pub struct Case<'a> {
    pub snapshot: &'a Snapshot,
    pub now: i64,
    pub pod: Option<&'a Pod>,
    pub pod_volume: Option<&'a PodVolume>,
    pub claim_key: Option<&'a str>,
    pub volume_name: Option<&'a str>,
    pub spec: Option<&'a Spec>,
    pub disk: Option<Disk>,
    pub node_name: Option<&'a Text>,
    /// The attachment that the case is about, if it does not follow from the disk and the node.
    pub subject: Option<&'a Attachment>,
    /// What has been found so far.
    pub findings: Vec<Finding>,
    elsewhere: OnceCell<Decided<Vec<&'a Attachment>>>,
}

impl<'a> Case<'a> {
    pub fn new(snapshot: &'a Snapshot, now: i64) -> Self {
        Self {
            snapshot,
            now,
            pod: None,
            pod_volume: None,
            claim_key: None,
            volume_name: None,
            spec: None,
            disk: None,
            node_name: None,
            subject: None,
            findings: Vec::new(),
            elsewhere: OnceCell::new(),
        }
    }

    pub fn with_pod(self, pod: &'a Pod) -> Self {
        // A deleted pod needs its node to confirm the end.
        let node_name = pod.node.as_ref().filter(|_| pod.wants_volumes() || pod.deleted.is_some());
        Self { pod: Some(pod), node_name, ..self }
    }

    /// This and the next two follow references as far as they hold and RBAC allows. The rules say where that ends.
    pub fn with_pod_volume(mut self, pod: &'a Pod, volume: &'a PodVolume) -> Decided<Self> {
        let node_name = pod.node.as_ref().filter(|_| pod.wants_volumes());
        self = Self { pod: Some(pod), pod_volume: Some(volume), node_name, ..self };
        match &volume.source {
            PodSource::Claim { key, owner } => match visible(resolve::claim(self.snapshot, pod, key, *owner))? {
                Some(Ok(_)) => self.with_claim(key),
                _ => Ok(Self { claim_key: Some(key), ..self }),
            },
            PodSource::Inline(Ok(spec)) => Ok(self.with_spec(spec)),
            PodSource::Inline(Err(_)) | PodSource::Other => Ok(Self { node_name: None, ..self }),
        }
    }

    pub fn with_claim(mut self, key: &'a str) -> Decided<Self> {
        self.claim_key = Some(key);
        let Some(claim) = visible(self.snapshot.get::<Claim>(key))?.flatten() else { return Ok(self) };
        let Some(name) = claim.bound_volume() else { return Ok(self) };
        match visible(self.snapshot.get::<Volume>(name))?.flatten() {
            Some(volume) if resolve::is_bound_to(volume, claim) => Ok(self.with_volume(volume)),
            _ => Ok(Self { volume_name: Some(name), ..self }),
        }
    }

    pub fn with_volume(mut self, Volume { core, .. }: &'a Volume) -> Self {
        self.volume_name = Some(&core.meta.name);
        match &core.spec {
            Ok(spec) => self.with_spec(spec),
            Err(_) => self,
        }
    }

    fn with_spec(self, spec: &'a Spec) -> Self {
        Self { spec: Some(spec), disk: Some(Disk::of(spec)), ..self }
    }

    pub fn with_attachment(mut self, attachment: &'a Attachment) -> Decided<Self> {
        let core = &attachment.core;
        let volume = core.volume_name().map(|name| visible(self.snapshot.get::<Volume>(name))).transpose()?;
        let (volume, node) = (volume.flatten().flatten(), visible(self.snapshot.get::<Node>(&core.node))?.flatten());
        self.volume_name = core.volume_name().map(|name| &**name);
        self.spec = volume.and_then(|it| it.core.spec.as_ref().ok());
        self.disk = resolve::disk_of(attachment, volume, node);
        Ok(Self { node_name: Some(&core.node), subject: Some(attachment), ..self })
    }

    pub fn claim(&self) -> Result<(&'a str, &'a Claim), Skip> {
        let key = given(self.claim_key)?;
        Ok((key, given(self.snapshot.get(key)?)?))
    }

    pub fn volume(&self) -> Result<(&'a str, &'a Volume), Skip> {
        let name = given(self.volume_name)?;
        Ok((name, given(self.snapshot.get(name)?)?))
    }

    pub fn node(&self) -> Result<(&'a Text, &'a Node), Skip> {
        let name = given(self.node_name)?;
        Ok((name, given(self.snapshot.get(name)?)?))
    }

    /// The pod, if the case is about it as a whole.
    pub fn whole_pod(&self) -> Result<&'a Pod, Skip> {
        given(self.pod.filter(|_| self.pod_volume.is_none()))
    }

    /// The disk and the node, if the one must be attached to the other.
    pub fn placement(&self) -> Result<(&Disk, &'a Text), Skip> {
        let (disk, node) = given(self.disk.as_ref().zip(self.node_name))?;
        when(visible(self.snapshot.driver(&disk.driver))?.is_none_or(|driver| driver.attach_required))?;
        Ok((disk, node))
    }

    /// The attachment to the node. For a pod, only the name that the kubelet looks for will do.
    pub fn attachment(&self) -> Result<Option<&'a Attachment>, Skip> {
        if self.subject.is_some() {
            return Ok(self.subject);
        }
        let node = given(self.node_name)?;
        if let Some(disk) = &self.disk {
            return Ok(self.snapshot.get(&disk.attachment_name(node))?);
        }
        let name = given(self.volume_name)?;
        Ok(self.snapshot.all::<Attachment>()?.values().find(|it| it.core.node == *node && it.names(name)))
    }

    /// Whether the disk is wanted on the node and is not there yet.
    pub fn awaits_attach(&self) -> Result<bool, Skip> {
        self.placement()?;
        Ok(match self.attachment()? {
            Some(attachment) if self.pod.is_none() => !attachment.core.attached && !attachment.core.meta.deleting,
            attachment => self.pod.is_some() && !attachment.is_some_and(Attachment::is_usable),
        })
    }

    /// The attachments of a single-node disk to other nodes.
    pub fn elsewhere(&self) -> Result<&[&'a Attachment], Skip> {
        let (disk, node) = self.placement()?;
        when(!given(self.spec)?.profile.access_modes.is_multi_node())?;
        let found = self.elsewhere.get_or_init(|| resolve::attachments(self.snapshot, disk, |at| at != node));
        Ok(found.as_ref().map_err(Clone::clone)?)
    }

    /// The attachment that keeps the disk from the node. One that nobody has deleted is the bigger obstacle.
    pub fn holder(&self) -> Result<&'a Attachment, Skip> {
        when(self.awaits_attach()?)?;
        given(self.elsewhere()?.iter().copied().min_by_key(|it| (it.core.meta.deleting, !it.core.attached)))
    }

    /// The attachment that the attacher has to act on next: the holder's detach, or else the case's own.
    pub fn pending(&self) -> Result<&'a Attachment, Skip> {
        match self.holder() {
            Ok(holder) if holder.core.meta.deleting => Ok(holder),
            Err(Skip::Stopped(stop)) if !stop.is_forbidden() => Err(stop.into()),
            _ => given(self.attachment()?.filter(|it| !it.is_usable())),
        }
    }

    /// The unfinished pods on `node` that use the disk, by the case's claim or that of `attachment`'s volume.
    pub fn users_on(&self, node: &Text, attachment: Option<&Attachment>) -> Decided<Vec<&'a Pod>> {
        let theirs = attachment.and_then(|it| it.core.volume_name()).map(|name| &**name);
        let volumes: Vec<_> = self.volume_name.into_iter().chain(theirs).collect();
        let mut claims = Vec::from_iter(self.claim_key);
        for name in &volumes {
            claims.extend(self.snapshot.get::<Volume>(name)?.and_then(|it| Some(&*it.claim.as_ref()?.key)));
        }
        // A claim's users are all in its namespace, which may be all that RBAC shows.
        let pods = match visible(self.snapshot.pods_on(node, None))? {
            Some(pods) => pods,
            None => self.snapshot.pods_on(node, claims.last().map(|key| split(key).0))?,
        };
        // Where the claims are known, the others need not be read.
        let is_suspect = |volume: &PodVolume| match &volume.source {
            PodSource::Claim { key, .. } => claims.is_empty() || claims.contains(&&**key),
            source => matches!(source, PodSource::Inline(_)),
        };
        let suspects = pods.into_iter().filter(|pod| pod.volumes.iter().any(is_suspect));
        resolve::possible_users(self.snapshot, self.disk.as_ref(), &volumes, suspects)
    }

    /// The pod's warnings, the latest first, unless it has no use for volumes or has them mounted.
    pub fn warnings(&self) -> Result<Vec<&'a Event>, Skip> {
        let pod = given(self.pod.filter(|pod| pod.wants_volumes() && pod.startup == Startup::Creating))?;
        Ok(self.snapshot.events(&pod.key, &pod.uid)?.into_iter().filter(|event| event.is_warning).collect())
    }

    pub fn is_mounted(&self) -> bool {
        self.pod.is_some_and(|pod| matches!(pod.startup, Startup::Mounted(_)))
    }

    pub fn has_found(&self, reason: &str) -> bool {
        self.findings.iter().any(|it| it.reason == reason)
    }

    pub fn is_explained(&self) -> bool {
        self.findings.iter().any(|it| it.severity >= Severity::Problem)
    }
}

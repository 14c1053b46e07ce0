//! One volume on one node, and the rule that weighs what is reported of it against what its objects imply.

use super::{
    finding::Reason,
    trail::{End, Followed, Trail},
};
use crate::{
    model::{Spec, Text},
    plugin::{
        decide::{
            errors::{ErrorKind, Reported},
            resolve,
        },
        objects::{Attachment, Disk, Node, Pod, PodSource, PodVolume, Volume},
        snapshot::{Decided, split, visible},
    },
};

#[derive(Clone)]
pub struct Case<'a> {
    pub driver: &'a Text,
    pub node: &'a Text,
    /// What the kubelet calls the volume: by its PersistentVolume, or else by its name in the pod.
    pub name: &'a str,
    /// The pod that wants it there.
    pub pod: Option<&'a Pod>,
    pub volume: Option<&'a Volume>,
    pub spec: Option<&'a Spec>,
    pub disk: Option<Disk>,
    pub attachment: Option<&'a Attachment>,
    /// What is reported of the step that is being examined.
    pub error: ErrorKind,
}

/// A state of the objects that can hold up a step, and the kinds of error that it would give.
pub type Obstacle = (for<'a> fn(&mut Trail<'a>, &Case<'a>) -> Followed, &'static [ErrorKind]);

impl<'a> Case<'a> {
    pub fn new(driver: &'a Text, node: &'a Text, name: &'a str) -> Self {
        let error = ErrorKind::Silence;
        Self { driver, node, name, pod: None, volume: None, spec: None, disk: None, attachment: None, error }
    }

    pub fn of_attachment(trail: &mut Trail<'a>, attachment: &'a Attachment) -> Decided<Self> {
        let core = &attachment.core;
        let volume = core.volume_name().map(|name| trail.get::<Volume>(name)).transpose()?.and_then(|it| it.found());
        let name = core.volume_name().or(core.own_handle()).unwrap_or(&core.meta.name);
        trail.own(name);
        Ok(Self {
            volume,
            spec: volume.and_then(|it| it.core.spec.as_ref().ok()),
            disk: resolve::disk_of(attachment, volume, trail.get::<Node>(&core.node)?.found()),
            attachment: Some(attachment),
            ..Self::new(&core.attacher, &core.node, name)
        })
    }

    /// What a component reports outranks what an object implies. So an obstacle is the next link only if it would give
    /// the error that is reported. Any other is merely noted, as is any after the first.
    pub fn examine(&self, trail: &mut Trail<'a>, reported: Option<&Reported>, obstacles: &[Obstacle]) -> Followed {
        if let Some((when, other)) = reported.filter(|it| it.is_clear()).and_then(|it| it.other) {
            trail.note(Reason::EarlierError, format!("{when}: {other}"));
        }
        let case = Self { error: reported.map_or(ErrorKind::Silence, |it| it.kind), ..self.clone() };
        let mut outcome = Ok(());
        for (check, gives) in obstacles {
            if outcome.is_err() || !gives.contains(&case.error) {
                trail.aside(|trail| check(trail, &case))?;
                continue;
            }
            outcome = match check(trail, &case) {
                Err(End::Stopped(stop)) => trail.see(Err::<(), _>(stop)).map(|_| Ok(()))?,
                outcome => outcome,
            };
        }
        outcome
    }

    pub fn is_single_node(&self) -> bool {
        self.spec.is_some_and(|spec| !spec.profile.access_modes.is_multi_node())
    }

    /// The unfinished pods on the node that use the disk.
    pub fn users(&self, trail: &Trail<'a>) -> Decided<Vec<&'a Pod>> {
        let claim = self.volume.and_then(|it| Some(&*it.claim.as_ref()?.key));
        // A claim's users are all in its namespace, which may be all that RBAC shows.
        let pods = match visible(trail.snapshot.pods_on(self.node, None))? {
            Some(pods) => pods,
            None => trail.snapshot.pods_on(self.node, claim.map(|key| split(key).0))?,
        };
        // Where the claim is known, the others need not be read.
        let may_be_it = |volume: &PodVolume| match &volume.source {
            PodSource::Claim { key, .. } => claim.is_none_or(|claim| **key == *claim),
            source => matches!(source, PodSource::Inline(_)),
        };
        let candidates = pods.into_iter().filter(|pod| pod.volumes.iter().any(may_be_it));
        resolve::possible_users(trail.snapshot, self.disk.as_ref(), &[self.name], candidates)
    }

    /// A command of ours about this volume and node. An inline volume has no PersistentVolume to name.
    pub fn command(&self, verb: &str) -> String {
        match self.volume.map(|it| &it.core.meta.name).or(self.attachment.and_then(|it| it.core.volume_name())) {
            Some(volume) => format!("kubectl attachments {verb} {volume} --node {}", self.node),
            None if verb == "retry" => format!("kubectl attachments retry --node {}", self.node),
            None => format!("kubectl delete volumeattachment {}", self.attachment.map_or("", |it| &it.core.meta.name)),
        }
    }
}

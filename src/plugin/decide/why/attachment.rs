//! The second half of a chain: from a disk and a node to the attachment between them.

use super::Walk;
use crate::{
    model::{SecretRef, Spec, Text, names},
    plugin::{
        decide::{age, resolve},
        facts::{Decided, Stop, split},
        objects::{Attachment, CsiNode, Disk, Lease, Node, Secret, Volume},
    },
};

const START_ATTACHER: &str = "Check the driver's controller pod and the log of its attacher container.";

pub struct Placement<'a> {
    pub spec: &'a Spec,
    pub volume: Option<&'a Volume>,
    pub disk: Disk,
    pub node: &'a Text,
}

impl Walk<'_> {
    pub(super) fn placement(&mut self, wanted: &Placement) -> Decided<()> {
        let Placement { spec, disk, node, .. } = wanted;
        let own = self.facts.get::<Attachment>(&disk.attachment_name(node));
        let attached = match &own {
            Err(unread @ Stop::Unread(_)) => return Err(unread.clone()),
            own => own.clone().ok().flatten().filter(|it| it.is_usable()),
        };
        if let Some(volume) = wanted.volume.filter(|volume| volume.deleting && attached.is_none()) {
            self.chain.broken(
                format!("PersistentVolume {}: is being deleted, so it will not be attached", volume.name),
                "Leave its finalizers. To keep the data, set its reclaim policy to Retain, then give the disk a new \
                 PersistentVolume and claim.",
            );
        }
        self.node(node, attached.is_some())?;
        let limit = self.registration(wanted)?;
        if let Some(attachment) = attached {
            self.node_secrets(spec)?;
            self.attached(attachment);
            return Ok(());
        }
        self.holders(wanted)?;
        self.limit(wanted, limit)?;
        self.secret(spec.profile.publish_secret.as_deref())?;
        let failed_at = own.as_ref().ok().and_then(|&own| Some(own?.error.as_ref()?.time));
        self.attacher(&disk.driver, failed_at)?;
        match self.chain.see("VolumeAttachment", own)? {
            None => {}
            Some(Some(attachment)) => self.pending(attachment),
            Some(None) => self.chain.broken(
                "VolumeAttachment: wanted but missing".into(),
                "The controller manager creates it. Check that kube-controller-manager runs, and read its log.",
            ),
        }
        Ok(())
    }

    /// For a driver that needs no attachment.
    pub(super) fn mount_only(&mut self, Placement { spec, disk, node, .. }: &Placement) -> Decided<()> {
        let subject = format!("CSINode {node}");
        let found = self.chain.see(&subject, self.facts.get::<CsiNode>(node))?;
        if found.is_some_and(|found| found.and_then(|it| it.registration(&disk.driver)).is_none()) {
            self.chain
                .note(format!("{subject}: does not list driver {}, whose node plugin the mount needs", disk.driver));
        }
        self.node_secrets(spec)
    }

    fn node_secrets(&mut self, Spec { profile, .. }: &Spec) -> Decided<()> {
        self.secret(profile.node_stage_secret.as_deref())?;
        self.secret(profile.node_publish_secret.as_deref())
    }

    /// Returns the node's volume limit.
    fn registration(&mut self, Placement { disk, node, .. }: &Placement) -> Decided<Option<usize>> {
        let subject = format!("CSINode {node}");
        let Some(found) = self.chain.see(&subject, self.facts.get::<CsiNode>(node))? else { return Ok(None) };
        let registration = found.and_then(|it| it.registration(&disk.driver));
        match registration {
            Some(it) => self.chain.sound(format!("{subject}: the driver knows it as {}", it.node_id)),
            None => self.chain.broken(
                format!("{subject}: driver {} is missing, so it is not registered on the node", disk.driver),
                format!("Check that the driver's node plugin and its registrar run on {node}."),
            ),
        }
        Ok(registration.and_then(|it| it.limit))
    }

    fn limit(&mut self, Placement { disk, node, .. }: &Placement, limit: Option<usize>) -> Decided<()> {
        let Some(limit) = limit else { return Ok(()) };
        let Some(all) = self.chain.see("other volumes of the node", self.facts.all::<Attachment>())? else {
            return Ok(());
        };
        let own = disk.attachment_name(node);
        let others = all.values().map(|it| &it.core).filter(|it| it.node == **node && *it.meta.name != own);
        let used = others.filter(|it| it.attacher == disk.driver).count();
        if used >= limit {
            self.chain.broken(
                format!("node {node}: at its volume limit, with {used} of {limit} attachments"),
                format!("Move a pod to another node, or look for leftovers: kubectl attachments list --node {node} --problems"),
            );
        }
        Ok(())
    }

    fn holders(&mut self, wanted: &Placement) -> Decided<()> {
        if wanted.spec.profile.access_modes.is_multi_node() {
            return Ok(());
        }
        let holders = resolve::attachments(self.facts, &wanted.disk, |at| at != wanted.node);
        let holders = self.chain.see("other nodes", holders)?.unwrap_or_default();
        holders.into_iter().try_for_each(|holder| self.holder(wanted, holder))
    }

    fn holder(&mut self, wanted: &Placement, holder: &Attachment) -> Decided<()> {
        let (facts, node) = (self.facts, &holder.core.node);
        let pods = self.chain.see(format!("pods on node {node}"), self.users_at(wanted, holder))?;
        let status = self.chain.see(format!("node {node}"), facts.get::<Node>(node))?;
        let in_use = status.map(|status| status.is_some_and(|it| it.in_use.contains(&wanted.disk)));

        let mut text = format!("single-node volume held by node {node}");
        text += &match pods.as_deref() {
            Some("") => ", where no pod uses it".into(),
            Some(pods) => format!(", for pod {pods}"),
            None => String::new(),
        };
        text += match in_use {
            _ if holder.mark.is_some() => "; still mounted there, by hand",
            Some(true) => "; still mounted there",
            Some(false) => "; not mounted there",
            None => "",
        };
        if holder.core.meta.deleting {
            text +=
                &holder.error.as_ref().map_or("; detaching".into(), |it| format!("; its detach fails: {}", it.message));
        }
        let next = match (pods.as_deref(), in_use, holder.core.volume_name()) {
            _ if holder.core.meta.deleting => {
                "Let the attacher finish that detach. Removing its finalizer would leak the disk.".into()
            }
            _ if holder.mark.is_some() => {
                format!("On {node}, run kubectl attachments unmount, then detach the volume.")
            }
            (Some(pods), ..) if !pods.is_empty() => {
                format!("Stop {pods}, or run this pod on {node}. The volume then follows.")
            }
            (_, Some(true), _) => format!(
                "Wait for the kubelet on {node} to unmount it. Only if that machine is powered off, give it the taint \
                 node.kubernetes.io/out-of-service."
            ),
            (Some(_), Some(false), Some(name)) => {
                format!("Release it: kubectl attachments detach {name} --node {node}")
            }
            _ => format!("See what keeps it there: kubectl attachments list --node {node}"),
        };
        self.chain.broken(text, next);
        Ok(())
    }

    /// The pods for which `holder` has the disk. A claim's users are all in its namespace.
    fn users_at(&self, wanted: &Placement, holder: &Attachment) -> Decided<String> {
        let theirs = holder.core.volume_name().map(|name| self.facts.get::<Volume>(name)).transpose()?.flatten();
        let claim = theirs.or(wanted.volume).and_then(|volume| Some(&volume.claim.as_ref()?.key));
        let namespace = claim.filter(|_| theirs.is_some()).map(|key| split(key).0);
        let pods = self.facts.pods_on(&holder.core.node, namespace)?;
        Ok(resolve::keys(&resolve::users(self.facts, &wanted.disk, pods, claim.as_slice())?))
    }

    fn secret(&mut self, secret: Option<&SecretRef>) -> Decided<()> {
        let Some(secret) = secret else { return Ok(()) };
        let subject = format!("Secret {secret}");
        match self.chain.see(&subject, self.facts.get::<Secret>(&secret.to_string()))? {
            None => {}
            Some(Some(Secret)) => self.chain.sound(format!("{subject}: exists")),
            Some(None) => {
                self.chain.broken(format!("{subject}: not found"), "Create the missing secret. The next retry uses it.")
            }
        }
        Ok(())
    }

    /// An attacher without leader election has no Lease, so the lack of one proves nothing. Nor does one that
    /// was last renewed before an attacher wrote an error.
    fn attacher(&mut self, driver: &str, failed_at: Option<i64>) -> Decided<()> {
        let leases = self.chain.see("the attacher's Lease", self.facts.leases_named(&names::lease(driver)))?;
        let leases = leases.into_iter().flatten().filter(|(_, lease)| failed_at.is_none_or(|at| lease.renewed >= at));
        let Some((key, lease)) = leases.max_by_key(|(_, lease)| lease.renewed) else {
            return Ok(());
        };
        let silence = self.now.saturating_sub(lease.renewed);
        match lease {
            Lease { holder: None, .. } => {
                self.chain.broken(format!("no live attacher: nobody holds Lease {key}"), START_ATTACHER)
            }
            Lease { holder: Some(holder), .. } if silence > lease.duration => self.chain.broken(
                format!("no live attacher: Lease {key} has expired; {holder} renewed it {} ago", age(silence)),
                START_ATTACHER,
            ),
            Lease { holder: Some(holder), .. } => self.chain.sound(format!("attacher {holder}: holds Lease {key}")),
        }
        Ok(())
    }

    pub(super) fn pending(&mut self, Attachment { core, error, .. }: &Attachment) {
        let waited = age(self.now.saturating_sub(core.requested_at));
        let is_taken_up = core.meta.finalizers.iter().any(|it| **it == names::finalizer(&core.attacher));
        let (state, next) = match (error, core.meta.deleting) {
            (Some(error), false) => (
                format!("the attach fails: {}", error.message),
                "Fix what the error names. The attacher retries by itself, so delete nothing.",
            ),
            (Some(error), true) => (
                format!("is being deleted, and the detach fails: {}", error.message),
                "Fix what the error names; a new attachment follows the detach. Removing the finalizer would leak the disk.",
            ),
            (None, true) => (format!("detaching for {waited}"), "Wait: a new attachment follows the detach."),
            (None, false) if is_taken_up => {
                (format!("attaching for {waited}"), "The driver has not answered yet. If this lasts, read its log.")
            }
            (None, false) => (format!("no live attacher has taken it up in {waited}"), START_ATTACHER),
        };
        self.chain.broken(format!("VolumeAttachment {}: {state}", core.meta.name), next);
    }

    pub(super) fn attached(&mut self, Attachment { core, .. }: &Attachment) {
        self.chain.sound(format!("VolumeAttachment {}: attached", core.meta.name));
        self.chain.attached = true;
    }
}

//! Claims, PersistentVolumes and their classes.

use std::sync::Arc;

use super::{Affinity, Disk};
use crate::model::{self, AccessModes, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub uid: Text,
    /// The UID of the owner that controls it.
    pub controller: Option<Text>,
    pub phase: Text,
    pub volume: Option<Text>,
    pub terms: Terms,
    /// The node for which the scheduler wants its volume made.
    pub selected_node: Option<Text>,
    /// If it is being deleted, the finalizers that keep it.
    pub deleting: Option<Arc<[Text]>>,
}

impl Claim {
    pub fn bound_volume(&self) -> Option<&Text> {
        self.volume.as_ref().filter(|_| &*self.phase == "Bound")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    /// All that the sidecar knows of it.
    pub core: model::Volume,
    pub affinity: Option<Affinity>,
    /// Of an in-tree volume, what counts on a node that has migrated it.
    pub migrated_affinity: Option<Affinity>,
    pub terms: Terms,
    pub phase: Text,
    /// Its reclaim policy is Delete.
    pub goes_with_claim: bool,
    /// Why that has failed.
    pub failure: Option<Text>,
    /// Its source is CSI or one that migrates to CSI, whether or not it could be translated.
    pub is_csi: bool,
    pub claim: Option<ClaimRef>,
    /// The first of its access modes, which is all that the kubelet tells a driver.
    pub mount_mode: AccessModes,
}

impl Volume {
    pub fn is_leaving(&self) -> bool {
        self.core.meta.deleting || (self.goes_with_claim && matches!(&*self.phase, "Released" | "Failed"))
    }

    pub fn disk(&self) -> Option<Disk> {
        self.core.spec.as_ref().ok().map(Disk::of)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimRef {
    pub key: Text,
    pub uid: Text,
}

/// What a claim asks for, or a PersistentVolume offers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    pub class: Option<Text>,
    pub modes: AccessModes,
    pub block: bool,
}

impl Terms {
    pub fn unmet_by(&self, offer: &Self) -> Option<String> {
        let modes = |AccessModes { read_write_once, read_write_once_pod, read_only_many, read_write_many }| {
            [read_write_once, read_write_once_pod, read_only_many, read_write_many]
        };
        if self.class != offer.class {
            let [asked, offered] = [&self.class, &offer.class].map(|class| class.as_deref().unwrap_or_default());
            Some(format!("its storageClassName is {offered:?} and the claim's is {asked:?}"))
        } else if modes(self.modes).into_iter().zip(modes(offer.modes)).any(|(asked, offered)| asked && !offered) {
            Some("it lacks one of the claim's accessModes".into())
        } else {
            (self.block != offer.block).then(|| "it has another volumeMode".into())
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StorageClass {
    /// Absent if its volumes are made by hand.
    pub provisioner: Option<Text>,
    pub waits_for_pod: bool,
}

//! What the control plane can do at its version. The tests run on Kubernetes 1.17 and later.

use std::ops::Range;
use std::process::Command;

use anyhow::{Context, Result};

use crate::programs;

/// Something that the oldest Kubernetes lacks. A test that meets one asserts what is right both with and without it.
#[derive(Clone, Copy, Debug)]
pub enum Feature {
    /// In-tree EBS volumes go to the CSI driver.
    AwsMigration,
    /// Generic ephemeral volumes, and the controller that creates their claims.
    EphemeralVolumes,
    /// `fsGroupPolicy` in a CSIDriver.
    FsGroupPolicy,
    ReadWriteOncePod,
    /// The controller manager detaches at once from a node with the `out-of-service` taint.
    OutOfServiceTaint,
    /// `errorCode` in an attachment's status.
    ErrorCode,
    ValidatingAdmissionPolicy,
    /// They came with Pod Security.
    EphemeralContainers,
}

impl Feature {
    const EACH: [Self; 8] = [
        Self::AwsMigration,
        Self::EphemeralVolumes,
        Self::FsGroupPolicy,
        Self::ReadWriteOncePod,
        Self::OutOfServiceTaint,
        Self::ErrorCode,
        Self::EphemeralContainers,
        Self::ValidatingAdmissionPolicy,
    ];

    /// Its gate, and the minor versions that have it but need the gate opened. A gate is removed some time after.
    fn gate(self) -> (&'static str, Range<u16>) {
        match self {
            Self::ValidatingAdmissionPolicy => ("ValidatingAdmissionPolicy", 30..30),
            Self::EphemeralContainers => ("EphemeralContainers", 23..23),
            Self::AwsMigration => ("CSIMigrationAWS", 14..23),
            Self::EphemeralVolumes => ("GenericEphemeralVolume", 19..21),
            Self::FsGroupPolicy => ("CSIVolumeFSGroupPolicy", 19..20),
            Self::ReadWriteOncePod => ("ReadWriteOncePod", 22..27),
            Self::OutOfServiceTaint => ("NodeOutOfServiceVolumeDetach", 24..26),
            Self::ErrorCode => ("MutableCSINodeAllocatableCount", 33..36),
        }
    }
}

/// The minor version of Kubernetes 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub u16);

impl Version {
    /// Asks the program, because the flags that start it depend on the answer.
    pub fn installed() -> Result<Self> {
        let output = Command::new(programs::find("kube-apiserver")?).arg("--version").output()?;
        let said = String::from_utf8_lossy(&output.stdout);
        let minor = said.split('.').nth(1).and_then(|minor| minor.parse().ok());
        minor.map(Self).with_context(|| format!("kube-apiserver --version gave no version: {output:?}"))
    }

    pub fn has(self, feature: Feature) -> bool {
        self.0 >= feature.gate().1.start
    }

    /// The flags that turn on every [`Feature`] of this version.
    pub fn feature_gates(self) -> impl Iterator<Item = String> {
        let closed =
            Feature::EACH.map(Feature::gate).into_iter().filter(move |(_, versions)| versions.contains(&self.0));
        closed.map(|(gate, _)| format!("--feature-gates={gate}=true"))
    }
}

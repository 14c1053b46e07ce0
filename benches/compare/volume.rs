//! Volumes and nodes as a cloud's driver makes them: long names, long handles and a few attributes.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use serde_json::{Value, json};
use testbed::attachment_name;

const DISKS: &str = "/subscriptions/6f1c2a9e-3b7d-4e58-a0c4-91d2e7b3f605/resourceGroups/mc_shop_production_westeurope\
                     /providers/Microsoft.Compute/disks";
const NAMESPACE: &str = "shop-production";
const ZONE: &str = "westeurope-1";
const UUID_LENGTH: usize = 36;

/// All names have the same length.
#[derive(Clone)]
pub struct Node {
    pub name: String,
}

impl Node {
    pub fn new(driver: &str, number: usize) -> Self {
        Self { name: format!("aks-general-{:08x}-vmss{number:06}", seeded(driver).u32(..)) }
    }

    pub fn id(&self) -> String {
        format!("/virtualMachineScaleSets/general/virtualMachines/{}", self.name)
    }
}

/// A PersistentVolume and its attachment to one node. Each field has the same length in all volumes.
#[derive(Clone)]
pub struct Volume {
    /// The claim's UID, which the volume's name and handle end in.
    pub uuid: String,
    pub claim: String,
    pub node: Node,
    pub attachment: String,
    /// The UIDs that the two objects get if they are written straight into etcd.
    pub uid: String,
    pub attachment_uid: String,
}

impl Volume {
    /// The same driver and label give the same volume.
    pub fn new(driver: &str, label: &str, node: Node) -> Self {
        let mut random = seeded((driver, label));
        let [uuid, uid, attachment_uid] = [(); 3].map(|()| uuid(&mut random));
        let claim = format!("data-orders-postgres-{:08x}", random.u32(..));
        let attachment = attachment_name(&handle(&uuid), driver, &node.name);
        Self { uuid, claim, node, attachment, uid, attachment_uid }
    }

    pub fn name(&self) -> String {
        format!("pvc-{}", self.uuid)
    }

    pub fn handle(&self) -> String {
        handle(&self.uuid)
    }

    /// What a provisioner writes when it runs with `--extra-create-metadata`.
    pub fn fields(&self, driver: &str) -> Value {
        let zone = json!({ "key": "topology.kubernetes.io/zone", "operator": "In", "values": [ZONE] });
        let attributes = json!({
            "csi.storage.k8s.io/pv/name": self.name(),
            "csi.storage.k8s.io/pvc/name": self.claim,
            "csi.storage.k8s.io/pvc/namespace": NAMESPACE,
            "requestedsizegib": "100",
            "skuName": "Premium_LRS",
            "storage.kubernetes.io/csiProvisionerIdentity": format!("1700000000000-8081-{driver}"),
        });
        json!({
            "metadata": {
                "annotations": {
                    "pv.kubernetes.io/provisioned-by": driver,
                    "volume.kubernetes.io/provisioner-deletion-secret-name": "",
                    "volume.kubernetes.io/provisioner-deletion-secret-namespace": "",
                },
                "finalizers": ["external-provisioner.volume.kubernetes.io/finalizer", "kubernetes.io/pv-protection"],
            },
            "spec": {
                "claimRef": {
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": NAMESPACE,
                    "name": self.claim,
                    "uid": self.uuid,
                },
                "csi": { "volumeHandle": self.handle(), "fsType": "ext4", "volumeAttributes": attributes },
                "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [zone] }] } },
                "storageClassName": "managed-csi-premium",
            },
        })
    }
}

/// The one entry of a volume's publish context.
pub fn device(handle: &str) -> (&'static str, String) {
    ("devicePath", format!("/dev/disk/by-id/scsi-{}", &handle[handle.len().saturating_sub(UUID_LENGTH)..]))
}

fn handle(uuid: &str) -> String {
    format!("{DISKS}/pvc-{uuid}")
}

fn seeded(seed: impl Hash) -> Rng {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

fn uuid(random: &mut Rng) -> String {
    let hex = format!("{:032x}", random.u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

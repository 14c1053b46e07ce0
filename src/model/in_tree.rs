//! Translates the volume sources that Kubernetes once served itself into those of the CSI drivers that took over.

use std::sync::Arc;

use super::{AccessModes, Origin, Profile, SecretRef, Spec, Text};

const AWS_EBS: &str = "ebs.csi.aws.com";
pub(super) const GCE_PD: &str = "pd.csi.storage.gke.io";
pub(super) const AZURE_DISK: &str = "disk.csi.azure.com";
pub(super) const AZURE_FILE: &str = "file.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const VSPHERE: &str = "csi.vsphere.vmware.com";
const PORTWORX: &str = "pxd.portworx.com";
pub(super) const UNSPECIFIED: &str = "UNSPECIFIED";

/// Whether `driver` took over from an in-tree plugin.
pub fn is_successor(driver: &str) -> bool {
    plugin_name(driver).is_some()
}

/// The in-tree plugin that `driver` took over from, as a CSINode lists it once it has migrated.
pub fn plugin_name(driver: &str) -> Option<&'static str> {
    Some(match driver {
        AWS_EBS => "kubernetes.io/aws-ebs",
        GCE_PD => "kubernetes.io/gce-pd",
        AZURE_DISK => "kubernetes.io/azure-disk",
        AZURE_FILE => "kubernetes.io/azure-file",
        CINDER => "kubernetes.io/cinder",
        VSPHERE => "kubernetes.io/vsphere-volume",
        PORTWORX => "kubernetes.io/portworx-volume",
        _ => return None,
    })
}

/// The node labels for zone and region that a migrated volume's affinity gets, if the translation changes it.
pub fn topology_keys(driver: &str) -> Option<[&'static str; 2]> {
    const REGION: &str = "topology.kubernetes.io/region";
    Some(match driver {
        AWS_EBS => ["topology.ebs.csi.aws.com/zone", REGION],
        GCE_PD => ["topology.gke.io/zone", REGION],
        CINDER => ["topology.cinder.csi.openstack.org/zone", REGION],
        VSPHERE => ["topology.csi.vmware.com/zone", "topology.csi.vmware.com/region"],
        _ => return None,
    })
}

/// An in-tree source, with what its translation needs from the object around it.
#[derive(Clone, Debug)]
pub enum InTree {
    AwsEbs {
        id: Text,
        partition: i32,
    },
    /// `zones` is the zone label: empty, one zone, or several joined by `__`.
    GcePd {
        name: Text,
        partition: i32,
        zones: Text,
    },
    AzureDisk {
        uri: Text,
        kind: Option<Text>,
        caching_mode: Option<Text>,
        fs_type: Option<Text>,
    },
    AzureFile {
        resource_group: Text,
        share: Text,
        volume_name: Text,
        secret: SecretRef,
    },
    Cinder {
        id: Text,
    },
    Vsphere {
        path: Text,
        policy: Text,
    },
    Portworx {
        id: Text,
        secret: Option<SecretRef>,
    },
}

impl InTree {
    /// Completes `profile`, which holds what all sources have: modes, file system, mount options and `readOnly`.
    pub fn translate(self, mut profile: Profile) -> Result<Spec, String> {
        let mut set = |key: &str, value: &str| profile.attributes.push((key.into(), value.into()));
        let (driver, handle) = match self {
            Self::AwsEbs { id, partition } => {
                set("partition", &partition.to_string());
                (AWS_EBS, aws_handle(&id)?.into())
            }
            Self::GcePd { name, partition, zones } => {
                set("partition", &if partition == 0 { String::new() } else { partition.to_string() });
                profile.access_modes = gce_modes(profile.access_modes);
                (GCE_PD, format!("projects/{UNSPECIFIED}/{}/disks/{name}", gce_location(&zones)?).into())
            }
            Self::AzureDisk { uri, kind, caching_mode, fs_type } => {
                if let Some(kind) = kind.filter(|kind| !kind.eq_ignore_ascii_case("Managed")) {
                    return Err(format!("only Azure disks of kind Managed can be migrated, and this is {kind:?}"));
                }
                set("kind", "Managed");
                caching_mode.inspect(|mode| set("cachingmode", mode));
                fs_type.inspect(|fs_type| set("fstype", fs_type));
                (AZURE_DISK, uri)
            }
            Self::AzureFile { resource_group, share, volume_name, secret } => {
                if secret.namespace.is_empty() {
                    return Err("neither azureFile.secretNamespace nor a claim gives its secret's namespace".into());
                }
                set("sharename", &share);
                let account = azure_account(&secret.name).unwrap_or(&secret.name);
                let handle = format!("{resource_group}#{account}#{share}#{volume_name}#{}", secret.namespace);
                profile.node_stage_secret = Some(Arc::new(secret));
                (AZURE_FILE, handle.into())
            }
            Self::Cinder { id } => (CINDER, id),
            Self::Vsphere { path, policy } => {
                if !policy.is_empty() {
                    set("storagepolicyname", &policy);
                }
                profile.read_only = false;
                (VSPHERE, path)
            }
            Self::Portworx { id, secret } => {
                profile.read_only = false;
                profile.publish_secret = secret.map(Arc::new);
                profile.node_stage_secret.clone_from(&profile.publish_secret);
                profile.node_publish_secret.clone_from(&profile.publish_secret);
                (PORTWORX, id)
            }
        };
        Ok(Spec { handle, profile: Arc::new(Profile { driver: driver.into(), origin: Origin::InTree, ..profile }) })
    }
}

fn aws_handle(id: &str) -> Result<&str, String> {
    let Some(url) = id.strip_prefix("aws://") else { return Ok(id) };
    url.split_once('/')
        .map(|(_zone, path)| path.trim_matches('/'))
        .filter(|volume| volume.starts_with("vol-") && !volume.contains('/'))
        .ok_or_else(|| format!("the volumeID {id:?} is not of the form aws://ZONE/vol-ID"))
}

fn gce_modes(modes: AccessModes) -> AccessModes {
    let read_only = modes.read_only_many && !modes.read_write_once && !modes.read_write_many;
    AccessModes { read_only_many: read_only, read_write_once: !read_only, ..AccessModes::default() }
}

fn gce_location(zones: &str) -> Result<String, String> {
    let Some((first, others)) = zones.split_once("__") else {
        return Ok(format!("zones/{}", if zones.is_empty() { UNSPECIFIED } else { zones }));
    };
    gce_region(first)
        .filter(|&region| others.split("__").all(|zone| gce_region(zone) == Some(region)))
        .map(|region| format!("regions/{region}"))
        .ok_or_else(|| format!("the zone label {zones:?} does not name zones of one region"))
}

fn gce_region(zone: &str) -> Option<&str> {
    zone.rsplit_once('-').map(|(region, _)| region).filter(|region| region.matches('-').count() == 1)
}

fn azure_account(secret_name: &str) -> Option<&str> {
    let (_, rest) = secret_name.split_once("azure-storage-account-")?;
    rest.rsplit_once("-secret").map(|(account, _)| account).filter(|account| !account.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn handle(source: InTree) -> Result<String, String> {
        source.translate(Profile::default()).map(|spec| spec.handle.to_string())
    }

    #[test]
    fn aws_urls_are_reduced_to_the_volume_id() {
        let aws = |id: &str| handle(InTree::AwsEbs { id: id.into(), partition: 0 });
        for id in ["vol-1", "aws://us-east-1a/vol-1", "aws:///vol-1", "aws://zone/vol-1/"] {
            assert_eq!(aws(id).as_deref(), Ok("vol-1"));
        }
        for id in ["aws://vol-1", "aws://zone/disk-1", "aws://zone/vol-1/more"] {
            assert!(aws(id).unwrap_err().contains(id));
        }
    }

    #[test]
    fn gce_zones_give_the_location() {
        let gce = |zones: &str| handle(InTree::GcePd { name: "d".into(), partition: 0, zones: zones.into() });
        assert_eq!(gce("").unwrap(), "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d");
        assert_eq!(gce("us-west1-a").unwrap(), "projects/UNSPECIFIED/zones/us-west1-a/disks/d");
        assert_eq!(gce("us-west1-a__us-west1-b").unwrap(), "projects/UNSPECIFIED/regions/us-west1/disks/d");
        assert!(gce("us-west1-a__us-east1-b").is_err());
        assert!(gce("a__b").is_err());
    }

    #[test]
    fn gce_disks_have_one_writer_or_only_readers() {
        for (given, translated) in [
            (&["ReadOnlyMany"][..], "ReadOnlyMany"),
            (&["ReadOnlyMany", "ReadWriteOnce"], "ReadWriteOnce"),
            (&["ReadWriteMany"], "ReadWriteOnce"),
            (&["ReadWriteOncePod"], "ReadWriteOnce"),
        ] {
            assert_eq!(gce_modes(given.iter().collect()), AccessModes::from_iter([translated]));
        }
    }

    #[test]
    fn azure_file_handles_name_the_account() {
        let azure = |name: &str, namespace: &str| {
            let secret = SecretRef { namespace: namespace.into(), name: name.into() };
            handle(InTree::AzureFile {
                resource_group: "g".into(),
                share: "s".into(),
                volume_name: "pv".into(),
                secret,
            })
        };
        assert_eq!(azure("azure-storage-account-acme-secret", "ns").unwrap(), "g#acme#s#pv#ns");
        assert_eq!(azure("login", "ns").unwrap(), "g#login#s#pv#ns");
        assert!(azure("login", "").unwrap_err().contains("namespace"));
    }

    #[test]
    fn only_managed_azure_disks_migrate() {
        let azure = |kind: &str| {
            handle(InTree::AzureDisk { uri: "uri".into(), kind: Some(kind.into()), caching_mode: None, fs_type: None })
        };
        assert_eq!(azure("managed").unwrap(), "uri");
        assert!(azure("Shared").unwrap_err().contains("Shared"));
    }
}

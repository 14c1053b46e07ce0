//! The calls of the driver's node service, which the kubectl plugin makes in place of a kubelet.

use std::collections::BTreeMap;

use super::{
    Client,
    proto::{self, node_service_capability::rpc::Type as Rpc, volume_capability::AccessType},
};
use crate::model::{CallError, Capability, Origin, PublishContext, Secrets, Spec};

/// The node capabilities that change how a volume is mounted.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeAbilities {
    pub stage: bool,
    pub single_node_multi_writer: bool,
    pub mount_group: bool,
}

/// What staging and publishing both say about a volume.
#[derive(Clone, Debug)]
pub struct NodeVolume {
    pub spec: Spec,
    pub capability: Capability,
    pub publish_context: PublishContext,
    /// The group that the driver is to give the files.
    pub mount_group: Option<u32>,
    pub secrets: Secrets,
}

impl NodeVolume {
    fn capability(&self) -> proto::VolumeCapability {
        let mut capability = proto::VolumeCapability::from(&self.capability);
        if let (Some(AccessType::Mount(mount)), Some(group)) = (&mut capability.access_type, self.mount_group) {
            mount.volume_mount_group = group.to_string();
        }
        capability
    }

    fn context(&self) -> BTreeMap<String, String> {
        self.spec.profile.attributes.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }
}

impl Client {
    pub async fn node_id(&self) -> Result<String, CallError> {
        let (mut node, request) = (self.node(), proto::NodeGetInfoRequest {});
        Ok(self.call("/csi.v1.Node/NodeGetInfo", Origin::Csi, request, |call| node.node_get_info(call)).await?.node_id)
    }

    pub async fn node_abilities(&self) -> Result<NodeAbilities, CallError> {
        let (mut node, request) = (self.node(), proto::NodeGetCapabilitiesRequest {});
        let method = "/csi.v1.Node/NodeGetCapabilities";
        let reply = self.call(method, Origin::Csi, request, |call| node.node_get_capabilities(call)).await?;
        let has = |wanted| reply.capabilities.iter().filter_map(|it| it.rpc).any(|rpc| rpc.r#type() == wanted);
        Ok(NodeAbilities {
            stage: has(Rpc::StageUnstageVolume),
            single_node_multi_writer: has(Rpc::SingleNodeMultiWriter),
            mount_group: has(Rpc::VolumeMountGroup),
        })
    }

    pub async fn node_stage(&self, volume: &NodeVolume, staging: &str) -> Result<(), CallError> {
        let request = proto::NodeStageVolumeRequest {
            volume_id: volume.spec.handle.to_string(),
            publish_context: volume.publish_context.0.clone(),
            staging_target_path: staging.into(),
            volume_capability: Some(volume.capability()),
            secrets: volume.secrets.0.clone(),
            volume_context: volume.context(),
        };
        let mut node = self.node();
        self.call("/csi.v1.Node/NodeStageVolume", Origin::Csi, request, |call| node.node_stage_volume(call))
            .await
            .map(drop)
    }

    pub async fn node_unstage(&self, handle: &str, staging: &str) -> Result<(), CallError> {
        let request = proto::NodeUnstageVolumeRequest { volume_id: handle.into(), staging_target_path: staging.into() };
        let (mut node, method) = (self.node(), "/csi.v1.Node/NodeUnstageVolume");
        self.call(method, Origin::Csi, request, |call| node.node_unstage_volume(call)).await.map(drop)
    }

    pub async fn node_publish(
        &self,
        volume: &NodeVolume,
        staging: Option<&str>,
        target: &str,
        read_only: bool,
    ) -> Result<(), CallError> {
        let request = proto::NodePublishVolumeRequest {
            volume_id: volume.spec.handle.to_string(),
            publish_context: volume.publish_context.0.clone(),
            staging_target_path: staging.unwrap_or_default().into(),
            target_path: target.into(),
            volume_capability: Some(volume.capability()),
            readonly: read_only,
            secrets: volume.secrets.0.clone(),
            volume_context: volume.context(),
        };
        let (mut node, method) = (self.node(), "/csi.v1.Node/NodePublishVolume");
        self.call(method, Origin::Csi, request, |call| node.node_publish_volume(call)).await.map(drop)
    }

    pub async fn node_unpublish(&self, handle: &str, target: &str) -> Result<(), CallError> {
        let request = proto::NodeUnpublishVolumeRequest { volume_id: handle.into(), target_path: target.into() };
        let (mut node, method) = (self.node(), "/csi.v1.Node/NodeUnpublishVolume");
        self.call(method, Origin::Csi, request, |call| node.node_unpublish_volume(call)).await.map(drop)
    }
}

//! The calls of the driver's controller service.

use super::{
    client::Client,
    port::{Condition, Connection},
    proto::{self, volume_capability as capability},
};
use crate::model::{
    AccessMode, AccessType, CallError, Capability, Origin, Publish, PublishContext, Sensitive, Unpublish,
};

/// The largest page of `ListVolumes`. Other replies keep gRPC's usual limit of 4 MiB.
const MAX_PAGE_BYTES: usize = 128 << 20;

impl Connection for Client {
    async fn publish(&self, call: &Publish) -> Result<PublishContext, CallError> {
        let attributes = call.spec.profile.attributes.iter();
        let request = proto::ControllerPublishVolumeRequest {
            volume_id: call.spec.handle.to_string(),
            node_id: call.node_id.to_string(),
            volume_capability: Some((&call.capability).into()),
            readonly: call.read_only,
            secrets: call.secrets.0.clone(),
            volume_context: attributes.map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        };
        let mut controller = self.controller();
        let method = "/csi.v1.Controller/ControllerPublishVolume";
        let reply = self
            .call(method, call.spec.profile.origin, request, |call| controller.controller_publish_volume(call))
            .await?;
        Ok(Sensitive(reply.publish_context))
    }

    async fn unpublish(&self, call: &Unpublish) -> Result<(), CallError> {
        let request = proto::ControllerUnpublishVolumeRequest {
            volume_id: call.handle.to_string(),
            node_id: call.node_id.to_string(),
            secrets: call.secrets.0.clone(),
        };
        let mut controller = self.controller();
        let method = "/csi.v1.Controller/ControllerUnpublishVolume";
        self.call(method, call.origin, request, |call| controller.controller_unpublish_volume(call)).await?;
        Ok(())
    }

    async fn list_page(
        &self,
        max_entries: i32,
        starting_token: String,
        mut see: impl FnMut(&str, &[String]),
    ) -> Result<String, CallError> {
        let request = proto::ListVolumesRequest { max_entries, starting_token };
        let mut controller = self.controller().max_decoding_message_size(MAX_PAGE_BYTES);
        let page = self
            .call("/csi.v1.Controller/ListVolumes", Origin::Csi, request, |call| controller.list_volumes(call))
            .await?;
        for entry in page.entries {
            let Some(volume) = entry.volume else { continue };
            see(&volume.volume_id, &entry.status.unwrap_or_default().published_node_ids);
        }
        Ok(page.next_token)
    }

    fn send_only_while(&self, condition: Option<Condition>) {
        self.fence.set(condition);
    }

    fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    async fn lost(&self) {
        self.lost.cancelled().await;
    }
}

impl From<&Capability> for proto::VolumeCapability {
    fn from(Capability { access, mode }: &Capability) -> Self {
        use capability::access_mode::Mode;

        let access_type = match access {
            AccessType::Block => capability::AccessType::Block(capability::BlockVolume {}),
            AccessType::Mount { fs_type, options } => capability::AccessType::Mount(capability::MountVolume {
                fs_type: fs_type.to_string(),
                mount_flags: options.0.iter().map(ToString::to_string).collect(),
                volume_mount_group: String::new(),
            }),
        };
        let mode = match mode {
            AccessMode::SingleNodeWriter => Mode::SingleNodeWriter,
            AccessMode::SingleNodeSingleWriter => Mode::SingleNodeSingleWriter,
            AccessMode::SingleNodeMultiWriter => Mode::SingleNodeMultiWriter,
            AccessMode::MultiNodeReaderOnly => Mode::MultiNodeReaderOnly,
            AccessMode::MultiNodeMultiWriter => Mode::MultiNodeMultiWriter,
        };
        Self { access_type: Some(access_type), access_mode: Some(capability::AccessMode { mode: mode.into() }) }
    }
}

//! Asks a driver whether it is ready, who it is and what it can do.

use anyhow::{Context, ensure};

use super::{
    Client,
    proto::{self, controller_service_capability::rpc::Type as Rpc, plugin_capability::service::Type as Service},
};
use crate::model::{Abilities, CallError, Driver, Origin};

impl Client {
    pub async fn is_ready(&self) -> Result<bool, CallError> {
        let mut identity = self.identity();
        let reply = self
            .call("/csi.v1.Identity/Probe", Origin::Csi, proto::ProbeRequest {}, |call| identity.probe(call))
            .await?;
        Ok(reply.ready.is_none_or(|ready| ready.value))
    }

    pub async fn name(&self) -> anyhow::Result<String> {
        let mut identity = self.identity();
        let request = proto::GetPluginInfoRequest {};
        let reply =
            self.call("/csi.v1.Identity/GetPluginInfo", Origin::Csi, request, |call| identity.get_plugin_info(call));
        let name = reply.await.context("GetPluginInfo failed")?.name;
        ensure!(!name.is_empty(), "GetPluginInfo gave an empty name");
        Ok(name)
    }

    pub async fn describe(&self, name: &str) -> anyhow::Result<Driver> {
        let has_controller = self.has_controller().await.context("GetPluginCapabilities failed")?;
        let can = match has_controller {
            true => self.abilities().await.context("ControllerGetCapabilities failed")?,
            false => Abilities::default(),
        };
        Ok(Driver::new(name, can))
    }

    async fn has_controller(&self) -> Result<bool, CallError> {
        let mut identity = self.identity();
        let (method, request) = ("/csi.v1.Identity/GetPluginCapabilities", proto::GetPluginCapabilitiesRequest {});
        let reply = self.call(method, Origin::Csi, request, |call| identity.get_plugin_capabilities(call)).await?;
        Ok(reply.capabilities.iter().filter_map(|it| it.service).any(|it| it.r#type() == Service::ControllerService))
    }

    async fn abilities(&self) -> Result<Abilities, CallError> {
        let mut controller = self.controller();
        let method = "/csi.v1.Controller/ControllerGetCapabilities";
        let request = proto::ControllerGetCapabilitiesRequest {};
        let reply =
            self.call(method, Origin::Csi, request, |call| controller.controller_get_capabilities(call)).await?;
        let has = |wanted| reply.capabilities.iter().filter_map(|it| it.rpc).any(|rpc| rpc.r#type() == wanted);
        Ok(Abilities {
            publish: has(Rpc::PublishUnpublishVolume),
            publish_read_only: has(Rpc::PublishReadonly),
            single_node_multi_writer: has(Rpc::SingleNodeMultiWriter),
            list_published_nodes: has(Rpc::ListVolumes) && has(Rpc::ListVolumesPublishedNodes),
        })
    }
}

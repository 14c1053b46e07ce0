//! The example driver's Identity service.

use tonic::{Request, Response, Status};

use super::backend::Backend;
use crate::csi::{self, identity_server::Identity, plugin_capability};
use crate::lock;

#[tonic::async_trait]
impl Identity for Backend {
    async fn get_plugin_info(
        &self,
        _: Request<csi::GetPluginInfoRequest>,
    ) -> Result<Response<csi::GetPluginInfoResponse>, Status> {
        Ok(Response::new(csi::GetPluginInfoResponse { name: self.name.clone(), vendor_version: "example".into() }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<csi::GetPluginCapabilitiesRequest>,
    ) -> Result<Response<csi::GetPluginCapabilitiesResponse>, Status> {
        let service = plugin_capability::Service { r#type: plugin_capability::service::Type::ControllerService.into() };
        let controller = csi::PluginCapability { service: Some(service) };
        let capabilities = if lock(&self.traits).capabilities.is_some() { vec![controller] } else { Vec::new() };
        Ok(Response::new(csi::GetPluginCapabilitiesResponse { capabilities }))
    }

    async fn probe(&self, _: Request<csi::ProbeRequest>) -> Result<Response<csi::ProbeResponse>, Status> {
        *lock(&self.probes) += 1;
        let ready = lock(&self.traits).ready.map(|value| csi::probe_response::BoolValue { value });
        Ok(Response::new(csi::ProbeResponse { ready }))
    }
}

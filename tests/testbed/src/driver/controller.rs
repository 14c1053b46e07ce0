//! The example driver's Controller service.

use std::fs;

use tonic::{Request, Response, Status};

use super::{Answer, backend::Backend};
use crate::csi::list_volumes_response::{Entry, VolumeStatus};
use crate::csi::{self, controller_server::Controller, controller_service_capability::Rpc};
use crate::lock;

#[tonic::async_trait]
impl Controller for Backend {
    async fn controller_get_capabilities(
        &self,
        _: Request<csi::ControllerGetCapabilitiesRequest>,
    ) -> Result<Response<csi::ControllerGetCapabilitiesResponse>, Status> {
        let kinds = lock(&self.traits).capabilities.clone();
        let kinds = kinds.ok_or_else(|| Status::unimplemented("there is no controller service"))?;
        let capability = |r#type| csi::ControllerServiceCapability { rpc: Some(Rpc { r#type }) };
        let capabilities = kinds.into_iter().map(capability).collect();
        Ok(Response::new(csi::ControllerGetCapabilitiesResponse { capabilities }))
    }

    async fn controller_publish_volume(
        &self,
        request: Request<csi::ControllerPublishVolumeRequest>,
    ) -> Result<Response<csi::ControllerPublishVolumeResponse>, Status> {
        let _in_flight = self.enter();
        self.publish.serve(request, |request, answer| self.attach(request, answer)).await.map(Response::new)
    }

    async fn controller_unpublish_volume(
        &self,
        request: Request<csi::ControllerUnpublishVolumeRequest>,
    ) -> Result<Response<csi::ControllerUnpublishVolumeResponse>, Status> {
        let _in_flight = self.enter();
        self.unpublish.serve(request, |request, _| Ok(self.detach(request))).await.map(Response::new)
    }

    async fn list_volumes(
        &self,
        request: Request<csi::ListVolumesRequest>,
    ) -> Result<Response<csi::ListVolumesResponse>, Status> {
        self.list.serve(request, |request, _| self.page(request)).await.map(Response::new)
    }
}

impl Backend {
    /// A volume comes into being when it is first published.
    fn attach(
        &self,
        request: &csi::ControllerPublishVolumeRequest,
        answer: &Answer,
    ) -> Result<csi::ControllerPublishVolumeResponse, Status> {
        let (volume, node) = (&request.volume_id, &request.node_id);
        if volume.is_empty() || node.is_empty() || request.volume_capability.is_none() {
            return Err(Status::invalid_argument("volume_id, node_id and volume_capability are required"));
        }
        fs::create_dir_all(self.directory(volume))?;
        lock(&self.volumes).entry(volume.clone()).or_default().insert(node.clone());
        let device = || [("device".to_owned(), format!("/dev/{volume}"))].into();
        let publish_context = answer.publish_context.clone().unwrap_or_else(device);
        Ok(csi::ControllerPublishVolumeResponse { publish_context })
    }

    fn detach(&self, request: &csi::ControllerUnpublishVolumeRequest) -> csi::ControllerUnpublishVolumeResponse {
        if let Some(nodes) = lock(&self.volumes).get_mut(&request.volume_id) {
            // The specification makes an empty ID mean every node.
            nodes.retain(|node| !request.node_id.is_empty() && *node != request.node_id);
        }
        csi::ControllerUnpublishVolumeResponse {}
    }

    /// A token is the ID of its page's first volume.
    fn page(&self, request: &csi::ListVolumesRequest) -> Result<csi::ListVolumesResponse, Status> {
        let size = match usize::try_from(request.max_entries) {
            Ok(0) => usize::MAX,
            Ok(size) => size,
            Err(_) => return Err(Status::invalid_argument("max_entries is negative")),
        };
        let volumes = lock(&self.volumes);
        let mut rest = volumes.range(request.starting_token.clone()..);
        let entries = rest.by_ref().take(size).map(|(volume, nodes)| Entry {
            volume: Some(csi::Volume { volume_id: volume.clone() }),
            status: Some(VolumeStatus { published_node_ids: nodes.iter().cloned().collect() }),
        });
        let entries = entries.collect();
        let wrap_around = volumes.first_key_value().filter(|_| lock(&self.traits).endless_listing);
        let next_token = rest.next().or(wrap_around).map(|(volume, _)| volume.clone()).unwrap_or_default();
        Ok(csi::ListVolumesResponse { entries, next_token })
    }
}

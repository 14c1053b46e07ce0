//! The example driver's Node service. It bind-mounts a volume's directory, or for a block volume a file in it.

use std::fs::{self, File};
use std::path::Path;
use std::sync::{Arc, Mutex};

use tonic::{Request, Response, Status};

use super::backend::{Backend, Method};
use super::{Answer, Call, Driver};
pub use crate::csi::node_service_capability::rpc::Type as NodeCapability;
use crate::csi::volume_capability::AccessType;
use crate::csi::{self, node_server::Node, node_service_capability::Rpc};
use crate::{MountNamespace, lock};

#[derive(Default)]
pub struct NodeState {
    machine: Mutex<Option<Machine>>,
    stage: Method<csi::NodeStageVolumeRequest>,
    unstage: Method<csi::NodeUnstageVolumeRequest>,
    publish: Method<csi::NodePublishVolumeRequest>,
    unpublish: Method<csi::NodeUnpublishVolumeRequest>,
}

#[derive(Clone)]
struct Machine {
    id: String,
    mounts: Arc<MountNamespace>,
    capabilities: Vec<NodeCapability>,
}

/// Its Node service.
impl Driver {
    /// Makes it the node plugin of the node with this ID. Until then, every call of the service fails.
    pub fn serve_node(&self, id: &str, mounts: &Arc<MountNamespace>, capabilities: &[NodeCapability]) {
        let machine = Machine { id: id.into(), mounts: mounts.clone(), capabilities: capabilities.into() };
        *lock(&self.backend.node.machine) = Some(machine);
    }

    pub fn on_stage(&self, hook: impl Fn(&csi::NodeStageVolumeRequest) -> Answer + Send + Sync + 'static) {
        *lock(&self.backend.node.stage.hook) = Arc::new(hook);
    }

    pub fn on_unstage(&self, hook: impl Fn(&csi::NodeUnstageVolumeRequest) -> Answer + Send + Sync + 'static) {
        *lock(&self.backend.node.unstage.hook) = Arc::new(hook);
    }

    pub fn on_node_publish(&self, hook: impl Fn(&csi::NodePublishVolumeRequest) -> Answer + Send + Sync + 'static) {
        *lock(&self.backend.node.publish.hook) = Arc::new(hook);
    }

    pub fn on_node_unpublish(&self, hook: impl Fn(&csi::NodeUnpublishVolumeRequest) -> Answer + Send + Sync + 'static) {
        *lock(&self.backend.node.unpublish.hook) = Arc::new(hook);
    }

    pub fn stages(&self) -> Vec<Call<csi::NodeStageVolumeRequest>> {
        lock(&self.backend.node.stage.calls).clone()
    }

    pub fn unstages(&self) -> Vec<Call<csi::NodeUnstageVolumeRequest>> {
        lock(&self.backend.node.unstage.calls).clone()
    }

    pub fn node_publishes(&self) -> Vec<Call<csi::NodePublishVolumeRequest>> {
        lock(&self.backend.node.publish.calls).clone()
    }
}

#[tonic::async_trait]
impl Node for Backend {
    async fn node_get_info(
        &self,
        _: Request<csi::NodeGetInfoRequest>,
    ) -> Result<Response<csi::NodeGetInfoResponse>, Status> {
        Ok(Response::new(csi::NodeGetInfoResponse { node_id: self.machine()?.id }))
    }

    async fn node_get_capabilities(
        &self,
        _: Request<csi::NodeGetCapabilitiesRequest>,
    ) -> Result<Response<csi::NodeGetCapabilitiesResponse>, Status> {
        let capability = |kind: NodeCapability| csi::NodeServiceCapability { rpc: Some(Rpc { r#type: kind.into() }) };
        let capabilities = self.machine()?.capabilities.into_iter().map(capability).collect();
        Ok(Response::new(csi::NodeGetCapabilitiesResponse { capabilities }))
    }

    async fn node_stage_volume(
        &self,
        request: Request<csi::NodeStageVolumeRequest>,
    ) -> Result<Response<csi::NodeStageVolumeResponse>, Status> {
        let stage = |request: &csi::NodeStageVolumeRequest, _: &Answer| {
            let read_only = matches!(access(&request.volume_capability)?,
                AccessType::Mount(mount) if mount.mount_flags.iter().any(|flag| flag == "ro"));
            let disk = self.directory(&request.volume_id);
            self.machine()?.bind(&disk, &request.staging_target_path, read_only).map(|()| Default::default())
        };
        self.node.stage.serve(request, stage).await.map(Response::new)
    }

    async fn node_unstage_volume(
        &self,
        request: Request<csi::NodeUnstageVolumeRequest>,
    ) -> Result<Response<csi::NodeUnstageVolumeResponse>, Status> {
        let unstage = |request: &csi::NodeUnstageVolumeRequest, _: &Answer| {
            self.machine()?.unbind(&request.staging_target_path).map(|()| Default::default())
        };
        self.node.unstage.serve(request, unstage).await.map(Response::new)
    }

    async fn node_publish_volume(
        &self,
        request: Request<csi::NodePublishVolumeRequest>,
    ) -> Result<Response<csi::NodePublishVolumeResponse>, Status> {
        let publish = |request: &_, _: &Answer| self.mount(request).map(|()| Default::default());
        self.node.publish.serve(request, publish).await.map(Response::new)
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<csi::NodeUnpublishVolumeRequest>,
    ) -> Result<Response<csi::NodeUnpublishVolumeResponse>, Status> {
        let unpublish = |csi::NodeUnpublishVolumeRequest { target_path, .. }: &_, _: &Answer| {
            self.machine()?.unbind(target_path)?;
            // As real drivers do, it removes the target with all that is in it.
            let _ = fs::remove_dir_all(target_path).or_else(|_| fs::remove_file(target_path));
            Ok(Default::default())
        };
        self.node.unpublish.serve(request, unpublish).await.map(Response::new)
    }
}

impl Backend {
    fn machine(&self) -> Result<Machine, Status> {
        lock(&self.node.machine).clone().ok_or_else(|| Status::unimplemented("there is no node service"))
    }

    fn mount(&self, request: &csi::NodePublishVolumeRequest) -> Result<(), Status> {
        let (machine, staging, target) = (self.machine()?, &request.staging_target_path, &request.target_path);
        let stages = machine.capabilities.contains(&NodeCapability::StageUnstageVolume);
        if stages && !machine.mounts.is_mounted(staging) {
            return Err(Status::failed_precondition("the volume is not staged"));
        }
        let mut source = if stages { staging.into() } else { self.directory(&request.volume_id) };
        if let AccessType::Block(_) = access(&request.volume_capability)? {
            for file in [&self.directory(&request.volume_id).join("device"), Path::new(target)] {
                File::options().create(true).append(true).open(file)?;
            }
            source.push("device");
        } else if !Path::new(target).exists() {
            fs::create_dir(target)?;
        }
        machine.bind(&source, target, request.readonly)
    }
}

impl Machine {
    fn bind(&self, source: &Path, target: &str, read_only: bool) -> Result<(), Status> {
        if self.mounts.is_mounted(target) {
            return Ok(());
        }
        let options = if read_only { "bind,ro" } else { "bind" };
        self.run("mount", &["--no-mtab", "-o", options, &source.to_string_lossy(), target])
    }

    fn unbind(&self, target: &str) -> Result<(), Status> {
        if self.mounts.is_mounted(target) { self.run("umount", &["--no-mtab", target]) } else { Ok(()) }
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<(), Status> {
        self.mounts.run(program, arguments).map_err(|error| Status::internal(error.to_string()))
    }
}

fn access(capability: &Option<csi::VolumeCapability>) -> Result<&AccessType, Status> {
    let access = capability.as_ref().and_then(|capability| capability.access_type.as_ref());
    access.ok_or_else(|| Status::invalid_argument("volume_capability is required"))
}

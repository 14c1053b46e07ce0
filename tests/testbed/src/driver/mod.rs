//! An example CSI driver: real gRPC on a Unix socket, with volumes kept as directories.

mod answer;
mod backend;
mod controller;
mod identity;
mod node;
mod registration;
mod standalone;
mod storage;

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{codec::CompressionEncoding::Gzip, metadata::MetadataValue, service::InterceptorLayer};

use self::backend::Backend;
pub use self::{answer::Answer, backend::Call, node::NodeCapability, standalone::Standalone};
use crate::background::Background;
use crate::csi::controller_server::ControllerServer;
pub use crate::csi::controller_service_capability::rpc::Type as Capability;
use crate::csi::identity_server::IdentityServer;
use crate::csi::node_server::NodeServer;
use crate::csi::{ControllerPublishVolumeRequest, ControllerUnpublishVolumeRequest, ListVolumesRequest};
use crate::{Sandbox, lock};

/// By default it is ready, can publish and unpublish, and answers at once. Its volumes and records outlast a restart.
pub struct Driver {
    backend: Arc<Backend>,
    socket: PathBuf,
    server: Mutex<Option<Background>>,
}

/// The habits of its gRPC server.
#[derive(Clone, Copy, Default)]
pub struct Serving {
    /// When it retires a connection with GOAWAY.
    pub max_connection_age: Option<Duration>,
    /// Whether it compresses its replies, whatever the client says that it accepts.
    pub compresses: bool,
}

impl Serving {
    fn choose_encoding(self, mut request: tonic::Request<()>) -> tonic::Request<()> {
        let encoding = if self.compresses { "gzip" } else { "identity" };
        request.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static(encoding));
        request
    }
}

/// Running it.
impl Driver {
    pub fn new(name: &str, sandbox: &Sandbox) -> Result<Self> {
        let backend = Backend { name: name.to_owned(), root: sandbox.path("volumes"), ..Backend::default() };
        Self::serving(Arc::new(backend), sandbox)
    }

    /// Another instance on a socket of its own, with the same volumes, hooks and records.
    pub fn replica(&self, sandbox: &Sandbox) -> Result<Self> {
        Self::serving(self.backend.clone(), sandbox)
    }

    fn serving(backend: Arc<Backend>, sandbox: &Sandbox) -> Result<Self> {
        let driver = Self { backend, socket: sandbox.path("csi.sock"), server: Mutex::default() };
        driver.start()?;
        Ok(driver)
    }

    /// Starts serving, after stopping if need be.
    pub fn start(&self) -> Result<()> {
        self.start_with(Serving::default())
    }

    pub fn start_with(&self, serving: Serving) -> Result<()> {
        self.stop();
        let listener =
            UnixListener::bind(&self.socket).with_context(|| format!("binding {}", self.socket.display()))?;
        listener.set_nonblocking(true)?;
        let backend = self.backend.clone();
        *lock(&self.server) = Some(Background::spawn(async move {
            let connections = UnixListenerStream::new(listener.try_into()?);
            let mut server = tonic::transport::Server::builder().max_concurrent_streams(None);
            if let Some(age) = serving.max_connection_age {
                server = server.max_connection_age(age);
            }
            let services = server
                .layer(InterceptorLayer::new(move |request| Ok(serving.choose_encoding(request))))
                .add_service(IdentityServer::from_arc(backend.clone()).send_compressed(Gzip))
                .add_service(NodeServer::from_arc(backend.clone()).send_compressed(Gzip))
                .add_service(ControllerServer::from_arc(backend).send_compressed(Gzip));
            Ok(services.serve_with_incoming(connections).await?)
        })?);
        Ok(())
    }

    /// Drops every connection and call, and removes the socket.
    pub fn stop(&self) {
        if lock(&self.server).take().is_some() {
            let _ = fs::remove_file(&self.socket);
        }
    }

    pub fn name(&self) -> &str {
        &self.backend.name
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }
}

/// Scripting it. A hook runs on the driver's thread and must not block.
impl Driver {
    /// What `Probe` says; `None` leaves the field out.
    pub fn set_ready(&self, ready: Option<bool>) {
        lock(&self.backend.traits).ready = ready;
    }

    /// The controller's capabilities, each a [`Capability`] or a bare number.
    pub fn set_capabilities(&self, capabilities: &[impl Into<i32> + Copy]) {
        lock(&self.backend.traits).capabilities = Some(capabilities.iter().map(|&kind| kind.into()).collect());
    }

    pub fn remove_controller_service(&self) {
        lock(&self.backend.traits).capabilities = None;
    }

    /// Makes the last page of `ListVolumes` lead back to the first.
    pub fn set_endless_listing(&self, endless: bool) {
        lock(&self.backend.traits).endless_listing = endless;
    }

    pub fn on_publish(&self, hook: impl Fn(&ControllerPublishVolumeRequest) -> Answer + Send + Sync + 'static) {
        *lock(&self.backend.publish.hook) = Arc::new(hook);
    }

    pub fn on_unpublish(&self, hook: impl Fn(&ControllerUnpublishVolumeRequest) -> Answer + Send + Sync + 'static) {
        *lock(&self.backend.unpublish.hook) = Arc::new(hook);
    }

    pub fn on_list(&self, hook: impl Fn(&ListVolumesRequest) -> Answer + Send + Sync + 'static) {
        *lock(&self.backend.list.hook) = Arc::new(hook);
    }

    /// Changes, behind the attacher's back, which nodes a volume is published to.
    pub fn set_nodes(&self, volume: &str, nodes: &[&str]) {
        lock(&self.backend.volumes).insert(volume.to_owned(), nodes.iter().map(|&node| node.to_owned()).collect());
    }
}

/// Asking what happened.
impl Driver {
    /// The IDs of the nodes that a volume is published to, in order.
    pub fn nodes_of(&self, volume: &str) -> Vec<String> {
        lock(&self.backend.volumes).get(volume).into_iter().flatten().cloned().collect()
    }

    /// Every pair of a volume and a node that it is published to, in order.
    pub fn published(&self) -> Vec<(String, String)> {
        let volumes = lock(&self.backend.volumes);
        volumes.iter().flat_map(|(volume, nodes)| nodes.iter().map(|node| (volume.clone(), node.clone()))).collect()
    }

    /// Where a volume's data is, once it has been published.
    pub fn directory(&self, volume: &str) -> PathBuf {
        self.backend.directory(volume)
    }

    pub fn publishes(&self) -> Vec<Call<ControllerPublishVolumeRequest>> {
        lock(&self.backend.publish.calls).clone()
    }

    pub fn unpublishes(&self) -> Vec<Call<ControllerUnpublishVolumeRequest>> {
        lock(&self.backend.unpublish.calls).clone()
    }

    pub fn listings(&self) -> Vec<Call<ListVolumesRequest>> {
        lock(&self.backend.list.calls).clone()
    }

    pub fn probes(&self) -> usize {
        *lock(&self.backend.probes)
    }

    /// The publish and unpublish calls in flight now.
    pub fn in_flight(&self) -> usize {
        lock(&self.backend.load).now
    }

    /// The most that [`Driver::in_flight`] has been.
    pub fn peak_in_flight(&self) -> usize {
        lock(&self.backend.load).peak
    }
}

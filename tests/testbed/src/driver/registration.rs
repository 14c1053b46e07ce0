//! Makes the example driver known to a kubelet, as the node-driver-registrar does for a real one.

use std::path::Path;

use anyhow::Result;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status};

use self::proto::registration_server::{Registration, RegistrationServer};
use self::proto::{InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse};
use super::Driver;

#[allow(clippy::all, reason = "generated code")]
mod proto {
    tonic::include_proto!("pluginregistration");
}

/// Serves on `socket`, which must be in the kubelet's `plugins_registry`, until that fails.
pub async fn serve(driver: &Driver, socket: &Path) -> Result<()> {
    let info = PluginInfo {
        r#type: "CSIPlugin".into(),
        name: driver.name().into(),
        endpoint: driver.socket().to_string_lossy().into(),
        supported_versions: vec!["1.0.0".into()],
    };
    let connections = UnixListenerStream::new(UnixListener::bind(socket)?);
    Ok(tonic::transport::Server::builder().serve_with_incoming(RegistrationServer::new(info), connections).await?)
}

#[tonic::async_trait]
impl Registration for PluginInfo {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        Ok(Response::new(self.clone()))
    }

    async fn notify_registration_status(
        &self,
        status: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        eprintln!("the kubelet says: {:?}", status.get_ref());
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

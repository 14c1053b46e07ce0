//! The example driver as a process of its own, for a pod.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, future};

use anyhow::Result;
use tonic::Status;

use super::{Answer, Backend, Driver, NodeCapability, registration, storage::Storage};
use crate::MountNamespace;

/// An example CSI driver whose volumes are folders.
#[derive(clap::Parser)]
pub struct Standalone {
    /// The driver's name.
    #[arg(long)]
    name: String,
    /// The socket to serve CSI on. A node plugin's must have the same path for the kubelet.
    #[arg(long)]
    socket: PathBuf,
    /// The folder that all instances share.
    #[arg(long)]
    storage: PathBuf,
    /// Be the node plugin of the node with this ID.
    #[arg(long, requires = "registration_socket")]
    node_id: Option<String>,
    /// The socket to register through, in the kubelet's plugins_registry.
    #[arg(long, requires = "node_id")]
    registration_socket: Option<PathBuf>,
}

impl Standalone {
    /// Returns only on failure.
    pub async fn serve(self) -> Result<()> {
        // A container that was killed leaves its sockets.
        for socket in self.registration_socket.iter().chain([&self.socket]).filter(|socket| socket.exists()) {
            fs::remove_file(socket)?;
        }
        let storage = Storage(self.storage);
        let backend = Backend { name: self.name, root: storage.volumes(), ..Backend::default() };
        let driver = Driver { backend: Arc::new(backend), socket: self.socket, server: Default::default() };
        serve_controller(&driver, &storage);
        driver.start()?;

        let Some((node, socket)) = self.node_id.zip(self.registration_socket) else { return future::pending().await };
        serve_node(&driver, &storage, &node);
        registration::serve(&driver, &socket).await
    }
}

fn serve_controller(driver: &Driver, storage: &Storage) {
    let (publisher, unpublisher) = (storage.clone(), storage.clone());
    driver.on_publish(move |it| {
        answer("publish", &it.volume_id, &it.node_id, publisher.publish(&it.volume_id, &it.node_id))
    });
    driver.on_unpublish(move |it| {
        answer("unpublish", &it.volume_id, &it.node_id, unpublisher.unpublish(&it.volume_id, &it.node_id))
    });
}

fn serve_node(driver: &Driver, storage: &Storage, node: &str) {
    let (stager, id) = (storage.clone(), node.to_owned());
    driver.on_stage(move |it| answer("stage", &it.volume_id, &id, stager.admit_stage(&it.volume_id, &id)));
    let (unstager, id) = (storage.clone(), node.to_owned());
    driver.on_unstage(move |it| answer("unstage", &it.volume_id, &id, unstager.admit_unstage(&it.volume_id)));
    driver.serve_node(node, &Arc::new(MountNamespace::current()), &[NodeCapability::StageUnstageVolume]);
}

fn answer(call: &str, volume: &str, node: &str, result: Result<(), Status>) -> Answer {
    eprintln!("{call} {volume} {node}: {}", result.as_ref().map_or_else(Status::message, |()| "ok"));
    result.map_or_else(|status| Answer::fail(status.code(), status.message()), |()| Answer::ok())
}

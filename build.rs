//! Generates Rust from `proto/`. `protox` does the parsing, so the build needs no `protoc`.

use std::error::Error;

/// Messages that can hold credentials get no `Debug`, so that no log line can print them.
const SENSITIVE: [&str; 6] = [
    ".csi.v1.ControllerPublishVolumeRequest",
    ".csi.v1.ControllerPublishVolumeResponse",
    ".csi.v1.ControllerUnpublishVolumeRequest",
    ".csi.v1.NodePublishVolumeRequest",
    ".csi.v1.NodeStageVolumeRequest",
    ".csi.v1.VolumeCapability",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["csi.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .btree_map(".")
        .bytes(".")
        .skip_debug(SENSITIVE)
        .compile_fds(files)?;
    Ok(())
}

//! The sidecar that attaches and detaches volumes for a CSI driver.

fn main() -> std::process::ExitCode {
    csi_attacher::run_sidecar()
}

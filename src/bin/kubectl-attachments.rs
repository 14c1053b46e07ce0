//! The kubectl plugin that explains a stuck volume, and drives one by hand.

fn main() -> std::process::ExitCode {
    csi_attacher::run_plugin()
}

//! Builds the project's binaries, which cargo does not do for an example.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Returns the folder that holds them.
pub fn build_binaries() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    // With the example among the targets, the dependencies keep their features and are not compiled again.
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--quiet", "--bins", "--example=demo"]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // `cargo run` sets these, and some build scripts run again when they change.
    for (name, _) in env::vars_os() {
        let starts_with = |prefix| name.to_string_lossy().starts_with(prefix);
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].into_iter().any(starts_with) {
            cargo.env_remove(name);
        }
    }
    ensure!(cargo.status().context("starting cargo")?.success(), "the attacher did not build");

    let demo = env::current_exe()?;
    demo.ancestors().nth(2).map(Path::to_owned).context("the demo does not run from cargo's target folder")
}

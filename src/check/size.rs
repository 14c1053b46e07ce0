//! The memory to request.

use super::{Kind, Report, Severity, Snapshot};

const MEMORY: Kind = Kind {
    reason: "MemoryRequest",
    severity: Severity::Note,
    message: "Request this much memory for each replica",
    next: None,
};

pub fn check(snapshot: &Snapshot, report: &mut Report) {
    let volumes = snapshot.cache.volumes(|_| true).len();
    let attachments = snapshot.cache.attachments().len();
    let request = format!("{}Mi", mebibytes(volumes.max(attachments)));
    report.add(&MEMORY, request, format!("PersistentVolumes: {volumes}, VolumeAttachments: {attachments}"));
}

/// The table in docs/performance.md, continued in proportion.
fn mebibytes(volumes: usize) -> usize {
    match volumes {
        0..=8_000 => 32,
        _ => 128 * volumes.div_ceil(50_000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_is_that_of_the_manual() {
        let manual = include_str!("../../docs/performance.md");
        for thousands in [8, 50, 100] {
            let row = format!("| Up to {thousands},000 | {} MiB |", mebibytes(thousands * 1000));
            assert!(manual.contains(&row), "{row}");
        }
    }
}

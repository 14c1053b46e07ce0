//! Flags that do not mean here what they mean to the Go attacher.

use super::{Kind, Report, Severity};
use crate::config::{ApiRate, Check, Config};

/// The Go attacher exits on them, whatever their values.
const OWN_FLAGS: [&str; 2] = ["prevent-multi-attach", "transient-error-grace"];

const ADJUSTED: Kind = Kind {
    reason: "ArgumentAdjusted",
    severity: Severity::Warning,
    message: "Arguments are ignored or adjusted",
    next: Some("Correct or remove them."),
};
const BLOCKS_ROLLBACK: Kind = Kind {
    reason: "FlagBlocksRollback",
    severity: Severity::Warning,
    message: "The Go attacher does not start with these flags",
    next: Some("Remove them before you go back."),
};
const DIFFERS: Kind =
    Kind { reason: "FlagDiffers", severity: Severity::Note, message: "These flags work differently here", next: None };

pub fn check(config: &Config, request: &Check, report: &mut Report) {
    let is_given = |name: &str| request.given.iter().any(|given| given == name);
    for warning in &config.warnings {
        report.add(&ADJUSTED, warning, "");
    }
    for name in OWN_FLAGS.into_iter().filter(|name| is_given(name)) {
        report.add(&BLOCKS_ROLLBACK, format!("--{name}"), "");
    }
    for name in &request.without_effect {
        report.add(&DIFFERS, format!("--{name}"), "it is ignored");
    }
    if is_given("worker-threads") {
        report.add(&DIFFERS, "--worker-threads", "it counts calls to the driver, and some are kept for idle nodes");
    }
    if config.reconcile_sync.is_none() {
        report.add(&DIFFERS, "--reconcile-sync", "0 means never, where the Go attacher lists without pause");
    }
    if let ApiRate::Limited { qps, .. } = config.api_rate {
        report.add(&DIFFERS, "--kube-api-qps", format!("{qps} requests a second apply; without it, no limit does"));
    }
}

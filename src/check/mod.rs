//! `--check`: whether this attacher could take over from the live one.
//!
//! It reaches the API server and the driver only through their inspectors, which cannot change anything. Each topic
//! has a module, which adds its findings to the [`Report`].

mod admission;
mod disks;
mod driver;
mod flags;
mod lease;
mod progress;
mod report;
mod rights;
mod secrets;
mod size;
mod snapshot;
mod takeover;

use std::{io::Write, process::ExitCode};

use tokio::runtime::Builder;

pub use self::report::{Verdict, is_verdict, is_verdict_on};
use self::{
    progress::Progress,
    report::{Kind, Report, Severity},
    rights::Rights,
    snapshot::Snapshot,
};
use crate::{
    config::{Check, Config, ReportFormat},
    k8s::{self, connect},
};

/// How many requests the check has in flight. It ignores `--kube-api-qps`, under which it could take hours.
const PARALLEL_REQUESTS: usize = 8;

const CLUSTER_UNREAD: Kind = Kind {
    reason: "ClusterUnread",
    severity: Severity::Failed,
    message: "The cluster could not be read, so admission, volumes, the takeover, disks and size are not checked",
    next: Some("Remove the cause, and check again."),
};

pub fn run(config: &Config, request: &Check) -> ExitCode {
    let mut report = Report::default();
    flags::check(config, request, &mut report);
    match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let progress = Progress::default();
            runtime.block_on(progress.show_during(inspect(config, &progress, &mut report)));
            // A name lookup or credential plugin that hangs must not delay the exit.
            runtime.shutdown_background();
        }
        Err(error) => report.add(&CLUSTER_UNREAD, "this process", error),
    }
    let text = match request.format {
        ReportFormat::Text => report.text(),
        ReportFormat::Json => report.json(),
    };
    // The exit code tells the verdict also to a reader that has stopped reading.
    _ = std::io::stdout().write_all(text.as_bytes());
    ExitCode::from(report.verdict().exit_code())
}

async fn inspect(config: &Config, progress: &Progress, report: &mut Report) {
    progress.begin("the driver's name and capabilities");
    let connected = driver::check(config, report).await;

    progress.begin("this account's rights");
    let api = match connect::load(config.kubeconfig.as_deref()).await.and_then(connect::client) {
        Ok(client) => k8s::Inspector::new(client),
        Err(error) => return report.add(&CLUSTER_UNREAD, "the API server", format!("{error:#}")),
    };
    let rights = match rights::check(&api, config, connected.as_ref().map(|(_, driver)| driver), report).await {
        Ok(rights) => rights,
        Err(error) => return report.add(&CLUSTER_UNREAD, "the API server", error),
    };
    let Some((csi, driver)) = connected else { return };

    progress.begin("Leases");
    lease::check(&api, config, &driver, report).await;

    let mut snapshot = match Snapshot::read(&api, config, driver, progress).await {
        Ok(snapshot) => snapshot,
        Err(error) => return report.add(&CLUSTER_UNREAD, "the API server", error),
    };
    disks::check(&csi, config, &snapshot, progress, report).await;
    secrets::check(&api, &snapshot, progress, report).await;

    progress.begin("the answers to dry runs");
    match rights {
        Rights::Enough => admission::check(&api, &snapshot, report).await,
        Rights::TooFew => report.add(&admission::NOT_TRIED, "all writes", "rights are missing"),
    }
    size::check(&snapshot, report);
    // Last, as it plays the attaches through in the snapshot.
    takeover::check(&mut snapshot, report);
}

//! Who answers on the socket, and what it can do.

use std::time::Duration;

use anyhow::Context;
use tokio::time::timeout;

use super::{Kind, Report, Severity};
use crate::{config::Config, csi, model::Driver};

/// For the connection and the first calls together.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// For a page of `ListVolumes`, where `--timeout` is longer.
const CALL_LIMIT: Duration = Duration::from_secs(120);

const UNREACHABLE: Kind = Kind {
    reason: "DriverUnreachable",
    severity: Severity::Failed,
    message: "The driver does not answer, so only flags and some rights are checked",
    next: Some("Check --csi-address, and run this in the driver's pod, as `kubectl attachments preflight` does."),
};
const READY: Kind =
    Kind { reason: "DriverReady", severity: Severity::Passed, message: "The driver is ready", next: None };

pub async fn check(config: &Config, report: &mut Report) -> Option<(csi::Inspector, Driver)> {
    let socket = config.csi_socket.display();
    let connecting = csi::Inspector::connect(&config.csi_socket, config.timeout.min(CALL_LIMIT));
    match timeout(ANSWER_LIMIT, connecting).await.context("no answer in time").flatten() {
        Ok((csi, driver)) => {
            report.driver = Some(driver.name.to_string());
            report.add(&READY, &driver.name, format!("at {socket}, with {}", capabilities(&driver)));
            Some((csi, driver))
        }
        Err(error) => {
            report.add(&UNREACHABLE, socket, format!("{error:#}"));
            None
        }
    }
}

fn capabilities(Driver { can, .. }: &Driver) -> String {
    if !can.publish {
        return "no PUBLISH_UNPUBLISH_VOLUME, so attachments are only marked as attached".into();
    }
    let optional = [
        (can.publish_read_only, "PUBLISH_READONLY"),
        (can.single_node_multi_writer, "SINGLE_NODE_MULTI_WRITER"),
        (can.list_published_nodes, "LIST_VOLUMES_PUBLISHED_NODES"),
    ];
    let mut names = vec!["PUBLISH_UNPUBLISH_VOLUME"];
    names.extend(optional.into_iter().filter(|(has, _)| *has).map(|(_, name)| name));
    names.join(", ")
}

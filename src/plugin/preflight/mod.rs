//! `preflight`: runs `csi-attacher --check` in the live controller pod, where the socket and the account are real.

mod container;
mod outcome;
mod target;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{EphemeralContainer, Pod};
use kube::ResourceExt;
use tokio::time::{sleep, timeout};

use self::outcome::State;
use super::{
    cli::{DryRun, Preflight},
    cluster::Cluster,
    exit::TimedOut,
    terminal,
};
use crate::{check, k8s::Access, model::names};

const POLL_PERIOD: Duration = Duration::from_secs(1);
const RIGHTS: [(&str, &str); 3] = [("get", "pods"), ("get", "pods/log"), ("patch", "pods/ephemeralcontainers")];

/// `namespace` is that of `-n`.
pub async fn preflight(cluster: &Cluster, request: &Preflight, namespace: Option<&str>) -> Result<()> {
    let pod = find_pod(cluster, request, namespace).await?;
    let live = target::attacher_container(&pod, request.container.as_deref())?;
    let container = container::like(live, request, format!("preflight-{:08x}", fastrand::u32(..)))?;
    let place = format!("pod {}, beside container {}", target::full_name(&pod), live.name);

    let dry_run = request.dry_run.mode;
    if dry_run != DryRun::Client {
        // Before the container is added, since it cannot be taken back.
        check_rights(cluster, &pod).await?;
        cluster.add_ephemeral_container(&pod, &container, dry_run).await.map_err(outcome::explain_refusal)?;
    }
    let stays = "An ephemeral container stays in the pod's spec until the pod is replaced";
    if dry_run != DryRun::None {
        terminal::tell("note", format!("this would run in {place}. {stays}"));
        return terminal::write(&if request.output.is_some() {
            terminal::json(&container)?
        } else {
            terminal::yaml(&container)?
        });
    }
    terminal::tell("note", format!("running {} in {place}. {stays}", container.name));

    let followed = timeout(request.timeout, follow(cluster, &pod, &container, &request.driver)).await;
    followed.unwrap_or_else(|_| {
        let logs = format!("kubectl logs -n {} {} -c {}", target::namespace(&pod), pod.name_any(), container.name);
        bail!(TimedOut(format!("the check has not ended, and goes on. See `{logs}`, and `kubectl describe` the pod")))
    })
}

async fn find_pod(cluster: &Cluster, request: &Preflight, namespace: Option<&str>) -> Result<Pod> {
    if let Some(name) = &request.pod {
        let pod = cluster.whole_pod(namespace.unwrap_or(cluster.namespace()), name).await?;
        ensure!(target::is_running(&pod), "pod {} is not running", target::full_name(&pod));
        return Ok(pod);
    }
    let way_round = "cannot look for the attacher's pod; name it with --namespace and --pod";
    let lease = cluster.find_held_lease(namespace, &names::lease(&request.driver)).await.context(way_round)?;
    let holder = lease.as_ref().map(|(_, holder)| holder.as_str());
    // The pod is mostly beside its Lease, and to list all pods of a large cluster takes long.
    if let Some((beside_lease, _)) = lease.as_ref().filter(|_| namespace.is_none()) {
        let pods = cluster.attacher_pods(Some(beside_lease), &request.driver).await.context(way_round)?;
        if let Ok(pod) = target::choose_pod(&pods, holder, &request.driver) {
            return Ok(pod.clone());
        }
    }
    let pods = cluster.attacher_pods(namespace, &request.driver).await.context(way_round)?;
    target::choose_pod(&pods, holder, &request.driver).cloned()
}

async fn check_rights(cluster: &Cluster, pod: &Pod) -> Result<()> {
    let mut missing = Vec::new();
    for (verb, resource) in RIGHTS {
        let (namespace, name) = (pod.namespace(), Some(pod.name_any()));
        if !cluster.is_allowed(&Access { verb, group: "", resource, namespace, name }).await? {
            missing.push(format!("{verb} {resource}"));
        }
    }
    ensure!(
        missing.is_empty(),
        "you may not {} in namespace {}. Have the role kubectl-attachments-preflight of deploy/plugin bound to you there",
        missing.join(", or "),
        target::namespace(pod)
    );
    Ok(())
}

/// Prints the container's log as it grows, until the container ends or cannot start.
async fn follow(cluster: &Cluster, pod: &Pod, container: &EphemeralContainer, driver: &str) -> Result<()> {
    let mut printer = Printer::default();
    loop {
        let current = cluster.whole_pod(target::namespace(pod), &pod.name_any()).await?;
        let is_same = current.uid() == pod.uid() && target::is_running(&current);
        ensure!(is_same, "pod {} has gone meanwhile; try again", target::full_name(pod));
        match outcome::state(&current, container)? {
            State::Waiting => {}
            State::Running => {
                let log = cluster.log(pod, &container.name).await?;
                printer.print(log.rsplit_once('\n').map_or("", |(whole_lines, _)| whole_lines));
            }
            State::Ended(code) => {
                let log = cluster.log(pod, &container.name).await?;
                printer.print(&log);
                return outcome::judge(code, &log, driver);
            }
        }
        sleep(POLL_PERIOD).await;
    }
}

/// A log mixes both streams. Only the report goes to standard output, so that it begins with the verdict there too.
#[derive(Default)]
struct Printer {
    printed_lines: usize,
    is_in_report: bool,
}

impl Printer {
    fn print(&mut self, log: &str) {
        for line in log.lines().skip(self.printed_lines) {
            self.printed_lines += 1;
            self.is_in_report |= check::is_verdict(line);
            if self.is_in_report {
                // The exit code tells the verdict also to a reader that has stopped reading.
                _ = terminal::say(line);
            } else {
                terminal::tell("log", line);
            }
        }
    }
}

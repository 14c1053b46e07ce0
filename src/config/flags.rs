//! Every flag, with its syntax, default and help text.

use clap::{Arg, ArgAction, Command, CommandFactory, Parser};
use jiff::SignedDuration;

use super::{
    ReportFormat,
    values::{Pairs, boolean, duration, float, gates, labels, signed, unsigned, verbosity},
};
use crate::telemetry::LogFormat;

/// The value name of a boolean flag, which takes a value only after `=`.
const SWITCH: &str = "BOOL";
/// That of `--check`, whose value is optional in the same way.
const REPORT: &str = "text|json";
const WITHOUT_EFFECT: &str = "Accepted and ignored";

pub fn command() -> Command {
    Flags::command().mut_args(|flag| match is_switch(&flag) {
        true => flag.num_args(0..=1).require_equals(true),
        false => flag,
    })
}

pub fn is_switch(flag: &Arg) -> bool {
    flag.get_value_names().is_some_and(|names| names == [SWITCH] || names == [REPORT])
}

pub fn is_without_effect(flag: &Arg) -> bool {
    flag.get_help_heading() == Some(WITHOUT_EFFECT)
}

/// No value turns the check off, so a command line that has `--check` never starts an attacher.
fn report_format(text: &str) -> Result<ReportFormat, &'static str> {
    match text {
        "true" | "text" => Ok(ReportFormat::Text),
        "json" => Ok(ReportFormat::Json),
        _ => Err("expected text or json"),
    }
}

/// Attaches and detaches the volumes of one CSI driver, as Kubernetes' VolumeAttachments ask.
#[derive(Debug, Parser)]
#[command(
    name = "csi-attacher",
    override_usage = "csi-attacher [FLAGS]",
    after_help = "Flags take one dash or two, and a value after = or as the next argument; a BOOL only after =.\n\
                  Of a repeated flag the last wins, but gates and labels add up. An N with a leading 0 is octal.\n\
                  A DURATION has a unit: 500ms, 15s, 1m30s, 1.5h.",
    no_binary_name = true,
    args_override_self = true,
    disable_help_flag = true,
    next_line_help = true,
    args = without_effect(),
)]
pub struct Flags {
    /// Print the version and exit
    #[arg(long, value_name = SWITCH, value_parser = boolean, action = ArgAction::Set, default_value = "false")]
    pub version: bool,
    /// Change nothing: report whether this attacher could take over with the other flags, and exit
    #[arg(long, value_name = REPORT, value_parser = report_format)]
    pub check: Option<ReportFormat>,
    /// MutableCSINodeAllocatableCount=false drops errorCode; ReleaseLeaderElectionOnExit=false keeps the Lease on exit
    #[arg(long, value_name = "NAME=BOOL,...", value_parser = gates)]
    pub feature_gates: Vec<Pairs<bool>>,

    #[command(flatten, next_help_heading = "Driver")]
    pub driver: Driver,
    #[command(flatten, next_help_heading = "Retries and repair")]
    pub pace: Pace,
    #[command(flatten, next_help_heading = "API server")]
    pub api: Api,
    #[command(flatten, next_help_heading = "Leader election")]
    pub election: Election,
    #[command(flatten, next_help_heading = "Metrics and health")]
    pub http: Http,
    #[command(flatten, next_help_heading = "Logs")]
    pub log: Log,
}

#[derive(Debug, clap::Args)]
pub struct Driver {
    /// The driver's socket, as /path or unix:///path
    #[arg(long, value_name = "SOCKET", default_value = "/run/csi/socket")]
    pub csi_address: String,
    /// The deadline of each call to the driver
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "15s")]
    pub timeout: SignedDuration,
    /// How many attachments are worked on at once, and so the most calls in flight
    #[arg(long, value_name = "N", value_parser = unsigned, default_value = "10")]
    pub worker_threads: u64,
    /// The file system of a volume that names none
    #[arg(long, value_name = "TYPE")]
    pub default_fstype: Option<String>,
    /// Also keep a single-node volume off a second node while its detach fails, or it is an orphan
    #[arg(long, value_name = SWITCH, value_parser = boolean, action = ArgAction::Set, default_value = "false")]
    pub prevent_multi_attach: bool,
}

#[derive(Debug, clap::Args)]
pub struct Pace {
    /// The wait after a first failure; it doubles with each further one
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1s")]
    pub retry_interval_start: SignedDuration,
    /// The longest wait after a failure
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    pub retry_interval_max: SignedDuration,
    /// How long an attach may fail with Unavailable, Aborted or DeadlineExceeded before its status says so
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0")]
    pub transient_error_grace: SignedDuration,
    /// How often every cached object is looked at again; 0 is never
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10m")]
    pub resync: SignedDuration,
    /// How often attachments are compared with the driver's ListVolumes; 0 is never
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1m")]
    pub reconcile_sync: SignedDuration,
    /// The page size of ListVolumes; 0 leaves it to the driver
    #[arg(long, value_name = "N", value_parser = signed, default_value = "0")]
    pub max_entries: i64,
}

#[derive(Debug, clap::Args)]
pub struct Api {
    /// A kubeconfig file; without one, the pod's service account is used
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<String>,
    /// Requests a second; 0 is 5, negative is unlimited. Without this flag and the next, no rate applies
    #[arg(long, value_name = "RATE", value_parser = float)]
    pub kube_api_qps: Option<f64>,
    /// Requests that may exceed the rate at once; 10 when only the rate is given
    #[arg(long, value_name = "N", value_parser = signed)]
    pub kube_api_burst: Option<i64>,
}

#[derive(Debug, clap::Args)]
pub struct Election {
    /// Work only while holding the driver's Lease
    #[arg(long, value_name = SWITCH, value_parser = boolean, action = ArgAction::Set, default_value = "false")]
    pub leader_election: bool,
    /// The Lease's namespace; without one, $POD_NAMESPACE, then the service account's, then "default"
    #[arg(long, value_name = "NAMESPACE")]
    pub leader_election_namespace: Option<String>,
    /// How long a Lease lasts without renewal
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "15s")]
    pub leader_election_lease_duration: SignedDuration,
    /// How long the leader starts calls without a renewal
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    pub leader_election_renew_deadline: SignedDuration,
    /// The time between attempts to take or renew the Lease
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5s")]
    pub leader_election_retry_period: SignedDuration,
    /// Labels that the leader puts on the Lease
    #[arg(long, value_name = "KEY:VALUE,...", value_parser = labels)]
    pub leader_election_labels: Vec<Pairs<String>>,
}

#[derive(Debug, clap::Args)]
pub struct Http {
    /// Where to serve metrics and health checks, such as :8080; without one, nothing is served
    #[arg(long, value_name = "[HOST]:PORT")]
    pub http_endpoint: Option<String>,
    /// The deprecated name of --http-endpoint
    #[arg(long, value_name = "[HOST]:PORT")]
    pub metrics_address: Option<String>,
    /// The path of the metrics
    #[arg(long, value_name = "PATH", default_value = "/metrics")]
    pub metrics_path: String,
}

#[derive(Debug, clap::Args)]
pub struct Log {
    /// 0 logs outcomes, 2 also each step, 5 also each request and call
    #[arg(long, value_name = "LEVEL", value_parser = verbosity, default_value = "0")]
    pub v: u32,
    /// The format of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub logging_format: LogFormat,
    /// The most characters logged of a reply from the driver; 0 or less is no limit
    #[arg(long, value_name = "N", value_parser = signed, default_value = "-1")]
    pub max_grpc_log_length: i64,
}

/// Flags that tune Go's runtime and its logging library. Manifests carry them, so they must not stop us.
fn without_effect() -> impl Iterator<Item = Arg> {
    const SWITCHES: [&str; 9] = [
        "add_dir_header",
        "alsologtostderr",
        "automaxprocs",
        "log-json-split-stream",
        "log-text-split-stream",
        "logtostderr",
        "one_output",
        "skip_headers",
        "skip_log_headers",
    ];
    const VALUED: [&str; 9] = [
        "log-flush-frequency",
        "log-json-info-buffer-size",
        "log-text-info-buffer-size",
        "log_backtrace_at",
        "log_dir",
        "log_file",
        "log_file_max_size",
        "stderrthreshold",
        "vmodule",
    ];
    let flag = |name, value| Arg::new(name).long(name).value_name(value).help_heading(WITHOUT_EFFECT);
    SWITCHES.map(|name| flag(name, SWITCH)).into_iter().chain(VALUED.map(|name| flag(name, "VALUE")))
}

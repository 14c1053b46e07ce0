//! The command line: the Go attacher's flags, in Go's spellings, turned into checked settings.

mod check;
mod flags;
mod gates;
mod spelling;
mod values;

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf, time::Duration};

use clap::{Arg, ArgMatches, Command, FromArgMatches, parser::ValueSource};

use crate::telemetry::{HttpSettings, LogSettings};
pub use check::socket_path;
use flags::Flags;
use spelling::Respelled;
pub use values::duration;

/// The sidecar's settings. Every duration is positive.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub csi_socket: PathBuf,
    /// `None` means the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    pub timeout: Duration,
    pub worker_threads: usize,
    /// Never longer than `retry_interval_max`.
    pub retry_interval_start: Duration,
    pub retry_interval_max: Duration,
    /// `None` means off.
    pub transient_error_grace: Option<Duration>,
    /// `None` means off.
    pub resync: Option<Duration>,
    /// `None` means off.
    pub reconcile_sync: Option<Duration>,
    /// The page size of `ListVolumes`. Never negative; 0 leaves it to the driver.
    pub max_entries: i32,
    pub default_fstype: String,
    pub prevent_multi_attach: bool,
    pub api_rate: ApiRate,
    pub leader_election: Option<LeaderElection>,
    pub release_lease_on_exit: bool,
    /// Whether an attach error carries the driver's gRPC code.
    pub error_codes: bool,
    /// `None` means no limit.
    pub max_grpc_log_length: Option<usize>,
    pub http: Option<HttpSettings>,
    pub log: LogSettings,
    /// What was ignored or adjusted, to be logged once logging is up.
    pub warnings: Vec<String>,
    /// With this, the process only looks and reports.
    pub check: Option<Check>,
}

/// What `--check` needs to know of the command line, besides the settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub format: ReportFormat,
    /// The names of the flags that were given, whatever their values.
    pub given: Vec<String>,
    /// Those of them that are accepted only because the Go attacher has them.
    pub without_effect: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReportFormat {
    Text,
    Json,
}

impl Config {
    /// Some limits go by it also where there is no election.
    pub fn lease_duration(&self) -> Duration {
        self.leader_election.as_ref().map_or(Duration::from_secs(15), |election| election.lease_duration)
    }
}

/// The client-side limit on requests to the API server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApiRate {
    /// Neither `--kube-api-qps` nor `--kube-api-burst` was given.
    NotGiven,
    Unlimited,
    /// `qps` is finite and at least 0.001, and `burst` is at least 1.
    Limited {
        qps: f64,
        burst: u32,
    },
}

/// Where and at what pace replicas compete. `lease_duration > renew_deadline > 1.2 × retry_period`.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaderElection {
    pub namespace: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
    pub labels: BTreeMap<String, String>,
}

/// Why the command line does not start the sidecar. Each variant displays as the text to print.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Exit {
    #[error("{0}")]
    Help(String),
    #[error("csi-attacher {}{}", env!("CARGO_PKG_VERSION"), if cfg!(feature = "fips") { " (FIPS mode)" } else { "" })]
    Version,
    #[error("{0}")]
    Invalid(String),
}

/// Parses a command line that begins with the program's name, as `std::env::args_os` does.
pub fn parse(args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Config, Exit> {
    let mut command = flags::command();
    let Respelled { flags, ignored } = spelling::respell(&mut command, args.into_iter().skip(1).map(Into::into))?;
    let invalid = |error| Exit::Invalid(one_line(&error));
    let matches = command.try_get_matches_from_mut(flags).map_err(invalid)?;
    let flags = Flags::from_arg_matches(&matches).map_err(invalid)?;
    if flags.version {
        return Err(Exit::Version);
    }
    let check = flags.check.map(|format| Check {
        format,
        given: given_flags(&command, &matches, |_| true),
        without_effect: given_flags(&command, &matches, flags::is_without_effect),
    });
    let config = check::settings(flags, &ignored, pod_namespace).map_err(Exit::Invalid)?;
    Ok(Config { check, ..config })
}

fn given_flags(command: &Command, matches: &ArgMatches, is_wanted: fn(&Arg) -> bool) -> Vec<String> {
    let is_given = |flag: &Arg| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    let given = command.get_arguments().filter(|flag| is_given(flag) && is_wanted(flag));
    given.filter_map(Arg::get_long).map(str::to_owned).collect()
}

fn one_line(error: &clap::Error) -> String {
    error.to_string().trim_start_matches("error: ").split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn pod_namespace() -> String {
    let mounted = || std::fs::read_to_string("/var/run/secrets/kubernetes.io/serviceaccount/namespace").ok();
    std::env::var("POD_NAMESPACE")
        .ok()
        .filter(|namespace| !namespace.is_empty())
        .or_else(|| mounted().map(|text| text.trim().to_owned()).filter(|namespace| !namespace.is_empty()))
        .unwrap_or_else(|| "default".to_owned())
}

#[cfg(test)]
mod tests;

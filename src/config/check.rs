//! What the flags mean together, and which combinations cannot work.

use std::{collections::BTreeMap, ffi::OsString, os::unix::net::SocketAddr, path::PathBuf, time::Duration};

use jiff::SignedDuration;

use super::{
    ApiRate, Config, LeaderElection,
    flags::{Api, Election, Flags, Http},
    gates,
    values::Pairs,
};
use crate::telemetry::{HttpSettings, LogSettings};

type Checked<T> = Result<T, String>;

const MAX_WORKERS: usize = 1_000_000;
const MIN_QPS: f64 = 0.001;
/// Doubling needs something to double: a wait of zero would retry in a tight loop for ever.
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// The floor that client-go's informers apply.
const MIN_RESYNC: Duration = Duration::from_secs(1);

pub fn settings(flags: Flags, ignored: &[OsString], pod_namespace: impl FnOnce() -> String) -> Checked<Config> {
    let Flags { feature_gates, driver, pace, api, election, http, log, version: _, check: _ } = flags;
    let mut warnings = Vec::new();
    if !ignored.is_empty() {
        warnings.push(format!("flags end at the first argument that is no flag, so these are ignored: {ignored:?}"));
    }

    let gates = gates::check(merge(feature_gates))?;
    warnings.extend(gates.warnings);

    let mut retry_interval = |flag, given| {
        positive(given).filter(|interval| *interval >= MIN_RETRY_INTERVAL).unwrap_or_else(|| {
            warnings.push(format!("--{flag} is raised to {MIN_RETRY_INTERVAL:?}"));
            MIN_RETRY_INTERVAL
        })
    };
    let retry_interval_max = retry_interval("retry-interval-max", pace.retry_interval_max);
    let retry_interval_start = retry_interval("retry-interval-start", pace.retry_interval_start);

    let max_entries = i32::try_from(pace.max_entries).ok().filter(|entries| *entries >= 0).unwrap_or_else(|| {
        warnings.push("--max-entries is out of range, so the driver chooses the page size".to_owned());
        0
    });

    Ok(Config {
        csi_socket: socket_path(&driver.csi_address)?,
        timeout: positive(driver.timeout).ok_or("--timeout must be greater than zero")?,
        worker_threads: usize::try_from(driver.worker_threads)
            .ok()
            .filter(|workers| (1..=MAX_WORKERS).contains(workers))
            .ok_or_else(|| format!("--worker-threads must be between 1 and {MAX_WORKERS}"))?,
        default_fstype: driver.default_fstype.unwrap_or_default(),
        prevent_multi_attach: driver.prevent_multi_attach,
        retry_interval_start: retry_interval_start.min(retry_interval_max),
        retry_interval_max,
        transient_error_grace: positive(pace.transient_error_grace),
        resync: positive(pace.resync).map(|period| period.max(MIN_RESYNC)),
        reconcile_sync: positive(pace.reconcile_sync),
        max_entries,
        api_rate: api_rate(&api)?,
        kubeconfig: given(api.kubeconfig).map(PathBuf::from),
        leader_election: election.leader_election.then(|| leader_election(election, pod_namespace)).transpose()?,
        release_lease_on_exit: gates.release_lease_on_exit,
        error_codes: gates.error_codes,
        max_grpc_log_length: usize::try_from(log.max_grpc_log_length).ok().filter(|length| *length > 0),
        http: http_settings(http)?,
        log: LogSettings { verbosity: log.v, format: log.logging_format },
        warnings,
        check: None,
    })
}

pub fn socket_path(address: &str) -> Checked<PathBuf> {
    let path = (address.strip_prefix("unix://").or_else(|| address.strip_prefix("unix:")))
        .or(address.starts_with('/').then_some(address))
        .filter(|path| !path.is_empty())
        .ok_or_else(|| format!("--csi-address must be /path or unix:///path, not {address:?}"))?;
    SocketAddr::from_pathname(path).map_err(|error| format!("--csi-address cannot name a socket: {error}"))?;
    Ok(path.into())
}

fn api_rate(api: &Api) -> Checked<ApiRate> {
    const DEFAULT_QPS: f64 = 5.0;
    const DEFAULT_BURST: i64 = 10;
    let (qps, burst) = match (api.kube_api_qps, api.kube_api_burst) {
        (None, None) => return Ok(ApiRate::NotGiven),
        // client-go reads a burst of 0 as its default only when the rate is 0 too.
        (Some(0.0), Some(0)) => (DEFAULT_QPS, DEFAULT_BURST),
        (Some(0.0), burst) => (DEFAULT_QPS, burst.unwrap_or(DEFAULT_BURST)),
        (qps, burst) => (qps.unwrap_or(DEFAULT_QPS), burst.unwrap_or(DEFAULT_BURST)),
    };
    if qps < 0.0 || !qps.is_finite() {
        Ok(ApiRate::Unlimited)
    } else if qps < MIN_QPS {
        Err(format!("--kube-api-qps must be at least {MIN_QPS}, or negative for no limit"))
    } else if burst < 1 {
        Err("--kube-api-burst must be at least 1".to_owned())
    } else {
        Ok(ApiRate::Limited { qps, burst: u32::try_from(burst).unwrap_or(u32::MAX) })
    }
}

fn leader_election(flags: Election, pod_namespace: impl FnOnce() -> String) -> Checked<LeaderElection> {
    let retry_period = positive(flags.leader_election_retry_period)
        .ok_or("--leader-election-retry-period must be greater than zero")?;
    let renew_deadline = positive(flags.leader_election_renew_deadline)
        .filter(|deadline| *deadline * 5 > retry_period * 6)
        .ok_or("--leader-election-renew-deadline must be more than 1.2 times --leader-election-retry-period")?;
    let lease_duration =
        positive(flags.leader_election_lease_duration)
            .filter(|duration| *duration > renew_deadline)
            .ok_or("--leader-election-lease-duration must be longer than --leader-election-renew-deadline")?;
    if !i32::try_from(lease_duration.as_secs()).is_ok_and(|seconds| seconds > 0) {
        return Err("--leader-election-lease-duration must be between 1s and 68 years to fit a Lease".to_owned());
    }
    Ok(LeaderElection {
        namespace: given(flags.leader_election_namespace).unwrap_or_else(pod_namespace),
        lease_duration,
        renew_deadline,
        retry_period,
        labels: merge(flags.leader_election_labels),
    })
}

fn http_settings(flags: Http) -> Checked<Option<HttpSettings>> {
    let (flag, address) = match (given(flags.http_endpoint), given(flags.metrics_address)) {
        (None, None) => return Ok(None),
        (Some(address), None) => ("http-endpoint", address),
        (None, Some(address)) => ("metrics-address", address),
        (Some(_), Some(_)) => return Err("give only one of --http-endpoint and --metrics-address".to_owned()),
    };
    let (host, port) = host_and_port(&address)
        .ok_or_else(|| format!("--{flag} must be :PORT, HOST:PORT or [IPv6]:PORT, not {address:?}"))?;
    if !flags.metrics_path.starts_with('/') {
        return Err(format!("--metrics-path must begin with a slash, unlike {:?}", flags.metrics_path));
    }
    Ok(Some(HttpSettings { host: given(Some(host.to_owned())), port, metrics_path: flags.metrics_path }))
}

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?,
        None if host.contains(':') => return None,
        None => host,
    };
    Some((host, if port.is_empty() { 0 } else { port.parse().ok()? }))
}

/// To Go, an empty string is a flag that was not given.
fn given(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.is_empty())
}

fn positive(duration: SignedDuration) -> Option<Duration> {
    duration.is_positive().then(|| duration.unsigned_abs())
}

fn merge<T>(occurrences: Vec<Pairs<T>>) -> BTreeMap<String, T> {
    occurrences.into_iter().flat_map(|Pairs(pairs)| pairs).collect()
}

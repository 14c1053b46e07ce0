use std::{collections::BTreeSet, os::unix::ffi::OsStringExt};

use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::telemetry::LogFormat;

fn parsed(line: &str) -> Result<Config, Exit> {
    parse(["csi-attacher"].into_iter().chain(line.split_whitespace()))
}

fn config(line: &str) -> Config {
    parsed(line).unwrap_or_else(|error| panic!("{line}: {error}"))
}

fn names() -> Vec<String> {
    flags::command().get_arguments().filter_map(|flag| flag.get_long().map(str::to_owned)).collect()
}

#[test]
fn a_check_is_never_overlooked() {
    let format = |line| config(line).check.map(|check| check.format);
    assert_eq!(format("-check --leader-election true"), Some(ReportFormat::Text));
    assert_eq!(format("--check=json"), Some(ReportFormat::Json));
    for line in ["--leader-election true --check", "-- -check=json", "--default-fstype --check", "--check=false"] {
        let parsed = super::parse(["csi-attacher"].into_iter().chain(line.split(' ')));
        assert!(matches!(parsed, Err(Exit::Invalid(_))), "{line}");
    }
}

#[test]
fn the_defaults_are_gos() {
    let seconds = Duration::from_secs;
    let expected = Config {
        csi_socket: "/run/csi/socket".into(),
        kubeconfig: None,
        timeout: seconds(15),
        worker_threads: 10,
        prevent_multi_attach: false,
        retry_interval_start: seconds(1),
        retry_interval_max: seconds(300),
        transient_error_grace: None,
        resync: Some(seconds(600)),
        reconcile_sync: Some(seconds(60)),
        max_entries: 0,
        default_fstype: String::new(),
        api_rate: ApiRate::NotGiven,
        leader_election: None,
        release_lease_on_exit: true,
        error_codes: true,
        max_grpc_log_length: None,
        http: None,
        log: LogSettings { verbosity: 0, format: LogFormat::Text },
        warnings: vec![],
        check: None,
    };
    assert_eq!(config(""), expected);
    assert_eq!(
        config("--kubeconfig= --default-fstype= --http-endpoint= --metrics-address= --feature-gates="),
        expected
    );
    assert_eq!(config("--automaxprocs -logtostderr=true --vmodule csi*=4 --log-flush-frequency=5s --"), expected);

    let election = LeaderElection {
        namespace: "storage".to_owned(),
        lease_duration: seconds(15),
        renew_deadline: seconds(10),
        retry_period: seconds(5),
        labels: BTreeMap::new(),
    };
    assert_eq!(config("-leader-election -leader-election-namespace storage").leader_election, Some(election));
}

#[test]
fn flags_end_at_the_first_other_argument() {
    for (line, ignored) in [
        ("-leader-election false --v=5", "false"),
        ("-leader-election -- --v=5", "--v=5"),
        ("-leader-election - -v", "-v"),
    ] {
        let config = config(line);
        assert!(config.leader_election.is_some() && config.log.verbosity == 0, "{line}");
        assert!(config.warnings[0].contains(ignored), "{:?}", config.warnings);
    }
    assert_eq!(config("--default-fstype --help").default_fstype, "--help");
}

#[test]
fn gates_and_labels_accumulate() {
    let gated = config(
        "-feature-gates=MutableCSINodeAllocatableCount=0,WatchList=t, -feature-gates ReleaseLeaderElectionOnExit=F",
    );
    assert!(!gated.error_codes && !gated.release_lease_on_exit);
    assert_eq!(gated.warnings, ["--feature-gates: WatchList has no effect"]);

    let election =
        config("-leader-election -leader-election-labels=a:1,b: -leader-election-labels=a:2").leader_election;
    assert_eq!(election.unwrap().labels, [("a".into(), "2".into()), ("b".into(), String::new())].into());
}

#[test]
fn a_gate_that_asks_for_work_we_lack_is_refused_only_when_it_is_named_and_ends_up_on() {
    const GATE: &str = "CSIControllerGetNodeInfo";
    for gates in [format!("{GATE}=true"), format!("{GATE}=false,AllAlpha=false -feature-gates={GATE}=1")] {
        let Err(Exit::Invalid(message)) = parsed(&format!("-feature-gates={gates}")) else { panic!("{gates} passed") };
        assert!(message.starts_with(&format!("--feature-gates: {GATE} is not supported")), "{message}");
    }
    assert_eq!(config(&format!("-feature-gates={GATE}=true -feature-gates={GATE}=false")), config(""));

    let warns = |gates: &str| config(&format!("-feature-gates={gates}")).warnings.concat().contains(GATE);
    assert!(warns("AllAlpha=true"));
    assert!(!warns(&format!("AllAlpha=true,{GATE}=false")) && !warns("AllAlpha=false,AllBeta=true"));
}

#[test]
fn the_api_rate_applies_once_either_flag_is_given() {
    let limited = |qps, burst| ApiRate::Limited { qps, burst };
    for (line, rate) in [
        ("--kube-api-qps=20.5", limited(20.5, 10)),
        ("--kube-api-burst=100", limited(5.0, 100)),
        ("--kube-api-qps=0", limited(5.0, 10)),
        ("--kube-api-qps=0 --kube-api-burst=0", limited(5.0, 10)),
        ("--kube-api-qps -1 --kube-api-burst=0", ApiRate::Unlimited),
        ("--kube-api-qps=inf", ApiRate::Unlimited),
    ] {
        assert_eq!(config(line).api_rate, rate, "{line}");
    }
}

#[test]
fn values_that_would_spin_are_turned_off_or_raised() {
    let spinning = config("--resync=0 --reconcile-sync=-1s --retry-interval-start=0 --max-entries=-1");
    assert_eq!((spinning.resync, spinning.reconcile_sync, spinning.max_entries), (None, None, 0));
    assert_eq!((spinning.retry_interval_start, spinning.warnings.len()), (Duration::from_millis(5), 2));
    assert_eq!(config("--resync=1ns").resync, Some(Duration::from_secs(1)));
    assert_eq!(config("--retry-interval-start=1h").retry_interval_start, Duration::from_secs(300));
}

#[test]
fn addresses() {
    for address in ["/csi/csi.sock", "unix:///csi/csi.sock", "unix:/csi/csi.sock"] {
        assert_eq!(config(&format!("--csi-address={address}")).csi_socket, PathBuf::from("/csi/csi.sock"));
    }
    for (address, host) in [(":80", None), ("localhost:80", Some("localhost")), ("[::1]:80", Some("::1"))] {
        let http = HttpSettings { host: host.map(str::to_owned), port: 80, metrics_path: "/metrics".to_owned() };
        assert_eq!(config(&format!("--http-endpoint={address}")).http, Some(http.clone()));
        assert_eq!(config(&format!("--metrics-address={address}")).http, Some(http));
    }
}

#[test]
fn an_error_is_one_line_that_names_the_last_flag_given_here() {
    for line in [
        "--no-such-flag",
        "---v=1",
        "--timeout",
        "--timeout=15",
        "--timeout=15 --timeout=15s",
        "--timeout=0",
        "--worker-threads=0",
        "--worker-threads=0xffffffffffffffff",
        "--leader-election=",
        "--leader-election=yes",
        "--logging-format=xml",
        "--feature-gates=WatchList",
        "--leader-election-labels=a:b:c",
        "--kube-api-burst=0",
        "--kube-api-qps=1e-30",
        "--csi-address=localhost:9000",
        &format!("--csi-address=/{}", "x".repeat(200)),
        "--http-endpoint=8080",
        "--http-endpoint=::1:8080",
        "--http-endpoint=:65536",
        "--http-endpoint=:1 --metrics-address=:2",
        "--http-endpoint=:1 --metrics-path=metrics",
        "--leader-election --leader-election-lease-duration=10s",
        "--leader-election --leader-election-renew-deadline=6s",
        "--leader-election --leader-election-retry-period=0",
        "--leader-election --leader-election-lease-duration=1000000h",
    ] {
        let flag = line.rsplit(' ').next().and_then(|last| last.split('=').next()).unwrap();
        let Err(Exit::Invalid(message)) = parsed(line) else { panic!("{line} was not refused") };
        assert!(message.contains(flag) && message.lines().count() == 1, "{line}: {message}");
    }
    let not_utf8 = parse([OsString::new(), OsString::from_vec(b"--kubeconfig=\xff".to_vec())]);
    assert!(matches!(not_utf8, Err(Exit::Invalid(message)) if message.contains("--kubeconfig")));
}

#[test]
fn help_and_version_need_no_valid_settings() {
    assert_eq!(parsed("--worker-threads=0 -version"), Err(Exit::Version));
    assert_eq!(parsed("--version=false"), parsed(""));
    for line in ["-h", "-help", "--worker-threads=0 --help"] {
        let Err(Exit::Help(help)) = parsed(line) else { panic!("{line} gave no help") };
        assert!(names().iter().all(|name| help.contains(&format!("--{name}"))), "{help}");
        assert!(help.contains("--leader-election[=<BOOL>]") && !help.contains(" <BOOL>"), "{help}");
    }
}

#[test]
fn the_manual_lists_each_flag_with_its_default() {
    let manual = include_str!("../../docs/configuration.md");
    let quoted = manual.split('`').skip(1).step_by(2);
    let documented: BTreeSet<_> = quoted.filter_map(|code| code.strip_prefix("--")?.split(['=', ' ']).next()).collect();
    let names = names();
    assert_eq!(documented, names.iter().map(String::as_str).chain(["help", ""]).collect());

    for flag in flags::command().get_arguments().filter(|flag| flag.get_help().is_some()) {
        let default =
            flag.get_default_values().first().map_or("none".to_owned(), |value| format!("`{}`", value.display()));
        let row = format!("| `--{}` | {default} |", flag.get_long().unwrap());
        assert!(manual.contains(&row), "no row begins with {row}");
    }
}

/// A flag that takes a value, with a valid one.
fn setting() -> impl Strategy<Value = (&'static str, String)> {
    prop_oneof![
        (select(&["timeout", "resync", "retry-interval-max"][..]), "[1-9][0-9]?(ms|s|m|h)"),
        (select(&["v", "worker-threads", "max-entries", "kube-api-qps", "kube-api-burst"][..]), "[1-9][0-9]{0,2}"),
        (select(&["kubeconfig", "default-fstype", "vmodule"][..]), "[-=a-z é]{0,6}"),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn spelling_makes_no_difference_and_the_last_occurrence_wins(
        given in prop::collection::vec((setting(), select(&["-", "--"][..]), any::<bool>()), 0..10),
    ) {
        let mut spelled = vec![String::new()];
        let mut last = BTreeMap::new();
        for ((name, value), dashes, joined) in given {
            spelled.extend(if joined { vec![format!("{dashes}{name}={value}")] } else { vec![format!("{dashes}{name}"), value.clone()] });
            last.insert(name, format!("--{name}={value}"));
        }
        let plain = parse([String::new()].into_iter().chain(last.into_values()));
        prop_assert!(plain.is_ok(), "{plain:?}");
        prop_assert_eq!(parse(spelled), plain);
    }

    #[test]
    fn any_value_is_accepted_or_refused_in_one_line_by_name(
        name in select(names()),
        value in prop_oneof!["[-+0-9._xp:=,smhµ\n]{0,12}", "[0-9]{15,45}[hs]?", "\\PC{0,8}"],
    ) {
        if let Err(Exit::Invalid(message)) = parse(["", "--leader-election", &format!("--{name}={value}")]) {
            prop_assert!(message.contains(&format!("--{name}")) && !message.contains('\n'), "{message}");
        }
    }
}

//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, value_parser};
use secrecy::SecretString;

use super::decide::why::SubjectKind;
use crate::{config, model::Text};

const EXIT_CODES: &str = "Exit codes: 0 success, 1 error, 2 bad command line, 3 refused, 4 timed out";
const MOUNT_RULES: &str = "\
The driver is called as the kubelet would call it, but gets no pod information and no service account token.
It may format a blank disk. Its container must see the target under the same path, or the mount is undone.

These are refused:
  - A target in the kubelet's pods, plugins/kubernetes.io, plugins_registry, device-plugins or pod-resources, or in
    /var/log/pods or /var/log/containers. The kubelet deletes what it does not know there.
  - A target that holds files but not the volume. Drivers delete a target with all that is in it.
  - Another driver's or node's socket, a volume that the node uses, and what attach refuses.
  - A writable mount, while the volume's first mount is --read-only.

A failure or Ctrl-C undoes the mount. After a crash or a reboot, mount or unmount cleans up. Mounting twice is harmless.

What unmount needs is kept in the state directory, without secrets. That is --state-dir, $KUBECTL_ATTACHMENTS_STATE_DIR
or /var/lib/kubelet/plugins/kubectl-attachments. Without the right to write to /var/lib, the default is
kubectl-attachments in $XDG_STATE_HOME or ~/.local/state.";

/// Explain a stuck CSI volume, and attach or mount one by hand
#[derive(Parser)]
#[command(name = "kubectl-attachments", bin_name = "kubectl attachments", version, args_override_self = true)]
#[command(after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file, instead of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true)]
    pub cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true)]
    pub user: Option<String>,
    /// The subject's namespace; for list, show only this namespace's volumes
    #[arg(short, long, global = true, value_parser = name_of(&[]))]
    pub namespace: Option<Text>,
    /// A user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub impersonate: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "impersonate")]
    pub impersonate_groups: Vec<String>,
    /// A UID to impersonate
    #[arg(long = "as-uid", global = true, value_name = "UID", requires = "impersonate")]
    pub impersonate_uid: Option<String>,
    /// The API server's URL
    #[arg(short, long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// A bearer token for the API server
    #[arg(long, global = true)]
    pub token: Option<SecretString>,
    /// How long one request may take; by default 65s
    #[arg(long, global = true, value_name = "DURATION", value_parser = seconds_or_duration)]
    pub request_timeout: Option<Duration>,
    /// The certificate of the API server's authority
    #[arg(long, global = true, value_name = "FILE")]
    pub certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE")]
    pub client_certificate: Option<String>,
    /// Its key
    #[arg(long, global = true, value_name = "FILE")]
    pub client_key: Option<String>,
    /// The name to expect in the API server's certificate
    #[arg(long, global = true, value_name = "NAME")]
    pub tls_server_name: Option<String>,
    /// Do not check the API server's certificate
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_name = "BOOL", hide_possible_values = true)]
    pub insecure_skip_tls_verify: Option<bool>,
    /// A user for basic authentication
    #[arg(long, global = true)]
    pub username: Option<String>,
    /// That user's password
    #[arg(long, global = true)]
    pub password: Option<SecretString>,
    /// kubectl's; the plugin keeps no cache
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<PathBuf>,
    /// kubectl's; the plugin asks for no compression
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    disable_compression: Option<bool>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Compare desired with actual state, by node
    List(List),
    /// Find what keeps a pod from its volumes, or a volume from moving
    Why(Why),
    /// Say whether all is well, and sum up each driver
    Status(Status),
    /// Attach a volume to a node, and print its publish context
    Attach(Attach),
    /// Detach a volume from a node
    Detach(Detach),
    /// Wait until a volume is attached to a node, or it or all volumes are detached from it
    Wait(Wait),
    /// Have the attacher try again now, or attach again what a machine has lost
    Retry(Retry),
    /// Drop the note of an orphan, once its disk is detached in the storage system
    Forget(Pair),
    /// Check in the driver's live pod whether another image can replace its attacher
    Preflight(Preflight),
    /// On the node: mount an attached volume, as the kubelet would
    #[command(after_help = MOUNT_RULES)]
    Mount(Mount),
    /// On the node: undo a mount
    Unmount(Unmount),
    /// Print a shell's completion script for kubectl-attachments
    Completion { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct List {
    /// Show only this node
    #[arg(long, value_parser = name_of(NODE))]
    pub node: Option<Text>,
    /// Show only this driver
    #[arg(long)]
    pub driver: Option<String>,
    /// Show only what is not simply attached
    #[arg(long, alias = "problems-only")]
    pub problems: bool,
    /// Show every namespace, even with --namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Keep printing rows as they change
    #[arg(short, long)]
    pub watch: bool,
    /// Print more columns, or data
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// Leave out the table's first line
    #[arg(long)]
    pub no_headers: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DataFormat {
    Json,
    Yaml,
}

#[derive(Args)]
pub struct Why {
    /// A pod's NAME, or KIND/NAME with pod, pvc, pv, node, statefulset or deployment
    #[arg(value_parser = subject)]
    pub subject: (SubjectKind, Text),
    /// Print data, with reason codes
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<DataFormat>,
}

#[derive(Args)]
pub struct Status {
    /// Show only this driver
    #[arg(long)]
    pub driver: Option<String>,
    /// Wait until all is well
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub timeout: Timeout,
    /// Print data
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<DataFormat>,
}

#[derive(Args)]
pub struct Attach {
    #[command(flatten)]
    pub pair: Pair,
    #[command(flatten)]
    pub timeout: Timeout,
    /// Only create the attachment
    #[arg(long)]
    pub no_wait: bool,
    #[command(flatten)]
    pub dry_run: DryRunFlag,
}

#[derive(Args)]
pub struct Detach {
    #[command(flatten)]
    pub pair: Pair,
    #[command(flatten)]
    pub timeout: Timeout,
    /// Detach even an orphan, or a volume that is or may be in use. Finalizers are never removed
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub dry_run: DryRunFlag,
}

#[derive(Args)]
pub struct DryRunFlag {
    /// Check and say what would be done; with =server, the API server checks the write too
    #[arg(long = "dry-run", value_name = "MODE", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "none", default_missing_value = "client")]
    pub mode: DryRun,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DryRun {
    #[value(alias = "false")]
    None,
    #[value(alias = "true")]
    Client,
    Server,
}

#[derive(Args)]
pub struct Wait {
    /// A PersistentVolume: NAME or pv/NAME. Without one, every volume of the node
    #[arg(value_name = "PV", value_parser = name_of(VOLUME), required_if_eq("goal", "attached"))]
    pub volume: Option<Text>,
    /// The node's name
    #[arg(long, value_parser = name_of(NODE))]
    pub node: Text,
    #[command(flatten)]
    pub timeout: Timeout,
    /// The state to wait for
    #[arg(long = "for", value_name = "STATE")]
    pub goal: Goal,
    /// Fail, and not just warn, if the PersistentVolume or the node does not exist
    #[arg(long)]
    pub must_exist: bool,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Retry {
    /// A PersistentVolume: NAME or pv/NAME
    #[arg(value_name = "PV", value_parser = name_of(VOLUME))]
    pub volume: Option<Text>,
    /// Only on this node; without a PV, all that waits there
    #[arg(long, value_parser = name_of(NODE))]
    pub node: Option<Text>,
    /// Only of this driver; without a PV, all that waits for it
    #[arg(long)]
    pub driver: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Goal {
    Attached,
    Detached,
}

#[derive(Args)]
pub struct Pair {
    /// A PersistentVolume: NAME or pv/NAME
    #[arg(value_name = "PV", value_parser = name_of(VOLUME))]
    pub volume: Text,
    /// The node's name
    #[arg(long, value_parser = name_of(NODE))]
    pub node: Text,
}

#[derive(Args, Clone, Copy)]
pub struct Timeout {
    /// How long to wait; 0 checks once
    #[arg(long = "timeout", value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub limit: Duration,
}

#[derive(Args)]
pub struct Preflight {
    /// The driver's name, as `kubectl get csidrivers` shows it
    #[arg(long)]
    pub driver: String,
    /// The image of csi-attacher that you mean to swap in
    #[arg(long)]
    pub image: String,
    /// The pod to run it in, where that cannot be told
    #[arg(long, value_parser = name_of(&["pod", "pods", "po"]))]
    pub pod: Option<Text>,
    /// The attacher's container, where that cannot be told
    #[arg(short, long)]
    pub container: Option<String>,
    /// Mount each volume that has a subPath whole, at /preflight/VOLUME
    #[arg(long)]
    pub mount_whole: bool,
    /// How long to wait for the verdict
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub timeout: Duration,
    /// Print data, with all findings
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    pub output: Option<String>,
    #[command(flatten)]
    pub dry_run: DryRunFlag,
    /// The attacher's flags, in place of the live container's command and arguments
    #[arg(last = true)]
    pub flags: Vec<String>,
}

#[derive(Args)]
pub struct Mount {
    #[command(flatten)]
    pub pair: Pair,
    /// Where to mount it: a new path or an empty directory; for a block volume, a new path or an empty file
    pub target: PathBuf,
    /// The socket of the driver's node plugin
    #[arg(long, value_name = "SOCKET", value_parser = socket)]
    pub csi_address: PathBuf,
    /// Stage and publish it read-only
    #[arg(long)]
    pub read_only: bool,
    /// Give the files this group, as a pod's fsGroup does. This cannot be undone
    #[arg(long, value_name = "GID", value_parser = value_parser!(u32).range(..=i64::from(i32::MAX)))]
    pub fs_group: Option<u32>,
    #[command(flatten)]
    pub local: Local,
}

#[derive(Args)]
pub struct Unmount {
    /// What was given to mount
    pub target: PathBuf,
    /// The driver's socket, if it has moved since the mount
    #[arg(long, value_name = "SOCKET", value_parser = socket)]
    pub csi_address: Option<PathBuf>,
    #[command(flatten)]
    pub local: Local,
}

#[derive(Args)]
pub struct Local {
    /// Where records are kept and volumes are staged; the driver must see it too
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// How long each call to the driver may take
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub timeout: Duration,
}

impl Cli {
    /// Ends the process on a bad command line, and after `--help`.
    pub fn from_arguments() -> Self {
        Self::from_arg_matches(&Self::grammar().get_matches()).unwrap_or_else(|error| error.exit())
    }

    /// As in kubectl, a switch may be given a value: `--force=false`.
    pub fn grammar() -> clap::Command {
        let with_value = |arg: Arg| match arg.get_action() {
            ArgAction::SetTrue => (arg.action(ArgAction::Set).num_args(0..=1).require_equals(true))
                .default_value("false")
                .default_missing_value("true")
                .value_name("BOOL")
                .hide_default_value(true)
                .hide_possible_values(true),
            _ => arg,
        };
        Self::command().mut_subcommands(|command| command.mut_args(with_value))
    }
}

const NODE: &[&str] = &["node", "nodes", "no"];
const VOLUME: &[&str] = &["pv", "persistentvolume", "persistentvolumes"];
const SUBJECTS: [(SubjectKind, &[&str]); 6] = [
    (SubjectKind::Pod, &["pod", "pods", "po"]),
    (SubjectKind::PersistentVolumeClaim, &["pvc", "persistentvolumeclaim", "persistentvolumeclaims"]),
    (SubjectKind::PersistentVolume, VOLUME),
    (SubjectKind::Node, NODE),
    (SubjectKind::StatefulSet, &["statefulset", "statefulsets", "sts", "statefulset.apps"]),
    (SubjectKind::Deployment, &["deployment", "deployments", "deploy", "deployment.apps"]),
];

fn subject(text: &str) -> Result<(SubjectKind, Text), &'static str> {
    let parsed = SUBJECTS.iter().find_map(|(kind, spellings)| Some((*kind, name_of(spellings)(text).ok()?)));
    parsed.ok_or("expected NAME, or KIND/NAME with pod, pvc, pv, node, statefulset or deployment")
}

/// Parses `NAME`, or `KIND/NAME` with one of these kinds.
fn name_of(kinds: &'static [&str]) -> impl Fn(&str) -> Result<Text, String> + Clone {
    move |text| {
        let typed = text.split_once('/').filter(|(kind, _)| kinds.iter().any(|it| it.eq_ignore_ascii_case(kind)));
        match typed.map_or(text, |(_, name)| name) {
            name if !name.contains('/') && !matches!(name, "" | "." | "..") => Ok(name.into()),
            _ => Err(kinds.first().map_or("expected a name".into(), |kind| format!("expected NAME or {kind}/NAME"))),
        }
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    config::duration(text)?.try_into().map_err(|_| "it must not be negative")
}

/// As kubectl takes `--request-timeout`.
fn seconds_or_duration(text: &str) -> Result<Duration, &'static str> {
    text.parse().map(Duration::from_secs).or_else(|_| duration(text))
}

/// Unlike the sidecar's, it may be relative.
fn socket(text: &str) -> Result<PathBuf, String> {
    if text.contains(':') { config::socket_path(text) } else { Ok(text.into()) }
}

//! The image's binary in an empty root, and the files that its build is given. `.ci/check-image` runs the ignored
//! tests, with the static binary and in a network of their own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use testbed::{Process, Rights, Scene, Signal, free_port, http_get};
use tokio::net::UdpSocket;

use crate::repository::{self, output};
use crate::support::*;
use crate::{binary, scene};

const USER: &str = "65532";
const CA_ROOTS: &str = "etc/ssl/certs/ca-certificates.crt";
const ACCOUNT: &str = "var/run/secrets/kubernetes.io/serviceaccount";

/// A root file system with the attacher and its driver's socket. It has no `/proc`, `/dev`, `/tmp` or libraries.
struct Root<'a> {
    scene: &'a Scene,
    dir: PathBuf,
}

impl<'a> Root<'a> {
    fn new(scene: &'a Scene) -> Result<Self> {
        let root = Self { scene, dir: scene.cluster.sandbox().path("root") };
        fs::copy(binary(), place(&root.dir, "csi-attacher")?)?;
        fs::hard_link(scene.driver.socket(), place(&root.dir, "run/csi/socket")?)?;
        Ok(root)
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(place(&self.dir, file)?, contents)?)
    }

    /// The attacher is the only child of the process that this returns, which ends with the attacher's status.
    fn start(&self, flags: &[&str]) -> Result<Process> {
        const CONTAIN: &str = r#"mount --bind -o ro "$0" "$0" && exec unshare --root="$0" "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", CONTAIN]).arg(&self.dir);
        command.args(["--map-user", USER, "--map-group", USER, "--pid", "--kill-child", "/csi-attacher"]).args(flags);
        command.env_clear().env("PATH", std::env::var("PATH")?);
        command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        command.env("KUBERNETES_SERVICE_PORT", self.scene.cluster.port().to_string());
        self.scene.cluster.sandbox().spawn("container", &mut command)
    }

    /// Attaches a volume through an API server that is known only as `host`, and trusted only through the CA roots.
    async fn attach_through(&self, host: &str) -> Result<()> {
        let cluster = &self.scene.cluster;
        let server = json!({ "server": format!("https://{host}:{}", cluster.port()), "tls-server-name": "localhost" });
        let kubeconfig = json!({
            "clusters": [{ "name": "it", "cluster": server }],
            "users": [{ "name": "it", "user": { "token": cluster.token(Rights::Base) } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
            "current-context": "it",
        });
        self.write("kubeconfig", kubeconfig.to_string())?;
        self.write(CA_ROOTS, fs::read(cluster.ca_file())?)?;
        self.attach(&self.start(&["--kubeconfig=/kubeconfig"])?).await
    }

    async fn attach(&self, container: &Process) -> Result<()> {
        one_volume(self.scene).await?.attached().await.with_context(|| container.log())?;
        assert_eq!(self.scene.driver.nodes_of("v"), ["id-n"]);
        Ok(())
    }
}

/// The path of `file` in `dir`, with the folders that lead to it created.
fn place(dir: &Path, file: impl AsRef<Path>) -> Result<PathBuf> {
    let path = dir.join(file);
    fs::create_dir_all(path.parent().context("no parent")?)?;
    Ok(path)
}

/// Answers as a name server that knows one name, `known` in wire format, whose only address is 127.0.0.1.
async fn serve_name(socket: UdpSocket, known: &[u8]) -> Result<()> {
    const TYPE_A_CLASS_IN: [u8; 4] = [0, 1, 0, 1];
    const NAME_ERROR: u8 = 3;
    let mut buffer = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut buffer).await?;
        let mut reply = buffer[..length].to_vec();
        // A response, with authority.
        reply[2] |= 0x84;
        match buffer[12..length].strip_prefix(known) {
            None => reply[3] = NAME_ERROR,
            Some(kind) if kind == TYPE_A_CLASS_IN => {
                let (answer_count, lifetime, address) = (7, [0; 4], [0, 4, 127, 0, 0, 1]);
                reply[answer_count] = 1;
                reply.extend([known, kind, &lifetime, &address].concat());
            }
            Some(_) => {}
        }
        socket.send_to(&reply, client).await?;
    }
}

#[tokio::test]
#[ignore = "run by .ci/check-image"]
async fn in_an_empty_read_only_root_an_unprivileged_pid_1_attaches_and_ends_on_sigterm() -> Result<()> {
    let scene = scene().await?;
    let (root, port) = (Root::new(&scene)?, free_port()?);
    root.write(&format!("{ACCOUNT}/token"), scene.cluster.token(Rights::Base))?;
    root.write(&format!("{ACCOUNT}/ca.crt"), fs::read(scene.cluster.ca_file())?)?;
    root.write(&format!("{ACCOUNT}/namespace"), "default")?;
    let container = root.start(&["--leader-election", &format!("--http-endpoint=127.0.0.1:{port}")])?;
    root.attach(&container).await?;
    assert_contains(&http_get(port, "/metrics").await?.1, "csi_attacher_driver_connected 1");

    let pid: i32 = fs::read_to_string(format!("/proc/{0}/task/{0}/children", container.pid()))?.trim().parse()?;
    let about = |file| fs::read_to_string(format!("/proc/{pid}/{file}"));
    assert_contains(&about("status")?, &format!("\t{pid}\t1\n"));
    assert_contains(&about("status")?, "CapEff:\t0000000000000000");
    assert_eq!(about("uid_map")?.split_whitespace().next(), Some(USER));
    assert!(matches!(about("mounts")?.lines().collect::<Vec<_>>()[..], [only] if only.contains(" ro,")));

    kill_process(Pid::from_raw(pid).context("no process ID")?, Signal::TERM)?;
    assert_eq!(container.exited().await?.code(), Some(0), "{}", container.log());
    Ok(())
}

/// A static glibc before 2.34 needs shared libraries for this test and the next.
#[tokio::test]
#[ignore = "run by .ci/check-image"]
async fn names_are_found_in_the_hosts_file() -> Result<()> {
    let scene = scene().await?;
    let root = Root::new(&scene)?;
    root.write("etc/hosts", "127.0.0.1 alias.test\n")?;
    root.attach_through("alias.test").await
}

#[tokio::test]
#[ignore = "run by .ci/check-image"]
async fn names_are_found_in_dns_along_a_pods_search_path() -> Result<()> {
    let scene = scene().await?;
    let root = Root::new(&scene)?;
    root.write("etc/resolv.conf", "nameserver 127.0.0.2\nsearch default.svc.test svc.test\noptions ndots:5\n")?;
    tokio::spawn(serve_name(UdpSocket::bind("127.0.0.2:53").await?, b"\x03api\x06system\x03svc\x04test\0"));
    root.attach_through("api.system").await
}

/// Whether `.dockerignore` lets `file` into the build context. The last rule that matches decides.
fn is_in_context(rules: &str, file: &Path) -> bool {
    let mut verdicts = rules.lines().filter_map(|rule| {
        let pattern = rule.trim_start_matches('!');
        assert!(pattern == "*" || !pattern.contains(['*', '?', '[']), "this test cannot read the rule {rule}");
        (pattern == "*" || file.starts_with(pattern)).then_some(rule.starts_with('!'))
    });
    verdicts.next_back().unwrap_or(true)
}

/// Cargo's view of the workspace in `dir`: its packages, and the source file of each target.
fn workspace(dir: &Path) -> Result<String> {
    let dir = dir.canonicalize()?;
    let metadata = ["metadata", "--frozen", "--no-deps", "--format-version=1"];
    let metadata = output(Command::new(env!("CARGO")).args(metadata).current_dir(&dir))?;
    let packages = serde_json::from_str::<Value>(&metadata)?["packages"].to_string();
    Ok(packages.replace(&*dir.to_string_lossy(), ""))
}

#[test]
fn the_files_that_the_build_stage_copies_make_the_whole_workspace() -> Result<()> {
    let (dockerfile, rules) = (repository::read("Dockerfile")?, repository::read(".dockerignore")?);
    let copies = dockerfile.lines().filter_map(|line| line.strip_prefix("COPY "));
    let sources = copies.filter(|copy| !copy.starts_with('-')).filter_map(|copy| Some(copy.rsplit_once(' ')?.0));
    let stage = tempfile::tempdir()?;
    let mut pending = Vec::from_iter(sources.flat_map(str::split_whitespace).map(repository::path));
    while let Some(path) = pending.pop() {
        let file = path.strip_prefix(repository::path(""))?;
        if path.is_dir() && !file.starts_with("target") {
            pending.extend(fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
        } else if path.is_file() && is_in_context(&rules, file) {
            fs::copy(&path, place(stage.path(), file)?)?;
        }
    }
    assert_eq!(workspace(stage.path())?, workspace(&repository::path(""))?);
    assert!(stage.path().join("Cargo.lock").exists() && stage.path().join("proto/csi.proto").exists());
    assert!(!is_in_context(&rules, Path::new("target/debug/csi-attacher")));
    Ok(())
}

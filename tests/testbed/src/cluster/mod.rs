//! etcd, kube-apiserver and, on request, kube-controller-manager, all on loopback.

mod audit;
mod backup;
mod commands;
mod pki;
mod rbac;
mod version;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::version::Version;
pub use self::{audit::AuditEntry, pki::Identity, rbac::Rights, version::Feature};
use crate::api::{Transport, transport};
use crate::{Api, Process, Sandbox, free_port, lock, programs, until};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Run the controllers that bind claims, create ephemeral ones and ask for attachments.
    pub controller_manager: bool,
    /// Record the requests of service accounts, for [`Cluster::audit`].
    pub audit: bool,
    pub api_server_flags: Vec<String>,
}

/// A control plane with the service accounts of `deploy/rbac`. It ends when dropped, or with this process.
pub struct Cluster {
    version: Version,
    port: u16,
    ca: pki::Authority,
    admin: kube::Config,
    admin_kubeconfig: PathBuf,
    tokens: BTreeMap<Rights, String>,
    api_server_command: Mutex<Command>,
    api_server: Mutex<Process>,
    etcd: Mutex<Process>,
    etcd_command: Mutex<Command>,
    etcd_data: PathBuf,
    etcd_url: String,
    controller_manager: Option<Process>,
    /// Last, so that it is dropped after the processes.
    sandbox: Sandbox,
}

impl Cluster {
    /// The one cluster that the tests of this process share. It has the default [`Options`]; do not restart it.
    pub async fn shared() -> Result<Arc<Self>> {
        static SHARED: OnceCell<Result<Arc<Cluster>>> = OnceCell::const_new();
        let started = SHARED.get_or_init(|| Self::start(Options::default())).await;
        started.as_ref().cloned().map_err(|error| anyhow!("{error:#}"))
    }

    /// Starts a private cluster.
    pub async fn start(options: Options) -> Result<Arc<Self>> {
        let version = Version::installed()?;
        let sandbox = Sandbox::new()?;
        let ca = pki::Authority::new(&sandbox)?;
        let port = free_port()?;
        let admin = ca.issue(&sandbox, "admin", "system:masters")?;
        let server = json!({ "server": url(port), "certificate-authority": ca.certificate });
        let user = json!({ "client-certificate": admin.certificate, "client-key": admin.key });
        let admin_kubeconfig = write_kubeconfig(&sandbox, server, user)?;
        let parsed = Kubeconfig::read_from(&admin_kubeconfig)?;
        let mut admin = kube::Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default()).await?;
        admin.proxy_url = None;

        let etcd_url = format!("http://127.0.0.1:{}", free_port()?);
        let mut api_server_command = commands::api_server(version, &sandbox, &ca, &etcd_url, port, &options)?;
        let etcd_data = sandbox.path("etcd");
        let mut etcd_command = commands::etcd(&etcd_data, &etcd_url)?;
        let mut cluster = Self {
            etcd: Mutex::new(sandbox.spawn("etcd", &mut etcd_command)?),
            etcd_command: Mutex::new(etcd_command),
            etcd_data,
            api_server: Mutex::new(sandbox.spawn("kube-apiserver", &mut api_server_command)?),
            api_server_command: Mutex::new(api_server_command),
            controller_manager: None,
            tokens: BTreeMap::new(),
            version,
            etcd_url,
            port,
            ca,
            admin,
            admin_kubeconfig,
            sandbox,
        };
        cluster.ready().await?;
        if options.controller_manager {
            let mut command = commands::controller_manager(version, &cluster.sandbox, &cluster.admin_kubeconfig)?;
            cluster.controller_manager = Some(cluster.sandbox.spawn("kube-controller-manager", &mut command)?);
        }
        cluster.install_rbac().await?;
        cluster.ready().await?;
        Ok(Arc::new(cluster))
    }

    /// Kills the API server.
    pub fn stop_api_server(&self) {
        lock(&self.api_server).kill();
    }

    /// Kills the API server if it runs, starts it again on the same port and data, and waits until it is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server();
        *lock(&self.api_server) = self.sandbox.spawn("kube-apiserver", &mut lock(&self.api_server_command))?;
        self.ready().await
    }

    async fn ready(&self) -> Result<()> {
        let api = self.api()?;
        let answers = async |path| api.send(Method::GET, path, None).await.is_ok_and(|(status, _)| status.is_success());
        let ready = async || {
            lock(&self.etcd).ensure_running()?;
            lock(&self.api_server).ensure_running()?;
            self.controller_manager.iter().try_for_each(Process::ensure_running)?;
            Ok(answers("/readyz").await && answers("/api/v1/namespaces/default").await)
        };
        until("the API server is ready", ready).await.context("starting the control plane")
    }

    /// If the answer is no, the test's output says so, even when it passes.
    pub fn has(&self, feature: Feature) -> bool {
        let has = self.version.has(feature);
        if !has {
            let thread = std::thread::current();
            let (test, Version(minor)) = (thread.name().unwrap_or("A test"), self.version);
            // Unlike `eprintln!`, this is not swallowed by the test runner.
            _ = writeln!(io::stderr(), "note: {test} cannot try {feature:?}, which Kubernetes 1.{minor} lacks");
        }
        has
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    /// The place for files and processes that are to end with the cluster.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The administrator's access, in JSON.
    pub fn api(&self) -> Result<Api> {
        Ok(Api { url: self.url(), transport: transport(&self.admin)? })
    }

    /// etcd's JSON gateway.
    pub fn etcd(&self) -> Result<Api> {
        Ok(Api { url: self.etcd_url.clone(), ..self.api()? })
    }

    /// The administrator's access, typed and with watches.
    pub fn client(&self) -> Result<kube::Client> {
        Ok(self.admin.clone().try_into()?)
    }

    /// The administrator's kubectl.
    pub fn kubectl(&self) -> Result<Command> {
        let mut kubectl = Command::new(programs::find("kubectl")?);
        kubectl.env("KUBECONFIG", &self.admin_kubeconfig).env("KUBECACHEDIR", self.sandbox.dir().join("kubectl"));
        Ok(kubectl)
    }

    pub fn admin_kubeconfig(&self) -> &Path {
        &self.admin_kubeconfig
    }

    /// The PEM file of the authority that signed the API server's certificate, for `localhost`, `127.0.0.1` and `::1`.
    pub fn ca_file(&self) -> &Path {
        &self.ca.certificate
    }

    /// A client certificate that the API server takes for `user`, such as [`Rights::user`].
    pub fn client_certificate(&self, user: &str) -> Result<Identity> {
        self.ca.issue(&self.sandbox, user, "clients")
    }

    /// Writes a kubeconfig for this cluster with the given `user` section, such as `{"token": "…"}`.
    pub fn kubeconfig(&self, user: Value) -> Result<PathBuf> {
        write_kubeconfig(&self.sandbox, json!({ "server": self.url(), "certificate-authority": self.ca_file() }), user)
    }

    /// Trusts the API server and presents no credentials.
    pub(crate) fn anonymous_transport(&self) -> Result<Transport> {
        let mut config = self.admin.clone();
        config.auth_info = Default::default();
        transport(&config)
    }
}

fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

pub(crate) fn write_kubeconfig(sandbox: &Sandbox, cluster: Value, user: Value) -> Result<PathBuf> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "testbed", "cluster": cluster }],
        "users": [{ "name": "testbed", "user": user }],
        "contexts": [{ "name": "testbed", "context": { "cluster": "testbed", "user": "testbed" } }],
        "current-context": "testbed",
    });
    sandbox.write("kubeconfig", kubeconfig.to_string())
}

//! The sidecar from start to stop. Only bad configuration ends it with an error.

mod driver;
pub mod replica;

use std::{io::Write, process::ExitCode, rc::Rc};

use anyhow::Context as _;
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::{
    check,
    config::{self, ApiRate, Config, Exit},
    controller::Context,
    csi, election,
    k8s::{Client, Rate, connect, leases::KubeLeases},
    model::Driver,
    telemetry::{self, Health, Metrics, Server},
};

/// Runs the sidecar with the process's arguments, until SIGTERM or SIGINT.
pub fn run() -> ExitCode {
    let config = match config::parse(std::env::args_os()) {
        Ok(config) => config,
        Err(Exit::Invalid(reason)) => {
            _ = writeln!(std::io::stderr(), "csi-attacher: {reason}");
            return ExitCode::from(2);
        }
        Err(answer) => {
            _ = writeln!(std::io::stdout(), "{answer}");
            return ExitCode::SUCCESS;
        }
    };
    if let Some(request) = &config.check {
        return check::run(&config, request);
    }
    let metrics = Metrics::new();
    let _flush = telemetry::init(config.log, metrics.dropped_log_lines());
    // One thread does, as nearly all time goes to waiting.
    let result = Builder::new_current_thread().enable_all().build().map(|runtime| {
        let result = runtime.block_on(serve(config, metrics));
        // A name lookup or credential plugin that hangs must not delay the exit.
        runtime.shutdown_background();
        result
    });
    match result.context("cannot start the runtime").flatten() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!(error = format!("{error:#}"), "Cannot start");
            ExitCode::FAILURE
        }
    }
}

async fn serve(config: Config, metrics: Metrics) -> anyhow::Result<()> {
    let shutdown = shutdown_signal().context("cannot listen for signals")?;
    let client = connect::client(connect::load(config.kubeconfig.as_deref()).await?)?;
    let rate = match config.api_rate {
        ApiRate::Limited { qps, burst } => Some(Rate::new(qps, burst)),
        ApiRate::NotGiven | ApiRate::Unlimited => None,
    };
    let api = Client::new(client.clone(), rate);

    let health = Health::default();
    if let Some(http) = &config.http {
        tokio::spawn(Server::bind(http).await?.serve(metrics.clone(), health.clone()));
    }
    info!(version = env!("CARGO_PKG_VERSION"), "Starting csi-attacher");
    config.warnings.iter().for_each(|warning| warn!("{warning}"));

    let context = Context { config, api: Rc::new(api), clock: Rc::new(jiff::Timestamp::now), metrics, health };
    replica::run(&context, &Pod { context: &context, client }, &shutdown).await;
    info!("Stopped");
    Ok(())
}

struct Pod<'a> {
    context: &'a Context<Client>,
    /// Without the rate limit, so that the Lease never waits behind other requests.
    client: kube::Client,
}

impl replica::Environment for Pod<'_> {
    type Connection = csi::Client;
    type Leases = KubeLeases;

    async fn connect(&self) -> (csi::Client, Driver) {
        driver::connect(&self.context.config, &self.context.metrics).await
    }

    fn leases(&self, settings: &election::Settings) -> Option<KubeLeases> {
        Some(KubeLeases::new(self.client.clone(), &settings.namespace, &settings.lease_name))
    }

    fn host_name(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }
}

/// As PID 1, a process gets no default action for these signals, so the handlers come first.
fn shutdown_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("Stopping");
        trigger.cancel();
    });
    Ok(shutdown)
}

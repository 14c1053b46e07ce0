//! The sidecar from start to stop. Only bad configuration ends it with an error.

mod driver;
pub mod replica;

use std::{io::Write, process::ExitCode, rc::Rc, time::Duration};

use anyhow::Context as _;
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::{
    config::{self, ApiRate, Config, Exit},
    controller::Context,
    csi, election,
    k8s::{Client, InFlight, Rate, connect, leases::KubeLeases},
    model::Driver,
    telemetry::{self, Health, Metrics, Server},
};

const GATHERING_TIME: Duration = Duration::from_millis(8);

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
    telemetry::init(config.log);
    let in_flight = InFlight::default();
    let result = runtime(in_flight.clone()).map(|runtime| {
        let result = runtime.block_on(serve(config, in_flight));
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

/// One thread does, as nearly all time goes to waiting. Most of the rest goes to waking up, so while many requests wait
/// for the API server anyway, the thread lets a few replies gather before it looks for them.
fn runtime(in_flight: InFlight) -> std::io::Result<Runtime> {
    let gather = move || {
        if in_flight.is_crowded() {
            std::thread::sleep(GATHERING_TIME);
        }
    };
    Builder::new_current_thread().enable_all().on_thread_park(gather).build()
}

async fn serve(config: Config, in_flight: InFlight) -> anyhow::Result<()> {
    let shutdown = shutdown_signal().context("cannot listen for signals")?;
    let credentials = connect::load(config.kubeconfig.as_deref()).await?;
    let rate = match config.api_rate {
        ApiRate::Limited { qps, burst } => Some(Rate::new(qps, burst)),
        ApiRate::NotGiven | ApiRate::Unlimited => None,
    };
    // Leases get connections of their own and no rate limit, so that they never wait behind other traffic.
    let leases = config.leader_election.as_ref().map(|_| connect::client(credentials.clone())).transpose()?;
    let api = Client::new(connect::client(credentials)?, rate, in_flight);

    let (metrics, health) = (Metrics::new(), Health::default());
    if let Some(http) = &config.http {
        tokio::spawn(Server::bind(http).await?.serve(metrics.clone(), health.clone()));
    }
    info!(version = env!("CARGO_PKG_VERSION"), "Starting csi-attacher");
    config.warnings.iter().for_each(|warning| warn!("{warning}"));

    let context = Context { config, api: Rc::new(api), clock: Rc::new(jiff::Timestamp::now), metrics, health };
    replica::run(&context, &Pod { context: &context, leases }, &shutdown).await;
    info!("Stopped");
    Ok(())
}

struct Pod<'a> {
    context: &'a Context<Client>,
    leases: Option<kube::Client>,
}

impl replica::Environment for Pod<'_> {
    type Connection = csi::Client;
    type Leases = KubeLeases;

    async fn connect(&self) -> (csi::Client, Driver) {
        driver::connect(&self.context.config, &self.context.metrics).await
    }

    fn leases(&self, settings: &election::Settings) -> Option<KubeLeases> {
        Some(KubeLeases::new(self.leases.clone()?, &settings.namespace, &settings.lease_name))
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

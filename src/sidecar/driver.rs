//! Waits for a driver that is ready.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, ensure};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, trace, warn};

use crate::{
    config::Config,
    csi::{Client, Observer},
    model::{Driver, Origin, in_tree},
    telemetry::Metrics,
};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// How often an unchanged reason for waiting is logged.
const REMINDER: Duration = Duration::from_secs(30);

pub async fn connect(config: &Config, metrics: &Metrics) -> (Client, Driver) {
    let (mut pause, mut logged) = (FIRST_PAUSE, None::<(String, Instant)>);
    loop {
        let error = match try_connect(config, metrics).await {
            Ok((client, driver)) => {
                info!(driver = &*driver.name, publishes = driver.can.publish, "Connected to the CSI driver");
                return (client, driver);
            }
            Err(error) => format!("{error:#}"),
        };
        if logged
            .as_ref()
            .is_none_or(|(last, at)| *last != error && at.elapsed() > MAX_PAUSE || at.elapsed() > REMINDER)
        {
            warn!(socket = %config.csi_socket.display(), error, "Waiting for the CSI driver");
            logged = Some((error, Instant::now()));
        }
        sleep(pause).await;
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

async fn try_connect(config: &Config, metrics: &Metrics) -> anyhow::Result<(Client, Driver)> {
    let connecting = timeout(config.timeout, Client::connect(&config.csi_socket, config.timeout));
    let client = connecting.await.context("the socket does not answer")?.context("cannot connect")?;

    // Metrics carry the driver's name, which these first calls are there to learn.
    let early_calls = Arc::new(Mutex::new(Vec::new()));
    let client = client.observed_by(Arc::new({
        let calls = early_calls.clone();
        move |method, code, _, took| calls.lock().unwrap_or_else(PoisonError::into_inner).push((method, code, took))
    }));
    ensure!(client.is_ready().await.context("Probe failed")?, "Probe says that it is not ready");
    let name = client.name().await?;
    let observer = observer(name.clone(), metrics.clone());
    for (method, code, took) in early_calls.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
        observer(method, code, Origin::Csi, took);
    }

    let client = client.observed_by(observer);
    let driver = client.describe(&name).await?;
    Ok((client, driver))
}

fn observer(driver: String, metrics: Metrics) -> Observer {
    let counts_migrated = in_tree::is_successor(&driver);
    Arc::new(move |method, code, origin, took| {
        trace!(method, code, seconds = took.as_secs_f64(), "The driver answered");
        metrics.observe_call(&driver, method, code, counts_migrated.then_some(origin == Origin::InTree), took);
    })
}

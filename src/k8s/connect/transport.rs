//! Sends each request with current credentials, and renews them when they expire or are refused.

use std::{sync::Arc, time::Duration};

use http::{Request, StatusCode, header::AUTHORIZATION};
use http_body_util::Full;
use kube::{Config, client::Body, config::ExecConfig};
use tokio::{
    sync::{Mutex, OwnedMutexGuard, oneshot},
    time::Instant,
};
use tower::BoxError;

use super::{
    credentials::Credentials,
    dial::dialer,
    exec,
    pool::{Pool, Reply},
};

/// However often credentials are refused or arrive expired, they are renewed no more often than this.
const MIN_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Transport(Arc<Mutex<Session>>);

struct Session {
    config: Config,
    plugin: Option<ExecConfig>,
    credentials: Credentials,
    /// `None` until the plugin has first answered.
    obtained: Option<Instant>,
    pool: Arc<Pool>,
}

impl Transport {
    /// Fails on unreadable credentials. A plugin is first run for the first request, as it may need the network.
    pub fn new(config: Config) -> anyhow::Result<Self> {
        let credentials = Credentials::read(&config.auth_info)?;
        let plugin = credentials.plugin(&config.auth_info);
        let pool = Pool::new(config.cluster_url.clone(), dialer(&config, credentials.identity.as_ref())?);
        let obtained = plugin.is_none().then(Instant::now);
        Ok(Self(Arc::new(Mutex::new(Session { config, plugin, credentials, obtained, pool }))))
    }

    pub async fn send(self, request: Request<Body>) -> Result<Reply, BoxError> {
        let (head, body) = request.into_parts();
        let mut request = Request::from_parts(head, Full::new(body.collect_bytes().await?));
        let mut session = self.0.clone().lock_owned().await;
        if session.is_due() {
            session = renew(session).await?;
        }
        if let Some(authorization) = &session.credentials.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let (pool, obtained) = (session.pool.clone(), session.obtained);
        drop(session);

        let response = pool.send(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let mut session = self.0.lock().await;
            if session.obtained == obtained {
                session.credentials.lifetime = Some(Duration::ZERO);
            }
        }
        Ok(response)
    }
}

async fn renew(mut session: OwnedMutexGuard<Session>) -> anyhow::Result<OwnedMutexGuard<Session>> {
    let Some(plugin) = session.plugin.clone() else {
        if let Err(error) = Credentials::read(&session.config.auth_info).and_then(|fresh| session.adopt(fresh)) {
            // The files may be half replaced, or removed on purpose after the start.
            tracing::warn!(error = format!("{error:#}"), "Cannot read the credentials again; keeping the last ones");
            session.obtained = Some(Instant::now());
        }
        return Ok(session);
    };
    // The thread holds the lock, so a caller that gives up neither loses the answer nor lets a second plugin start.
    // It is not one of the runtime's, whose shutdown would wait for a plugin that hangs.
    let (done, renewed) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let adopted = exec::run(&plugin).and_then(|fresh| session.adopt(fresh));
        done.send(adopted.map(|()| session)).ok();
    })?;
    // Callers report only the innermost cause of a failed request, which alone would not name the plugin.
    renewed.await?.map_err(|error| anyhow::anyhow!("{error:#}"))
}

impl Session {
    fn is_due(&self) -> bool {
        self.obtained.is_none_or(|obtained| {
            self.credentials.lifetime.is_some_and(|lifetime| obtained.elapsed() >= lifetime.max(MIN_LIFETIME))
        })
    }

    fn adopt(&mut self, fresh: Credentials) -> anyhow::Result<()> {
        // A connection keeps the certificate that it was opened with.
        if fresh.identity != self.credentials.identity {
            self.pool = Pool::new(self.config.cluster_url.clone(), dialer(&self.config, fresh.identity.as_ref())?);
        }
        self.credentials = fresh;
        self.obtained = Some(Instant::now());
        Ok(())
    }
}

#[cfg(test)]
mod tests;

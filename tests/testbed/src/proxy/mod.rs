//! A relay to the real API server that breaks on request.

mod relay;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use bytes::Bytes;
use http::{Method, Uri};
use tokio::sync::{broadcast, watch};

use self::relay::{Hook, Mishap, Relay};
use crate::background::Background;
use crate::{Cluster, Gate, Rights, lock};

/// What becomes of one request.
#[derive(Clone, Debug)]
pub enum Fault {
    None,
    /// It is answered with this status and never reaches the API server. A 429 carries `Retry-After: 1`.
    Status(u16),
    /// It takes effect, and then its connection closes with no answer.
    LoseReply,
    /// It waits at the gate on its way in. If its client hangs up meanwhile, it never takes effect.
    Hold(Gate),
    /// It takes effect, and its answer waits at the gate.
    HoldReply(Gate),
    /// It is answered in JSON, whatever it asks for.
    OnlyJson,
    /// It arrives with this query in place of its own.
    Query(String),
}

/// One request, recorded on arrival.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub body: Bytes,
    pub at: Instant,
    /// The status of the answer, once there is one.
    pub status: Option<u16>,
}

impl Request {
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// Whether `resource`, such as `leases` or `status`, is a segment of the path.
    pub fn is_about(&self, resource: &str) -> bool {
        self.path().split('/').any(|segment| segment == resource)
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn is_watch(&self) -> bool {
        self.uri.query().is_some_and(|query| query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1")))
    }
}

/// It listens for plain HTTP/1.1 and passes bodies on byte for byte.
pub struct Proxy {
    address: SocketAddr,
    relay: Arc<Relay>,
    _server: Background,
}

impl Proxy {
    /// The proxy adds the credentials itself, because some clients send none without TLS.
    pub fn start(cluster: &Cluster, rights: Rights) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let relay = Arc::new(Relay {
            upstream: cluster.url(),
            transport: cluster.anonymous_transport()?,
            authorization: format!("Bearer {}", cluster.token(rights)).try_into()?,
            hook: Mutex::new(Arc::new(|_: &Request| Fault::None) as Hook),
            requests: Mutex::default(),
            stalled: watch::Sender::new(BTreeSet::new()),
            mishaps: broadcast::Sender::new(1),
        });
        Ok(Self { address: listener.local_addr()?, _server: Background::spawn(relay.clone().accept(listener))?, relay })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Decides the fate of each request from now on. The hook runs on the proxy's thread and must not block.
    pub fn on_request(&self, hook: impl Fn(&Request) -> Fault + Send + Sync + 'static) {
        *lock(&self.relay.hook) = Arc::new(hook);
    }

    /// Holds back the events of every watch on `resource`, such as `volumeattachments`.
    pub fn stall_watches(&self, resource: &str) {
        self.relay.stalled.send_modify(|stalled| stalled.extend([resource.to_owned()]));
    }

    /// Delivers the events that were held back, and all later ones.
    pub fn resume_watches(&self) {
        self.relay.stalled.send_modify(BTreeSet::clear);
    }

    /// Removes the hook and resumes the watches.
    pub fn heal(&self) {
        self.on_request(|_| Fault::None);
        self.resume_watches();
    }

    /// The connections that are open now stay open and never carry another byte. New ones work.
    pub fn silence_connections(&self) {
        let _ = self.relay.mishaps.send(Mishap::Silence);
    }

    /// Closes the connections that are open now.
    pub fn cut_connections(&self) {
        let _ = self.relay.mishaps.send(Mishap::Cut);
    }

    pub fn requests(&self) -> Vec<Request> {
        lock(&self.relay.requests).clone()
    }

    /// The writes to attachments and volumes, which leaves out Leases and Events.
    pub fn volume_writes(&self) -> Vec<Request> {
        let about_volumes =
            |request: &Request| request.is_about("volumeattachments") || request.is_about("persistentvolumes");
        self.requests().into_iter().filter(|request| request.is_write() && about_volumes(request)).collect()
    }
}

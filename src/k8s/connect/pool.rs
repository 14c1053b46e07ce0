//! Spreads requests over as few connections as the server allows.
//!
//! With HTTP/2, watches, writes and the Lease share the oldest connection. So all of them go on while no new one can be
//! made. hyper's own pool would queue whatever exceeds the server's limit of streams, the Lease included, behind slow
//! writes. This one opens another connection, as client-go does.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use tokio::time::{Instant, timeout};
use tower::{BoxError, ServiceExt};

use super::{
    connection::Connection,
    dial::{Dialer, Socket},
    lock,
};
use crate::resend::is_unprocessed;

/// The streams of each connection that [`Bulk`] requests leave to the Lease, lists and watches.
const RESERVED_STREAMS: usize = 16;
/// How long a request waits to share a connection that is being made, before it dials for itself.
const SHARED_DIAL_WAIT: Duration = Duration::from_secs(1);
/// Without pings, an idle connection may have gone silent, which only its next request shows.
const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(8);
const HTTP2_IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_RESENDS: u32 = 5;

/// An extension that marks a request of which there may be hundreds at once.
#[derive(Clone, Copy)]
pub struct Bulk;

pub type Reply = Response<BoxBody<Bytes, hyper::Error>>;

pub struct Pool {
    server: Uri,
    dialer: Dialer<Socket>,
    /// Oldest first.
    members: Mutex<Vec<Arc<Member>>>,
    dialling: tokio::sync::Mutex<()>,
}

struct Member {
    connection: Mutex<Connection>,
    last_used: Mutex<Instant>,
}

/// One request's place on a connection, until its reply is dropped.
struct Place(Arc<Member>);

impl Drop for Place {
    fn drop(&mut self) {
        *lock(&self.0.last_used) = Instant::now();
    }
}

impl Pool {
    pub fn new(server: Uri, dialer: Dialer<Socket>) -> Arc<Self> {
        Arc::new(Self { server, dialer, members: Mutex::default(), dialling: tokio::sync::Mutex::default() })
    }

    pub async fn send(self: Arc<Self>, request: Request<Full<Bytes>>) -> Result<Reply, BoxError> {
        let is_bulk = request.extensions().get::<Bulk>().is_some();
        let mut resends = 0;
        loop {
            let place = self.place(is_bulk).await?;
            let reply = lock(&place.0.connection).send(request.clone());
            match reply.await {
                Err(error) if is_unprocessed(&error) && resends < MAX_RESENDS => resends += 1,
                Err(error) => return Err(error.into()),
                Ok(reply) => {
                    let keep_place = move |frame| {
                        let _place = &place;
                        frame
                    };
                    return Ok(reply.map(|body| body.map_frame(keep_place).boxed()));
                }
            }
        }
    }

    async fn place(self: &Arc<Self>, is_bulk: bool) -> Result<Place, BoxError> {
        if let Some(place) = self.free_place(is_bulk) {
            return Ok(place);
        }
        // Otherwise a burst would make a TLS handshake for each request, where one connection can carry them all.
        let _turn = if self.may_share() { timeout(SHARED_DIAL_WAIT, self.dialling.lock()).await.ok() } else { None };
        if let Some(place) = self.free_place(is_bulk) {
            return Ok(place);
        }
        // A dial that outlasts this request still serves the next one.
        tokio::spawn(self.clone().dial()).await?
    }

    fn free_place(&self, is_bulk: bool) -> Option<Place> {
        let mut members = lock(&self.members);
        members.retain(Member::is_worth_keeping);
        members.iter().find(|member| member.has_room(is_bulk)).cloned().map(Place)
    }

    fn may_share(&self) -> bool {
        lock(&self.members).last().is_none_or(|member| matches!(*lock(&member.connection), Connection::Http2(..)))
    }

    async fn dial(self: Arc<Self>) -> Result<Place, BoxError> {
        let socket = self.dialer.clone().oneshot(self.server.clone()).await?;
        let connection = Mutex::new(Connection::handshake(socket).await?);
        let member = Arc::new(Member { connection, last_used: Mutex::new(Instant::now()) });
        lock(&self.members).push(member.clone());
        Ok(Place(member))
    }
}

impl Member {
    /// Each reference but the pool's is a [`Place`].
    fn requests(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    fn has_room(self: &Arc<Self>, is_bulk: bool) -> bool {
        let capacity = lock(&self.connection).capacity();
        let reserved = if is_bulk { RESERVED_STREAMS.min(capacity / 2) } else { 0 };
        self.requests() < capacity - reserved
    }

    fn is_worth_keeping(self: &Arc<Self>) -> bool {
        let connection = lock(&self.connection);
        let idle_timeout = match *connection {
            Connection::Http1(_) => HTTP1_IDLE_TIMEOUT,
            Connection::Http2(..) => HTTP2_IDLE_TIMEOUT,
        };
        !connection.is_closed() && (self.requests() > 0 || lock(&self.last_used).elapsed() < idle_timeout)
    }
}

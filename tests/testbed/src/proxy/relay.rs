//! The proxy's server side.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, watch};

use super::{Fault, Request};
use crate::{api::Transport, lock};

pub type Hook = Arc<dyn Fn(&Request) -> Fault + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// What befalls every open connection.
#[derive(Clone, Copy)]
pub enum Mishap {
    Cut,
    Silence,
}

pub struct Relay {
    pub upstream: String,
    pub transport: Transport,
    pub authorization: HeaderValue,
    pub hook: Mutex<Hook>,
    pub requests: Mutex<Vec<Request>>,
    /// The resources whose watches are stalled.
    pub stalled: watch::Sender<BTreeSet<String>>,
    pub mishaps: broadcast::Sender<Mishap>,
}

impl Relay {
    pub async fn accept(self: Arc<Self>, listener: std::net::TcpListener) -> Result<()> {
        let listener = TcpListener::from_std(listener)?;
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            tokio::spawn(self.clone().converse(stream));
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let mut mishaps = self.mishaps.subscribe();
        let service = service_fn(|request| self.answer(request));
        let mut connection = pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            mishap = mishaps.recv() => if let Ok(Mishap::Silence) = mishap {
                std::future::pending().await
            },
            _ = &mut connection => {}
        }
    }

    /// An error closes the connection.
    async fn answer(&self, incoming: http::Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = incoming.into_parts();
        let body = body.collect().await?.to_bytes();
        let mut request = Request { method: head.method, uri: head.uri, body, at: Instant::now(), status: None };
        let hook = lock(&self.hook).clone();
        let fault = hook(&request);
        let index = {
            let mut requests = lock(&self.requests);
            requests.push(request.clone());
            requests.len() - 1
        };

        match &fault {
            Fault::Hold(gate) => gate.pass().await,
            Fault::OnlyJson => _ = head.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json")),
            Fault::Query(query) => request.uri = format!("{}?{query}", request.path()).parse()?,
            _ => {}
        }
        let response = match fault {
            Fault::Status(code) => refusal(code.try_into()?)?,
            _ => self.forward(request, head.headers).await?,
        };
        lock(&self.requests)[index].status = Some(response.status().as_u16());
        match fault {
            Fault::LoseReply => bail!("the reply is lost on purpose"),
            Fault::HoldReply(gate) => gate.pass().await,
            _ => {}
        }
        Ok(response)
    }

    async fn forward(&self, request: Request, headers: http::HeaderMap) -> Result<Response<Body>> {
        let mut outgoing = http::Request::new(Full::new(request.body.clone()));
        *outgoing.method_mut() = request.method.clone();
        *outgoing.uri_mut() = format!("{}{}", self.upstream, request.uri).parse()?;
        *outgoing.headers_mut() = headers;
        outgoing.headers_mut().insert(header::AUTHORIZATION, self.authorization.clone());
        let response = self.transport.request(outgoing).await?;
        if !request.is_watch() {
            return Ok(response.map(BodyExt::boxed_unsync));
        }
        let stalled = self.stalled.subscribe();
        let when_flowing = move |frame| {
            let (mut stalled, request) = (stalled.clone(), request.clone());
            async move {
                let _ = stalled.wait_for(|stalled| !stalled.iter().any(|resource| request.is_about(resource))).await;
                frame
            }
        };
        Ok(response.map(|events| StreamBody::new(BodyStream::new(events).then(when_flowing)).boxed_unsync()))
    }
}

/// An error as the API server words one.
fn refusal(code: StatusCode) -> Result<Response<Body>> {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "message": "refused by the testbed's proxy",
    });
    let mut response = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    if code == StatusCode::TOO_MANY_REQUESTS {
        response = response.header(header::RETRY_AFTER, "1");
    }
    Ok(response.body(Full::from(status.to_string()).map_err(|never| match never {}).boxed_unsync())?)
}

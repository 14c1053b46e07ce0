//! The administrator's way to the API server, in plain JSON.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Method, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use serde_json::Value;

use crate::Object;

pub(crate) type Transport = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// HTTPS with the certificates of `config`, and without retries or deadlines.
pub(crate) fn transport(config: &kube::Config) -> Result<Transport> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    Ok(Client::builder(TokioExecutor::new()).build(config.rustls_https_connector_with_connector(tcp)?))
}

/// Its connections belong to the runtime that first used them, so each test gets its own from the cluster.
#[derive(Clone)]
pub struct Api {
    pub(crate) url: String,
    pub(crate) transport: Transport,
}

impl Api {
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Creates an object from a manifest with `apiVersion`, `kind` and, if it is namespaced, `metadata.namespace`.
    pub async fn create(&self, manifest: Value) -> Result<Object> {
        let collection = collection_of(&manifest).context("a manifest needs an apiVersion and a kind")?;
        let created = self.expect(Method::POST, &collection, Some(&manifest)).await?;
        let name = created["metadata"]["name"].as_str().context("the created object has no name")?;
        Ok(self.object(format!("{collection}/{name}")))
    }

    /// A handle on the object at `path`, which need not exist.
    pub fn object(&self, path: impl Into<String>) -> Object {
        Object { api: self.clone(), path: path.into() }
    }

    /// The items of the collection at `path`.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.expect(Method::GET, path, None).await?["items"].take())?)
    }

    /// Sends a request that must succeed. The body of a PATCH is a merge patch.
    pub async fn expect(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let (status, reply) = self.send(method.clone(), path, body).await?;
        ensure!(status.is_success(), "{method} {path}: {status}: {}", String::from_utf8_lossy(&reply));
        Ok(serde_json::from_slice(&reply)?)
    }

    /// Sends a request and returns whatever the answer is.
    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(StatusCode, Bytes)> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header(header::CONTENT_TYPE, content_type)
            .body(body.map(Value::to_string).unwrap_or_default().into())?;
        let (head, reply) = self.transport.request(request).await.with_context(|| path.to_owned())?.into_parts();
        Ok((head.status, reply.collect().await?.to_bytes()))
    }
}

fn collection_of(manifest: &Value) -> Option<String> {
    let version = manifest["apiVersion"].as_str()?;
    let kind = kube::core::GroupVersionKind::gvk("", "", manifest["kind"].as_str()?);
    let plural = kube::core::ApiResource::from_gvk(&kind).plural;
    let root = if version.contains('/') { "apis" } else { "api" };
    Some(match manifest["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{version}/{plural}"),
    })
}

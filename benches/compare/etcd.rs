//! Reading and writing etcd's values, by the few fields of its gRPC API that this takes.

use anyhow::{Context, Result, ensure};
use http::uri::PathAndQuery;
use prost::Message;
use testbed::Cluster;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

/// The most operations that etcd takes in one transaction.
pub const MAX_PUTS: usize = 128;

pub struct Etcd(Channel);

#[derive(Message)]
pub struct Put {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
}

#[derive(Message)]
struct RequestOp {
    #[prost(message, required, tag = 2)]
    request_put: Put,
}

#[derive(Message)]
struct TxnRequest {
    #[prost(message, repeated, tag = 2)]
    success: Vec<RequestOp>,
}

#[derive(Message)]
struct TxnResponse {
    #[prost(bool, tag = 2)]
    succeeded: bool,
}

#[derive(Message)]
struct RangeRequest {
    #[prost(string, tag = 1)]
    key: String,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = 2)]
    kvs: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes, tag = 5)]
    value: Vec<u8>,
}

impl Etcd {
    pub async fn connect(cluster: &Cluster) -> Result<Self> {
        Ok(Self(Endpoint::from_shared(cluster.etcd()?.url().to_owned())?.connect().await?))
    }

    pub async fn get(&self, key: &str) -> Result<Vec<u8>> {
        let mut reply: RangeResponse = self.call("/etcdserverpb.KV/Range", RangeRequest { key: key.into() }).await?;
        Ok(reply.kvs.pop().with_context(|| format!("etcd has no {key}"))?.value)
    }

    /// All of them get the same revision.
    pub async fn put(&self, puts: impl IntoIterator<Item = Put>) -> Result<()> {
        let success = puts.into_iter().map(|request_put| RequestOp { request_put }).collect();
        let reply: TxnResponse = self.call("/etcdserverpb.KV/Txn", TxnRequest { success }).await?;
        ensure!(reply.succeeded, "etcd refused a transaction");
        Ok(())
    }

    async fn call<Reply>(&self, method: &'static str, request: impl Message + 'static) -> Result<Reply>
    where
        Reply: Message + Default + 'static,
    {
        let mut client = tonic::client::Grpc::new(self.0.clone());
        client.ready().await?;
        let reply =
            client.unary(tonic::Request::new(request), PathAndQuery::from_static(method), ProstCodec::default());
        Ok(reply.await.context(method)?.into_inner())
    }
}

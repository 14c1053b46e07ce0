//! Fetches lists as protobuf, which the API server encodes several times faster, for a watcher that reads only JSON.
//!
//! The watcher parses a page at once, and a list from the API server's cache comes as one page of any size. So each
//! reply is read as it arrives, and handed on in small pages under a continue token of our own.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use kube::{client::Body, core::ObjectList};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, Take};
use tokio_util::io::StreamReader;

use super::{
    error::ApiError,
    kinds::{Kind, Slim},
    protobuf::{MAGIC, MEDIA_TYPE, Message},
    request::{Request, Sender, read, within},
    schema::{LIST_META, Schema},
};

const ACCEPT: &str = "application/vnd.kubernetes.protobuf, application/json";
/// Large clusters raise the API server's own minute, and client-go has no limit. This one is for a proxy that hangs.
const LIST_LIMIT: Duration = Duration::from_secs(600);
const OUR_TOKEN: &str = "rest-of-the-reply";
const PAGE_BYTES: usize = 32 << 10;
/// Several times what etcd stores in one object.
const MAX_OBJECT_BYTES: u64 = 16 << 20;
/// The keys of the fields 1 and 2. An envelope's field 2 is the list, which has its metadata in 1 and its items in 2.
const FIELD_1: u64 = 1 << 3 | 2;
const FIELD_2: u64 = 2 << 3 | 2;

/// A version that no object of this kind exceeds yet.
pub async fn current_version<K: Kind>(sender: &Sender) -> Result<u64, ApiError> {
    let list = sender.fetch::<ObjectList<Slim<K>>>(Request::list_one::<Slim<K>>()).await?;
    let version = list.and_then(|list| list.metadata.resource_version?.parse().ok());
    version.ok_or_else(|| ApiError::unreadable("the list has no version"))
}

/// Answers the list requests of one watcher.
pub struct Pager {
    sender: Sender,
    action: String,
    schema: Schema,
    unfinished: Option<Reply>,
}

impl Pager {
    pub fn new(sender: Sender, action: String, schema: Schema) -> Self {
        Self { sender, action, schema, unfinished: None }
    }

    pub async fn page(&mut self, url: String) -> Result<Bytes, ApiError> {
        let unfinished = self.unfinished.take().filter(|_| url.contains(OUR_TOKEN));
        let mut reply = if let Some(reply) = unfinished {
            reply
        } else {
            let reply = self.sender.open(&Request::collection(self.action.clone(), url, ACCEPT, LIST_LIMIT)).await?;
            if !reply.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(MEDIA_TYPE.as_bytes())) {
                return read(reply, LIST_LIMIT).await;
            }
            in_time(Reply::open(reply.into_body())).await?
        };
        let page = in_time(reply.page(self.schema)).await?;
        self.unfinished = (reply.list.limit() > 0).then_some(reply);
        Ok(page.into())
    }
}

async fn in_time<T>(reading: impl Future<Output = io::Result<T>>) -> Result<T, ApiError> {
    within(LIST_LIMIT, async { reading.await.map_err(ApiError::unreadable) }).await
}

struct Reply {
    /// Limited to the length that the envelope gives. A list that is cut short must not pass for a whole one, or the
    /// rest would count as deleted.
    list: Take<StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>>,
    metadata: Value,
}

impl Reply {
    async fn open(body: Body) -> io::Result<Self> {
        let chunks = body.into_data_stream().map_err(|error| io::Error::other(ApiError::connection(error)));
        let mut reader = StreamReader::new(chunks.boxed());
        if reader.read_u32().await?.to_be_bytes() != *MAGIC {
            return Err(io::Error::other("it is not Kubernetes' protobuf"));
        }
        while varint(&mut reader).await? != FIELD_2 {
            value(&mut reader).await?;
        }
        let length = varint(&mut reader).await?;
        Ok(Self { list: reader.take(length), metadata: Value::Object(Default::default()) })
    }

    async fn page(&mut self, schema: Schema) -> io::Result<Vec<u8>> {
        let (mut page, mut separator) = (br#"{"items":["#.to_vec(), "");
        while self.list.limit() > 0 && page.len() < PAGE_BYTES {
            match (varint(&mut self.list).await?, value(&mut self.list).await?) {
                (FIELD_1, metadata) => self.metadata = serde_json::to_value(Message(LIST_META, &metadata))?,
                (FIELD_2, item) => {
                    page.extend(std::mem::replace(&mut separator, ",").bytes());
                    serde_json::to_writer(&mut page, &Message(schema, &item))?;
                }
                _ => {}
            }
        }
        let mut metadata = self.metadata.clone();
        if self.list.limit() > 0 {
            metadata["continue"] = OUR_TOKEN.into();
        } else {
            // Only a connection that was read to its end is used again.
            tokio::io::copy_buf(self.list.get_mut(), &mut tokio::io::sink()).await?;
        }
        page.extend(format!(r#"],"metadata":{metadata}}}"#).bytes());
        Ok(page)
    }
}

async fn varint(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = reader.read_u8().await?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(io::Error::other("a number that never ends"))
}

/// A length, and that many bytes.
async fn value(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = varint(reader).await?;
    if length > MAX_OBJECT_BYTES {
        return Err(io::Error::other(format!("an object of {length} bytes")));
    }
    let mut bytes = vec![0; length as usize];
    reader.read_exact(&mut bytes).await.map(|_| bytes)
}

#[cfg(test)]
mod tests;

//! Lists objects, decoding each as its bytes arrive, so that no list is ever in memory whole.

use std::{io, marker::PhantomData, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use kube::client::Body;
use prost::{Message, decode_length_delimiter};
use tokio_util::{
    codec::{Decoder, FramedRead},
    io::StreamReader,
};

use super::{
    Api, ApiError, Selection,
    api::{Request, escape, within},
    error::{Action, Cause},
    wire::{self, MAGIC, Resource},
};

/// Bounds the API server's memory and etcd's replies; ours does not depend on it.
const PAGE_SIZE: usize = 2500;
/// How long a list may send nothing. With the time that a connection may idle in the pool, it bounds how long a silent
/// one goes unnoticed.
const PATIENCE: Duration = Duration::from_secs(30);
/// Several times what etcd stores in one object.
pub(super) const MAX_OBJECT_BYTES: usize = 16 << 20;

pub struct Listing<R> {
    api: Api,
    selection: Selection,
    /// The query for the page to ask for next.
    next_page: Option<String>,
    page: Option<(Action, Frames<Part, Cause>)>,
    version: u64,
    kind: PhantomData<R>,
}

pub(super) type Frames<T, E> = BoxStream<'static, Result<T, E>>;

pub(super) fn frames<D>(body: Body, decoder: D) -> Frames<D::Item, D::Error>
where
    D: Decoder<Item: Send, Error: Send> + Send + 'static,
{
    FramedRead::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)), decoder).boxed()
}

impl<R: Resource> Listing<R> {
    /// A list that is not `consistent` comes from the API server's cache: fast, but of any age.
    pub fn new(api: Api, selection: Selection, consistent: bool) -> Self {
        let query = if consistent { format!("limit={PAGE_SIZE}") } else { "resourceVersion=0".into() };
        Self { api, selection, next_page: Some(query), page: None, version: 0, kind: PhantomData }
    }

    /// The version to watch from, once the list has ended.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub async fn next(&mut self) -> Result<Option<R>, ApiError> {
        loop {
            let Some((action, parts)) = &mut self.page else {
                let Some(query) = self.next_page.take() else { return Ok(None) };
                let request = Request::collection::<R>("list", &self.selection, &query);
                let parts = frames(self.api.open(&request, PATIENCE).await?, Splitter::Magic);
                self.page = Some((request.action, parts));
                continue;
            };
            match within(PATIENCE, parts.try_next()).await.map_err(|cause| action.failed(cause))? {
                Some(Part::Item(bytes)) => {
                    return R::decode(bytes).map(Some).map_err(|error| action.failed(error.into()));
                }
                Some(Part::Meta(meta)) => {
                    self.version = wire::version(&meta.resource_version);
                    let token = wire::text(&meta.continue_token);
                    self.next_page =
                        (!token.is_empty()).then(|| format!("limit={PAGE_SIZE}&continue={}", escape(&token)));
                }
                None => self.page = None,
            }
        }
    }
}

enum Part {
    Meta(wire::ListMeta),
    Item(Bytes),
}

/// Splits a list into its parts. The envelope's field 2 holds the list, whose field 1 is its metadata and whose
/// field 2 repeats for each item. All fields on the way are a one-byte key, a length and that many bytes.
enum Splitter {
    Magic,
    Envelope,
    List { remaining: usize },
}

impl Decoder for Splitter {
    type Item = Part;
    type Error = Cause;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Part>, Cause> {
        const FIELD_1: u8 = 1 << 3 | 2;
        const FIELD_2: u8 = 2 << 3 | 2;
        loop {
            if matches!(self, Self::Magic) && buffer.len() >= MAGIC.len() {
                if buffer.split_to(MAGIC.len()) != MAGIC {
                    return Err(Cause::not_protobuf());
                }
                *self = Self::Envelope;
            }
            if matches!(self, Self::Magic) {
                return Ok(None);
            }
            // A length ends with the first byte whose top bit is clear.
            let Some(header) = buffer.iter().skip(1).position(|byte| byte & 0x80 == 0).map(|at| at + 2) else {
                return Ok(None);
            };
            let (key, length) = (buffer[0], decode_length_delimiter(&buffer[1..])?);
            if matches!(self, Self::Envelope) && key == FIELD_2 {
                buffer.advance(header);
                *self = Self::List { remaining: length };
                continue;
            }
            if length > MAX_OBJECT_BYTES {
                return Err(Cause::Unreadable(format!("an object of {length} bytes")));
            }
            if buffer.len() < header + length {
                return Ok(None);
            }
            buffer.advance(header);
            let field = buffer.split_to(length).freeze();
            if let Self::List { remaining: remaining @ 1.. } = self {
                *remaining = remaining.saturating_sub(header + length);
                match key {
                    FIELD_1 => return Ok(Some(Part::Meta(wire::ListMeta::decode(field)?))),
                    FIELD_2 => return Ok(Some(Part::Item(field))),
                    _ => {}
                }
            }
        }
    }

    /// A list that is cut short must not pass for a whole one, or the rest would count as deleted.
    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Part>, Cause> {
        match self.decode(buffer)? {
            None if !matches!(self, Self::List { remaining: 0 }) => {
                Err(Cause::Unreadable("the list is cut short".into()))
            }
            part => Ok(part),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    fn field(number: u8, value: &[u8]) -> Vec<u8> {
        let mut field = vec![number << 3 | 2];
        prost::encode_length_delimiter(value.len(), &mut field).unwrap();
        [&field, value].concat()
    }

    fn split(bytes: &[u8], chunk: usize) -> Result<Vec<Vec<u8>>, Cause> {
        let (mut splitter, mut buffer, mut items) = (Splitter::Magic, BytesMut::new(), Vec::new());
        for chunk in bytes.chunks(chunk) {
            buffer.extend_from_slice(chunk);
            while let Some(part) = splitter.decode(&mut buffer)? {
                if let Part::Item(item) = part {
                    items.push(item.to_vec());
                }
            }
        }
        splitter.decode_eof(&mut buffer).map(|_| items)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_list_splits_however_it_arrives_and_never_when_cut_short(
            items in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 0..5),
            chunk in 1..400_usize,
            cut in any::<prop::sample::Index>(),
        ) {
            let list = [field(1, &field(2, b"42"))].into_iter().chain(items.iter().map(|item| field(2, item)));
            let body = [MAGIC, &field(1, b"type"), &field(2, &list.flatten().collect::<Vec<_>>())].concat();
            prop_assert_eq!(split(&[&body[..], &field(3, b""), &field(4, b"")].concat(), chunk).unwrap(), items);
            prop_assert!(split(&body[..cut.index(body.len())], chunk).is_err());
        }

        #[test]
        fn noise_is_never_a_list(noise in prop::collection::vec(any::<u8>(), 0..64)) {
            prop_assert!(split(&[MAGIC, &[0x12, 0xff, 0x7f], &noise].concat(), 7).is_err());
        }
    }
}

use std::future::ready;

use futures::stream;
use k8s_openapi::api::{
    core::v1::PersistentVolume,
    storage::v1::{CSINode, VolumeAttachment},
};
use proptest::prelude::*;
use serde::de::DeserializeOwned;

use super::*;
use crate::{
    k8s::{
        fixtures::{peer, streamed},
        slim,
    },
    model::{Source, fixtures::seeded},
};

fn field(number: u8, value: &[u8]) -> Vec<u8> {
    let mut field = vec![number << 3 | 2];
    prost::encode_length_delimiter(value.len(), &mut field).unwrap();
    [&field, value].concat()
}

fn named(name: &[u8]) -> Vec<u8> {
    field(1, &field(1, name))
}

fn encode(items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let items = items.into_iter().flat_map(|item| field(2, &item));
    let list: Vec<u8> = field(1, &field(2, b"42")).into_iter().chain(items).collect();
    [&MAGIC[..], &field(1, b"type"), &field(2, &list)].concat()
}

/// The pages of a reply that arrives in chunks of this size.
#[tokio::main(flavor = "current_thread")]
async fn pages<K: Kind>(body: &[u8], chunk: usize) -> Result<Vec<Vec<K::Model>>, ApiError> {
    let chunks: Vec<_> = body.chunks(chunk).map(Bytes::copy_from_slice).collect();
    let (sender, requests) = peer(move |_| {
        let mut reply = streamed(200, stream::iter(chunks.clone()));
        reply.headers_mut().insert(CONTENT_TYPE, MEDIA_TYPE.try_into().unwrap());
        ready(reply)
    });
    let mut pager = Pager::new(sender, "list".into(), K::SCHEMA);
    let (mut pages, mut token) = (Vec::new(), Some(String::new()));
    while let Some(next) = token {
        let page = pager.page(format!("/?continue={next}")).await?;
        let page: ObjectList<Slim<K>> = serde_json::from_slice(&page).unwrap();
        assert!(page.metadata.resource_version.is_some());
        token = page.metadata.continue_.filter(|token| !token.is_empty());
        pages.push(page.items.into_iter().map(|item| item.model).collect());
    }
    assert_eq!(requests.lock().unwrap().len(), 1);
    Ok(pages)
}

/// Compares two replies of a real API server. The JSON is read whole, so a field that a schema lacks shows.
fn assert_same<K: Kind + DeserializeOwned, T: PartialEq + std::fmt::Debug>(
    whole: fn(K) -> T,
    listed: fn(K::Model) -> T,
) {
    let path = format!("{}/tests/fixtures/lists/{}", env!("CARGO_MANIFEST_DIR"), K::URL_PATH_SEGMENT);
    let [json, protobuf] = ["json", "pb"].map(|format| std::fs::read(format!("{path}.{format}")).unwrap());
    let expected: Vec<_> = serde_json::from_slice::<ObjectList<K>>(&json).unwrap().into_iter().map(whole).collect();
    assert!(!expected.is_empty());
    let from_json = serde_json::from_slice::<ObjectList<Slim<K>>>(&json).unwrap().into_iter().map(|item| item.model);
    assert_eq!(from_json.map(listed).collect::<Vec<_>>(), expected);
    assert_eq!(pages::<K>(&protobuf, 4096).unwrap().concat().into_iter().map(listed).collect::<Vec<_>>(), expected);
}

#[test]
fn every_kind_and_every_source_of_a_volume_reads_the_same_as_protobuf_and_as_json() {
    assert_same::<PersistentVolume, _>(slim::volume, |volume| volume);
    assert_same::<VolumeAttachment, _>(slim::attachment, |attachment| attachment);
    let node = |node| slim::node(node, "native.example.com");
    assert_same::<CSINode, _>(node, node);
}

#[test]
fn a_long_reply_is_handed_on_in_small_pages() {
    let names: Vec<_> = (0..1000).map(|index| format!("{index:0250}")).collect();
    let pages = pages::<VolumeAttachment>(&encode(names.iter().map(|name| named(name.as_bytes()))), 4096).unwrap();
    assert!(pages.iter().all(|page| page.len() < 250));
    assert!(pages.concat().iter().map(|item| &*item.meta.name).eq(&names));
}

#[test]
fn an_odd_object_does_not_fail_its_list() {
    let far_future = field(9, &[1 << 3, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]);
    let newer_source = field(2, &field(2, &field(15, b"new")));
    let odd = [field(1, &[field(1, b"\xff\""), far_future].concat()), newer_source].concat();
    let items = pages::<VolumeAttachment>(&encode([odd, named(b"next")]), 4096).unwrap().concat();
    assert_eq!((&*items[0].meta.name, items[0].meta.deleting), ("\u{fffd}\"", true));
    assert_eq!((&items[0].source, &*items[1].meta.name), (&Source::Unknown, "next"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_list_is_read_however_it_arrives_and_never_when_cut_short(
        names in prop::collection::vec(".{0,200}", 0..5),
        chunk in 1..400_usize,
        cut in any::<prop::sample::Index>(),
    ) {
        let body = encode(names.iter().map(|name| named(name.as_bytes())));
        let items = pages::<VolumeAttachment>(&[&body[..], &field(3, b""), &field(4, b"")].concat(), chunk).unwrap().concat();
        prop_assert!(items.iter().map(|item| &*item.meta.name).eq(&names));
        prop_assert!(pages::<VolumeAttachment>(&body[..cut.index(body.len())], chunk).is_err());
    }

    #[test]
    fn noise_is_never_a_list(noise in prop::collection::vec(any::<u8>(), 0..64)) {
        prop_assert!(pages::<VolumeAttachment>(&[&MAGIC[..], &[0x12, 0xff, 0x7f], &noise].concat(), 7).is_err());
    }
}

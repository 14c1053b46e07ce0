use std::future::ready;

use futures::stream;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::core::ObjectList;
use proptest::prelude::*;

use super::*;
use crate::{
    k8s::{
        fixtures::{peer, streamed},
        kinds::{Kind, Slim},
    },
    model::{Attachment, Source, fixtures::seeded},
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
async fn pages(body: &[u8], chunk: usize) -> Result<Vec<Vec<Attachment>>, ApiError> {
    let chunks: Vec<_> = body.chunks(chunk).map(Bytes::copy_from_slice).collect();
    let (sender, requests) = peer(move |_| {
        let mut reply = streamed(200, stream::iter(chunks.clone()));
        reply.headers_mut().insert(CONTENT_TYPE, MEDIA_TYPE.try_into().unwrap());
        ready(reply)
    });
    let mut pager = Pager::new(sender, "list".into(), VolumeAttachment::SCHEMA);
    let (mut pages, mut token) = (Vec::new(), Some(String::new()));
    while let Some(next) = token {
        let page = pager.page(format!("/?continue={next}")).await?;
        let page: ObjectList<Slim<VolumeAttachment>> = serde_json::from_slice(&page).unwrap();
        assert_eq!(page.metadata.resource_version.unwrap(), "42");
        token = page.metadata.continue_;
        pages.push(page.items.into_iter().map(|item| item.model).collect());
    }
    assert_eq!(requests.lock().unwrap().len(), 1);
    Ok(pages)
}

#[test]
fn a_long_reply_is_handed_on_in_small_pages() {
    let names: Vec<_> = (0..1000).map(|index| format!("{index:0250}")).collect();
    let pages = pages(&encode(names.iter().map(|name| named(name.as_bytes()))), 4096).unwrap();
    assert!(pages.iter().all(|page| page.len() < 250));
    assert!(pages.concat().iter().map(|item| &*item.meta.name).eq(&names));
}

#[test]
fn an_odd_object_does_not_fail_its_list() {
    let far_future = field(9, &[1 << 3, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]);
    let newer_source = field(2, &field(2, &field(15, b"new")));
    let odd = [field(1, &[field(1, b"\xff\""), far_future].concat()), newer_source].concat();
    let items = pages(&encode([odd, named(b"next")]), 4096).unwrap().concat();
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
        let items = pages(&[&body[..], &field(3, b""), &field(4, b"")].concat(), chunk).unwrap().concat();
        prop_assert!(items.iter().map(|item| &*item.meta.name).eq(&names));
        prop_assert!(pages(&body[..cut.index(body.len())], chunk).is_err());
    }

    #[test]
    fn noise_is_never_a_list(noise in prop::collection::vec(any::<u8>(), 0..64)) {
        prop_assert!(pages(&[&MAGIC[..], &[0x12, 0xff, 0x7f], &noise].concat(), 7).is_err());
    }
}

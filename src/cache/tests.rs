use super::*;
use crate::model::{Meta, fixtures::*};

fn at(version: u64, mut attachment: Attachment) -> Attachment {
    attachment.meta.version = version;
    attachment
}

/// How many of our attachments changed.
fn list(cache: &mut Cache, attachments: impl IntoIterator<Item = Attachment>) -> usize {
    let events =
        [Event::Init].into_iter().chain(attachments.into_iter().map(Event::InitApply)).chain([Event::InitDone]);
    let changes = events.flat_map(|event| cache.apply_attachment(event));
    changes.filter(|change| matches!(change, CacheEvent::Attachment(_))).count()
}

fn listed(attachments: impl IntoIterator<Item = Attachment>) -> Cache {
    let mut cache = Cache::new(driver());
    list(&mut cache, attachments);
    cache
}

fn reply(cache: &mut Cache, attachment: Attachment) {
    cache.apply_attachment_reply(attachment);
}

fn versions(cache: &Cache) -> String {
    cache.attachments().iter().map(|it| format!("{}@{} ", it.meta.name, it.meta.version)).collect()
}

#[test]
fn an_older_event_never_overrides_a_reply() {
    let mut cache = listed([attachment("v", "n")]);
    reply(&mut cache, at(5, attached("v", "n")));
    for event in [at(3, intended("v", "n")), at(5, attached("v", "n"))] {
        assert!(cache.apply_attachment(Event::Apply(event)).is_empty());
        assert_eq!(versions(&cache), "v-n@5 ");
    }
}

#[test]
fn the_reply_to_the_last_finalizers_removal_outlasts_an_event_of_its_version() {
    let held = at(5, deleting(attached("v", "n")));
    let mut cache = listed([attached("v", "n")]);
    reply(&mut cache, Attachment { meta: Meta { finalizers: [].into(), ..held.meta.clone() }, ..held.clone() });
    assert!(cache.apply_attachment(Event::Apply(held)).is_empty());
}

#[test]
fn a_late_reply_neither_overrides_nor_revives() {
    let mut cache = listed([at(5, attached("v", "n"))]);
    reply(&mut cache, at(3, intended("v", "n")));
    assert_eq!(versions(&cache), "v-n@5 ");
    cache.apply_attachment(Event::Delete(at(7, attached("v", "n"))));
    reply(&mut cache, at(6, attached("v", "n")));
    assert_eq!(versions(&cache), "");
}

#[test]
fn the_handlers_get_the_object_of_a_deleted_event_and_none_from_a_list() {
    let mut cache = listed([attachment("v", "n"), attachment("w", "n")]);
    let last = |changes: Vec<CacheEvent>| match &changes[0] {
        CacheEvent::Attachment(update) => update.deleted_event.as_deref().cloned(),
        _ => panic!("no attachment has changed"),
    };
    assert_eq!(last(cache.apply_attachment(Event::Delete(intended("v", "n")))), Some(intended("v", "n")));
    cache.apply_attachment(Event::Init);
    assert_eq!(last(cache.apply_attachment(Event::InitDone)), None);
}

#[test]
fn a_relist_drops_what_it_omits_and_yields_only_to_replies_that_came_during_it() {
    let mut cache = listed(["gone", "kept", "restored"].map(|volume| at(100, attachment(volume, "n"))));
    reply(&mut cache, at(101, intended("restored", "n")));
    for event in [Event::Init, Event::InitApply(at(100, attachment("gone", "n"))), Event::Init] {
        assert!(cache.apply_attachment(event).is_empty());
    }
    reply(&mut cache, at(102, intended("kept", "n")));
    for listed in [at(100, attachment("kept", "n")), at(3, attachment("restored", "n"))] {
        cache.apply_attachment(Event::InitApply(listed));
    }
    let changes = cache.apply_attachment(Event::InitDone);
    assert!(matches!(changes[..], [CacheEvent::Attachment(_), CacheEvent::ForeignAttachmentsListed]));
    assert_eq!(versions(&cache), "kept-n@102 restored-n@3 ");
    assert!(!cache.is_named("gone"));
}

#[test]
fn attachments_are_found_by_disk_through_any_volume() {
    let foreign = Attachment { attacher: "other".into(), ..attached("v", "c") };
    let mut cache = listed([intended("v", "a"), attachment("alias", "b"), attachment("w", "a"), foreign]);
    for volume in [volume("v"), Volume { spec: Ok(spec("handle-v")), ..volume("alias") }, volume("w")] {
        cache.apply_volume(Event::Apply(volume));
    }
    let found = |cache: &Cache, place| {
        let found = cache.attachments_of(DiskKey::of(&driver().name, "handle-v"), place);
        Vec::from_iter(std::collections::BTreeSet::from_iter(found.map(|it| it.meta.name.to_string()))).join(" ")
    };
    let places = [Place::Any, Place::Id("id-a"), Place::Id("id-b"), Place::Node("b")];
    assert_eq!(places.map(|place| found(&cache, place)), ["alias-b v-a", "v-a", "", "alias-b"]);

    cache.apply_volume(Event::Apply(volume("alias")));
    cache.apply_volume(Event::Delete(volume("v")));
    assert_eq!(found(&cache, Place::Any), "v-a");
}

#[test]
fn of_other_drivers_only_the_use_of_a_volume_is_kept() {
    let foreign = |volume| Attachment { attacher: "other".into(), ..attached(volume, "n") };
    let mut cache = listed([foreign("v"), foreign("w")]);
    cache.apply_volume(Event::Apply(Volume { spec: Err("nfs".into()), ..volume("v") }));
    assert!(cache.volume("v").is_none() && cache.attachment("v-n").is_none());
    assert_eq!(["v", "w"].map(|volume| cache.is_named(volume)), [true, true]);

    list(&mut cache, [foreign("w")]);
    assert_eq!(["v", "w"].map(|volume| cache.is_named(volume)), [false, true]);
    let events = cache.apply_attachment(Event::Delete(foreign("w")));
    assert!(
        matches!(&events[..], [CacheEvent::ForeignAttachmentDeleted(name)] if &**name == "w") && !cache.is_named("w")
    );
}

use super::*;
use crate::model::fixtures::*;

fn at(version: u64, mut attachment: Attachment) -> Attachment {
    attachment.meta.version = version;
    attachment
}

fn watch(cache: &mut Cache, event: Event<Attachment>) -> Vec<Update<Attachment>> {
    cache.apply_attachment(News::Watched(event))
}

fn end(version: u64) -> Event<Attachment> {
    Event::ListEnded { version, consistent: true }
}

fn listed(version: u64, attachments: impl IntoIterator<Item = Attachment>) -> Cache {
    let mut cache = Cache::new(driver());
    for event in [Event::ListBegun].into_iter().chain(attachments.into_iter().map(Event::Listed)).chain([end(version)])
    {
        watch(&mut cache, event);
    }
    cache
}

fn versions(cache: &Cache) -> Vec<(&str, u64)> {
    cache.attachments().map(|attachment| (&*attachment.meta.name, attachment.meta.version)).collect()
}

#[test]
fn an_older_event_never_overrides_a_reply() {
    let mut cache = listed(1, [attachment("v", "n")]);
    cache.apply_attachment(News::Reply(at(5, attached("v", "n"))));
    assert!(watch(&mut cache, Event::Changed(at(3, claimed("v", "n")))).is_empty());
    assert!(watch(&mut cache, Event::Deleted(at(4, claimed("v", "n")))).is_empty());
    assert_eq!(versions(&cache), [("v-n", 5)]);
}

#[test]
fn a_late_reply_neither_overrides_nor_revives() {
    let mut cache = listed(5, [at(5, attached("v", "n"))]);
    cache.apply_attachment(News::Reply(at(3, claimed("v", "n"))));
    assert_eq!(versions(&cache), [("v-n", 5)]);
    watch(&mut cache, Event::Deleted(at(6, attached("v", "n"))));
    cache.apply_attachment(News::Reply(at(5, attached("v", "n"))));
    assert_eq!(versions(&cache), []);
}

#[test]
fn a_relist_drops_what_it_omits_unless_a_reply_is_newer() {
    let mut cache = listed(1, ["gone", "kept", "read"].map(|volume| attachment(volume, "n")));
    watch(&mut cache, Event::ListBegun);
    watch(&mut cache, Event::Listed(attachment("gone", "n")));
    watch(&mut cache, Event::ListBegun);
    for reply in [at(2, claimed("read", "n")), at(9, claimed("new", "n")), at(9, claimed("kept", "n"))] {
        cache.apply_attachment(News::Reply(reply));
    }
    watch(&mut cache, Event::Listed(attachment("kept", "n")));
    assert_eq!(watch(&mut cache, end(5)).len(), 2);
    assert_eq!(versions(&cache), [("kept-n", 9), ("new-n", 9)]);
    assert!(!cache.is_named(&"gone".into()));
}

#[test]
fn a_relist_follows_a_restored_etcd_back() {
    let mut cache = listed(100, [at(100, attached("v", "n"))]);
    for event in [Event::ListBegun, Event::Listed(at(3, attachment("v", "n"))), end(4)] {
        watch(&mut cache, event);
    }
    cache.apply_attachment(News::Reply(at(5, attachment("w", "n"))));
    assert_eq!(versions(&cache), [("v-n", 3), ("w-n", 5)]);
}

#[test]
fn a_successor_of_the_same_name_means_that_its_predecessor_vanished() {
    let mut cache = listed(1, [attached("v", "n")]);
    let mut successor = at(3, attachment("v", "n"));
    successor.meta.uid = "second".into();
    let updates = watch(&mut cache, Event::Changed(successor.clone()));
    assert_eq!(&*updates[0].vanished().unwrap().meta.uid, "uid-v-n");
    assert!(cache.may_be_mounted(&"handle-v".into(), &successor));
    cache.apply_attachment(News::Missing(attached("v", "n").meta));
    assert_eq!(versions(&cache), [("v-n", 3)]);

    cache.note_detached(&claimed("v", "n"));
    assert!(!cache.may_be_mounted(&"handle-v".into(), &successor));
}

#[test]
fn a_detached_attachment_leaves_nothing_mounted() {
    let mut cache = listed(1, [attached("v", "n")]);
    cache.note_detached(&attached("v", "n"));
    watch(&mut cache, Event::Deleted(at(2, attached("v", "n"))));
    assert!(!cache.may_be_mounted(&"handle-v".into(), &attachment("v", "n")));
}

#[test]
fn attachments_are_found_by_handle_through_any_volume() {
    let foreign = Attachment { attacher: "other".into(), ..attached("v", "c") };
    let mut cache = listed(1, [claimed("v", "a"), attachment("alias", "b"), attachment("w", "a"), foreign]);
    for volume in [volume("v"), Volume { spec: Ok(spec("handle-v")), ..volume("alias") }, volume("w")] {
        cache.apply_volume(News::Watched(Event::Changed(volume)));
    }
    let found: Vec<_> = cache.attachments_of(&"handle-v".into()).map(|found| found.meta.name.to_string()).collect();
    assert_eq!(found, ["v-a", "alias-b"]);
}

#[test]
fn of_other_drivers_only_the_use_of_a_volume_is_kept() {
    let mut cache = listed(1, [Attachment { attacher: "other".into(), ..attached("v", "n") }]);
    cache.apply_volume(News::Watched(Event::Changed(Volume { spec: Err("nfs".into()), ..volume("v") })));
    assert!(cache.is_named(&"v".into()));
    assert!(cache.volume("v").is_none() && cache.attachment("v-n").unwrap().record.is_none());

    watch(&mut cache, Event::Deleted(at(2, attached("v", "n"))));
    assert!(!cache.may_be_mounted(&"handle-v".into(), &attachment("v", "n")));
}

use super::*;
use crate::{
    model::{OrphanKind::*, fixtures},
    plugin::{
        decide::fixtures::{Edit, World},
        objects::{Claim, CsiNode, PodSource, Startup},
    },
};

fn misnamed(world: &mut World, node: &str) {
    world.request_as(&format!("csi-{}", "0".repeat(64)), "data", node).core.attached = true;
}

/// Each case's outcome, or the reason for its refusal, must hold the given text.
fn check(cases: &[(Edit, &str)], guard: impl Fn(&Snapshot) -> Decided<String>) {
    for (index, (edit, expected)) in cases.iter().enumerate() {
        let outcome = World::with(*edit).decide(&guard).unwrap_or_else(|reason| reason);
        assert!(outcome.contains(expected), "case {index}: {expected:?} is not in {outcome:?}");
    }
}

#[test]
#[rustfmt::skip]
fn attaching() {
    check(&[
        (|_| {}, "Create"),
        (|w| _ = w.request("a"), "Exists"),
        (|w| _ = w.detach("a"), "WaitOut"),
        (|w| _ = w.request("b"), "node b holds it"),
        (|w| _ = w.detach("b"), "node b holds it until"),
        (|w| { w.volume("alias", "disk"); w.request_as("x", "alias", "b"); }, "node b holds it"),
        (|w| { w.volume("other", "other"); w.request_as("x", "other", "b"); w.pod("db", "other", "b"); }, "Create"),
        (|w| { w.volume("alias", "disk"); w.pod("db", "alias", "b"); }, "pod ns/db on node b"),
        (|w| w.pod("db", "data", "b").volumes[0].source = PodSource::Inline(Ok(fixtures::spec("disk"))), "pod ns/db"),
        (|w| w.pod("db", "data", "b").stopped = true, "pod ns/db"),
        (|w| w.pod("db", "data", "b").phase = "Failed".into(), "Create"),
        (|w| { w.attach("b"); w.profile().access_modes.read_only_many = true }, "Create"),
        (|w| w.edit::<Volume>("data").core.meta.deleting = true, "is being deleted"),
        (|w| { w.pod("db", "data", "b"); w.edit::<Volume>("data").claim = None }, "pod ns/db"),
        (|w| { w.pod("db", "data", "b"); w.edit::<Claim>("ns/data").phase = "Lost".into() }, "pod ns/db"),
        (|w| { w.attach("b"); w.profile().access_modes.read_only_many = true; w.volume("alias", "disk") }, "node b holds it"),
        (|w| misnamed(w, "b"), "node b holds it"),
        (|w| w.hide::<Pod>(), "hidden: list pods"),
        (|w| { w.pod("db", "data", "b"); w.hide::<Claim>() }, "hidden: get persistentvolumeclaims"),
        (|w| w.hide::<CsiDriver>(), "Create"),
        (|w| _ = w.orphan("b", NeverAttached), "may be attached to node b"),
        (|w| _ = w.orphan("a", MaybeMounted), "Create"),
        (|w| w.orphan("a", EarlierNodeID).orphans[0].node_id = "id-old".into(), "as id-old"),
        (|w| w.orphan("a", MaybeMounted).truncated = true, "more orphans"),
        (|w| { w.orphan("b", Listed); let noted = w.edit::<Volume>("data").clone(); w.put("alias", noted); w.volume("data", "disk") }, "may be attached to node b"),
        (|w| { w.orphan("b", MaybeMounted); w.profile().access_modes.read_write_many = true }, "Create"),
        (|w| w.use_on("b"), "node b reports it in use"),
        (|w| { w.use_on("b"); w.kill("b") }, "node b reports it in use"),
        (|w| { w.use_on("b"); w.shut_down("b") }, "Create"),
    ], |snapshot| attach(snapshot, "data", &"a".into()).map(|step| format!("{step:?}")));
}

#[test]
#[rustfmt::skip]
fn detaching() {
    check(&[
        (|w| w.use_on("b"), "deletes 0"),
        (|w| _ = w.attach("b"), "deletes 1"),
        (|w| { w.attach("b"); w.request_as("x", "data", "b"); }, "deletes 2"),
        (|w| { w.attach("b"); w.volume("data", "replaced") }, "deletes 1"),
        (|w| w.attach("b").core.record = fixtures::intended("other", "b").record, "deletes 0"),
        (|w| { misnamed(w, "b"); w.use_on("b") }, "in use"),
        (|w| { w.attach("b"); w.remove::<Volume>("data") }, "deletes 1"),
        (|w| { w.attach("b"); w.remove::<Volume>("data"); w.use_on("b") }, "in use"),
        (|w| { w.attach("b"); w.volume("alias", "disk"); w.pod("db", "alias", "b"); }, "used by pod ns/db"),
        (|w| w.attach("b").core.mark = Some(Box::new(crate::model::Mark::parse(b"?"))), "may be mounted by hand"),
        (|w| { w.attach("b"); w.pod("db", "data", "b"); w.edit::<Claim>("ns/data").uid = "new".into() }, "used by pod ns/db"),
        (|w| { w.attach("b"); w.pod("db", "data", "b"); w.remove::<Volume>("data") }, "used by pod ns/db"),
        (|w| { w.attach("b"); w.remove::<Node>("b") }, "it is unknown whether"),
        (|w| { w.attach("b"); w.hide::<Node>() }, "forbidden to get nodes"),
        (|w| _ = w.orphan("b", NeverAttached), "--force detaches"),
    ], |snapshot| detach::plan(snapshot, "data", &"b".into(), false).map(|plan| format!("deletes {}", plan.attachments.len())));
}

#[test]
#[rustfmt::skip]
fn detaching_by_force() {
    check(&[
        (|w| { w.attach("b"); w.use_on("b"); w.pod("db", "data", "b"); }, "used by pod ns/db on node b; node b reports"),
        (|w| { w.attach("b"); w.hide::<Pod>() }, "forbidden to list pods"),
        (|w| _ = w.orphan("b", MaybeMounted), "ends id-b"),
        (|w| { w.orphan("b", MaybeMounted); w.remove::<CsiNode>("b") }, "ends id-b"),
        (|w| { w.orphan("b", MaybeMounted); w.pod("db", "data", "b"); }, "used by pod ns/db"),
        (|w| { w.orphan("b", MaybeMounted); w.request("a"); w.use_on("a") }, "ends id-b"),
        (|w| { w.orphan("b", MaybeMounted); w.attach("a"); w.profile().access_modes.read_write_many = true }, "ends id-b"),
        (|w| { w.orphan("b", MaybeMounted); w.attach("a"); }, "storage system"),
        (|w| { w.orphan("b", MaybeMounted); w.detach("a"); }, "storage system"),
        (|w| { w.orphan("b", MaybeMounted); w.use_on("a"); w.web().startup = Startup::Mounted(None) }, "storage system"),
        (|w| w.orphan("b", EarlierNodeID).orphans[0].node_id = "id-old".into(), "now has the ID id-b"),
        (|w| { w.orphan("b", MaybeMounted); w.hide::<Node>() }, "hidden: list nodes"),
    ], |snapshot| {
        let plan = detach::plan(snapshot, "data", &"b".into(), true)?;
        let ended = plan.orphan.map(|it| it.note.node_id).unwrap_or_default();
        Ok(format!("ends {ended}, despite {}", plan.risks.join("; ")))
    });
}

#[test]
#[rustfmt::skip]
fn a_node_is_free_only_without_orphans_and_mounts() {
    for volume in [Some("data"), None] {
        check(&[
            (|w| { w.orphan("a", MaybeMounted); w.use_on("a") }, "left: []"),
            (|w| _ = w.orphan("b", Listed), "may be attached to node b"),
            (|w| w.use_on("b"), "in use"),
            (|w| { w.use_on("b"); w.shut_down("b") }, "left: []"),
        ], |snapshot| leftovers(snapshot, volume, &"b".into()).map(|left| format!("left: {left:?}")));
    }
}

#[test]
#[rustfmt::skip]
fn retrying_a_node() {
    check(&[
        (|w| _ = w.request("a"), "retries 1"),
        (|w| _ = w.request("b"), "retries 0"),
        (|w| _ = w.attach("a"), "retries 1"),
        (|w| { w.attach("a"); w.web().startup = Startup::Mounted(None) }, "retries 0"),
        (|w| { w.detach("a"); w.hide::<Pod>() }, "retries 1"),
    ], |snapshot| {
        let choice = Choice { volume: None, node: Some(&"a".into()), driver: None };
        retry(snapshot, &choice).map(|chosen| format!("retries {}", chosen.len()))
    });
}

#[test]
#[rustfmt::skip]
fn mounting() {
    check(&[
        (|w| _ = w.attach("a"), "attachment: Some"),
        (|w| _ = w.put(&fixtures::driver().name, CsiDriver { attach_required: false, ..CsiDriver::default() }), "attachment: None"),
        (|w| _ = w.request("a"), "is not attached"),
        (|w| misnamed(w, "a"), "is not attached"),
        (|w| { w.attach("a"); w.remove::<CsiNode>("a") }, "does not list driver"),
        (|w| { w.attach("a"); w.request_as("x", "data", "a").core.meta.deleting = true }, "is being deleted"),
        (|w| { w.attach("a"); w.detach("b"); }, "node b holds it"),
        (|w| { w.attach("a"); w.orphan("b", MaybeMounted); }, "may be attached to node b"),
        (|w| { w.attach("a"); w.use_on("b") }, "node b reports it in use"),
        (|w| { w.attach("a"); w.hide::<CsiNode>() }, "hidden: get csinodes"),
    ], |snapshot| mount(snapshot, "data", &fixtures::spec("disk"), &"a".into(), "id-a").map(|found| format!("{found:?}")));
}

#[test]
fn a_disk_is_one_under_each_spelling_of_its_handle() {
    let world = || {
        World::with(|world| {
            for (name, node, place) in [("data", "a", "UNSPECIFIED/zones/UNSPECIFIED"), ("alias", "b", "p/zones/z")] {
                world.volume(name, &format!("projects/{place}/disks/d"));
                let spec = world.edit::<Volume>(name).core.spec.as_mut().unwrap();
                std::sync::Arc::make_mut(&mut spec.profile).driver = "pd.csi.storage.gke.io".into();
                let core = &mut world.request_as(name, name, node).core;
                (core.attacher, core.attached) = ("pd.csi.storage.gke.io".into(), true);
            }
        })
    };
    let refusal = world().decide(|snapshot| attach(snapshot, "data", &"a".into())).unwrap_err();
    assert!(refusal.contains("node b holds it"), "{refusal}");
    assert_eq!(world().decide(resolve::multi_attached).unwrap().len(), 2);
}

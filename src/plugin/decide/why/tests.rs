use super::*;
use crate::{
    model::{SecretRef, fixtures, names},
    plugin::{
        decide::fixtures::{Edit, NOW, World, disk, error},
        objects::{Claim, CsiDriver, CsiNode, Lease, PodVolume},
    },
};

fn lease(world: &mut World, holder: Option<&str>, renewed: i64) {
    world.request("a").core.meta.finalizers = [fixtures::driver().finalizer].into();
    let lease = Lease { holder: holder.map(Text::from), renewed, duration: 15 };
    world.put(&format!("system/{}", names::lease(&disk().driver)), lease);
}

fn secret() -> Option<std::sync::Arc<SecretRef>> {
    Some(SecretRef { namespace: "ns".into(), name: "login".into() }.into())
}

fn no_attach(world: &mut World) {
    world.put(&disk().driver, CsiDriver { attach_required: false, ..CsiDriver::default() });
}

fn limit(world: &mut World, limit: usize) {
    world.edit::<CsiNode>("a").0[0].limit = Some(limit);
    world.request_as("other", "other", "a");
    world.request("a").error = error("full");
}

/// The first broken link, and the next step.
#[rustfmt::skip]
const CASES: &[(Edit, &str, &str)] = &[
    (|w| w.remove::<Claim>("ns/data"), "claim ns/data: not found", "Create"),
    (|w| { w.edit::<Claim>("ns/data").volume = None; w.web().node = None }, "not bound", "describe pvc data -n ns"),
    (|w| w.remove::<Volume>("data"), "PersistentVolume data: not found", "Keep the claim"),
    (|w| w.edit::<Volume>("data").claim = None, "mismatch", "whose data"),
    (|w| w.edit::<Volume>("data").spec = Err("odd".into()), "cannot be translated to CSI: odd", "Retain"),
    (|w| { w.edit::<Volume>("data").deleting = true; w.attach("a"); }, "trouble is in the mount", "kubelet"),
    (|w| w.remove::<Node>("a"), "node a: not found", "scheduled anew"),
    (|w| { w.edit::<Node>("a").managed = false; w.attach("a"); }, "trouble is in the mount", "kubelet"),
    (|w| limit(w, 1), "volume limit, with 1 of 1", "--node a"),
    (|w| limit(w, 2), "the attach fails: full", "delete nothing"),
    (|w| _ = w.attach("b"), "held by node b, where no pod uses it; not mounted", "detach data --node b"),
    (|w| { w.attach("b"); w.use_on("b") }, "still mounted there", "powered off"),
    (|w| w.attach("b").mark = Some(Ok(Default::default())), "by hand", "unmount"),
    (|w| w.detach("b").error = error("busy"), "its detach fails: busy", "would leak"),
    (|w| { w.volume("alias", "disk"); w.pod("db", "alias", "b"); w.request_as("x", "alias", "b"); }, "for pod ns/db", "Stop ns/db"),
    (|w| { w.attach("b"); w.hide::<Node>() }, "held by node b", "list --node b"),
    (|w| { w.attach("b"); w.profile().access_modes.read_write_many = true }, "wanted but missing", "kube-controller-manager"),
    (|w| { w.attach("a"); w.profile().node_stage_secret = secret() }, "Secret ns/login: not found", "Create"),
    (|w| { w.attach("a"); w.profile().publish_secret = secret() }, "trouble is in the mount", "kubelet"),
    (|w| lease(w, Some("x"), NOW - 15), "attaching for", "not answered"),
    (|w| lease(w, Some("x"), NOW - 16), "no live attacher: Lease system/", "controller pod"),
    (|w| { no_attach(w); w.profile().node_publish_secret = secret() }, "Secret ns/login: not found", "Create"),
    (|w| { lease(w, Some("x"), -1); w.request("a").error = error("no") }, "the attach fails: no", "delete nothing"),
    (|w| { lease(w, Some("x"), 1); w.request("a").error = error("no") }, "has expired", "controller pod"),
    (|w| lease(w, None, NOW), "no live attacher: nobody holds", "controller pod"),
    (|w| w.detach("a").error = error("busy"), "the detach fails: busy", "would leak"),
    (|w| { w.request("a").error = error("no"); w.hide::<Volume>() }, "the attach fails: no", "delete nothing"),
];

fn chains(edit: Edit) -> Vec<Chain> {
    World::with(edit).decide(|facts| explain(facts, "ns/web", NOW)).unwrap().chains
}

#[test]
fn the_first_broken_link_is_marked() {
    for (edit, link, next) in CASES {
        let chain = &chains(*edit)[0];
        let broken: Vec<_> = chain.links.iter().filter(|link| link.health == Health::Broken).collect();
        assert!(matches!(broken[..], [only] if only.text.contains(link)), "{link}: {chain:#?}");
        assert!(chain.next.as_ref().unwrap().contains(next), "{next}: {chain:#?}");
    }
}

#[test]
fn an_attached_volume_is_blamed_only_if_nothing_else_is() {
    let running = chains(|world| {
        world.attach("a");
        world.web().phase = "Running".into();
    });
    let beside_a_broken_one = chains(|world| {
        world.attach("a");
        let source = PodSource::Claim { key: "ns/absent".into(), ephemeral: false };
        world.web().volumes.push(PodVolume { name: "other".into(), source });
    });
    assert_eq!((&running[0].next, &beside_a_broken_one[0].next), (&None, &None));
}

#[test]
fn an_unregistered_driver_that_needs_no_attachment_is_only_noted() {
    let chain = &chains(|world| {
        no_attach(world);
        world.remove::<CsiNode>("a");
    })[0];
    let odd: Vec<_> = chain.links.iter().map(|link| link.health).filter(|it| *it != Health::Sound).collect();
    assert_eq!(odd, [Health::Noted], "{chain:#?}");
}

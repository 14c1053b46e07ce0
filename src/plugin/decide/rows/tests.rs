use super::{State::*, *};
use crate::plugin::{
    decide::fixtures::{Edit, World, disk, error},
    objects::{ClaimOwner, PodSource},
};

/// The node and state of each row.
type Rows = &'static [(&'static str, State)];

#[rustfmt::skip]
const CASES: &[(&str, Edit, Rows)] = &[
    ("no attachment", |_| {}, &[("a", WantedButMissing)]),
    ("requested", |w| _ = w.request("a"), &[("a", Attaching)]),
    ("attached", |w| _ = w.attach("a"), &[("a", Attached)]),
    ("under another name", |w| w.request_as("x", "data", "a").core.attached = true, &[("a", Attached)]),
    ("attach error", |w| w.request("a").error = error("no"), &[("a", Failing)]),
    ("deleted", |w| _ = w.detach("a"), &[("a", Detaching)]),
    ("detach error", |w| w.detach("a").error = error("no"), &[("a", Failing)]),
    ("left behind", |w| _ = w.attach("b"), &[("a", WantedButMissing), ("b", AttachedButUnwanted)]),
    ("mounted", |w| { w.attach("b"); w.use_on("b") }, &[("a", WantedButMissing), ("b", StillMounted)]),
    ("mounted, no attachment", |w| w.use_on("b"), &[("a", WantedButMissing), ("b", StillMounted)]),
    ("volume gone", |w| { w.attach("b"); w.use_on("b"); w.remove::<Volume>("data") }, &[("b", StillMounted)]),
    ("two pods, two volumes, one disk", |w| { w.volume("alias", "disk"); w.pod("db", "alias", "a"); }, &[("a", WantedButMissing)]),
    ("on two nodes", |w| { w.attach("a"); w.attach("b"); }, &[("a", MultiAttached), ("b", MultiAttached)]),
    ("on two nodes by two names", |w| { w.attach("a"); w.volume("alias", "disk"); w.request_as("x", "alias", "b").core.attached = true }, &[("a", MultiAttached), ("b", MultiAttached)]),
    ("shared", |w| { w.attach("a"); w.attach("b"); w.profile().access_modes.read_write_many = true }, &[("a", Attached), ("b", AttachedButUnwanted)]),
    ("node deleted", |w| { w.attach("a"); w.remove::<Node>("a") }, &[("a", NodeMissing)]),
    ("node dead", |w| { w.attach("a"); w.kill("a") }, &[("a", NodeNotReady)]),
    ("orphan", |w| _ = w.orphan("b", crate::model::OrphanKind::MaybeMounted), &[("a", WantedButMissing), ("b", State::Orphan)]),
    ("finished", |w| w.web().phase = "Succeeded".into(), &[]),
    ("stopped", |w| w.web().stopped = true, &[]),
    ("unscheduled", |w| w.web().node = None, &[]),
    ("unmanaged", |w| w.edit::<Node>("a").managed = false, &[]),
    ("unbound", |w| w.edit::<Claim>("ns/data").phase = "Pending".into(), &[]),
    ("mismatched", |w| w.edit::<Claim>("ns/data").uid = "new".into(), &[]),
    ("not owned", |w| w.web().volumes[0].source = PodSource::Claim { key: "ns/data".into(), owner: ClaimOwner::Pod }, &[]),
    ("no attach", |w| _ = w.put(&disk().driver, CsiDriver { attach_required: false, ..CsiDriver::default() }), &[]),
];

#[test]
fn desired_against_actual() {
    for (case, edit, expected) in CASES {
        let rows = World::with(*edit).decide(all).unwrap();
        assert_eq!(rows.iter().map(|row| (&*row.node, row.state)).collect::<Vec<_>>(), *expected, "{case}");
    }
}

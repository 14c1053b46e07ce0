use super::{State::*, *};
use crate::plugin::{
    decide::fixtures::{Edit, World, disk, error},
    objects::{GroupPolicy, PodSource},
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
    ("finished", |w| w.web().phase = "Succeeded".into(), &[]),
    ("stopped", |w| w.web().stopped = true, &[]),
    ("unscheduled", |w| w.web().node = None, &[]),
    ("unmanaged", |w| w.edit::<Node>("a").managed = false, &[]),
    ("unbound", |w| w.edit::<Claim>("ns/data").phase = "Pending".into(), &[]),
    ("mismatched", |w| w.edit::<Claim>("ns/data").uid = "new".into(), &[]),
    ("not owned", |w| w.web().volumes[0].source = PodSource::Claim { key: "ns/data".into(), ephemeral: true }, &[]),
    ("no attach", |w| _ = w.put(&disk().driver, CsiDriver { attach_required: false, group_policy: GroupPolicy::None }), &[]),
];

#[test]
fn desired_against_actual() {
    for (case, edit, expected) in CASES {
        let rows = World::with(*edit).decide(all).unwrap();
        assert_eq!(rows.iter().map(|row| (&*row.node, row.state)).collect::<Vec<_>>(), *expected, "{case}");
    }
}

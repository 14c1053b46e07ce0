//! The decisions, case by case.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::runtime::watcher::Event;
use tokio::time::Instant;

use super::{departure::Witness, *};
use crate::{
    cache::Cache,
    model::{
        Abilities, AccessModes, Attachment, CallError, Code, Driver, Key, Mark, Node, Operation, Orphan, OrphanKind,
        Profile, PublishContext, Record, SecretRef, Sensitive, Source, Volume, fixtures::*, names,
    },
};

/// An attachment of the volume `v` to the node `n`, and what surrounds it.
#[derive(Clone)]
struct Case {
    driver: Driver,
    policy: Policy,
    attachment: Attachment,
    volume: Option<Volume>,
    node: Option<Node>,
    others: Vec<Attachment>,
    memos: BTreeMap<Key, Memo>,
}

fn case(attachment: Attachment) -> Case {
    let (policy, others, memos) = Default::default();
    Case { driver: driver(), policy, attachment, volume: Some(volume("v")), node: Some(node("n")), others, memos }
}

fn attaching() -> Case {
    case(attachment("v", "n"))
}

fn detaching() -> Case {
    case(deleting(attached("v", "n")))
}

fn marked(attachment: Attachment) -> Attachment {
    Attachment { mark: Some(Box::new(Ok(Mark { targets: ["/mnt/rescue".into()].into() }))), ..attachment }
}

fn by_go(attachment: Attachment) -> Attachment {
    Attachment { record: None, ..attachment }
}

/// The same under another name.
fn twin(attachment: Attachment) -> Attachment {
    Attachment { meta: crate::model::Meta { name: "twin".into(), uid: "twin".into(), ..attachment.meta }, ..attachment }
}

impl Case {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn with_profile(self, change: impl FnOnce(&mut Profile)) -> Self {
        let mut spec = spec("handle-v");
        change(Arc::make_mut(&mut spec.profile));
        Self { volume: Some(Volume { spec: Ok(spec), ..volume("v") }), ..self }
    }

    fn with_modes(self, modes: &[&str]) -> Self {
        self.with_profile(|profile| profile.access_modes = AccessModes::from_iter(modes))
    }

    fn with_handle(self, handle: &str) -> Self {
        Self { volume: Some(Volume { spec: Ok(spec(handle)), ..volume("v") }), ..self }
    }

    fn with_new_id(self) -> Self {
        Self { node: Some(Node { id: Some("new".into()), ..node("n") }), ..self }
    }

    fn with_newer_record(self) -> Self {
        self.with(|it| it.attachment.record = Record::read(br#"{"version":2}"#, &"".into(), "").map(Box::new))
    }

    fn with_another_handles_name(self) -> Self {
        self.with(|it| it.attachment.meta.name = names::attachment("another", &driver().name, "n").into())
    }

    fn beside(self, other: Attachment) -> Self {
        self.with(|it| it.others.push(other))
    }

    fn decide<T>(&self, decide: impl FnOnce(&View, &Subject) -> T) -> T {
        let mut cache = Cache::new(self.driver.clone());
        self.others.iter().for_each(|other| _ = cache.apply_attachment(Event::Apply(other.clone())));
        self.volume.clone().map(|volume| cache.apply_volume(Event::Apply(volume)));
        self.node.iter().cloned().chain([node("m")]).for_each(|node| _ = cache.apply_node(Event::Apply(node)));
        let view = View { driver: &self.driver, policy: &self.policy, objects: &cache, memos: &self.memos };
        let (attachment, volume) = (&self.attachment, self.volume.clone().map(Arc::new));
        decide(&view, &Subject { attachment, volume, node: self.node.as_ref() })
    }

    fn claims<T>(&self, decide: impl FnOnce(&View, &Target) -> T) -> T {
        self.decide(|view, _| decide(view, &Target::of(&self.attachment, view.objects.volume("v").as_deref()).unwrap()))
    }
}

#[test]
fn what_is_published_and_recorded() {
    let intended = || case(intended("v", "n"));
    let inline = attaching().with(|it| (it.volume, it.attachment.source) = (None, Source::Inline(spec("h"))));
    for (name, case, expected) in [
        ("new", attaching(), "handle-v id-n, recording id-n"),
        ("inline", inline, "h id-n, recording id-n"),
        ("again", intended(), "handle-v id-n, recording id-n"),
        ("a replaced node", intended().with_new_id(), "handle-v new, recording id-n new"),
        ("the annotation's ID", case(by_go(intended().attachment)).with_new_id(), "handle-v new, recording new"),
        ("a newer record", intended().with_newer_record().with_new_id(), "handle-v new, recording "),
    ] {
        let plan = case.decide(attach::plan).unwrap();
        let (call, recorded) = (plan.request(Default::default()), plan.record.map(|it| it.node_ids.join(" ")));
        let planned = format!("{} {}, recording {}", call.spec.handle, call.node_id, recorded.unwrap_or_default());
        assert_eq!(planned, expected, "{name}");
    }
}

#[test]
fn an_impossible_attach_names_the_culprit() {
    for (case, blames_volume, culprit) in [
        (attaching().with(|it| it.volume = None), true, "PersistentVolume \"v\" not found"),
        (attaching().with(|it| it.volume.as_mut().unwrap().meta.deleting = true), true, "is marked for deletion"),
        (attaching().with_modes(&["ReadOnlyMany", "ReadWriteOnce"]), true, "ReadOnlyMany and ReadWriteOnce"),
        (attaching().with_profile(|it| it.driver = "other".into()), true, "belongs to driver other"),
        (attaching().with_another_handles_name(), true, "name was made from another"),
        (case(intended("v", "n")).with_handle("other"), true, "but this attachment is for \"handle-v\""),
        (attaching().with(|it| it.attachment.source = Source::Unknown), false, "neither a PersistentVolume"),
        (attaching().with(|it| it.node = None), false, "CSINode \"n\" not found"),
        (attaching().with(|it| it.node.as_mut().unwrap().id = None), false, "does not contain driver"),
    ] {
        let refusal = case.decide(attach::plan).unwrap_err();
        assert!(refusal.to_string().contains(culprit), "{refusal}");
        assert_eq!(matches!(refusal, Refusal::Volume(_)), blames_volume, "{refusal}");
    }
}

#[test]
fn only_the_driver_can_give_the_code_that_fails_a_pod() {
    let call = attaching().decide(attach::plan).unwrap().request(Sensitive([("key".into(), "hunter2".into())].into()));
    for (code, from_driver, stored) in [
        (Code::ResourceExhausted, true, Some(8)),
        (Code::ResourceExhausted, false, None),
        (Code::DeadlineExceeded, false, Some(4)),
    ] {
        let failure =
            message::publish_failure(&call, &CallError { code, description: "bad hunter2".into(), from_driver });
        assert_eq!(failure.code, stored);
        assert!(failure.message.ends_with("desc = bad [hidden]"), "{}", failure.message);
    }
    assert_eq!(format!("{:?}", call.secrets), "<hidden>");
}

#[test]
fn a_publish_context_must_fit_the_status() {
    let check = |bytes| attach::check_size(&Sensitive([("k".to_owned(), "x".repeat(bytes))].into()));
    assert!(check((256 << 10) - 1).is_ok() && check(256 << 10).unwrap_err().contains("too large"));
}

#[test]
fn what_is_unpublished() {
    let secret = Some(Arc::new(SecretRef { namespace: "ns".into(), name: "recorded".into() }));
    let recorded = |change: &dyn Fn(Record) -> Record| {
        let record = change(attached("v", "n").record().unwrap().clone());
        detaching().with(|it| it.attachment.record = Some(Box::new(Ok(record))))
    };
    let with_secret = recorded(&|record| Record { secret: secret.clone(), ..record }).with(|it| it.volume = None);
    let by_go = || case(by_go(detaching().attachment));
    for (name, case, expected) in [
        ("plain", detaching(), "handle-v id-n"),
        ("never attached", case(deleting(intended("v", "n"))), "handle-v id-n"),
        ("withdrawn by an earlier release", recorded(&|it| Record { node_ids: [].into(), ..it }), "handle-v id-n"),
        ("no CSINode", detaching().with(|it| it.node = None), "handle-v id-n"),
        ("no volume", detaching().with(|it| it.volume = None), "handle-v id-n"),
        ("another volume of that name", detaching().with_handle("other"), "handle-v id-n"),
        ("no volume, but a recorded Secret", with_secret, "handle-v id-n ns/recorded"),
        ("a replaced node", detaching().with_new_id(), "handle-v new id-n"),
        ("by the Go attacher", by_go(), "handle-v id-n"),
        ("by the Go attacher, on a replaced node", by_go().with_new_id(), "handle-v new"),
    ] {
        let plan = case.decide(detach::plan).unwrap();
        let mut words =
            Vec::from_iter([&plan.target.handle].into_iter().chain(plan.node_ids()).map(|it| it.to_string()));
        words.extend(plan.target.secret.map(|secret| secret.to_string()));
        assert_eq!(words.join(" "), expected, "{name}");
    }
}

#[test]
fn an_impossible_detach_names_the_culprit() {
    let no_volume = || detaching().with(|it| it.volume = None);
    for (case, culprit) in [
        (no_volume().with(|it| it.attachment.record = None), "does not record its handle"),
        (no_volume().with_newer_record(), "has version 2"),
        (detaching().with_another_handles_name(), "does not fit the attachment's name"),
        (
            detaching().with(|it| (it.node, it.attachment.record, it.attachment.node_id) = (None, None, None)),
            "gives no ID",
        ),
        (detaching().with(|it| it.driver.can = Abilities::default()), "no longer offers"),
        (case(marked(detaching().attachment)), "mounted by hand at [\"/mnt/rescue\"]"),
        (detaching().with(|it| it.attachment.mark = Some(Box::new(Mark::parse(b"?")))), "may be mounted by hand"),
    ] {
        let refusal = case.decide(detach::plan).unwrap_err();
        assert!(refusal.to_string().contains(culprit), "{refusal}");
    }
}

#[test]
fn who_is_left_the_disk_on_a_node_id() {
    for (name, other, is_claimed) in [
        ("attached", attached("v", "n"), true),
        ("by the Go attacher", by_go(attached("v", "n")), true),
        ("with the finalizer", intended("v", "n"), true),
        ("untouched", attachment("v", "n"), false),
        ("deleted", deleting(attached("v", "n")), false),
        ("deleted, and mounted by hand", marked(deleting(attached("v", "n"))), true),
        ("on another node", attached("v", "m"), false),
        ("of another disk", attached("w", "n"), false),
    ] {
        let case = detaching().beside(twin(other));
        assert_eq!(case.claims(|view, target| claims::is_claimed(view, target, "id-n")), is_claimed, "{name}");
    }
}

#[test]
fn who_keeps_a_single_node_volume_off_a_second_node() {
    let on_old_machine = Attachment { node_id: Some("old".into()), ..attached("v", "m") };
    let blocks = |case: Case, orphan: Option<OrphanKind>| {
        let note =
            |kind| Orphan { node: "m".into(), node_id: "id-m".into(), time: Default::default(), kind, handle: None };
        let orphans = || Vec::from_iter(orphan.map(note));
        [false, true].map(|flag| {
            let case = case.clone().with(|it| it.policy.prevent_multi_attach = flag);
            case.claims(|view, target| claims::other_writer(view, &case.attachment, target, orphans)).is_some()
        })
    };
    let answered = Memo::default().with_answer();
    let unwritten =
        attaching().beside(intended("v", "m")).with(|it| _ = it.memos.insert(intended("v", "m").key(), answered));
    for (name, case, expected) in [
        ("attached", attaching().beside(attached("v", "m")), [true, true]),
        ("attached but for the status", unwritten, [true, true]),
        ("mounted by hand", attaching().beside(marked(deleting(attached("v", "gone")))), [true, true]),
        ("being detached", attaching().beside(deleting(attached("v", "m"))), [false, true]),
        ("being attached", attaching().beside(intended("v", "m")), [false, true]),
        ("on a deleted node", attaching().beside(attached("v", "gone")), [false, true]),
        ("on a replaced machine", attaching().beside(on_old_machine), [false, true]),
        ("untouched", attaching().beside(attachment("v", "m")), [false, false]),
        ("on the same node", attaching().beside(twin(attached("v", "n"))), [false, false]),
        ("multi-node", attaching().with_modes(&["ReadWriteMany"]).beside(attached("v", "m")), [false, false]),
        ("attached itself", case(attached("v", "n")).beside(attached("v", "m")), [false, false]),
    ] {
        assert_eq!(blocks(case, None), expected, "{name}");
    }
    let by_kind = OrphanKind::ALL.map(|kind| blocks(attaching(), Some(kind)));
    assert_eq!(by_kind, [[false, false], [false, false], [false, true], [false, true]]);
}

impl Memo {
    fn with_answer(mut self) -> Self {
        self.published = Some(PublishContext::default());
        self
    }
}

#[test]
fn what_an_attachment_leaves_when_it_goes() {
    type Change = fn(&mut Attachment, &mut Memo, &mut Witness);
    const UNDONE: Option<bool> = Some(true);
    const NOTED: Option<bool> = Some(false);
    fn without_election(memo: &mut Memo, witness: &mut Witness) {
        (memo.detach_due, witness.rival_timeout) = (Some(Instant::now()), Some(Duration::from_secs(3600)));
    }
    let cases: [(&str, Change, Option<bool>); 12] = [
        ("a deletion overtook the finalizer", |_, _, _| {}, UNDONE),
        ("it said attached", |last, _, _| last.attached = true, NOTED),
        ("the finalizer was stripped first", |last, _, _| last.meta.finalizers = [].into(), NOTED),
        ("only a list shows it gone", |_, _, witness| witness.saw_deleted_event = false, NOTED),
        ("another term began it", |_, memo, _| memo.wrote_finalizer = false, NOTED),
        (
            "before the leader has caught up",
            |_, memo, it| (memo.wrote_finalizer, it.has_caught_up) = (false, false),
            None,
        ),
        ("it was detached", |_, memo, _| memo.is_detached = true, None),
        ("its only ID is unpublished", |_, memo, _| memo.unpublished.push("id-n".into()), None),
        ("it was untouched", |last, _, _| *last = attachment("v", "n"), None),
        ("another pod may be at work", |_, memo, witness| without_election(memo, witness), None),
        ("but for a missing driver", |_, memo, it| (_, it.has_driver) = (without_election(memo, it), false), UNDONE),
        (
            "but for our publish",
            |_, memo, it| _ = (without_election(memo, it), memo.call_began(Operation::Attach)),
            UNDONE,
        ),
    ];
    for (name, change, expected) in cases {
        let (mut last, mut memo) = (intended("v", "n"), Memo::default());
        memo.wrote_finalizer = true;
        let mut witness =
            Witness { has_caught_up: true, has_driver: true, rival_timeout: None, saw_deleted_event: true };
        change(&mut last, &mut memo, &mut witness);
        let departure = attaching().decide(|view, _| departure::judge(view, &last, &memo, &witness));
        assert_eq!(departure.map(|departure| departure.was_never_attached), expected, "{name}");
    }
}

#[test]
fn a_publish_may_land_late_unless_the_driver_answered_each_of_this_term() {
    let error = |code, from_driver| Some(CallError { code, description: String::new(), from_driver });
    for (wrote_finalizer, error, expected) in [
        (true, None, false),
        (true, error(Code::Internal, true), false),
        (true, error(Code::DeadlineExceeded, true), true),
        (true, error(Code::Unavailable, false), true),
        (false, error(Code::Internal, true), true),
    ] {
        let mut memo = Memo::default();
        memo.wrote_finalizer = wrote_finalizer;
        memo.call_began(Operation::Attach);
        memo.call_ended(error.as_ref());
        assert_eq!(memo.may_publish_land_late(), expected, "{error:?}");
    }
}

#[test]
fn what_a_listing_finds() {
    let attachments = [attached("v", "n"), attached("lost", "n"), intended("landed", "n"), intended("slow", "n")];
    let leaving = [deleting(attached("left", "n")), deleting(attached("stuck", "n"))];
    let case = attaching().with(|it| it.others = attachments.iter().chain(&leaving).cloned().collect());
    let findings = case.decide(|view, _| {
        let (attachments, nodes) = (case.others.iter().cloned().map(Arc::new), ["n", "m"].map(node).map(Arc::new));
        let mut comparison =
            listing::Comparison::new(view, attachments.collect(), &nodes, ["handle-idle", "handle-left"]);
        let entries =
            [("v", "id-n id-m far"), ("landed", "id-n"), ("stuck", "id-n"), ("foreign", "id-m"), ("idle", "")];
        for (volume, node_ids) in entries {
            comparison.see(
                view,
                &format!("handle-{volume}"),
                &Vec::from_iter(node_ids.split_whitespace().map(Into::into)),
            );
        }
        comparison.finish(view)
    });
    let names = |found: &[Arc<Attachment>]| Vec::from_iter(found.iter().map(|it| &*it.meta.name)).join(" ");
    assert_eq!([names(&findings.missing), names(&findings.reached)], ["lost-n", "landed-n left-n"]);
    assert_eq!(Vec::from_iter(findings.unexpected.keys().map(|(_, node_id)| &**node_id)), ["id-m"]);
    assert_eq!(Vec::from_iter(findings.on_no_node), [crate::model::DiskKey::of(&driver().name, "handle-idle")]);
}

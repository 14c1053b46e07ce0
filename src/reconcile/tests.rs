//! The decisions, case by case. Each case answers every action, and lists the actions taken.

use std::sync::Arc;

use kube::runtime::watcher::Event;

use super::*;
use crate::{
    cache::Cache,
    model::{
        Abilities, AccessModes, CallError, Code, Node, Profile, Record, SecretRef, Secrets, Sensitive, Source,
        Unreadable, Volume, VolumeChange, fixtures::*, names,
    },
};

const ATTACH: &str = "lock, intent id-n + hold volume, publish handle-v id-n, mark attached";
const DETACH: &str = "lock, read, unpublish handle-v id-n, release";

struct Case {
    driver: Driver,
    attachment: Attachment,
    cached_volume: Option<Volume>,
    volume: Option<Volume>,
    node: Option<Node>,
    others: Vec<Attachment>,
    knowledge: Knowledge,
    progress: Progress,
    /// Outcomes that replace the usual one, once each, for the first step whose description starts so.
    faults: Vec<(&'static str, Outcome)>,
}

fn knowing_all() -> Knowledge {
    Knowledge { attachments_listed: true, nodes_current: true, handover_over: true, releasing: Vec::new() }
}

fn case(attachment: Attachment) -> Case {
    Case {
        driver: driver(),
        attachment,
        cached_volume: Some(volume("v")),
        volume: Some(volume("v")),
        node: Some(node("n")),
        others: Vec::new(),
        knowledge: knowing_all(),
        progress: Progress::default(),
        faults: Vec::new(),
    }
}

fn newer_record() -> Option<Box<Result<Record, Unreadable>>> {
    Record::read(br#"{"version":2}"#, &"".into(), "").map(Box::new)
}

fn attaching() -> Case {
    case(attachment("v", "n"))
}

fn detaching() -> Case {
    case(deleting(attached("v", "n")))
}

fn with_profile(change: impl FnOnce(&mut Profile)) -> Option<Volume> {
    let mut spec = spec("handle-v");
    change(Arc::make_mut(&mut spec.profile));
    Some(Volume { spec: Ok(spec), ..volume("v") })
}

fn with_secret() -> Option<Volume> {
    with_profile(|it| it.publish_secret = Some(Arc::new(SecretRef { namespace: "ns".into(), name: "login".into() })))
}

fn with_handle(handle: &str) -> Option<Volume> {
    Some(Volume { spec: Ok(spec(handle)), ..volume("v") })
}

fn being_deleted() -> Option<Volume> {
    let mut volume = volume("v");
    volume.meta.deleting = true;
    Some(volume)
}

fn node_with_id(id: &str) -> Option<Node> {
    Some(Node { id: Some(id.into()), ..node("n") })
}

fn refusal(code: Code) -> Outcome {
    Outcome::CallFailed(CallError { code, description: "no".into(), from_driver: true })
}

fn describe(request: &Request) -> String {
    match request {
        Request::GetAttachment(_) => "read".into(),
        Request::GetVolume(_) | Request::GetOtherVolume(_) => "read volume".into(),
        Request::GetNode(_) => "read node".into(),
        Request::PatchVolume(..) => "hold volume".into(),
        Request::GetSecret(secret) => format!("secret {secret}"),
        Request::Publish(call) => format!("publish {} {}", call.spec.handle, call.node_id),
        Request::Unpublish(call) => format!("unpublish {} {}", call.handle, call.node_id),
        Request::PatchAttachment(_, change) => match change {
            Change::PublishIntent { record: Some(record), .. } if record.is_withdrawn() => "withdraw".into(),
            Change::PublishIntent { record: Some(record), .. } => format!("intent {}", record.node_ids.join(" ")),
            Change::PublishIntent { .. } => "intent without record".into(),
            Change::RemoveIntent => "remove intent".into(),
            Change::Attached(_) => "mark attached".into(),
            Change::Failed(failure) => format!("report {:?} {}", failure.code, failure.message),
            Change::Detached => "mark detached".into(),
            Change::RemoveFinalizer => "release".into(),
        },
    }
}

impl Case {
    fn volume(self, volume: Option<Volume>) -> Self {
        Self { cached_volume: volume.clone(), volume, ..self }
    }

    fn attachment(mut self, change: impl FnOnce(&mut Attachment)) -> Self {
        change(&mut self.attachment);
        self
    }

    fn fault(mut self, step: &'static str, outcome: Outcome) -> Self {
        self.faults.push((step, outcome));
        self
    }

    fn next(&mut self) -> Action {
        let mut cache = Cache::new(self.driver.clone());
        self.others.iter().for_each(|other| _ = cache.apply_attachment(Event::Apply(other.clone())));
        self.cached_volume.clone().map(|volume| cache.apply_volume(Event::Apply(volume)));
        self.node.clone().map(|node| cache.apply_node(Event::Apply(node)));
        let (driver, policy, now) = (&self.driver, &Policy::default(), jiff::Timestamp::UNIX_EPOCH);
        let view = View { driver, policy, objects: &cache, knowledge: &self.knowledge, now };
        self.progress.look_at(&view, &self.attachment);
        reconcile(&view, &Orphans::default(), &self.attachment, &self.progress)
    }

    /// Runs one attempt.
    fn steps(&mut self) -> String {
        let (mut steps, mut retry) = (Vec::new(), None);
        while steps.len() < 20 && retry.is_none() {
            let requests = match self.next() {
                Action::Done => break,
                Action::Send(request) => vec![request],
                Action::SendBoth(both) => both.to_vec(),
                Action::Lock(lock) => {
                    steps.push(if lock.scope == LockScope::AllNodes {
                        "lock".into()
                    } else {
                        format!("lock {}", lock.node_id)
                    });
                    self.progress.set_lock(Some(lock));
                    continue;
                }
                Action::Fail(reason) => {
                    self.progress.fail(self.attachment.operation(), &reason);
                    continue;
                }
                other => {
                    steps.push(format!("{other:?}"));
                    break;
                }
            };
            steps.push(requests.iter().map(describe).collect::<Vec<_>>().join(" + "));
            retry = requests.iter().map(|request| self.perform(request)).max().flatten();
        }
        retry.inspect(|retry| self.progress.end_attempt(*retry));
        steps.join(", ")
    }

    fn perform(&mut self, request: &Request) -> Option<Retry> {
        self.progress.sending(request);
        let outcome = match self.faults.iter().position(|(step, _)| describe(request).starts_with(step)) {
            Some(at) => self.faults.remove(at).1,
            None => self.answer(request),
        };
        if let Outcome::Attachment(Some(current)) | Outcome::Patched(current) = &outcome {
            self.attachment = current.clone();
        }
        self.progress.record(self.attachment.operation(), request, &outcome)
    }

    fn answer(&mut self, request: &Request) -> Outcome {
        match request {
            Request::GetAttachment(_) => Outcome::Attachment(Some(self.attachment.clone())),
            Request::GetVolume(_) | Request::PatchVolume(..) => {
                let holding = matches!(request, Request::PatchVolume(_, VolumeChange::AddFinalizer));
                if let Some(volume) = self.volume.as_mut().filter(|volume| holding && !volume.meta.deleting) {
                    volume.meta = held(volume.meta.clone());
                }
                self.cached_volume = self.cached_volume.as_ref().and(self.volume.clone());
                Outcome::Volume(self.volume.clone())
            }
            Request::GetOtherVolume(_) => Outcome::Volume(None),
            Request::GetNode(_) => Outcome::Node(node_with_id("fresh")),
            Request::GetSecret(_) => Outcome::Secret(Sensitive([("key".into(), "hunter2".into())].into())),
            Request::Publish(_) => Outcome::Published(PublishContext::default()),
            Request::Unpublish(_) => Outcome::Unpublished,
            Request::PatchAttachment(_, change) => Outcome::Patched(changed(&self.attachment, &self.driver, change)),
        }
    }
}

fn check<const N: usize>(table: [(&str, Case, &str); N]) {
    for (name, mut case, expected) in table {
        assert_eq!(case.steps(), expected, "{name}");
    }
}

#[test]
fn attach() {
    let held_volume = Some(Volume { meta: held(meta("v")), ..volume("v") });
    let shared = with_profile(|it| it.access_modes = AccessModes::from_iter(["ReadWriteMany"]));
    check([
        ("new", attaching(), ATTACH),
        ("attached", case(attached("v", "n")), ""),
        (
            "before the term's list of CSINodes",
            Case { knowledge: Knowledge { nodes_current: false, ..knowing_all() }, ..attaching() },
            "read node, lock, intent fresh + hold volume, publish handle-v fresh, mark attached",
        ),
        (
            "no publish",
            Case { driver: Driver::new(&driver().name, Abilities::default()), ..attaching() },
            "mark attached",
        ),
        (
            "inline",
            attaching().volume(None).attachment(|it| it.source = Source::Inline(spec("h"))),
            "lock, intent id-n, publish h id-n, mark attached",
        ),
        (
            "multi-node",
            attaching().volume(shared),
            "lock id-n, intent id-n + hold volume, publish handle-v id-n, mark attached",
        ),
        (
            "secret",
            attaching().volume(with_secret()),
            "lock, secret ns/login, intent id-n + hold volume, publish handle-v id-n, mark attached",
        ),
        (
            "intended earlier",
            case(intended("v", "n")).volume(held_volume),
            "lock, read + read volume, publish handle-v id-n, mark attached",
        ),
        (
            "attached by an earlier leader",
            case(intended("v", "n")).fault("read", Outcome::Attachment(Some(attached("v", "n")))),
            "lock, read + hold volume",
        ),
        (
            "volume not cached yet",
            Case { cached_volume: None, ..attaching() },
            "read volume, lock, intent id-n + hold volume, publish handle-v id-n, mark attached",
        ),
        (
            "replaced node",
            Case { node: node_with_id("new"), ..case(intended("v", "n")) },
            "lock, intent id-n new + hold volume, publish handle-v new, mark attached",
        ),
        (
            "intended by the Go attacher, then a replaced node",
            Case { node: node_with_id("new"), ..case(intended("v", "n")).attachment(|it| it.record = None) },
            "lock, intent id-n new + hold volume, publish handle-v new, mark attached",
        ),
        (
            "a newer record is left alone",
            attaching().attachment(|it| it.record = newer_record()),
            "lock, intent without record + hold volume, publish handle-v id-n, mark attached",
        ),
        (
            "repair",
            Case { progress: Progress::repairing(), ..case(attached("v", "n")) },
            "lock, read + hold volume, publish handle-v id-n, mark attached",
        ),
    ]);
}

#[test]
fn an_impossible_attach_names_the_culprit_and_leaves_no_finalizer() {
    let modes = with_profile(|it| it.access_modes = AccessModes::from_iter(["ReadOnlyMany", "ReadWriteOnce"]));
    let hashed = |it: &mut Attachment| it.meta.name = names::attachment("earlier", &driver().name, "n").into();
    let no_secret = Outcome::Rejected("Secret \"ns/login\" not found".into());
    for (mut case, culprit) in [
        (attaching().volume(None), "PersistentVolume \"v\" not found"),
        (attaching().volume(being_deleted()), "PersistentVolume \"v\" is marked for deletion"),
        (Case { volume: being_deleted(), ..attaching() }, "PersistentVolume \"v\" is marked for deletion"),
        (Case { volume: None, ..attaching() }, "PersistentVolume \"v\" not found"),
        (attaching().volume(modes), "ReadOnlyMany and ReadWriteOnce"),
        (attaching().volume(with_profile(|it| it.driver = "other".into())), "belongs to driver other"),
        (attaching().attachment(hashed), "name was made from another"),
        (attaching().attachment(|it| it.source = Source::Unknown), "neither a PersistentVolume"),
        (Case { node: None, ..attaching() }, "CSINode \"n\" not found"),
        (Case { node: Some(Node { id: None, ..node("n") }), ..attaching() }, "does not contain driver"),
        (attaching().volume(with_secret()).fault("secret", no_secret), "ns/login"),
        (attaching().fault("hold", Outcome::Rejected("cannot patch persistentvolumes".into())), "persistentvolumes"),
    ] {
        let steps = case.steps();
        assert!(steps.split_once("report None ").is_some_and(|(_, message)| message.contains(culprit)), "{steps}");
        assert!(!steps.contains("publish") && case.attachment.meta.finalizers.is_empty(), "{steps}");
    }
}

#[test]
fn a_recorded_handle_never_changes() {
    let steps = case(intended("v", "n")).volume(with_handle("other")).steps();
    let error = r#"PersistentVolume "v" now has the handle "other", but this attachment is for "handle-v""#;
    assert_eq!(steps, format!("read volume, report None {error}"));
}

#[test]
fn an_intent_made_from_an_outdated_volume_is_made_again() {
    let mut case = Case { volume: with_handle("other"), ..attaching() };
    assert_eq!(
        case.steps(),
        "lock, intent id-n + hold volume, withdraw, remove intent, lock, intent id-n + read volume, publish other id-n, mark attached"
    );
}

#[test]
fn a_failed_write_is_retried_and_its_call_is_not() {
    let outage = || Outcome::Unanswered("500".into());
    let mut case = attaching().fault("mark attached", outage());
    assert_eq!([case.steps(), case.steps()], [ATTACH, "mark attached"]);
    let mut case = detaching().fault("release", outage());
    assert_eq!([case.steps(), case.steps()], [DETACH, "release"]);
}

#[test]
fn only_the_driver_can_give_the_code_that_fails_a_pod() {
    let report = |outcome| attaching().fault("publish", outcome).steps().rsplit_once("report ").unwrap().1.to_owned();
    let local = |code| Outcome::CallFailed(CallError { code, description: "no".into(), from_driver: false });
    assert_eq!(report(refusal(Code::ResourceExhausted)), "Some(8) rpc error: code = ResourceExhausted desc = no");
    assert_eq!(report(local(Code::ResourceExhausted)), "None rpc error: code = ResourceExhausted desc = no");
    assert_eq!(report(local(Code::DeadlineExceeded)), "Some(4) rpc error: code = DeadlineExceeded desc = no");
    let huge = Sensitive([("key".to_owned(), "x".repeat(256 << 10))].into());
    assert!(report(Outcome::Published(huge)).starts_with("None the driver's publish context is too large"));
}

#[test]
fn an_echoed_secret_stays_out_of_the_status() {
    let echo = || CallError { code: Code::Internal, description: "bad hunter2".into(), from_driver: true };
    for (case, call) in [(attaching(), "publish"), (detaching(), "unpublish")] {
        let steps = case.volume(with_secret()).fault(call, Outcome::CallFailed(echo())).steps();
        assert!(steps.ends_with("desc = bad [hidden]"), "{steps}");
    }
    assert_eq!(format!("{:?}", Secrets::default()), "<hidden>");
}

#[test]
fn detach() {
    let replaced = || Case { node: node_with_id("new"), ..detaching() };
    let both_ids = "lock, read, unpublish handle-v new, lock, read, unpublish handle-v id-n, release";
    let handover = |case| Case { knowledge: Knowledge { handover_over: false, ..knowing_all() }, ..case };
    let by_record = "lock id-n, read, unpublish handle-v id-n, release";
    let by_go = || detaching().attachment(|it| it.record = None);
    let twin = |attachment: Attachment| {
        let Attachment { node_id, record, .. } = attached("v", "n");
        vec![Attachment { node_id, record, ..attachment }]
    };
    let kept = |it: &mut Attachment| it.meta.finalizers = [driver().finalizer, "example.com/keep".into()].into();
    let secret = Some(Arc::new(SecretRef { namespace: "ns".into(), name: "recorded".into() }));
    let record = Record { secret, ..attached("v", "n").record().unwrap().clone() };
    check([
        ("plain", detaching(), DETACH),
        ("untouched", case(deleting(attachment("v", "n"))), ""),
        ("intended but never attached", case(deleting(intended("v", "n"))), DETACH),
        (
            "before the term's list",
            Case { knowledge: Knowledge { attachments_listed: false, ..knowing_all() }, ..detaching() },
            "Wait",
        ),
        ("during the handover", handover(detaching()), DETACH),
        ("never attached, during the handover", handover(case(deleting(intended("v", "n")))), "Wait"),
        (
            "kept by another",
            detaching().attachment(kept),
            "lock, read, unpublish handle-v id-n, mark detached, release",
        ),
        ("no CSINode", Case { node: None, ..detaching() }, DETACH),
        ("no volume", detaching().volume(None), by_record),
        ("another volume of that name", detaching().volume(with_handle("other")), by_record),
        (
            "no volume, but a recorded secret",
            detaching().volume(None).attachment(|it| it.record = Some(Box::new(Ok(record)))),
            "lock id-n, read, secret ns/recorded, unpublish handle-v id-n, release",
        ),
        ("by the Go attacher", by_go(), "lock, read volume, read, unpublish handle-v id-n, release"),
        ("replaced node", replaced(), both_ids),
        ("earlier ID not found", replaced().fault("unpublish handle-v id-n", refusal(Code::NotFound)), both_ids),
        ("earlier ID fails", replaced().fault("unpublish handle-v id-n", refusal(Code::Internal)), both_ids),
        (
            "earlier ID now another attachment's",
            Case { others: twin(attached("v", "m")), ..replaced() },
            "lock, read, unpublish handle-v new, release",
        ),
        ("a live twin wants the disk", Case { others: twin(attached("w", "n")), ..detaching() }, "release"),
        ("a deleted twin does not", Case { others: twin(deleting(attached("w", "n"))), ..detaching() }, DETACH),
    ]);
}

#[test]
fn a_failed_detach_keeps_the_finalizer() {
    let replaced = || Case { node: node_with_id("new"), ..detaching() };
    let record = |record| detaching().volume(None).attachment(|it| it.record = record);
    let forged = |it: &mut Attachment| it.meta.name = names::attachment("other", &driver().name, "n").into();
    let no_ids = |it: &mut Attachment| (it.record, it.node_id) = (None, None);
    for (mut case, cause) in [
        (detaching().fault("unpublish", refusal(Code::NotFound)), "code = NotFound"),
        (replaced().fault("unpublish handle-v new", refusal(Code::NotFound)), "code = NotFound"),
        (detaching().volume(with_secret()).fault("secret", Outcome::Rejected("no Secret".into())), "no Secret"),
        (record(None), "does not record its handle"),
        (record(newer_record()), "has version 2"),
        (detaching().attachment(forged), "does not fit the attachment's name"),
        (Case { node: None, ..detaching().attachment(no_ids) }, "gives no ID"),
        (Case { driver: Driver::new(&driver().name, Abilities::default()), ..detaching() }, "no longer offers"),
    ] {
        let steps = case.steps();
        assert!(steps.split_once("report None ").is_some_and(|(_, message)| message.contains(cause)), "{steps}");
        assert!(case.attachment.meta.is_held_by(&driver()), "{steps}");
    }
}

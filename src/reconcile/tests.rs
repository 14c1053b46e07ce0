//! The planner, case by case. Each case plays a cluster that answers every step, and lists the steps taken.

use std::sync::Arc;

use super::*;
use crate::model::{
    Abilities, AccessModes, CallError, Code, Meta, Profile, Record, SecretRef, Secrets, Sensitive, Source,
    UnreadableRecord, fixtures::*, names,
};

const ATTACH: &str = "turn, claim id-n + hold volume, publish handle-v id-n, mark attached";
const DETACH: &str = "turn, read, unpublish handle-v id-n, release";

struct Case {
    driver: Driver,
    attachment: Attachment,
    vanished: bool,
    cached_volume: Option<Volume>,
    volume: Option<Volume>,
    node: Option<Node>,
    others: Vec<Attachment>,
    mounted: bool,
    listed: bool,
    progress: Progress,
    /// Outcomes that replace the usual one, once each, for the first step whose description starts so.
    faults: Vec<(&'static str, Outcome)>,
}

impl Others for Case {
    fn attachments_of(&self, _: &Text) -> Vec<&Attachment> {
        self.others.iter().collect()
    }

    fn may_be_mounted(&self, _: &Text, _: &Attachment) -> bool {
        self.mounted
    }
}

fn case(attachment: Attachment) -> Case {
    Case {
        driver: driver(),
        attachment,
        vanished: false,
        cached_volume: Some(volume("v")),
        volume: Some(volume("v")),
        node: Some(node("n")),
        others: Vec::new(),
        mounted: false,
        listed: true,
        progress: Progress::default(),
        faults: Vec::new(),
    }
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
        Request::ReadAttachment => "read".into(),
        Request::ReadVolume(_) => "read volume".into(),
        Request::HoldVolume(_) => "hold volume".into(),
        Request::ReadSecret(secret) => format!("secret {secret}"),
        Request::Publish(call) => format!("publish {} {}", call.spec.handle, call.node_id),
        Request::Unpublish(call) => format!("unpublish {} {}", call.handle, call.node_id),
        Request::Write(Change::Claim { record: Some(record), .. }) if record.is_void() => "void".into(),
        Request::Write(Change::Claim { record: Some(record), .. }) => format!("claim {}", record.node_ids.join(" ")),
        Request::Write(Change::Claim { .. }) => "claim without record".into(),
        Request::Write(Change::Withdraw) => "withdraw".into(),
        Request::Write(Change::Attached(_)) => "mark attached".into(),
        Request::Write(Change::Failed(failure)) => format!("report {:?} {}", failure.code, failure.message),
        Request::Write(Change::Detached) => "mark detached".into(),
        Request::Write(Change::Release) => "release".into(),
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

    /// Runs one attempt.
    fn steps(&mut self) -> String {
        let mut steps = Vec::new();
        while steps.len() < 20 {
            let view = View {
                driver: &self.driver,
                default_fs_type: &Text::default(),
                attachment: &self.attachment,
                vanished: self.vanished,
                volume: self.cached_volume.as_ref(),
                releasing_volume: false,
                node: self.node.as_ref(),
                listed: self.listed,
                others: self,
            };
            let requests = match next(&view, &self.progress) {
                Step::Done => break,
                Step::Do(request) => vec![request],
                Step::DoBoth(both) => both.to_vec(),
                Step::TakeTurn(turn) => {
                    steps.push(turn.node_id.as_ref().map_or("turn".into(), |id| format!("turn on {id}")));
                    self.progress.begin_turn(turn);
                    continue;
                }
                Step::Refuse(reason) => {
                    self.progress.fail(self.attachment.operation(), &reason);
                    continue;
                }
                pause @ (Step::Wait | Step::BackOff) => {
                    steps.push(format!("{pause:?}"));
                    break;
                }
            };
            steps.push(requests.iter().map(describe).collect::<Vec<_>>().join(" + "));
            if requests.iter().map(|request| self.perform(request)).max() > Some(Verdict::Continue) {
                break;
            }
        }
        self.progress.end_attempt();
        steps.join(", ")
    }

    fn perform(&mut self, request: &Request) -> Verdict {
        let before = self.attachment.clone();
        let outcome = match self.faults.iter().position(|(step, _)| describe(request).starts_with(step)) {
            Some(at) => self.faults.remove(at).1,
            None => self.answer(request),
        };
        if let Outcome::Attachment(Some(current)) = &outcome {
            self.attachment = current.clone();
        }
        self.progress.record(&before, request, &outcome)
    }

    fn answer(&mut self, request: &Request) -> Outcome {
        match request {
            Request::ReadAttachment => Outcome::Attachment((!self.vanished).then(|| self.attachment.clone())),
            Request::ReadVolume(_) | Request::HoldVolume(_) => {
                let holding = matches!(request, Request::HoldVolume(_));
                if let Some(volume) = self.volume.as_mut().filter(|volume| holding && !volume.meta.deleting) {
                    volume.meta = held(volume.meta.clone());
                }
                self.cached_volume = self.volume.clone().filter(|volume| volume.is_served_by(&self.driver.name));
                Outcome::Volume(self.volume.clone())
            }
            Request::ReadSecret(_) => Outcome::Secret(Sensitive([("key".into(), "hunter2".into())].into())),
            Request::Publish(_) => Outcome::Published(PublishContext::default()),
            Request::Unpublish(_) => Outcome::Unpublished,
            Request::Write(change) => {
                self.attachment = changed(&self.attachment, change);
                Outcome::Written(self.attachment.clone())
            }
        }
    }

    /// Fails a publish, and then forces the attachment away.
    fn forced_away(self, fault: &'static str, outcome: Outcome) -> Self {
        let mut case = self.fault(fault, outcome);
        case.steps();
        Self { vanished: true, attachment: deleting(case.attachment), ..case }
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
    let newer_record = || Some(Box::new(Err(UnreadableRecord::Version(2))));
    check([
        ("new", attaching(), ATTACH),
        ("attached", case(attached("v", "n")), ""),
        ("another driver's", attaching().attachment(|it| it.attacher = "other".into()), ""),
        (
            "no publish",
            Case { driver: Driver::new(&driver().name, Abilities::default()), ..attaching() },
            "mark attached",
        ),
        (
            "inline",
            attaching().volume(None).attachment(|it| it.source = Source::Inline(spec("h"))),
            "turn, claim id-n, publish h id-n, mark attached",
        ),
        (
            "multi-node",
            attaching().volume(shared),
            "turn on id-n, claim id-n + hold volume, publish handle-v id-n, mark attached",
        ),
        (
            "secret",
            attaching().volume(with_secret()),
            "turn, secret ns/login, claim id-n + hold volume, publish handle-v id-n, mark attached",
        ),
        (
            "claimed earlier",
            case(claimed("v", "n")).volume(held_volume),
            "turn, read + read volume, publish handle-v id-n, mark attached",
        ),
        (
            "attached by an earlier leader",
            case(claimed("v", "n")).fault("read", Outcome::Attachment(Some(attached("v", "n")))),
            "turn, read + hold volume",
        ),
        (
            "volume not cached yet",
            Case { cached_volume: None, ..attaching() },
            "read volume, turn, claim id-n + hold volume, publish handle-v id-n, mark attached",
        ),
        (
            "replaced node",
            Case { node: node_with_id("new"), ..case(claimed("v", "n")) },
            "turn, claim id-n new + hold volume, publish handle-v new, mark attached",
        ),
        (
            "claimed by the Go attacher, then a replaced node",
            Case { node: node_with_id("new"), ..case(claimed("v", "n")).attachment(|it| it.record = None) },
            "turn, claim id-n new + hold volume, publish handle-v new, mark attached",
        ),
        (
            "a newer record is left alone",
            attaching().attachment(|it| it.record = newer_record()),
            "turn, claim without record + hold volume, publish handle-v id-n, mark attached",
        ),
        (
            "repair",
            Case { progress: Progress::repairing(), ..case(attached("v", "n")) },
            "turn, read + hold volume, publish handle-v id-n, mark attached",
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
    let steps = case(claimed("v", "n")).volume(with_handle("other")).steps();
    let error = r#"PersistentVolume "v" now has the handle "other", but this attachment is for "handle-v""#;
    assert_eq!(steps, format!("read volume, report None {error}"));
}

#[test]
fn a_claim_made_from_an_outdated_volume_is_made_again() {
    let mut case = Case { volume: with_handle("other"), ..attaching() };
    assert_eq!(
        case.steps(),
        "turn, claim id-n + hold volume, void, withdraw, turn, claim id-n + read volume, publish other id-n, mark attached"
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
    let both_ids = "turn, read, unpublish handle-v id-n, read, unpublish handle-v new, release";
    let by_go = || detaching().attachment(|it| it.record = None);
    let twin = |attachment: Attachment| vec![Attachment { node_id: Some("id-n".into()), record: None, ..attachment }];
    let kept = |it: &mut Attachment| it.meta.finalizers = [driver().finalizer, "example.com/keep".into()].into();
    let secret = Some(Arc::new(SecretRef { namespace: "ns".into(), name: "recorded".into() }));
    let record = Record { secret, ..attached("v", "n").record().unwrap().clone() };
    check([
        ("plain", detaching(), DETACH),
        ("never claimed", case(deleting(attachment("v", "n"))), ""),
        ("claimed but never attached", case(deleting(claimed("v", "n"))), DETACH),
        ("before the term's list", Case { listed: false, ..detaching() }, "Wait"),
        (
            "kept by another",
            detaching().attachment(kept),
            "turn, read, unpublish handle-v id-n, mark detached, release",
        ),
        ("no CSINode", Case { node: None, ..detaching() }, DETACH),
        ("no volume", detaching().volume(None), DETACH),
        ("another volume of that name", detaching().volume(with_handle("other")), DETACH),
        (
            "no volume, but a recorded secret",
            detaching().volume(None).attachment(|it| it.record = Some(Box::new(Ok(record)))),
            "turn, read, secret ns/recorded, unpublish handle-v id-n, release",
        ),
        ("by the Go attacher", by_go(), "turn, read volume, read, unpublish handle-v id-n, release"),
        ("replaced node", replaced(), both_ids),
        ("earlier ID not found", replaced().fault("unpublish", refusal(Code::NotFound)), both_ids),
        ("earlier ID invalid", replaced().fault("unpublish", refusal(Code::InvalidArgument)), both_ids),
        (
            "earlier ID now another attachment's",
            Case { others: twin(attached("v", "m")), ..replaced() },
            "turn, read, unpublish handle-v new, read, release",
        ),
        ("a live twin wants the disk", Case { others: twin(attached("w", "n")), ..detaching() }, "turn, read, release"),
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
        (replaced().fault("unpublish handle-v id-n", refusal(Code::Internal)), "code = Internal"),
        (detaching().volume(with_secret()).fault("secret", Outcome::Rejected("no Secret".into())), "no Secret"),
        (record(None), "does not record its handle"),
        (record(Some(Box::new(Err(UnreadableRecord::Version(2))))), "has version 2"),
        (detaching().attachment(forged), "does not fit the attachment's name"),
        (Case { node: None, ..detaching().attachment(no_ids) }, "gives no ID"),
        (Case { driver: Driver::new(&driver().name, Abilities::default()), ..detaching() }, "no longer offers"),
    ] {
        let steps = case.steps();
        assert!(steps.split_once("report None ").is_some_and(|(_, message)| message.contains(cause)), "{steps}");
        assert!(case.attachment.meta.is_held_by(&driver()), "{steps}");
    }
}

#[test]
fn a_vanished_attachment() {
    let vanished = |case: Case| case.forced_away("publish", refusal(Code::DeadlineExceeded));
    let successor = |attachment: Attachment| {
        let others = vec![Attachment { meta: Meta { uid: "second".into(), ..attachment.meta }, ..attachment }];
        Case { others, ..vanished(attaching()) }
    };
    let undo = "turn, read, unpublish handle-v id-n";
    check([
        ("during its first publish", vanished(attaching()), undo),
        ("before any publish", Case { vanished: true, ..case(deleting(claimed("v", "n"))) }, ""),
        ("during a repair", vanished(Case { progress: Progress::repairing(), ..case(attached("v", "n")) }), ""),
        ("perhaps marked attached", attaching().forced_away("mark attached", Outcome::Unanswered("lost".into())), ""),
        ("after one that was seen attached", Case { mounted: true, ..vanished(attaching()) }, ""),
        ("before a fresh list", Case { listed: false, ..vanished(attaching()) }, "Wait"),
        ("with a successor to wait for", successor(attachment("v", "n")), "turn, read, BackOff"),
        ("with a successor that took over", successor(claimed("v", "n")), "turn, read"),
        ("with a successor that is going", successor(deleting(attachment("v", "n"))), undo),
        (
            "whose unpublish fails",
            vanished(attaching()).fault("unpublish", refusal(Code::NotFound)),
            "turn, read, unpublish handle-v id-n, BackOff",
        ),
    ]);
}

//! What an error of a driver, an attacher or a kubelet is about, and when two errors have one cause.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use crate::{
    model::{Operation, Text},
    plugin::objects::Attachment,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Nothing is reported.
    Silence,
    Unregistered,
    DriverDown,
    MissingSecret,
    Deleting,
    /// The API server refuses a request.
    ApiServer,
    Throttled,
    Denied,
    Full,
    /// By something on the machine itself.
    Busy,
    /// By another machine.
    InUse,
    WrongPlace,
    MissingTool,
    FileSystem,
    StaleMount,
    Unreachable,
    NotReady,
    Gone,
    Unsupported,
    /// It only refers to an earlier call.
    Masked,
    Slow,
    Other,
}

/// How each kind is put in [`words`]. A phrase may end within a word, and `+` joins parts that must all occur. The
/// first match counts, so the more telling kinds come first.
#[rustfmt::skip]
const PHRASES: &[(ErrorKind, &[&str])] = {
    use ErrorKind::*;
    &[
        (Unregistered, &["registered csi drivers", "does not contain driver", "csinode+not found", "no id for driver"]),
        (DriverDown, &["dial unix", "csi sock", "transport is closing", "error reading from server"]),
        (MissingSecret, &["secret +not found", "secrets +not found", "couldn t get secret"]),
        (Deleting, &["marked for deletion", "pvc is being deleted"]),
        (ApiServer, &["is forbidden user", "webhook"]),
        (Throttled, &["rate limit", "request limit", "throttl", "too many requests", "429 ", "quota"]),
        (Denied, &[
            "unauthori", "not authori", "authorization", "authenticat", "auth failure", "access denied", "permission",
            "forbidden", "401 ", "403 ", "credential", "token+expired", "key+expired", "invalid token", "login failed",
        ]),
        (Full, &[
            "limit exceeded", "limit reached", "attachment limit", "volume limit", "maximum number", "max number",
            "maximum persistent disks", "too many volumes", "too many disks", "attach more than", "no free",
            "luns are used", "no available slot", "no available device",
        ]),
        (Busy, &["already mounted", "busy", "in use by the system"]),
        (InUse, &[
            "in use", "being used", "already attached", "currently attached", "still attached", "still mounted",
            "attached to another", "attached to a different", "attached elsewhere", "already published",
            "still be published", "single node volume", "multi attach", "another node", "another instance",
        ]),
        (WrongPlace, &[
            "node affinity", "zone mismatch", "availability zone", "same zone", "different zone", "same location",
        ]),
        (MissingTool, &[
            "executable file not found", "command not found", "unknown filesystem", "might need a sbin", "modprobe",
        ]),
        (FileSystem, &[
            "superblock", "fsck", "structure needs cleaning", "corrupt", "wrong fs type", "already contains",
        ]),
        (StaleMount, &["transport endpoint is not connected", "stale file handle", "stale nfs", "file exists"]),
        (Unreachable, &[
            "no such host", "connection refused", "connection reset", "connection timed out", "no route to host",
            "i o timeout", "unreachable", "host is down", "dial tcp", "x509", "not resolve", "failed to resolve",
            "502 ", "503 ",
        ]),
        (Masked, &["in progress", "operation+already exists", "operation+pending"]),
        (NotReady, &[
            "not ready", "incorrect state", "current state", "invalid state", "failed state", "faulted",
            "status must be", "locked", "being attached", "being detached", "was attaching", "was detaching",
            "is attaching", "is detaching",
        ]),
        (Gone, &[
            "not found", "no such", "not exist", "to find", "not find", "cannot find", "find disk", "find device",
            "404 ", "there is no", "for device", "not attached",
        ]),
        (Unsupported, &["not support", "unsupported", "bad option", "incompatible"]),
        (Masked, &["backoff", "backing off"]),
        (Slow, &["deadline exceeded", "timed out", "timeout", "context cancel"]),
    ]
};

impl ErrorKind {
    /// The text outranks the code, because drivers give most errors whatever code is at hand.
    pub fn of(message: &str) -> Self {
        let (words, code) = parse(message);
        Self::of_words(&words).unwrap_or_else(|| Self::of_code(code))
    }

    fn of_words(words: &str) -> Option<Self> {
        let occurs = |phrase: &&str| phrase.split('+').all(|part| words.contains(&format!(" {part}")));
        PHRASES.iter().find(|(_, phrases)| phrases.iter().any(occurs)).map(|(kind, _)| *kind)
    }

    fn of_code(code: &str) -> Self {
        match code {
            "PermissionDenied" | "Unauthenticated" => Self::Denied,
            "ResourceExhausted" => Self::Full,
            "FailedPrecondition" => Self::InUse,
            "Unavailable" => Self::Unreachable,
            "NotFound" => Self::Gone,
            "InvalidArgument" => Self::Unsupported,
            "Aborted" => Self::Masked,
            "DeadlineExceeded" => Self::Slow,
            _ => Self::Other,
        }
    }
}

/// The [`words`] and the innermost gRPC code. A wrapped error has several codes, whose names must not count as text.
fn parse(message: &str) -> (String, &str) {
    let mut parts = message.split("code = ");
    let (mut text, mut code) = (parts.next().unwrap_or_default().to_owned(), "");
    for part in parts {
        let (name, rest) = part.split_once(' ').unwrap_or((part, ""));
        (code, text) = (name, text + rest);
    }
    (words(&text), code)
}

/// The text in lower case with a space around each word, so that `VolumeInUse` and `RESOURCE_IN_USE` have ` in use `.
/// Names such as `pvc-403` are left out.
fn words(text: &str) -> String {
    let is_name = |token: &&str| token.contains('-') && token.contains(|it: char| it.is_ascii_digit());
    let (mut words, mut last) = (String::from(" "), ' ');
    let tokens = text.split([' ', '"', ':', '/', ',']).filter(|token| !is_name(token));
    for character in tokens.flat_map(|token| token.chars().chain([' '])) {
        let is_boundary = !character.is_alphanumeric() || (last.is_lowercase() && character.is_uppercase());
        if is_boundary && !words.ends_with(' ') {
            words.push(' ');
        }
        if character.is_alphanumeric() {
            words.extend(character.to_lowercase());
        }
        last = character;
    }
    words
}

/// The error to go by, of all that one step has given.
pub struct Reported<'a> {
    pub text: &'a str,
    pub kind: ErrorKind,
    /// One that differs from it, and when that came.
    pub other: Option<(&'static str, &'a str)>,
}

impl fmt::Display for Reported<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.other.filter(|_| !self.is_clear()) {
            Some((when, other)) => write!(f, "{}; {when}: {other}", self.text),
            None => f.write_str(self.text),
        }
    }
}

impl<'a> Reported<'a> {
    /// An error whose words tell nothing may stand for the other, so the verdict must have both.
    pub fn is_clear(&self) -> bool {
        ErrorKind::of_words(&parse(self.text).0).is_some()
    }

    /// The latest real error. A timeout or a "backing off" often only follows from an earlier one.
    pub fn most_telling(latest_first: impl Iterator<Item = &'a str>) -> Option<Self> {
        let errors: Vec<_> = latest_first.map(|text| (text, ErrorKind::of(text))).collect();
        let vagueness = |kind| [ErrorKind::Slow, ErrorKind::Masked].iter().position(|it| *it == kind);
        let &(text, kind) = errors.iter().min_by_key(|(_, kind)| vagueness(*kind))?;
        let own = pattern(text, &[]);
        let differs = |(other, _): &&(&str, ErrorKind)| pattern(other, &[]) != own;
        let later = errors.first().filter(differs).map(|(other, _)| ("the latest error is", *other));
        let earlier = || errors.iter().rev().filter(|(_, kind)| vagueness(*kind).is_none()).find(differs);
        Some(Self { text, kind, other: later.or_else(|| earlier().map(|(other, _)| ("an earlier error was", *other))) })
    }
}

/// A message without what differs between volumes: their `names`, and words that look like IDs or times.
pub fn pattern(message: &str, names: &[&str]) -> String {
    let is_specific = |word: &&str| {
        let bare = word.trim_matches(|it: char| !it.is_alphanumeric());
        let is_status_code = bare.len() == 3 && bare.bytes().all(|it| it.is_ascii_digit());
        names.iter().any(|name| bare == *name || (name.len() > 3 && word.contains(name)))
            || (bare.contains(|it: char| it.is_ascii_digit()) && !is_status_code)
    };
    message.split_whitespace().filter(|word| !is_specific(word)).collect::<Vec<_>>().join(" ")
}

/// What the attachments that fail for one cause have in common.
pub type Cause<'a> = (&'a Text, Operation, String);

/// `handle` is that of the attachment's PersistentVolume, where that is at hand.
pub fn cause<'a>(Attachment { core, error, .. }: &'a Attachment, handle: Option<&Text>) -> Option<Cause<'a>> {
    let names = [handle, core.own_handle(), core.volume_name(), core.node_id.as_ref(), Some(&core.node)];
    let names: Vec<_> = names.into_iter().flatten().map(|name| &**name).collect();
    Some((&core.attacher, core.operation(), pattern(&error.as_ref()?.message, &names)))
}

/// How far each cause has spread, which tells a fault of one volume from that of a node or a driver.
#[derive(Default)]
pub struct Spreads<'a>(HashMap<Cause<'a>, (usize, HashSet<&'a Text>)>);

impl<'a> Spreads<'a> {
    pub fn of(attachments: impl Iterator<Item = &'a Attachment>) -> Self {
        let mut spreads = Self::default();
        for (attachment, cause) in attachments.filter_map(|it| Some((it, cause(it, None)?))) {
            let (count, nodes) = spreads.0.entry(cause).or_default();
            *count += 1;
            nodes.insert(&attachment.core.node);
        }
        spreads
    }

    /// How many attachments fail like this one, and on how many nodes.
    pub fn of_error(&self, attachment: &'a Attachment) -> (usize, usize) {
        let spread = cause(attachment, None).and_then(|cause| self.0.get(&cause));
        spread.map_or((0, 0), |(count, nodes)| (*count, nodes.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::{ErrorKind::*, *};

    #[test]
    fn the_text_outranks_the_code() {
        for (code, text, kind) in [
            ("Internal", "api error VolumeInUse: vol-1 cannot be attached", InUse),
            ("InvalidArgument", "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", InUse),
            ("Internal", "ResourceInUse", InUse),
            ("Internal", "AttachmentLimitExceeded", Full),
            ("Internal", "Exceeded limit 'maximum_persistent_disks' on resource", Full),
            ("Internal", "the maximum number of data disks is 4", Full),
            ("ResourceExhausted", "Error 403: rateLimitExceeded", Throttled),
            ("Internal", "RequestLimitExceeded", Throttled),
            ("Internal", "UnauthorizedOperation", Denied),
            ("NotFound", "GET disk: RESPONSE 403, ERROR CODE: AuthorizationFailed", Denied),
            ("Unknown", "POST https://api.example/v2/volumes: 401 (request 7)", Denied),
            ("Internal", "failed to find VirtualMachine for node", Gone),
            ("Aborted", "volume is not ready for workloads", NotReady),
            ("NotFound", "not permitted on node due to backoff condition", Masked),
            ("Aborted", "operation locked due to in progress operation(s)", Masked),
            ("Internal", "expected device to be attached but was attaching", NotReady),
            ("Internal", "AttachDiskWhileBeingDetached", NotReady),
            ("Internal", "findDiskByLun(0) failed within timeout", Gone),
            ("Internal", "map failed: (22) Invalid argument", Other),
            ("Internal", "lookup array.example: no such host", Unreachable),
            ("Internal", "disk pvc-403 of the main user: odd", Other),
            ("Internal", "wrapped: rpc error: code = NotFound desc = odd", Gone),
            ("DeadlineExceeded", "odd", Slow),
        ] {
            assert_eq!(ErrorKind::of(&format!("rpc error: code = {code} desc = {text}")), kind, "{text}");
        }
    }

    #[test]
    fn a_real_error_outranks_what_only_follows_from_it() {
        let pick = |errors: &[&'static str]| {
            Reported::most_telling(errors.iter().copied()).map(|it| (it.text, it.other.map(|it| it.1)))
        };
        assert_eq!(pick(&["backing off", "timed out", "odd"]), Some(("odd", Some("backing off"))));
        assert_eq!(pick(&["backing off", "timed out"]), Some(("timed out", Some("backing off"))));
        assert_eq!(pick(&["odd", "timed out", "no such disk"]), Some(("odd", Some("no such disk"))));
        assert_eq!(pick(&["odd, request 1f", "odd, request 2e"]), Some(("odd, request 1f", None)));
        assert_eq!(pick(&[]), None);
    }
}

//! Makes error messages safe to store: free of secrets, and short enough for the API server.

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::action::Request;
use crate::model::{CallError, Change, Code, Failure, Operation, Secrets, Text};

/// The API server's limit on the message of an `attachError` or `detachError`.
const MAX_BYTES: usize = 1024;
const ELLIPSIS: &str = "...";
const HIDDEN: &str = "[hidden]";
/// Parts of a value that are shorter than this are too common to hide on their own.
const MIN_PART_BYTES: usize = 6;
const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) const UNKNOWN_SOURCE: &str = "the attachment names neither a PersistentVolume nor an inline CSI volume";

pub fn cut(message: &str) -> String {
    if message.len() <= MAX_BYTES {
        return message.to_owned();
    }
    [&message[..message.floor_char_boundary(MAX_BYTES - ELLIPSIS.len())], ELLIPSIS].concat()
}

/// `error` without the credentials that went into its call.
pub fn scrubbed(error: &CallError, secrets: &Secrets, mount_options: &[Text]) -> CallError {
    let settings = mount_options.iter().flat_map(|options| options.split(',')).filter_map(|option| {
        let (_, value) = option.split_once('=')?;
        Some(if value.len() < MIN_PART_BYTES { option } else { value })
    });
    let credentials = secrets.0.values().map(String::as_str).chain(settings);
    CallError { description: scrub(&error.description, credentials), ..*error }
}

/// The API server's `error` about `request`, without the publish context that a webhook's refusal may quote.
pub fn api_error(request: &Request, error: &str) -> String {
    let Request::PatchAttachment(_, Change::Attached(context)) = request else { return error.to_owned() };
    scrub(error, context.0.values().map(String::as_str).filter(|value| value.len() >= MIN_PART_BYTES))
}

pub fn call_failure(request: &Request, error: &CallError) -> Failure {
    let (operation, error) = match request {
        Request::Publish(call) => {
            (Operation::Attach, scrubbed(error, &call.secrets, &call.spec.profile.mount_options.0))
        }
        Request::Unpublish(call) => (Operation::Detach, scrubbed(error, &call.secrets, &[])),
        _ => (Operation::Attach, error.clone()),
    };
    // ResourceExhausted makes the kubelet fail the pod for good, so only the driver may say it.
    let has_code = operation == Operation::Attach && (error.from_driver || error.code != Code::ResourceExhausted);
    Failure { operation, message: cut(&error.to_string()), code: has_code.then_some(error.code.into()) }
}

/// Hides every credential in `text`. All are marked before any is replaced, because they may overlap.
fn scrub<'a>(text: &str, credentials: impl Iterator<Item = &'a str>) -> String {
    let mut hidden = vec![false; text.len()];
    for spelling in credentials.flat_map(spellings).filter(|spelling| !spelling.is_empty()) {
        for (start, _) in text.match_indices(&spelling) {
            hidden[start..start + spelling.len()].fill(true);
        }
    }
    let mut clean = String::new();
    for (at, character) in text.char_indices() {
        if !hidden[at] {
            clean.push(character);
        } else if at == 0 || !hidden[at - 1] {
            clean.push_str(HIDDEN);
        }
    }
    clean
}

/// The ways in which drivers print a value: as it is, trimmed, by line, quoted, in a URL, or in base64.
fn spellings(value: &str) -> Vec<String> {
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_PART_BYTES);
    let mut spellings: Vec<String> = lines.map(str::to_owned).collect();
    for value in [value, value.trim()] {
        let quoted = serde_json::Value::from(value).to_string();
        let quoted = &quoted[1..quoted.len() - 1];
        let in_url = utf8_percent_encode(value, URL_RESERVED).to_string();
        spellings.extend([
            value.to_owned(),
            quoted.to_owned(),
            quoted.replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026"),
            in_url.replace("%20", "+"),
            in_url,
            BASE64_STANDARD_NO_PAD.encode(value),
            BASE64_URL_SAFE_NO_PAD.encode(value),
        ]);
    }
    spellings
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    #[test]
    fn a_secret_is_hidden_however_it_is_spelled() {
        let secret = "p<w \"1\"\n";
        for echo in [secret, "p<w \"1\"", r#"p<w \"1\"\n"#, r#"p\u003cw \"1\""#, "p%3Cw+%221%22", "cDx3ICIxIgo"] {
            assert_eq!(scrub(&format!("login {echo} failed"), [secret].into_iter()), "login [hidden] failed", "{echo}");
        }
    }

    #[test]
    fn overlapping_secrets_leave_no_rest() {
        assert_eq!(scrub("<abcdef>", ["abcd", "cdef", ""].into_iter()), "<[hidden]>");
    }

    #[test]
    fn the_values_of_mount_options_are_hidden() {
        let description = "bad noatime, pin=12 or hunter22 for 12 tries".into();
        let error = CallError { code: Code::Internal, description, from_driver: true };
        let clean = scrubbed(&error, &Secrets::default(), &["noatime".into(), "pin=12,password=hunter22".into()]);
        assert_eq!(clean.description, "bad noatime, [hidden] or [hidden] for 12 tries");
    }

    #[test]
    fn a_refused_publish_context_is_hidden() {
        let context = [("lun", "3"), ("chap", "hunter22")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        let request = Request::PatchAttachment(
            crate::model::fixtures::meta("a"),
            Change::Attached(crate::model::Sensitive(context.into())),
        );
        assert_eq!(api_error(&request, "403: hunter22 is denied"), "403: [hidden] is denied");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_cut_message_fits_and_keeps_its_start(message in "(?s).{0,1100}") {
            let short = cut(&message);
            prop_assert!(short.len() <= MAX_BYTES);
            if message.len() <= MAX_BYTES {
                prop_assert_eq!(short, message);
            } else {
                prop_assert!(short.len() > MAX_BYTES - 4 && message.starts_with(short.strip_suffix(ELLIPSIS).unwrap()));
            }
        }

        #[test]
        fn no_secret_survives(secrets in prop::collection::vec("[ab é\n\"]{1,8}", 1..4), filler in "[abé xyz]{0,12}") {
            let text = format!("{filler}{}{filler}", secrets.join(&filler));
            let clean = scrub(&text, secrets.iter().map(String::as_str));
            for secret in &secrets {
                prop_assert!(!clean.contains(secret), "{:?} in {:?}", secret, clean);
            }
        }

        #[test]
        fn text_without_secrets_is_untouched(text in "[а-я ]*", secret in "[a-z]{1,8}") {
            prop_assert_eq!(scrub(&text, [secret.as_str()].into_iter()), text);
        }
    }
}

//! Makes error messages safe to store: free of secrets, and short enough for the API server.

use super::scrub::{MIN_PART_BYTES, scrub};
use crate::model::{CallError, Change, Code, Failure, Operation, Publish, Secrets, Text};

/// The API server's limit on the message of an `attachError` or `detachError`.
const MAX_BYTES: usize = 1024;
const ELLIPSIS: &str = "...";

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

/// The API server's `error` about `change`, without the publish context that a webhook's refusal may quote.
pub fn without_context(error: &str, change: &Change) -> String {
    let Change::Attached(context) = change else { return error.to_owned() };
    scrub(error, context.0.values().map(String::as_str).filter(|value| value.len() >= MIN_PART_BYTES))
}

pub fn publish_failure(call: &Publish, error: &CallError) -> Failure {
    let error = scrubbed(error, &call.secrets, &call.spec.profile.mount_options.0);
    // ResourceExhausted makes the kubelet fail the pod for good, so only the driver may say it.
    let has_code = error.from_driver || error.code != Code::ResourceExhausted;
    Failure {
        operation: Operation::Attach,
        message: cut(&error.to_string()),
        code: has_code.then_some(error.code.into()),
    }
}

/// `error` must be [`scrubbed`].
pub fn unpublish_failure(error: &CallError) -> Failure {
    Failure { operation: Operation::Detach, message: cut(&error.to_string()), code: None }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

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
        let change = Change::Attached(crate::model::Sensitive(context.into()));
        assert_eq!(without_context("403: hunter22 is denied", &change), "403: [hidden] is denied");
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
    }
}

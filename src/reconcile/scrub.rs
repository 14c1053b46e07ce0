//! Hides credentials in a text that may quote them under any escaping.
//!
//! Every escaping keeps ASCII letters and digits, and puts a short word that starts with neither in place of any other
//! character: `\'`, `\u00e4`, `\303\244`, `%3C`, `&quot;`, `+`. So a credential is hidden wherever the text fits that
//! pattern. A few characters next to it may be hidden too.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

const HIDDEN: &str = "[hidden]";
/// Parts of a value that are shorter than this are too common to hide on their own.
pub const MIN_PART_BYTES: usize = 6;
/// The longest escape of one byte. It leaves room for an escape of an escape, such as `&amp;quot;`.
const MAX_ESCAPE_BYTES: usize = 12;

/// All are marked before any is replaced, because they may overlap.
pub fn scrub<'a>(text: &str, credentials: impl Iterator<Item = &'a str>) -> String {
    let mut hidden = vec![false; text.len()];
    for form in credentials.flat_map(forms) {
        for (end, start) in occurrences(text.as_bytes(), &form) {
            hidden[start..end].fill(true);
        }
    }
    let (mut clean, mut was_hidden) = (String::new(), false);
    for (at, character) in text.char_indices() {
        match (hidden[at], was_hidden) {
            (false, _) => clean.push(character),
            (true, false) => clean.push_str(HIDDEN),
            (true, true) => {}
        }
        was_hidden = hidden[at];
    }
    clean
}

/// What drivers print of a value: all of it, a line of it, or its base64. The white space around it is no secret.
fn forms(value: &str) -> Vec<String> {
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_PART_BYTES);
    let mut forms: Vec<_> = lines.chain([value.trim()]).map(str::to_owned).collect();
    for value in [value, value.trim()] {
        forms.extend([BASE64_STANDARD_NO_PAD.encode(value), BASE64_URL_SAFE_NO_PAD.encode(value)]);
    }
    forms.sort();
    forms.dedup();
    forms
}

/// For each place in `text` at which `form` may end, the first at which it may begin.
fn occurrences(text: &[u8], form: &str) -> BTreeMap<usize, usize> {
    let mut matched: BTreeMap<_, _> = (0..text.len()).map(|start| (start, start)).collect();
    for character in form.chars() {
        let mut further = BTreeMap::new();
        for (at, start) in matched {
            for length in 1..=longest_spelling(&text[at..], character) {
                further.entry(at + length).and_modify(|first| *first = start.min(*first)).or_insert(start);
            }
        }
        matched = further;
    }
    matched
}

/// How many bytes at the start of `text` may stand for `character`.
fn longest_spelling(text: &[u8], character: char) -> usize {
    let Some(&first) = text.first() else { return 0 };
    if character.is_ascii_alphanumeric() {
        return usize::from(char::from(first) == character);
    }
    let is_space = first.is_ascii_whitespace();
    if first.is_ascii_alphanumeric() || is_space && !character.is_whitespace() {
        return 0;
    }
    let word = text.iter().take_while(|byte| byte.is_ascii_whitespace() == is_space);
    word.take(MAX_ESCAPE_BYTES * character.len_utf8()).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    fn scrubbed(echo: &str, secret: &str) -> String {
        scrub(&format!("login {echo} failed"), [secret].into_iter())
    }

    #[test]
    fn a_secret_is_hidden_however_it_is_spelled() {
        let quoted = "p<w \"1\"\n";
        for (secret, echo) in [
            (quoted, "p<w \"1\""),
            (quoted, r#"p<w \"1\"\n"#),
            (quoted, r#"p\u003cw \"1\""#),
            (quoted, "p%3Cw+%221%22"),
            (quoted, "p&lt;w &amp;quot;1&amp;quot;"),
            (quoted, "cDx3ICIxIgo"),
            ("it's-hunter22", r"it\'s-hunter22"),
            ("it's-hunter22", r"it'\''s-hunter22"),
            ("h\u{e4}nter22", r"h\u00e4nter22"),
            ("h\u{e4}nter22", r"h\\303\\244nter22"),
            ("\u{1}hunter22", r"\001hunter22"),
            ("key\u{1f511}", r"key\ud83d\udd11"),
            ("\u{43f}\u{430}\u{440}", r"\xd0\xbf\xd0\xb0\xd1\x80"),
            ("???>>>", r"Pz8\/Pj4%2B"),
            ("first line\nsecond line", "second line"),
        ] {
            assert_eq!(scrubbed(echo, secret), "login [hidden] failed", "{echo}");
        }
    }

    #[test]
    fn what_only_resembles_a_secret_stays() {
        for (secret, text) in [("a-b", "attach problem"), ("it's-hunter22", "it is hunter"), ("pass word", "password")]
        {
            assert_eq!(scrubbed(text, secret), format!("login {text} failed"));
        }
    }

    #[test]
    fn overlapping_secrets_leave_no_rest() {
        assert_eq!(scrub("<abcdef>", ["abcd", "cdef", ""].into_iter()), "<[hidden]>");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_escaping_lets_a_secret_through(
            secret in "[!-~é\u{1}я🔑]([ -~é\u{1}\nя🔑]{0,10}[!-~é\u{1}я🔑])?",
            escapes in prop::collection::vec(prop::option::of("[\\\\%&=<^][!-~]{0,9}"), 12),
        ) {
            let spell = |(character, escape): (char, Option<String>)| {
                escape.filter(|_| !character.is_ascii_alphanumeric()).unwrap_or(character.to_string())
            };
            let echo: String = secret.chars().zip(escapes).map(spell).collect();
            prop_assert_eq!(scrub(&echo, [secret.as_str()].into_iter()), HIDDEN);
        }

        #[test]
        fn text_without_secrets_is_untouched(text in "[а-я ]*", secret in "[a-z]{1,8}") {
            prop_assert_eq!(scrub(&text, [secret.as_str()].into_iter()), text);
        }
    }
}

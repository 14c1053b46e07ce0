//! All output. Text from a driver or an object passes [`plain`], [`json`] or [`yaml`], so it never acts as a
//! terminal escape.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Value;
use tokio::time::{Instant, sleep};

pub use crate::model::printable::plain;
use crate::model::printable::{escape_in_quotes, is_active};

const ERASE_LINE: &str = "\r\x1b[K";

/// The reader has seen enough, as `head` soon has.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ClosedPipe;

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// Colours standard output, where that is wanted.
#[derive(Clone, Copy)]
pub struct Palette {
    enabled: bool,
}

impl Palette {
    pub fn detect() -> Self {
        Self { enabled: is_capable(&io::stdout()) && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    pub fn paint(self, colour: Colour, text: &str) -> String {
        if self.enabled { format!("\x1b[{}m{text}\x1b[0m", colour as u8) } else { text.to_owned() }
    }
}

fn is_capable(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Indented JSON. serde_json alone leaves DEL and the C1 controls as they are.
pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(escape_in_quotes(&serde_json::to_string_pretty(value)?) + "\n")
}

pub fn yaml(value: &impl Serialize) -> Result<String> {
    let options = || serde_saphyr::ser_options! { prefer_block_scalars: false };
    let text = serde_saphyr::to_string_with_options(value, options())?;
    if !text.contains(|it| it != '\n' && is_active(it)) {
        return Ok(text);
    }
    // The library takes some active characters for letters, and YAML has escapes only within double quotes.
    Ok(escape_in_quotes(&serde_saphyr::to_string_with_options(&Quoted(&serde_json::to_value(value)?), options())?))
}

/// Puts each string that has an active character in double quotes.
struct Quoted<'a>(&'a Value);

impl Serialize for Quoted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains(is_active) => serde_saphyr::DoubleQuoted(text).serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Quoted)),
            Value::Object(fields) => serializer.collect_map(fields.iter().map(|(key, value)| (key, Quoted(value)))),
            other => other.serialize(serializer),
        }
    }
}

/// Writes text that is safe already.
pub fn write(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        result => Ok(result?),
    }
}

pub fn say(line: impl Display) -> Result<()> {
    write(&(plain(&line.to_string()) + "\n"))
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn tell(label: &str, line: impl Display) {
    _ = writeln!(io::stderr(), "{label}: {}", plain(&line.to_string()));
}

pub fn warn(line: impl Display) {
    tell("warning", line);
}

/// Counts the seconds of `work` on standard error, if that is a terminal.
pub async fn with_progress<T>(what: &str, work: impl Future<Output = T>) -> T {
    if !is_capable(&io::stderr()) {
        return work.await;
    }
    let (start, mut work) = (Instant::now(), std::pin::pin!(work));
    loop {
        _ = write!(io::stderr(), "{ERASE_LINE}{} ({}s)", plain(what), start.elapsed().as_secs());
        tokio::select! {
            done = &mut work => {
                _ = write!(io::stderr(), "{ERASE_LINE}");
                return done;
            }
            () = sleep(Duration::from_secs(1)) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    const TEXTS: &str = "[\\x00-\\xa0\u{202e}]{0,20}|[a'\u{2028}-\u{202e}\u{2066}]{0,5}";

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_format_lets_a_control_character_through(text in TEXTS) {
            let (json, yaml) = (json(&[&text]).unwrap(), yaml(&[&text]).unwrap());
            prop_assert!(!plain(&text).contains(is_active));
            prop_assert!(!json.replace('\n', "").contains(is_active));
            prop_assert!(!yaml.replace('\n', "").contains(is_active), "{yaml:?}");
            prop_assert_eq!(serde_saphyr::from_str::<[String; 1]>(&yaml).unwrap(), [text.clone()]);
            prop_assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [text]);
        }
    }
}

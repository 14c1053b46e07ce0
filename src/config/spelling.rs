//! Rewrites the spellings of Go's `flag` package as `--name=value`, which clap reads in only one way.

use std::ffi::{OsStr, OsString};

use clap::Command;

use super::{Exit, flags::is_switch};

pub struct Respelled {
    pub flags: Vec<String>,
    /// Go stops at `--` or at the first argument that is no flag. This is what follows.
    pub ignored: Vec<OsString>,
}

pub fn respell(command: &mut Command, args: impl Iterator<Item = OsString>) -> Result<Respelled, Exit> {
    let mut args = args.peekable();
    let mut flags = Vec::new();
    while let Some(arg) = args.next_if(|arg| arg.len() > 1 && arg.as_encoded_bytes().starts_with(b"-")) {
        let arg = text(arg)?;
        if arg == "--" {
            break;
        }
        let flag = arg.strip_prefix("--").unwrap_or(&arg[1..]);
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        if matches!(name, "h" | "help") {
            return Err(Exit::Help(command.render_help().to_string().trim_end().to_owned()));
        }
        let Some(known) = command.get_arguments().find(|known| known.get_long() == Some(name)) else {
            return Err(Exit::Invalid(format!("unknown flag --{}; --help lists the flags", name.escape_debug())));
        };
        let value = match value {
            Some(value) => value.to_owned(),
            None if is_switch(known) => true.to_string(),
            None => {
                let value = args.next_if(|value| !is_check(value));
                text(value.ok_or_else(|| Exit::Invalid(format!("--{name} needs a value")))?)?
            }
        };
        flags.push(format!("--{name}={value}"));
    }
    let ignored: Vec<_> = args.collect();
    if ignored.iter().any(|arg| is_check(arg)) {
        return Err(Exit::Invalid(format!("flags end before {ignored:?}, so --check would be ignored; put it first")));
    }
    Ok(Respelled { flags, ignored })
}

/// Whoever writes `--check` expects that nothing changes. To overlook it would start a second attacher.
fn is_check(arg: &OsStr) -> bool {
    let arg = arg.to_string_lossy();
    matches!(arg.split('=').next(), Some("-check" | "--check"))
}

fn text(arg: OsString) -> Result<String, Exit> {
    arg.into_string().map_err(|arg| Exit::Invalid(format!("the argument {arg:?} is not UTF-8")))
}

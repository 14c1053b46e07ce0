//! Shell completion, both for `kubectl-attachments` itself and through kubectl.

use std::{env, path::Path};

use anyhow::Result;
use clap::Arg;

use super::{cli::Cli, terminal};

/// kubectl completes a plugin's arguments by running a program of this name, which may be a link to ours.
const HELPER: &str = "kubectl_complete-attachments";
/// The last line of an answer tells the shell whether to offer files as well.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";

pub fn script(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::grammar(), "kubectl-attachments", &mut script);
    terminal::write(&String::from_utf8_lossy(&script))
}

/// The words typed so far, if this process was started as kubectl's helper.
pub fn request() -> Option<Vec<String>> {
    let mut arguments = env::args_os();
    let is_helper = Path::new(&arguments.next()?).file_name()? == HELPER;
    is_helper.then(|| arguments.map(|word| word.to_string_lossy().into_owned()).collect())
}

pub fn answer(words: &[String]) -> Result<()> {
    let (typed, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    let mut lines = candidates(before, typed);
    lines.retain(|candidate| candidate.starts_with(typed));
    lines.push(if lines.is_empty() { FILES } else { NO_FILES }.into());
    terminal::write(&(lines.join("\n") + "\n"))
}

fn candidates(before: &[String], typed: &str) -> Vec<String> {
    let mut root = Cli::grammar();
    root.build();
    let command = before.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    let long = |arg: &Arg| arg.get_long().map(|long| format!("--{long}"));
    let awaits_value = |arg: &&Arg| {
        let spellings = [long(arg), arg.get_short().map(|short| format!("-{short}"))];
        !arg.is_require_equals_set() && spellings.iter().flatten().any(|flag| Some(flag) == before.last())
    };
    match command.get_arguments().find(awaits_value) {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        None if typed.starts_with('-') => command.get_arguments().filter_map(long).collect(),
        None => command.get_subcommands().map(|command| command.get_name().into()).collect(),
    }
}

//! One file a command. Each has its arguments, and a `run` that returns the exit status.

mod capture;
mod check;
mod completions;
mod devices;
mod diff;
mod doctor;
mod dump;
mod explain;
mod export;
mod info;
pub mod inspect;
mod profile;
mod reduce;
mod replay;
mod report;
mod sanitize;
mod test;
mod view;

use anyhow::Result;
use cltrace_capture::launcher;

#[derive(clap::Subcommand)]
pub enum Command {
    Capture(capture::Arguments),
    Devices(devices::Arguments),
    Replay(replay::Arguments),
    Diff(diff::Arguments),
    Test(test::Arguments),
    Info(info::Arguments),
    Dump(dump::Arguments),
    Inspect(inspect::Arguments),
    Profile(profile::Arguments),
    View(view::Arguments),
    Check(check::Arguments),
    Sanitize(sanitize::Arguments),
    Explain(explain::Arguments),
    Reduce(reduce::Arguments),
    Export(export::Arguments),
    Report(report::Arguments),
    Doctor(doctor::Arguments),
    Completions(completions::Arguments),
}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Capture(arguments) => capture::run(arguments),
            Self::Devices(arguments) => devices::run(arguments),
            Self::Replay(arguments) => replay::run(arguments),
            Self::Diff(arguments) => diff::run(arguments),
            Self::Test(arguments) => test::run(arguments),
            Self::Info(arguments) => info::run(arguments),
            Self::Dump(arguments) => dump::run(arguments),
            Self::Inspect(arguments) => inspect::run(arguments),
            Self::Profile(arguments) => profile::run(arguments),
            Self::View(arguments) => view::run(arguments),
            Self::Check(arguments) => check::run(arguments),
            Self::Sanitize(arguments) => sanitize::run(arguments),
            Self::Explain(arguments) => explain::run(arguments),
            Self::Reduce(arguments) => reduce::run(arguments),
            Self::Export(arguments) => export::run(arguments),
            Self::Report(arguments) => report::run(arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            Self::Completions(arguments) => completions::run(arguments),
        }
    }
}

/// The binary also serves as its own collector and workers. They skip the parser, to start sooner.
pub fn run_hidden() -> Option<Result<u8>> {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    match words.first()?.to_str()? {
        launcher::COLLECT_COMMAND => launcher::serve(),
        cltrace_replay::WORKER_COMMAND => cltrace_replay::work(),
        cltrace_replay::JANITOR_COMMAND => cltrace_replay::clean_up_after_parent(),
        launcher::OCLGRIND_COMMAND if words.len() > 1 => {
            return Some(capture::failed_to_start(launcher::continue_under_oclgrind(&words[1..])));
        }
        crate::doctor::test_program::COMMAND => return Some(crate::doctor::test_program::serve(&words[1..])),
        _ => return None,
    }
    Some(Ok(0))
}

//! One file a command. Each has its arguments, and a `run` that returns the exit status.

use anyhow::Result;
use cltrace_capture::launcher;

macro_rules! commands {
    ($($variant:ident $module:ident)*) => {
        $(mod $module;)*

        #[derive(clap::Subcommand)]
        pub enum Command {
            $($variant($module::Arguments),)*
        }

        impl Command {
            pub fn run(self) -> Result<u8> {
                match self {
                    $(Self::$variant(arguments) => $module::run(arguments),)*
                }
            }
        }
    };
}

commands! {
    Capture capture
    Devices devices
    Replay replay
    Diff diff
    Info info
    Dump dump
    Check check
    Explain explain
    Reduce reduce
    Export export
    Report report
    Doctor doctor
    Completions completions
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
        crate::doctor::patient::COMMAND => return Some(crate::doctor::patient::serve(&words[1..])),
        _ => return None,
    }
    Some(Ok(0))
}

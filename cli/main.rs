//! The `cltrace` command: arguments, progress and printing.

mod checksum;
mod commands;
mod coverage;
mod debugging;
mod doctor;
mod good;
mod ignore;
mod input;
mod inspection;
mod machine;
mod output;
mod print;
mod progress;
mod search;
mod suite;
mod view;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

/// Record an OpenCL program, replay it on any driver, and find out why the runs differ
#[derive(Parser)]
#[command(name = "cltrace", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const AFTER_HELP: &str = "\
Example:
  cltrace capture -- ./app
  cltrace replay --device oclgrind
  cltrace explain --device oclgrind
  cltrace report --device oclgrind -o bug.zip

Exit status: 0 same or nothing found, 1 differs or found, 2 cltrace could not do the job.";

fn main() -> ExitCode {
    match commands::run_hidden().unwrap_or_else(run) {
        Ok(status) => status.into(),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            print::remark(&format!("{error:#}"));
            2.into()
        }
    }
}

fn run() -> anyhow::Result<u8> {
    let command = Cli::parse().command;
    // `capture` does this itself, once it has noted the signals that the program is to inherit.
    if !matches!(command, commands::Command::Capture(_)) {
        cltrace_driver::system::prepare_own_signals();
    }
    command.run()
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    for cause in error.chain() {
        let kind = if let Some(error) = cause.downcast_ref::<std::io::Error>() {
            Some(error.kind())
        } else {
            cause.downcast_ref::<serde_json::Error>().and_then(serde_json::Error::io_error_kind)
        };
        if kind == Some(ErrorKind::BrokenPipe) {
            return true;
        }
    }
    false
}

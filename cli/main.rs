//! The `cltrace` command: arguments, progress and printing.

mod checksum;
mod commands;
mod coverage;
mod doctor;
mod good;
mod ignore;
mod input;
mod machine;
mod output;
mod print;
mod progress;
mod search;

use std::io::{ErrorKind, Write};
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
            writeln!(std::io::stderr(), "cltrace: {}", cltrace_proto::text::line(format!("{error:#}").as_bytes())).ok();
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
    let of_json =
        |cause: &(dyn std::error::Error + 'static)| cause.downcast_ref::<serde_json::Error>()?.io_error_kind();
    let mut kinds = error.chain().filter_map(|cause| cause.downcast_ref().map(std::io::Error::kind).or(of_json(cause)));
    kinds.any(|kind| kind == ErrorKind::BrokenPipe)
}

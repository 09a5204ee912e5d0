//! `cltrace doctor`

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::{doctor, print};

/// Find what is wrong with this machine's OpenCL set-up
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cltrace doctor")]
pub struct Arguments {
    /// Take a driver to hang when it needs this long to load, but at least 5 and at most 30
    #[arg(long, value_name = "SECONDS", default_value_t = 10.0)]
    timeout: f64,
    /// Do not confine the processes that load drivers
    #[arg(long)]
    no_sandbox: bool,
    #[command(flatten)]
    print: print::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let timeout = Duration::try_from_secs_f64(arguments.timeout).unwrap_or_default();
    ensure!(!timeout.is_zero(), "--timeout must be a positive number of seconds");
    let report = doctor::examine(&cltrace_replay::Limits { timeout, sandbox: !arguments.no_sandbox })?;
    if !arguments.print.json {
        let lines: String = report.fine.iter().map(|line| format!("ok: {line}\n")).collect();
        writeln!(std::io::stdout(), "{lines}")?;
    }
    print::findings(&arguments.print, report.findings, "no problem found", serde_json::json!({ "fine": report.fine }))
}

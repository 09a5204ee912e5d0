//! `cltrace sanitize`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cltrace_analyze::Runner;
use cltrace_analyze::sanitize::{Options, Sanitized, sanitize};
use cltrace_analyze::show::with_stacks;
use cltrace_proto::text;

use crate::machine::{self, Machine};
use crate::print::{GOOD, WARNING};
use crate::{input, print, progress};

/// Run the kernels with checks of their memory accesses, barriers and arithmetic
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cltrace sanitize app.cltrace --device nvidia")]
pub struct Arguments {
    /// The trace [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// The device that runs the checks [default: the recorded one]
    #[arg(short, long, value_name = "D")]
    device: Option<String>,
    /// Check only this kernel; the others run as they are
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Exit with 2 if nothing is found but a launch was not checked at all
    #[arg(long)]
    require_finished: bool,
    #[command(flatten)]
    machine: machine::Arguments,
    #[command(flatten)]
    print: print::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let trace = input::open(arguments.trace.as_deref())?;
    let names = Vec::from_iter(arguments.device);
    let machine = Machine::only(&arguments.machine, &names)?;
    let devices = machine.select_many(&names, &trace)?;
    ensure!(devices.len() == 1, "sanitize runs on one device at a time; name one with --device");
    let mut options = Options::default();
    options.kernel = arguments.kernel;
    options.compares = true;
    let sanitized = progress::shown(&machine, |runner| sanitize(runner, &trace, devices[0], &options))?;

    crate::input::remark_on_window(&trace);
    let finished = sanitized.is_finished();
    let extra = serde_json::json!({
        "device": machine.devices()[devices[0]].label(),
        "coverage": sanitized.coverage,
        "finished": finished,
        "seconds": { "builds": sanitized.build_time.as_secs_f64(), "launches": sanitized.launch_time.as_secs_f64() },
        "same_results": sanitized.same_results,
    });
    let status = print::findings(&arguments.print, with_stacks(&trace, sanitized.findings.clone()), "", extra)?;
    if !arguments.print.json {
        let findings = &sanitized.findings;
        let is_first = findings.findings.is_empty() && findings.notes.is_empty() && findings.incomplete.is_empty();
        let verdict = if status == 0 { verdict(&sanitized) } else { String::new() };
        let mut lines = print::coverage(&sanitized.coverage);
        let of_host = if status == 0 { cltrace_analyze::check::check(&trace, None)?.findings.len() } else { 0 };
        if of_host > 0 {
            lines.push(format!("`cltrace check` finds {} in the host's calls", text::count(of_host as u64, "fault")));
        }
        let coverage = text::block(lines.join("\n").as_bytes());
        // A reader that has seen enough does not change the status.
        writeln!(anstream::stdout(), "{}{verdict}{coverage}", if is_first { "" } else { "\n" }).ok();
    }
    Ok(if status == 0 && arguments.require_finished && !finished { 2 } else { status })
}

/// What it means that nothing was found.
fn verdict(sanitized: &Sanitized) -> String {
    let fault = if sanitized.findings.findings.is_empty() { "no fault" } else { "no other fault" };
    if !sanitized.is_finished() {
        format!("{WARNING}inconclusive{WARNING:#}: not all was checked, so a fault may have gone unseen\n")
    } else if sanitized.same_results == Some(false) {
        format!("{WARNING}inconclusive{WARNING:#}: the checks see {fault}, but the results are not the recorded ones\n")
    } else if sanitized.coverage.partly_checked > 0 {
        format!("{fault} in the parts that were checked\n")
    } else {
        format!("{GOOD}{fault} found{GOOD:#}\n")
    }
}

//! `cltrace info`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use cltrace_analyze::show::Overview;
use cltrace_proto::text;

use crate::input;
use crate::print::{self, BOLD, WARNING};

/// How many functions are listed; the JSON has all.
const TOP_FUNCTIONS: usize = 12;

/// Summarise a trace: its program, devices, calls, and how it ended
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cltrace info app.cltrace")]
pub struct Arguments {
    /// The trace, or - for standard input [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// Do not verify the file's checksums
    #[arg(long)]
    quick: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let trace = input::open(arguments.trace.as_deref())?;
    if !arguments.quick && trace.size() > 2 << 30 {
        print::remark(&format!(
            "verifying the checksums of {}; --quick answers from the index alone",
            text::size(trace.size())
        ));
    }
    let overview = Overview::of(&trace, !arguments.quick);
    let text = if arguments.json { serde_json::to_string_pretty(&overview)? + "\n" } else { render(&overview) };
    anstream::stdout().write_all(text.as_bytes())?;
    // A file that is cut between two frames shows no damage, but has no ending.
    let is_whole = overview.damage.is_none() && overview.ending.is_some();
    if is_whole {
        return Ok(0);
    }
    if let Some(reason) = overview.damage.as_ref().or(overview.shortfall.as_ref()) {
        print::remark(reason);
    }
    Ok(2)
}

fn render(overview: &Overview) -> String {
    format!("{}\n{}", render_facts(overview), render_functions(overview))
}

fn render_facts(overview: &Overview) -> String {
    let mut rows = Vec::new();
    let mut row = |name: &str, value: String| rows.push(vec![format!("{BOLD}{name}{BOLD:#}"), value]);
    let origin = format!("{}, on {}, by cltrace {}", overview.command, overview.system, overview.cltrace_version);
    row(overview.kind, origin);
    let mut unused = Vec::new();
    for device in &overview.devices {
        if device.used {
            let versions = format!("{}, driver {}", device.version, device.driver_version);
            row("device", format!("{} ({}), {versions}", device.name, device.driver));
        } else {
            unused.push(device.name.as_str());
        }
    }
    if !unused.is_empty() {
        row("not used", unused.join("; "));
    }
    for variable in &overview.environment {
        row("variable", variable.clone());
    }

    let threads = text::count(overview.threads.into(), "thread");
    let time = cltrace_analyze::show::duration(overview.nanoseconds);
    row("calls", format!("{} on {threads} in {time}, {} failed", overview.calls, overview.failed));
    let snapshots = if overview.snapshots { ", with snapshots" } else { "" };
    let data = text::size(overview.data_bytes);
    let file = text::size(overview.file_bytes);
    row("data", format!("{}{snapshots}: {data} without repeats, in a file of {file}", overview.contents));

    if let Some(ending) = &overview.ending {
        row("ending", format!("the process {ending}"));
    }
    for call in overview.in_flight.iter().take(32) {
        row("in flight", format!("call {}, {}", call.call, call.function));
    }
    for remark in &overview.remarks {
        row("remark", remark.clone());
    }
    for what in &overview.unreplayable {
        row("no replay", format!("{WARNING}{what}{WARNING:#}"));
    }
    if let Some(shortfall) = &overview.shortfall {
        row("incomplete", format!("{WARNING}{shortfall}{WARNING:#}"));
    }
    print::table(&rows)
}

/// The most frequent functions, and every one that has failed.
fn render_functions(overview: &Overview) -> String {
    let width = overview.calls.to_string().len();
    let mut lines = String::new();
    let mut left_out = 0;
    for (rank, tally) in overview.functions.iter().enumerate() {
        if rank >= TOP_FUNCTIONS && tally.failed == 0 {
            left_out += 1;
            continue;
        }
        let failed = if tally.failed == 0 { String::new() } else { format!(" ({} failed)", tally.failed) };
        lines += &format!("  {:>width$}  {}{failed}\n", tally.calls, tally.function);
    }
    if left_out > 0 {
        lines += &format!("  {:width$}  and {}\n", "", text::count(left_out, "more function"));
    }
    lines
}

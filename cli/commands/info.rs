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
    let mut rows = Vec::new();
    let mut row = |name: &str, value: String| rows.push(vec![format!("{BOLD}{name}{BOLD:#}"), value]);
    row(
        overview.kind,
        format!("{}, on {}, by cltrace {}", overview.command, overview.system, overview.cltrace_version),
    );
    for device in overview.devices.iter().filter(|device| device.used) {
        row(
            "device",
            format!("{} ({}), {}, driver {}", device.name, device.driver, device.version, device.driver_version),
        );
    }
    let listed: Vec<_> = overview.devices.iter().filter(|device| !device.used).map(|device| &device.name[..]).collect();
    (!listed.is_empty()).then(|| row("not used", listed.join("; ")));
    overview.environment.iter().for_each(|variable| row("variable", variable.clone()));
    let threads = text::count(overview.threads.into(), "thread");
    let time = cltrace_analyze::show::duration(overview.nanoseconds);
    row("calls", format!("{} on {threads} in {time}, {} failed", overview.calls, overview.failed));
    let snapshots = if overview.snapshots { ", with snapshots" } else { "" };
    let data = text::size(overview.data_bytes);
    let file = text::size(overview.file_bytes);
    row("data", format!("{}{snapshots}: {data} without repeats, in a file of {file}", overview.contents));
    overview.ending.iter().for_each(|ending| row("ending", format!("the process {ending}")));
    overview
        .in_flight
        .iter()
        .take(32)
        .for_each(|call| row("in flight", format!("call {}, {}", call.call, call.function)));
    overview.remarks.iter().for_each(|remark| row("remark", remark.clone()));
    overview.unreplayable.iter().for_each(|what| row("no replay", format!("{WARNING}{what}{WARNING:#}")));
    overview.shortfall.iter().for_each(|what| row("incomplete", format!("{WARNING}{what}{WARNING:#}")));
    let functions =
        overview.functions.iter().enumerate().filter(|(rank, tally)| *rank < TOP_FUNCTIONS || tally.failed > 0);
    let width = overview.calls.to_string().len();
    let line = |(_, tally): (usize, &cltrace_analyze::show::FunctionCount)| {
        let failed = if tally.failed == 0 { String::new() } else { format!(" ({} failed)", tally.failed) };
        format!("  {:>width$}  {}{failed}\n", tally.calls, tally.function)
    };
    let lines: Vec<_> = functions.map(line).collect();
    let more = match (overview.functions.len() - lines.len()) as u64 {
        0 => String::new(),
        more => format!("  {:width$}  and {}\n", "", text::count(more, "more function")),
    };
    format!("{}\n{}{more}", print::table(&rows), lines.concat())
}

//! `cltrace profile`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use cltrace_analyze::profile::{self, Profile, Row, Spread};
use cltrace_analyze::{reduce, show};
use cltrace_proto::text::{count, size};
use serde_json::{Value as Json, json};

use crate::inspection::short;
use crate::machine::{self, Machine};
use crate::print::{BOLD, DIM, heading, remark, table};
use crate::{input, progress};

const DEFAULT_RUNS: u32 = 5;
const DEFAULT_LOOPS: u32 = 20;
/// The JSON has them all.
const MAX_ROWS: usize = 20;

/// Time a trace's kernels, transfers and builds, on one device or several side by side
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace profile app.cltrace --device pocl --device intel
  perf record cltrace profile --kernel blur --repeat 1000 --no-sandbox")]
pub struct Arguments {
    /// The trace, or - for standard input [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// A device, or `all`; ratios are to the first [default: the recorded one]
    #[arg(short, long, value_name = "D")]
    device: Vec<String>,
    /// Loop the first launch of this kernel alone, with its inputs
    #[arg(long, value_name = "NAME", conflicts_with = "call")]
    kernel: Option<String>,
    /// Loop this launch alone, with its inputs
    #[arg(long, value_name = "N")]
    call: Option<u64>,
    /// How many runs are measured, or how many launches of a loop [default: 5 runs, 20 launches]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: machine::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let trace = input::open(arguments.trace.as_deref())?;
    let launch =
        arguments.kernel.as_deref().map(|name| reduce::find_launch(&trace, name)).transpose()?.or(arguments.call);
    let machine = Machine::only(&arguments.running, &arguments.device)?;
    let mut profiles = Vec::new();
    for device in machine.select_many(&arguments.device, &trace)? {
        profiles.push(progress::shown(&machine, |runner| match launch {
            Some(launch) => {
                profile::loop_launch(runner, &trace, device, launch, arguments.repeat.unwrap_or(DEFAULT_LOOPS))
            }
            None => profile::profile(runner, &trace, device, arguments.repeat.unwrap_or(DEFAULT_RUNS)),
        })?);
    }
    let text = if arguments.json {
        serde_json::to_string_pretty(&json!({ "devices": profiles.iter().map(to_json).collect::<Vec<_>>() }))? + "\n"
    } else {
        to_text(&profiles, launch.is_some())
    };
    anstream::stdout().write_all(text.as_bytes())?;
    let gaps: Vec<_> = profiles.iter().filter_map(|profile| profile.incomplete.as_ref()).collect();
    for gap in &gaps {
        remark(&format!("incomplete: {gap}"));
    }
    Ok(if gaps.is_empty() { 0 } else { 2 })
}

fn to_json(profile: &Profile) -> Json {
    let mut json = json!(profile);
    for (position, row) in profile.kernels.iter().enumerate() {
        json["kernels"][position]["kernel"] = json!(row.name);
        json["kernels"][position]["launches"] = json!(row.count);
    }
    for (position, row) in profile.transfers.iter().enumerate() {
        json["transfers"][position]["bytes_per_second"] = json!(rate(row));
    }
    json
}

fn rate(row: &Row) -> Option<u64> {
    // A map that copies nothing would seem to move terabytes.
    let is_known = row.bytes > 0 && row.time.seconds > 0.0 && !row.name.contains("Map");
    if is_known { Some((row.bytes as f64 / row.time.seconds) as u64) } else { None }
}

fn seconds(seconds: f64) -> String {
    show::duration((seconds * 1e9) as u64)
}

/// The median, half the way from the least to the most, and the ratio to the first device's.
fn time_text(time: Spread, first: Option<Spread>) -> String {
    let spread = 50.0 * (time.most_seconds - time.least_seconds) / time.seconds.max(1e-9);
    let ratio = first
        .filter(|first| first.seconds > 0.0)
        .map(|first| format!("  {BOLD}×{:.2}{BOLD:#}", time.seconds / first.seconds));
    let spread =
        if time.most_seconds > time.least_seconds { format!(" {DIM}±{spread:.0}%{DIM:#}") } else { String::new() };
    format!("{:>8}{spread}{}", seconds(time.seconds), ratio.unwrap_or_default())
}

/// A table with a column for each device. `note` adds to a cell.
fn section(
    profiles: &[Profile],
    titles: [&str; 2],
    rows_of: fn(&Profile) -> &[Row],
    note: fn(&Row) -> String,
) -> String {
    let mut all: Vec<&Row> = Vec::new();
    for row in profiles.iter().flat_map(|profile| rows_of(profile).iter().take(MAX_ROWS)) {
        if all.iter().all(|known| known.name != row.name) {
            all.push(row);
        }
    }
    let labels = profiles.iter().map(|profile| profile.device.as_str());
    let mut rows = vec![heading(&titles.into_iter().chain(labels).collect::<Vec<_>>())];
    for named in &all {
        let of = |profile| rows_of(profile).iter().find(|row| row.name == named.name);
        let bytes = if named.bytes > 0 { format!(", {}", size(named.bytes)) } else { String::new() };
        let mut cells = vec![short(&named.name), format!("{}{bytes}", named.count)];
        for (position, profile) in profiles.iter().enumerate() {
            let first = of(&profiles[0]).filter(|_| position > 0).map(|row| row.time);
            cells.push(of(profile).map_or("-".into(), |row| time_text(row.time, first) + &note(row)));
        }
        rows.push(cells);
    }
    let hidden = profiles.iter().map(|profile| rows_of(profile).len().saturating_sub(all.len())).max().unwrap_or(0);
    match hidden {
        _ if all.is_empty() => String::new(),
        0 => table(&rows) + "\n",
        _ => format!("{}{DIM}and {hidden} shorter ones{DIM:#}\n\n", table(&rows)),
    }
}

fn to_text(profiles: &[Profile], is_loop: bool) -> String {
    let no_note = |_: &Row| String::new();
    let with_rate = |row: &Row| rate(row).map(|rate| format!("  {}/s", size(rate))).unwrap_or_default();
    let with_first = |row: &Row| format!("  {DIM}at first {}{DIM:#}", seconds(row.first_seconds));
    let mut text = section(profiles, ["kernel", "launches"], |profile| &profile.kernels, no_note);
    text += &section(profiles, ["transfer", "count"], |profile| &profile.transfers, with_rate);
    text += &section(profiles, ["build", "count"], |profile| &profile.builds, with_first);
    text += &section(profiles, ["the host waits in", "count"], |profile| &profile.waits, no_note);
    for profile in profiles {
        let Profile { device, repeats, .. } = profile;
        text += &if is_loop {
            format!("{device}: one launch, the median of {repeats} after a warm-up")
        } else {
            let runs = count((*repeats).into(), "run");
            format!("{device}: {} in all, the median of {runs} after a warm-up", seconds(profile.whole.seconds))
        };
        text += if profile.is_timed_by_host {
            "; its driver gives no times, so the host waited for each command\n"
        } else {
            "\n"
        };
    }
    text
}

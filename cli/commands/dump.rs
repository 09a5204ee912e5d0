//! `cltrace dump`

use std::fmt::Write as _;
use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, bail};
use cltrace_analyze::show::{self, Filter};
use cltrace_analyze::source::Signatures;
use cltrace_proto::api::status_name;
use cltrace_proto::file::Trace;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param, text};
use serde::Serialize;

use crate::input;

/// Print a trace's calls, one a line
#[derive(clap::Args)]
#[command(after_help = "Example:
  cltrace dump app.cltrace --kernel scale --calls 100..200
  cltrace dump app.cltrace --failed --sources")]
pub struct Arguments {
    /// The trace, or - for standard input [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// Only this function, or those with this in their name
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,
    /// Only calls that name this kernel
    #[arg(long, value_name = "NAME")]
    kernel: Vec<String>,
    /// Only calls that make or use this object, such as mem3
    #[arg(long, value_name = "ID")]
    object: Vec<String>,
    /// Only this thread; threads count from 0
    #[arg(long, value_name = "N")]
    thread: Vec<u32>,
    /// Only calls that failed or never returned
    #[arg(long)]
    failed: bool,
    /// Only these calls, both ends included: 41, 10..20, 100.. or ..50
    #[arg(long, value_name = "A..B", value_parser = call_range)]
    calls: Option<RangeInclusive<u64>>,
    /// Print programs' sources and build logs under their calls
    #[arg(long)]
    sources: bool,
    /// Print when each call began, and how long it took
    #[arg(long)]
    times: bool,
    /// Print each call's whole stack, of a capture with --stacks
    #[arg(long)]
    stacks: bool,
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
}

fn call_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let first = if first.is_empty() { Ok(1) } else { first.parse() };
    let last = if last.is_empty() { Ok(u64::MAX) } else { last.parse() };
    match (first, last) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a call's number, or a range such as 10..20".into()),
    }
}

#[derive(Serialize)]
struct Line<'a> {
    call: u64,
    function: String,
    /// Null where the call never returned.
    status: Option<String>,
    thread: u32,
    /// In nanoseconds.
    start: u64,
    duration: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    in_flight: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<String>,
    /// The call as the plain dump has it.
    text: &'a str,
    /// Of the small results that it holds.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    values: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    build_log: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stack: Vec<show::Frame>,
}

/// The source that a call gives a program.
fn source_of(call: &Call) -> Option<String> {
    if call.api() != Api::clCreateProgramWithSource {
        return None;
    }
    Some(text::block(&call.get(Param::sources).strings().concat()))
}

fn build_log_of(call: &Call) -> Option<String> {
    let log = call.facts().build_log.trim_ascii();
    if log.is_empty() { None } else { Some(text::block(log)) }
}

/// What a line of the plain dump shows besides its call.
struct Layout {
    number_width: usize,
    times: bool,
    threads: bool,
    sources: bool,
    stacks: bool,
}

fn write_plain(
    line: &mut String,
    trace: &Trace,
    state: &State,
    call: &Call,
    values: &[String],
    layout: &Layout,
) -> Result<()> {
    let width = layout.number_width;
    write!(line, "{:>width$} ", call.number)?;
    if layout.times {
        write!(line, "{:>12.6} {:>9} ", call.start as f64 / 1e9, show::duration(call.duration))?;
    }
    if layout.threads {
        write!(line, "t{} ", call.thread)?;
    }
    show::write_call(line, trace, state, call)?;
    for value in values {
        write!(line, " {value}")?;
    }
    if trace.is_replay() && call.origin != call.number {
        write!(line, " [for call {}]", call.origin)?;
    }
    if layout.stacks {
        for frame in show::stack(trace, call) {
            write!(line, "\n{:width$}   from {frame}", "")?;
        }
    } else if let Some(frame) = show::own_stack(trace, call).first() {
        write!(line, "  // {frame}")?;
    }
    if layout.sources {
        for text in [source_of(call), build_log_of(call)].into_iter().flatten() {
            for part in text.lines() {
                write!(line, "\n{:width$} | {part}", "")?;
            }
        }
    }
    line.push('\n');
    Ok(())
}

fn write_json(
    out: &mut impl Write,
    trace: &Trace,
    state: &State,
    call: &Call,
    text: &str,
    values: &[String],
    with_sources: bool,
) -> Result<()> {
    let source = if with_sources { source_of(call) } else { None };
    let build_log = if with_sources { build_log_of(call) } else { None };
    let line = Line {
        call: call.number,
        function: trace.function_name(call.function),
        status: call.status.map(status_name),
        thread: call.thread,
        start: call.start,
        duration: call.duration,
        in_flight: call.in_flight(),
        origin: if trace.is_replay() { Some(call.origin) } else { None },
        kernel: state.kernel_of(call).map(|kernel| &kernel.name[..]),
        result: Id(call.result).non_null().map(|id| id.to_string()),
        text,
        values,
        source,
        build_log,
        stack: show::stack(trace, call),
    };
    serde_json::to_writer(&mut *out, &line)?;
    Ok(out.write_all(b"\n")?)
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { trace, function, kernel, object, thread, failed, calls, sources, times, stacks, json } = arguments;
    let trace = input::open(trace.as_deref())?;
    let calls = calls.unwrap_or(1..=u64::MAX);
    let filter = Filter { functions: function, kernels: kernel, objects: object, threads: thread, failed, calls };
    let summary = trace.ending().and_then(|ending| ending.summary.as_ref());
    let layout = Layout {
        number_width: trace.call_count().to_string().len(),
        times,
        threads: summary.is_none_or(|summary| summary.threads > 1),
        sources,
        stacks,
    };
    if stacks && !trace.has_stacks() {
        crate::print::remark("the trace has no stacks; `cltrace capture --stacks` records them");
    }
    let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
    let mut reader = trace.calls();
    let mut call = Call::default();
    let mut state = State::default();
    let mut line = String::new();
    let mut signatures = Signatures::default();
    let mut results = show::SmallResults::new(&trace);
    let mut has_matched = false;
    while reader.read_into(&mut call) && call.number <= *filter.calls.end() {
        if filter.passes(&trace, &state, &call) {
            has_matched = true;
            line.clear();
            let values = results.of(&state, &call);
            if json {
                show::write_call(&mut line, &trace, &state, &call)?;
                write_json(&mut out, &trace, &state, &call, &line, &values, sources)?;
            } else {
                write_plain(&mut line, &trace, &state, &call, &values, &layout)?;
                out.write_all(line.as_bytes())?;
            }
        }
        signatures.complete(&state, &mut call);
        results.learn(&state, &call);
        state.apply(&call);
    }
    out.flush()?;
    if !has_matched {
        crate::print::remark(&format!("nothing matches among its {}", text::count(trace.call_count(), "call")));
    }
    // Damage after the last call that was asked for is of no concern.
    let has_passed_range = *filter.calls.end() < call.number;
    if !has_passed_range && let Some(shortfall) = trace.shortfall() {
        bail!(shortfall);
    }
    Ok(0)
}

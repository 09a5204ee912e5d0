//! What a trace holds, as far as it can be told without reading its calls.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Contents;
use cltrace_proto::schema::ending::How;
use cltrace_proto::{Api, Device, text};
use serde::Serialize;

/// Every text in it is safe to print.
#[derive(Serialize)]
pub struct Overview {
    pub calls: u64,
    /// The process ended by itself, and the file is whole.
    pub complete: bool,
    pub in_flight: Vec<CallInFlight>,
    /// `capture` or `replay`.
    pub kind: &'static str,
    pub command: String,
    pub system: String,
    pub cltrace_version: String,
    /// Seconds since 1970.
    pub started: u64,
    pub nanoseconds: u64,
    pub threads: u32,
    pub failed: u64,
    pub file_bytes: u64,
    pub data_bytes: u64,
    pub contents: &'static str,
    pub snapshots: bool,
    pub ending: Option<String>,
    pub damage: Option<String>,
    /// Why the file does not hold all that the process did.
    pub shortfall: Option<String>,
    pub devices: Vec<DeviceSummary>,
    pub environment: Vec<String>,
    pub remarks: Vec<String>,
    pub unreplayable: Vec<String>,
    /// The most called first.
    pub functions: Vec<FunctionCount>,
}

#[derive(Serialize)]
pub struct CallInFlight {
    pub call: u64,
    pub function: String,
}

#[derive(Serialize)]
pub struct FunctionCount {
    pub function: String,
    pub calls: u64,
    pub failed: u64,
}

#[derive(Serialize)]
pub struct DeviceSummary {
    pub name: String,
    pub driver: String,
    pub version: String,
    pub driver_version: String,
    pub used: bool,
}

impl DeviceSummary {
    fn of(device: &Device) -> Self {
        Self {
            name: device.name(),
            driver: text::line(device.driver.as_bytes()),
            version: device.text("CL_DEVICE_VERSION"),
            driver_version: device.text("CL_DRIVER_VERSION"),
            used: device.usage > 0,
        }
    }
}

impl Overview {
    /// With `verify`, every frame's checksum is checked.
    pub fn of(trace: &Trace, verify: bool) -> Self {
        let how = trace.ending().map(|ending| ending.how());
        let is_suspect = trace.known_damage().is_some() || matches!(how, None | Some(How::Stopped));
        let shortfall = if verify || is_suspect { trace.shortfall() } else { None };
        let header = trace.header();
        let summary = trace.summary();
        let functions = function_counts(trace);
        Self {
            calls: summary.calls,
            complete: shortfall.is_none() && how == Some(How::Exited),
            in_flight: calls_in_flight(trace),
            kind: if trace.is_replay() { "replay" } else { "capture" },
            command: text::line(&header.command),
            system: line(&header.system),
            cltrace_version: line(&header.cltrace_version),
            started: header.started,
            nanoseconds: summary.duration,
            threads: summary.threads,
            failed: functions.iter().fold(0, |sum, tally| tally.failed.saturating_add(sum)),
            file_bytes: trace.size(),
            data_bytes: summary.chunk_bytes,
            contents: match header.contents() {
                Contents::All => "all contents",
                Contents::Inputs => "inputs, and hashes of results",
                Contents::None => "no contents",
                Contents::Differences => "only the contents that differ",
            },
            snapshots: header.snapshots,
            ending: ending_text(trace),
            damage: trace.known_damage().map(|damage| line(&damage.to_string())),
            shortfall: shortfall.as_deref().map(line),
            devices: trace.devices().iter().map(DeviceSummary::of).collect(),
            environment: header.environment.iter().map(|variable| text::line(variable)).collect(),
            remarks: trace
                .remarks()
                .iter()
                .filter(|remark| !remark.incomplete)
                .map(|remark| line(&remark.text))
                .collect(),
            unreplayable: unreplayable(trace),
            functions,
        }
    }
}

fn line(text: &str) -> String {
    text::line(text.as_bytes())
}

fn function_counts(trace: &Trace) -> Vec<FunctionCount> {
    let mut counts = Vec::new();
    for tally in &trace.summary().functions {
        let function = trace.function_name(tally.function);
        counts.push(FunctionCount { function, calls: tally.calls, failed: tally.failed });
    }
    counts.sort_by_key(|count| std::cmp::Reverse(count.calls));
    counts
}

fn calls_in_flight(trace: &Trace) -> Vec<CallInFlight> {
    // A call that was under way when recording stopped may well have returned.
    if super::call::has_stopped_recording(trace) {
        return Vec::new();
    }
    let summary = trace.summary();
    let calls = summary.in_flight.iter();
    calls.map(|call| CallInFlight { call: call.call, function: trace.function_name(call.function) }).collect()
}

fn ending_text(trace: &Trace) -> Option<String> {
    let ending = trace.ending()?;
    Some(match (ending.how(), trace.later_ending()) {
        (How::Exited, _) if !ending.reason.is_empty() => format!("ended: {}", line(&ending.reason)),
        (How::Stopped, Some(later)) => format!("{}; later it {}", super::ending(ending), super::ending(later)),
        _ => super::ending(ending),
    })
}

/// What the capture missed, and the functions in it that no replay can call.
fn unreplayable(trace: &Trace) -> Vec<String> {
    let mut lines: Vec<_> = trace.gaps().collect();
    for tally in &trace.summary().functions {
        if let Some(reason) = Api::from_id(tally.function).function().unreplayable {
            let name = trace.function_name(tally.function);
            lines.push(format!("{name} ({}): {reason}", text::count(tally.calls, "call")));
        }
    }
    lines
}

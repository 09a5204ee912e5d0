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
        let is_suspect = trace.known_damage().is_some() || trace.ending().is_none_or(|end| end.how() == How::Stopped);
        let shortfall = (verify || is_suspect).then(|| trace.shortfall()).flatten();
        let header = trace.header();
        let summary = trace.summary();
        let line = |text: &str| text::line(text.as_bytes());
        let mut functions: Vec<_> = (summary.functions.iter())
            .map(|tally| FunctionCount {
                function: trace.function_name(tally.function),
                calls: tally.calls,
                failed: tally.failed,
            })
            .collect();
        functions.sort_by_key(|tally| std::cmp::Reverse(tally.calls));
        let remarks =
            |incomplete| trace.remarks().iter().filter(move |r| r.incomplete == incomplete).map(|r| line(&r.text));
        let foreign = summary.functions.iter().filter_map(|tally| {
            let reason = Api::from_id(tally.function).function().unreplayable?;
            Some(format!("{} ({}): {reason}", trace.function_name(tally.function), text::count(tally.calls, "call")))
        });
        let later = trace.later_ending().map(super::ending).unwrap_or_default();
        let ending = trace.ending().map(|ending| match ending.how() {
            How::Exited if !ending.reason.is_empty() => format!("ended: {}", line(&ending.reason)),
            How::Stopped if !later.is_empty() => format!("{}; later it {later}", super::ending(ending)),
            _ => super::ending(ending),
        });
        // A call that was under way when recording stopped may well have returned.
        let is_stopped = trace.ending().is_some_and(|ending| ending.how() == How::Stopped);
        let in_flight = if is_stopped && !trace.is_replay() { &[] } else { &summary.in_flight[..] };
        Self {
            calls: summary.calls,
            complete: shortfall.is_none() && trace.ending().is_some_and(|ending| ending.how() == How::Exited),
            in_flight: (in_flight.iter())
                .map(|call| CallInFlight { call: call.call, function: trace.function_name(call.function) })
                .collect(),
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
            ending,
            damage: trace.known_damage().map(|damage| line(&damage.to_string())),
            shortfall: shortfall.as_deref().map(line),
            devices: trace.devices().iter().map(DeviceSummary::of).collect(),
            environment: header.environment.iter().map(|variable| text::line(variable)).collect(),
            remarks: remarks(false).collect(),
            unreplayable: remarks(true).chain(foreign).collect(),
            functions,
        }
    }
}

//! Oclgrind's checks, tied to the call and the source line.

mod bounds;
pub mod cut;
pub mod fault;
pub mod report;
pub mod sub_buffers;

use std::time::Duration;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::state::State;

use super::changes;
use crate::trace::outline::Outline;
use crate::{Finding, Result, Runner};
pub use bounds::BOUNDS_HINT;

/// Race detection keeps some fifty bytes for each byte of a buffer.
pub const RACE_BYTES: u64 = 16 << 20;

pub const FATAL: &str = "OCLGRIND FATAL ERROR";
pub const RACES: &str = "OCLGRIND_DATA_RACES=1";
pub const BUILD_OPTIONS: &str = "OCLGRIND_BUILD_OPTIONS=";

pub fn device(runner: &dyn Runner) -> Option<usize> {
    runner.devices().iter().position(cltrace_proto::Device::is_oclgrind)
}

/// Its own limits are no faults of the program. Its optimiser removes faulty accesses, and makes
/// instructions that it cannot interpret.
pub fn as_witness(settings: Settings) -> Settings {
    let limits =
        ["GLOBAL_MEM_SIZE=4294967295", "CONSTANT_MEM_SIZE=1073741824", "LOCAL_MEM_SIZE=16777216", "MAX_WGSIZE=8192"];
    Settings {
        environment: limits.map(|limit| format!("OCLGRIND_{limit}")).into(),
        add_options: vec!["-cl-opt-disable".into()],
        ..settings
    }
}

/// Gives Clang options that `clBuildProgram` would not pass on.
pub fn compiling_with(mut settings: Settings, options: &str) -> Settings {
    settings.environment.push(format!("{BUILD_OPTIONS}{options}"));
    settings
}

pub fn checking(variables: &[&str], last_call: u64) -> Settings {
    let mut settings = as_witness(Settings { synchronous: true, fill: Some(0), last_call, ..Settings::default() });
    settings.environment.extend(variables.iter().map(|variable| variable.to_string()));
    settings
}

pub fn races_within(bytes: u64) -> &'static [&'static str] {
    if bytes <= RACE_BYTES { &[RACES] } else { &[] }
}

/// The faults that Oclgrind sees in a whole trace, one a kernel; `None` where it is not installed.
pub fn faults(runner: &dyn Runner, trace: &Trace, timeout: Duration) -> Result<Option<Vec<Finding>>> {
    let Some(device) = device(runner) else { return Ok(None) };
    let outline = Outline::of(trace);
    let settings = Settings {
        timeout_ms: timeout.as_millis() as u64,
        ..checking(races_within(outline.peak_bytes), outline.last_call)
    };
    let replay = runner.run(trace, device, &settings)?;
    Ok(Some(findings(trace, &outline, &printed(trace, &replay))))
}

/// What was printed during each launch that ran on the right inputs, and whether it ran to its end.
pub struct Printed {
    pub call: u64,
    pub text: String,
    pub is_whole: bool,
}

pub fn printed(trace: &Trace, replay: &Trace) -> Vec<Printed> {
    let refusal = changes::first_refusal(trace, replay);
    let mut all = Vec::new();
    for call in replay
        .calls()
        .filter(|call| call.api().is_launch())
        .take_while(|call| refusal.is_none_or(|refused| call.origin < refused || call.in_flight()))
    {
        let last_words = replay.ending().filter(|_| call.in_flight()).map(|ending| &ending.stderr);
        let text = String::from_utf8_lossy(last_words.unwrap_or(&call.facts().stderr)).into_owned();
        let is_whole = call.succeeded() && !text.contains(FATAL) && !text.contains("suppressing further errors");
        all.push(Printed { call: call.origin, text, is_whole });
        if !is_whole {
            break;
        }
    }
    all
}

pub fn findings(trace: &Trace, outline: &Outline, printed: &[Printed]) -> Vec<Finding> {
    let mut findings = Vec::<Finding>::new();
    for printed in printed.iter().filter(|printed| !printed.text.is_empty()) {
        let Some(launch) = outline.launch(printed.call) else { continue };
        if !findings.iter().any(|known| known.kernel.as_ref() == Some(&launch.kernel.name)) {
            findings.extend(fault::finding(&State::before(trace, launch.call), launch, &report::parse(&printed.text)));
        }
    }
    findings
}

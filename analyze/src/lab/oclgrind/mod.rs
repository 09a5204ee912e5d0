//! The settings for Oclgrind's checks, and what it prints as findings with a call and a source line.

mod bounds;
pub mod cut;
pub mod fault;
pub mod report;

use std::time::Duration;

use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::state::State;

use super::deadline;
use super::outcome::Outcome;
use crate::trace::outline::{Launch, Outline};
use crate::{Finding, Result, Runner};
pub use bounds::BOUNDS_HINT;

/// Race detection keeps some fifty bytes for each byte of a buffer.
pub const RACE_BYTES: u64 = 16 << 20;

/// What Oclgrind prints when it cannot go on, and when it stops reporting.
const FATAL: &str = "OCLGRIND FATAL ERROR";
const FLOODED: &str = "suppressing further errors";

/// Oclgrind's device, where it is installed.
pub fn device(runner: &dyn Runner) -> Option<usize> {
    runner.devices().iter().position(Device::is_oclgrind)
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
    settings.environment.push(format!("OCLGRIND_BUILD_OPTIONS={options}"));
    settings
}

/// The settings of a run whose reports can be tied to launches.
pub fn checking(with_races: bool) -> Settings {
    let mut settings = as_witness(Settings { synchronous: true, fill: Some(0), ..Settings::default() });
    if with_races {
        settings.environment.push("OCLGRIND_DATA_RACES=1".into());
    }
    settings
}

/// The faults that Oclgrind sees in a whole trace, one a kernel; `None` where it is not installed.
pub fn faults(runner: &dyn Runner, trace: &Trace, timeout: Duration) -> Result<Option<Vec<Finding>>> {
    let Some(device) = device(runner) else { return Ok(None) };
    let outline = Outline::of(trace);
    let settings = Settings {
        timeout_ms: deadline::milliseconds(timeout),
        last_call: outline.last_call,
        ..checking(outline.peak_bytes <= RACE_BYTES)
    };
    let replay = runner.run(trace, device, &settings)?;
    let mut findings = Vec::<Finding>::new();
    for (launch, printed) in printed_by_launch(trace, &outline, &replay) {
        if findings.iter().all(|known| known.kernel.as_ref() != Some(&launch.kernel.name)) {
            findings.extend(faults_in(trace, launch, &printed).into_iter().next());
        }
    }
    Ok(Some(findings))
}

/// What Oclgrind printed during a launch.
pub struct Printed {
    pub text: String,
    /// The launch ran to its end, and no report was held back.
    pub is_whole: bool,
}

/// For each launch that ran on the right inputs: the number of its call in `trace`, and what was printed.
pub fn printed(trace: &Trace, replay: &Trace) -> Vec<(u64, Printed)> {
    let failed_call = Outcome::of(trace, replay).failed_call().unwrap_or(u64::MAX);
    let mut all = Vec::new();
    for call in replay.calls().filter(|call| call.api().is_launch()) {
        if call.origin >= failed_call {
            break;
        }
        let stderr = match replay.ending() {
            Some(ending) if call.in_flight() => &ending.stderr,
            _ => &call.facts().stderr,
        };
        if !call.succeeded() && !call.in_flight() {
            // It failed in the trace too.
            continue;
        }
        let text = String::from_utf8_lossy(stderr).into_owned();
        // What is cut off may say that Oclgrind has stopped reporting.
        let is_whole = call.succeeded()
            && !text.contains(FATAL)
            && !text.contains(FLOODED)
            && stderr.len() < cltrace_proto::MAX_PRINTED_BYTES;
        all.push((call.origin, Printed { text, is_whole }));
        if !is_whole {
            break;
        }
    }
    all
}

/// The same by launch. The launches of a command buffer share one call, and run in order.
pub fn printed_by_launch<'o>(trace: &Trace, outline: &'o Outline, replay: &Trace) -> Vec<(&'o Launch, Printed)> {
    let mut all: Vec<(&Launch, Printed)> = Vec::new();
    for (call, printed) in printed(trace, replay) {
        let earlier = all.iter().rev().take_while(|(launch, _)| launch.call == call).count();
        if let Some(launch) = outline.launches_at(call).get(earlier) {
            all.push((launch, printed));
        }
    }
    all
}

/// One finding for each kind of fault that was reported of a launch of `trace`, the most basic first.
pub fn faults_in(trace: &Trace, launch: &Launch, printed: &Printed) -> Vec<Finding> {
    if printed.text.is_empty() {
        return Vec::new();
    }
    fault::findings(&State::before(trace, launch.call), launch, &report::parse(&printed.text))
}

/// Whether Oclgrind met something that it cannot interpret.
pub fn gave_up(replay: &Trace) -> bool {
    let says_so = |stderr: &[u8]| String::from_utf8_lossy(stderr).contains(FATAL);
    replay.ending().is_some_and(|ending| says_so(&ending.stderr))
        || replay.calls().any(|call| says_so(&call.facts().stderr))
}

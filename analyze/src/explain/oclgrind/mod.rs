//! Oclgrind's checks, tied to the call and the source line.
//!
//! It interprets kernels, so only the start of a trace runs whole. A later or larger launch is taken
//! out with its real inputs, and of a large one only the two ends of the range run. Skipping
//! groups within the trace would feed later kernels with garbage, and invent faults.

mod alone;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{Ending, Settings};
use cltrace_proto::text;

use super::case::Case;
use super::witnesses;
use crate::lab::oclgrind::*;
pub use crate::lab::oclgrind::{as_witness, compiling_with, device, faults};
use crate::trace::outline::Launch;
use crate::{Finding, Result, Runner};
pub use alone::{check_alone, check_rest, check_sub_buffers, check_suspect, null_write, sample, uninitialised_use};

/// How many work-items run whole: about two seconds of simple ones, with race detection.
const WORK_ITEMS: u64 = 70_000;
/// What starting a launch costs, in work-items.
const LAUNCH_COST: u64 = 100;
/// So few run in no time, and may be run again and again.
const FEW_WORK_ITEMS: u64 = 20_000;

fn cost(launches: &[Launch]) -> u64 {
    launches.iter().fold(0, |sum, launch| sum.saturating_add(launch.work_items()).saturating_add(LAUNCH_COST))
}

/// Whether the baseline is small enough for Oclgrind to run it as a witness.
pub fn is_affordable(case: &Case) -> bool {
    cost(case.launches()) <= 10 * WORK_ITEMS && !case.is_heavy.get()
}

/// Oclgrind and its settings, where it runs the whole baseline in no time.
pub fn quick_stand_in(case: &Case) -> Option<(usize, Settings)> {
    let is_quick = (1..=FEW_WORK_ITEMS).contains(&cost(case.launches())) && case.is_all_simulated();
    device(case.lab).filter(|_| is_quick).map(|device| (device, as_witness(case.baseline())))
}

/// Those of the launches that come before the first build that Oclgrind lacks a feature for.
fn within_reach<'l>(case: &Case, device: usize, launches: &'l [Launch]) -> &'l [Launch] {
    let end = witnesses::lack(case, device).and_then(|lack| lack.call).unwrap_or(u64::MAX);
    &launches[..launches.partition_point(|launch| launch.call < end)]
}

/// As many of the first launches as stay quick.
fn quick_start(launches: &[Launch]) -> &[Launch] {
    let mut spent = 0u64;
    let is_within = |launch: &&Launch| {
        spent = spent.saturating_add(cost(std::slice::from_ref(launch)));
        spent <= WORK_ITEMS
    };
    &launches[..launches.iter().take_while(is_within).count()]
}

/// Where Oclgrind itself is in question: a call at which results show, well before the end of the trace.
pub fn early_result(case: &Case) -> Option<u64> {
    let launches = &case.outline.launches;
    let after = quick_start(launches).last().or(launches.first()).filter(|_| device(case.lab) == Some(case.device))?;
    let call = case.outline.next_result(after.call)?;
    (cost(launches) > WORK_ITEMS.max(cost(case.outline.launches_until(call)).saturating_mul(2))).then_some(call)
}

/// Runs as many launches from the start of the trace as stay quick.
pub fn check_start(case: &mut Case) -> Result<()> {
    // What follows a fault that `check` has found is only its consequence.
    let spoilers = case.findings.findings.iter().filter(|finding| super::symptom::spoils_results(finding));
    let launches = spoilers
        .filter_map(|finding| finding.call)
        .min()
        .map_or(case.launches(), |call| case.outline.launches_until(call));
    let Some(device) = device(case.lab) else {
        let note =
            Finding::new("oclgrind-absent", "Oclgrind is not installed, so races and divergent barriers may go unseen");
        case.findings.notes.extend((!launches.is_empty()).then(|| note.hint("install it: the package is `oclgrind`")));
        return Ok(());
    };
    let affordable = quick_start(within_reach(case, device, launches));
    let Some(last) = affordable.last().filter(|_| case.outline.peak_bytes <= RACE_BYTES) else { return Ok(()) };
    case.lab.begin("checks of bounds, alignment, barriers and races", &[device]);
    let replay = run_briefly(case, case.trace, device, checking(&[RACES], last.call))?;
    let printed = printed(case.trace, &replay);
    case.simulated.extend(printed.iter().filter(|printed| printed.is_whole).map(|printed| printed.call));
    conclude(case, &printed);
    Ok(())
}

/// Without race detection Oclgrind uses every core, and so can run a trace ten times as large whole.
pub fn check_bounds(case: &mut Case) -> Result<()> {
    let Some(device) = device(case.lab).filter(|_| is_affordable(case) && !case.is_all_simulated()) else {
        return Ok(());
    };
    let last = within_reach(case, device, case.launches()).last();
    let Some(last) = last.filter(|last| !case.simulated.contains(&last.call)) else { return Ok(()) };
    case.lab.begin("checks of bounds, alignment and barriers in all launches", &[device]);
    let printed = printed(case.trace, &run_briefly(case, case.trace, device, checking(&[], last.call))?);
    case.bounded.extend(printed.iter().filter(|printed| printed.is_whole).map(|printed| printed.call));
    conclude(case, &printed);
    Ok(())
}

fn conclude(case: &mut Case, printed: &[Printed]) {
    let findings = findings(case.trace, case.outline, printed);
    let whole = printed.iter().filter(|printed| printed.is_whole).count();
    case.lab.end(match findings.len() {
        0 => format!("no fault in {whole} of {} launches", case.launches().len()),
        count => format!("faults in {}", text::count(count as u64, "kernel")),
    });
    findings.into_iter().for_each(|finding| case.solve(finding));
}

/// A run that may take a third of the time that is left, since heavy kernels could take hours.
fn run_briefly(case: &Case, trace: &Trace, device: usize, settings: Settings) -> Result<Trace> {
    let limit_ms = case.lab.time_left().as_millis() as u64 / 3 + 1;
    let settings = Settings { limit_ms, ..settings };
    let replay = case.lab.run(trace, device, &settings)?;
    if replay.ending().is_some_and(|ending| matches!(ending.how(), How::Stopped | How::Hung)) {
        case.is_heavy.set(true);
    }
    // Unoptimised code too may hold an instruction that Oclgrind cannot interpret.
    let gave_up = |ending: &Ending| String::from_utf8_lossy(&ending.stderr).contains(FATAL);
    let said_so = replay.ending().is_some_and(gave_up)
        || replay.calls().any(|call| String::from_utf8_lossy(&call.facts().stderr).contains(FATAL));
    if said_so { case.lab.run(trace, device, &Settings { add_options: Vec::new(), ..settings }) } else { Ok(replay) }
}

//! Oclgrind's checks, tied to the call and the source line.
//!
//! It interprets kernels, so only the start of a trace runs whole. A later or larger launch is taken
//! out with its real inputs, and of a large one only the two ends of the range run. Skipping
//! groups within the trace would feed later kernels with garbage, and invent faults.

mod cut;
mod fault;
mod report;

use std::time::Duration;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Ending, Settings};
use cltrace_proto::state::State;
use cltrace_proto::text;
use rustc_hash::FxHashSet;

use super::case::Case;
use super::outline::{Launch, Outline};
use super::results;
use crate::{Finding, Result, Runner, SourceLine};
use report::Report;

/// How many work-items run whole: about two seconds of simple ones, with race detection.
const WORK_ITEMS: u64 = 70_000;
/// What starting a launch costs, in work-items.
const LAUNCH_COST: u64 = 100;
/// So few run in no time, and may be run again and again.
const FEW_WORK_ITEMS: u64 = 20_000;

/// Race detection keeps some fifty bytes for each byte of a buffer.
const RACE_BYTES: u64 = 16 << 20;

const FATAL: &str = "OCLGRIND FATAL ERROR";
const RACES: &str = "OCLGRIND_DATA_RACES=1";
const BUILD_OPTIONS: &str = "OCLGRIND_BUILD_OPTIONS=";

pub fn device(runner: &dyn Runner) -> Option<usize> {
    runner.devices().iter().position(|device| device.name().starts_with("Oclgrind"))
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

fn checking(variables: &[&str], last_call: u64) -> Settings {
    let mut settings = as_witness(Settings { synchronous: true, fill: Some(0), last_call, ..Settings::default() });
    settings.environment.extend(variables.iter().map(|variable| variable.to_string()));
    settings
}

fn races_within(bytes: u64) -> &'static [&'static str] {
    if bytes <= RACE_BYTES { &[RACES] } else { &[] }
}

fn cost(launches: &[Launch]) -> u64 {
    launches.iter().fold(0, |sum, launch| sum.saturating_add(launch.work_items()).saturating_add(LAUNCH_COST))
}

/// Whether the baseline is small enough for Oclgrind to run it as a witness.
pub fn is_affordable(case: &Case) -> bool {
    cost(case.launches()) <= 10 * WORK_ITEMS
}

/// Oclgrind and its settings, where it runs the whole baseline in no time.
pub fn quick_stand_in(case: &Case) -> Option<(usize, Settings)> {
    let is_quick = (1..=FEW_WORK_ITEMS).contains(&cost(case.launches())) && case.is_all_simulated();
    device(case.lab).filter(|_| is_quick).map(|device| (device, as_witness(case.baseline())))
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
struct Printed {
    call: u64,
    text: String,
    is_whole: bool,
}

fn printed(trace: &Trace, replay: &Trace) -> Vec<Printed> {
    let (refusal, mut all) = (results::first_refusal(trace, replay), Vec::new());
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

fn findings(trace: &Trace, outline: &Outline, printed: &[Printed]) -> Vec<Finding> {
    let mut findings = Vec::<Finding>::new();
    for printed in printed.iter().filter(|printed| !printed.text.is_empty()) {
        let Some(launch) = outline.launch(printed.call) else { continue };
        if !findings.iter().any(|known| known.kernel.as_ref() == Some(&launch.kernel.name)) {
            findings.extend(fault::finding(&State::before(trace, launch.call), launch, &report::parse(&printed.text)));
        }
    }
    findings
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
    let mut spent = 0u64;
    let affordable = launches.iter().take_while(|launch| {
        spent = spent.saturating_add(cost(std::slice::from_ref(launch)));
        spent <= WORK_ITEMS
    });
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
    case.lab.begin("checks of bounds, alignment and barriers in all launches", &[device]);
    let printed =
        printed(case.trace, &run_briefly(case, case.trace, device, checking(&[], case.baseline().last_call))?);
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

/// A run that may take a quarter of the time that is left, since heavy kernels could take hours.
fn run_briefly(case: &Case, trace: &Trace, device: usize, settings: Settings) -> Result<Trace> {
    let limit_ms = case.lab.time_left().as_millis() as u64 / 4 + 1;
    let settings = Settings { limit_ms, ..settings };
    let replay = case.lab.run(trace, device, &settings)?;
    // Unoptimised code too may hold an instruction that Oclgrind cannot interpret.
    let gave_up = |ending: &Ending| String::from_utf8_lossy(&ending.stderr).contains(FATAL);
    let said_so = replay.ending().is_some_and(gave_up)
        || replay.calls().any(|call| String::from_utf8_lossy(&call.facts().stderr).contains(FATAL));
    if said_so { case.lab.run(trace, device, &Settings { add_options: Vec::new(), ..settings }) } else { Ok(replay) }
}

/// Checks the launch at which the trace first goes wrong.
pub fn check_suspect(case: &mut Case) -> Result<()> {
    let fatal = case.symptom.as_ref().and_then(|symptom| case.outline.launch(symptom.finding.call?));
    let suspect = case.disagreement.as_ref().and_then(|disagreement| disagreement.first()).or(fatal);
    suspect.map_or(Ok(()), |launch| check_alone(case, launch))
}

/// Checks one launch of each kernel that has not been seen, and then one of each further size.
pub fn check_rest(case: &mut Case) -> Result<()> {
    const MOST: usize = 12;
    for by_size in [false, true] {
        let key = |launch: &Launch| {
            (launch.kernel.program, launch.kernel.name.clone(), by_size.then(|| launch.global_size.clone()))
        };
        let is_seen = |launch: &&Launch| case.simulated.contains(&launch.call) || case.sampled.contains(&launch.call);
        let mut seen: FxHashSet<_> = case.launches().iter().filter(is_seen).map(key).collect();
        for launch in
            case.launches().iter().filter(|launch| seen.insert(key(launch))).take(if by_size { MOST / 4 } else { MOST })
        {
            if !case.is_solved {
                check_alone(case, launch)?;
            }
        }
    }
    Ok(())
}

pub fn check_alone(case: &mut Case, launch: &Launch) -> Result<()> {
    let Some(device) = device(case.lab) else { return Ok(()) };
    if case.simulated.contains(&launch.call) || !case.sampled.insert(launch.call) {
        return Ok(());
    }
    case.lab.begin(format!("checks of `{}` (call {}) alone", launch.kernel.name, launch.call), &[device]);
    let Some((printed, is_cut)) = alone(case, launch, checking(races_within(launch.bytes), 0))? else {
        case.lab.end("it does not run there");
        return Ok(());
    };
    if printed.is_whole && !is_cut && launch.bytes <= RACE_BYTES {
        case.simulated.insert(launch.call);
    }
    let finding = findings(case.trace, case.outline, std::slice::from_ref(&printed)).pop();
    case.lab.end(match (&finding, printed.is_whole, is_cut) {
        (Some(_), ..) => "a fault",
        (None, false, _) => "it does not finish there",
        (None, true, _) if launch.bytes > RACE_BYTES => "no fault, but its buffers are too large to look for races",
        (None, true, true) => "no fault at the two ends of its range",
        (None, true, false) => "no fault",
    });
    finding.into_iter().for_each(|finding| case.solve(finding));
    Ok(())
}

/// Runs one launch with its real inputs, cut down until it finishes. Also says whether it was cut.
fn alone(case: &Case, launch: &Launch, settings: Settings) -> Result<Option<(Printed, bool)>> {
    let Some(device) = device(case.lab) else { return Ok(None) };
    let Some(whole) = case.launch_alone(launch, case.device)? else { return Ok(None) };
    let mut last = None;
    for most in [FEW_WORK_ITEMS, LAUNCH_COST] {
        let (is_cut, mut settings, mut trace) = (launch.work_items() > most, settings.clone(), whole.clone());
        if is_cut {
            let prefix;
            (trace, prefix) = cut::ends(&whole, launch, most)?;
            settings.source_prefix.push_str(&prefix);
        }
        let replay = run_briefly(case, &trace, device, settings)?;
        let pieces = printed(&trace, &replay);
        let is_whole = results::is_usable(&trace, &replay) && pieces.iter().all(|piece| piece.is_whole);
        let text: String = pieces.iter().map(|piece| piece.text.as_str()).collect();
        let is_done = results::ran_to_end(&replay) || !text.is_empty() || launch.work_items() <= LAUNCH_COST;
        last = (!pieces.is_empty()).then_some((Printed { call: launch.call, text, is_whole }, is_cut));
        if is_done {
            break;
        }
    }
    Ok(last)
}

/// The first wanted report about one launch under further checks: its title, and its line.
fn first_report(
    case: &Case,
    launch: &Launch,
    settings: Settings,
    wanted: impl Fn(&Report) -> bool,
) -> Result<Option<(String, Option<SourceLine>)>> {
    let Some((printed, _)) = alone(case, launch, settings)? else { return Ok(None) };
    let reports = report::parse(&printed.text);
    let line = |report| fault::line_of(&State::before(case.trace, launch.call), launch, report, 0);
    Ok(reports.iter().find(|report| wanted(report)).map(|report| (text::line(report.title.as_bytes()), line(report))))
}

/// Where a launch uses an uninitialised value. This check has false positives, so it only backs up
/// what an experiment has shown.
pub fn uninitialised_use(case: &Case, launch: &Launch) -> Result<Option<(String, Option<SourceLine>)>> {
    first_report(case, launch, checking(&["OCLGRIND_UNINITIALIZED=1"], 0), |report| {
        report.title.to_lowercase().contains("uninitialized")
    })
}

/// The offset and work-item of the first stray write to a null pointer, with a prefix and Clang options.
pub fn null_write(case: &Case, launch: &Launch, source_prefix: &str, options: &str) -> Result<Option<(i64, String)>> {
    let settings = compiling_with(Settings { source_prefix: source_prefix.into(), ..checking(&[], 0) }, options);
    let Some((printed, _)) = alone(case, launch, settings)? else { return Ok(None) };
    let write = |report: &Report| Some((report.offset()?, text::line(report.work_items.first()?.as_bytes())));
    Ok(report::parse(&printed.text).iter().filter(|report| report.title.starts_with("Invalid write")).find_map(write))
}

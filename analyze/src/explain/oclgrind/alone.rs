//! Oclgrind's checks of one launch, taken out of the trace with its real inputs.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::state::State;
use cltrace_proto::text;
use rustc_hash::FxHashSet;

use super::report::{self, Report};
use super::{
    FEW_WORK_ITEMS, LAUNCH_COST, Printed, RACE_BYTES, checking, compiling_with, cut, device, fault, findings, printed,
    races_within, run_briefly, sub_buffers,
};
use crate::explain::case::Case;
use crate::explain::outline::Launch;
use crate::explain::{results, witnesses};
use crate::{Finding, Result, SourceLine};

/// How many kernels one experiment takes out, at most.
const MOST: usize = 12;

/// Checks the launch at which the trace first goes wrong.
pub fn check_suspect(case: &mut Case) -> Result<()> {
    let fatal = case.symptom.as_ref().and_then(|symptom| case.outline.launch(symptom.finding.call?));
    let suspect = case.disagreement.as_ref().and_then(|disagreement| disagreement.first()).or(fatal);
    suspect.map_or(Ok(()), |launch| check_alone(case, launch))
}

/// Checks one launch of each kernel that has not been seen, and then, with time to spare, one of each further size.
pub fn check_rest(case: &mut Case) -> Result<()> {
    for is_extra in [false, true] {
        // Where only races are left to find, another build of a kernel for another type is unlikely to differ.
        let by_program = is_extra || case.bounded.is_empty();
        let key = |launch: &Launch| {
            let kernel = &launch.kernel;
            (by_program.then_some(kernel.program), kernel.name.clone(), is_extra.then(|| launch.global_size.clone()))
        };
        let is_seen = |launch: &&Launch| case.simulated.contains(&launch.call) || case.sampled.contains(&launch.call);
        let mut seen: FxHashSet<_> = case.launches().iter().filter(is_seen).map(key).collect();
        let unseen = case.launches().iter().filter(|launch| seen.insert(key(launch)));
        for launch in unseen.take(if is_extra { MOST / 4 } else { MOST }) {
            if !case.is_solved && (!is_extra || case.lab.has_time_to_spare()) {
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
    let is_own = |lack: &&Finding| lack.source.as_ref().is_some_and(|line| line.program == launch.kernel.program.0);
    if let Some(lack) = witnesses::lack(case, device).filter(is_own) {
        case.lab.end(lack.message.clone());
        return Ok(());
    }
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

/// To Oclgrind a sub-buffer ends where its parent does, so each gets memory of its own.
pub fn check_sub_buffers(case: &mut Case) -> Result<()> {
    let Some(device) = device(case.lab) else { return Ok(()) };
    for launch in case.one_of_each_kernel(|launch| !launch.sub_buffers.is_empty()).take(MOST) {
        let Some(whole) = case.launch_alone(launch, case.device)? else { continue };
        case.lab.begin(format!("checks of `{}` with its sub-buffers set apart", launch.kernel.name), &[device]);
        let printed = run_cut(case, launch, &sub_buffers::set_apart(&whole, launch)?, checking(&[], 0))?;
        let finding = printed.and_then(|(printed, _)| findings(case.trace, case.outline, &[printed]).pop());
        case.lab.end(if finding.is_some() { "a fault" } else { "no fault" });
        if let Some(finding) = finding {
            case.solve(finding.detail("the access stays inside the parent of a sub-buffer, where no driver objects"));
            break;
        }
    }
    Ok(())
}

/// One launch alone, cut down to `most` work-items, with the prefix that its source then needs.
fn cut_to(whole: &Trace, launch: &Launch, most: u64) -> Result<(Trace, String)> {
    if launch.work_items() > most { cut::ends(whole, launch, most) } else { Ok((whole.clone(), String::new())) }
}

/// A trace of so little of one launch that Oclgrind can run it again and again, and the prefix for its source.
pub fn sample(case: &Case, launch: &Launch) -> Result<Option<(Trace, String)>> {
    case.launch_alone(launch, case.device)?.map(|whole| cut_to(&whole, launch, FEW_WORK_ITEMS / 10)).transpose()
}

/// Runs one launch with its real inputs, cut down until it finishes. Also says whether it was cut.
fn alone(case: &Case, launch: &Launch, settings: Settings) -> Result<Option<(Printed, bool)>> {
    let Some(whole) = device(case.lab).map_or(Ok(None), |_| case.launch_alone(launch, case.device))? else {
        return Ok(None);
    };
    run_cut(case, launch, &whole, settings)
}

fn run_cut(case: &Case, launch: &Launch, whole: &Trace, settings: Settings) -> Result<Option<(Printed, bool)>> {
    let Some(device) = device(case.lab) else { return Ok(None) };
    let mut last = None;
    for most in [FEW_WORK_ITEMS / if case.is_heavy.get() { 20 } else { 1 }, LAUNCH_COST] {
        let is_cut = launch.work_items() > most;
        let mut settings = settings.clone();
        let (trace, prefix) = cut_to(whole, launch, most)?;
        settings.source_prefix.push_str(&prefix);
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

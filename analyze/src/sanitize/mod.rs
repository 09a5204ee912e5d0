//! Checks kernels on any device, at full size: the checks are added to their source, and the device runs them.
//!
//! `programs` finds what the trace launches, `lab::compiler` asks for the device's macros, and `instrument` writes the
//! sources with checks. `checked_trace` makes a trace that launches those, `runs` replays it, and `findings` words
//! what the checks have written into their logs.

mod arguments;
mod bad_accesses;
mod bad_order;
mod checked_trace;
mod findings;
mod freedoms;
mod instrument;
mod layout;
mod log;
mod operations;
mod programs;
mod runs;
mod sites;
mod table;
#[cfg(test)]
mod tests;
mod undefined_values;
mod unwritten;

use std::sync::Arc;
use std::time::Duration;

use cltrace_proto::cl::CL_DEVICE_TYPE_CPU;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Device, Param};

use crate::diff::{self, Difference, Key};
use crate::lab::coverage::{Coverage, Extent, Tally};
use crate::lab::outcome::Outcome;
use crate::lab::{compiler, cut, good, verdict};
use crate::source::{CompilerMacros, OwnedUnit, Unit, on_large_stack, parse_unit};
use crate::trace::outline::{Launch, launches_of};
use crate::trace::script::Script;
use crate::trace::{fresh, unroll, walk};
use crate::{Error, Finding, Findings, Result, Runner, SourceLine};
pub(crate) use freedoms::Freedoms;
use programs::Programs;
use runs::{Run, Runs};

/// A program may reserve much more than it touches. With a larger buffer than this, new memory is left as it is.
const MAX_FILLED_BYTES: u64 = 1 << 30;

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Check only the launches of this kernel. The others run as they are.
    pub kernel: Option<String>,
    /// Stop after this call; 0 runs all.
    pub last_call: u64,
    /// Stop after so many milliseconds of each run; 0 is never.
    pub limit_ms: u64,
    /// A call that takes so many milliseconds hangs. With 0, only `limit_ms` ends it, or else the runner's own time.
    pub timeout_ms: u64,
    /// Where nothing is found on the recorded device, say whether the results are the recorded ones.
    pub compares: bool,
    /// Report also what real programs do on purpose, and a test case should not: stores of one value by several
    /// work-items, and unwritten values that are only copied to global memory or masked.
    pub(crate) is_strict: bool,
}

#[derive(Default)]
#[non_exhaustive]
pub struct Sanitized {
    pub findings: Findings,
    pub coverage: Coverage,
    /// Whether the kernels gave the recorded results; `None` where that was not looked at.
    pub same_results: Option<bool>,
    /// How long the driver took to build, and to run the launches. Some drivers build at the first launch.
    pub build_time: Duration,
    pub launch_time: Duration,
    /// For each launch, in order.
    pub(crate) launches: Vec<Checked>,
}

/// What is known of one launch.
pub(crate) struct Checked {
    pub extent: Extent,
    /// `None` where its source could not be read.
    pub freedoms: Option<Arc<Freedoms>>,
    pub orders_by_atomics: bool,
    /// Some access went to memory whose bounds are not known.
    pub has_unknown_memory: bool,
    /// A loop that the driver has ended early.
    pub cut_loop: Option<SourceLine>,
}

/// A launch of the trace as it was given.
struct Origin {
    call: u64,
    function: Api,
    kernel: String,
}

impl Sanitized {
    /// Whether every launch was checked, at least in part.
    pub fn is_finished(&self) -> bool {
        self.findings.incomplete.is_empty()
            && self.coverage.checked + self.coverage.partly_checked == self.coverage.launches
    }
}

pub fn sanitize(runner: &dyn Runner, trace: &Trace, device: usize, options: &Options) -> Result<Sanitized> {
    if trace.header().contents() == Contents::None {
        return Err(Error::Cannot("the trace was recorded with --contents none, so its kernels have no inputs".into()));
    }
    let origins = origins(trace)?;
    if let Some(kernel) = &options.kernel
        && origins.iter().all(|origin| origin.kernel != *kernel)
    {
        return Err(cut::no_such_kernel(kernel, origins.into_iter().map(|origin| origin.kernel).collect()));
    }
    let has_command_buffers = origins.iter().any(|origin| !origin.function.is_launch());
    let plain = if has_command_buffers { unroll::unrolled(trace)? } else { trace.clone() };
    let last_call = if has_command_buffers || options.last_call == 0 { u64::MAX } else { options.last_call };

    let mut programs = Programs::of(&plain, last_call, options.kernel.as_deref())?;
    add_checks(runner, &plain, device, &mut programs, options.is_strict)?;
    let is_huge =
        plain.calls().any(|call| fresh::created_by(&call).is_some() && call.int(Param::size) > MAX_FILLED_BYTES);
    let settings = Settings {
        fill: if is_huge { None } else { Some(0) },
        limit_ms: options.limit_ms,
        timeout_ms: if options.timeout_ms > 0 { options.timeout_ms } else { options.limit_ms.saturating_mul(2) },
        ..Settings::default()
    };
    let mut runs = Runs { runner, trace: &plain, device, settings, last_call, logs: Default::default() };
    let run = runs.check_all(&mut programs)?;

    let mut sanitized = Sanitized::default();
    for call in run.replay.calls() {
        if call.api().is_build() {
            sanitized.build_time += Duration::from_nanos(call.duration);
        } else if call.api().is_launch() {
            sanitized.launch_time += Duration::from_nanos(call.duration);
        }
    }
    add_findings(&mut sanitized.findings, &programs, &runs, &run, &origins);
    sanitized.findings.incomplete.extend(trace.shortfall());
    sanitized.findings.incomplete.extend(trace.gaps().take(crate::check::MAX_GAPS));
    let failure = describe_failure(&run, has_command_buffers);
    sanitized.findings.incomplete.extend(failure.clone());
    crate::check::UnknownCalls::of(trace).cast_doubt(&mut sanitized.findings);
    let mut tally = Tally::default();
    for (index, origin) in origins.iter().enumerate() {
        let checked = what_is_known(index, &programs, &runs, &run);
        if options.kernel.as_ref().is_none_or(|kernel| *kernel == origin.kernel) {
            let program = run.checked.launches.get(index).map_or(0, |launch| launch.kernel.0);
            tally.add((program as u64, &origin.kernel), origin.call, &checked.extent);
        }
        sanitized.launches.push(checked);
    }
    sanitized.coverage = tally.finish();
    sanitized.findings.notes.extend(sanitized.coverage.notes());
    let is_clean = sanitized.findings.findings.is_empty() && failure.is_none();
    if options.compares && is_clean && good::device_of(runner, trace) == Some(device) {
        compare(&mut sanitized, &runs, &run)?;
    }
    Ok(sanitized)
}

/// What the source of this launch's kernel is like on a device. No kernel of the trace is run.
pub(crate) fn freedoms_on(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    launch: &Launch,
) -> Result<Option<Arc<Freedoms>>> {
    let name = &launch.kernel.name;
    let mut programs = Programs::of(trace, launch.call, Some(name))?;
    add_checks(runner, trace, device, &mut programs, false)?;
    let index = programs.index_of(&State::before(trace, launch.call), &launch.kernel);
    Ok(index.and_then(|index| Some(Arc::clone(&programs.all[index].plans.get(name)?.freedoms))))
}

/// The source with checks in all its kernels, for a compiler that has no macros; or why it can be given none.
pub fn source_with_checks(unit: &Unit) -> std::result::Result<String, String> {
    let macros = CompilerMacros::new();
    on_large_stack(|| {
        let trees = [parse_unit(unit, &macros, size_of::<u64>())?];
        let kernels = trees[0].functions.iter().filter(|function| function.is_kernel);
        let kernels = kernels.map(|kernel| (kernel.name.clone(), None)).collect();
        Ok(instrument::instrument(
            &trees,
            &instrument::Request { kernels: &kernels, on_processor: true, is_strict: false },
        )?
        .sources
        .concat())
    })
}

/// Of the launch with this index.
fn what_is_known(index: usize, programs: &Programs, runs: &Runs, run: &Run) -> Checked {
    let not_reached = Extent::Nothing("the run ended before it".into());
    let Some(launch) = run.checked.launches.get(index) else {
        return Checked {
            extent: not_reached,
            freedoms: None,
            orders_by_atomics: false,
            has_unknown_memory: false,
            cut_loop: None,
        };
    };
    let gap = launch.gap.or(runs.logs.get(&launch.kernel).and_then(|log| log.gap));
    let extent = match &launch.obstacle {
        Some(obstacle) => Extent::Nothing(obstacle.clone()),
        None if index >= run.good_launches() => not_reached,
        None => gap.map_or(Extent::Whole, Extent::Part),
    };
    let (program, kernel) = &launch.kernel;
    let program = &programs.all[*program];
    let plan = program.plans.get(kernel);
    Checked {
        extent,
        freedoms: plan.map(|plan| Arc::clone(&plan.freedoms)),
        orders_by_atomics: plan.is_some_and(|plan| plan.orders_by_atomics),
        has_unknown_memory: runs.logs.get(&launch.kernel).is_some_and(|log| log.has_unknown_memory),
        cut_loop: program.cut_loops.get(kernel).cloned(),
    }
}

fn origins(trace: &Trace) -> Result<Vec<Origin>> {
    let mut origins = Vec::new();
    walk(trace, u64::MAX, |state, call| {
        if !call.failed() {
            for (_, kernel) in launches_of(state, call) {
                origins.push(Origin { call: call.number, function: call.api(), kernel: kernel.name.clone() });
            }
        }
        Ok(())
    })?;
    Ok(origins)
}

fn add_checks(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    programs: &mut Programs,
    is_strict: bool,
) -> Result<()> {
    let is_wanted = |program: &programs::Program| !program.kernels.is_empty() && !program.units.is_empty();
    let wanted = programs.all.iter().filter(|program| is_wanted(program));
    let units: Vec<Unit> = wanted.flat_map(|program| &program.units).map(OwnedUnit::unit).collect();
    let compiler = compiler::ask(runner, trace, device, &units)?;
    runner.progress("adding checks to the sources");
    let on_processor = is_processor(&runner.devices()[device]);
    for program in programs.all.iter_mut().filter(|program| is_wanted(program)) {
        program.add_checks(&compiler, on_processor, is_strict);
    }
    Ok(())
}

fn is_processor(device: &Device) -> bool {
    device.limit("CL_DEVICE_TYPE").is_some_and(|bits| bits & CL_DEVICE_TYPE_CPU != 0)
}

fn add_findings(all: &mut Findings, programs: &Programs, runs: &Runs, run: &Run, origins: &[Origin]) {
    let mut faults = Vec::new();
    for ((program, _), log) in &runs.logs {
        let program = &programs.all[*program];
        let Ok(checked) = &program.checked else { continue };
        let context =
            findings::Context { units: &program.units, sites: &checked.sites, log, launches: &run.checked.launches };
        faults.extend(findings::faults(&context));
    }
    faults.sort_by_key(|fault| fault.report.launch);
    for fault in faults {
        let Some(origin) = origins.get(fault.report.launch) else { continue };
        let finding = Finding {
            call: Some(origin.call),
            function: Some(origin.function.name().into()),
            kernel: Some(origin.kernel.clone()),
            message: format!("kernel `{}` {}", origin.kernel, fault.finding.message),
            ..fault.finding
        };
        let list = if fault.is_note { &mut all.notes } else { &mut all.findings };
        // A library may build one kernel many times, with other options.
        let is_same = |known: &&mut Finding| {
            let line = |finding: &Finding| finding.source.as_ref().map(|source| (source.line, source.text.clone()));
            known.message == finding.message && line(known) == line(&finding)
        };
        match list.iter_mut().find(is_same) {
            Some(known) => known.folded += 1 + finding.folded,
            None => list.push(finding),
        }
    }
}

/// Why the run did not get to its end.
fn describe_failure(run: &Run, is_renumbered: bool) -> Option<String> {
    let failed = run.failed_call?;
    let origins = &run.checked.origins;
    let origin = origins.get(origins.partition_point(|&(number, _)| number < failed)).or(origins.last())?.1;
    let function = run.checked.trace.calls_from(failed).next().map_or("the last call", |call| call.api().name());
    let call = if is_renumbered { function.into() } else { format!("call {origin}, {function},") };
    Some(match run.outcome {
        Outcome::Crashed => format!("{call} crashes, so no later launch was checked"),
        Outcome::Hung => format!("{call} hangs, so no later launch was checked"),
        Outcome::Stopped => format!("the time ran out at {}", call.trim_end_matches(',')),
        Outcome::Skipped(_) => format!("{call} cannot be replayed, so later launches may lack their inputs"),
        Outcome::Refused(_) | Outcome::Passed => format!("{call} is refused, so later launches may lack their inputs"),
    })
}

/// Added code can hide a miscompilation, so other results than the recorded ones are worth a word.
fn compare(sanitized: &mut Sanitized, runs: &Runs, run: &Run) -> Result<()> {
    let options = diff::Options::default();
    let is_wrong = |difference: &Difference| difference.data().is_some_and(|data| !Script::is_own(data.object));
    let first_wrong = |differences: Vec<Difference>| differences.into_iter().find(is_wrong);
    let mut wrong = first_wrong(diff::diff_replay(&run.checked.trace, Key::Number, &run.replay, &options).differences);
    if wrong.is_some() {
        // Bytes that nothing wrote differ too.
        let settings = Settings { synchronous: true, contents: Contents::Differences.into(), ..Settings::default() };
        let replayed = verdict::replay(runs.runner, &run.checked.trace, runs.device, &settings, &options)?;
        wrong = first_wrong(replayed.comparison.differences);
    }
    sanitized.same_results = Some(wrong.is_none());
    let Some(Difference { kernel, .. }) = wrong else { return Ok(()) };
    let mut launches = run.checked.launches.iter().zip(&sanitized.launches);
    let sees_order = launches.any(|(launch, checked)| {
        Some(&launch.kernel.1) == kernel.as_ref()
            && checked.freedoms.as_ref().is_some_and(|freedoms| freedoms.sees_order)
    });
    let mut note = Finding::new(
        "checks-change-results",
        "with their checks, the kernels give other results than the recorded ones",
    )
    .hint("they may vary from run to run, or one build is miscompiled: `cltrace explain` looks into it");
    if sees_order {
        note.details
            .push("the kernel that writes them uses atomic or volatile values, whose order is not fixed".into());
    }
    sanitized.findings.notes.push(Finding { kernel, ..note });
    Ok(())
}

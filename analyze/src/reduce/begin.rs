//! Finds the failure, and a device here that does not have it.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use cltrace_proto::Call;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};

use super::failure::{Failure, Symptom, Target};
use super::judge::{Failing, Goal, Judge};
use super::{Options, Test};
use crate::lab::cut;
use crate::lab::deadline::{Deadline, unless_late};
use crate::lab::good::{self, Reference};
use crate::lab::outcome::passes;
use crate::lab::simulator::SLOW_ITEMS;
use crate::lab::{patience, runs};
use crate::trace::ending::{has_crashed, is_refused};
use crate::trace::results::succeeding_until;
use crate::trace::{slice, sources};
use crate::{Error, Result, Runner, check, diff, verdict};

/// A trace that does not fail is run again, this often or for this long.
const MAX_TRIES: u32 = 10;
const MAX_TRY_TIME: Duration = Duration::from_secs(8);

/// The other devices get half of the budget to show that one of them is good, and at least this long.
const MIN_SECOND_OPINION: Duration = Duration::from_secs(20);

pub struct Beginning<'a> {
    pub judge: Judge<'a>,
    pub failing: Failing,
    /// How long the run took that showed the failure.
    pub run_time: Duration,
}

/// Under a test command the recorded device, or the one named, gives candidates their results.
pub fn with_test<'a>(
    runner: &'a dyn Runner,
    trace: &Trace,
    device: usize,
    options: &Options,
    test: Test<'a>,
) -> Result<Beginning<'a>> {
    let reference =
        good::resolve(runner, trace, None, Some(&options.good.clone().unwrap_or(good::Good::Trace(trace.clone()))))?;
    let start = Instant::now();
    if !test(&reference.trace)? {
        return Err(Error::Cannot(
            "the test command fails on the whole trace; it must exit 0 for a trace to keep".into(),
        ));
    }
    let run_time = start.elapsed();
    let goal = Goal::Test(test);
    let witness = reference.device.unwrap_or(device);
    let replay = runner.run(
        &reference.trace,
        witness,
        &Settings { contents: Contents::Differences.into(), ..Settings::default() },
    )?;
    let witness = if passes(&reference.trace, &replay) { Some(witness) } else { None };
    let judge = Judge {
        runner,
        device,
        witness,
        strict: false,
        timeout_ms: patience::after_run(start.elapsed()),
        hang_ms: None,
        goal,
        is_flaky: false,
    };
    Ok(Beginning { judge, failing: Failing { trace: reference.trace, failure: None }, run_time })
}

pub fn with_device<'a>(
    runner: &'a dyn Runner,
    trace: &Trace,
    device: usize,
    options: &Options,
    remarks: &mut Vec<String>,
) -> Result<Beginning<'a>> {
    let second_opinion = || Deadline::after((options.budget / 2).max(MIN_SECOND_OPINION));
    // A device that the user has named may take as long as it needs.
    let deadline = if options.good.is_some() { Deadline::NEVER } else { second_opinion() };
    let reference = good::resolve(&deadline.bound(runner), trace, Some(device), options.good.as_ref())?;
    remarks.extend(reference.remark.clone());
    let expected = if reference.is_good { reference.trace.clone() } else { as_it_should_end(trace)? };
    let known = reference.device.filter(|&witness| witness != device);
    let mut beginning = match foreseen(runner, &expected, device, known, options)? {
        Some(beginning) => beginning,
        None => first_failure(runner, &expected, device, options, &reference, has_crashed(trace))?,
    };
    beginning.judge.witness = known;
    if known.is_none() && reference.is_good {
        let found = find_witness(&second_opinion().bound(runner), &beginning);
        beginning.judge.witness = unless_late(runner, found)?.flatten();
    }
    if beginning.judge.witness.is_none() {
        let remark = if beginning.judge.can_change_results() {
            "no device here runs the trace well, so the result holds no data to compare with, and its buffers keep their sizes"
        } else {
            "no device here gives the right results, so only steps that keep the recorded ones were tried"
        };
        remarks.push(remark.into());
    }
    Ok(beginning)
}

/// With no good run to go by, the last refused call is the failure, or else the crash.
fn as_it_should_end(trace: &Trace) -> Result<Trace> {
    // What a program does after its fatal error may be refused too, and ends in clean-up.
    let is_cause = |call: &Call| is_refused(call) && call.uses().all(|id| id.index() != 0);
    let refused = trace.calls().filter(is_cause).filter(|call| call.api().reference_change() == 0).last();
    let last = match refused {
        Some(call) if !has_crashed(trace) => call.number,
        _ => u64::MAX,
    };
    succeeding_until(trace, last)
}

/// One run. The error is why finding nothing proves nothing.
fn look<'a>(
    runner: &'a dyn Runner,
    trace: &Trace,
    device: usize,
    strict: bool,
) -> Result<std::result::Result<Beginning<'a>, Option<String>>> {
    runner.progress(&format!("running the trace on {}", runner.devices()[device].label()));
    let start = Instant::now();
    let settings = Settings { strict, contents: Contents::Differences.into(), ..Settings::default() };
    let full_ms = OnceLock::new();
    let replayed =
        verdict::replay(&runs::waiting_once(runner, &full_ms), trace, device, &settings, &diff::Options::default())?;
    let Some(failure) = Failure::first(&replayed.comparison, &replayed.trace, true) else {
        return Ok(Err(replayed.comparison.findings.incomplete.into_iter().next()));
    };
    let full_ms = if failure.symptom == Symptom::Hang { full_ms.get().copied() } else { None };
    let timeout_ms = patience::after_run(start.elapsed().saturating_sub(Duration::from_millis(full_ms.unwrap_or(0))));
    let hang_ms = full_ms.map(|full_ms| patience::after_hang(trace, full_ms));
    let goal = Goal::Failure(Target::of(&failure));
    let judge = Judge { runner, device, witness: None, strict, timeout_ms, hang_ms, goal, is_flaky: false };
    Ok(Ok(Beginning {
        judge,
        failing: Failing { trace: trace.clone(), failure: Some(failure) },
        run_time: start.elapsed(),
    }))
}

/// The strict run, unless all that it shows is a binary which the program had cached for another driver.
fn look_past_cached_binary<'a>(
    runner: &'a dyn Runner,
    trace: &Trace,
    device: usize,
    options: &Options,
) -> Result<std::result::Result<Beginning<'a>, Option<String>>> {
    let seen = look(runner, trace, device, !options.adapt)?;
    let number = seen.as_ref().ok().and_then(|seen| seen.failing.failure.as_ref()?.finding.call);
    let call = number.and_then(|number| trace.calls_from(number).next());
    if options.adapt || !call.is_some_and(|call| sources::takes_binary(trace, &call)) {
        return Ok(seen);
    }
    Ok(look(runner, trace, device, false)?.or(seen))
}

fn first_failure<'a>(
    runner: &'a dyn Runner,
    trace: &Trace,
    device: usize,
    options: &Options,
    reference: &Reference,
    has_crashed: bool,
) -> Result<Beginning<'a>> {
    let start = Instant::now();
    let mut tries = 0;
    let doubt = loop {
        tries += 1;
        match look_past_cached_binary(runner, trace, device, options)? {
            Ok(mut beginning) => {
                beginning.judge.is_flaky = tries > 1;
                return Ok(beginning);
            }
            Err(doubt) if tries == MAX_TRIES || start.elapsed() > MAX_TRY_TIME => break doubt,
            Err(_) => {}
        }
    };
    let label = runner.devices()[device].label();
    let runs = cltrace_proto::text::count(tries.into(), "run");
    let good = reference.trace.device().map(|device| device.label()).unwrap_or_default();
    let lack_of_good_run = if reference.is_good { None } else { reference.remark.clone() };
    let why = match doubt.or(lack_of_good_run) {
        Some(doubt) => format!("but {doubt}"),
        None => format!("each the same as on {good}"),
    };
    let hint = if has_crashed {
        "the recorded program did crash, perhaps in its own code; `cltrace explain` looks for the cause"
    } else {
        "to keep a fault that only `cltrace sanitize` shows, use `reduce --test 'cltrace sanitize {} | grep -q KIND'`"
    };
    Err(Error::Cannot(format!("nothing fails on {label} in {runs}, {why}; {hint}")))
}

/// Where a rule foresees what Oclgrind will refuse in a long trace, tries that call alone.
fn foreseen<'a>(
    runner: &'a dyn Runner,
    trace: &Trace,
    device: usize,
    witness: Option<usize>,
    options: &Options,
) -> Result<Option<Beginning<'a>>> {
    if !runner.devices()[device].is_oclgrind() || good::work_items(trace) < SLOW_ITEMS {
        return Ok(None);
    }
    let everywhere = check::check(trace, None)?;
    let here = check::check(trace, Some(&runner.devices()[device]))?;
    let is_new = |finding: &&crate::Finding| {
        !everywhere.findings.iter().any(|old| (old.kind, old.call) == (finding.kind, finding.call))
    };
    let suspect = here.findings.iter().filter(is_new).filter_map(|finding| finding.call).min();
    let Some(call) = suspect.and_then(|number| trace.calls_from(number).next()) else { return Ok(None) };
    let alone = match witness.or(good::others(runner, Some(device)).first().copied()) {
        Some(source) if call.api().is_launch() => cut::extract(runner, trace, source, call.number),
        _ => slice::around(trace, call.number),
    };
    let alone = match alone {
        Err(Error::Cannot(_)) => return Ok(None),
        alone => alone?,
    };
    if alone.calls().any(|call| is_refused(&call)) {
        return Ok(None);
    }
    Ok(look_past_cached_binary(runner, &alone, device, options)?
        .ok()
        .filter(|seen| matches!(seen.judge.symptom(), Some(Symptom::Refusal(..)))))
}

/// The first other device that does, up to the failure, what the good run did.
fn find_witness(runner: &dyn Runner, Beginning { judge, failing, .. }: &Beginning) -> Result<Option<usize>> {
    let part = match failing.failure.as_ref().and_then(|failure| failure.finding.call) {
        Some(number) => slice::around(&failing.trace, number)?,
        None => failing.trace.clone(),
    };
    let settings = Settings { contents: Contents::Differences.into(), ..judge.settings() };
    for device in good::witnesses_for(runner, Some(judge.device), &part) {
        runner.progress(&format!("asking {} for a second opinion", runner.devices()[device].label()));
        let agrees = if judge.symptom() == Some(&Symptom::WrongResult) {
            let replayed = verdict::replay(runner, &part, device, &settings, &diff::Options::default())?;
            replayed.comparison.findings.exit_status() == 0
        } else {
            passes(&part, &runner.run(&part, device, &settings)?)
        };
        if agrees {
            return Ok(Some(device));
        }
    }
    Ok(None)
}

//! Where the right results come from: the recording, another trace, or a device here.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use cltrace_proto::{Call, Param};

use super::deadline::unless_late;
use super::simulator::MOST_ITEMS;
use crate::trace::ending::{has_crashed, is_refused, ran_to_end};
use crate::trace::results::with_results;
use crate::{Error, Result, Runner, diff};

/// What `--good` names.
#[derive(Clone)]
pub enum Good {
    Device(usize),
    /// A replay of the trace, or another recording of the same program.
    Trace(Trace),
}

/// A trace whose statuses and results are the right ones.
#[derive(Clone)]
pub struct Reference {
    /// Its calls have the numbers of the given trace, unless `--good` named another recording.
    pub trace: Trace,
    /// The device here that gave these results, or is the same as the one that did.
    pub device: Option<usize>,
    /// False where all that there is is a recording made on the failing device.
    pub is_good: bool,
    /// For the user: a choice that cltrace made.
    pub remark: Option<String>,
}

/// The device here that is the same as the one that a trace was made on.
pub(crate) fn device_of(runner: &dyn Runner, trace: &Trace) -> Option<usize> {
    runner.find(trace.device()?)
}

/// Without a `failing` device, the recording is taken to be good unless the program crashed.
pub fn resolve(runner: &dyn Runner, trace: &Trace, failing: Option<usize>, good: Option<&Good>) -> Result<Reference> {
    let of = |trace: Trace| {
        let device = device_of(runner, &trace);
        Reference { trace, device, is_good: true, remark: None }
    };
    match good {
        Some(Good::Trace(other)) if other.is_replay() && !trace.is_replay() => {
            let mut pairs = other.calls().filter(|twin| !twin.facts().added).zip(trace.calls());
            if pairs.any(|(twin, call)| twin.api() != call.api() && twin.facts().adaptations.is_empty()) {
                return Err(Error::Cannot("the trace that --good names is a replay of another trace".into()));
            }
            Ok(of(with_results(trace, other)?))
        }
        Some(Good::Trace(other)) => Ok(of(other.clone())),
        Some(&Good::Device(device)) => {
            let replay = run(runner, trace, device, false)?;
            if !ran_to_end(&replay) {
                let label = runner.devices()[device].label();
                return Err(Error::Cannot(format!("{label} is no good device: the trace crashes or hangs there")));
            }
            Ok(Reference { device: Some(device), ..of(with_results(trace, &replay)?) })
        }
        None => {
            let recorded = device_of(runner, trace);
            // A recording from another version of the driver is the good run of a regression.
            let is_failing = |device: usize| trace.device().is_some_and(|own| own.runs_as(&runner.devices()[device]));
            if failing.map_or_else(|| has_crashed(trace), is_failing) {
                from_another_device(runner, trace, failing.or(recorded))
            } else {
                Ok(of(trace.clone()))
            }
        }
    }
}

fn run(runner: &dyn Runner, trace: &Trace, device: usize, strict: bool) -> Result<Trace> {
    runner.progress(&format!("getting the right results from {}", runner.devices()[device].label()));
    // Where the recording has only hashes of its results, the replay must bring all the bytes.
    let contents = if trace.header().contents() == Contents::All { Contents::Differences } else { Contents::All };
    runner.run(trace, device, &Settings { strict, contents: contents.into(), ..Settings::default() })
}

/// The devices but one, the quick ones first.
pub fn others(runner: &dyn Runner, failing: Option<usize>) -> Vec<usize> {
    let mut devices: Vec<_> = (0..runner.devices().len()).filter(|&device| Some(device) != failing).collect();
    devices.sort_by_key(|&device| runner.devices()[device].is_oclgrind());
    devices
}

/// Those of them that are worth asking: one of each make, and none of the failing one's.
pub(crate) fn witnesses(runner: &dyn Runner, failing: Option<usize>) -> Vec<usize> {
    let first_alike = |device: usize| runner.find(&runner.devices()[device]);
    let failing_make = failing.and_then(first_alike);
    let mut devices = others(runner, failing);
    devices.retain(|&device| first_alike(device) == Some(device) && failing_make != Some(device));
    devices
}

/// The witnesses that can run this trace in the time that a user would wait.
pub(crate) fn witnesses_for(runner: &dyn Runner, failing: Option<usize>, trace: &Trace) -> Vec<usize> {
    let mut devices = witnesses(runner, failing);
    if work_items(trace) > MOST_ITEMS {
        devices.retain(|&device| !runner.devices()[device].is_oclgrind());
    }
    devices
}

/// Of all launches together.
pub(crate) fn work_items(trace: &Trace) -> u64 {
    let items = |call: Call| {
        let is_launch = call.api().is_launch() || !call.get(Param::global_size).is_null();
        call.get(Param::global_size)
            .numbers()
            .iter()
            .fold(is_launch.into(), |items: u64, &size| items.saturating_mul(size))
    };
    trace.calls().map(items).fold(0, u64::saturating_add)
}

pub(crate) fn from_another_device(runner: &dyn Runner, trace: &Trace, failing: Option<usize>) -> Result<Reference> {
    let refusals = |trace: &Trace| trace.calls().filter(is_refused).count();
    let recorded_refusals = refusals(trace);
    let mut chosen = None;
    let mut lack = "no other device here runs it better".to_owned();
    for device in witnesses_for(runner, failing, trace) {
        let Some(replay) = unless_late(runner, run(runner, trace, device, true))? else {
            lack = format!("{} did not finish it in its share of --budget", runner.devices()[device].label());
            break;
        };
        let refused = refusals(&replay);
        if !ran_to_end(&replay) || refused > recorded_refusals {
            continue;
        }
        // A device that does just what the failing one did may share its fault.
        let differs = refused < recorded_refusals || has_crashed(trace) || has_other_results(trace, &replay)?;
        if differs || (chosen.is_none() && refused == 0) {
            chosen = Some((device, replay));
        }
        if differs {
            break;
        }
    }
    let made_on = "the trace was recorded on the failing device";
    let Some((device, replay)) = chosen else {
        let remark = Some(format!("{made_on}, and {lack}; name a good run with --good"));
        return Ok(Reference { trace: trace.clone(), device: None, is_good: false, remark });
    };
    let label = runner.devices()[device].label();
    let remark = Some(format!("{made_on}, so the right results come from {label}; --good names another"));
    Ok(Reference { trace: with_results(trace, &replay)?, device: Some(device), is_good: true, remark })
}

fn has_other_results(trace: &Trace, replay: &Trace) -> Result<bool> {
    let differences = diff::diff(trace, replay, &diff::Options::default())?.differences;
    Ok(!differences.is_empty() && differences.iter().all(|difference| difference.data().is_some()))
}

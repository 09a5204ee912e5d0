//! Runs the trace on the other devices here, and sorts them by whether they agree with the one in question.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;

use super::case::Case;
use super::oclgrind;
use crate::diff::{self, Comparison, Key};
use crate::lab::good;
use crate::{Finding, Result, Runner, check};

/// The other devices, one of each model, those with the right results first.
pub fn all(case: &Case) -> Vec<usize> {
    let devices = case.lab.devices();
    let mut witnesses = good::others(case.lab, Some(case.device));
    witnesses.retain(|&index| {
        case.lab.find(&devices[index]) == Some(index) && !devices[index].is_same_as(&devices[case.device])
    });
    witnesses.sort_by_key(|&index| !case.is_right_device(index));
    if witnesses.len() > 1 && !oclgrind::is_affordable(case) {
        witnesses.retain(|&index| Some(index) != oclgrind::device(case.lab) || case.is_right_device(index));
    }
    witnesses
}

/// The first build that needs what a device lacks. Some drivers take it all the same, and then compute nonsense.
pub fn lack<'c>(case: &'c Case, device: usize) -> Option<&'c Finding> {
    let find = || {
        let found = check::check(case.trace, Some(&case.lab.devices()[device])).ok()?.findings;
        found.into_iter().find(|found| matches!(found.kind, "extension-missing" | "doubles-unsupported"))
    };
    case.lacks[device].get_or_init(find).as_ref()
}

fn can_run(case: &Case, device: usize) -> bool {
    let last = case.launches().last().map(|launch| launch.call);
    lack(case, device).is_none_or(|lack| lack.call > last)
}

/// Whether the device is Oclgrind as a mere witness, which runs without its own limits and optimiser.
pub fn is_spared(case: &Case, device: usize) -> bool {
    Some(device) == oclgrind::device(case.lab) && device != case.device && !case.is_right_device(device)
}

pub fn settings(case: &Case, device: usize, settings: Settings) -> Settings {
    if is_spared(case, device) { oclgrind::as_witness(settings) } else { settings }
}

pub fn prepare(case: &Case, devices: &[usize], wanted: &Settings) -> Result<()> {
    case.prepare(devices.iter().map(|&device| (device, settings(case, device, wanted.clone()))))
}

pub fn run(case: &Case, device: usize, wanted: Settings) -> Result<Trace> {
    case.run(device, &settings(case, device, wanted))
}

/// Compares two replays of one trace, within the default tolerance.
pub fn compare(reference: &Trace, replay: &Trace) -> Result<Comparison> {
    Ok(diff::diff_replay(reference, Key::Origin, replay, &diff::Options::default()))
}

/// Where the first difference in data is among a comparison's findings.
pub fn first_in_data(comparison: &Comparison) -> Option<usize> {
    comparison.differences.iter().position(|difference| difference.data().is_some())
}

pub fn agree(a: &Trace, b: &Trace) -> Result<bool> {
    Ok(first_in_data(&compare(a, b)?).is_none())
}

#[derive(Default)]
pub struct Poll {
    /// Those that agree with the device in question.
    pub with: Vec<usize>,
    pub against: Vec<usize>,
    pub unable: Vec<usize>,
}

/// `None` where the device in question gives no results to compare.
pub fn poll(case: &Case) -> Result<Option<Poll>> {
    let witnesses = all(case);
    let (able, unable): (Vec<_>, _) = witnesses.iter().partition(|&&device| can_run(case, device));
    let mut poll = Poll { unable, ..Poll::default() };
    if witnesses.is_empty() {
        return Ok(Some(poll));
    }
    let ours = || case.run(case.device, &case.baseline());
    if !able.is_empty() && !case.is_usable(&ours()?) {
        return Ok(None);
    }
    case.lab.begin("the same trace on the other devices", &witnesses);
    prepare(case, &able, &case.baseline())?;
    for device in able {
        let theirs = run(case, device, case.baseline())?;
        match case.is_usable(&theirs) {
            false => poll.unable.push(device),
            true if agree(&theirs, &ours()?)? => poll.with.push(device),
            true => poll.against.push(device),
        }
    }
    let groups =
        [("same results on", &poll.with), ("other results on", &poll.against), ("does not run on", &poll.unable)];
    let told = groups.into_iter().filter(|(_, devices)| !devices.is_empty());
    case.lab.end(
        told.map(|(verdict, devices)| format!("{verdict} {}", case.lab.names(devices))).collect::<Vec<_>>().join("; "),
    );
    Ok(Some(poll))
}

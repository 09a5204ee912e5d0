//! Runs the trace on the other devices here, and sorts them by whether they agree with the one in question.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;

use super::case::Case;
use crate::diff::{self, Comparison, Key};
use crate::lab::{good, oclgrind, vote};
use crate::{Result, Runner};

/// The other devices, the one with the right results first.
pub fn all(case: &Case) -> Vec<usize> {
    let mut witnesses = good::witnesses(case.lab, Some(case.device));
    witnesses.sort_by_key(|&index| !case.is_right_device(index));
    if witnesses.len() > 1 && !case.simulator.can_afford(case.launches()) {
        witnesses.retain(|&index| Some(index) != case.simulator.device || case.is_right_device(index));
    }
    witnesses
}

fn has_features(case: &Case, device: usize) -> bool {
    let last = case.launches().last().map(|launch| launch.call);
    case.lab.missing_feature(device).is_none_or(|missing| missing.call > last)
}

/// As a mere witness, Oclgrind runs without its own limits and its optimiser.
pub fn settings(case: &Case, device: usize, settings: Settings) -> Settings {
    let is_mere_witness = device != case.device && !case.is_right_device(device);
    if Some(device) == case.simulator.device && is_mere_witness { oclgrind::as_witness(settings) } else { settings }
}

pub fn prepare(case: &Case, devices: &[usize], wanted: &Settings) -> Result<()> {
    case.lab.prepare(devices.iter().map(|&device| (device, settings(case, device, wanted.clone()))))
}

pub fn replay(case: &Case, device: usize, wanted: Settings) -> Result<Trace> {
    case.lab.replay(device, &settings(case, device, wanted))
}

/// Compares two replays of one trace, within the default tolerance.
pub fn compare(reference: &Trace, replay: &Trace) -> Comparison {
    diff::diff_replay(reference, Key::Origin, replay, &diff::Options::default())
}

pub fn agree(a: &Trace, b: &Trace) -> bool {
    !compare(a, b).has_data_difference()
}

/// For the log: whether two devices agree under some change.
pub fn describe(agree: Option<bool>) -> &'static str {
    match agree {
        Some(true) => "they agree",
        Some(false) => "they differ",
        None => "it does not run on both",
    }
}

#[derive(Default)]
pub struct Poll {
    /// Those that agree with the device in question.
    pub with: Vec<usize>,
    /// The others, in groups that agree within. First comes the one with the right results, or else the largest.
    pub against: Vec<Vec<usize>>,
}

/// `None` where the device in question gives no results to compare.
pub fn poll(case: &Case) -> Result<Option<Poll>> {
    let witnesses = all(case);
    let (able, mut unable): (Vec<_>, Vec<_>) = witnesses.iter().partition(|&&device| has_features(case, device));
    let mut poll = Poll::default();
    if able.is_empty() {
        return Ok(Some(poll));
    }
    let ours = case.lab.replay(case.device, &case.baseline())?;
    if !case.passes(&ours) {
        return Ok(None);
    }
    case.lab.begin("the same trace on the other devices", &witnesses);
    prepare(case, &able, &case.baseline())?;
    // What a known fault has spoilt says nothing about the devices.
    let agree = |a: &Trace, b: &Trace| {
        let differences = compare(a, b).differences;
        differences.iter().all(|difference| difference.data().is_none() || case.is_spoilt(difference.call))
    };
    // One replay for each group of `poll.against`.
    let mut others: Vec<Trace> = Vec::new();
    for device in able {
        let theirs = replay(case, device, case.baseline())?;
        if !case.passes(&theirs) {
            unable.push(device);
        } else if agree(&theirs, &ours) {
            poll.with.push(device);
        } else if let Some(group) = others.iter().position(|other| agree(other, &theirs)) {
            poll.against[group].push(device);
        } else {
            poll.against.push(vec![device]);
            others.push(theirs);
        }
    }
    let rank = |group: &Vec<usize>| (case.is_right_device(group[0]), vote::votes(case.lab.devices(), group));
    poll.against.sort_by_key(|group| std::cmp::Reverse(rank(group)));

    let mut told = Vec::new();
    let against = poll.against.concat();
    for (verdict, devices) in
        [("same results on", &poll.with), ("other results on", &against), ("does not run on", &unable)]
    {
        if !devices.is_empty() {
            told.push(format!("{verdict} {}", case.lab.names(devices)));
        }
    }
    case.lab.end(told.join("; "));
    Ok(Some(poll))
}

//! Where two devices give other results: finds the first kernel that differs, and how.

use std::collections::BTreeSet;

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::edges::{self, Picture};
use super::witnesses;
use crate::diff::{DataDifference, Difference};
use crate::lab::{changes, locate};
use crate::trace::outline::Launch;
use crate::{Finding, Result, Runner};

/// So many launches of command buffers are tried alone.
const MAX_TAKEN_OUT: usize = 16;

pub struct Disagreement<'a> {
    /// The witness that the device is compared with.
    pub other: usize,
    /// The call at which the program would see the difference.
    pub seen_at: u64,
    /// Whether it is more than the last digits, or one step of a pixel.
    pub is_gross: bool,
    /// Whether it is no more than that in the first kernel that differs.
    pub starts_slight: bool,
    /// The launches that lead to it and whose results differ at all, up to the first beyond the tolerance.
    pub differing: Vec<&'a Launch>,
    /// How the last of those differs.
    pub evidence: Vec<String>,
}

impl<'a> Disagreement<'a> {
    /// The first launch whose results differ beyond the tolerance.
    pub fn first(&self) -> Option<&'a Launch> {
        self.differing.last().copied()
    }

    /// The settings for a run with snapshots of the launches that differ, and of others on the way to the result.
    pub fn with_snapshots(&self, case: &Case) -> Settings {
        let mut calls = BTreeSet::from_iter(locate::first_round(case.outline, self.seen_at));
        calls.extend(self.differing.iter().map(|launch| launch.call));
        case.with_snapshots(case.baseline(), self.seen_at, &Vec::from_iter(calls))
    }

    fn describe(&mut self, case: &Case, first: Option<&Launch>, data: &DataDifference) {
        self.starts_slight = is_slight(data);
        self.evidence = evidence(case, self.other, first, data);
    }

    /// A cause of the difference, with the values that show it.
    pub fn with_evidence(&self, mut cause: Finding) -> Finding {
        if let Some(first) = self.first()
            && Some(first.call) != cause.call
        {
            let name = &first.kernel.name;
            cause.details.push(format!("the difference is small here, and grows in `{name}` at call {}", first.call));
        }
        cause.details.extend(self.evidence.iter().cloned());
        cause
    }
}

fn is_slight(data: &DataDifference) -> bool {
    if data.element.scalar.is_float() { !is_gross(data) } else { data.tally.largest_error <= 1.0 }
}

fn is_gross(data: &DataDifference) -> bool {
    let scalar = data.element.scalar;
    let tally = &data.tally;
    if scalar.is_float() {
        tally.largest_ulp > 1 << (3 * scalar.size() - 1) || tally.new_nans + tally.lost_nans > 0
    } else {
        tally.largest_error > 1.0 || (scalar.size() >= 4 && tally.differing * 100 > tally.elements)
    }
}

/// `None` where no witness disagrees, or only where a known fault has spoilt the results.
pub fn locate<'a>(case: &Case<'a>) -> Result<Option<Disagreement<'a>>> {
    let Some(group) = case.poll.as_ref().and_then(|poll| poll.against.first()) else { return Ok(None) };
    let other = group[0];
    let ours = case.lab.replay(case.device, &case.baseline())?;
    let theirs = witnesses::replay(case, other, case.baseline())?;
    let comparison = witnesses::compare(&theirs, &ours);
    let mut in_data = comparison.differences.iter().filter_map(|found| Some((found.call, found.data()?)));
    let Some((seen_at, seen)) = in_data.find(|(call, _)| !case.is_spoilt(*call)) else { return Ok(None) };

    case.lab.begin("each kernel's results compared", &[case.device, other]);
    let mut disagreement = Disagreement {
        other,
        seen_at,
        is_gross: is_gross(seen),
        starts_slight: true,
        differing: Vec::new(),
        evidence: Vec::new(),
    };
    let mut changed_calls = BTreeSet::new();
    let mut first = locate::first_wrong(case.outline, seen_at, |calls| {
        let settings = case.with_snapshots(case.baseline(), seen_at, calls);
        witnesses::prepare(case, &[case.device, other], &settings)?;
        let theirs = witnesses::replay(case, other, settings.clone())?;
        let ours = witnesses::replay(case, case.device, settings)?;
        changed_calls.extend(changes::changes(&theirs, &ours).iter().map(|change| change.place.call));
        for difference in witnesses::compare(&theirs, &ours).differences {
            if let Some(data) = difference.data()
                && calls.contains(&difference.call)
            {
                disagreement.describe(case, case.outline.launch(difference.call), data);
                return Ok(Some(difference.call));
            }
        }
        Ok(None)
    })?;
    let mut upstream = case.outline.upstream(first.map_or(seen_at, |launch| launch.call));
    if let Some((launch, data)) = first_in_command_buffers(case, other, &upstream)? {
        disagreement.describe(case, Some(launch), &data);
        upstream.retain(|earlier| earlier.index <= launch.index);
        first = Some(launch);
    }
    let is_first = |launch: &Launch| first.is_some_and(|first| first.index == launch.index);
    upstream.retain(|launch| is_first(launch) || changed_calls.contains(&launch.call));
    disagreement.differing = upstream;
    case.lab.end(match disagreement.first() {
        Some(first) => format!("`{}` at call {} is the first that differs", first.kernel.name, first.call),
        None => "no kernel differs".into(),
    });
    Ok(Some(disagreement))
}

/// No snapshot shows what one launch of a command buffer does, so each runs alone, on the witness's inputs.
fn first_in_command_buffers<'a>(
    case: &Case,
    other: usize,
    launches: &[&'a Launch],
) -> Result<Option<(&'a Launch, DataDifference)>> {
    let settings = Settings { fill: Some(0), ..Settings::default() };
    for &launch in launches.iter().filter(|launch| launch.is_in_command_buffer()).take(MAX_TAKEN_OUT) {
        let Some(alone) = case.lab.launch_alone(launch, other)? else { continue };
        let theirs = case.lab.run(&alone, other, &witnesses::settings(case, other, settings.clone()))?;
        let ours = case.lab.run(&alone, case.device, &settings)?;
        if let Some(data) = witnesses::compare(&theirs, &ours).differences.iter().find_map(Difference::data) {
            return Ok(Some((launch, data.clone())));
        }
    }
    Ok(None)
}

fn evidence(case: &Case, other: usize, launch: Option<&Launch>, data: &DataDifference) -> Vec<String> {
    let tally = &data.tally;
    let mut amount = format!("{} of {} {} values differ", tally.differing, tally.elements, data.element.name());
    if let Some(launch) = launch
        && let Some(index) = data.argument
    {
        amount += &format!(" in {}", launch.argument(index));
    }
    let mut lines = vec![amount];
    for (sample, place) in tally.samples.iter().zip(&data.sample_places) {
        let [theirs, ours] = &sample.values;
        lines.push(format!("{place} {} {theirs}, {} {ours}", case.lab.name(other), case.lab.name(case.device)));
    }
    if tally.largest_error > 0.0 {
        lines.push(tally.describe_largest_error());
    }
    if let Some(launch) = launch
        && let Some(picture) = Picture::of_difference(data, launch)
        && let Some(border) = edges::border(&picture)
    {
        lines.push(format!("they all lie at the border, {border}"));
    }
    lines
}

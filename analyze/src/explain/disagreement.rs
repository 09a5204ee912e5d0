//! Where two devices give other results: finds the first kernel that differs, and how.

use super::case::Case;
use super::edges::{self, Picture};
use super::witnesses;
use crate::diff::DataDifference;
use crate::lab::changes;
use crate::trace::outline::Launch;
use crate::{Finding, Result};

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
    let settings = case.with_snapshots(seen_at);
    witnesses::prepare(case, &[case.device, other], &settings)?;
    let theirs = witnesses::replay(case, other, settings.clone())?;
    let ours = witnesses::replay(case, case.device, settings)?;
    let upstream = case.outline.upstream(seen_at);
    let by_launch = witnesses::compare(&theirs, &ours);
    let mut in_data = by_launch.differences.iter().filter_map(|found| Some((found.call, found.data()?)));
    let first = in_data.find(|(call, _)| upstream.iter().any(|launch| launch.call == *call));

    let mut disagreement = Disagreement {
        other,
        seen_at,
        is_gross: is_gross(seen),
        starts_slight: true,
        differing: upstream,
        evidence: Vec::new(),
    };
    if let Some((call, data)) = first {
        disagreement.differing = case.outline.upstream(call);
        disagreement.starts_slight = is_slight(data);
        disagreement.evidence = evidence(case, other, call, data);
    }
    let changes = changes::changes(&theirs, &ours);
    disagreement.differing.retain(|launch| changes.iter().any(|change| change.place.call == launch.call));
    case.lab.end(match disagreement.first() {
        Some(first) => format!("`{}` at call {} is the first that differs", first.kernel.name, first.call),
        None => "no kernel differs".into(),
    });
    Ok(Some(disagreement))
}

fn evidence(case: &Case, other: usize, call: u64, data: &DataDifference) -> Vec<String> {
    let tally = &data.tally;
    let launch = case.outline.launch(call);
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

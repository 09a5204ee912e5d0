//! Where two devices give other results: finds the first kernel that differs, and how.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::edges::{self, Picture};
use super::outline::Launch;
use super::results;
use super::witnesses::{self, Poll};
use crate::diff::DataDifference;
use crate::{Finding, Result};

pub struct Disagreement<'a> {
    /// The witness that the device is compared with.
    pub other: usize,
    pub poll: Poll,
    /// The difference as the program would see it.
    pub seen: Finding,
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
}

/// With wrong data in sight, the kernel is looked for first, so that it is named even if time runs out.
pub fn locate_symptom(case: &mut Case) -> Result<()> {
    if case.symptom.as_ref().is_some_and(|symptom| !symptom.is_fatal) {
        case.disagreement = locate(case)?;
    }
    Ok(())
}

fn is_slight(data: &DataDifference) -> bool {
    if data.element.scalar.is_float() { !is_gross(data) } else { data.tally.largest_error <= 1.0 }
}

fn is_gross(data: &DataDifference) -> bool {
    let scalar = data.element.scalar;
    let tally = &data.tally;
    match scalar.is_float() {
        true => tally.largest_ulp > 1 << (3 * scalar.size() - 1) || tally.new_nans + tally.lost_nans > 0,
        false => tally.largest_error > 1.0 || (scalar.size() >= 4 && tally.differing * 100 > tally.elements),
    }
}

pub fn locate<'a>(case: &mut Case<'a>) -> Result<Option<Disagreement<'a>>> {
    let Some(poll) = witnesses::poll(case)? else { return Ok(None) };
    case.has_polled = true;
    let Some(&other) = poll.against.first() else {
        case.unanimous = poll.with;
        return Ok(None);
    };
    let ours = case.run(case.device, &case.baseline())?;
    let seen = witnesses::compare(&witnesses::run(case, other, case.baseline())?, &ours)?;
    let Some(index) = witnesses::first_in_data(&seen) else { return Ok(None) };
    let call = seen.differences[index].call;
    let is_gross = seen.differences[index].data().is_some_and(is_gross);

    case.lab.begin("each kernel's results compared", &[case.device, other]);
    let upstream = case.outline.upstream(call);
    witnesses::prepare(case, &[case.device, other], &close_settings(case, call))?;
    let close = |device| witnesses::run(case, device, close_settings(case, call));
    let theirs = close(other)?;
    let ours = close(case.device)?;
    let changes = results::changes(&theirs, &ours);
    let comparison = witnesses::compare(&theirs, &ours)?;
    let mut beyond = comparison
        .differences
        .iter()
        .zip(&comparison.findings.findings)
        .filter(|(difference, _)| difference.data().is_some());
    let beyond = beyond.find(|(difference, _)| upstream.iter().any(|launch| launch.call == difference.call));
    let mut differing = beyond.map_or(upstream, |(difference, _)| case.outline.upstream(difference.call));
    differing.retain(|launch| changes.iter().any(|change| change.place.call == launch.call));
    let data = beyond.and_then(|(difference, _)| difference.data());
    let starts_slight = data.is_none_or(is_slight);
    let evidence =
        beyond.zip(data).map(|((_, finding), data)| evidence(case, other, finding, data)).unwrap_or_default();
    case.lab.end(differing.last().map_or("no kernel differs".into(), |first| {
        format!("`{}` at call {} is the first that differs", first.kernel.name, first.call)
    }));
    Ok(Some(Disagreement {
        other,
        poll,
        seen: seen.findings.findings[index].clone(),
        is_gross,
        starts_slight,
        differing,
        evidence,
    }))
}

fn evidence(case: &Case, other: usize, finding: &Finding, data: &DataDifference) -> Vec<String> {
    let tally = &data.tally;
    let [theirs, ours] = [other, case.device].map(|device| case.lab.name(device));
    let launch = case.outline.launch(finding.call.unwrap_or(0));
    let place = launch.zip(data.argument).map(|(launch, index)| format!(" in {}", launch.argument(index)));
    let place = place.unwrap_or_default();
    let element = data.element.name();
    let mut lines = vec![format!("{} of {} {element} values differ{place}", tally.differing, tally.elements)];
    let samples = finding.details.iter().filter(|line| line.contains("reference ") || line.starts_with("largest"));
    lines.extend(
        samples.map(|line| line.replace("reference ", &format!("{theirs} ")).replace("replayed ", &format!("{ours} "))),
    );
    if let Some((launch, border)) =
        launch.and_then(|launch| Some((launch, edges::border(&Picture::of_difference(data, launch)?)?)))
    {
        lines.push(format!("they all lie at the border, {border}"));
        lines.extend(edges::code_for(case, launch, &border));
    }
    lines
}

/// Snapshots of each kernel, up to the result of this call.
pub fn close_settings(case: &Case, call: u64) -> Settings {
    Settings { snapshots: true, last_call: case.outline.holder_of(call), ..case.baseline() }
}

//! Where two devices give other results: finds the first kernel that differs, and then the freedom of
//! the drivers without which they agree.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::edges::{self, Picture};
use super::outline::Launch;
use super::remedies::{self, Remedy};
use super::witnesses::{self, Poll};
use super::{arithmetic, atomics, blame, group_size, local_memory, oclgrind, private_memory, results, symptom, words};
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
    let (scalar, tally) = (data.element.scalar, &data.tally);
    match scalar.is_float() {
        true => tally.largest_ulp > 1 << (3 * scalar.size() - 1) || tally.new_nans + tally.lost_nans > 0,
        false => tally.largest_error > 1.0 || (scalar.size() >= 4 && tally.differing * 100 > tally.elements),
    }
}

fn locate<'a>(case: &mut Case<'a>) -> Result<Option<Disagreement<'a>>> {
    let ours = case.run(case.device, &case.baseline())?;
    if !case.is_usable(&ours) {
        return Ok(None);
    }
    let poll = witnesses::poll(case, &ours)?;
    case.has_polled = true;
    let Some(&other) = poll.against.first() else {
        case.unanimous = poll.with;
        return Ok(None);
    };
    let seen = witnesses::compare(&witnesses::run(case, other, case.baseline())?, &ours)?;
    let Some(index) = witnesses::first_in_data(&seen) else { return Ok(None) };
    let (call, is_gross) = (seen.differences[index].call, seen.differences[index].data().is_some_and(is_gross));

    case.lab.begin("each kernel's results compared", &[case.device, other]);
    let upstream = case.outline.upstream(call);
    witnesses::prepare(case, &[case.device, other], &close_settings(case, call))?;
    let close = |device| witnesses::run(case, device, close_settings(case, call));
    let (theirs, ours) = (close(other)?, close(case.device)?);
    let (changes, comparison) = (results::changes(&theirs, &ours), witnesses::compare(&theirs, &ours)?);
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
    let (tally, [theirs, ours]) = (&data.tally, [other, case.device].map(|device| case.lab.name(device)));
    let launch = case.outline.launch(finding.call.unwrap_or(0));
    let place = launch.zip(data.argument).map(|(launch, index)| format!(" in {}", launch.argument(index)));
    let (place, element) = (place.unwrap_or_default(), data.element.name());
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

fn close_settings(case: &Case, call: u64) -> Settings {
    Settings { snapshots: true, last_call: case.outline.holder_of(call), ..case.baseline() }
}

pub fn resolve(case: &mut Case) -> Result<()> {
    if case.symptom.is_none() && !case.launches().is_empty() && !case.has_polled {
        case.disagreement = locate(case)?;
    }
    let Some(disagreement) = &case.disagreement else { return against_recording(case) };
    let Some(first) = disagreement.first() else { return Ok(()) };
    let devices = [case.device, disagreement.other];
    let replays =
        [witnesses::run(case, devices[0], case.baseline())?, witnesses::run(case, devices[1], case.baseline())?];
    let change = results::changes(&replays[0], &replays[1])
        .into_iter()
        .find(|change| Some(change.place.call) == disagreement.seen.call);
    if let Some(&launch) = disagreement.differing.iter().find(|launch| atomics::are_used(launch)) {
        if case.varies {
            case.disagreement = None;
            return Ok(());
        } else if change.map_or(Ok(false), |change| atomics::only_reorder(case, &change, &replays))? {
            atomics::note(
                case,
                launch,
                "likely",
                format!("{} give the same values but for order or rounding", case.lab.names(&devices)),
            );
            return Ok(());
        }
    }
    oclgrind::check_alone(case, first)?;
    if case.disagreement.as_ref().is_some_and(|seen| !seen.starts_slight) {
        private_memory::vary_alone(case, first)?;
    }
    let Some(disagreement) = case.disagreement.as_ref().filter(|_| !case.is_solved) else { return Ok(()) };
    let (cause, is_rounding) = match find_cause(case, disagreement, first)? {
        Some(found) => found,
        None => return blame::difference(case, first),
    };
    conclude(case, cause, is_rounding);
    Ok(())
}

/// A cause in the program, and whether it is only a matter of rounding.
fn find_cause(case: &Case, disagreement: &Disagreement, first: &Launch) -> Result<Option<(Finding, bool)>> {
    let devices = [case.device, disagreement.other];
    let remedies = remedies::applicable(case, &disagreement.differing);
    let mut partial = None;
    for remedy in remedies.iter().chain(&Remedy::combined(&remedies)) {
        case.lab.begin(remedy.change.clone(), &devices);
        let left = difference_left(case, disagreement, remedy)?;
        let detail = format!("{} differ, and agree with {}", case.lab.names(&devices), remedy.change);
        let finding = |confidence| {
            Ok::<_, crate::Error>(
                remedy.finding(touched(case, disagreement, remedy)?.unwrap_or(first), confidence).detail(detail),
            )
        };
        match left {
            Some(None) => {
                case.lab.end(verdict(Some(true)));
                return Ok(Some((finding("certain")?, remedy.is_rounding)));
            }
            Some(Some(call)) if call > first.call && partial.is_none() => {
                case.lab.end(format!("they agree until call {call}"));
                partial = Some((
                    finding("likely")?.detail(format!("another difference then follows, at call {call}")),
                    remedy.is_rounding,
                ));
            }
            _ => case.lab.end(verdict(left.map(|_| false))),
        }
    }
    if partial.is_some() {
        return Ok(partial);
    }
    let undefined = match arithmetic::undefined(case, first)? {
        None => group_size::matters(case, first, devices)?,
        found => found,
    };
    if let Some(finding) = undefined {
        return Ok(Some((finding, false)));
    }
    let Some((title, source)) = oclgrind::uninitialised_use(case, first)? else { return Ok(None) };
    let has_local = words::mentions(&first.text, |word| matches!(word, "local" | "__local"));
    let (kind, hint) = if has_local {
        ("uninitialised-local-memory", local_memory::HINT)
    } else {
        ("uninitialised-variable", private_memory::HINT)
    };
    let finding = first.finding(kind, "possible", "seems to use a value that nothing has set");
    let detail = format!("Oclgrind says \"{title}\", a check that has false positives");
    Ok((!case.is_initialised).then(|| (Finding { source, ..finding.detail(detail).hint(hint) }, false)))
}

/// The first call on the way to the symptom at which the devices still differ under a remedy. The outer
/// `None` is for a remedy that makes one of them fail.
fn difference_left(case: &Case, disagreement: &Disagreement, remedy: &Remedy) -> Result<Option<Option<u64>>> {
    let Some(seen) = disagreement.seen.call else { return Ok(None) };
    let settings = remedy.apply(close_settings(case, seen));
    witnesses::prepare(case, &[case.device, disagreement.other], &settings)?;
    let run = |device| witnesses::run(case, device, settings.clone());
    let (ours, theirs) = (run(case.device)?, run(disagreement.other)?);
    if !case.is_usable(&ours) || !case.is_usable(&theirs) {
        return Ok(None);
    }
    let (upstream, comparison) = (case.outline.upstream(seen), witnesses::compare(&theirs, &ours)?);
    let calls = comparison
        .differences
        .iter()
        .filter(|difference| difference.data().is_some())
        .map(|difference| difference.call);
    Ok(Some(calls.filter(|&call| call == seen || upstream.iter().any(|launch| launch.call == call)).min()))
}

pub fn verdict(cures: Option<bool>) -> &'static str {
    cures.map_or("inconclusive", |cures| if cures { "they agree" } else { "they still differ" })
}

/// The first differing launch whose results the remedy changes.
fn touched<'a>(case: &Case, disagreement: &Disagreement<'a>, remedy: &Remedy) -> Result<Option<&'a Launch>> {
    let Some(call) = disagreement.seen.call.filter(|_| disagreement.differing.len() > 1) else { return Ok(None) };
    let mut changes = Vec::new();
    for device in [case.device, disagreement.other] {
        let before = witnesses::run(case, device, close_settings(case, call))?;
        changes.extend(results::changes(
            &before,
            &witnesses::run(case, device, remedy.apply(close_settings(case, call)))?,
        ));
    }
    let mut touched = disagreement
        .differing
        .iter()
        .copied()
        .filter(|launch| changes.iter().any(|change| change.place.call == launch.call));
    // Earlier kernels may change harmlessly. One that goes beyond the tolerance by itself is the cause.
    let last = touched.next_back();
    Ok(
        if last.map_or(Ok(false), |last| {
            Ok::<_, crate::Error>(blame::differs_alone(case, last, disagreement.other)? == Some(true))
        })? {
            last
        } else {
            touched.next().or(last)
        },
    )
}

/// Records a cause. Rounding that only a witness shows is a note, unless the recording may be the wrong run.
pub fn conclude(case: &mut Case, mut cause: Finding, is_rounding: bool) {
    let Some(disagreement) = &case.disagreement else { return case.solve(cause) };
    if let Some(first) = disagreement.first().filter(|first| Some(first.call) != cause.call) {
        cause
            .details
            .push(format!("the difference is small here, and grows in `{}` at call {}", first.kernel.name, first.call));
    }
    cause.details.extend(disagreement.evidence.iter().cloned());
    let matters =
        case.symptom.is_some() || !is_rounding || (disagreement.is_gross && case.is_right_device(case.device));
    if matters {
        case.solve(cause);
    } else {
        case.findings.notes.push(cause);
        case.disagreement = None;
    }
}

/// No device here gives the right results, so remedies can be tried on one side only.
fn against_recording(case: &mut Case) -> Result<()> {
    let Some(call) = case.symptom.as_ref().filter(|symptom| !symptom.is_fatal).and_then(|symptom| symptom.finding.call)
    else {
        return Ok(());
    };
    let (upstream, plain) = (case.outline.upstream(call), case.run(case.device, &case.baseline())?);
    let mut possible = None;
    for remedy in remedies::applicable(case, &upstream) {
        case.lab.begin(remedy.change.clone(), &[case.device]);
        let changed = case.run(case.device, &remedy.apply(case.baseline()))?;
        if !case.is_usable(&changed) || witnesses::agree(&plain, &changed)? {
            case.lab.end("same results");
            continue;
        }
        let close = close_settings(case, call);
        let changes = results::changes(&case.run(case.device, &close)?, &case.run(case.device, &remedy.apply(close))?);
        let Some(launch) = upstream.iter().find(|launch| changes.iter().any(|change| change.place.call == launch.call))
        else {
            continue;
        };
        let comparison = symptom::replay(case, remedy.apply(case.baseline()))?;
        if witnesses::first_in_data(&comparison).is_none() {
            case.lab.end("the right results");
            let detail = format!("with {}, {} gives the right results", remedy.change, case.lab.name(case.device));
            case.solve(remedy.finding(launch, "likely").detail(detail));
            return Ok(());
        }
        case.lab.end("other results, but not the right ones");
        let detail =
            format!("its results change with {}; no device here gives the right ones, to make sure", remedy.change);
        possible.get_or_insert(remedy.finding(launch, "possible").detail(detail));
    }
    possible.into_iter().for_each(|cause| case.solve(cause));
    Ok(())
}

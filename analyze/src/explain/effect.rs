//! Runs a trace with two settings that a correct program cannot tell apart, and sees whether its results change.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::text;

use super::atomics;
use super::case::Case;
use crate::Result;
use crate::lab::changes::{self, Change};
use crate::lab::locate;
use crate::trace::outline::Launch;

pub struct Variation<'v> {
    /// For the log.
    pub name: &'v str,
    /// The kind of fault that a change would show.
    pub kind: &'static str,
    pub device: usize,
    pub settings: [Settings; 2],
    /// Bytes that hold one of these pairs of patterns in the two runs were merely never written.
    pub kept: &'v [(u8, u8)],
}

/// What a variation does to the program's results.
pub enum Effect<'a> {
    Nothing,
    /// With the reason.
    Unknown(&'static str),
    Changes {
        launch: &'a Launch,
        evidence: String,
    },
}

/// Whether what the program reads back differs between the two settings, and from which launch on.
pub fn of<'a>(case: &Case<'a>, variation: &Variation) -> Result<Effect<'a>> {
    if case.hangs() {
        return Ok(Effect::Unknown(HANGS));
    }
    case.lab.begin(variation.name, &[variation.device]);
    let effect = measure(case, variation)?;
    case.lab.end(match &effect {
        Effect::Nothing => "same results".into(),
        Effect::Unknown(reason) => format!("inconclusive: {reason}"),
        Effect::Changes { launch, .. } => format!("results change, first in `{}`", launch.kernel.name),
    });
    Ok(effect)
}

pub const HANGS: &str = "each run of a hang takes long, and shows nothing";

fn measure<'a>(case: &Case<'a>, variation: &Variation) -> Result<Effect<'a>> {
    let Variation { device, settings, kept, .. } = variation;
    case.lab.prepare(settings.clone().map(|settings| (*device, settings)))?;
    let plain = [case.lab.replay(*device, &settings[0])?, case.lab.replay(*device, &settings[1])?];
    if !plain.iter().all(|replay| case.passes(replay)) {
        return Ok(Effect::Unknown("the trace does not run to its end"));
    }
    let is_new = |change: &Change| !case.is_known(variation.kind, change.place.call);
    // What an ignored fault reaches may vary for that reason alone, so it comes last.
    let mut first = first_change(&plain, kept, |change| !case.is_spoilt(change.place.call))?;
    if first.is_none() && !case.faults.is_empty() {
        first = first_change(&plain, kept, is_new)?;
    }
    let Some((seen, count)) = first else {
        let has_changed = !case.faults.is_empty() && first_change(&plain, kept, |_| true)?.is_some();
        return Ok(if has_changed { Effect::Unknown("a known fault spoils the results") } else { Effect::Nothing });
    };
    let result = seen.place.call;
    let stepped = |calls: &[u64]| -> Result<[Trace; 2]> {
        let run = |side: usize| case.lab.replay(*device, &case.with_snapshots(settings[side].clone(), result, calls));
        Ok([run(0)?, run(1)?])
    };
    // A race would differ between any two runs, whatever their settings.
    let repeats = |(a, b)| changes::changes(a, b).iter().all(|change| change.place != seen.place);
    let again = stepped(&locate::first_round(case.outline, result))?;
    if !plain.iter().zip(&again).all(repeats) || atomics::only_reorder(case, &seen, &plain)? {
        return Ok(Effect::Unknown("the results vary from run to run"));
    }
    let first = locate::first_wrong(case.outline, result, |calls| {
        let first = first_change(&stepped(calls)?, kept, |change| calls.contains(&change.place.call))?;
        Ok(first.map(|(change, _)| change.place.call))
    })?;
    let Some(launch) = first.or(case.outline.upstream(result).pop()) else {
        return Ok(Effect::Unknown("a result changes that no kernel has a part in"));
    };
    let evidence = format!("{} that call {} reads back", text::count(count, "byte"), seen.place.call);
    Ok(Effect::Changes { launch, evidence })
}

/// The first wanted change between two replays, and how many bytes it has.
fn first_change(
    [a, b]: &[Trace; 2],
    kept: &[(u8, u8)],
    wanted: impl Fn(&Change) -> bool,
) -> Result<Option<(Change, u64)>> {
    for change in changes::changes(a, b).into_iter().filter(wanted) {
        let count = change.count([a, b], kept)?;
        if count > 0 {
            return Ok(Some((change, count)));
        }
    }
    Ok(None)
}

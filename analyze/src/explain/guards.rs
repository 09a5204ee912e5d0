//! Guard bands round every buffer: a stray write changes a band, and a stray read brings its pattern
//! into the results. This covers what Oclgrind is too slow for, or not there for.

use cltrace_proto::schema::Settings;
use cltrace_proto::text;

use super::case::Case;
use super::effect::{Effect, PATTERN};
use crate::lab::oclgrind::BOUNDS_HINT;
use crate::{Finding, Result};

const GUARD_BYTES: u32 = 16 << 10;

pub fn guarded(case: &Case, pattern: u8) -> Settings {
    Settings { guard_bytes: GUARD_BYTES, guard_fill: pattern.into(), ..case.baseline() }
}

pub fn look(case: &mut Case) -> Result<()> {
    if case.is_all_bounded() {
        return Ok(());
    }
    case.lab.begin("guard bands round each buffer", &[case.device]);
    let settings = [guarded(case, 0), guarded(case, PATTERN)];
    case.prepare(settings.clone().map(|settings| (case.device, settings)))?;
    for settings in settings.iter().rev() {
        if let Some(finding) = stray_write(case, settings)? {
            case.lab.end("a band was written");
            case.solve(finding);
            return Ok(());
        }
    }
    let effect = case.effect(case.device, settings.each_ref(), &[])?;
    case.lab.end(effect.outcome());
    if let Effect::Changes { launch, evidence } = effect {
        let finding = launch.finding("out-of-bounds-read", "certain", "reads outside one of its buffers");
        case.solve(finding.detail(format!("the bytes that lie round the buffers change {evidence}")).hint(BOUNDS_HINT));
    }
    Ok(())
}

fn stray_write(case: &Case, settings: &Settings) -> Result<Option<Finding>> {
    Ok(case.run(case.device, settings)?.calls().find_map(|call| {
        let stray = call.facts().stray_writes.first()?;
        let launch = case.outline.launch(call.origin)?;
        let argument = stray.argument as usize;
        let side = if stray.first_offset < 0 { "before the start" } else { "past the end" };
        let finding =
            launch.finding("out-of-bounds-write", "certain", format!("writes {side} of {}", launch.argument(argument)));
        let detail = format!(
            "it changed {} of the guard band, from offset {}",
            text::count(stray.bytes, "byte"),
            stray.first_offset
        );
        Some(Finding { argument: Some(argument), ..finding.detail(detail).hint(BOUNDS_HINT) })
    }))
}

//! Guard bands round every buffer: a stray write changes a band, and a stray read brings its pattern
//! into the results. This covers kernels that cannot be given checks, such as those without source.

use cltrace_proto::schema::Settings;
use cltrace_proto::text;

use super::case::Case;
use super::effect::{self, Effect, HANGS, Variation};
use super::experiment::Verdict;
use crate::lab::PATTERN;
use crate::lab::oclgrind::BOUNDS_HINT;
use crate::trace::outline::Launch;
use crate::{Finding, Result};

const GUARD_BYTES: u32 = 16 << 10;

pub fn look(case: &Case) -> Result<Verdict> {
    if case.launches().iter().all(|launch| case.checks.has_checked_bounds(launch) || case.is_checked(launch)) {
        return Ok(Verdict::RuledOut);
    }
    if case.hangs() {
        return Ok(Verdict::not_run(HANGS));
    }
    let guarded = |fill: u8| Settings { guard_bytes: GUARD_BYTES, guard_fill: fill.into(), ..case.baseline() };
    let settings = [guarded(0), guarded(PATTERN)];
    case.lab.begin("guard bands round each buffer", &[case.device]);
    case.lab.prepare(settings.clone().map(|settings| (case.device, settings)))?;
    for settings in settings.iter().rev() {
        if let Some((launch, finding)) = stray_write(case, settings)? {
            case.lab.end("a band was written");
            return with_line(case, launch, finding);
        }
    }
    case.lab.end("no band was written");

    let name = "guard bands filled with two patterns";
    let kind = "out-of-bounds-read";
    match effect::of(case, &Variation { name, kind, device: case.device, settings, kept: &[] })? {
        Effect::Nothing if case.outline.shares_memory_with_host => {
            Ok(Verdict::not_run("no guard band can be put round memory that is shared with the host"))
        }
        Effect::Nothing => Ok(Verdict::RuledOut),
        Effect::Unknown(reason) => Ok(Verdict::not_run(reason)),
        Effect::Changes { launch, evidence } => {
            let finding = launch
                .finding(kind, "certain", "reads outside one of its buffers")
                .detail(format!("the bytes that lie round the buffers change {evidence}"))
                .hint(BOUNDS_HINT);
            with_line(case, launch, finding)
        }
    }
}

/// Oclgrind's finding has the line and the work-item, if it sees the fault too.
fn with_line(case: &Case, launch: &Launch, finding: Finding) -> Result<Verdict> {
    let mut findings = case.simulator.check_alone(launch)?;
    findings.push(finding);
    Ok(Verdict::Found(findings))
}

fn stray_write<'a>(case: &Case<'a>, settings: &Settings) -> Result<Option<(&'a Launch, Finding)>> {
    let kind = "out-of-bounds-write";
    for call in case.lab.replay(case.device, settings)?.calls() {
        let Some(stray) = call.facts().stray_writes.first() else { continue };
        let Some(launch) = case.outline.launch(call.origin) else { continue };
        if case.faults.iter().any(|fault| fault.kind == kind && fault.kernel.as_ref() == Some(&launch.kernel.name)) {
            continue;
        }
        let argument = stray.argument as usize;
        let side = if stray.first_offset < 0 { "before the start" } else { "past the end" };
        let bytes = text::count(stray.bytes, "byte");
        let finding = launch
            .finding(kind, "certain", format!("writes {side} of {}", launch.argument(argument)))
            .detail(format!("it changed {bytes} of the guard band, from offset {}", stray.first_offset))
            .hint(BOUNDS_HINT);
        return Ok(Some((launch, Finding { argument: Some(argument), ..finding })));
    }
    Ok(None)
}

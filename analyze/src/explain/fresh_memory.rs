//! Fills memory that is created without contents with two patterns. Results that change were computed
//! from bytes that nothing wrote.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::effect::{self, Effect, Variation};
use super::experiment::Verdict;
use crate::lab::PATTERN;
use crate::lab::changes;
use crate::trace::ending::ran_to_end;
use crate::trace::outline::Launch;
use crate::{Finding, Findings, Result};

const KIND: &str = "uninitialised-read";

fn filled(base: Settings) -> [Settings; 2] {
    [0, PATTERN].map(|pattern| Settings { fill: Some(pattern.into()), ..base.clone() })
}

pub fn vary(case: &Case) -> Result<Verdict> {
    if case.launches().iter().all(|launch| launch.fresh.is_empty()) {
        return Ok(Verdict::RuledOut);
    }
    let variation = Variation {
        name: "new memory filled with two patterns",
        kind: KIND,
        device: case.device,
        settings: filled(case.baseline()),
        kept: &[(0, PATTERN)],
    };
    match effect::of(case, &variation)? {
        Effect::Nothing => Ok(Verdict::RuledOut),
        Effect::Changes { launch, evidence } => {
            Ok(found(case, launch, "certain", format!("what new memory holds changes {evidence}")))
        }
        Effect::Unknown(reason) => match fails_on_pattern(case, &variation.settings)? {
            Some(launch) => {
                case.lab.end(format!("`{}` ends only where new memory is zero", launch.kernel.name));
                let evidence = "it runs where new memory is zero, and crashes or hangs where it is not";
                Ok(found(case, launch, "likely", evidence.into()))
            }
            None => Ok(Verdict::not_run(reason)),
        },
    }
}

/// The launch that fails only with the pattern: an index or a loop's bound that comes from it is huge.
fn fails_on_pattern<'a>(case: &Case<'a>, [zero, pattern]: &[Settings; 2]) -> Result<Option<&'a Launch>> {
    if case.hangs()
        || !case.passes(&case.lab.replay(case.device, zero)?)
        || ran_to_end(&case.lab.replay(case.device, pattern)?)
    {
        return Ok(None);
    }
    let stepped = case.lab.replay(case.device, &Settings { synchronous: true, ..pattern.clone() })?;
    Ok(stepped.calls().find(|call| call.in_flight()).and_then(|call| case.outline.launch(call.origin)))
}

fn found(case: &Case, launch: &Launch, confidence: &'static str, evidence: String) -> Verdict {
    let argument = launch.fresh.first().copied();
    let which = argument.map_or_else(|| "memory".into(), |index| launch.argument(index));
    let mut finding = launch
        .finding(KIND, confidence, format!("reads {which} where nothing has written it"))
        .detail(evidence)
        .hint("a new buffer's contents are undefined: clear it with clEnqueueFillBuffer, or write all that the kernel reads");
    if let Some(writer) = launch.fresh_writer.and_then(|call| case.outline.launch(call)) {
        let name = &writer.kernel.name;
        finding
            .details
            .push(format!("before it, kernel `{name}` at call {} leaves part of that memory unwritten", writer.call));
    }
    Verdict::found(Finding { argument, ..finding })
}

/// Makes notes of the kernels' reads of fresh memory that have been found, where no result depends on them.
pub fn note_harmless_reads(case: &Case, findings: &mut Findings) -> Result<()> {
    let is_read = |finding: &Finding| {
        finding.kind == KIND && finding.call.is_some_and(|call| case.outline.launch(call).is_some())
    };
    // What the host reads without a call is no result, so no run could show that it changes.
    if !findings.findings.iter().any(is_read) || case.hangs() || case.outline.shares_memory_with_host {
        return Ok(());
    }
    case.lab.begin("whether the reads of new memory reach a result", &[case.device]);
    let settings = filled(Settings { last_call: case.outline.last_call, ..Settings::default() });
    case.lab.prepare(settings.clone().map(|settings| (case.device, settings)))?;
    let zero = case.lab.replay(case.device, &settings[0])?;
    let pattern = case.lab.replay(case.device, &settings[1])?;
    if !case.passes(&zero) || !case.passes(&pattern) {
        case.lab.end("inconclusive: the trace does not run to its end");
        return Ok(());
    }
    let changes = changes::changes(&zero, &pattern);
    let reaches_result = |read: &Finding| {
        let feeds = |call: u64| case.outline.upstream(call).iter().any(|launch| Some(launch.call) == read.call);
        // Later reads of the same kind are folded under this one.
        changes.iter().any(|change| read.folded > 0 || feeds(change.place.call))
    };
    let harmless = findings.findings.extract_if(.., |finding| is_read(finding) && !reaches_result(finding));
    findings.notes.extend(harmless.map(|read| read.detail("no result changes with what that memory holds")));
    case.lab.end(if findings.findings.iter().any(is_read) { "they do" } else { "they do not" });
    Ok(())
}

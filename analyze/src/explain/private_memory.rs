//! Has Oclgrind's compiler start every private variable with zero, and then with a pattern. Results
//! that change were computed from a variable that was never given a value.

use cltrace_proto::schema::Settings;
use cltrace_proto::state::State;
use cltrace_proto::text;

use super::case::Case;
use super::effect::{self, Effect, Variation};
use super::experiment::Verdict;
use crate::lab::oclgrind::{self, fault, report};
use crate::lab::simulator::{FEW_ITEMS, Sample};
use crate::lab::{changes, outcome};
use crate::source::words;
use crate::trace::outline::Launch;
use crate::{Finding, Result, Runner, SourceLine};

pub const LOOKS_FOR: &str = "uninitialised variables";
pub const HINT: &str = "give the variable a value on every path before it is read";
const KIND: &str = "uninitialised-variable";

/// The bytes that Clang's pattern has, against zero.
const PADDING: [(u8, u8); 2] = [(0, 0xaa), (0, 0xff)];

pub fn vary(case: &Case) -> Result<Verdict> {
    if case.launches().is_empty() {
        return Ok(Verdict::RuledOut);
    }
    let Some((device, base)) = case.quick_stand_in() else {
        return Ok(Verdict::not_run("it takes a small trace that Oclgrind runs whole"));
    };
    let name = "private variables started with two patterns";
    match effect::of(case, &Variation { name, kind: KIND, device, settings: starts(&base), kept: padding(case) })? {
        Effect::Nothing => Ok(Verdict::RuledOut),
        Effect::Unknown(reason) => Ok(Verdict::not_run(reason)),
        Effect::Changes { launch, evidence } => Ok(Verdict::found(finding(case, launch, "certain", &evidence)?)),
    }
}

/// For a trace that is too large for [`vary`]: the same on a part of one launch, whose results are known to be unsteady.
pub fn vary_alone(case: &Case, launch: &Launch) -> Result<Option<Finding>> {
    let Some(device) = case.simulator.device else { return Ok(None) };
    if case.quick_stand_in().is_some() || case.simulator.extent(launch).is_nothing() {
        return Ok(None);
    }
    let Some(alone) = case.simulator.launch_alone(launch)? else { return Ok(None) };
    let sample = Sample::of(&alone, launch, FEW_ITEMS / 10)?;
    case.lab.begin(format!("private variables of `{}` started with two patterns", launch.kernel.name), &[device]);
    let [zero, pattern] = starts(&sample.settings(oclgrind::as_witness(Settings::default())));
    let run = |settings| case.lab.run(&sample.trace, device, settings);
    let replays = [run(&zero)?, run(&pattern)?];
    if !replays.iter().all(|replay| outcome::passes(&sample.trace, replay)) {
        case.lab.end("inconclusive: it does not run to its end");
        return Ok(None);
    }
    let mut count = 0;
    for change in changes::changes(&replays[0], &replays[1]) {
        count += change.count(replays.each_ref(), padding(case))?;
    }
    if count == 0 {
        case.lab.end("same results");
        return Ok(None);
    }
    // A race would differ between any two runs.
    if !changes::changes(&replays[0], &run(&zero)?).is_empty() {
        case.lab.end("inconclusive: the results vary from run to run");
        return Ok(None);
    }
    case.lab.end("results change");
    finding(case, launch, "likely", &format!("{} of its results", text::count(count, "byte"))).map(Some)
}

fn starts(base: &Settings) -> [Settings; 2] {
    ["zero", "pattern"].map(|start| oclgrind::compiling_with(base.clone(), &format!("-ftrivial-auto-var-init={start}")))
}

/// Copying a struct or a vector of three copies its padding, which is no fault.
pub fn may_copy_padding(case: &Case) -> bool {
    let has_padding = |word: &str| matches!(word, "struct" | "union") || words::is_vector_of_three(word);
    case.outline.sources.values().any(|source| words::mentions(&source.text(), has_padding))
}

fn padding(case: &Case) -> &'static [(u8, u8)] {
    if may_copy_padding(case) { &PADDING } else { &[] }
}

fn finding(case: &Case, launch: &Launch, confidence: &'static str, evidence: &str) -> Result<Finding> {
    let source = uninitialised_use(case, launch)?.and_then(|(_, source)| source);
    let finding = launch
        .finding(KIND, confidence, "uses a private variable that has no value yet")
        .detail(format!("what variables start with changes {evidence}"))
        .hint(HINT);
    Ok(Finding { source, ..finding })
}

/// The title and the line of Oclgrind's first report of an uninitialised value. This check has false positives,
/// so it only backs up what an experiment has shown.
pub fn uninitialised_use(case: &Case, launch: &Launch) -> Result<Option<(String, Option<SourceLine>)>> {
    let mut settings = oclgrind::checking(false);
    settings.environment.push("OCLGRIND_UNINITIALIZED=1".into());
    let Some(run) = case.simulator.run_alone(launch, settings)? else { return Ok(None) };
    for report in report::parse(&run.printed.text) {
        if report.title.to_lowercase().contains("uninitialized") {
            let line = fault::line_of(&State::before(case.trace, launch.call), launch, &report, 0);
            return Ok(Some((text::line(report.title.as_bytes()), line)));
        }
    }
    Ok(None)
}

//! Has Oclgrind's compiler start every private variable with zero, and then with a pattern. Results
//! that change were computed from a variable that was never given a value.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::effect::Effect;
use super::outline::Launch;
use super::{oclgrind, results, words};
use crate::{Finding, Result, Runner};

pub const HINT: &str = "give the variable a value on every path before it is read";

/// The bytes that Clang's pattern has, against zero.
const PADDING: [(u8, u8); 2] = [(0, 0xaa), (0, 0xff)];

pub fn vary(case: &mut Case) -> Result<()> {
    let Some((device, base)) = oclgrind::quick_stand_in(case) else {
        case.is_initialised = false;
        return Ok(());
    };
    case.lab.begin("private variables started with two patterns", &[device]);
    let kept = padding(case);
    let effect = case.effect(device, starts(&base).each_ref(), kept)?;
    case.lab.end(effect.outcome());
    case.is_initialised &= matches!(effect, Effect::Nothing) && kept.is_empty();
    let Effect::Changes { launch, evidence } = effect else { return Ok(()) };
    conclude(case, launch, "certain", &evidence)
}

/// For a trace that is too large for [`vary`]: the same on a part of one launch, whose results are known to be unsteady.
pub fn vary_alone(case: &mut Case, launch: &Launch) -> Result<()> {
    let Some(device) =
        oclgrind::device(case.lab).filter(|_| !case.is_solved && oclgrind::quick_stand_in(case).is_none())
    else {
        return Ok(());
    };
    let Some((trace, source_prefix)) = oclgrind::sample(case, launch)? else { return Ok(()) };
    case.lab.begin(format!("private variables of `{}` started with two patterns", launch.kernel.name), &[device]);
    let [zero, pattern] =
        starts(&oclgrind::as_witness(Settings { source_prefix, fill: Some(0), ..Settings::default() }));
    let run = |settings| case.lab.run(&trace, device, settings);
    let replays = [run(&zero)?, run(&pattern)?];
    let mut count = 0;
    for change in results::changes(&replays[0], &replays[1]) {
        count += change.count(replays.each_ref(), padding(case))?;
    }
    // A race would differ between any two runs.
    if count == 0 || !results::changes(&replays[0], &run(&zero)?).is_empty() {
        case.lab.end(if count == 0 { "same results" } else { "inconclusive" });
        return Ok(());
    }
    case.lab.end("results change");
    conclude(case, launch, "likely", &format!("{} of its results", cltrace_proto::text::count(count, "byte")))
}

fn starts(base: &Settings) -> [Settings; 2] {
    ["zero", "pattern"].map(|start| oclgrind::compiling_with(base.clone(), &format!("-ftrivial-auto-var-init={start}")))
}

/// Copying a struct or a vector of three copies its padding, which is no fault.
fn padding(case: &Case) -> &'static [(u8, u8)] {
    let has_padding = |word: &str| matches!(word, "struct" | "union") || words::is_vector_of_three(word);
    let may_pad = case.outline.sources.values().any(|source| words::mentions(&source.text(), has_padding));
    if may_pad { &PADDING } else { &[] }
}

fn conclude(case: &mut Case, launch: &Launch, confidence: &'static str, evidence: &str) -> Result<()> {
    let source = oclgrind::uninitialised_use(case, launch)?.and_then(|(_, source)| source);
    let finding = launch.finding("uninitialised-variable", confidence, "uses a private variable that has no value yet");
    case.solve(Finding {
        source,
        ..finding.detail(format!("what variables start with changes {evidence}")).hint(HINT)
    });
    Ok(())
}

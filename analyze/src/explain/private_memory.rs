//! Has Oclgrind's compiler start every private variable with zero, and then with a pattern. Results
//! that change were computed from a variable that was never given a value.

use super::case::{Case, Effect};
use super::{oclgrind, words};
use crate::{Finding, Result};

pub const HINT: &str = "give the variable a value on every path before it is read";

/// The bytes that Clang's pattern has, against zero.
const PADDING: [(u8, u8); 2] = [(0, 0xaa), (0, 0xff)];

pub fn vary(case: &mut Case) -> Result<()> {
    let Some((device, base)) = oclgrind::quick_stand_in(case) else { return Ok(()) };
    case.lab.begin("private variables started with two patterns", &[device]);
    let settings = ["zero", "pattern"]
        .map(|start| oclgrind::compiling_with(base.clone(), &format!("-ftrivial-auto-var-init={start}")));
    // Copying a struct or a vector of three copies its padding, which is no fault.
    let has_padding = |word: &str| matches!(word, "struct" | "union") || is_vector_of_three(word);
    let may_pad = case.outline.sources.values().any(|source| words::mentions(&source.text(), has_padding));
    let effect = case.effect(device, settings.each_ref(), if may_pad { &PADDING } else { &[] })?;
    case.lab.end(effect.outcome());
    case.is_initialised = matches!(effect, Effect::Nothing) && !may_pad;
    let Effect::Changes { launch, evidence } = effect else { return Ok(()) };
    let source = oclgrind::uninitialised_use(case, launch)?.and_then(|(_, source)| source);
    let finding = launch.finding("uninitialised-variable", "certain", "uses a private variable that has no value yet");
    case.solve(Finding {
        source,
        ..finding.detail(format!("what variables start with changes {evidence}")).hint(HINT)
    });
    Ok(())
}

pub fn is_vector_of_three(word: &str) -> bool {
    let element = word.strip_suffix('3').map(|element| element.trim_start_matches('u'));
    matches!(element, Some("char" | "short" | "int" | "long" | "half" | "float" | "double"))
}

//! Puts made-up data in place of a reduced trace's own, and looks whether the failure remains.

use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Call, Param, Value};

use super::failure::{Symptom, Target};
use super::judge::{Failing, Goal, Judge};
use super::search::{Effect, Search};
use super::{Reduced, contents};
use crate::lab::deadline::Deadline;
use crate::trace::edit;
use crate::trace::results::without_results;
use crate::{Error, Result, Runner};

fn noise(index: u64) -> u32 {
    let mixed = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}

/// Gives the word at each index.
type Pattern = fn(u64) -> u32;

/// Zeros, small integers, counting, floats near 1, floats of all sizes, any bits.
const PATTERNS: [Pattern; 6] = [
    |_| 0,
    |index| noise(index) % 64,
    |index| index as u32,
    |index| (noise(index) as f32 / u32::MAX as f32).to_bits(),
    |index| (noise(index) as i32 as f32 / (1u32 << (noise(!index >> 1) % 32)) as f32).to_bits(),
    noise,
];

/// `edited` is the reduced trace with other text, in which `rename` tells what became of a name.
/// Returns it with none of its data, and whether it still fails. After Ctrl-C it has zeros, and is not known to.
pub fn substitute(
    runner: &dyn Runner,
    reduced: &Reduced,
    edited: &Trace,
    device: usize,
    mut rename: impl FnMut(&mut String),
) -> Result<(Trace, bool)> {
    let zeroed = || without_results(&with_pattern(edited, PATTERNS[0])?);
    let Some(mut target) = reduced.target.clone() else { return Ok((zeroed()?, false)) };
    let Target { kernel, seen_after, symptom } = &mut target;
    let build_error = if let Symptom::Refusal(.., error) = symptom { error.as_mut() } else { None };
    for name in kernel.iter_mut().chain(seen_after).chain(build_error) {
        rename(name);
    }
    let is_flaky = reduced.rate.is_some_and(|rate| rate.failed < rate.runs);
    let witness = reduced.witness;
    let strict = reduced.strict;
    let goal = Goal::Failure(target);
    let judge = Judge { runner, device, witness, strict, timeout_ms: 0, hang_ms: reduced.hang_ms, goal, is_flaky };
    let mut search = Search::new(judge, Failing { trace: edited.clone(), failure: None }, Deadline::NEVER);
    let has_data = edited.calls().any(|call| has_inputs(&call));
    for &pattern in &PATTERNS[..if has_data { PATTERNS.len() } else { 1 }] {
        // Results that no witness renews are the program's own, and must go.
        let effect = if has_data { Effect::Behaviour } else { Effect::Results };
        match search.attempt("replacing the data", effect, |_| with_pattern(edited, pattern)) {
            Ok(true) => return Ok((search.best.trace, true)),
            Ok(false) => {}
            Err(Error::Interrupted) => return Ok((zeroed()?, false)),
            Err(error) => return Err(error),
        }
    }
    let zeroed = zeroed()?;
    match search.judge.refresh(&zeroed) {
        Ok(Some(with_results)) => Ok((with_results, false)),
        Ok(None) | Err(Error::Interrupted) => Ok((zeroed, false)),
        Err(error) => Err(error),
    }
}

/// The pattern, colour or byte that the call fills memory with, unless it is all zeros.
pub(crate) fn fill_of(call: &Call) -> Option<Vec<u8>> {
    let bytes = match call.api() {
        Api::clEnqueueMemsetINTEL => vec![call.int(Param::byte) as u8],
        _ => [call.get(Param::pattern).bytes(), call.get(Param::color).bytes()].concat(),
    };
    if bytes.iter().all(|&byte| byte == 0) { None } else { Some(bytes) }
}

/// Whether these are the bytes that one of the patterns has at that offset.
pub(crate) fn is_made_up(offset: u64, bytes: &[u8]) -> bool {
    let mut expected = vec![0; bytes.len()];
    PATTERNS.iter().any(|&pattern| {
        write_pattern(pattern, offset, &mut expected);
        expected == bytes
    })
}

/// Whether the call gives memory anything but zeros.
fn has_inputs(call: &Call) -> bool {
    let has_data = call.data.iter().any(|data| !data.is_result() && !contents::is_all_zeros(data.payload()));
    has_data || fill_of(call).is_some()
}

/// The trace with the pattern in place of all its inputs and fills. Zeros tell nothing, and stay.
fn with_pattern(trace: &Trace, pattern: Pattern) -> Result<Trace> {
    let refilled = edit::refill(
        trace,
        |_, _, data| !contents::is_all_zeros(data.payload()),
        |offset, chunk| write_pattern(pattern, offset, chunk),
    )?;
    if !refilled.calls().any(|call| fill_of(&call).is_some()) {
        return Ok(refilled);
    }
    edit::rewrite(&refilled, |call| Some(with_fill(call, pattern)))
}

fn with_fill(call: &Call, pattern: Pattern) -> Call {
    let mut call = call.clone();
    let Some(mut bytes) = fill_of(&call) else { return call };
    write_pattern(pattern, 0, &mut bytes);
    if call.api() == Api::clEnqueueMemsetINTEL {
        call.set(Param::byte, Value::of_number(bytes[0].into()));
    } else if call.get(Param::color).is_null() {
        call.set(Param::pattern, Value::of_bytes(bytes));
    } else {
        call.set(Param::color, Value::of_bytes(bytes));
    }
    call
}

fn write_pattern(pattern: Pattern, offset: u64, bytes: &mut [u8]) {
    for (word, index) in bytes.chunks_mut(4).zip(offset / 4..) {
        word.copy_from_slice(&pattern(index).to_le_bytes()[..word.len()]);
    }
}

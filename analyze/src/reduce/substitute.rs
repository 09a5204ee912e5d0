//! Puts made-up data in place of a reduced trace's own, and looks whether the failure remains.

use cltrace_proto::file::Trace;

use super::failure::Target;
use super::judge::{Failing, Goal, Judge};
use super::results::without_results;
use super::runs::Deadline;
use super::search::{Effect, Search};
use super::{Reduced, contents, edit};
use crate::{Result, Runner};

fn noise(index: u64) -> u32 {
    let mixed = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}

/// The word at each index: zeros, small integers, counting, floats near 1, floats of all sizes, any bits.
const PATTERNS: [fn(u64) -> u32; 6] = [
    |_| 0,
    |index| noise(index) % 64,
    |index| index as u32,
    |index| (noise(index) as f32 / u32::MAX as f32).to_bits(),
    |index| (noise(index) as i32 as f32 / (1u32 << (noise(!index >> 1) % 32)) as f32).to_bits(),
    noise,
];

/// `edited` is the reduced trace with other text, in which `rename` tells what became of a name.
/// Returns it with none of its data, and whether it still fails.
pub fn substitute(
    runner: &dyn Runner,
    reduced: &Reduced,
    edited: &Trace,
    device: usize,
    mut rename: impl FnMut(&mut String),
) -> Result<(Trace, bool)> {
    let replaced = |pattern: fn(u64) -> u32| {
        let change = |offset: u64, chunk: &mut [u8]| {
            for (word, index) in chunk.chunks_mut(4).zip(offset / 4..) {
                word.copy_from_slice(&pattern(index).to_le_bytes()[..word.len()]);
            }
        };
        edit::refill(edited, |_, _, data| !contents::is_all_zeros(data.payload()), change)
    };
    let Some(mut target) = reduced.target.clone() else {
        return Ok((without_results(&replaced(PATTERNS[0])?)?, false));
    };
    let Target { kernel, seen_after, .. } = &mut target;
    kernel.iter_mut().chain(seen_after).for_each(&mut rename);
    let is_flaky = reduced.rate.is_some_and(|rate| rate.failed < rate.runs);
    let (witness, strict, goal) = (reduced.witness, reduced.strict, Goal::Failure(target));
    let judge = Judge { runner, device, witness, strict, timeout_ms: 0, hang_ms: reduced.hang_ms, goal, is_flaky };
    let mut search = Search::new(judge, Failing { trace: edited.clone(), failure: None }, Deadline::NEVER);
    let is_data = |data: &cltrace_proto::Data| !data.is_result() && !contents::is_all_zeros(data.payload());
    let has_data = edited.calls().any(|call| call.data.iter().any(is_data));
    for &pattern in &PATTERNS[..if has_data { PATTERNS.len() } else { 1 }] {
        // Results that no witness renews are the program's own, and must go.
        let effect = if has_data { Effect::Behaviour } else { Effect::Results };
        if search.attempt("replacing the data", effect, |_| replaced(pattern))? {
            return Ok((search.best.trace, true));
        }
    }
    let zeroed = without_results(&replaced(PATTERNS[0])?)?;
    Ok((search.judge.refresh(&zeroed)?.unwrap_or(zeroed), false))
}

//! Tells the differences that the free order of atomic operations makes from all others.

use cltrace_proto::file::Trace;
use cltrace_proto::state::State;

use super::case::Case;
use super::experiment::Verdict;
use crate::diff::{self, tolerance};
use crate::lab::changes::Change;
use crate::show::{Element, Scalar};
use crate::source;
use crate::source::tree::builtins::is_atomic;
use crate::trace::outline::Launch;
use crate::{Finding, Result};

/// Larger results are not held in memory to be sorted.
const MAX_BYTES: u64 = 32 << 20;

pub fn are_used(launch: &Launch) -> bool {
    launch.uses.has(is_atomic)
}

/// Whether a kernel with atomics leads to the change, and another order of them would account for it.
pub fn only_reorder(case: &Case, change: &Change, replays: &[Trace; 2]) -> Result<bool> {
    let has_atomics = || case.outline.upstream(change.place.call).into_iter().any(are_used);
    if change.payloads[0].size > MAX_BYTES || !has_atomics() {
        return Ok(false);
    }
    let read = |side: usize| replays[side].contents().read(&change.payloads[side]);
    let has_append = case.outline.upstream(change.place.call).into_iter().any(|launch| appends(case, launch));
    Ok(same_but_for_order(&read(0)?, &read(1)?, has_append))
}

fn appends(case: &Case, launch: &Launch) -> bool {
    if !are_used(launch) {
        return false;
    }
    let state = State::before(case.trace, launch.call);
    let kernel = &launch.kernel;
    let mut buffers = kernel.set_arguments().filter(|(_, argument)| argument.memory().is_some());
    buffers.any(|(index, _)| source::is_appended_to(&state, kernel.program, &kernel.info, index))
}

/// The same words in another order, where an append explains that; or nearly the same floats, as summing gives.
fn same_but_for_order(a: &[u8], b: &[u8], has_append: bool) -> bool {
    let sorted = |bytes: &[u8]| {
        let mut words = bytes.as_chunks::<4>().0.to_vec();
        words.sort_unstable();
        words
    };
    // The types are not used: floats are summed atomically through pointers to integers.
    let agree_as = |scalar: Scalar| {
        let element = Element::of(scalar);
        let options = diff::Options { exact: false, ulp: Some(reordered_sum_ulp(scalar)) };
        // Small integers read as subnormal floats, and are never near.
        let is_float =
            |(x, y): (&[u8], &[u8])| x == y || scalar.value(scalar.bits(x)).abs() >= tolerance::limits(scalar).1;
        let size = element.size();
        let are_floats = a.len() >= size && a.chunks_exact(size).zip(b.chunks_exact(size)).all(is_float);
        are_floats && diff::beyond_tolerance(element, &options, a, b).is_empty()
    };
    (has_append && a.len() >= 8 && sorted(a) == sorted(b)) || agree_as(Scalar::Float) || agree_as(Scalar::Double)
}

/// How far the order of its terms may move a sum: it keeps its first ten bits.
fn reordered_sum_ulp(scalar: Scalar) -> u64 {
    let fraction_bits = if scalar == Scalar::Float { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS } - 1;
    1 << (fraction_bits - 10)
}

/// The verdict that the launch's result may vary by right.
pub fn harmless(launch: &Launch, confidence: &'static str, evidence: String) -> Verdict {
    let note = launch
        .finding("atomic-order", confidence, "gives results that depend on the order of its atomic operations")
        .detail(evidence)
        .hint("that order is free; for results that repeat, reduce in a fixed order, sum integers, or sort afterwards");
    Verdict::harmless(Finding { source: launch.uses.atomic_line(), ..note })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_count_is_no_matter_of_order() {
        let ints = |values: [i32; 2]| values.map(i32::to_le_bytes).concat();
        assert!(same_but_for_order(&ints([1, 2]), &ints([2, 1]), true));
        assert!(!same_but_for_order(&ints([1, 2]), &ints([2, 1]), false));
        assert!(same_but_for_order(&1000.0f32.to_le_bytes(), &1000.01f32.to_le_bytes(), false));
        assert!(!same_but_for_order(&ints([100_000, 7]), &ints([99_999, 7]), true));
    }
}

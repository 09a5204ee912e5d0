//! Measures how large the terms are that one float was computed from, by moving the inputs a little.
//!
//! When every input moves by a share of itself, a sum moves by about that share of its terms, however
//! much they cancel. Rounding those terms can then account for their tolerance. Twice the step must move
//! the float twice as far: a jump at a branch says nothing about rounding.

use cltrace_proto::Data;
use cltrace_proto::file::Trace;

use super::further_runs::FurtherRun;
use super::tolerance;
use crate::show::Scalar;
use crate::types::TypeMap;

/// The share by which inputs are moved at most. It is far above rounding, and small enough to be linear.
pub const STEP: f64 = 1.0 / 512.0;

pub struct Nudges {
    /// Each pair moved the inputs in other directions.
    pairs: Vec<[FurtherRun; 2]>,
}

/// One float of a chunk.
struct Float {
    /// From the chunk's start.
    at: usize,
    scalar: Scalar,
}

impl Float {
    fn value_in(&self, chunk: &[u8]) -> f64 {
        self.scalar.value(self.scalar.bits(&chunk[self.at..]))
    }
}

impl Nudges {
    pub fn new(pairs: &[[Trace; 2]]) -> Self {
        Self { pairs: pairs.iter().map(|pair| pair.each_ref().map(FurtherRun::new)).collect() }
    }

    pub fn turn_to(&mut self, place: u64, data: &Data) {
        for run in self.pairs.iter_mut().flatten() {
            run.turn_to(place, data);
        }
    }

    /// Makes the floats of the replayed chunk equal to the reference's where rounding accounts for the
    /// difference, and returns how many they were. The chunk starts at byte `start` of its result.
    pub fn excuse(&mut self, index: usize, start: u64, types: &TypeMap, reference: &[u8], replayed: &mut [u8]) -> u64 {
        if self.pairs.is_empty() {
            return 0;
        }
        let mut left = disagreeing(start, types, reference, replayed);
        let before = left.len();
        for [once, twice] in &mut self.pairs {
            if left.is_empty() {
                break;
            }
            let (Some(once), Some(twice)) = (once.read(index), twice.read(index)) else { continue };
            left.retain(|float| {
                let [expected, got, once, twice] =
                    [reference, replayed, once, twice].map(|bytes| float.value_in(bytes));
                if !is_rounding(float.scalar, got - expected, once - got, twice - got) {
                    return true;
                }
                let bytes = float.at..float.at + float.scalar.size();
                replayed[bytes.clone()].copy_from_slice(&reference[bytes]);
                false
            });
        }
        (before - left.len()) as u64
    }
}

/// The finite floats that are beyond their own tolerance.
fn disagreeing(start: u64, types: &TypeMap, reference: &[u8], replayed: &[u8]) -> Vec<Float> {
    let mut found = Vec::new();
    types.visit(start..start + reference.len() as u64, |value| {
        let scalar = value.element.scalar;
        if !scalar.is_float() {
            return;
        }
        for offset in value.range().step_by(scalar.size()) {
            let float = Float { at: (offset - start) as usize, scalar };
            let x = float.value_in(reference);
            let y = float.value_in(replayed);
            if x.is_finite() && y.is_finite() && !tolerance::agree(scalar, x, y) {
                found.push(float);
            }
        }
    });
    found
}

/// `once` and `twice` are how far one step and two steps moved the float.
fn is_rounding(scalar: Scalar, error: f64, once: f64, twice: f64) -> bool {
    let is_linear = (1.8..=2.2).contains(&(twice / once));
    let size_of_terms = once.abs() / STEP;
    is_linear && error.abs() <= tolerance::limits(scalar).0 * size_of_terms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_float_that_moves_in_proportion_is_excused() {
        // Terms of about 1 have cancelled, and left an error of one of their ULPs.
        assert!(is_rounding(Scalar::Float, 1e-7, 0.002, 0.004));
        assert!(!is_rounding(Scalar::Float, 1e-3, 0.002, 0.004));
        assert!(!is_rounding(Scalar::Float, 1e-7, 0.0, 0.0));
        assert!(!is_rounding(Scalar::Float, 1e-7, 5.0, 5.0));
        assert!(!is_rounding(Scalar::Float, 1e-7, f64::INFINITY, f64::INFINITY));
    }
}

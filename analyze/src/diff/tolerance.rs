//! How far rounding can have moved a float. docs/diff.md sums these rules up, and the exported C has
//! them again in compare.h.
//!
//! Most floats are judged by their own size alone. A sum that cancels is the exception: it is small,
//! but carries the rounding of its large terms. [`Noise`] looks for the marks that this leaves.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::show::Scalar;

/// Cancelling by one bit more is about half as likely. So floats that have cancelled beyond the tolerance come
/// with others that stopped just short of it. Those are the witnesses: they agree, but use this share of their
/// tolerance, which is more than the 16 ULP by which the specification lets a single function be off.
pub const LEAST_SHARE_USED: f64 = 1.0 / 16.0;
pub const FEWEST_WITNESSES: u64 = 4;
/// A witness speaks for errors up to this many powers of two above its own.
pub const REACH_IN_BITS: u64 = 2;
/// Errors that all have one sign are an offset. Of so many witnesses, one must go the other way.
pub const MOST_OF_ONE_SIGN: u64 = 32;

/// The default tolerance as a share of a value, and the smallest normal number.
pub fn limits(scalar: Scalar) -> (f64, f64) {
    match scalar {
        Scalar::Half => (2f64.powi(-7), 2f64.powi(-14)),
        Scalar::Float => (2f64.powi(-15), f32::MIN_POSITIVE.into()),
        _ => (2f64.powi(-40), f64::MIN_POSITIVE),
    }
}

/// How many representable numbers apart two floats are.
pub fn ulps(scalar: Scalar, a: u64, b: u64) -> u64 {
    let sign = 1u64 << (8 * scalar.size() - 1);
    let ordered = |bits: u64| if bits & sign == 0 { bits as i64 } else { -((bits ^ sign) as i64) };
    ordered(a).abs_diff(ordered(b))
}

/// Whether two finite floats agree to the default tolerance, judged by nothing but themselves.
pub fn agree(scalar: Scalar, x: f64, y: f64) -> bool {
    let (share, smallest_normal) = limits(scalar);
    let size = x.abs().max(y.abs());
    let is_flushed_to_zero = size < smallest_normal && (x == 0.0 || y == 0.0);
    is_flushed_to_zero || (x - y).abs() <= share * size.max(smallest_normal)
}

/// The floats of a result that are judged together: those of one size, in one field of a struct or one lane of a
/// vector. The forces on a particle say nothing about its mass.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Field {
    size: u8,
    place: u8,
}

impl Field {
    /// Later places are taken together, since a large struct is mostly an array.
    const LAST_PLACE: u64 = 16;

    /// `offset` counts from the start of the struct or the vector.
    pub fn new(scalar: Scalar, offset: u64) -> Self {
        Self { size: scalar.size() as u8, place: (offset / scalar.size() as u64).min(Self::LAST_PLACE) as u8 }
    }
}

/// How many floats have an error of some size.
#[derive(Clone, Copy, Default)]
struct Counts {
    disagreeing: u64,
    /// The witnesses that are greater in the second run, and those that are less.
    greater: u64,
    less: u64,
}

impl Counts {
    fn witnesses(self) -> u64 {
        self.greater + self.less
    }
}

/// The errors in one field.
#[derive(Default)]
struct Errors {
    /// By the exponent of the error, as an `f64` stores it.
    by_exponent: BTreeMap<u64, Counts>,
    /// How many differ only in their last digits.
    slight: u64,
}

impl Errors {
    /// The counts for errors with this exponent or a greater one.
    fn from(&self, exponent: u64) -> Counts {
        let mut sum = Counts::default();
        for (_, counts) in self.by_exponent.range(exponent..) {
            sum.disagreeing += counts.disagreeing;
            sum.greater += counts.greater;
            sum.less += counts.less;
        }
        sum
    }

    /// Cancellation accounts for errors below this.
    fn floor(&self) -> Option<f64> {
        // Where most floats have lost digits, the whole computation is less precise.
        let all = self.from(0);
        if self.slight < all.witnesses().max(2 * all.disagreeing) {
            return None;
        }
        for (&exponent, counts) in self.by_exponent.iter().rev() {
            if counts.disagreeing == 0 {
                continue;
            }
            let near = self.from(exponent.saturating_sub(REACH_IN_BITS));
            let are_enough = near.witnesses() >= FEWEST_WITNESSES.max(self.from(exponent).disagreeing.div_ceil(2));
            let go_both_ways = MOST_OF_ONE_SIGN * near.greater.min(near.less) >= near.witnesses();
            if are_enough && go_both_ways {
                return Some(f64::from_bits((exponent + 1) << 52));
            }
        }
        None
    }
}

/// The errors of one result's floats.
#[derive(Default)]
pub struct Noise(FxHashMap<Field, Errors>);

/// For each field that shows cancellation: the error that this accounts for.
pub type Floors = FxHashMap<Field, f64>;

impl Noise {
    /// Takes two finite floats.
    pub fn add(&mut self, field: Field, scalar: Scalar, x: f64, y: f64) {
        let (share, smallest_normal) = limits(scalar);
        let size = x.abs().max(y.abs());
        let error = (x - y).abs().min(f64::MAX);
        if size < smallest_normal || error == 0.0 {
            return;
        }
        let errors = self.0.entry(field).or_default();
        if error < least_share_used(scalar) * share * size {
            errors.slight += 1;
            return;
        }
        let counts = errors.by_exponent.entry(error.to_bits() >> 52).or_default();
        if !agree(scalar, x, y) {
            counts.disagreeing += 1;
        } else if y > x {
            counts.greater += 1;
        } else {
            counts.less += 1;
        }
    }

    pub fn floors(&self) -> Floors {
        self.0.iter().filter_map(|(&field, errors)| Some((field, errors.floor()?))).collect()
    }
}

/// A `half` has so few digits that one ULP would be [`LEAST_SHARE_USED`].
pub fn least_share_used(scalar: Scalar) -> f64 {
    if scalar == Scalar::Half { 8.0 * LEAST_SHARE_USED } else { LEAST_SHARE_USED }
}

/// Whether the bits are those of a NaN that an operation makes: a quiet one with no payload, or with all bits set.
pub fn is_plain_nan(scalar: Scalar, bits: u64) -> bool {
    let fraction_bits = match scalar {
        Scalar::Half => 10,
        Scalar::Float => 23,
        _ => 52,
    };
    let all = (1u64 << fraction_bits) - 1;
    bits & all == all || bits & all == 1 << (fraction_bits - 1)
}

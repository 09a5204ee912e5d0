//! How far rounding can have moved a float. docs/diff.md sums these rules up, and the exported C has
//! them again in compare.h.
//!
//! Most floats are judged by their own size alone. A sum that cancels is the exception: it is small,
//! but carries the rounding of its large terms. [`Noise`] looks for the marks that this leaves.

use rustc_hash::FxHashMap;

use crate::show::Scalar;

/// Cancelling by one bit more is half as likely. So each float that has cancelled beyond the tolerance
/// comes with several that stopped short of it, and those are the witnesses.
pub const WITNESSES_FOR_EACH: u64 = 4;
pub const FEWEST_WITNESSES: u64 = 8;
/// The witnesses must use this much of their tolerance. That is more than the 16 ULP by which the
/// specification lets a single function be off.
pub const LEAST_SHARE_USED: f64 = 1.0 / 16.0;
/// How many times the witnesses' mean error a cancelled float may be off. The largest of millions of
/// errors, in sums whose terms vary in size, comes near this.
pub const NOISE_MARGIN: f64 = 64.0;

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

/// Sums over floats that agree with their twins.
#[derive(Clone, Copy, Default)]
struct Errors {
    count: u64,
    absolute: f64,
    relative: f64,
    /// How many are greater in the second run, and how many are less.
    greater: u64,
    less: u64,
}

impl Errors {
    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.absolute += other.absolute;
        self.relative += other.relative;
        self.greater += other.greater;
        self.less += other.less;
    }

    fn mean_relative(&self) -> f64 {
        self.relative / self.count as f64
    }
}

/// The errors of one result's floats of one type, by the floats' magnitude.
#[derive(Default)]
pub struct Noise {
    by_exponent: FxHashMap<u64, Errors>,
    disagreeing: u64,
}

impl Noise {
    pub fn add(&mut self, scalar: Scalar, x: f64, y: f64) {
        let size = x.abs().max(y.abs());
        if !x.is_finite() || !y.is_finite() || size < limits(scalar).1 {
            return;
        }
        if !agree(scalar, x, y) {
            self.disagreeing += 1;
            return;
        }
        let error = (x - y).abs();
        let one =
            Errors { count: 1, absolute: error, relative: error / size, greater: (y > x).into(), less: (y < x).into() };
        self.by_exponent.entry(size.to_bits() >> 52).or_default().add(&one);
    }

    /// The error that cancellation accounts for, where some floats disagree and the rest show it.
    pub fn floor(&self, scalar: Scalar) -> Option<f64> {
        if self.disagreeing == 0 {
            return None;
        }
        // The witnesses are the smallest floats that agree.
        let wanted = FEWEST_WITNESSES.max(WITNESSES_FOR_EACH * self.disagreeing);
        let mut bands: Vec<_> = self.by_exponent.iter().collect();
        bands.sort_by_key(|(exponent, _)| **exponent);
        let mut witnesses = Errors::default();
        let mut larger = Errors::default();
        for (_, errors) in bands {
            if witnesses.count < wanted {
                witnesses.add(errors);
            } else {
                larger.add(errors);
            }
        }
        if larger.count < wanted {
            return None;
        }
        let have_lost_digits = witnesses.mean_relative() >= LEAST_SHARE_USED * limits(scalar).0;
        // An error that shrinks with the value is no floor under the small ones.
        let have_lost_more_than_larger = witnesses.mean_relative() >= 2.0 * larger.mean_relative();
        // An error that always has one sign is an offset, not rounding.
        let go_both_ways = 8 * witnesses.greater.min(witnesses.less) >= witnesses.greater + witnesses.less;
        if !(have_lost_digits && have_lost_more_than_larger && go_both_ways) {
            return None;
        }
        Some(NOISE_MARGIN * witnesses.absolute / witnesses.count as f64)
    }
}

/// Something for each of `half`, `float` and `double`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ByFloatType<T>([T; 3]);

impl<T> ByFloatType<T> {
    const TYPES: [Scalar; 3] = [Scalar::Half, Scalar::Float, Scalar::Double];

    fn index(scalar: Scalar) -> usize {
        match scalar {
            Scalar::Half => 0,
            Scalar::Float => 1,
            _ => 2,
        }
    }

    pub fn get(&self, scalar: Scalar) -> &T {
        &self.0[Self::index(scalar)]
    }

    pub fn get_mut(&mut self, scalar: Scalar) -> &mut T {
        &mut self.0[Self::index(scalar)]
    }
}

impl ByFloatType<Noise> {
    /// 0 for a type that shows no cancellation.
    pub fn floors(&self) -> ByFloatType<f64> {
        ByFloatType(Self::TYPES.map(|scalar| self.get(scalar).floor(scalar).unwrap_or(0.0)))
    }
}

//! Compares bytes as elements of a type, within a tolerance.

use cltrace_proto::payload;

use super::Options;
use crate::show::{Element, Scalar};

/// How many differing elements are shown.
const SAMPLES: usize = 4;

/// One element that differs.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// In bytes, from the payload's start.
    pub offset: u64,
    pub values: [String; 2],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub elements: u64,
    /// Elements beyond the tolerance, and those that differ within it.
    pub differing: u64,
    pub tolerated: u64,
    /// Chunks whose hashes differ, and whose bytes are not in both traces.
    pub hashed_chunks: u64,
    /// Of the first differing element or chunk, in bytes from the payload's start.
    pub first_offset: Option<u64>,
    pub samples: Vec<Sample>,
    /// Among finite values.
    pub largest_error: f64,
    pub largest_ulp: u64,
    /// NaNs of the second trace where the first has none, and the other way round.
    pub new_nans: u64,
    pub lost_nans: u64,
    /// The sum of the hashes of the first trace's elements, less that of the second's.
    balance: u64,
}

impl Tally {
    /// Whether both traces hold the same elements, in other places.
    pub fn is_reordering(&self) -> bool {
        self.differing > 1 && self.hashed_chunks == 0 && self.balance == 0
    }
}

/// The default tolerance as a share of a value, and the smallest normal number.
pub(crate) fn limits(scalar: Scalar) -> (f64, f64) {
    match scalar {
        Scalar::Half => (2f64.powi(-7), 2f64.powi(-14)),
        Scalar::Float => (2f64.powi(-15), f32::MIN_POSITIVE.into()),
        _ => (2f64.powi(-40), f64::MIN_POSITIVE),
    }
}

/// How many representable numbers apart two floats are.
fn ulps(scalar: Scalar, a: u64, b: u64) -> u64 {
    let sign = 1u64 << (8 * scalar.size() - 1);
    let ordered = |bits: u64| if bits & sign == 0 { bits as i64 } else { -((bits ^ sign) as i64) };
    ordered(a).abs_diff(ordered(b))
}

fn pairs<'a>(scalar: Scalar, a: &'a [u8], b: &'a [u8]) -> impl Iterator<Item = (u64, u64)> + 'a {
    a.chunks(scalar.size()).zip(b.chunks(scalar.size())).map(move |(a, b)| (scalar.bits(a), scalar.bits(b)))
}

/// The size of the numbers that a result near zero may have cancelled out of: the median magnitude of
/// all values, or of the differing ones if that is larger. Unlike a maximum, no stray value inflates it.
fn typical(scalar: Scalar, a: &[u8], b: &[u8]) -> f64 {
    let (mut all, mut differing) = (Vec::new(), Vec::new());
    for (a, b) in pairs(scalar, a, b) {
        let (x, y) = (scalar.value(a).abs(), scalar.value(b).abs());
        if x.is_normal() && y.is_normal() {
            let list = if a == b { &mut all } else { &mut differing };
            list.push(x.min(y).to_bits());
        }
    }
    all.extend(&differing);
    let median = |list: &mut [u64]| match list.len() {
        0 => 0,
        length => *list.select_nth_unstable((length - 1) / 2).1,
    };
    f64::from_bits(median(&mut all).max(median(&mut differing)))
}

/// The type of data whose declaration does not tell, from the words that differ.
pub fn guess(a: &[u8], b: &[u8]) -> Element {
    let is_usual = |value: f64| value == 0.0 || (1e-15..1e15).contains(&value.abs());
    let mostly = |scalar: Scalar, is_likely: &dyn Fn(u64, u64) -> bool| {
        let differing = || pairs(scalar, a, b).filter(|(a, b)| a != b);
        let likely =
            differing().filter(|&(a, b)| is_usual(scalar.value(a)) && is_usual(scalar.value(b)) && is_likely(a, b));
        a.len().is_multiple_of(scalar.size()) && likely.count() * 10 >= differing().count() * 9
    };
    // A counter beside a float reads as a double too, but with a small low half.
    let is_dense = |a: u64, b: u64| (a as u32).max(b as u32) >= 1 << 20;
    Element::of(match () {
        () if mostly(Scalar::Float, &|_, _| true) => Scalar::Float,
        () if mostly(Scalar::Double, &is_dense) => Scalar::Double,
        () if a.len().is_multiple_of(4) => Scalar::Uint,
        () => Scalar::Uchar,
    })
}

/// Compares one chunk.
pub struct Judge<'a> {
    pub options: &'a Options,
    pub element: Element,
    /// The type was guessed: what reads as a denormal may be an integer.
    pub is_guess: bool,
}

impl Judge<'_> {
    /// Whether two unequal scalars are too far apart. The errors go into the tally.
    fn differ(&self, a: u64, b: u64, typical: f64, tally: &mut Tally) -> bool {
        let scalar = self.element.scalar;
        if !scalar.is_float() {
            tally.largest_error = tally.largest_error.max(scalar.integer(a).abs_diff(scalar.integer(b)) as f64);
            return true;
        }
        let (x, y) = (scalar.value(a), scalar.value(b));
        if !x.is_finite() || !y.is_finite() {
            tally.new_nans += u64::from(y.is_nan() && !x.is_nan());
            tally.lost_nans += u64::from(x.is_nan() && !y.is_nan());
            return self.is_guess || !(x.is_nan() && y.is_nan());
        }
        let (error, ulps, size) = ((x - y).abs().min(f64::MAX), ulps(scalar, a, b), x.abs().max(y.abs()));
        (tally.largest_error, tally.largest_ulp) = (tally.largest_error.max(error), tally.largest_ulp.max(ulps));
        let (share, smallest) = limits(scalar);
        match self.options.ulp {
            _ if self.options.exact => true,
            _ if self.is_guess && ulps > 0 && size < smallest => true,
            Some(allowed) => ulps > allowed,
            // A device may flush denormals to zero.
            None => size >= smallest && error > share * size.max(typical),
        }
    }

    /// Adds the chunk at `offset` to the tally, and calls `each` with where in it an element differs.
    pub fn compare(&self, a: &[u8], b: &[u8], offset: u64, tally: &mut Tally, mut each: impl FnMut(usize)) {
        let Element { scalar, lanes } = self.element;
        let size = self.element.size();
        let is_default = scalar.is_float() && !self.options.exact && self.options.ulp.is_none();
        let typical = if is_default { typical(scalar, a, b) } else { 0.0 };
        for (index, (a, b)) in a.chunks(size).zip(b.chunks(size)).enumerate().filter(|(_, (a, b))| a != b) {
            let (mut is_unequal, mut differs) = (false, false);
            for (a, b) in pairs(scalar, a, b).take(lanes).filter(|(a, b)| a != b) {
                is_unequal |= !scalar.value(a).is_nan();
                differs |= self.differ(a, b, typical, tally);
            }
            let [x, y] = [a, b].map(|bytes| payload::hash(&bytes[..bytes.len().min(lanes * scalar.size())]) as u64);
            tally.balance = tally.balance.wrapping_add(x).wrapping_sub(y);
            tally.tolerated += u64::from(is_unequal && !differs);
            if differs {
                let offset = offset + (index * size) as u64;
                tally.differing += 1;
                tally.first_offset.get_or_insert(offset);
                if tally.samples.len() < SAMPLES {
                    tally.samples.push(Sample { offset, values: [a, b].map(|bytes| self.element.format(bytes)) });
                }
                each(index * size);
            }
        }
    }
}

/// The byte offsets of the elements that differ by more than the tolerance, in pieces of one chunk.
pub fn beyond_tolerance(element: Element, options: &Options, a: &[u8], b: &[u8]) -> Vec<usize> {
    let mut offsets = Vec::new();
    Judge { options, element, is_guess: false }.compare(a, b, 0, &mut Tally::default(), |offset| offsets.push(offset));
    offsets
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(values: &[f32]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    fn differing(type_name: &str, options: Options, a: &[f32], b: &[f32]) -> Vec<usize> {
        beyond_tolerance(Element::named(type_name).unwrap(), &options, &bytes(a), &bytes(b))
    }

    #[test]
    fn rounding_and_cancellation_are_tolerated_by_default() {
        let (a, b) = ([100.0, 50.0, 1e-5, 1e-40, f32::NAN], [100.0001, 50.0, -2e-5, 0.0, -f32::NAN]);
        assert_eq!(differing("float", Options::default(), &a, &b), [0usize; 0]);
        assert_eq!(differing("float", Options { exact: true, ulp: None }, &a, &b), [0, 8, 12]);
        assert_eq!(differing("float", Options { exact: false, ulp: Some(20) }, &a, &b), [8, 12]);
    }

    #[test]
    fn one_huge_value_hides_no_error() {
        assert_eq!(differing("float", Options::default(), &[1e30, 1.0, 2.0], &[1e30, 1.01, f32::NAN]), [4, 8]);
    }

    #[test]
    fn the_padding_of_a_vector_of_three_is_ignored() {
        assert_eq!(differing("float3", Options::default(), &[1.0, 2.0, 3.0, 4.0], &[1.0, 2.0, 3.0, 9.0]), [0usize; 0]);
    }

    #[test]
    fn a_counter_beside_a_float_is_not_taken_for_a_double() {
        let record = |count: u32| bytes(&[f32::from_bits(count), 2.5]);
        assert_eq!(guess(&record(3), &record(4)).scalar, Scalar::Uint);
        assert_eq!(guess(&0.1f64.to_le_bytes(), &0.1f64.next_up().to_le_bytes()).scalar, Scalar::Double);
    }
}

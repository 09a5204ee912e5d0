//! Compares bytes as the values that their types say they are.

use std::hash::BuildHasher;
use std::ops::Range;

use cltrace_proto::payload;
use rustc_hash::FxBuildHasher;

use super::Options;
use super::tolerance::{self, Field, Floors, Noise};
use crate::show::{Element, Scalar};
use crate::types::{Doubt, Type, TypeMap, Value};

/// How many differing elements are shown.
const SAMPLES: usize = 4;

/// One element that differs.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// In bytes, from the payload's start.
    pub offset: u64,
    pub values: [String; 2],
}

/// An element is a scalar, a vector or a pixel. Each field of a struct counts as one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub elements: u64,
    /// Elements beyond the tolerance, and those that differ within it.
    pub differing: u64,
    pub tolerated: u64,
    /// Those of the tolerated ones that are within it only as sums that cancel.
    pub cancelled: u64,
    /// Bytes that differ and belong to no element.
    pub padding_bytes: u64,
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
    /// The type of the first differing element.
    pub(super) first_element: Option<Element>,
    /// The largest finite float.
    largest_float: f64,
    /// How large a float would have to be for all differences to be within its tolerance.
    size_to_agree: f64,
    records: Records,
}

impl Tally {
    /// Whether both traces hold the same elements or structs, in other places.
    pub fn is_reordering(&self) -> bool {
        self.differing > 1 && self.hashed_chunks == 0 && self.records.balance() == 0
    }

    /// Whether only floats differ, and by less than the tolerance of the largest. That excuses nothing,
    /// but makes it worth an experiment.
    pub(crate) fn may_be_cancellation(&self) -> bool {
        self.differing > 0 && self.hashed_chunks == 0 && self.size_to_agree <= self.largest_float
    }

    /// For when further runs have shown that all differences are rounding.
    pub(super) fn excuse_as_cancelled(&mut self) {
        self.tolerated += self.differing;
        self.cancelled += self.differing;
        self.differing = 0;
        self.first_offset = None;
        self.samples.clear();
    }
}

/// Tells whether two runs hold the same records in any order, without keeping them.
#[derive(Clone, Debug, Default, PartialEq)]
struct Records {
    /// The sum of the hashes of the first run's records, less that of the second's.
    closed: u64,
    /// Where the latest record starts, and its hash so far in each run.
    open_at: u64,
    open: [u64; 2],
}

impl Records {
    fn add(&mut self, record: u64, values: [&[u8]; 2]) {
        if record != self.open_at {
            *self = Self { closed: self.balance(), open_at: record, open: [0; 2] };
        }
        for (open, bytes) in self.open.iter_mut().zip(values) {
            *open = FxBuildHasher.hash_one((*open, bytes));
        }
    }

    fn balance(&self) -> u64 {
        if self.open[0] == self.open[1] {
            return self.closed;
        }
        let [first, second] = self.open.map(|hash| payload::hash(&hash.to_le_bytes()) as u64);
        self.closed.wrapping_add(first).wrapping_sub(second)
    }
}

/// The same bytes of two results.
pub struct Window<'a> {
    /// From the payload's start.
    pub start: u64,
    pub bytes: [&'a [u8]; 2],
}

impl<'a> Window<'a> {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes[0].len().min(self.bytes[1].len()) as u64
    }

    fn at(&self, range: Range<u64>) -> [&'a [u8]; 2] {
        self.bytes.map(|bytes| &bytes[(range.start - self.start) as usize..(range.end - self.start) as usize])
    }
}

/// What to make of one scalar. Of a vector's lanes, the worst counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Equal,
    Rounded,
    Cancelled,
    Differs,
}

/// Compares one result, a window at a time.
#[derive(Clone)]
pub struct Judge {
    pub options: Options,
    pub types: TypeMap,
    /// The error that cancellation is known to account for.
    floors: Floors,
}

impl Judge {
    pub fn new(options: Options, types: TypeMap) -> Self {
        Self { options, types, floors: Floors::default() }
    }

    /// Takes in what a first pass has measured. True if that may excuse something, so that a second is due.
    pub fn allow_for(&mut self, noise: &Noise) -> bool {
        self.floors = noise.floors();
        !self.floors.is_empty()
    }

    /// Adds a window to the tally and the noise, and calls `each` with the offset of each element that differs.
    pub fn compare(&self, window: &Window, tally: &mut Tally, noise: &mut Noise, mut each: impl FnMut(u64)) {
        let mut done = window.start;
        self.types.visit(window.range(), |value| {
            if done < value.offset {
                tally.padding_bytes += unequal_bytes(window.at(done..value.offset));
            }
            done = value.range().end;
            let bytes = window.at(value.range());
            tally.records.add(value.record, bytes);
            match self.compare_value(value, bytes, tally, noise) {
                Verdict::Equal => {}
                Verdict::Rounded => tally.tolerated += 1,
                Verdict::Cancelled => {
                    tally.tolerated += 1;
                    tally.cancelled += 1;
                }
                Verdict::Differs => {
                    note_difference(tally, value, bytes);
                    each(value.offset);
                }
            }
        });
        tally.padding_bytes += unequal_bytes(window.at(done..window.range().end));
    }

    /// The offsets of the elements that differ.
    pub fn differing(&self, window: &Window) -> Vec<u64> {
        let mut offsets = Vec::new();
        self.compare(window, &mut Tally::default(), &mut Noise::default(), |offset| offsets.push(offset));
        offsets
    }

    fn compare_value(&self, value: Value, [a, b]: [&[u8]; 2], tally: &mut Tally, noise: &mut Noise) -> Verdict {
        let scalar = value.element.scalar;
        let mut worst = Verdict::Equal;
        let mut place = value.offset.wrapping_sub(value.record);
        for (a, b) in a.chunks(scalar.size()).zip(b.chunks(scalar.size())) {
            let bits = [scalar.bits(a), scalar.bits(b)];
            let verdict = if scalar.is_float() {
                self.compare_floats(value, Field::new(scalar, place), bits, tally, noise)
            } else {
                compare_integers(scalar, bits, tally)
            };
            worst = worst.max(verdict);
            place += scalar.size() as u64;
        }
        worst
    }

    fn compare_floats(
        &self,
        value: Value,
        field: Field,
        [a, b]: [u64; 2],
        tally: &mut Tally,
        noise: &mut Noise,
    ) -> Verdict {
        let scalar = value.element.scalar;
        let x = scalar.value(a);
        let y = scalar.value(b);
        if x.is_finite() {
            tally.largest_float = tally.largest_float.max(x.abs());
        }
        if a == b {
            return Verdict::Equal;
        }
        // Read as floats, small integers are denormals, and small negative ones are NaNs.
        let are_nans = x.is_nan() && y.is_nan();
        let may_be_integers = if are_nans {
            !tolerance::is_plain_nan(scalar, a) && !tolerance::is_plain_nan(scalar, b)
        } else {
            x != y && x.abs() < tolerance::limits(scalar).1 && y.abs() < tolerance::limits(scalar).1
        };
        if value.doubt != Doubt::None && may_be_integers {
            tally.size_to_agree = f64::INFINITY;
            return Verdict::Differs;
        }
        if are_nans {
            return Verdict::Rounded;
        }
        if !x.is_finite() || !y.is_finite() {
            tally.new_nans += u64::from(y.is_nan());
            tally.lost_nans += u64::from(x.is_nan());
            tally.size_to_agree = f64::INFINITY;
            return Verdict::Differs;
        }
        let error = (x - y).abs().min(f64::MAX);
        let ulps = tolerance::ulps(scalar, a, b);
        tally.largest_error = tally.largest_error.max(error);
        tally.largest_ulp = tally.largest_ulp.max(ulps);
        if self.options.is_default() {
            noise.add(field, scalar, x, y);
        }
        let is_rounding = match self.options.ulp {
            _ if self.options.exact => false,
            Some(allowed) => ulps <= allowed,
            None => tolerance::agree(scalar, x, y),
        };
        if is_rounding {
            return Verdict::Rounded;
        }
        if self.floors.get(&field).is_some_and(|&floor| error < floor) {
            return Verdict::Cancelled;
        }
        tally.size_to_agree = tally.size_to_agree.max(error / tolerance::limits(scalar).0);
        Verdict::Differs
    }
}

fn compare_integers(scalar: Scalar, [a, b]: [u64; 2], tally: &mut Tally) -> Verdict {
    if a == b {
        return Verdict::Equal;
    }
    tally.largest_error = tally.largest_error.max(scalar.integer(a).abs_diff(scalar.integer(b)) as f64);
    tally.size_to_agree = f64::INFINITY;
    Verdict::Differs
}

fn note_difference(tally: &mut Tally, value: Value, bytes: [&[u8]; 2]) {
    tally.differing += 1;
    tally.first_offset.get_or_insert(value.offset);
    tally.first_element.get_or_insert(value.element);
    if tally.samples.len() < SAMPLES {
        tally.samples.push(Sample { offset: value.offset, values: bytes.map(|bytes| value.element.format(bytes)) });
    }
}

fn unequal_bytes([a, b]: [&[u8]; 2]) -> u64 {
    a.iter().zip(b).filter(|(x, y)| x != y).count() as u64
}

/// The byte offsets of the elements of two arrays that differ by more than the tolerance.
pub fn beyond_tolerance(element: Element, options: &Options, a: &[u8], b: &[u8]) -> Vec<usize> {
    let window = Window { start: 0, bytes: [a, b] };
    let mut judge = Judge::new(*options, TypeMap::array(Type::of_element(element), window.range().end));
    let mut noise = Noise::default();
    judge.compare(&window, &mut Tally::default(), &mut noise, |_| {});
    judge.allow_for(&noise);
    judge.differing(&window).into_iter().map(|offset| offset as usize).collect()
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
    fn each_mode_has_its_own_limit() {
        let a = [100.0, 50.0, 1e-5, 1e-40, f32::NAN];
        let b = [100.0001, 50.0, -2e-5, 0.0, -f32::NAN];
        assert_eq!(differing("float", Options::default(), &a, &b), [8]);
        assert_eq!(differing("float", Options { exact: true, ulp: None }, &a, &b), [0, 8, 12]);
        assert_eq!(differing("float", Options { exact: false, ulp: Some(20) }, &a, &b), [8, 12]);
    }

    #[test]
    fn one_huge_value_hides_no_error() {
        assert_eq!(differing("float", Options::default(), &[1e30, 1.0, 2.0], &[1e30, 1.01, f32::NAN]), [4, 8]);
    }

    #[test]
    fn denormals_may_be_flushed_but_not_changed() {
        assert_eq!(differing("float", Options::default(), &[1e-40, 1e-40], &[0.0, 2e-40]), [4]);
    }

    #[test]
    fn an_offset_is_no_rounding_of_the_small_values() {
        let right: Vec<f32> = (1..=1000).map(|number| number as f32).collect();
        let offset: Vec<f32> = right.iter().map(|value| value + 0.001).collect();
        assert_eq!(differing("float", Options::default(), &right, &offset).len(), 32);
    }

    #[test]
    fn the_padding_of_a_vector_of_three_is_ignored() {
        assert_eq!(differing("float3", Options::default(), &[1.0, 2.0, 3.0, 4.0], &[1.0, 2.0, 3.0, 9.0]), [0usize; 0]);
    }
}

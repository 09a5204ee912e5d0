//! The range, the mean and the odd values of a buffer, and how its values are spread.

use serde::Serialize;

use super::values::Values;
use crate::Result;
use crate::source::element::Scalar;

/// Of one member of a struct, or of all lanes of any other type.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Statistics {
    /// Empty but for a struct.
    pub member: String,
    pub count: u64,
    /// These three are of the finite values, and `None` where there is none.
    pub least: Option<f64>,
    pub most: Option<f64>,
    pub mean: Option<f64>,
    pub nan: u64,
    pub infinite: u64,
    pub zero: u64,
    /// The index of the first item with such a value.
    pub first_nan: Option<u64>,
    pub first_infinite: Option<u64>,
    /// `least` and `most` as their type prints them.
    pub range: Option<[String; 2]>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Histogram {
    pub least: f64,
    pub bin_width: f64,
    pub counts: Vec<u64>,
}

/// What is summed up on the way.
#[derive(Clone, Default)]
struct Tally {
    statistics: Statistics,
    /// The least and the most, each with its bits.
    ends: Option<[(f64, u64); 2]>,
    /// Scaled down, so that the largest doubles do not overflow it.
    sum: f64,
}

const SUM_SCALE: f64 = 1.0 / (1u64 << 40) as f64;

impl Tally {
    fn add(&mut self, index: u64, scalar: Scalar, bits: u64) {
        let value = scalar.value(bits);
        let statistics = &mut self.statistics;
        statistics.count += 1;
        if value.is_nan() {
            statistics.nan += 1;
            statistics.first_nan.get_or_insert(index);
        } else if value.is_infinite() {
            statistics.infinite += 1;
            statistics.first_infinite.get_or_insert(index);
        } else {
            statistics.zero += u64::from(value == 0.0);
            self.sum += value * SUM_SCALE;
            let [least, most] = self.ends.get_or_insert([(value, bits); 2]);
            // Integers of 64 bits that differ may be the same double.
            let is_below = |a: (f64, u64), b: (f64, u64)| {
                a.0 < b.0 || (a.0 == b.0 && !scalar.is_float() && scalar.integer(a.1) < scalar.integer(b.1))
            };
            if is_below((value, bits), *least) {
                *least = (value, bits);
            } else if is_below(*most, (value, bits)) {
                *most = (value, bits);
            }
        }
    }
}

impl Values {
    pub fn statistics(&self) -> Result<Vec<Statistics>> {
        let columns = &self.layout.columns;
        let is_struct = self.layout.is_struct;
        let mut tallies = vec![Tally::default(); if is_struct { columns.len() } else { 1 }];
        self.visit(0..u64::MAX, |index, item| {
            for (position, column) in columns.iter().enumerate() {
                let bits = column.bits(item);
                tallies[if is_struct { position } else { 0 }].add(index, column.scalar, bits);
            }
        })?;
        let mut all = Vec::new();
        for (Tally { statistics, ends, sum }, column) in tallies.into_iter().zip(columns) {
            let finite = statistics.count - statistics.nan - statistics.infinite;
            all.push(Statistics {
                member: if is_struct { column.name.clone() } else { String::new() },
                least: ends.map(|[least, _]| least.0),
                most: ends.map(|[_, most]| most.0),
                mean: ends.map(|_| sum / finite as f64 / SUM_SCALE),
                range: ends.map(|ends| ends.map(|(_, bits)| column.scalar.format(bits))),
                ..statistics
            });
        }
        Ok(all)
    }

    /// Of the finite values from `least` to `most` in one column, or in all. Integers get bins of a whole width.
    pub fn histogram(&self, column: Option<usize>, [least, most]: [f64; 2]) -> Result<Histogram> {
        const BINS: f64 = 64.0;
        let all = self.layout.columns.iter().enumerate();
        let columns: Vec<_> =
            all.filter(|(index, _)| column.is_none_or(|one| one == *index)).map(|(_, one)| one).collect();
        let has_floats = columns.iter().any(|column| column.scalar.is_float());
        let width = most / BINS - least / BINS;
        let bin_width = if has_floats && width > 0.0 { width } else { (width + 1.0 / BINS).ceil() };
        let last = ((most / bin_width - least / bin_width) as usize).min(BINS as usize - 1);
        let mut counts = vec![0; last + 1];
        self.visit(0..u64::MAX, |_, item| {
            for value in columns.iter().map(|column| column.value(item)).filter(|value| (least..=most).contains(value))
            {
                counts[(((value - least) / bin_width) as usize).min(last)] += 1;
            }
        })?;
        Ok(Histogram { least, bin_width, counts })
    }
}

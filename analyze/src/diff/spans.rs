//! Sets of bytes, as lists of start and length in pairs that are in order and apart.

use std::ops::Range;

use cltrace_proto::payload::{push_range, ranges};

/// The bytes of any such lists that lie below `size`. The lists may come from a trace, in any order.
pub fn union<'a>(lists: impl IntoIterator<Item = &'a [u64]>, size: u64) -> Vec<u64> {
    let mut all: Vec<Range<u64>> = lists.into_iter().flat_map(ranges).collect();
    all.sort_by_key(|range| range.start);
    let mut spans = Vec::new();
    let mut done = 0;
    for range in all {
        let start = range.start.max(done);
        let end = range.end.min(size);
        if start < end {
            push_range(&mut spans, start, end - start);
            done = end;
        }
    }
    spans
}

pub fn intersection(a: &[u64], b: &[u64]) -> Vec<u64> {
    let mut spans = Vec::new();
    let mut others = ranges(b).peekable();
    for range in ranges(a) {
        while let Some(other) = others.peek().filter(|other| other.start < range.end) {
            let start = range.start.max(other.start);
            let end = range.end.min(other.end);
            if start < end {
                push_range(&mut spans, start, end - start);
            }
            if other.end > range.end {
                break;
            }
            others.next();
        }
    }
    spans
}

/// The bytes that lie in `range`, counted from its start.
pub fn within(spans: &[u64], range: Range<u64>) -> Vec<u64> {
    let pairs = spans.as_chunks::<2>().0;
    let first = pairs.partition_point(|[start, length]| start + length <= range.start);
    let mut inside = Vec::new();
    for &[start, length] in pairs[first..].iter().take_while(|[start, _]| *start < range.end) {
        let from = start.max(range.start);
        inside.extend([from - range.start, (start + length).min(range.end) - from]);
    }
    inside
}

pub fn byte_count(spans: &[u64]) -> u64 {
    ranges(spans).fold(0, |sum, range| sum.saturating_add(range.end - range.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_joined_cut_and_intersected() {
        assert_eq!(union([&[8, 4, 0, 2][..], &[1, 3, 11, u64::MAX]], 20), [0, 4, 8, 12]);
        assert_eq!(intersection(&[0, 4, 8, 12], &[2, 8, 12, 1, 19, 5]), [2, 2, 8, 2, 12, 1, 19, 1]);
        assert_eq!(within(&[0, 4, 8, 12], 2..10), [0, 2, 6, 2]);
    }
}

//! The contents of a buffer or image at one moment. They stay in their trace, and are read a part at a time.

use std::ops::Range;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Payload;
use serde::Serialize;

use super::layout::Layout;
use crate::Result;

const PART_BYTES: u64 = 1 << 20;

#[derive(Clone)]
#[non_exhaustive]
pub struct Values {
    pub(super) trace: Trace,
    pub(super) payload: Payload,
    /// Where in the payload the first item lies.
    pub(super) start: u64,
    pub layout: Layout,
    /// The device that has recomputed them; `None` where the trace itself holds them.
    pub device: Option<String>,
}

/// How two versions differ, bit for bit but for padding.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Change {
    pub items: u64,
    pub first: Option<u64>,
    /// Of two finite numbers.
    pub largest: f64,
}

impl Values {
    pub fn count(&self) -> u64 {
        self.payload.size.saturating_sub(self.start) / self.layout.item_bytes
    }

    /// The same bytes as another type.
    pub fn as_type(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// The bytes of some items, a part at a time.
    fn parts(&self, items: Range<u64>) -> impl Iterator<Item = Result<Vec<u8>>> {
        let size = self.layout.item_bytes;
        let step = (PART_BYTES / size).max(1);
        let end = items.end.min(self.count());
        let mut contents = self.trace.contents();
        (items.start..end).step_by(step as usize).map(move |first| {
            let bytes = self.start + first * size..self.start + end.min(first + step) * size;
            Ok(contents.read_range(&self.payload, bytes)?)
        })
    }

    /// Calls `each` with the index and the bytes of each of these items.
    pub(super) fn visit(&self, items: Range<u64>, mut each: impl FnMut(u64, &[u8])) -> Result<()> {
        let mut index = items.start;
        for part in self.parts(items) {
            for item in part?.chunks_exact(self.layout.item_bytes as usize) {
                each(index, item);
                index += 1;
            }
        }
        Ok(())
    }

    /// The same for the items that both versions have. `other` is read as this one's type.
    pub(super) fn visit_with(&self, other: &Self, mut each: impl FnMut(u64, &[u8], &[u8])) -> Result<()> {
        let other = other.clone().as_type(self.layout.clone());
        let size = self.layout.item_bytes as usize;
        let mut index = 0;
        for (own, others) in self.parts(0..u64::MAX).zip(other.parts(0..u64::MAX)) {
            for (a, b) in own?.chunks_exact(size).zip(others?.chunks_exact(size)) {
                each(index, a, b);
                index += 1;
            }
        }
        Ok(())
    }

    /// Each item as one text.
    pub fn texts(&self, items: Range<u64>) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        self.visit(items, |_, item| texts.push(self.layout.format(item)))?;
        Ok(texts)
    }

    /// Each item as a text for each column.
    pub fn cells(&self, items: Range<u64>) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        let columns = &self.layout.columns;
        self.visit(items, |_, item| {
            rows.push(columns.iter().map(|column| column.scalar.format(column.bits(item))).collect());
        })?;
        Ok(rows)
    }

    pub fn change_to(&self, later: &Self) -> Result<Change> {
        let mut change = Change::default();
        if self.payload.hashes == later.payload.hashes && self.start == later.start {
            return Ok(change);
        }
        self.visit_with(later, |index, a, b| {
            if let Some(distance) = self.distance(a, b) {
                change.items += 1;
                change.first.get_or_insert(index);
                change.largest = change.largest.max(distance);
            }
        })?;
        Ok(change)
    }

    /// The largest difference of two finite numbers in these items; `None` where they are the same.
    pub(super) fn distance(&self, a: &[u8], b: &[u8]) -> Option<f64> {
        if a == b {
            return None;
        }
        let differing = self.layout.columns.iter().filter(|column| column.bits(a) != column.bits(b));
        let gaps = differing.map(|column| (column.value(a) - column.value(b)).abs());
        gaps.map(|gap| if gap.is_finite() { gap } else { 0.0 }).reduce(f64::max)
    }
}

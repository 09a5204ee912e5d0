//! Rows of host memory that a driver or a program owns.

use std::borrow::Cow;
use std::ops::Range;

use cltrace_proto::rect::Rect;

#[derive(Clone, Copy, Debug)]
pub struct HostRows {
    /// What the rectangle's offset counts from.
    pub base: u64,
    pub rect: Rect,
}

impl HostRows {
    pub fn linear(base: u64, size: u64) -> Self {
        Self { base, rect: Rect::linear(0, size) }
    }

    /// From the first row to the end of the last, gaps included.
    pub fn extent(&self) -> Range<u64> {
        self.base.saturating_add(self.rect.offset)..self.base.saturating_add(self.rect.end())
    }

    /// The addresses of each row.
    pub fn ranges(self) -> impl Iterator<Item = Range<u64>> {
        self.rect.ranges().map(move |row| self.base.saturating_add(row.start)..self.base.saturating_add(row.end))
    }

    /// Whether a byte is in a row of both. Rectangles side by side do not overlap.
    pub fn overlaps(&self, other: &Self) -> bool {
        let mine = self.extent();
        let theirs = other.extent();
        if mine.start >= theirs.end || theirs.start >= mine.end {
            return false;
        }
        // Both have their rows in rising order, so one pass over each is enough.
        let mut other_rows = other.ranges().peekable();
        for row in self.ranges() {
            while other_rows.peek().is_some_and(|other_row| other_row.end <= row.start) {
                other_rows.next();
            }
            if other_rows.peek().is_some_and(|other_row| other_row.start < row.end) {
                return true;
            }
        }
        false
    }

    pub fn is_readable(&self) -> bool {
        let extent = self.extent();
        extent.end <= usize::MAX as u64
            && crate::system::is_readable(extent.start as usize, (extent.end - extent.start) as usize)
    }

    /// # Safety
    /// The rows are readable for as long as the slices are used.
    pub unsafe fn rows<'a>(self) -> impl Iterator<Item = &'a [u8]> {
        let rows = self.ranges().filter(|row| !row.is_empty());
        // SAFETY: the caller's promise.
        rows.map(|row| unsafe { std::slice::from_raw_parts(row.start as *const u8, (row.end - row.start) as usize) })
    }

    /// The rows joined, which copies them only where there are gaps.
    ///
    /// # Safety
    /// As for [`Self::rows`].
    pub unsafe fn packed<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the caller's promise.
        let mut rows = unsafe { self.rows() };
        if self.rect.is_contiguous() {
            rows.next().unwrap_or_default().into()
        } else {
            rows.collect::<Vec<_>>().concat().into()
        }
    }

    /// Stores `bytes` where the packed offset `at` lies. What falls outside the rows is left out.
    ///
    /// # Safety
    /// The rows are writable.
    pub unsafe fn store(self, mut at: u64, mut bytes: &[u8]) {
        let rect =
            if self.rect.is_contiguous() { Rect::linear(self.rect.offset, self.rect.packed_size()) } else { self.rect };
        while !bytes.is_empty() && at < rect.packed_size() {
            let row = at / rect.row_bytes;
            let column = at % rect.row_bytes;
            let slice_start = rect.offset + row / rect.rows * rect.slice_pitch;
            let start = slice_start + row % rect.rows * rect.row_pitch + column;
            let length = (rect.row_bytes - column).min(bytes.len() as u64);
            let (part, remaining) = bytes.split_at(length as usize);
            bytes = remaining;
            // SAFETY: the part ends within its row, which the caller vouches for.
            unsafe { ((self.base + start) as *mut u8).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            at += part.len() as u64;
        }
    }
}

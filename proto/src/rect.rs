//! Rows of bytes in memory with pitches. Every transfer is one; a plain one has a single row.

use std::ops::Range;

use crate::{Call, Param};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    /// Of the first row.
    pub offset: u64,
    pub row_bytes: u64,
    pub rows: u64,
    pub slices: u64,
    pub row_pitch: u64,
    pub slice_pitch: u64,
}

/// One end of a transfer or copy. Each has parameters of its own for its place and its pitches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The buffer or image of a call that has only one.
    Mem,
    Host,
    Source,
    Destination,
}

impl Side {
    fn from_name(name: &str) -> Option<Self> {
        match name {
            "buffer" => Some(Self::Mem),
            "host" => Some(Self::Host),
            "source" => Some(Self::Source),
            "destination" => Some(Self::Destination),
            _ => None,
        }
    }
}

impl Rect {
    pub fn linear(offset: u64, size: u64) -> Self {
        Self { offset, row_bytes: size, rows: 1, slices: 1, row_pitch: size, slice_pitch: size }
    }

    /// From OpenCL's arguments, with x in bytes and a pitch of 0 meaning packed. `None` on overflow,
    /// and where rows or slices would overlap.
    pub fn new(origin: [u64; 3], region: [u64; 3], row_pitch: u64, slice_pitch: u64) -> Option<Self> {
        let [row_bytes, rows, slices] = region;
        let row_pitch = if row_pitch == 0 { row_bytes } else { row_pitch };
        let slice_pitch = if slice_pitch == 0 { rows.checked_mul(row_pitch)? } else { slice_pitch };
        let offset = (origin[2].checked_mul(slice_pitch)?)
            .checked_add(origin[1].checked_mul(row_pitch)?)?
            .checked_add(origin[0])?;
        let slice_bytes = rows.saturating_sub(1).checked_mul(row_pitch)?.checked_add(row_bytes)?;
        // The end must fit too, so that the other methods need not check.
        slices.saturating_sub(1).checked_mul(slice_pitch)?.checked_add(slice_bytes)?.checked_add(offset)?;
        let overlaps = (rows > 1 && row_pitch < row_bytes) || (slices > 1 && slice_pitch < slice_bytes);
        if overlaps {
            return None;
        }
        Some(Self { offset, row_bytes, rows, slices, row_pitch, slice_pitch })
    }

    /// One side of a rectangular transfer or copy.
    pub fn on_side(call: &Call, side: Side) -> Option<Self> {
        let [origin_param, row_param, slice_param] = match side {
            Side::Mem => [Param::buffer_origin, Param::buffer_row_pitch, Param::buffer_slice_pitch],
            Side::Host => [Param::host_origin, Param::host_row_pitch, Param::host_slice_pitch],
            Side::Source => [Param::source_origin, Param::source_row_pitch, Param::source_slice_pitch],
            Side::Destination => {
                [Param::destination_origin, Param::destination_row_pitch, Param::destination_slice_pitch]
            }
        };
        let region = call.get(Param::region).triple();
        Self::new(call.get(origin_param).triple(), region, call.int(row_param), call.int(slice_param))
    }

    /// [`Self::on_side`], for a side by its name: `buffer`, `host`, `source` or `destination`.
    pub fn of_side(call: &Call, side: &str) -> Option<Self> {
        Self::on_side(call, Side::from_name(side)?)
    }

    /// The bytes in all rows.
    pub fn packed_size(&self) -> u64 {
        self.row_bytes.saturating_mul(self.rows).saturating_mul(self.slices)
    }

    /// One past the last byte of the last row.
    pub fn end(&self) -> u64 {
        if self.packed_size() == 0 {
            return self.offset;
        }
        let last_row = (self.slices - 1) * self.slice_pitch + (self.rows - 1) * self.row_pitch;
        self.offset.saturating_add(last_row).saturating_add(self.row_bytes)
    }

    pub fn is_contiguous(&self) -> bool {
        self.end() - self.offset == self.packed_size()
    }

    /// Each row's bytes; one range for all where there are no gaps.
    pub fn ranges(self) -> impl Iterator<Item = Range<u64>> {
        let rect = if self.is_contiguous() { Self::linear(self.offset, self.packed_size()) } else { self };
        (0..rect.rows * rect.slices).map(move |row| {
            let start = rect.offset + row / rect.rows * rect.slice_pitch + row % rect.rows * rect.row_pitch;
            start..start + rect.row_bytes
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extent_ends_with_the_last_row() {
        let rect = Rect::new([2, 1, 1], [4, 2, 2], 10, 100).unwrap();
        assert_eq!(rect.ranges().collect::<Vec<_>>(), [112..116, 122..126, 212..216, 222..226]);
        assert_eq!((rect.end(), rect.packed_size()), (226, 16));
    }

    #[test]
    fn overflow_and_overlap_are_refused() {
        assert_eq!(Rect::new([0; 3], [8, u64::MAX, 2], 0, 0), None);
        assert_eq!(Rect::new([0; 3], [8, 2, 1], 4, 0), None);
    }
}

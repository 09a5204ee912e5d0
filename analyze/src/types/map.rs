//! The types of a stretch of bytes: a memory object, or a result.

use std::ops::Range;
use std::sync::Arc;

use cltrace_proto::rect::Rect;

use super::Shape;
use crate::source::element::{Element, Scalar};

/// Rows past this many are left without a type.
const MAX_ROWS: usize = 1 << 22;

/// How far bytes may hold something else than their declared type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    #[default]
    None,
    /// Its floats may be the bits of integers.
    Bits,
    /// Besides, its padding may hold data.
    Layout,
}

/// A type as a kernel declares it.
#[derive(Clone, Debug)]
pub struct Type {
    /// Safe to print.
    pub name: Arc<str>,
    pub shape: Arc<Shape>,
    pub doubt: Doubt,
}

impl Type {
    pub fn of_element(element: Element) -> Self {
        Self { name: element.name().into(), shape: Shape::of_element(element), doubt: Doubt::None }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.shape.layout == other.shape.layout && self.shape.size == other.shape.size
    }

    /// The doubt about bytes of this type that may still hold what they held as `old`.
    fn doubt_over(&self, old: &Self) -> Doubt {
        if self.is_same_as(old) {
            old.doubt
        } else if self.shape.is_interchangeable_with(&old.shape) {
            old.doubt.min(Doubt::Bits)
        } else {
            Doubt::Layout
        }
    }
}

/// Bytes that hold an array of one type.
#[derive(Clone, Debug)]
pub struct Region {
    pub range: Range<u64>,
    pub of: Type,
    /// How far into an item of the array the region starts.
    phase: u64,
}

impl Region {
    /// How far into an item the byte at this offset lies.
    pub fn phase_at(&self, offset: u64) -> u64 {
        let size = u128::from(self.of.shape.size);
        ((u128::from(self.phase) + u128::from(offset - self.range.start)) % size) as u64
    }
}

/// One value to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub offset: u64,
    pub element: Element,
    /// Where the struct starts that it is a field of; otherwise its own offset.
    pub record: u64,
    pub doubt: Doubt,
}

impl Value {
    /// Its bytes, without the padding of a vector of three.
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + (self.element.lanes * self.element.scalar.size()) as u64
    }
}

/// Bytes that lie in no region have no known type.
#[derive(Clone, Debug, Default)]
pub struct TypeMap {
    /// In order, and apart.
    regions: Vec<Region>,
}

impl TypeMap {
    /// `size` bytes that are an array of one type.
    pub fn array(of: Type, size: u64) -> Self {
        let mut map = Self::default();
        map.push(Region { range: 0..size, of, phase: 0 });
        map
    }

    pub fn is_empty(&self) -> bool {
        self.regions.is_empty()
    }

    pub fn has_floats(&self) -> bool {
        self.regions.iter().any(|region| region.of.shape.has_floats)
    }

    fn overlapping(&self, range: &Range<u64>) -> Range<usize> {
        let first = self.regions.partition_point(|region| region.range.end <= range.start);
        let end = self.regions.partition_point(|region| region.range.start < range.end);
        first..end.max(first)
    }

    pub fn region_at(&self, offset: u64) -> Option<&Region> {
        self.regions[self.overlapping(&(offset..offset.saturating_add(1)))].first()
    }

    /// The type of all of the first `size` bytes, if they have the same one.
    pub fn only_type(&self, size: u64) -> Option<&Type> {
        let first = self.region_at(0)?;
        let mut end = 0;
        for region in &self.regions[self.overlapping(&(0..size.max(1)))] {
            let goes_on = region.range.start == end && region.phase == first.phase_at(end);
            if !goes_on || !region.of.is_same_as(&first.of) {
                return None;
            }
            end = region.range.end;
        }
        if end >= size { Some(&first.of) } else { None }
    }

    /// Where the first region starts that lies wholly after this offset.
    pub fn next_start_after(&self, offset: u64) -> Option<u64> {
        let next = self.regions.partition_point(|region| region.range.start <= offset);
        Some(self.regions.get(next)?.range.start)
    }

    /// The types of these bytes, with offsets counted from their start.
    pub fn part(&self, range: Range<u64>) -> Self {
        let mut part = Self::default();
        part.append(self, range, 0);
        part
    }

    /// The types of the rows when they are packed together.
    pub fn rows(&self, rect: Rect) -> Self {
        let mut packed = Self::default();
        let mut size = 0;
        for row in rect.ranges().take(MAX_ROWS) {
            let length = row.end - row.start;
            packed.append(self, row, size);
            size += length;
        }
        packed
    }

    /// Adds the types of some bytes of `other` at offset `at`, which is past all of this map's regions.
    pub fn append(&mut self, other: &Self, range: Range<u64>, at: u64) {
        for region in &other.regions[other.overlapping(&range)] {
            let start = region.range.start.max(range.start);
            let end = region.range.end.min(range.end);
            let moved = at.saturating_add(start - range.start)..at.saturating_add(end - range.start);
            self.push(Region { range: moved, of: region.of.clone(), phase: region.phase_at(start) });
        }
    }

    fn push(&mut self, region: Region) {
        if region.range.is_empty() {
            return;
        }
        if let Some(last) = self.regions.last_mut()
            && last.range.end == region.range.start
            && last.of.is_same_as(&region.of)
            && last.of.doubt == region.of.doubt
            && last.phase_at(last.range.end) == region.phase
        {
            last.range.end = region.range.end;
            return;
        }
        self.regions.push(region);
    }

    /// Gives these bytes the types of the start of `new`.
    pub fn replace(&mut self, range: Range<u64>, new: &Self) {
        let touched = self.overlapping(&range);
        let old = &self.regions[touched.clone()];
        let start = old.first().map_or(range.start, |region| region.range.start.min(range.start));
        let end = old.last().map_or(range.end, |region| region.range.end.max(range.end));
        let mut replacement = Self::default();
        replacement.append(self, start..range.start, start);
        replacement.append(new, 0..range.end - range.start, range.start);
        replacement.append(self, range.end..end, range.end);
        self.regions.splice(touched, replacement.regions);
    }

    /// Makes these bytes an array of a type that a kernel may have written only in part. Where they had another
    /// type, they may still hold that.
    pub fn overlay(&mut self, range: Range<u64>, of: &Type) {
        let size = range.end - range.start;
        let mut new = Self::array(of.clone(), size);
        for old in self.part(range.clone()).regions {
            let doubt = of.doubt_over(&old.of);
            if doubt > of.doubt {
                let doubtful = Self::array(Type { doubt, ..of.clone() }, size);
                new.replace(old.range.clone(), &doubtful.part(old.range));
            }
        }
        self.replace(range, &new);
    }

    /// Makes those of these bytes that have no type a part of an array of this one.
    pub fn underlay(&mut self, range: Range<u64>, of: &Type) {
        let mut new = Self::array(of.clone(), range.end - range.start);
        let old = self.part(range.clone());
        for region in &old.regions {
            new.replace(region.range.clone(), &old.part(region.range.clone()));
        }
        self.replace(range, &new);
    }

    /// Gives the rows the types that `packed` has for them. The bytes between rows keep theirs.
    pub fn replace_rows(&mut self, rect: Rect, packed: &Self) {
        let mut spread = Self::default();
        let mut done = rect.offset;
        let mut taken = 0;
        for row in rect.ranges().take(MAX_ROWS) {
            let length = row.end - row.start;
            spread.append(self, done..row.start, done - rect.offset);
            spread.append(packed, taken..taken + length, row.start - rect.offset);
            done = row.end;
            taken += length;
        }
        self.replace(rect.offset..rect.end(), &spread);
    }

    /// How many values the first `size` bytes hold. An item that they hold only a part of counts whole.
    pub fn value_count(&self, size: u64) -> u64 {
        let mut count = 0u64;
        let mut untyped = size;
        for region in &self.part(0..size).regions {
            let length = region.range.end - region.range.start;
            let shape = &region.of.shape;
            count = count.saturating_add(length.div_ceil(shape.size).saturating_mul(shape.value_count));
            untyped -= length;
        }
        count.saturating_add(untyped.div_ceil(4))
    }

    /// Calls `each` with the values in `range`, in order. Padding is passed over, unless it is in doubt. Bytes of no known type
    /// come as `uint`, and the bytes of a scalar that the range cuts in two as `uchar`.
    pub fn visit(&self, range: Range<u64>, mut each: impl FnMut(Value)) {
        let mut done = range.start;
        for region in &self.regions[self.overlapping(&range)] {
            let inside = region.range.start.max(range.start)..region.range.end.min(range.end);
            visit_untyped(done..inside.start, &mut each);
            visit_region(region, inside.clone(), &mut each);
            done = inside.end;
        }
        visit_untyped(done..range.end, &mut each);
    }

    /// The start of the scalar that this byte belongs to. Only in a packed struct, or at an odd
    /// offset into a buffer, can a scalar lie across the border of two chunks.
    pub fn scalar_start(&self, offset: u64) -> u64 {
        let mut start = offset;
        if self.region_at(offset).is_none() {
            return start;
        }
        self.visit(offset.saturating_sub(8)..offset.saturating_add(8), |value| {
            if value.range().contains(&offset) {
                start = offset - (offset - value.offset) % value.element.scalar.size() as u64;
            }
        });
        start
    }
}

fn visit_untyped(range: Range<u64>, each: &mut impl FnMut(Value)) {
    let mut offset = range.start;
    while offset < range.end {
        let is_word = offset.is_multiple_of(4) && range.end - offset >= 4;
        let element = if is_word { Element::of(Scalar::Uint) } else { Element::BYTE };
        each(Value { offset, element, record: offset, doubt: Doubt::None });
        offset += element.size() as u64;
    }
}

fn visit_region(region: &Region, range: Range<u64>, each: &mut impl FnMut(Value)) {
    let shape = &region.of.shape;
    let is_struct = shape.element().is_none();
    // The shape counts from the start of the first item, which may lie before the data does.
    let lead = region.phase_at(range.start);
    let in_items = lead..lead.saturating_add(range.end - range.start);
    let in_data = |at: u64| range.start + at.saturating_sub(lead);
    let doubt = region.of.doubt;
    let mut done = range.start;
    shape.visit_repeated(0, &in_items, &mut |at, element| {
        let mut emit = |at: u64, element: Element| {
            let record = if is_struct { at / shape.size * shape.size } else { at };
            let record = range.start.wrapping_add(record).wrapping_sub(lead);
            let value = Value { offset: in_data(at), element, record, doubt };
            if doubt == Doubt::Layout {
                visit_untyped(done..value.offset, each);
                done = value.range().end;
            }
            each(value);
        };
        let scalar_size = element.scalar.size() as u64;
        let end = at.saturating_add(element.lanes as u64 * scalar_size);
        if in_items.start <= at && end <= in_items.end {
            return emit(at, element);
        }
        for lane in (at..end).step_by(scalar_size as usize) {
            let present = lane.max(in_items.start)..lane.saturating_add(scalar_size).min(in_items.end);
            if present.end.saturating_sub(present.start) == scalar_size {
                emit(lane, Element::of(element.scalar));
            } else {
                for byte in present {
                    emit(byte, Element::BYTE);
                }
            }
        }
    });
    if doubt == Doubt::Layout {
        visit_untyped(done..range.end, each);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn array(name: &str, size: u64) -> TypeMap {
        TypeMap::array(Type::of_element(Element::named(name).unwrap()), size)
    }

    fn listed(map: &TypeMap, range: Range<u64>) -> String {
        let mut values = Vec::new();
        map.visit(range, |value| values.push(format!("{}@{}", value.element.name(), value.offset)));
        values.join(" ")
    }

    #[test]
    fn a_part_that_starts_inside_a_vector_keeps_its_padding_in_place() {
        let part = array("float3", 64).part(6..38);
        assert_eq!(listed(&part, 0..32), "uchar@0 uchar@1 float@2 float3@10 float@26 uchar@30 uchar@31");
    }

    #[test]
    fn a_replaced_range_leaves_its_neighbours_their_types() {
        let mut map = array("double", 32);
        map.replace(8..16, &array("int", 8));
        map.replace(24..32, &TypeMap::default());
        assert_eq!(listed(&map, 0..32), "double@0 int@8 int@12 double@16 uint@24 uint@28");
    }

    #[test]
    fn padding_that_was_data_is_still_compared() {
        let mut map = array("int", 16);
        map.overlay(0..32, &Type::of_element(Element::named("float3").unwrap()));
        assert_eq!(listed(&map, 0..32), "float3@0 uint@12 float3@16");
        assert!(map.only_type(32).is_some());
    }

    #[test]
    fn rows_are_typed_by_where_they_lay() {
        let mut map = array("float", 32);
        map.replace(16..32, &array("int", 16));
        let rect = Rect::new([4, 0, 0], [8, 2, 1], 16, 0).unwrap();
        assert_eq!(listed(&map.rows(rect), 0..16), "float@0 float@4 int@8 int@12");
    }
}

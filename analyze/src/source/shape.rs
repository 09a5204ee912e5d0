//! Where the values of one OpenCL C type lie in memory.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::element::{Element, Scalar};

/// Visiting a shape recurses once for each level.
const MAX_DEPTH: u32 = 64;

#[derive(Debug)]
pub struct Shape {
    /// In bytes, with all padding. Never 0.
    pub size: u64,
    /// How many scalars and vectors it holds.
    pub value_count: u64,
    /// The scalar type of all its values, if they have the same one.
    only_scalar: Option<Scalar>,
    pub has_floats: bool,
    has_padding: bool,
    /// A hash of where its values lie, and of their types. Two programs may declare the same struct.
    pub layout: u64,
    depth: u32,
    parts: Parts,
}

#[derive(Debug)]
enum Parts {
    Value(Element),
    Array(Arc<Shape>),
    Struct(Vec<Member>),
}

#[derive(Debug)]
pub struct Member {
    /// Empty for an anonymous struct or union.
    pub name: String,
    pub offset: u64,
    pub shape: Arc<Shape>,
}

impl Shape {
    pub fn of_element(element: Element) -> Arc<Self> {
        let size = element.size() as u64;
        Arc::new(Self {
            size,
            value_count: 1,
            only_scalar: Some(element.scalar),
            has_floats: element.scalar.is_float(),
            has_padding: element.lanes == 3,
            layout: FxBuildHasher.hash_one(element.name()),
            depth: 0,
            parts: Parts::Value(element),
        })
    }

    /// `None` where it would be empty, too large or nested too deeply.
    pub fn array(item: Arc<Self>, count: u64) -> Option<Arc<Self>> {
        if count == 0 || item.depth == MAX_DEPTH {
            return None;
        }
        Some(Arc::new(Self {
            size: item.size.checked_mul(count)?,
            value_count: item.value_count * count,
            only_scalar: item.only_scalar,
            has_floats: item.has_floats,
            has_padding: item.has_padding,
            layout: FxBuildHasher.hash_one((item.layout, count)),
            depth: item.depth + 1,
            parts: Parts::Array(item),
        }))
    }

    /// The members are in the order of their offsets, and do not overlap.
    pub fn structure(members: Vec<Member>, size: u64) -> Option<Arc<Self>> {
        let depth = members.iter().map(|member| member.shape.depth).max()?;
        if depth == MAX_DEPTH {
            return None;
        }
        let places: Vec<_> = members.iter().map(|member| (member.offset, member.shape.layout)).collect();
        let used = members.iter().fold(0u64, |sum, member| sum.saturating_add(member.shape.size));
        Some(Arc::new(Self {
            size,
            value_count: members.iter().map(|member| member.shape.value_count).sum(),
            only_scalar: common_scalar(&members),
            has_floats: members.iter().any(|member| member.shape.has_floats),
            has_padding: used < size || members.iter().any(|member| member.shape.has_padding),
            layout: FxBuildHasher.hash_one((size, places)),
            depth: depth + 1,
            parts: Parts::Struct(members),
        }))
    }

    /// It is not known which member a union holds, so it is plain bytes unless all have one scalar type.
    pub fn union(members: &[Member], size: u64) -> Option<Arc<Self>> {
        let scalar = match common_scalar(members) {
            Some(scalar) if size.is_multiple_of(scalar.size() as u64) => scalar,
            _ => Scalar::Uchar,
        };
        Self::array(Self::of_element(Element::of(scalar)), size / scalar.size() as u64)
    }

    /// Whether both are nothing but values of one scalar type, as `float` and `float4` are.
    pub fn is_interchangeable_with(&self, other: &Self) -> bool {
        self.only_scalar.is_some() && self.only_scalar == other.only_scalar && !self.has_padding
    }

    /// The scalar or vector type that it is, if it is one.
    pub fn element(&self) -> Option<Element> {
        match self.parts {
            Parts::Value(element) => Some(element),
            Parts::Array(_) | Parts::Struct(_) => None,
        }
    }

    /// Calls `each` with the offset and type of every value that overlaps `range`, in order. The memory is
    /// taken to hold one of this shape after another, from offset `base` on.
    pub fn visit_repeated(&self, base: u64, range: &Range<u64>, each: &mut impl FnMut(u64, Element)) {
        let mut start = base + range.start.saturating_sub(base) / self.size * self.size;
        while start < range.end {
            self.visit(start, range, each);
            start = start.saturating_add(self.size);
        }
    }

    fn visit(&self, base: u64, range: &Range<u64>, each: &mut impl FnMut(u64, Element)) {
        match &self.parts {
            Parts::Value(element) => each(base, *element),
            Parts::Array(item) => {
                let end = range.end.min(base.saturating_add(self.size));
                item.visit_repeated(base, &(range.start..end), each);
            }
            Parts::Struct(members) => {
                let start_of = |member: &Member| base.saturating_add(member.offset);
                let before = |member: &Member| start_of(member).saturating_add(member.shape.size) <= range.start;
                for member in &members[members.partition_point(before)..] {
                    if start_of(member) >= range.end {
                        break;
                    }
                    member.shape.visit(start_of(member), range, each);
                }
            }
        }
    }

    /// How source code would reach the value at this offset: `.position[2].x`.
    pub fn path_to(&self, offset: u64) -> String {
        match &self.parts {
            Parts::Value(_) => String::new(),
            Parts::Array(item) => format!("[{}]{}", offset / item.size, item.path_to(offset % item.size)),
            Parts::Struct(members) => {
                let Some(member) = members.iter().rfind(|member| member.offset <= offset) else {
                    return String::new();
                };
                let rest = member.shape.path_to(offset - member.offset);
                if member.name.is_empty() { rest } else { format!(".{}{rest}", member.name) }
            }
        }
    }
}

fn common_scalar(members: &[Member]) -> Option<Scalar> {
    let first = members.first()?.shape.only_scalar?;
    let is_common = members.iter().all(|member| member.shape.only_scalar == Some(first));
    if is_common { Some(first) } else { None }
}

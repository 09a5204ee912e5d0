//! Works out how a type lies in the device's memory.

use std::sync::Arc;

use super::attributes::Attributes;
use super::element::Element;
use super::packing::Limit;
use super::shape::{Member, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub size: u64,
    pub alignment: u64,
    /// It is or holds a vector of three, which takes the room of four.
    pub has_triple: bool,
}

/// How a type is stored.
#[derive(Clone, Debug)]
pub struct Stored {
    pub layout: Layout,
    pub shape: Arc<Shape>,
}

impl Stored {
    pub fn builtin(name: &str) -> Option<Self> {
        Some(Self { layout: builtin(name)?, shape: Shape::of_element(Element::named(name)?) })
    }

    pub fn array(self, count: u64) -> Option<Self> {
        let shape = Shape::array(self.shape, count)?;
        Some(Self { layout: Layout { size: shape.size, ..self.layout }, shape })
    }
}

/// The layout of a scalar or vector type of OpenCL C, such as `uint` or `float3`.
pub fn builtin(name: &str) -> Option<Layout> {
    let scalar = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let size = match scalar {
        "char" | "uchar" => 1,
        "short" | "ushort" | "half" => 2,
        "int" | "uint" | "float" => 4,
        "long" | "ulong" | "double" => 8,
        _ => return None,
    };
    let width = &name[scalar.len()..];
    let count = match width {
        "" => 1,
        "2" => 2,
        "3" | "4" => 4,
        "8" => 8,
        "16" => 16,
        _ => return None,
    };
    Some(Layout { size: size * count, alignment: size * count, has_triple: width == "3" })
}

/// A member of a struct or union, before it has a place.
pub struct Field {
    pub name: String,
    pub stored: Stored,
    pub attributes: Attributes,
}

/// Lays out a struct or union that has these attributes, under the limit of `#pragma pack`.
pub fn aggregate(fields: Vec<Field>, is_union: bool, attributes: Attributes, limit: Limit) -> Option<Stored> {
    if attributes.has_unknown {
        return None;
    }
    let mut all = Layout { size: 0, alignment: attributes.aligned.unwrap_or(1), has_triple: false };
    let mut members = Vec::new();
    for field in fields {
        let Stored { layout, shape } = field.stored;
        let natural = if attributes.packed || field.attributes.packed { 1 } else { layout.alignment };
        let alignment = limit.apply(natural.max(field.attributes.aligned.unwrap_or(1)))?;
        let offset = if is_union { 0 } else { all.size.checked_next_multiple_of(alignment)? };
        all.size = all.size.max(offset.checked_add(layout.size)?);
        all.alignment = all.alignment.max(alignment);
        all.has_triple |= layout.has_triple;
        members.push(Member { name: field.name, offset, shape });
    }
    all.size = all.size.checked_next_multiple_of(all.alignment)?;
    let shape = if is_union { Shape::union(&members, all.size) } else { Shape::structure(members, all.size) };
    Some(Stored { layout: all, shape: shape? })
}

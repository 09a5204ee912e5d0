//! How the bytes of a buffer or image are cut into items, and an item into numbers.

use cltrace_proto::Id;
use cltrace_proto::api::Names;
use cltrace_proto::cl::{CL_ARGB, CL_BGRA};
use cltrace_proto::state::{Kernel, Mem, State};
use serde::Serialize;

use crate::source::element::{Element, Scalar};
use crate::types::{Type, Types};
use crate::{Error, Result};

/// Of a larger struct, only the first numbers are shown.
const MAX_COLUMNS: usize = 64;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layout {
    /// As OpenCL C has it.
    pub name: String,
    pub item_bytes: u64,
    pub columns: Vec<Column>,
    /// The columns that hold red, green and blue.
    pub colours: Option<[usize; 3]>,
    pub is_struct: bool,
}

/// One number of each item.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Column {
    /// `.position.x`; empty for a scalar.
    pub name: String,
    pub offset: usize,
    #[serde(skip)]
    pub scalar: Scalar,
}

impl Column {
    pub(super) fn bits(&self, item: &[u8]) -> u64 {
        self.scalar.bits(item.get(self.offset..).unwrap_or_default())
    }

    pub(super) fn value(&self, item: &[u8]) -> f64 {
        self.scalar.value(self.bits(item))
    }
}

fn lanes(prefix: &str, offset: usize, element: Element) -> impl Iterator<Item = Column> {
    (0..element.lanes).map(move |lane| {
        let name = match element.lanes {
            1 => prefix.into(),
            2..=4 => format!("{prefix}.{}", &"xyzw"[lane..=lane]),
            _ => format!("{prefix}.s{lane:x}"),
        };
        Column { name, offset: offset + lane * element.scalar.size(), scalar: element.scalar }
    })
}

impl Layout {
    pub(super) fn of_element(element: Element) -> Self {
        let columns = lanes("", 0, element).collect();
        let colours = if element == (Element { scalar: Scalar::Uchar, lanes: 4 }) { Some([0, 1, 2]) } else { None };
        Self { name: element.name(), item_bytes: element.size() as u64, columns, colours, is_struct: false }
    }

    /// A scalar or vector type, or `rgb` or `bgr` for pixels of three bytes.
    pub fn named(name: &str) -> Result<Self> {
        let three = Self::of_element(Element { scalar: Scalar::Uchar, lanes: 3 });
        match name {
            "rgb" => Ok(Self { name: name.into(), item_bytes: 3, colours: Some([0, 1, 2]), ..three }),
            "bgr" => Ok(Self { name: name.into(), item_bytes: 3, colours: Some([2, 1, 0]), ..three }),
            _ => Element::named(name).map(Self::of_element).ok_or_else(|| {
                Error::Cannot(format!(
                    "`{name}` is no type of OpenCL C such as float or uchar4, and neither rgb nor bgr"
                ))
            }),
        }
    }

    pub(super) fn of_type(of: &Type) -> Self {
        if let Some(element) = of.shape.element() {
            return Self::of_element(element);
        }
        let mut columns = Vec::new();
        let start = 0..of.shape.size.min(MAX_COLUMNS as u64 * 128);
        of.shape.visit_repeated(0, &start, &mut |offset, element| {
            if columns.len() < MAX_COLUMNS {
                columns.extend(lanes(&of.shape.path_to(offset), offset as usize, element));
            }
        });
        Self { name: of.name.to_string(), item_bytes: of.shape.size, columns, colours: None, is_struct: true }
    }

    /// An image's pixels, or else bytes.
    pub(super) fn of_memory(mem: &Mem) -> Self {
        let Some(image) = mem.image else { return Self::of_element(Element::BYTE) };
        let element = Element::of_image(image.format).unwrap_or(Element::BYTE);
        let colours = match image.format.order {
            _ if element.lanes != 4 => None,
            CL_BGRA => Some([2, 1, 0]),
            CL_ARGB => Some([1, 2, 3]),
            _ => Some([0, 1, 2]),
        };
        Self { colours, ..Self::of_element(element) }
    }

    pub(super) fn of_argument(types: &mut Types, state: &State, kernel: &Kernel, index: usize) -> Self {
        let mem = kernel.arguments.get(index).and_then(|argument| state.mem(argument.as_ref()?.memory()?));
        match (mem, types.declared(state, kernel, index)) {
            (Some(mem), Some(of)) if mem.image.is_none() && of.shape.size <= mem.size => Self::of_type(&of),
            (Some(mem), _) => Self::of_memory(mem),
            (None, _) => Self::of_element(Element::BYTE),
        }
    }

    /// `1.5`, `(1, 2, 3)` or `{.id = 1, .mass = 2.0}`.
    pub(super) fn format(&self, item: &[u8]) -> String {
        let spell = |column: &Column| {
            let number = column.scalar.format(column.bits(item));
            if self.is_struct { format!("{} = {number}", column.name) } else { number }
        };
        let numbers = self.columns.iter().map(spell).collect::<Vec<_>>().join(", ");
        match self.columns.len() {
            _ if self.is_struct => format!("{{{numbers}}}"),
            1 => numbers,
            _ => format!("({numbers})"),
        }
    }
}

/// `buffer`, `part of mem1 from byte 512` or `image 640×480 RGBA UNORM_INT8`.
pub fn describe_memory(object: Id, mem: &Mem) -> String {
    let Some(image) = mem.image else {
        return if mem.root == object {
            mem.noun().into()
        } else {
            format!("part of {} from byte {}", mem.root, mem.root_offset)
        };
    };
    let sides = image.desc.region();
    let dimensions = sides.iter().rposition(|&side| side > 1).map_or(1, |last| last + 1);
    let sides: Vec<_> = sides[..dimensions].iter().map(u64::to_string).collect();
    let [order, channel] =
        [image.format.order, image.format.channel_type].map(|value| Names::Constant.spell(value.into()));
    format!("image {} {} {}", sides.join("×"), order.trim_start_matches("CL_"), channel.trim_start_matches("CL_"))
}

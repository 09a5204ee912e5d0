//! The types of the values in buffers and images.

use cltrace_proto::cl::*;
use cltrace_proto::image::ImageFormat;
use cltrace_proto::schema::KernelParameter;
use half::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Char,
    Uchar,
    Short,
    Ushort,
    Int,
    Uint,
    Long,
    Ulong,
    Half,
    Float,
    Double,
}

impl Scalar {
    /// Each with its name and size, in the order of the variants.
    const ALL: [(Self, &str, usize); 11] = [
        (Self::Char, "char", 1),
        (Self::Uchar, "uchar", 1),
        (Self::Short, "short", 2),
        (Self::Ushort, "ushort", 2),
        (Self::Int, "int", 4),
        (Self::Uint, "uint", 4),
        (Self::Long, "long", 8),
        (Self::Ulong, "ulong", 8),
        (Self::Half, "half", 2),
        (Self::Float, "float", 4),
        (Self::Double, "double", 8),
    ];

    /// As OpenCL C spells it.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn size(self) -> usize {
        Self::ALL[self as usize].2
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Half | Self::Float | Self::Double)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Char | Self::Short | Self::Int | Self::Long)
    }

    /// The little-endian value at the start of `bytes`; missing bytes are 0.
    pub fn bits(self, bytes: &[u8]) -> u64 {
        // A copy of a length that is not known would take most of the time of comparing a large buffer.
        if let (4, Some(word)) = (self.size(), bytes.first_chunk()) {
            return u32::from_le_bytes(*word).into();
        }
        let mut word = [0; 8];
        let length = self.size().min(bytes.len());
        word[..length].copy_from_slice(&bytes[..length]);
        u64::from_le_bytes(word)
    }

    /// OpenCL C that gives the bits of a value as this type.
    pub(crate) fn code_for_bits(self, value: &str) -> String {
        match self {
            Self::Half => format!("as_ushort((half)({value}))"),
            Self::Float => format!("as_uint((float)({value}))"),
            Self::Double => format!("as_ulong((double)({value}))"),
            _ => format!("(ulong)({})({value})", self.name()),
        }
    }

    /// The value of an integer type.
    pub fn integer(self, bits: u64) -> i128 {
        let unused = 64 - 8 * self.size();
        if self.is_signed() { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
    }

    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::Half => f16::from_bits(bits as u16).to_f64(),
            Self::Float => f32::from_bits(bits as u32).into(),
            Self::Double => f64::from_bits(bits),
            _ => self.integer(bits) as f64,
        }
    }

    /// With as few digits as tell it from its neighbours.
    pub fn format(self, bits: u64) -> String {
        match self {
            Self::Half | Self::Float => format!("{:?}", self.value(bits) as f32),
            Self::Double => format!("{:?}", self.value(bits)),
            _ => self.integer(bits).to_string(),
        }
    }
}

/// A scalar, a vector or a pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    pub scalar: Scalar,
    pub lanes: usize,
}

impl Element {
    pub const BYTE: Self = Self::of(Scalar::Uchar);

    pub const fn of(scalar: Scalar) -> Self {
        Self { scalar, lanes: 1 }
    }

    /// A built-in type, or what a pointer to one points at: `float4*`, `unsigned int`.
    pub fn named(type_name: &str) -> Option<Self> {
        let is_qualifier = |word: &&str| {
            ["", "const", "volatile", "restrict", "global", "constant", "local", "signed"]
                .contains(&word.trim_start_matches('_'))
        };
        let name: String = type_name.split([' ', '*']).filter(|word| !is_qualifier(word)).collect();
        let name = name.trim_start_matches("atomic_").replace("unsigned", "u");
        let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let lanes = if base == name { 1 } else { name[base.len()..].parse().ok()? };
        let base = match base {
            "u" => "uint",
            "shortint" | "ushortint" | "longint" | "ulongint" => base.trim_end_matches("int"),
            _ => base,
        };
        let (scalar, ..) = Scalar::ALL.into_iter().find(|&(_, name, _)| name == base)?;
        if matches!(lanes, 1 | 2 | 3 | 4 | 8 | 16) { Some(Self { scalar, lanes }) } else { None }
    }

    /// `None` for structs, images, and the names of typedefs.
    pub fn of_parameter(parameter: &KernelParameter) -> Option<Self> {
        Self::named(&parameter.type_name)
    }

    /// Normalised channels count as the integers that they are stored as, and a packed pixel as one.
    pub fn of_image(format: ImageFormat) -> Option<Self> {
        let scalar = match format.channel_type {
            CL_UNORM_SHORT_565 | CL_UNORM_SHORT_555 => return Some(Self::of(Scalar::Ushort)),
            CL_UNORM_INT_101010 | CL_UNORM_INT_101010_2 => return Some(Self::of(Scalar::Uint)),
            CL_SNORM_INT8 | CL_SIGNED_INT8 => Scalar::Char,
            CL_UNORM_INT8 | CL_UNSIGNED_INT8 => Scalar::Uchar,
            CL_SNORM_INT16 | CL_SIGNED_INT16 => Scalar::Short,
            CL_UNORM_INT16 | CL_UNSIGNED_INT16 => Scalar::Ushort,
            CL_SIGNED_INT32 => Scalar::Int,
            CL_UNSIGNED_INT32 => Scalar::Uint,
            CL_HALF_FLOAT => Scalar::Half,
            CL_FLOAT => Scalar::Float,
            _ => return None,
        };
        // Unlike a vector of three, such a pixel has no padding.
        let lanes = format.channels().map(|channels| if channels == 3 { 1 } else { channels as usize })?;
        Some(Self { scalar, lanes })
    }

    /// The scalars that it has room for: a vector of three takes that of four.
    pub fn stride(self) -> usize {
        self.lanes.next_power_of_two()
    }

    pub fn size(self) -> usize {
        self.stride() * self.scalar.size()
    }

    pub fn name(self) -> String {
        if self.lanes == 1 { self.scalar.name().into() } else { format!("{}{}", self.scalar.name(), self.lanes) }
    }

    /// The element at the start of `bytes`: `1.5`, or `(1, 2, 3)`.
    pub fn format(self, bytes: &[u8]) -> String {
        let lanes = bytes.chunks(self.scalar.size()).take(self.lanes);
        let values = lanes.map(|lane| self.scalar.format(self.scalar.bits(lane))).collect::<Vec<_>>().join(", ");
        if self.lanes == 1 { values } else { format!("({values})") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn type_names_are_read_as_drivers_spell_them() {
        let read = |name| Element::named(name).map(|element| (element.name(), element.size()));
        assert_eq!(read("unsigned int*"), Some(("uint".into(), 4)));
        assert_eq!(read("const __global float3 *"), Some(("float3".into(), 16)));
        assert_eq!(read("atomic_int*"), Some(("int".into(), 4)));
        assert_eq!([read("struct point*"), read("float5"), read("image2d_t")], [None, None, None]);
    }

    #[test]
    fn values_print_in_their_type() {
        assert_eq!(Element::named("short2").unwrap().format(&[0xff, 0xff, 2, 0]), "(-1, 2)");
        assert_eq!(Element::of(Scalar::Float).format(&0.1f32.to_le_bytes()), "0.1");
    }
}

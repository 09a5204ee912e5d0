//! The types, constants and functions that the language has.

use super::types::{Type, integer_of_size};
use crate::source::element::{Element, Scalar};

const IMAGES: [&str; 12] = [
    "image1d_t",
    "image1d_buffer_t",
    "image1d_array_t",
    "image2d_t",
    "image2d_depth_t",
    "image2d_array_t",
    "image2d_array_depth_t",
    "image3d_t",
    "image2d_msaa_t",
    "image2d_msaa_depth_t",
    "image2d_array_msaa_t",
    "image2d_array_msaa_depth_t",
];

const OPAQUE_TYPES: &str = "event_t clk_event_t queue_t ndrange_t reserve_id_t memory_order memory_scope \
    kernel_enqueue_flags_t clk_profiling_info";

/// Each lane of the result comes from the same lane of the arguments.
const FLOAT_FUNCTIONS: &str = "acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi cbrt ceil copysign \
    cos cosh cospi degrees divide erf erfc exp exp10 exp2 expm1 fabs fdim floor fma fmax fmin fmod fract frexp hypot \
    ldexp lgamma lgamma_r log log10 log1p log2 logb mad maxmag minmag mix modf nextafter pow pown powr radians recip \
    remainder remquo rint rootn round rsqrt sign sin sincos sinh sinpi smoothstep sqrt step tan tanh tanpi tgamma trunc";
const INTEGER_FUNCTIONS: &str = "abs abs_diff add_sat clamp clz ctz hadd mad24 mad_hi mad_sat max min mul24 mul_hi \
    popcount rhadd rotate sub_sat";
const TESTS: &str = "isequal isfinite isgreater isgreaterequal isinf isless islessequal islessgreater isnan isnormal \
    isnotequal isordered isunordered signbit";

pub fn is_among(name: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

/// The name without `native_`, `half_` or `fast_`.
pub fn without_precision(name: &str) -> &str {
    ["native_", "half_", "fast_"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}

pub fn works_lane_by_lane(name: &str) -> bool {
    let name = without_precision(name);
    name.starts_with("convert_") || [FLOAT_FUNCTIONS, INTEGER_FUNCTIONS, TESTS].iter().any(|list| is_among(name, list))
}

/// Whether it works on the memory that its first argument points to.
pub fn is_atomic(name: &str) -> bool {
    (name.starts_with("atomic_") || name.starts_with("atom_")) && name != "atomic_work_item_fence"
}

pub fn is_counting_atomic(name: &str) -> bool {
    is_atomic(name) && name.split('_').any(|part| matches!(part, "inc" | "dec" | "add" | "sub"))
}

fn number_named(name: &str) -> Option<Element> {
    crate::source::builtin(name)?;
    Element::named(name)
}

pub fn type_named(name: &str, address_bytes: usize) -> Option<Type> {
    if let Some(image) = IMAGES.iter().find(|image| **image == name) {
        return Some(Type::Image(image));
    }
    Some(match name.strip_prefix("atomic_").unwrap_or(name) {
        "void" => Type::Void,
        "bool" | "_Bool" => Type::Bool,
        "sampler_t" => Type::Sampler,
        "size_t" | "uintptr_t" => Type::of(integer_of_size(address_bytes, false)),
        "ptrdiff_t" | "intptr_t" => Type::of(integer_of_size(address_bytes, true)),
        "cl_mem_fence_flags" => Type::of(Scalar::Uint),
        "flag" if name == "atomic_flag" => Type::INT,
        other if is_among(other, OPAQUE_TYPES) => Type::Opaque,
        other => Type::Number(number_named(other)?),
    })
}

/// The type of one of the compiler's own macros.
pub fn constant_type(name: &str) -> Type {
    Type::of(match name {
        "true" | "false" | "INT_MAX" | "INT_MIN" | "CHAR_BIT" | "CHAR_MAX" | "CHAR_MIN" | "SCHAR_MAX" | "SCHAR_MIN"
        | "UCHAR_MAX" | "SHRT_MAX" | "SHRT_MIN" | "USHRT_MAX" => Scalar::Int,
        "UINT_MAX" => Scalar::Uint,
        "LONG_MAX" | "LONG_MIN" => Scalar::Long,
        "ULONG_MAX" => Scalar::Ulong,
        "FLT_MAX" | "FLT_MIN" | "FLT_EPSILON" | "MAXFLOAT" | "HUGE_VALF" | "INFINITY" | "NAN" => Scalar::Float,
        "DBL_MAX" | "DBL_MIN" | "DBL_EPSILON" | "HUGE_VAL" => Scalar::Double,
        _ if name.starts_with("M_") && name.ends_with("_F") => Scalar::Float,
        _ if name.starts_with("M_") && !name.ends_with("_H") => Scalar::Double,
        _ => return Type::Unknown,
    })
}

/// A call of `vload4`, `vstore_half` or their like.
pub struct VectorAccess {
    pub is_store: bool,
    pub lanes: usize,
    /// The values are floats, and memory holds halves.
    pub converts_halves: bool,
    /// The address is aligned to the whole vector, and one of three takes the room of four.
    pub is_aligned: bool,
}

pub fn vector_access(name: &str) -> Option<VectorAccess> {
    let is_store = name.starts_with("vstore");
    let rest = name.strip_prefix(if is_store { "vstore" } else { "vload" })?;
    let is_aligned = rest.starts_with("a_half");
    let of_halves = rest.trim_start_matches('a').strip_prefix("_half");
    let digits = of_halves.unwrap_or(rest).split('_').next()?;
    let lanes = if digits.is_empty() { 1 } else { digits.parse().ok()? };
    let access = VectorAccess { is_store, lanes, converts_halves: of_halves.is_some(), is_aligned };
    if matches!(lanes, 1 | 2 | 3 | 4 | 8 | 16) { Some(access) } else { None }
}

/// The type that a built-in function returns for arguments of these types.
pub fn result_type(name: &str, arguments: &[&Type], address_bytes: usize) -> Type {
    if is_atomic(name) {
        let pointee = arguments.first().and_then(|pointer| pointer.pointee());
        return match pointee {
            _ if ["store", "init", "clear"].iter().any(|word| name.contains(word)) => Type::Void,
            _ if name.contains("compare_exchange") || name.contains("test_and_set") => Type::Bool,
            Some(pointee) => pointee.base.clone(),
            None => Type::Unknown,
        };
    }
    number_result(name, arguments, address_bytes).map_or(Type::Unknown, Type::Number)
}

fn number_result(name: &str, arguments: &[&Type], address_bytes: usize) -> Option<Element> {
    let argument = |index: usize| arguments.get(index)?.element();
    if let Some(target) = name.strip_prefix("convert_").or(name.strip_prefix("as_")) {
        return number_named(target.split('_').next()?);
    }
    if let Some(access) = vector_access(name) {
        let stored = arguments.last()?.pointee()?.base.element()?.scalar;
        let scalar = if access.converts_halves { Scalar::Float } else { stored };
        return if access.is_store { None } else { Some(Element { scalar, lanes: access.lanes }) };
    }
    if let Some(suffix) = name.strip_prefix("read_image") {
        let scalar = match suffix {
            "f" => Scalar::Float,
            "h" => Scalar::Half,
            "i" => Scalar::Int,
            _ => Scalar::Uint,
        };
        let is_depth = matches!(arguments.first()?, Type::Image(image) if image.contains("depth"));
        return Some(Element { scalar, lanes: if is_depth { 1 } else { 4 } });
    }
    let lanes = arguments.iter().map(|of| of.lanes()).max().unwrap_or(1);
    let first_float = || arguments.iter().filter_map(|of| of.element()).find(|element| element.scalar.is_float());
    let is_known = !arguments.contains(&&Type::Unknown);
    let scalar = match without_precision(name) {
        "get_global_id"
        | "get_local_id"
        | "get_group_id"
        | "get_global_size"
        | "get_local_size"
        | "get_num_groups"
        | "get_global_offset"
        | "get_enqueued_local_size"
        | "get_global_linear_id"
        | "get_local_linear_id" => integer_of_size(address_bytes, false),
        "get_work_dim"
        | "get_sub_group_size"
        | "get_max_sub_group_size"
        | "get_num_sub_groups"
        | "get_sub_group_id"
        | "get_sub_group_local_id" => Scalar::Uint,
        "get_image_width" | "get_image_height" | "get_image_depth" | "any" | "all" => Scalar::Int,
        "dot" | "length" | "distance" => first_float()?.scalar,
        "select" | "bitselect" if argument(0) == argument(1) => return argument(0),
        "normalize" | "cross" => return argument(0),
        "shuffle" | "shuffle2" => return Some(Element { lanes: arguments.last()?.element()?.lanes, ..argument(0)? }),
        plain if is_among(plain, TESTS) => return arguments.first()?.truth().element(),
        plain if is_among(plain, FLOAT_FUNCTIONS) && is_known => return Some(Element { lanes, ..first_float()? }),
        plain if is_among(plain, INTEGER_FUNCTIONS) => {
            let scalar = integer_overload(plain, arguments)?;
            return Some(Element { scalar, lanes });
        }
        plain if plain.contains("_group_reduce_") || plain.contains("_group_scan_") => return argument(0),
        plain if plain.contains("_group_broadcast") || plain.contains("_group_shuffle") => return argument(0),
        _ => return None,
    };
    Some(Element::of(scalar))
}

/// With arguments of several types, it is not worked out which overload the compiler picks.
fn integer_overload(name: &str, arguments: &[&Type]) -> Option<Scalar> {
    let scalars: Vec<Scalar> = arguments.iter().map(|of| Some(of.element()?.scalar)).collect::<Option<_>>()?;
    let first = *scalars.first()?;
    if name.ends_with("24") {
        return scalars.into_iter().find(|scalar| matches!(scalar, Scalar::Int | Scalar::Uint));
    }
    if scalars.iter().any(|&scalar| scalar != first) && arguments[0].lanes() == 1 {
        return None;
    }
    Some(if name.starts_with("abs") { integer_of_size(first.size(), false) } else { first })
}

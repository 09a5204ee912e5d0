//! Words the faults of arithmetic, conversions, built-in functions and images.

use super::findings::{Context, Fault};
use super::layout::{FILTERS_INTEGERS, NEEDS_FLOAT_COORDINATES, USED};
use super::log::Report;
use super::sites::{Operation, Role, Site};
use crate::source::element::Scalar;

/// `report` has the operands, unless it is that of the result's use.
pub fn fault(context: &Context, report: &Report, site: &Site) -> Option<Fault> {
    let Role::Operation(operation) = site.role else { return None };
    let scalar = site.scalar.unwrap_or(Scalar::Long);
    let [first, second] = report.values.map(|bits| scalar.format(bits & (u64::MAX >> (64 - 8 * scalar.size()))));
    let both = format!("with {first} and {second}");
    let (kind, message, values, hint) = match operation {
        Operation::SignedOverflow | Operation::OverflowAtLimit => (
            "signed-overflow",
            format!("overflows a signed {}", scalar.name()),
            if operation == Operation::SignedOverflow { both } else { format!("with {first}") },
            "a compiler may assume that this never happens: use an unsigned or a wider type",
        ),
        Operation::Division if report.values[1] == 0 => {
            ("division-by-zero", "divides an integer by zero".into(), both, "test the divisor first")
        }
        Operation::Division => {
            ("signed-overflow", "divides the least integer by -1".into(), both, "test the divisor first")
        }
        Operation::Conversion(target) => (
            "conversion-out-of-range",
            format!("converts a {} to {}, which cannot hold it", scalar.name(), target.name()),
            format!("with {first}"),
            "the result is left to the implementation: use convert_T_sat, or clamp first",
        ),
        Operation::Product24 => (
            "mul24-out-of-range",
            "gives a 24-bit multiplication larger operands".into(),
            both,
            "the result is left to the implementation: use `*` where an operand may need more than 24 bits",
        ),
        Operation::Domain(rule) | Operation::LenientDomain(rule) => (
            "builtin-out-of-domain",
            format!("calls {} where {rule}", site.location.text.split(['(', ' ']).next().unwrap_or_default()),
            if site.location.text.starts_with("mix") || site.location.text.starts_with("half_") {
                format!("with {first}")
            } else {
                both
            },
            "keep the arguments within what the specification defines",
        ),
        Operation::SubGroupFunction => (
            "barrier-divergence",
            "calls a function of sub-groups that not all work-items of one reach".into(),
            format!("with {first} of the {second} work-items of its sub-group"),
            "call it outside the condition, with a neutral value for the others",
        ),
        Operation::Subscript => (
            "out-of-bounds-index",
            "indexes past a vector, a row of an array, or an array within a struct".into(),
            format!("with index {first} of {second}"),
            "check the index against the length",
        ),
        Operation::ImageRead => (
            "out-of-bounds-read",
            "reads outside an image, with CLK_ADDRESS_NONE or no sampler".into(),
            pixel(report),
            "clamp the coordinates, or read with a sampler that has CLK_ADDRESS_CLAMP_TO_EDGE",
        ),
        Operation::ImageWrite => (
            "out-of-bounds-write",
            "writes outside an image".into(),
            pixel(report),
            "test the coordinates against the image's size",
        ),
        Operation::PixelType => (
            "image-type-mismatch",
            "uses a function that does not fit the image's channel type".into(),
            format!("on an image of {}", cltrace_proto::api::Names::Constant.spell(report.values[0])),
            "the functions that end in i and ui are for CL_SIGNED_INT and CL_UNSIGNED_INT; those in f for all others",
        ),
        Operation::Sampler => {
            let message = match report.values[0] {
                NEEDS_FLOAT_COORDINATES => "reads at integer coordinates with a sampler that is normalised or linear",
                FILTERS_INTEGERS => "reads integers with a linear filter",
                _ => "reads with a sampler that repeats, but is not normalised",
            };
            (
                "sampler-invalid",
                message.into(),
                "with that sampler".into(),
                "drivers differ on this: use a sampler that fits the read",
            )
        }
        Operation::MissingReturn => return None,
    };
    let mut finding = context.finding(kind, message, site).hint(hint);
    if report.kind != USED {
        finding.details.push(format!(
            "{} evaluates `{}` {values}",
            context.item(report),
            site.location.code(context.units)
        ));
    }
    Some(Fault { finding, report: *report, is_note: matches!(operation, Operation::LenientDomain(_)) })
}

/// The first value has two coordinates as floats, and the second the image's width and height.
fn pixel(report: &Report) -> String {
    let [at, size] = report.values;
    let [x, y] = [at, at >> 32].map(|bits| f32::from_bits(bits as u32));
    match size >> 32 {
        0 => format!("at {x} of {}", size as u32),
        height => format!("at ({x}, {y}) of {} by {height}", size as u32),
    }
}

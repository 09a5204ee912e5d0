//! Makes the exported test compare as `diff` does: in the same types, and with the same tolerance.

use crate::diff::tolerance::{FEWEST_WITNESSES, MOST_OF_ONE_SIGN, REACH_IN_BITS, least_share_used, limits};
use crate::show::Scalar;
use crate::types::TypeMap;

/// A longer list of types is not written out. The result is then compared exactly.
const MAX_RUNS: usize = 4096;

/// The part of repro.h that compares.
pub fn header() -> String {
    let row = |scalar: Scalar| {
        let (share, smallest) = limits(scalar);
        let powers = [share, smallest, share * least_share_used(scalar)].map(|value| format!("0x1p{}", value.log2()));
        format!("    {{\"{}\", {}, {}}},\n", scalar.name(), scalar.size(), powers.join(", "))
    };
    let constants = format!(
        "#define FEWEST_WITNESSES {FEWEST_WITNESSES}\n#define REACH_IN_BITS {REACH_IN_BITS}\n\
         #define MOST_OF_ONE_SIGN {MOST_OF_ONE_SIGN}"
    );
    include_str!("compare.h")
        .replace("/* FLOAT TYPES */\n", &[Scalar::Half, Scalar::Float, Scalar::Double].map(row).concat())
        .replace("/* NOISE CONSTANTS */", &constants)
}

/// Values of one type in a row. No type stands for bytes of padding.
struct Run {
    count: u64,
    scalar: Option<Scalar>,
}

/// The types of a result of this size, as `COMPARE` takes them: `ALL(AS_INT)`, `EACH(3, AS_FLOAT, 4, AS_PADDING)`.
pub fn pattern(types: &TypeMap, size: u64) -> String {
    let period = types.only_type(size).map_or(size, |of| of.shape.size.min(size));
    let mut runs: Vec<Run> = Vec::new();
    let mut add = |count: u64, scalar: Option<Scalar>| match runs.last_mut() {
        _ if count == 0 => {}
        Some(last) if last.scalar == scalar => last.count += count,
        _ => runs.push(Run { count, scalar }),
    };
    let mut done = 0;
    types.visit(0..period, |value| {
        add(value.offset - done, None);
        add(value.element.lanes as u64, Some(value.element.scalar));
        done = value.range().end;
    });
    add(period - done, None);
    let name = |run: &Run| format!("AS_{}", run.scalar.map_or("padding", Scalar::name).to_uppercase());
    match &runs[..] {
        [only] => format!("ALL({})", name(only)),
        _ if runs.is_empty() || runs.len() > MAX_RUNS => "ALL(AS_UCHAR)".into(),
        _ => {
            let pairs: Vec<String> = runs.iter().map(|run| format!("{}, {}", run.count, name(run))).collect();
            format!("EACH({})", pairs.join(", "))
        }
    }
}

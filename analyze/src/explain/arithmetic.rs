//! Has Oclgrind's compiler instrument a kernel for arithmetic whose result is not defined. Such a result
//! may never be used, so this is asked only of a kernel on which devices disagree.

use super::case::Case;
use super::oclgrind;
use super::outline::Launch;
use crate::{Finding, Result};

const OPTIONS: &str = "-fsanitize=float-cast-overflow,integer-divide-by-zero \
    -fsanitize-recover=float-cast-overflow,integer-divide-by-zero -fsanitize-minimal-runtime";

/// Each handler makes a stray write that Oclgrind reports; its address says which one it was.
const HANDLERS: &str = "\
void __ubsan_handle_float_cast_overflow_minimal(void) { ((volatile __global char *)0)[1] = 0; }
void __ubsan_handle_divrem_overflow_minimal(void) { ((volatile __global char *)0)[2] = 0; }
";

pub fn undefined(case: &Case, launch: &Launch) -> Result<Option<Finding>> {
    let Some(device) = oclgrind::device(case.lab) else { return Ok(None) };
    case.lab.begin(format!("checks of casts and divisions in `{}`", launch.kernel.name), &[device]);
    let finding = oclgrind::null_write(case, launch, HANDLERS, OPTIONS)?.and_then(|(handler, item)| {
        let finding = match handler {
            1 => launch
                .finding("conversion-out-of-range", "likely", "casts a float to an integer type that cannot hold it")
                .hint("the result is left to the implementation: use convert_T_sat, or clamp first"),
            2 => launch
                .finding("division-by-zero", "likely", "divides an integer by zero")
                .hint("the result is left to the implementation: test the divisor first"),
            _ => return None,
        };
        Some(finding.detail(format!("work-item ({item}) does, and this is the first kernel whose results differ")))
    });
    case.lab.end(if finding.is_some() { "a fault" } else { "no fault" });
    Ok(finding)
}

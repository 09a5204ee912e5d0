//! Has Oclgrind's compiler instrument a kernel for arithmetic whose result is not defined. Such a result
//! may never be used, so this is asked only of a kernel on which devices disagree.

use cltrace_proto::schema::Settings;
use cltrace_proto::text;

use super::case::Case;
use crate::lab::oclgrind::{self, report};
use crate::lab::simulator::Obstacle;
use crate::trace::outline::Launch;
use crate::{Finding, Result};

const CAST: i64 = 1;
const DIVISION: i64 = 2;
const OVERFLOW: i64 = 3;

/// Each handler makes a stray write that Oclgrind reports; its address says which one it was.
const HANDLERS: [(&str, i64); 6] = [
    ("float_cast_overflow", CAST),
    ("divrem_overflow", DIVISION),
    ("add_overflow", OVERFLOW),
    ("sub_overflow", OVERFLOW),
    ("mul_overflow", OVERFLOW),
    ("negate_overflow", OVERFLOW),
];

/// A cast out of range, or a division by zero.
pub fn undefined(case: &Case, launch: &Launch) -> Result<Option<Finding>> {
    let checks = "float-cast-overflow,integer-divide-by-zero";
    let Some((handler, item)) = first_fault(case, launch, "casts and divisions", checks)? else { return Ok(None) };
    let finding = match handler {
        CAST => launch
            .finding("conversion-out-of-range", "likely", "casts a float to an integer type that cannot hold it")
            .hint("the result is left to the implementation: use convert_T_sat, or clamp first"),
        DIVISION => launch
            .finding("division-by-zero", "likely", "divides an integer by zero")
            .hint("the result is left to the implementation: test the divisor first"),
        _ => return Ok(None),
    };
    Ok(Some(finding.detail(format!("work-item ({item}) does, and this is the first kernel whose results differ"))))
}

/// The first work-item in which a signed integer overflows.
pub fn signed_overflow(case: &Case, launch: &Launch) -> Result<Option<String>> {
    Ok(first_fault(case, launch, "signed overflow", "signed-integer-overflow")?.map(|(_, item)| item))
}

/// The address and the work-item of the first handler that one of Clang's `checks` calls.
fn first_fault(case: &Case, launch: &Launch, subject: &str, checks: &str) -> Result<Option<(i64, String)>> {
    let Some(device) = case.simulator.device else { return Ok(None) };
    case.lab.begin(format!("checks of {subject} in `{}`", launch.kernel.name), &[device]);
    let mut source_prefix = String::new();
    for (name, address) in HANDLERS {
        source_prefix +=
            &format!("void __ubsan_handle_{name}_minimal(void) {{ ((volatile __global char *)0)[{address}] = 0; }}\n");
    }
    let options = format!("-fsanitize={checks} -fsanitize-recover={checks} -fsanitize-minimal-runtime");
    let settings = oclgrind::compiling_with(Settings { source_prefix, ..oclgrind::checking(false) }, &options);
    let Some(run) = case.simulator.run_alone(launch, settings)? else {
        case.lab.end("not run");
        return Ok(None);
    };
    for report in report::parse(&run.printed.text) {
        if report.is_write()
            && let Some(address) = report.offset()
            && let Some(item) = report.work_items.first()
        {
            case.lab.end("a fault");
            return Ok(Some((address, text::line(item.as_bytes()))));
        }
    }
    case.lab.end(run.obstacle.as_ref().map_or("no fault", Obstacle::reason));
    Ok(None)
}

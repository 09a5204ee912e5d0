//! A driver for processors may keep the private memory of a whole work-group on one thread's stack.
//! Where a launch with much of it crashes, this tries smaller groups.

use cltrace_proto::file::Trace;
use cltrace_proto::{Call, Param, Value, text};

use super::case::Case;
use super::experiment::Verdict;
use super::group_size;
use crate::lab::outcome;
use crate::trace::edit;
use crate::trace::ending::Fatal;
use crate::trace::outline::Launch;
use crate::{Result, Runner};

pub const LOOKS_FOR: &str = "private memory that does not fit";

/// No system gives a thread a smaller stack.
const SMALLEST_STACK_BYTES: u64 = 128 << 10;

pub fn overflows(case: &Case) -> Result<Verdict> {
    let crash = case.symptom.as_ref().filter(|symptom| matches!(symptom.fatal, Some(Fatal::Crash(_))));
    let Some(launch) = crash.and_then(|crash| case.outline.launch(crash.finding.call?)) else {
        return Ok(Verdict::RuledOut);
    };
    let Some(freedoms) = case.freedoms(launch) else {
        return Ok(Verdict::not_run("the kernel's source could not be read"));
    };
    let each = freedoms.private_bytes;
    let is_all = !freedoms.has_unsized_variables;
    let largest = launch.kernel.info.work_group_size.min(launch.work_items());
    let group = if launch.local_size.is_empty() { largest } else { launch.local_size.iter().product() };
    if each.saturating_mul(group) < SMALLEST_STACK_BYTES {
        return Ok(if is_all { Verdict::RuledOut } else { Verdict::not_run("the size of a variable is not known") });
    }
    case.lab.begin("smaller work-groups", &[case.device]);
    let mut most = group / 2;
    while most > 0 {
        let sides = group_size::dividing(&launch.global_size, most);
        let trace = with_group(case.trace, launch, &sides)?;
        if outcome::passes(&trace, &case.lab.run(&trace, case.device, &case.baseline())?) {
            let works: u64 = sides.iter().product();
            case.lab.end(format!("it runs with {works}"));
            let message = format!(
                "has {} of private arrays for each of {group} work-items, {} in all, and crashes",
                text::size(each),
                text::size(each.saturating_mul(group))
            );
            let finding = launch
                .finding("private-memory-too-large", "likely", message)
                .detail(format!("it runs on {} with work-groups of {works}", case.lab.name(case.device)))
                .hint(
                    "use smaller work-groups or a global buffer, or give the process a larger stack with `ulimit -s`",
                );
            return Ok(Verdict::found(finding));
        }
        most /= 2;
    }
    case.lab.end("no size runs");
    Ok(Verdict::not_run("the kernel runs with no smaller work-group either"))
}

/// The trace with these sides for all launches of the kernel that have the same range.
fn with_group(trace: &Trace, launch: &Launch, sides: &[u64]) -> Result<Trace> {
    let kernel = trace.calls_from(launch.call).next().unwrap_or_default().id(Param::kernel);
    edit::rewrite(trace, |call: &Call| {
        let mut call = call.clone();
        if call.id(Param::kernel) == kernel && call.get(Param::global_size).numbers() == launch.global_size {
            call.set(Param::local_size, Value::of_numbers(sides));
        }
        Some(call)
    })
}

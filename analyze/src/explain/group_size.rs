//! Gives the launches that leave the work-group size to the driver the same size on every device.

use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Call, Param, Value};

use super::case::Case;
use super::witnesses;
use crate::lab::outcome;
use crate::trace::edit;
use crate::trace::outline::Launch;
use crate::{Finding, Result, Runner};

/// A copy of the trace whose groups have at most `most` work-items.
fn fixed(trace: &Trace, most: u64) -> Result<Trace> {
    edit::rewrite(trace, |call: &Call| {
        let mut call = call.clone();
        if call.api() == Api::clEnqueueNDRangeKernel && call.get(Param::local_size).is_null() {
            call.set(Param::local_size, Value::of_numbers(dividing(call.get(Param::global_size).numbers(), most)));
        }
        Some(call)
    })
}

/// The word by which a launch that leaves the size to the driver could notice it.
fn noticed_by(launch: &Launch) -> Option<&'static str> {
    let words = ["get_local_id", "get_local_size", "get_group_id", "get_num_groups", "barrier"];
    words.into_iter().find(|word| launch.local_size.is_empty() && launch.uses.has(|name| name == *word))
}

fn finding(launch: &Launch, word: &str, confidence: &'static str, evidence: String) -> Finding {
    let message = "depends on the work-group size, which its launch leaves to the driver";
    let hint = "pass a local size, and declare it with __attribute__((reqd_work_group_size(...)))";
    let finding = launch.finding("work-group-size-assumed", confidence, message).detail(evidence).hint(hint);
    Finding { source: launch.uses.line(|name| name == word), ..finding }
}

/// A finding where the devices agree once they have the same work-group size.
pub fn matters(case: &Case, launch: &Launch, devices: [usize; 2]) -> Result<Option<Finding>> {
    let Some(word) = noticed_by(launch) else { return Ok(None) };
    case.lab.begin("the same work-group size", &devices);
    let cures = case.agree_on(&fixed(case.trace, 16)?, devices, &case.baseline())?;
    case.lab.end(witnesses::describe(cures));
    let evidence = format!("{} differ, and agree when both are given the same size", case.lab.names(&devices));
    Ok(if cures == Some(true) { Some(finding(launch, word, "certain", evidence)) } else { None })
}

/// A finding where a launch that hangs comes to an end with a size that the driver has not chosen.
pub fn ends_hang(case: &Case, launch: &Launch) -> Result<Option<Finding>> {
    let Some(word) = noticed_by(launch) else { return Ok(None) };
    case.lab.begin("another work-group size", &[case.device]);
    let trace = fixed(case.trace, 16)?;
    let ends = outcome::passes(&trace, &case.lab.run(&trace, case.device, &case.baseline())?);
    case.lab.end(if ends { "it runs" } else { "no change" });
    let evidence = format!("it hangs on {}, and runs there when it is given a size", case.lab.name(case.device));
    Ok(if ends { Some(finding(launch, word, "likely", evidence)) } else { None })
}

/// Groups that divide the range and extend in each dimension, so that they hold neighbours.
pub fn dividing(global_size: &[u64], most: u64) -> Vec<u64> {
    let side = (most as f64).powf(1.0 / global_size.len() as f64).round() as u64;
    global_size.iter().map(|size| (1..=side).rev().find(|divisor| size % divisor == 0).unwrap_or(1)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn groups_divide_the_range() {
        assert_eq!(super::dividing(&[1000], 64), [50]);
        assert_eq!(super::dividing(&[1920, 7], 64), [8, 7]);
    }
}

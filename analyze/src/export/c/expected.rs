//! Finds what a test is to expect: the results of a good run, less the bytes that nothing wrote.

use cltrace_proto::file::Trace;

use super::{cannot, mark_unwritten};
use crate::lab::cut;
use crate::lab::good::{self, Good, Reference};
use crate::trace::ending::{has_crashed, is_refused};
use crate::trace::results::succeeding_until;
use crate::{Result, Runner};

/// The trace to give [`super::write`], and remarks for the user. With `launch`, it is that launch alone.
pub fn prepare(
    runner: &dyn Runner,
    trace: &Trace,
    failing: Option<usize>,
    good: Option<&Good>,
    launch: Option<u64>,
) -> Result<(Trace, Vec<String>)> {
    let mut reference = good::resolve(runner, trace, failing, good)?;
    let assumes_recording_is_good = failing.is_none() && good.is_none() && reference.remark.is_none();
    if assumes_recording_is_good && trace.calls().any(|call| is_refused(&call)) {
        // The refusal may be the bug. If it is the program's own doing, other devices refuse the call too.
        let recorded = good::device_of(runner, trace);
        let other = good::from_another_device(runner, trace, recorded)?;
        let refusals = |trace: &Trace| trace.calls().filter(is_refused).count();
        if (other.is_good && refusals(&other.trace) < refusals(trace)) || good::others(runner, recorded).is_empty() {
            reference = other;
        }
    }
    let Reference { trace: mut test, device, is_good, remark } = reference;
    let mut remarks: Vec<_> = remark.into_iter().collect();
    if !is_good && !has_crashed(trace) {
        // With the failing device's own results to expect, the test would pass on the bug.
        let Some(refused) = trace.calls().find(is_refused) else { return cannot(remarks.concat()) };
        remarks.push(format!("the test ends with call {}, and expects it to succeed", refused.number));
        test = succeeding_until(trace, refused.number)?;
    }
    if assumes_recording_is_good && remarks.is_empty() {
        let recorded = trace.device().map_or("its device".into(), |device| device.label());
        remarks.push(format!(
            "the test expects what was recorded on {recorded}; if that is wrong, name a good run with --good"
        ));
    }
    match (launch, device) {
        (Some(launch), Some(device)) => test = cut::extract(runner, &test, device, launch)?,
        (Some(_), None) => {
            return cannot("cutting out a launch takes a good device on this machine; name one with --good");
        }
        (None, _) => {}
    }
    // Which bytes a kernel writes hardly depends on the device.
    match device.or(good::others(runner, failing).first().copied()) {
        Some(device) => test = mark_unwritten(runner, &test, device)?,
        None => remarks.push("no device here can tell which bytes nothing wrote, so the test compares them all".into()),
    }
    Ok((test, remarks))
}

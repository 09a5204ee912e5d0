//! Finds the first launch whose results differ between the failing device and the witness.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;

use super::judge::Judge;
use crate::lab::locate;
use crate::lab::runs::both;
use crate::trace::ending::ran_to_end;
use crate::trace::outline::Outline;
use crate::trace::{slice, unroll};
use crate::{Result, diff};

/// A trace that has the launch, and the launch's number in it. `read` is the call with the wrong result.
pub fn first_wrong_launch(judge: &Judge, witness: usize, trace: &Trace, read: u64) -> Result<Option<(Trace, u64)>> {
    let trace = unroll::unrolled(&slice::around(trace, read)?)?;
    let outline = Outline::of(&trace);
    if let [only] = &outline.launches[..] {
        return Ok(Some((trace, only.call)));
    }
    judge.runner.progress("looking for the first wrong launch");
    // The slice ends with the result, and holds only the launches that lead to it.
    let found = locate::first_wrong(&outline, outline.last_command(), |calls| {
        // With the same filling on both, bytes that nothing wrote are no difference.
        let settings = Settings { fill: Some(0), last_call: calls[calls.len() - 1], ..judge.settings() };
        let settings = locate::with_snapshots(settings, calls);
        let run = |device| judge.runner.run(&trace, device, &settings);
        let (right, wrong) = both(|| run(witness), || run(judge.device))?;
        if !ran_to_end(&right) {
            return Ok(None);
        }
        let comparison = diff::diff_replay(&right, diff::Key::Origin, &wrong, &diff::Options::default());
        Ok(comparison.differences.iter().map(|difference| difference.call).filter(|call| calls.contains(call)).min())
    })?;
    let call = found.map(|launch| launch.call);
    Ok(call.map(|call| (trace, call)))
}

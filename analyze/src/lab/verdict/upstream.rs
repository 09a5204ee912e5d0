//! Looks behind a difference that a read has shown, for the kernel that it starts at.

use cltrace_proto::Api;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;

use super::{Replayed, replay};
use crate::diff::{Difference, Options};
use crate::trace::walk;
use crate::{Finding, Result, Runner};

/// Nobody has asked for the two runs that this takes, so they must be small.
const MAX_NANOSECONDS: u64 = 20_000_000_000;
const MAX_LAUNCHES: u64 = 2000;
const MAX_SNAPSHOT_BYTES: u64 = 256 << 20;

fn are_snapshots_cheap(trace: &Trace) -> Result<bool> {
    let functions = &trace.summary().functions;
    let launches = functions.iter().filter(|tally| Api::from_id(tally.function).is_launch());
    if launches.map(|tally| tally.calls).fold(0, u64::saturating_add) > MAX_LAUNCHES {
        return Ok(false);
    }
    let mut bytes = 0u64;
    walk(trace, u64::MAX, |state, call| {
        if call.api().is_launch() {
            for access in state.accesses(call).iter().filter(|access| access.writes) {
                bytes = bytes.saturating_add(access.range.end - access.range.start);
            }
        }
        Ok(())
    })?;
    Ok(bytes <= MAX_SNAPSHOT_BYTES)
}

/// Where the first finding is of data that several kernels had a part in, and snapshots come cheap,
/// moves it to the kernel whose output is the first to differ.
pub fn name_first_kernel(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    settings: &Settings,
    options: &Options,
    replayed: &mut Replayed,
) -> Result<()> {
    let comparison = &mut replayed.comparison;
    let Some(read) = comparison.differences.first().and_then(Difference::data).filter(|data| data.is_fed) else {
        return Ok(());
    };
    let launch = read.launch;
    let has_reference = trace.device().and_then(|recorded| runner.find(recorded)).is_some_and(|index| index != device);
    let is_quick = [trace, &replayed.trace].iter().all(|run| run.summary().duration <= MAX_NANOSECONDS);
    if settings.snapshots || !has_reference || !is_quick || !are_snapshots_cheap(trace)? {
        return Ok(());
    }
    let finer = replay(runner, trace, device, &Settings { snapshots: true, ..settings.clone() }, options)?.comparison;
    // A difference from which nothing follows is not what the program saw.
    let mut found = finer.differences.into_iter().zip(finer.findings.findings);
    let leads_to_read = |(difference, finding): &(Difference, Finding)| {
        difference.data().is_some_and(|data| data.is_snapshot && data.launch <= launch) && finding.folded > 0
    };
    if let Some((difference, finding)) = found.find(leads_to_read) {
        let seen = &comparison.findings.findings[0];
        let call = seen.call.unwrap_or(0);
        let function = seen.function.as_deref().unwrap_or("");
        let how = format!("the program sees it at call {call}, {function}; two more runs with snapshots led here");
        (comparison.findings.findings[0], comparison.differences[0]) = (finding.detail(how), difference);
    }
    Ok(())
}

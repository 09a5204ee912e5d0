//! Looks behind a difference that a read has shown, for the kernel that it starts at.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;

use super::{Replayed, replay};
use crate::diff::{Difference, Options};
use crate::lab::{good, locate};
use crate::trace::outline::Outline;
use crate::{Finding, Result, Runner};

/// Nobody has asked for the two runs that this takes, so they must be small.
const MAX_NANOSECONDS: u64 = 20_000_000_000;
const MAX_LAUNCHES: usize = 2000;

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
    let has_reference = good::device_of(runner, trace).is_some_and(|recorded| recorded != device);
    let is_quick = [trace, &replayed.trace].iter().all(|run| run.summary().duration <= MAX_NANOSECONDS);
    if settings.snapshots || !has_reference || !is_quick {
        return Ok(());
    }
    let outline = Outline::of(trace);
    let result = comparison.differences[0].call;
    if outline.launches.len() > MAX_LAUNCHES || !locate::takes_one_round(&outline, result) {
        return Ok(());
    }
    let settings = locate::with_snapshots(settings.clone(), &locate::first_round(&outline, result));
    let finer = replay(runner, trace, device, &settings, options)?.comparison;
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

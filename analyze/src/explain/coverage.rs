//! Counts the launches that `sanitize` or Oclgrind has checked.

use super::case::Case;
use crate::Finding;
use crate::lab::coverage::{Coverage, Tally};

pub fn of(case: &Case) -> Coverage {
    let mut tally = Tally::default();
    for launch in case.outline.launches.iter().filter(|launch| case.is_in_scope(launch)) {
        let simulated = case.simulator.extent(launch).plain();
        let extent = match case.checks.of(launch) {
            Some(checked) if checked.extent.rank() >= simulated.rank() || checked.orders_by_atomics => &checked.extent,
            _ => &simulated,
        };
        tally.add((launch.kernel.program.0, &launch.kernel.name), launch.call, extent);
    }
    let mut coverage = tally.finish();
    coverage.launches += case.outline.later_launches;
    coverage
}

/// Says what was not checked at all.
pub fn notes(case: &Case, coverage: &Coverage) -> Vec<Finding> {
    let mut notes = coverage.notes();
    let has_source = |note: &Finding| {
        note.call.and_then(|call| case.outline.launch(call)).is_some_and(|launch| case.outline.has_source(launch))
    };
    if case.simulator.device.is_none() && notes.iter().any(has_source) {
        let message = "Oclgrind is not installed, which might check the kernels that could not be given checks";
        notes.push(Finding::new("oclgrind-absent", message).hint("install Oclgrind: the package is `oclgrind`"));
    }
    if case.outline.later_launches > 0 {
        let message = format!("no experiment covers the launches after call {}", case.outline.last_call);
        notes.push(Finding::new("not-checked", message).hint("`cltrace sanitize` checks them all"));
    }
    notes
}

//! How long one call may stall before the run counts as hung. The more is known of a trace, the less.

use std::time::Duration;

use cltrace_proto::file::Trace;

/// For a trace that has not run here yet, within this budget.
pub fn at_first(trace: &Trace, budget: Duration) -> Duration {
    let recorded = Duration::from_nanos(trace.summary().duration);
    (budget / 4).max(recorded.saturating_mul(4))
}

/// For a part of a trace that has run whole in this time, in milliseconds.
pub fn after_run(run_time: Duration) -> u64 {
    (run_time * 3).max(Duration::from_secs(20)).as_millis() as u64
}

/// To see a hang again that took `proven_ms` to prove, in milliseconds.
pub fn after_hang(trace: &Trace, proven_ms: u64) -> u64 {
    let returned = trace.calls().filter(|call| !call.in_flight());
    let longest = returned.map(|call| call.duration / 1_000_000).max().unwrap_or(0);
    longest.saturating_mul(5).max(5000).min(proven_ms)
}

//! How a run ended, and which of its calls were refused.

use cltrace_proto::Call;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::ending::How;

/// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV. Other signals, such as an interrupt or a closed
/// pipe, come from outside and say nothing about the program or the driver.
const FAULT_SIGNALS: [i64; 6] = [4, 5, 6, 7, 8, 11];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fatal {
    /// With the signal, where there was one.
    Crash(Option<i64>),
    Hang,
}

/// How the run went wrong, if it did. A program may exit with any status; a replay only with 0.
pub fn fatal(trace: &Trace) -> Option<Fatal> {
    let ending = trace.ending()?;
    match ending.how() {
        How::Hung => Some(Fatal::Hang),
        How::Signalled if trace.is_replay() || FAULT_SIGNALS.contains(&ending.code) => {
            Some(Fatal::Crash(Some(ending.code)))
        }
        How::Exited if trace.is_replay() && ending.code != 0 => Some(Fatal::Crash(None)),
        _ => None,
    }
}

/// Whether the run crashed or hung.
pub fn has_crashed(trace: &Trace) -> bool {
    fatal(trace).is_some()
}

/// Whether the process exited with status 0.
pub fn ran_to_end(trace: &Trace) -> bool {
    trace.ending().is_some_and(|ending| ending.how() == How::Exited && ending.code == 0)
}

/// Whether a call failed that does some work. Programs make queries that they expect to fail.
pub fn is_refused(call: &Call) -> bool {
    !call.succeeded() && !call.in_flight() && !call.api().is_query()
}

//! Whether a replay did what its trace asks for.

use cltrace_proto::Call;
use cltrace_proto::api::Action;
use cltrace_proto::file::Trace;

use crate::trace::ending::{Fatal, fatal, is_refused, ran_to_end};

/// The numbers are those of calls in the replayed trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    /// The driver refused a call that succeeds in the trace, or its command failed.
    Refused(u64),
    /// The replay could not make a call on which results may depend.
    Skipped(u64),
    Crashed,
    Hung,
    /// A limit on its time ended it.
    Stopped,
}

impl Outcome {
    /// The first thing that went wrong in a replay of `trace`. Its data is not looked at.
    pub fn of(trace: &Trace, replay: &Trace) -> Self {
        let mut recorded = trace.calls().peekable();
        for twin in replay.calls() {
            let facts = twin.facts();
            let outcome = if is_refused(&twin) || facts.execution_status < 0 {
                Self::Refused(twin.origin)
            } else if (facts.missing != 0 || !facts.unreplayable.is_empty()) && may_change_results(&twin) {
                Self::Skipped(twin.origin)
            } else {
                continue;
            };
            while recorded.next_if(|call| call.number < twin.origin).is_some() {}
            if !recorded.peek().is_some_and(is_refused) {
                return outcome;
            }
        }
        match fatal(replay) {
            Some(Fatal::Crash(_)) => Self::Crashed,
            Some(Fatal::Hang) => Self::Hung,
            None if ran_to_end(replay) => Self::Passed,
            None => Self::Stopped,
        }
    }

    /// The call that was refused or skipped. What follows it in the replay means nothing.
    pub fn failed_call(self) -> Option<u64> {
        match self {
            Self::Refused(call) | Self::Skipped(call) => Some(call),
            Self::Passed | Self::Crashed | Self::Hung | Self::Stopped => None,
        }
    }
}

/// Whether the replay did all that the trace did, so that its results can be compared.
pub fn passes(trace: &Trace, replay: &Trace) -> bool {
    Outcome::of(trace, replay) == Outcome::Passed
}

fn may_change_results(call: &Call) -> bool {
    let api = call.api();
    let prepares_work =
        api.action() == Action::Create || api.configures_kernel() || api.records_command() || api.updates_command();
    api.is_command() || api.is_build() || api.sets_argument() || prepares_work
}

#[cfg(test)]
mod tests {
    use cltrace_proto::Api;
    use cltrace_proto::cl::CL_OUT_OF_RESOURCES;

    use super::*;
    use crate::lab::scripted::{self, LAUNCH};
    use crate::trace::edit;

    fn refuse_launch(call: &mut Call) {
        if call.api().is_launch() {
            call.status = Some(CL_OUT_OF_RESOURCES);
        }
    }

    #[test]
    fn a_replay_passes_only_if_it_did_all_the_work() {
        let trace = scripted::program();
        let outcome = |replay: Trace| Outcome::of(&trace, &replay);
        let skip_launch = |call: &mut Call| {
            if call.api().is_launch() {
                call.facts_mut().unreplayable = "it uses host memory".into();
            }
        };
        assert_eq!(outcome(scripted::replay(&trace, |_| {})), Outcome::Passed);
        assert_eq!(outcome(scripted::replay(&trace, refuse_launch)), Outcome::Refused(LAUNCH));
        assert_eq!(outcome(scripted::replay(&trace, skip_launch)), Outcome::Skipped(LAUNCH));
        assert_eq!(outcome(scripted::hang(&trace, Api::clEnqueueNDRangeKernel)), Outcome::Hung);
    }

    #[test]
    fn a_call_that_fails_in_the_trace_may_fail_again() {
        let refused = edit::rewrite(&scripted::program(), |call| {
            let mut call = call.clone();
            refuse_launch(&mut call);
            Some(call)
        });
        let refused = refused.unwrap();
        assert!(passes(&refused, &scripted::replay(&refused, |_| {})));
    }
}

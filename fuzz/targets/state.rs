//! Applies any calls to the state tracker, and asks it and the rules about each.

#![no_main]

use cltrace_analyze::check::why_refused;
use cltrace_proto::schema::Trace;
use cltrace_proto::state::State;
use cltrace_proto::{Message, Value};

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
    cltrace_fuzz::mutate(bytes, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(mut trace) = Trace::decode(bytes) else { return };
    let mut state = State::default();
    let device = trace.devices.pop().unwrap_or_default();
    for (number, mut call) in (1..).zip(trace.calls) {
        call.arguments.resize(call.api().parameters().len(), Value::NULL);
        call.settle_outputs();
        call.number = number;
        assert!(state.accesses(&call).iter().all(|access| access.range.start <= access.range.end));
        if !call.succeeded() {
            why_refused(&state, &call, call.status.unwrap_or(0), &device, &call.facts().build_log);
        }
        state.apply(&call);
        call.uses().chain(call.creates()).for_each(|id| drop(state.describe(id)));
    }
});

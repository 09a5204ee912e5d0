//! Picks out calls.

use std::ops::RangeInclusive;

use cltrace_proto::file::Trace;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Param};

/// A call passes when it meets every condition that is given, and one entry of each list.
pub struct Filter {
    /// A function's name, or part of one, in any case.
    pub functions: Vec<String>,
    pub kernels: Vec<String>,
    /// Such as `mem3`.
    pub objects: Vec<String>,
    pub threads: Vec<u32>,
    /// Only calls that failed or never returned.
    pub failed: bool,
    pub calls: RangeInclusive<u64>,
}

/// An empty list is no condition.
fn any_of<T>(list: &[T], test: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(test)
}

/// A function's whole name picks only that function, though it may be part of others' names.
fn matches_function(name: &str, wanted: &str) -> bool {
    let wanted = wanted.as_bytes();
    let has_part = name.as_bytes().windows(wanted.len().max(1)).any(|part| part.eq_ignore_ascii_case(wanted));
    has_part && (name.len() == wanted.len() || Api::from_name(wanted).is_none())
}

impl Filter {
    /// `state` is that before the call.
    pub fn passes(&self, trace: &Trace, state: &State, call: &Call) -> bool {
        let is_function = |wanted: &String| match call.api() {
            Api::unknownFunction => matches_function(&trace.function_name(call.function), wanted),
            api => matches_function(api.name(), wanted),
        };
        let is_kernel = |wanted: &String| match state.kernel(call.id(Param::kernel)) {
            Some(kernel) => kernel.name == *wanted,
            None => call.facts().kernels.iter().any(|info| info.name == wanted.as_bytes()),
        };
        let has_object = |wanted: &String| {
            let touched = state.accesses(call).into_iter().map(|access| access.object);
            call.uses().chain(call.creates()).chain(touched).any(|id| id.to_string() == *wanted)
        };
        self.calls.contains(&call.number)
            && !(self.failed && call.succeeded())
            && any_of(&self.threads, |&thread| thread == call.thread)
            && any_of(&self.functions, is_function)
            && any_of(&self.kernels, is_kernel)
            && any_of(&self.objects, has_object)
    }
}

//! The values of small results, in the types that the kernels give them.

use cltrace_proto::Call;
use cltrace_proto::file::{Contents, Trace};
use cltrace_proto::state::State;

use crate::types::Types;

const MAX_BYTES: u64 = 64;

/// Give it every call of a trace, in order.
pub struct SmallResults {
    types: Types,
    contents: Contents,
}

impl SmallResults {
    pub fn new(trace: &Trace) -> Self {
        Self { types: Types::new(&[trace]), contents: trace.contents() }
    }

    /// `state` is that before the call.
    pub fn learn(&mut self, state: &State, call: &Call) {
        if call.api().is_command() {
            self.types.learn(state, call, &state.accesses(call));
            self.types.forget_dead(state);
        }
    }

    /// Each small result that the call holds, such as `{1.5, 2.0}`. Bytes without a type are in hexadecimal.
    pub fn of(&mut self, state: &State, call: &Call) -> Vec<String> {
        let mut results = Vec::new();
        for data in call.data.iter().filter(|data| data.is_result() && data.payload().size <= MAX_BYTES) {
            let Ok(bytes) = self.contents.read(data.payload()) else { continue };
            let types = self.types.of_data(state, call, data);
            let mut values = Vec::new();
            if types.is_empty() {
                values.extend(bytes.chunks(4).map(|word| format!("{:#x}", super::Scalar::Uint.bits(word))));
            } else {
                types.visit(0..bytes.len() as u64, |value| {
                    values.push(value.element.format(&bytes[value.offset as usize..]));
                });
            }
            results.push(format!("{{{}}}", values.join(", ")));
        }
        results
    }
}

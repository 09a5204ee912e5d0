//! The step that makes the integers smaller which kernels get by value. Most are lengths, so buffers can then shrink.

use std::collections::BTreeMap;

use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Call, Param, Value};

use super::search::{Effect, Search, doublings};
use crate::Result;
use crate::source::element::Element;
use crate::trace::{edit, walk};

const LEAST: u64 = 16;
const MAX_VALUES: usize = 4;
/// A larger number is a seed or a mask.
const MAX_LENGTH: u64 = 1 << 30;

pub fn shrink(search: &mut Search) -> Result<()> {
    // Arguments that have one value are likely to be one length, and so change together.
    for (value, calls) in lengths(&search.trace())?.into_iter().rev().take(MAX_VALUES) {
        if search.is_small() {
            break;
        }
        let attempt = |search: &mut Search, new: u64| {
            let change = |call: &Call| {
                let mut call = call.clone();
                if calls.contains(&call.number) {
                    let size = call.get(Param::value).bytes().len();
                    call.set(Param::value, Value::of_bytes(&new.to_le_bytes()[..size]));
                }
                Some(call)
            };
            search.attempt("shrinking an argument", Effect::Behaviour, |trace| edit::rewrite(trace, change))
        };
        // A length of which half cannot go is the common case, and one run tells.
        if let Some((&half, smaller)) = doublings(LEAST, value).split_last()
            && attempt(search, half)?
        {
            search.least(smaller, attempt)?;
        }
    }
    Ok(())
}

/// Each value, with the calls that set it.
fn lengths(trace: &Trace) -> Result<BTreeMap<u64, Vec<u64>>> {
    let mut lengths = BTreeMap::<u64, Vec<u64>>::new();
    walk(trace, u64::MAX, |state, call| {
        let bytes = call.get(Param::value).bytes();
        if call.api() == Api::clSetKernelArg
            && let Some(parameter) =
                state.kernel_of(call).and_then(|kernel| kernel.parameter(call.int(Param::index) as usize))
            && let Some(Element { scalar, lanes: 1 }) = Element::of_parameter(parameter)
            && !scalar.is_float()
            && scalar.size() == bytes.len()
            && (2 * LEAST..=MAX_LENGTH).contains(&scalar.bits(bytes))
        {
            lengths.entry(scalar.bits(bytes)).or_default().push(call.number);
        }
        Ok(())
    })?;
    Ok(lengths)
}

//! Bounds the memory that a message will take before it is decoded. Two bytes of protobuf can stand
//! for a struct of two hundred, so a limit on the encoded size alone would not hold.

use super::frame::{Field, next_field};
use crate::wire::field;

/// More than any struct of the schema takes as an item of a growing list.
const ITEM_BYTES: u64 = 320;
/// A varint of one byte becomes eight, in a list that grows by doubling.
const NUMBER_BYTES: u64 = 16;
/// What a string takes beside its bytes, as an item of a growing list.
const STRING_BYTES: u64 = 48;

#[derive(Clone, Copy)]
enum Shape {
    /// A message, with the fields that are more than plain bytes.
    Message(&'static [(u64, Shape)]),
    /// Packed varints.
    Numbers,
}

// The shape of each message, such as `CALL`. The build script makes them from the schema.
include!(concat!(env!("OUT_DIR"), "/shapes.rs"));

/// The weight of a meta frame. `None` where the bytes are not one.
pub fn meta(bytes: &[u8]) -> Option<u64> {
    let mut rest = bytes;
    while !rest.is_empty() {
        let (number, _) = next_field(&mut rest)?;
        if matches!(number, field::trace::CALLS | field::trace::LATE_RETURNS | field::trace::CHUNKS) {
            return None;
        }
    }
    weigh(TRACE, bytes)
}

/// The weight of a call. `None` where the bytes are not one.
pub fn call(bytes: &[u8]) -> Option<u64> {
    weigh(CALL, bytes)
}

fn weigh(shape: Shape, mut bytes: &[u8]) -> Option<u64> {
    let Shape::Message(fields) = shape else {
        // Each varint ends with the only one of its bytes that is below 0x80.
        let count = bytes.iter().filter(|&&byte| byte < 0x80).count();
        return Some(NUMBER_BYTES * count as u64);
    };
    let mut weight = 0;
    while !bytes.is_empty() {
        weight += match next_field(&mut bytes)? {
            (_, Field::Number(_)) => NUMBER_BYTES,
            (number, Field::Bytes(inner)) => match fields.iter().find(|entry| entry.0 == number) {
                Some(&(_, shape)) => ITEM_BYTES + weigh(shape, inner)?,
                None => STRING_BYTES + inner.len() as u64,
            },
        };
    }
    Some(weight)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{KernelInfo, KernelParameter, Remark, Trace};
    use crate::{Call, Message};

    #[test]
    fn empty_structs_deep_in_a_call_weigh_what_they_take_in_memory() {
        let mut heavy = Call::default();
        let parameters = vec![KernelParameter::default(); 1000];
        heavy.facts_mut().kernels.push(KernelInfo { parameters, ..KernelInfo::default() });
        let weight = call(&heavy.encode_to_vec()).unwrap();
        assert!(weight >= 2 * 1000 * size_of::<KernelParameter>() as u64);
    }

    #[test]
    fn a_meta_frame_may_not_hold_calls() {
        let mut frame = Trace { remarks: vec![Remark::default()], ..Trace::default() };
        assert_eq!(meta(&frame.encode_to_vec()), Some(ITEM_BYTES));
        frame.calls.push(Call::default());
        assert_eq!(meta(&frame.encode_to_vec()), None);
    }
}

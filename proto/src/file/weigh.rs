//! Bounds the memory that a message will take before it is decoded. Two bytes of protobuf can stand
//! for a struct of two hundred, so a limit on the encoded size alone would not hold.

use super::frame::{Field, next_field};

/// More than any struct of the schema takes as an item of a growing list.
const ITEM_BYTES: u64 = 320;

#[derive(Clone, Copy)]
enum Shape {
    /// A message, with the fields that are more than plain bytes.
    Message(&'static [(u64, Shape)]),
    /// Packed varints: each byte may become eight, in a list that grows by doubling.
    Numbers,
    /// Not allowed here.
    Misplaced,
}
use Shape::{Message, Misplaced, Numbers};

const FLAT: Shape = Message(&[]);
const LIST: Shape = Message(&[(1, Numbers)]);
const VALUE: Shape = Message(&[(3, LIST), (4, LIST), (6, FLAT), (7, LIST), (9, FLAT)]);
const INCLUDES: Shape = Message(&[(1, FLAT), (2, FLAT)]);
const KERNEL: Shape = Message(&[(4, FLAT), (6, Numbers)]);
const RECIPE: Shape = Message(&[(1, Message(&[(3, INCLUDES)]))]);
const FACTS: Shape = Message(&[(1, Numbers), (2, KERNEL), (4, INCLUDES), (5, RECIPE), (14, FLAT), (15, FLAT)]);
const DATA: Shape = Message(&[(5, Message(&[(2, Numbers)])), (6, Numbers)]);
const CALL: Shape = Message(&[(3, VALUE), (4, Message(&[(2, VALUE)])), (10, DATA), (12, Numbers), (15, FACTS)]);
const META: Shape = Message(&[
    (1, Message(&[(10, Message(&[(11, FLAT)]))])),
    (2, FLAT),
    (3, Message(&[(3, Message(&[(2, VALUE)])), (4, Message(&[(3, Numbers)]))])),
    (4, Misplaced),
    (5, Misplaced),
    (6, Misplaced),
    (7, FLAT),
    (8, Message(&[(4, Message(&[(2, FLAT), (3, FLAT)]))])),
    (9, Message(&[(3, Numbers)])),
    (10, Message(&[(5, Numbers)])),
]);

fn weigh(shape: Shape, mut bytes: &[u8]) -> Option<u64> {
    let fields = match shape {
        Message(fields) => fields,
        Numbers => return Some(16 * bytes.iter().filter(|&&byte| byte < 0x80).count() as u64),
        Misplaced => return None,
    };
    let mut weight = 0;
    while !bytes.is_empty() {
        weight += match next_field(&mut bytes)? {
            (_, Field::Number(_)) => 16,
            (field, Field::Bytes(inner)) => match fields.iter().find(|entry| entry.0 == field) {
                Some(&(_, shape)) => ITEM_BYTES + weigh(shape, inner)?,
                None => 48 + inner.len() as u64,
            },
        };
    }
    Some(weight)
}

/// `None` where the bytes are not such a message.
pub fn meta(bytes: &[u8]) -> Option<u64> {
    weigh(META, bytes)
}

pub fn call(bytes: &[u8]) -> Option<u64> {
    weigh(CALL, bytes)
}

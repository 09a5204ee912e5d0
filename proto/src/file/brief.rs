//! Reads the arguments of a simple call where they lie, with no allocation.

use super::frame::{Field, next_field};
use crate::Id;
use crate::wire::field;

/// As many as a launch has.
const MAX_ARGUMENTS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BriefValue<'a> {
    Null,
    Number(u64),
    Object(Id),
    Bytes(&'a [u8]),
    /// Up to three numbers, and zeros after them.
    Sizes([u64; 3]),
}

#[non_exhaustive]
pub struct Brief<'a> {
    pub thread: u32,
    /// Null after the last.
    pub arguments: [BriefValue<'a>; MAX_ARGUMENTS],
    /// The fields that hold them.
    pub encoded_arguments: &'a [u8],
}

impl<'a> Brief<'a> {
    /// `None` where an argument is of another kind, or the arguments are not one run of fields.
    #[inline]
    pub(super) fn of(message: &'a [u8]) -> Option<Self> {
        let mut brief = Self { thread: 0, arguments: [BriefValue::Null; MAX_ARGUMENTS], encoded_arguments: &[] };
        let mut count = 0;
        let mut run = 0..0;
        let mut rest = message;
        while !rest.is_empty() {
            let start = message.len() - rest.len();
            match next_field(&mut rest)? {
                (field::call::THREAD, Field::Number(thread)) => brief.thread = thread as u32,
                (field::call::ARGUMENTS, Field::Bytes(value)) if count == 0 || start == run.end => {
                    *brief.arguments.get_mut(count)? = value_of(value)?;
                    run = if count == 0 { start } else { run.start }..message.len() - rest.len();
                    count += 1;
                }
                (field::call::ARGUMENTS | field::call::OUTPUTS, _) => return None,
                _ => {}
            }
        }
        brief.encoded_arguments = &message[run];
        Some(brief)
    }
}

#[inline(always)]
fn value_of(mut message: &[u8]) -> Option<BriefValue<'_>> {
    if message.is_empty() {
        return Some(BriefValue::Null);
    }
    let value = match next_field(&mut message)? {
        (field::value::NUMBER, Field::Number(number)) => BriefValue::Number(number),
        (field::value::OBJECT, Field::Number(id)) => BriefValue::Object(Id(id)),
        (field::value::BYTES, Field::Bytes(bytes)) => BriefValue::Bytes(bytes),
        (field::value::NUMBERS, Field::Bytes(list)) => BriefValue::Sizes(sizes_of(list)?),
        _ => return None,
    };
    if message.is_empty() { Some(value) } else { None }
}

fn sizes_of(mut list: &[u8]) -> Option<[u64; 3]> {
    let (field::numbers::ITEMS, Field::Bytes(mut packed)) = next_field(&mut list)? else { return None };
    let mut sizes = [0; 3];
    for size in &mut sizes {
        if !packed.is_empty() {
            *size = prost::encoding::decode_varint(&mut packed).ok()?;
        }
    }
    if packed.is_empty() && list.is_empty() { Some(sizes) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Call, Message, Value};

    #[test]
    fn simple_arguments_are_read_and_any_other_is_refused() {
        let arguments = vec![
            Value::of_object(Id(24)),
            Value::of_number(300),
            Value::NULL,
            Value::of_numbers([7, 1 << 40]),
            Value::of_bytes([1]),
        ];
        let only_arguments = Call { arguments: arguments.clone(), ..Call::default() };
        let bytes = Call { function: 59, thread: 2, status: Some(0), ..only_arguments.clone() }.encode_to_vec();
        let brief = Brief::of(&bytes).unwrap();
        use BriefValue::*;
        assert_eq!(
            brief.arguments[..6],
            [Object(Id(24)), Number(300), Null, Sizes([7, 1 << 40, 0]), Bytes(&[1]), Null]
        );
        assert_eq!((brief.thread, brief.encoded_arguments), (2, &only_arguments.encode_to_vec()[..]));
        for other in [vec![Value::OPAQUE], vec![Value::of_numbers([1; 4])], vec![Value::NULL; 10]] {
            assert!(Brief::of(&Call { arguments: other, ..Call::default() }.encode_to_vec()).is_none());
        }
    }
}

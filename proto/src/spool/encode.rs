//! Writes the halves of a `Call` message without building one: the layer's hot path allocates nothing.

use prost::Message;
use prost::encoding::{encode_varint, encoded_len_varint};

use crate::schema::Output;
use crate::schema::value::Kind;
use crate::wire::{bytes_key, field, varint_key};
use crate::{Api, Call, Id, Value};

// The keys of a call's fields.
const FUNCTION: u8 = varint_key(field::call::FUNCTION);
const THREAD: u8 = varint_key(field::call::THREAD);
const ARGUMENT: u8 = bytes_key(field::call::ARGUMENTS);
const OUTPUT: u8 = bytes_key(field::call::OUTPUTS);
const STATUS: u8 = varint_key(field::call::STATUS);
const RESULT: u8 = varint_key(field::call::RESULT);
const ORIGIN: u8 = varint_key(field::call::ORIGIN);
const PARENT: u8 = varint_key(field::call::PARENT);

// The keys of a value's fields, and of the list in `NUMBERS`.
const NUMBER: u8 = varint_key(field::value::NUMBER);
const OBJECT: u8 = varint_key(field::value::OBJECT);
const NUMBERS: u8 = bytes_key(field::value::NUMBERS);
const BYTES: u8 = bytes_key(field::value::BYTES);
const ITEMS: u8 = bytes_key(field::numbers::ITEMS);

/// The second half of a call that gave nothing but `CL_SUCCESS`.
pub const SUCCESS: [u8; 2] = [STATUS, 0];

#[derive(Default)]
pub struct CallEncoder(Vec<u8>);

impl CallEncoder {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline(always)]
    fn field(&mut self, key: u8, number: u64) {
        if number < 0x80 {
            self.0.extend_from_slice(&[key, number as u8]);
        } else {
            self.0.push(key);
            encode_varint(number, &mut self.0);
        }
    }

    #[inline]
    fn field_unless_zero(&mut self, key: u8, number: u64) {
        if number != 0 {
            self.field(key, number);
        }
    }

    /// Starts the first half. The arguments follow, in order.
    #[inline]
    pub fn begin_entry(&mut self, api: Api, thread: u32, parent: u64) {
        self.0.clear();
        self.field_unless_zero(FUNCTION, api as u64);
        self.field_unless_zero(THREAD, thread.into());
        self.field_unless_zero(PARENT, parent);
    }

    #[inline(always)]
    fn scalar(&mut self, key: u8, number: u64) {
        if number < 0x80 {
            self.0.extend_from_slice(&[ARGUMENT, 2, key, number as u8]);
        } else {
            self.0.extend_from_slice(&[ARGUMENT, 1 + encoded_len_varint(number) as u8, key]);
            encode_varint(number, &mut self.0);
        }
    }

    #[inline]
    pub fn null(&mut self) {
        self.field(ARGUMENT, 0);
    }

    #[inline]
    pub fn number(&mut self, number: u64) {
        self.scalar(NUMBER, number);
    }

    #[inline]
    pub fn object(&mut self, id: Id) {
        if id.is_null() { self.null() } else { self.scalar(OBJECT, id.0) }
    }

    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        let length = bytes.len() as u64;
        self.field(ARGUMENT, 1 + encoded_len_varint(length) as u64 + length);
        self.field(BYTES, length);
        self.0.extend_from_slice(bytes);
    }

    /// A list that is not empty.
    #[inline]
    pub fn numbers(&mut self, numbers: impl Iterator<Item = u64> + Clone) {
        let packed: u64 = numbers.clone().map(|number| encoded_len_varint(number) as u64).sum();
        let list = 1 + encoded_len_varint(packed) as u64 + packed;
        self.field(ARGUMENT, 1 + encoded_len_varint(list) as u64 + list);
        self.field(NUMBERS, list);
        self.field(ITEMS, packed);
        for number in numbers {
            encode_varint(number, &mut self.0);
        }
    }

    #[inline]
    pub fn value(&mut self, value: &Value) {
        match &value.kind {
            None => self.null(),
            Some(Kind::Number(number)) => self.number(*number),
            Some(Kind::Object(id)) => self.scalar(OBJECT, *id),
            Some(Kind::Bytes(bytes)) => self.bytes(bytes),
            Some(_) => {
                self.field(ARGUMENT, value.encoded_len() as u64);
                value.encode_raw(&mut self.0);
            }
        }
    }

    /// Arguments as another call has them.
    #[inline]
    pub fn encoded_arguments(&mut self, fields: &[u8]) {
        self.0.extend_from_slice(fields);
    }

    /// In a replay: the call that this one stands for.
    #[inline]
    pub fn origin(&mut self, call: u64) {
        self.field_unless_zero(ORIGIN, call);
    }

    /// Starts the second half.
    #[inline]
    pub fn begin_return(&mut self, status: i32, result: Id) {
        self.0.clear();
        let zigzag = (status << 1 ^ status >> 31) as u32;
        self.field(STATUS, zigzag.into());
        self.field_unless_zero(RESULT, result.0);
    }

    pub fn output(&mut self, parameter: usize, value: Value) {
        let output = Output { parameter: parameter as u32, value: Some(value) };
        self.field(OUTPUT, output.encoded_len() as u64);
        output.encode_raw(&mut self.0);
    }

    /// Adds the fields that `rest` has: data, facts and the like.
    pub fn merge(&mut self, rest: &Call) {
        rest.encode_raw(&mut self.0);
    }
}

/// The fields that only the collector knows. They come last and together, which compresses best.
#[cfg(feature = "file")]
pub struct Times {
    /// Three fields, each with a key and up to ten bytes.
    bytes: [u8; 3 * 11],
    length: usize,
}

#[cfg(feature = "file")]
impl Times {
    #[inline(always)]
    pub fn new(gap: i64, duration: u64, overlap: u64) -> Self {
        const OVERLAP: u8 = varint_key(field::call::OVERLAP);
        const GAP: u8 = varint_key(field::call::GAP);
        const DURATION: u8 = varint_key(field::call::DURATION);
        let mut bytes = [0; 3 * 11];
        let mut length = 0;
        let zigzag_gap = (gap << 1 ^ gap >> 63) as u64;
        for (key, mut number) in [(OVERLAP, overlap), (GAP, zigzag_gap), (DURATION, duration)] {
            // A field of 0 is left out: its key is written, but not counted.
            bytes[length] = key;
            length += usize::from(number != 0);
            while number != 0 {
                bytes[length] = number as u8 & 0x7f | u8::from(number >= 0x80) << 7;
                length += 1;
                number >>= 7;
            }
        }
        Self { bytes, length }
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_halves_decode_as_one_call(
            number: u64, shift in 0..64u32, object in 1..u64::MAX, status: i32, thread: u32,
            bytes in proptest::collection::vec(any::<u8>(), 0..300),
        ) {
            let mut encoder = CallEncoder::new();
            encoder.begin_entry(Api::clSetKernelArg, thread, number);
            encoder.object(Id(object));
            encoder.number(number >> shift);
            encoder.null();
            encoder.bytes(&bytes);
            encoder.numbers([number, object].into_iter());
            let mut joined = encoder.as_bytes().to_vec();
            encoder.begin_return(status, Id(object));
            encoder.output(2, Value::of_numbers([number]));
            joined.extend(encoder.as_bytes());
            joined.extend(Times::new(status.into(), number >> shift, 0).as_bytes());

            let mut call = Call::decode(&joined[..]).unwrap();
            call.settle_outputs();
            let arguments = vec![
                Value::of_object(Id(object)), Value::of_number(number >> shift), Value::of_numbers([number]), Value::of_bytes(bytes),
                Value::of_numbers([number, object]),
            ];
            let expected = Call {
                function: 38, thread, parent: number, arguments, status: Some(status), result: object, ..Call::default()
            };
            prop_assert_eq!(call, Call { gap: status.into(), duration: number >> shift, ..expected });
        }
    }
}

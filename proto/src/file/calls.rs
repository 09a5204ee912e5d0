//! Reads calls one at a time, each made whole: numbered, timed, and with its late return merged in.

use prost::Message;

use super::frame::{Field, next_field};
use super::reader::{Buffers, Frame};
use super::{Brief, Damage, Trace, weigh};
use crate::api::MAX_PARAMETERS;
use crate::wire::{bytes_key, field, varint_key};
use crate::{Api, Call, Id, Param, Value};

/// The most memory that one decoded call may take.
const MAX_CALL_WEIGHT: u64 = 96 << 20;

const ARGUMENT_KEY: u8 = bytes_key(field::call::ARGUMENTS);

/// Anything shorter cannot reach that weight.
const LIGHT_BYTES: usize = 4096;

/// Ends at the last whole call. [`Trace::known_damage`] then tells whether that was early.
pub struct Calls {
    trace: Trace,
    buffers: Buffers,
    /// The index of the frame after the one in `plain`.
    next_frame: usize,
    plain: Vec<u8>,
    position: usize,
    left_in_frame: u32,
    number: u64,
    first: u64,
    start: u64,
}

/// A call that succeeded, returned no object, and has no data, facts or unfinished command.
#[derive(Clone, Copy, Default)]
pub struct Outline {
    pub function: u32,
    pub number: u64,
    pub origin: u64,
    gap: i64,
    length: usize,
}

/// The bytes of the next length-delimited field, which must have that number.
fn expect_field<'a>(message: &mut &'a [u8], number: u64) -> Option<&'a [u8]> {
    match next_field(message)? {
        (found, Field::Bytes(bytes)) if found == number => Some(bytes),
        _ => None,
    }
}

fn merge(call: &mut Call, bytes: Option<&[u8]>, frame: &Frame) -> Result<(), Damage> {
    let bytes = bytes.ok_or_else(|| frame.damage("a frame does not hold the calls that its label counts"))?;
    if bytes.len() > LIGHT_BYTES && weigh::call(bytes).is_none_or(|weight| weight > MAX_CALL_WEIGHT) {
        return Err(frame.damage("a call is malformed or larger than the format's limit"));
    }
    decode(call, bytes).map_err(|error| frame.damage(error.to_string()))
}

/// Undoes the zigzag encoding of a `sint32` or `sint64`.
fn signed(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

/// As `Message::merge`, with a short cut for the fields that every call has.
fn decode(call: &mut Call, mut message: &[u8]) -> Result<(), prost::DecodeError> {
    while !message.is_empty() {
        let before = message;
        match next_field(&mut message) {
            Some((field::call::FUNCTION, Field::Number(function))) => call.function = function as u32,
            Some((_, Field::Bytes(value))) if before[0] == ARGUMENT_KEY => call.arguments.push(decode_value(value)?),
            Some((field::call::STATUS, Field::Number(status))) => {
                call.status = Some(signed((status as u32).into()) as i32);
            }
            Some((field::call::GAP, Field::Number(gap))) => call.gap = signed(gap),
            Some((field::call::DURATION, Field::Number(duration))) => call.duration = duration,
            Some(_) => call.merge(&before[..before.len() - message.len()])?,
            None => return call.merge(before),
        }
    }
    Ok(())
}

/// As `Value::decode`, with a short cut for the values whose number or length is one byte.
#[inline(always)]
fn decode_value(bytes: &[u8]) -> Result<Value, prost::DecodeError> {
    const NUMBER: u8 = varint_key(field::value::NUMBER);
    const OBJECT: u8 = varint_key(field::value::OBJECT);
    const BYTES: u8 = bytes_key(field::value::BYTES);
    match *bytes {
        [] => Ok(Value::NULL),
        [NUMBER, number @ ..0x80] => Ok(Value::of_number(number.into())),
        [OBJECT, id @ 1..0x80] => Ok(Value::of_object(Id(id.into()))),
        [BYTES, length @ ..0x80, ref rest @ ..] if rest.len() == usize::from(length) => Ok(Value::of_bytes(rest)),
        _ => Value::decode(bytes),
    }
}

/// The second half of a call, out of the frame that holds its late return.
fn late_half(mut frame: &[u8]) -> Option<&[u8]> {
    let mut late = expect_field(&mut frame, field::trace::LATE_RETURNS)?;
    let _call_number = next_field(&mut late)?;
    expect_field(&mut late, field::late_return::REST)
}

impl Calls {
    /// Starting later than call 1 skips whole frames; times then count from the first frame read.
    pub(super) fn new(trace: Trace, first: u64) -> Self {
        let frames = &trace.index().calls;
        let next_frame = frames.partition_point(|frame| frame.label.first + u64::from(frame.label.count) <= first);
        let buffers = Buffers::default();
        let plain = Vec::new();
        Self { trace, buffers, next_frame, plain, position: 0, left_in_frame: 0, number: 0, first, start: 0 }
    }

    /// Reads the next call into `call`, reusing its memory. False at the end.
    pub fn read_into(&mut self, call: &mut Call) -> bool {
        loop {
            match self.read(call) {
                Ok(true) if call.number < self.first => {}
                Ok(found) => {
                    self.fit_handle_size(call);
                    return found;
                }
                Err(damage) => {
                    self.trace.report(damage);
                    self.next_frame = usize::MAX;
                    self.left_in_frame = 0;
                    return false;
                }
            }
        }
    }

    /// The next call's outline, where that says all but its arguments. This allocates nothing.
    #[inline]
    pub fn peek(&self) -> Option<Outline> {
        if self.left_in_frame == 0 {
            return None;
        }
        let mut rest = self.plain.get(self.position..)?;
        let mut message = expect_field(&mut rest, field::trace::CALLS)?;
        let length = self.plain.len() - self.position - rest.len();
        let mut outline = Outline { number: self.number, length, ..Outline::default() };
        let mut succeeded = false;
        while !message.is_empty() {
            match next_field(&mut message)? {
                (field::call::FUNCTION, Field::Number(function)) => outline.function = function as u32,
                (field::call::STATUS, Field::Number(0)) => succeeded = true,
                (field::call::GAP, Field::Number(gap)) => outline.gap = signed(gap),
                (field::call::ORIGIN, Field::Number(origin)) => outline.origin = origin,
                (field::call::THREAD | field::call::ARGUMENTS | field::call::OUTPUTS, _) => {}
                (field::call::DURATION | field::call::OVERLAP | field::call::PARENT | field::call::STACK, _) => {}
                _ => return None,
            }
        }
        if succeeded { Some(outline) } else { None }
    }

    /// The arguments of the call that [`Self::peek`] has just given, if they are simple.
    #[inline]
    pub fn peek_arguments(&self) -> Option<Brief<'_>> {
        Brief::of(expect_field(&mut self.plain.get(self.position..)?, field::trace::CALLS)?)
    }

    /// Goes past the call that [`Self::peek`] has just given.
    #[inline]
    pub fn pass_over(&mut self, outline: Outline) {
        self.start = self.start.wrapping_add_signed(outline.gap);
        self.position += outline.length;
        self.number += 1;
        self.left_in_frame -= 1;
    }

    /// A handle that is passed to a kernel has this system's size, whatever the recorded process's was.
    fn fit_handle_size(&self, call: &mut Call) {
        let other = if usize::BITS == 64 { 4 } else { 8 };
        let is_foreign = self.trace.header().word_size == other && call.api() == Api::clSetKernelArg;
        if is_foreign && call.int(Param::size) == u64::from(other) && !call.id(Param::value).is_null() {
            call.set(Param::size, Value::of_number(size_of::<usize>() as u64));
        }
    }

    fn read(&mut self, call: &mut Call) -> Result<bool, Damage> {
        let index = self.trace.index();
        while self.left_in_frame == 0 {
            let Some(frame) = index.calls.get(self.next_frame) else { return Ok(false) };
            self.trace.read_frame(frame, &mut self.buffers, &mut self.plain)?;
            self.next_frame += 1;
            self.position = 0;
            self.left_in_frame = frame.label.count;
            self.number = frame.label.first;
        }
        let frame = &index.calls[self.next_frame - 1];
        let mut rest = &self.plain[self.position..];
        call.clear();
        merge(call, expect_field(&mut rest, field::trace::CALLS), frame)?;
        self.position = self.plain.len() - rest.len();
        if call.in_flight()
            && let Some(frame) = index.returns.get(&self.number)
        {
            let mut plain = Vec::new();
            self.trace.read_frame(frame, &mut self.buffers, &mut plain)?;
            merge(call, late_half(&plain), frame)?;
        }
        if call.api() != Api::unknownFunction {
            call.arguments.resize(call.api().parameters().len(), Value::NULL);
        }
        call.settle_outputs();
        self.start = self.start.wrapping_add_signed(call.gap);
        call.number = self.number;
        call.start = self.start;
        self.number += 1;
        self.left_in_frame -= 1;
        Ok(true)
    }
}

impl Iterator for Calls {
    type Item = Call;

    fn next(&mut self) -> Option<Call> {
        let mut call = Call { arguments: Vec::with_capacity(MAX_PARAMETERS / 2 + 1), ..Call::default() };
        if self.read_into(&mut call) { Some(call) } else { None }
    }
}

//! Changes a trace field by field. Changing bytes alone seldom makes a number much larger, since
//! every length round it would have to change too.

use cltrace_proto::schema::value::Kind;
use cltrace_proto::schema::{Output, Trace};
use cltrace_proto::{Api, Call, Message, Value};
use twox_hash::XxHash3_64;

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = XxHash3_64::oneshot(&self.0.to_le_bytes());
        self.0 as usize % limit.max(1)
    }

    fn pick<'a, T>(&mut self, items: &'a mut [T]) -> Option<&'a mut T> {
        let index = self.below(items.len());
        items.get_mut(index)
    }

    /// Small numbers are also ids; the others lie at the edges of the integer types.
    fn number(&mut self) -> u64 {
        let edge = 1u64 << self.below(64);
        [self.below(4) as u64, self.below(80) as u64, edge, edge - 1, edge.wrapping_neg()][self.below(5)]
    }

    fn numbers(&mut self) -> Vec<u64> {
        (0..self.below(5)).map(|_| self.number()).collect()
    }

    fn change(&mut self, value: &mut Value) {
        match &mut value.kind {
            _ if self.below(8) == 0 => {
                *value = [Value::NULL, Value::of_numbers(self.numbers()), Value::of_number(self.number())]
                    [self.below(3)]
                .clone()
            }
            Some(Kind::Number(number)) => *number = self.number(),
            Some(Kind::Object(id)) => *id = (self.below(4) as u64) << 4 | *id & 15,
            Some(Kind::Numbers(list) | Kind::Objects(list) | Kind::Pointers(list)) => {
                let number = self.number();
                self.pick(&mut list.items).into_iter().for_each(|item| *item = number);
            }
            _ => value.kind = Some(Kind::Object(self.below(80) as u64)),
        }
    }
}

fn change_trace(trace: &mut Trace, dice: &mut Dice) -> Option<()> {
    let index = dice.below(trace.calls.len());
    let other = dice.below(trace.calls.len());
    let call: &mut Call = trace.calls.get_mut(index)?;
    match dice.below(16) {
        0 => *call = call.through(Api::ALL[dice.below(Api::ALL.len())]),
        1 => call.status = [None, Some(0), Some(-(dice.below(70) as i32))][dice.below(3)],
        2 => call.result = dice.below(80) as u64,
        3 => dice.pick(&mut call.data)?.spans = dice.numbers(),
        4 => dice.pick(&mut call.data)?.payload.as_mut()?.size = dice.number(),
        5 => dice.pick(&mut call.data)?.offset = dice.number(),
        6 => call
            .outputs
            .push(Output { parameter: dice.below(12) as u32, value: Some(Value::of_numbers(dice.numbers())) }),
        7 => trace.calls.swap(index, other),
        8 => trace.calls[other] = call.clone(),
        9 => {
            let properties = &mut dice.pick(&mut trace.devices)?.properties;
            let value = dice.pick(properties)?.value.as_mut()?;
            dice.change(value);
        }
        _ => {
            let value = dice.pick(&mut call.arguments)?;
            dice.change(value);
        }
    }
    Some(())
}

/// Every other time, and for bytes that are no trace, it leaves the work to libFuzzer.
pub fn mutate(bytes: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut dice = Dice(seed.into());
    if let Some(mut trace) = (seed % 2 == 0).then(|| Trace::decode(&bytes[..size]).ok()).flatten() {
        (0..=dice.below(3)).for_each(|_| _ = change_trace(&mut trace, &mut dice));
        let encoded = trace.encode_to_vec();
        if encoded.len() <= max_size {
            bytes[..encoded.len()].copy_from_slice(&encoded);
            return encoded.len();
        }
    }
    libfuzzer_sys::fuzzer_mutate(bytes, size, max_size)
}

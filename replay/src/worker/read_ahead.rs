//! Decompresses large inputs on another thread, ahead of the player. Calls and small inputs are
//! quicker to read where they are used than to hand from one core to another.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Payload;
use cltrace_proto::{Call, Param};
use crossbeam_channel::{Receiver, bounded};

use super::block::Block;

/// A larger input is read when it is needed, so that no two are in memory at once.
const AHEAD_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=64 << 20;

pub struct ReadAhead(Receiver<Option<Block>>);

/// The address modulo 4096 that the program's memory had.
pub fn misalignment(call: &Call) -> u64 {
    call.get(Param::host).pointer().or(call.get(Param::source).pointer()).map_or(0, |pointer| pointer.offset)
}

#[inline]
fn large_input(call: &Call) -> Option<&Payload> {
    call.input().map(|data| data.payload()).filter(|payload| AHEAD_BYTES.contains(&payload.size))
}

impl ReadAhead {
    pub fn start(trace: &Trace) -> Self {
        let mut calls = trace.calls();
        let mut contents = trace.contents();
        let (sender, receiver) = bounded(0);
        let summary = trace.ending().and_then(|ending| ending.summary.as_ref());
        if summary.is_some_and(|summary| summary.chunk_bytes < *AHEAD_BYTES.start()) {
            return Self(receiver);
        }
        std::thread::spawn(move || {
            let mut call = Call::default();
            while calls.read_into(&mut call) {
                if let Some(payload) = large_input(&call) {
                    let block = Block::of_payload(&mut contents, payload, misalignment(&call));
                    if sender.send(block.ok()).is_err() {
                        break;
                    }
                }
                // Calls that have an outline hold no data, and need no decoding.
                while let Some(outline) = calls.peek() {
                    calls.pass_over(outline);
                }
            }
        });
        Self(receiver)
    }

    /// The call's input, where it has been read ahead. Every call must be asked for, in order.
    #[inline]
    pub fn input_of(&self, call: &Call) -> Option<Block> {
        large_input(call)?;
        self.0.recv().ok()?
    }
}

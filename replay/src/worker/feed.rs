//! Reads calls and decompresses their inputs on another thread, ahead of the player.

use cltrace_proto::Call;
use cltrace_proto::file::Trace;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::block::Block;

const BATCH_CALLS: usize = 256;
const BATCH_BYTES: u64 = 4 << 20;

/// A larger input is read when it is needed, so that no two are in memory at once.
const MAX_AHEAD_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Item {
    pub call: Call,
    /// The call's input, where it has been read ahead.
    pub input: Option<Block>,
}

/// Batches go round, so that the calls in them keep their memory.
pub struct Feed {
    pub full: Receiver<Vec<Item>>,
    pub used: Sender<Vec<Item>>,
}

/// The address modulo 4096 that the program's memory had.
pub fn misalignment(call: &Call) -> u64 {
    call.get("host").pointer().or(call.get("source").pointer()).map_or(0, |pointer| pointer.offset)
}

pub fn start(trace: &Trace, last_call: u64) -> Feed {
    let (mut calls, mut contents) = (trace.calls(), trace.contents());
    let ((filled, full), (used, returned)) = (bounded(0), bounded::<Vec<Item>>(4));
    std::thread::spawn(move || {
        loop {
            let (mut batch, mut count, mut bytes) = (returned.try_recv().unwrap_or_default(), 0, 0);
            batch.resize_with(BATCH_CALLS, Item::default);
            for Item { call, input } in &mut batch {
                if bytes >= BATCH_BYTES || !calls.read_into(call) || (last_call != 0 && call.number > last_call) {
                    break;
                }
                let payload = call.input().map(|data| data.payload()).filter(|payload| payload.size <= MAX_AHEAD_BYTES);
                *input = payload.and_then(|payload| Block::of_payload(&mut contents, payload, misalignment(call)).ok());
                bytes += payload.map_or(0, |payload| payload.size) + if call.facts.is_some() { 64 << 10 } else { 0 };
                count += 1;
            }
            batch.truncate(count);
            if count == 0 || filled.send(batch).is_err() {
                break;
            }
        }
    });
    Feed { full, used }
}

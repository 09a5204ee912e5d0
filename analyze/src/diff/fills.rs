//! Tells unwritten bytes from written ones, by two runs whose fresh memory was filled with two patterns.

use cltrace_proto::file::{Calls, Contents, Trace};
use cltrace_proto::payload::{push_range, ranges};
use cltrace_proto::schema::Unwritten;
use cltrace_proto::{Call, Data};

use super::payloads::Chunk;

/// As floats both are ordinary numbers, and sums or products of them differ too.
pub const PATTERNS: [u8; 2] = [0x3d, 0x42];

/// A chunk with more spans than this has them joined, and a trace holds at most this many in all.
const MAX_CHUNK_SPANS: usize = 64;
const MAX_SPANS: usize = 400_000;

/// The results of a replay by their place, which is the same in every replay of a trace.
pub struct Results {
    calls: Calls,
    call: Call,
    /// How many came before `call`.
    before: u64,
}

impl Results {
    pub fn new(trace: &Trace) -> Self {
        Self { calls: trace.calls(), call: Call::default(), before: 0 }
    }

    /// Places must be asked for in order.
    pub fn at(&mut self, place: u64) -> Option<&Data> {
        loop {
            let held = self.call.data.iter().filter(|data| data.is_result()).count() as u64;
            if place < self.before + held {
                return self
                    .call
                    .data
                    .iter()
                    .filter(|data| data.is_result())
                    .nth(place.checked_sub(self.before)? as usize);
            }
            self.before += held;
            if !self.calls.read_into(&mut self.call) {
                self.call.data.clear();
                return None;
            }
        }
    }
}

struct Run {
    results: Results,
    contents: Contents,
    chunks: Vec<Chunk>,
    bytes: Vec<u8>,
}

pub struct Fills {
    runs: [Run; 2],
    /// For the compared replay.
    pub unwritten: Vec<Unwritten>,
    spans: usize,
}

/// What the two runs say about one chunk.
#[derive(Default)]
pub struct Verdict {
    /// From the chunk's start.
    pub unwritten: Vec<u64>,
    /// Bytes that were written are not the same in both.
    pub follows_fill: bool,
}

impl Fills {
    pub fn new(runs: &[Trace; 2]) -> Self {
        let run = |trace| Run {
            results: Results::new(trace),
            contents: Trace::contents(trace),
            chunks: vec![],
            bytes: vec![],
        };
        Self { runs: runs.each_ref().map(run), unwritten: Vec::new(), spans: 0 }
    }

    /// Turns to the result that stands for `data`.
    pub(crate) fn turn_to(&mut self, place: u64, data: &Data) {
        for run in &mut self.runs {
            let is_twin = |twin: &&Data| (twin.object, twin.payload().size) == (data.object, data.payload().size);
            run.chunks =
                run.results.at(place).filter(is_twin).map_or(vec![], |twin| Chunk::all(twin.payload()).collect());
        }
    }

    pub(crate) fn chunk(&mut self, index: usize) -> Verdict {
        let [first, second] = &mut self.runs;
        let Some((&x, &y)) = first.chunks.get(index).zip(second.chunks.get(index)).filter(|(x, y)| x.hash != y.hash)
        else {
            return Verdict::default();
        };
        // A chunk that has only a hash is as it was recorded, and so holds no pattern.
        let is_read = x.read(&mut first.contents, &mut first.bytes) && y.read(&mut second.contents, &mut second.bytes);
        let mut verdict = Verdict { unwritten: Vec::new(), follows_fill: !is_read };
        for (at, (&x, &y)) in first.bytes.iter().zip(&second.bytes).enumerate().take_while(|_| is_read) {
            if [x, y] == PATTERNS {
                push_range(&mut verdict.unwritten, at as u64, 1);
            } else {
                verdict.follows_fill |= x != y;
            }
        }
        verdict
    }

    /// Keeps the spans of a result for later comparisons, while there is room.
    pub(crate) fn keep(&mut self, call: u64, data: usize, spans: &[u64]) {
        self.spans += spans.len() / 2 + 4;
        if !spans.is_empty() && self.spans <= MAX_SPANS {
            self.unwritten.push(Unwritten { call, data: data as u32, spans: spans.to_vec() });
        }
    }
}

/// Appends a chunk's spans to a result's. The padding of an array of structs would need millions, so
/// where there are many they are joined across the bytes that are the same in `a` and `b`.
pub(super) fn append_spans(all: &mut Vec<u64>, start: u64, spans: &[u64], a: &[u8], b: &[u8]) {
    let mut end = None;
    for range in ranges(spans) {
        let is_bridged = |&end: &u64| {
            let gap = end as usize..range.start as usize;
            spans.len() > 2 * MAX_CHUNK_SPANS && a.get(gap.clone()) == b.get(gap)
        };
        let from = end.filter(is_bridged).unwrap_or(range.start);
        if all.len() < 2 * MAX_SPANS {
            push_range(all, start + from, range.end - from);
        }
        end = Some(range.end);
    }
}

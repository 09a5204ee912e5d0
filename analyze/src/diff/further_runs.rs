//! Reads the results of further replays of a trace, beside those of the replay that is being compared.

use cltrace_proto::file::{Calls, Contents, Trace};
use cltrace_proto::{Call, Data};

use super::chunks::Chunk;

/// The replays that were made to judge the differences of another.
#[derive(Clone, Default)]
pub struct FurtherRuns {
    /// With fresh memory filled with each of `fills::PATTERNS`, and otherwise like the compared replay.
    pub filled: Option<[Trace; 2]>,
    /// The same, but like the run that it is compared with.
    pub filled_reference: Option<[Trace; 2]>,
    /// Like the compared replay, with the input floats moved by `nudges::STEP`, and by twice that.
    pub nudged: Vec<[Trace; 2]>,
}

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
                let index = place.checked_sub(self.before)? as usize;
                return self.call.data.iter().filter(|data| data.is_result()).nth(index);
            }
            self.before += held;
            if !self.calls.read_into(&mut self.call) {
                self.call.data.clear();
                return None;
            }
        }
    }
}

/// One further replay, turned to one of its results.
pub struct FurtherRun {
    results: Results,
    contents: Contents,
    chunks: Vec<Chunk>,
    bytes: Vec<u8>,
}

impl FurtherRun {
    pub fn new(trace: &Trace) -> Self {
        Self { results: Results::new(trace), contents: trace.contents(), chunks: Vec::new(), bytes: Vec::new() }
    }

    /// Turns to the result that stands for `data`. False where this run has none.
    pub fn turn_to(&mut self, place: u64, data: &Data) -> bool {
        self.chunks.clear();
        let Some(twin) = self.results.at(place) else { return false };
        let is_twin = twin.object == data.object && twin.payload().size == data.payload().size;
        if is_twin {
            self.chunks.extend(Chunk::all(twin.payload()));
        }
        is_twin
    }

    pub fn hash(&self, index: usize) -> Option<u64> {
        Some(self.chunks.get(index)?.hash)
    }

    /// `None` also for a chunk that is as it was recorded, since a further run keeps only its hash.
    pub fn read(&mut self, index: usize) -> Option<&[u8]> {
        let is_read = self.chunks.get(index)?.read(&mut self.contents, &mut self.bytes);
        if is_read { Some(&self.bytes) } else { None }
    }
}

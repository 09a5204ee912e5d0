//! Tells unwritten bytes from written ones, by two runs whose fresh memory was filled with two patterns.

use std::rc::Rc;

use cltrace_proto::Data;
use cltrace_proto::file::Trace;
use cltrace_proto::payload::push_range;

use super::further_runs::FurtherRun;

/// As floats both are ordinary numbers, and sums or products of them differ too.
pub const PATTERNS: [u8; 2] = [0x3d, 0x42];

/// A trace holds at most this many spans of unwritten bytes.
pub const MAX_SPANS: usize = 400_000;

const WORD: usize = 4;

pub struct Fills {
    runs: [FurtherRun; 2],
    /// The hashes of the latest chunk that was read, and what it showed. Large buffers repeat it.
    latest: Option<([u64; 2], Rc<FilledChunk>)>,
}

/// What the two runs say about one chunk.
#[derive(Default)]
pub struct FilledChunk {
    /// Start and length in pairs, from the chunk's start.
    pub unwritten: Vec<u64>,
    /// Bytes that were written are not the same in both.
    pub follows_fill: bool,
}

impl Fills {
    pub fn new(runs: &[Trace; 2]) -> Self {
        Self { runs: runs.each_ref().map(FurtherRun::new), latest: None }
    }

    /// Turns to the result that stands for `data`. False unless both runs have it.
    pub fn turn_to(&mut self, place: u64, data: &Data) -> bool {
        self.runs.each_mut().map(|run| run.turn_to(place, data)) == [true, true]
    }

    pub fn chunk(&mut self, index: usize) -> Rc<FilledChunk> {
        let [first, second] = &mut self.runs;
        let hashes = match (first.hash(index), second.hash(index)) {
            (Some(x), Some(y)) if x != y => [x, y],
            _ => return Rc::default(),
        };
        if let Some((known, chunk)) = &self.latest
            && *known == hashes
        {
            return Rc::clone(chunk);
        }
        // A chunk that has only a hash is as it was recorded, and so holds no pattern.
        let (Some(first), Some(second)) = (first.read(index), second.read(index)) else {
            return Rc::new(FilledChunk { unwritten: Vec::new(), follows_fill: true });
        };
        let mut chunk = FilledChunk::default();
        for (start, (first, second)) in (0..).step_by(WORD).zip(first.chunks(WORD).zip(second.chunks(WORD))) {
            let pairs = first.iter().zip(second).map(|(&x, &y)| [x, y]);
            // In values that vary from run to run, a byte may hold the two patterns by chance.
            if pairs.clone().any(|[x, y]| x != y && [x, y] != PATTERNS) {
                chunk.follows_fill = true;
                continue;
            }
            for (at, pair) in (start..).zip(pairs) {
                if pair == PATTERNS {
                    push_range(&mut chunk.unwritten, at, 1);
                }
            }
        }
        let chunk = Rc::new(chunk);
        self.latest = Some((hashes, Rc::clone(&chunk)));
        chunk
    }
}

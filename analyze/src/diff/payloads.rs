//! Compares two payloads chunk by chunk, reading only the chunks whose hashes differ.

use cltrace_proto::Data;
use cltrace_proto::file::{Contents, Trace};
use cltrace_proto::payload::{CHUNK_BYTES, ranges};
use cltrace_proto::schema::Excuse;
use cltrace_proto::schema::excuse::Reason;

use super::chunks::Chunk;
use super::fills::{Fills, MAX_SPANS};
use super::further_runs::FurtherRuns;
use super::nudges::Nudges;
use super::tolerance::Noise;
use super::unwritten::{Filled, Unwritten, digest};
use super::values::{Judge, Tally, Window};
use super::{Options, spans};
use crate::types::TypeMap;

/// Data, and where its trace holds it.
#[derive(Clone)]
pub struct Held {
    pub data: Data,
    pub holder: u64,
    pub index: usize,
    /// Among the trace's results.
    pub place: u64,
}

pub struct Outcome {
    pub judge: Judge,
    pub tally: Tally,
    pub unwritten: Unwritten,
    /// A chunk that differs also changes with the pattern that fresh memory is filled with.
    pub follows_fill: bool,
    /// Some chunks could not be compared.
    pub is_partial: bool,
    /// How many floats the nudged runs have excused.
    nudged: u64,
    noise: Noise,
}

impl Outcome {
    pub fn differs(&self) -> bool {
        self.tally.first_offset.is_some()
    }
}

pub struct Payloads<'a> {
    traces: [&'a Trace; 2],
    contents: [Contents; 2],
    fills: Option<Fills>,
    reference_fills: Option<Fills>,
    nudges: Nudges,
    /// What the further runs have shown, for the second trace to keep.
    pub excuses: Vec<Excuse>,
    kept_spans: usize,
}

/// Which runs with filled memory have the result at hand.
#[derive(Clone, Copy, PartialEq)]
enum FillEvidence {
    None,
    OfReplay,
    OfBoth,
}

impl<'a> Payloads<'a> {
    pub fn new(traces: [&'a Trace; 2], further: &FurtherRuns) -> Self {
        Self {
            traces,
            contents: traces.map(Trace::contents),
            fills: further.filled.as_ref().map(Fills::new),
            reference_fills: further.filled_reference.as_ref().map(Fills::new),
            nudges: Nudges::new(&further.nudged),
            excuses: Vec::new(),
            kept_spans: 0,
        }
    }

    /// The payloads have hashes, and the same size.
    pub fn compare(&mut self, held: [&Held; 2], types: TypeMap, options: Options) -> Outcome {
        let evidence = self.turn_to(held[1]);
        let mut outcome = self.pass(held, Judge::new(options, types), evidence);
        if outcome.judge.allow_for(&outcome.noise) {
            outcome = self.pass(held, outcome.judge, evidence);
        }
        outcome.tally.elements = outcome.judge.types.value_count(held[0].data.payload().size);
        outcome.tally.tolerated += outcome.nudged;
        outcome.tally.cancelled += outcome.nudged;
        if options.is_default() && self.is_recorded_as_rounding(held) {
            outcome.tally.excuse_as_cancelled();
        }
        self.keep_excuses(held, &outcome, evidence);
        outcome
    }

    fn turn_to(&mut self, replayed: &Held) -> FillEvidence {
        self.nudges.turn_to(replayed.place, &replayed.data);
        let turn = |fills: &mut Option<Fills>| match fills {
            Some(fills) => fills.turn_to(replayed.place, &replayed.data),
            None => false,
        };
        match (turn(&mut self.fills), turn(&mut self.reference_fills)) {
            (true, true) => FillEvidence::OfBoth,
            (true, false) => FillEvidence::OfReplay,
            (false, _) => FillEvidence::None,
        }
    }

    fn pass(&mut self, held: [&Held; 2], judge: Judge, evidence: FillEvidence) -> Outcome {
        let unwritten = match evidence {
            FillEvidence::None => Unwritten::recorded(self.traces, held),
            FillEvidence::OfReplay | FillEvidence::OfBoth => Unwritten::default(),
        };
        let mut outcome = Outcome {
            judge,
            tally: Tally::default(),
            unwritten,
            follows_fill: false,
            is_partial: false,
            nudged: 0,
            noise: Noise::default(),
        };
        let mut carried = Carried::default();
        let [first, second] = held.map(|held| Chunk::all(held.data.payload()));
        for (index, (x, y)) in first.zip(second).enumerate() {
            self.compare_chunk(index, [x, y], evidence, &mut carried, &mut outcome);
        }
        outcome
    }

    fn compare_chunk(
        &mut self,
        index: usize,
        chunks: [Chunk; 2],
        evidence: FillEvidence,
        carried: &mut Carried,
        outcome: &mut Outcome,
    ) {
        let start = (index * CHUNK_BYTES) as u64;
        let end = start + chunks[0].length as u64;
        let (unwritten, follows_fill) = match &mut self.fills {
            Some(replay) if evidence != FillEvidence::None => {
                let follows_fill = replay.chunk(index).follows_fill;
                let reference = if evidence == FillEvidence::OfBoth { self.reference_fills.as_mut() } else { None };
                (outcome.unwritten.measure_chunk(&mut Filled { replay, reference }, index), follows_fill)
            }
            _ => (spans::within(&outcome.unwritten.spans, start..end), false),
        };
        let is_equal = chunks[0].hash == chunks[1].hash;
        let cut = outcome.judge.types.scalar_start(end);
        let is_needed = !is_equal || cut < end || !carried.is_empty();
        let bytes = if is_needed { self.read(chunks) } else { None };
        if evidence != FillEvidence::None {
            outcome.unwritten.keep_chunk(start, &unwritten, |gap| match &bytes {
                Some([left, right]) => left[gap.clone()] == right[gap],
                None => is_equal,
            });
        }
        let differing_before = outcome.tally.differing + outcome.tally.hashed_chunks;
        match bytes {
            Some([left, mut right]) => {
                for range in ranges(&unwritten).map(|range| range.start as usize..range.end as usize) {
                    right[range.clone()].copy_from_slice(&left[range]);
                }
                outcome.nudged += self.nudges.excuse(index, start, &outcome.judge.types, &left, &mut right);
                carried.compare(start, [left, right], cut, outcome);
            }
            None => {
                carried.compare(start, Default::default(), start, outcome);
                if !is_equal {
                    self.note_unread_chunk(start, end, &unwritten, outcome);
                }
            }
        }
        if outcome.tally.differing + outcome.tally.hashed_chunks > differing_before {
            outcome.follows_fill |= follows_fill;
        }
    }

    fn read(&mut self, chunks: [Chunk; 2]) -> Option<[Vec<u8>; 2]> {
        let mut left = Vec::new();
        let mut right = Vec::new();
        if !chunks[0].read(&mut self.contents[0], &mut left) {
            return None;
        }
        // A replay may keep only the hash of a chunk that is as recorded.
        if chunks[0].hash == chunks[1].hash {
            right.clone_from(&left);
        } else if !chunks[1].read(&mut self.contents[1], &mut right) {
            return None;
        }
        Some([left, right])
    }

    /// Hashes alone show a difference, unless unwritten bytes or damage may be behind it.
    fn note_unread_chunk(&self, start: u64, end: u64, unwritten: &[u64], outcome: &mut Outcome) {
        let is_damaged = self.traces.iter().any(|trace| trace.known_damage().is_some());
        if unwritten.is_empty() && !is_damaged {
            outcome.tally.hashed_chunks += 1;
            outcome.tally.first_offset.get_or_insert(start);
        } else if unwritten != [0, end - start] {
            outcome.is_partial = true;
        }
    }

    /// Whether one result is on record as within rounding of the other, or both of the same third.
    fn is_recorded_as_rounding(&self, held: [&Held; 2]) -> bool {
        let references = [0, 1].map(|side| {
            let excuses = self.traces[side].excuses(held[side].holder, held[side].index);
            Some(excuses.iter().find(|excuse| excuse.reason() == Reason::Rounding)?.reference)
        });
        let is_of_other = |side: usize| references[side] == Some(digest(held[1 - side].data.payload()));
        references != [None, None] && (references[0] == references[1] || is_of_other(0) || is_of_other(1))
    }

    fn keep_excuses(&mut self, held: [&Held; 2], outcome: &Outcome, evidence: FillEvidence) {
        let excuse = |reason: Reason| Excuse {
            call: held[1].holder,
            data: held[1].index as u32,
            reason: reason.into(),
            reference: digest(held[0].data.payload()),
            ..Excuse::default()
        };
        if outcome.nudged > 0 && !outcome.differs() {
            self.keep(excuse(Reason::Rounding));
        }
        let reason = match evidence {
            FillEvidence::OfBoth => Reason::UnwrittenInBoth,
            FillEvidence::OfReplay => Reason::UnwrittenHere,
            FillEvidence::None => return,
        };
        let unwritten = &outcome.unwritten;
        if unwritten.byte_count() > 0 || unwritten.only_in != [0, 0] {
            self.keep(Excuse { spans: unwritten.spans.clone(), bytes: unwritten.byte_count(), ..excuse(reason) });
        }
    }

    /// Keeps an excuse while a trace has room for it. One takes as much as a dozen spans.
    fn keep(&mut self, excuse: Excuse) {
        self.kept_spans += excuse.spans.len() / 2 + 12;
        if self.kept_spans <= MAX_SPANS {
            self.excuses.push(excuse);
        }
    }
}

/// The first bytes of a scalar that ends in the next chunk.
#[derive(Default)]
struct Carried([Vec<u8>; 2]);

impl Carried {
    fn is_empty(&self) -> bool {
        self.0[0].is_empty()
    }

    /// Compares what was carried and the chunk at `start` up to offset `cut`, and carries the rest.
    fn compare(&mut self, start: u64, chunk: [Vec<u8>; 2], cut: u64, outcome: &mut Outcome) {
        let start = start - self.0[0].len() as u64;
        let length = cut.saturating_sub(start) as usize;
        for (carried, bytes) in self.0.iter_mut().zip(chunk) {
            carried.extend(bytes);
        }
        let window = Window { start, bytes: [&self.0[0][..length], &self.0[1][..length]] };
        if window.bytes[0] != window.bytes[1] {
            outcome.judge.compare(&window, &mut outcome.tally, &mut outcome.noise, |_| {});
        }
        for carried in &mut self.0 {
            carried.drain(..length);
        }
    }
}

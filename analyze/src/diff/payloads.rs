//! Compares two payloads chunk by chunk, reading only the chunks whose hashes differ.

use std::ops::Range;

use cltrace_proto::Data;
use cltrace_proto::file::{Contents, Trace};
use cltrace_proto::payload::{CHUNK_BYTES, ranges};
use cltrace_proto::schema::Payload;

use super::Options;
use super::fills::{self, Fills};
use super::values::{self, Judge, Tally};
use crate::show::Element;

#[derive(Clone, Copy)]
pub struct Chunk {
    number: u64,
    pub hash: u64,
    length: usize,
}

impl Chunk {
    pub fn all(payload: &Payload) -> impl Iterator<Item = Self> + '_ {
        payload.chunks().zip(&payload.hashes).enumerate().map(|(index, (number, &hash))| {
            let length = payload.size.saturating_sub((index * CHUNK_BYTES) as u64).min(CHUNK_BYTES as u64) as usize;
            Self { number, hash, length }
        })
    }

    /// False where the trace has only its hash, or is damaged, which the trace then remembers.
    pub fn read(self, contents: &mut Contents, bytes: &mut Vec<u8>) -> bool {
        bytes.resize(self.length, 0);
        contents.read_chunk(self.number, bytes).is_ok()
    }
}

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
    pub element: Element,
    pub is_guess: bool,
    pub tally: Tally,
    pub unwritten: Vec<u64>,
    pub follows_fill: bool,
    /// Some chunks could not be compared.
    pub is_partial: bool,
}

impl Outcome {
    pub fn differs(&self) -> bool {
        self.tally.first_offset.is_some()
    }
}

pub struct Payloads<'a> {
    traces: [&'a Trace; 2],
    options: &'a Options,
    contents: [Contents; 2],
    bytes: [Vec<u8>; 2],
    pub fills: Option<&'a mut Fills>,
}

impl<'a> Payloads<'a> {
    pub fn new(traces: [&'a Trace; 2], options: &'a Options) -> Self {
        Self { traces, options, contents: traces.map(Trace::contents), bytes: Default::default(), fills: None }
    }

    /// The unwritten ranges that either trace knows of, in order and apart.
    fn known_unwritten(&self, held: [&Held; 2]) -> Vec<Range<u64>> {
        let of = |side: usize| self.traces[side].unwritten(held[side].holder, held[side].index).flat_map(ranges);
        let mut known: Vec<_> = of(0).chain(of(1)).collect();
        known.sort_by_key(|range| range.start);
        known.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
        known
    }

    /// The payloads have hashes, and the same size.
    pub fn compare(&mut self, held: [&Held; 2], declared: Option<Element>) -> Outcome {
        let [a, b] = held.map(|held| held.data.payload());
        let known = self.known_unwritten(held);
        if let Some(fills) = &mut self.fills {
            fills.turn_to(held[1].place, &held[1].data);
        }
        let (mut element, mut tally, mut unwritten) = (declared, Tally::default(), Vec::new());
        let (mut follows_fill, mut is_partial) = (false, false);
        for (index, (x, y)) in Chunk::all(a).zip(Chunk::all(b)).enumerate().filter(|(_, (x, y))| x.hash != y.hash) {
            let (start, end) = ((index * CHUNK_BYTES) as u64, (index * CHUNK_BYTES + x.length) as u64);
            let mut verdict = self.fills.as_mut().map(|fills| fills.chunk(index)).unwrap_or_default();
            if verdict.unwritten.is_empty() {
                let inside = known[known.partition_point(|range| range.end <= start)..].iter();
                let clip =
                    |range: &Range<u64>| [range.start.max(start) - start, range.end.min(end) - range.start.max(start)];
                verdict.unwritten = inside.take_while(|range| range.start < end).flat_map(clip).collect();
            }
            let ([first, second], [left, right]) = (&mut self.contents, &mut self.bytes);
            if !(x.read(first, left) && y.read(second, right)) {
                let is_damaged = self.traces.iter().any(|trace| trace.known_damage().is_some());
                if verdict.unwritten.is_empty() && !is_damaged {
                    tally.hashed_chunks += 1;
                    tally.first_offset.get_or_insert(start);
                    follows_fill |= verdict.follows_fill;
                } else {
                    is_partial |= verdict.unwritten != [0, end - start];
                    fills::append_spans(&mut unwritten, start, &verdict.unwritten, &[], &[]);
                }
                continue;
            }
            fills::append_spans(&mut unwritten, start, &verdict.unwritten, left, right);
            for range in ranges(&verdict.unwritten).map(|range| range.start as usize..range.end as usize) {
                right[range.clone()].copy_from_slice(&left[range]);
            }
            if left != right {
                let (before, element) = (tally.differing, *element.get_or_insert_with(|| values::guess(left, right)));
                let judge = Judge { options: self.options, element, is_guess: declared.is_none() };
                judge.compare(left, right, start, &mut tally, |_| {});
                follows_fill |= verdict.follows_fill && tally.differing > before;
            }
        }
        if let Some(fills) = &mut self.fills {
            fills.keep(held[1].holder, held[1].index, &unwritten);
        }
        let element = element.unwrap_or(Element::BYTE);
        tally.elements = a.size.div_ceil(element.size() as u64);
        Outcome { element, is_guess: declared.is_none(), tally, unwritten, follows_fill, is_partial }
    }
}

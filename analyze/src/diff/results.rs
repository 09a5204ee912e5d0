//! Pairs the results of two runs, which later calls than their commands may bring.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use cltrace_proto::rect::Rect;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::state::Access;
use cltrace_proto::{Api, Call, Data, Id, Param, text};

use super::flow::Provenance;
use super::payloads::Held;
use super::walk::Walk;
use crate::Finding;
use crate::types::{self, TypeMap};

/// Limits on the results of a trace that wait for their twins, and on commands that wait for their results.
const MAX_WAITING_BYTES: usize = 16 << 20;
const MAX_UNFINISHED: usize = 1 << 17;

/// The command of the first trace that a result comes from, and what its memory held then.
#[derive(Clone)]
pub struct Source {
    pub number: u64,
    pub api: Api,
    pub region: [u64; 3],
    pub root: Id,
    pub range: Range<u64>,
    pub provenance: Provenance,
    /// The types of the bytes in `range`, and which of them the result has, if it is a rectangle.
    types: TypeMap,
    rows: Option<Rect>,
}

impl Source {
    /// The types of the result's payload.
    pub fn types(&self) -> TypeMap {
        match self.rows {
            Some(rows) => self.types.rows(Rect { offset: 0, ..rows }),
            None => self.types.clone(),
        }
    }

    /// Whether the difference may start at an earlier launch than the one that wrote the data.
    pub fn is_fed(&self, data: &Data) -> bool {
        data.kind() != DataKind::Snapshot && self.provenance.lineage.len() > 1
    }
}

struct Waiting {
    key: u64,
    held: Held,
    source: Option<Source>,
}

#[derive(Default)]
pub struct Results {
    waiting: [VecDeque<Waiting>; 2],
    weights: [usize; 2],
    places: [u64; 2],
    unfinished: BTreeMap<u64, Source>,
    pub compared: u64,
    /// Outputs that have no twin, and results whose contents the traces lack.
    lone: u64,
    pub unknown: u64,
    /// Results that one run did not write at all, by whether the other is known not to have either.
    pub wholly_unwritten: u64,
    pub wholly_left_out: u64,
    /// Results that differ, and were computed from an append in another order.
    pub after_reordering: u64,
    /// How many results differ within the tolerance, and the note on the one with the largest error.
    pub tolerated: u64,
    pub largest: Option<(f64, Finding)>,
    /// The first launch whose output differs within the tolerance.
    pub first_rounded: Option<(u64, String)>,
}

impl Waiting {
    /// About the bytes that it takes.
    fn weight(&self) -> usize {
        let data = &self.held.data;
        let payload = self.held.data.payload();
        size_of::<Self>() + 8 * (payload.hashes.len() + payload.runs.len() + data.spans.len())
    }
}

impl Results {
    fn wait(&mut self, side: usize, result: Waiting) {
        while self.weights[side] > MAX_WAITING_BYTES {
            let Some(dropped) = self.waiting[side].pop_front() else { break };
            self.weights[side] -= dropped.weight();
            self.lone += u64::from(side == 0 && dropped.held.data.kind() == DataKind::Output);
        }
        self.weights[side] += result.weight();
        self.waiting[side].push_back(result);
    }

    /// A twin is mostly among the latest to have come. Of several in a row, the first is taken.
    fn take(&mut self, side: usize, is_twin: impl Fn(&Waiting) -> bool) -> Option<Waiting> {
        let waiting = &mut self.waiting[side];
        let last = waiting.iter().rposition(&is_twin)?;
        let twin = waiting.remove(last - waiting.range(..last).rev().take_while(|other| is_twin(other)).count())?;
        self.weights[side] -= twin.weight();
        Some(twin)
    }

    /// What was not compared. Results are bound to be missing after a failure, which `is_explained` says.
    pub fn shortfall(&self, is_explained: bool) -> Vec<String> {
        let is_output = |waiting: &&Waiting| waiting.held.data.kind() == DataKind::Output;
        let lone = self.lone + self.waiting[0].iter().filter(is_output).count() as u64;
        let wholly_unwritten = if self.compared == 0 { self.wholly_unwritten } else { 0 };
        let counts = [
            (self.wholly_left_out, "could not be compared: one run wrote no byte, and the other may have"),
            (wholly_unwritten, "could not be compared: neither run wrote a byte, and there is no other result"),
            (self.after_reordering, "could not be judged: other values follow from an append in another order"),
            (self.unknown, "could not be compared, because a trace lacks the contents"),
            (if is_explained { 0 } else { lone }, "of one run had no counterpart in the other"),
        ];
        counts
            .iter()
            .filter(|entry| entry.0 > 0)
            .map(|(n, what)| format!("{} {what}", text::count(*n, "result")))
            .collect()
    }
}

impl Walk<'_> {
    /// `range` is in the memory of the object's root.
    fn source(&self, call: &Call, object: Id, range: Range<u64>) -> Source {
        let (root, start) = self.state.mem(object).map_or((Id::NULL, 0), |mem| (mem.root, mem.root_offset));
        let in_object = range.start.saturating_sub(start)..range.end.saturating_sub(start);
        Source {
            number: self.numbering.of(call),
            api: call.api(),
            region: call.get(Param::region).triple(),
            root,
            provenance: self.flow.provenance(root, &range),
            types: self.types.of(&self.state, object, in_object),
            rows: None,
            range,
        }
    }

    pub fn first_results(&mut self, call: &Call, key: u64, accesses: &[Access]) {
        let read = accesses.iter().find(|access| access.reads && !call.api().is_launch());
        let own = read.filter(|_| call.watched || !call.data.is_empty()).map(|read| Source {
            rows: types::rectangle(&self.state, call),
            ..self.source(call, read.object, read.range.clone())
        });
        if let Some(source) = own.clone().filter(|_| call.watched) {
            self.results.unfinished.insert(call.number, source);
            if self.results.unfinished.len() > MAX_UNFINISHED {
                self.results.unfinished.pop_first();
            }
        }
        for (index, data) in call.data.iter().enumerate().filter(|(_, data)| data.is_result()) {
            let command = if data.call == 0 { own.as_ref() } else { self.results.unfinished.get(&data.call) };
            let (root, start) =
                self.state.mem(Id(data.object)).map_or((Id::NULL, 0), |mem| (mem.root, mem.root_offset));
            let source = command.filter(|source| source.root == root).cloned().unwrap_or_else(|| {
                let start = start.saturating_add(data.offset);
                self.source(
                    call,
                    Id(data.object),
                    start..start.saturating_add(data.pieces().last().map_or(0, |piece| piece.end)),
                )
            });
            self.offer(0, call, key, index, Some(source));
        }
        call.completed.iter().for_each(|number| drop(self.results.unfinished.remove(number)));
    }

    pub fn second_results(&mut self, call: &Call, key: u64) {
        for (index, _) in call.data.iter().enumerate().filter(|(_, data)| data.is_result()) {
            self.offer(1, call, key, index, None);
        }
    }

    fn offer(&mut self, side: usize, holder: &Call, key: u64, index: usize, source: Option<Source>) {
        let data = &holder.data[index];
        let place = self.results.places[side];
        self.results.places[side] += 1;
        if data.kind() == DataKind::Snapshot && !self.traces[1 - side].header().snapshots {
            return;
        }
        let key = if data.call == 0 { key } else { self.source_key(side, data.call, key) };
        let held = Held { data: data.clone(), holder: holder.number, index, place };
        let shape = |data: &Data| (data.kind, data.offset, data.argument, data.payload().size);
        let is_separate = self.is_separate;
        let is_twin = |other: &Waiting| {
            let twin = &other.held.data;
            other.key == key
                && shape(twin) == shape(data)
                && twin.spans == data.spans
                && (is_separate || twin.object == data.object)
        };
        match self.results.take(1 - side, is_twin) {
            Some(twin) => {
                let pair = if side == 0 { [&held, &twin.held] } else { [&twin.held, &held] };
                source.or(twin.source.clone()).into_iter().for_each(|source| self.compare_result(pair, &source));
            }
            None => {
                self.results.wait(side, Waiting { key, held, source });
            }
        }
    }
}

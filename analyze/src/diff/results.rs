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
    /// For each trace: the results whose twins have not come yet, and the bytes that they take.
    waiting: [VecDeque<Waiting>; 2],
    weights: [usize; 2],
    /// How many results each trace has brought.
    places: [u64; 2],
    /// The non-blocking commands whose results are still to come, by call.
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
            if side == 0 && dropped.held.data.kind() == DataKind::Output {
                self.lone += 1;
            }
        }
        self.weights[side] += result.weight();
        self.waiting[side].push_back(result);
    }

    /// A twin is mostly among the latest to have come. Of several in a row, the first is taken.
    fn take(&mut self, side: usize, is_twin: impl Fn(&Waiting) -> bool) -> Option<Waiting> {
        let waiting = &mut self.waiting[side];
        let mut index = waiting.iter().rposition(&is_twin)?;
        while index > 0 && is_twin(&waiting[index - 1]) {
            index -= 1;
        }
        let twin = waiting.remove(index)?;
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
        let mut lines = Vec::new();
        for (count, what) in counts {
            if count > 0 {
                lines.push(format!("{} {what}", text::count(count, "result")));
            }
        }
        lines
    }
}

impl Walk<'_> {
    /// `range` is in the memory of the object's root.
    fn source(&self, call: &Call, object: Id, range: Range<u64>) -> Source {
        let (root, start) = self.root_of(object);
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

    /// The object that owns this one's memory, and where in that memory it starts.
    fn root_of(&self, object: Id) -> (Id, u64) {
        self.state.mem(object).map_or((Id::NULL, 0), |mem| (mem.root, mem.root_offset))
    }

    /// For a transfer that has a result, now or later.
    fn source_of_transfer(&self, call: &Call, accesses: &[Access]) -> Option<Source> {
        if call.api().is_launch() || (!call.watched && call.data.is_empty()) {
            return None;
        }
        let read = accesses.iter().find(|access| access.reads)?;
        let source = self.source(call, read.object, read.range.clone());
        Some(Source { rows: types::rectangle(&self.state, call), ..source })
    }

    pub fn first_results(&mut self, call: &Call, key: u64, accesses: &[Access]) {
        let own = self.source_of_transfer(call, accesses);
        if call.watched
            && let Some(source) = &own
        {
            self.results.unfinished.insert(call.number, source.clone());
            if self.results.unfinished.len() > MAX_UNFINISHED {
                self.results.unfinished.pop_first();
            }
        }
        for (index, data) in call.data.iter().enumerate().filter(|(_, data)| data.is_result()) {
            let command = if data.call == 0 { own.as_ref() } else { self.results.unfinished.get(&data.call) };
            let (root, root_offset) = self.root_of(Id(data.object));
            let source = match command {
                Some(source) if source.root == root => source.clone(),
                _ => {
                    let start = root_offset.saturating_add(data.offset);
                    let length = data.pieces().last().map_or(0, |piece| piece.end);
                    self.source(call, Id(data.object), start..start.saturating_add(length))
                }
            };
            self.offer(0, call, key, index, Some(source));
        }
        for number in &call.completed {
            self.results.unfinished.remove(number);
        }
    }

    pub fn second_results(&mut self, call: &Call, key: u64) {
        for (index, _) in call.data.iter().enumerate().filter(|(_, data)| data.is_result()) {
            self.offer(1, call, key, index, None);
        }
    }

    /// Compares a result with its twin, or keeps it until that comes.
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
                if let Some(source) = source.as_ref().or(twin.source.as_ref()) {
                    self.compare_result(pair, source);
                }
            }
            None => {
                self.results.wait(side, Waiting { key, held, source });
            }
        }
    }
}

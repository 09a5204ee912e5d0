//! Pairs the results of two runs, which later calls than their commands may bring, and compares them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use cltrace_proto::file::Trace;
use cltrace_proto::image::Image;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::state::Access;
use cltrace_proto::{Api, Call, Data, Id, text};

use super::causes::{Cause, Root};
use super::flow::Provenance;
use super::payloads::{Held, Outcome};
use super::walk::Walk;
use super::{DataDifference, What};
use crate::Finding;
use crate::show::Element;

/// Limits on the results of a trace that wait for their twins, and on commands that wait for their results.
const MAX_WAITING_BYTES: usize = 16 << 20;
const MAX_UNFINISHED: usize = 1 << 17;

/// The command of the first trace that a result comes from, and what its memory held then.
#[derive(Clone)]
pub struct Source {
    pub number: u64,
    pub api: Api,
    pub region: [u64; 3],
    root: Id,
    range: Range<u64>,
    pub provenance: Provenance,
}

impl Source {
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
    unknown: u64,
    /// How many results differ within the tolerance, and the note on the one with the largest error.
    pub tolerated: u64,
    pub largest: Option<(f64, Finding)>,
    /// The first launch whose output differs within the tolerance.
    pub first_rounded: Option<(u64, String)>,
}

impl Waiting {
    /// About the bytes that it takes.
    fn weight(&self) -> usize {
        let (data, payload) = (&self.held.data, self.held.data.payload());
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
        let counts = [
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
    fn source(&self, call: &Call, root: Id, range: Range<u64>) -> Source {
        let provenance = self.flow.provenance(root, &range);
        let (number, region) = (self.numbering.of(call), call.get("region").triple());
        Source { number, api: call.api(), region, root, range, provenance }
    }

    pub fn first_results(&mut self, call: &Call, key: u64, accesses: &[Access]) {
        let read = accesses.iter().find(|access| access.reads && !call.api().is_launch());
        let own =
            read.filter(|_| call.watched || !call.data.is_empty()).map(|a| self.source(call, a.root, a.range.clone()));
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
                self.source(call, root, start..start.saturating_add(data.pieces().last().map_or(0, |piece| piece.end)))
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
        let (data, place) = (&holder.data[index], self.results.places[side]);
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

    /// The type that the image's format gives, or the declaration of the argument that it was written through.
    fn declared_element(&self, data: &Data, provenance: &Provenance) -> Option<Element> {
        if let Some(image) = self.state.mem(Id(data.object)).and_then(|mem| mem.image) {
            return Element::of_image(image.format);
        }
        let writer = provenance.writer.as_ref()?;
        let element = Element::of_parameter(writer.kernel.parameters.get(writer.argument?)?)?;
        let fits =
            |size: usize| data.pieces().all(|piece| data.offset.wrapping_add(piece.start).is_multiple_of(size as u64));
        [element, Element::of(element.scalar)].into_iter().find(|element| fits(element.size()))
    }

    fn compare_result(&mut self, pair: [&Held; 2], source: &Source) {
        let ([a, b], provenance) = (pair.map(|held| held.data.payload()), &source.provenance);
        if !a.is_hashed() || !b.is_hashed() {
            self.results.unknown += 1;
            return;
        }
        self.results.compared += 1;
        self.has_parted |= a.hashes != b.hashes;
        if self.is_skimming {
            return;
        }
        let mut cause = None;
        if a.hashes != b.hashes && !provenance.is_untouched {
            let outcome = self.payloads.compare(pair, self.declared_element(&pair[0].data, provenance));
            self.results.unknown += u64::from(outcome.is_partial);
            if outcome.differs() {
                cause = Some(self.data_differs(pair, source, outcome));
            } else if outcome.tally.tolerated > 0 {
                self.note_tolerated(&pair[0].data, source, &outcome);
            }
        }
        if let Some(writer) = &provenance.writer {
            self.flow.settle(source.root, &source.range, writer.launch, cause);
        }
    }

    fn data_differs(&mut self, pair: [&Held; 2], source: &Source, outcome: Outcome) -> Cause {
        let (data, provenance) = (&pair[0].data, &source.provenance);
        let writer = provenance.writer.as_ref();
        let identity = match writer {
            Some(writer) => format!("data {} {:?}", text::line(&writer.kernel.name), writer.argument),
            None => format!("data {}", source.api.name()),
        };
        let known = provenance.taint.or_else(|| self.causes.among(&provenance.lineage));
        if let Some(cause) = known.or_else(|| self.causes.repeated(&identity)) {
            let is_first = self.causes.finding(cause).is_some_and(|f| f.kind == "calls-differ" && f.details.len() < 8);
            if is_first {
                let line =
                    format!("then at call {}, {}", source.number, self.data_finding(data, source, &outcome).message);
                self.causes.finding(cause).into_iter().for_each(|finding| finding.details.push(line.clone()));
            }
            return self.causes.fold(cause);
        }
        let line = writer.and_then(|writer| self.kernels.store_line(&self.state, writer));
        let mut finding = Finding { source: line, ..self.data_finding(data, source, &outcome) };
        if outcome.tally.is_reordering() {
            let has_atomics = writer.is_some_and(|writer| self.kernels.has_atomics(&self.state, writer));
            let [first, second] = self.traces.map(Trace::device);
            // No order is promised, and on one device the program must cope with any that it gets.
            if has_atomics && !self.options.exact && first.zip(second).is_some_and(|(a, b)| a.is_same_as(b)) {
                self.note_reordered(data, source);
                return Cause::LeftOut;
            }
            let why = if has_atomics { "; the kernel's atomics promise no order" } else { "" };
            finding.details.push(format!("they are the same values in another order{why}"));
        }
        let difference = DataDifference {
            object: Id(data.object),
            offset: data.offset,
            launch: writer.map(|writer| writer.launch),
            argument: writer.and_then(|writer| writer.argument),
            launch_rows: writer.map_or(0, |writer| writer.rows),
            options: *self.options,
            is_fed: source.is_fed(data),
            is_snapshot: data.kind() == DataKind::Snapshot,
            element: outcome.element,
            image: self.pixels(data, source),
            tally: outcome.tally,
            payloads: pair.map(|held| held.data.payload().clone()),
            traces: self.traces.map(Clone::clone),
            unwritten: outcome.unwritten,
            follows_fill: outcome.follows_fill.then_some(pair[1].place),
        };
        let root = Root::new(finding, Some(source.api), What::Data(Box::new(difference)), identity);
        self.causes.add(Root { lineage: Rc::clone(&provenance.lineage), ..root })
    }

    /// The image that the data is of, and the size of the part that it covers.
    pub fn pixels(&self, data: &Data, source: &Source) -> Option<(Image, [u64; 3])> {
        let image = self.state.mem(Id(data.object))?.image?;
        Some((image, if source.region == [0; 3] { image.desc.region() } else { source.region }))
    }
}

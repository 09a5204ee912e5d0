//! Compares two results that have been paired, and decides what their difference is.

use std::rc::Rc;

use cltrace_proto::image::Image;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Data, Id, text};

use super::causes::{Cause, Root};
use super::payloads::{Held, Outcome};
use super::results::Source;
use super::walk::Walk;
use super::{DataDifference, What};

use crate::show::Element;

impl Walk<'_> {
    pub fn compare_result(&mut self, pair: [&Held; 2], source: &Source) {
        let [a, b] = pair.map(|held| held.data.payload());
        if !a.is_hashed() || !b.is_hashed() {
            self.results.unknown += 1;
            return;
        }
        let is_equal = a.hashes == b.hashes;
        self.has_parted |= !is_equal;
        let mut cause = None;
        if is_equal {
            self.results.compared += 1;
        } else if !self.is_skimming {
            cause = self.compare_contents(pair, source);
        }
        if let Some(writer) = &source.provenance.writer {
            self.flow.settle(source.root, &source.range, writer.launch, cause);
        }
    }

    /// Returns the cause that the contents differ for, if they do.
    fn compare_contents(&mut self, pair: [&Held; 2], source: &Source) -> Option<Cause> {
        let data = &pair[0].data;
        let size = data.payload().size;
        if source.provenance.is_untouched {
            self.excused.unwritten_bytes = self.excused.unwritten_bytes.saturating_add(size);
            self.excused.results_not_compared += 1;
            self.first_unwritten.get_or_insert(self.place_of(data, source));
            return None;
        }
        let outcome = self.payloads.compare(pair, source.types(), self.options_for(source));
        self.results.unknown += u64::from(outcome.is_partial);
        self.count_unwritten(data, source, &outcome);
        self.count_tolerated(&outcome);
        if outcome.differs() {
            return Some(self.data_differs(pair, source, outcome));
        }
        if outcome.tally.tolerated > 0 {
            self.note_tolerated(data, source, &outcome);
        }
        None
    }

    pub fn count_tolerated(&mut self, outcome: &Outcome) {
        self.excused.rounded_values += outcome.tally.tolerated;
        self.excused.cancelled_values += outcome.tally.cancelled;
        self.excused.padding_bytes += outcome.tally.padding_bytes;
    }

    fn count_unwritten(&mut self, data: &Data, source: &Source, outcome: &Outcome) {
        let unwritten = &outcome.unwritten;
        self.excused.unwritten_bytes = self.excused.unwritten_bytes.saturating_add(unwritten.in_both);
        self.excused.left_out_bytes = self.excused.left_out_bytes.saturating_add(unwritten.unconfirmed);
        if unwritten.in_both > 0 && self.first_unwritten.is_none() {
            self.first_unwritten = Some(self.place_of(data, source));
        }
        if unwritten.unconfirmed > 0 && self.first_left_out.is_none() {
            self.first_left_out = Some(self.place_of(data, source));
        }
        if unwritten.byte_count() < data.payload().size {
            self.results.compared += 1;
            return;
        }
        self.excused.results_not_compared += 1;
        if unwritten.unconfirmed > 0 {
            self.results.wholly_left_out += 1;
        } else {
            self.results.wholly_unwritten += 1;
        }
    }

    fn data_differs(&mut self, pair: [&Held; 2], source: &Source, outcome: Outcome) -> Cause {
        let data = &pair[0].data;
        let provenance = &source.provenance;
        let writer = provenance.writer.as_ref();
        let identity = match writer {
            Some(writer) => format!("data {} {:?}", text::line(&writer.kernel.name), writer.argument),
            None => format!("data {}", source.api.name()),
        };
        if self.is_free_order(source, &outcome) {
            self.excused.reordered_values += outcome.tally.differing;
            self.note_reordered(data, source);
            return Cause::Reordered;
        }
        let known = provenance.taint.or_else(|| self.causes.among(&provenance.lineage));
        if known == Some(Cause::Reordered) {
            self.results.after_reordering += 1;
            return Cause::Reordered;
        }
        if let Some(cause) = known.or_else(|| self.causes.repeated(&identity)) {
            self.mention_under_other_calls(cause, data, source, &outcome);
            return self.causes.fold(cause);
        }
        let mut finding = self.data_finding(data, source, &outcome);
        if let Some(writer) = writer {
            self.add_store_lines(&mut finding, writer);
        }
        if outcome.tally.is_reordering() {
            let is_append = writer.is_some_and(|writer| self.kernels.appends(&self.state, writer));
            let why = if is_append {
                "; the kernel appends them with an atomic counter, which promises no order"
            } else {
                ""
            };
            finding.details.push(format!("they are the same values in another order{why}"));
        }
        let place_of = |sample: &super::Sample| self.position(data, source, &outcome, sample.offset);
        let sample_places = outcome.tally.samples.iter().map(place_of).collect();
        let difference = DataDifference {
            object: Id(data.object),
            offset: data.offset,
            launch: writer.map(|writer| writer.launch),
            argument: writer.and_then(|writer| writer.argument),
            launch_rows: writer.map_or(0, |writer| writer.rows),
            options: self.options_for(source),
            is_fed: source.is_fed(data),
            is_snapshot: data.kind() == DataKind::Snapshot,
            element: shown_element(data, &outcome),
            image: self.pixels(data, source),
            sample_places,
            tally: outcome.tally,
            payloads: pair.map(|held| held.data.payload().clone()),
            traces: self.traces.map(Clone::clone),
            unwritten: outcome.unwritten.spans,
            follows_fill: if outcome.follows_fill { Some(pair[1].place) } else { None },
            judge: outcome.judge,
        };
        let root = Root::new(finding, Some(source.api), What::Data(Box::new(difference)), identity);
        self.causes.add(Root { lineage: Rc::clone(&provenance.lineage), ..root })
    }

    /// Whether an append has left the same values in another order. No device promises an order, so the
    /// program must cope with any that it gets.
    fn is_free_order(&mut self, source: &Source, outcome: &Outcome) -> bool {
        if self.options_for(source).exact || !outcome.tally.is_reordering() {
            return false;
        }
        match &source.provenance.writer {
            _ if source.provenance.taint == Some(Cause::Reordered) => true,
            Some(writer) => self.kernels.appends(&self.state, writer),
            None => false,
        }
    }

    /// Where two captures make other calls, the results that follow are the part that a reader wants to see.
    fn mention_under_other_calls(&mut self, cause: Cause, data: &Data, source: &Source, outcome: &Outcome) {
        let Some(finding) = self.causes.finding(cause) else { return };
        if finding.kind != "calls-differ" || finding.details.len() >= 8 {
            return;
        }
        let line = format!("then at call {}, {}", source.number, self.data_finding(data, source, outcome).message);
        if let Some(finding) = self.causes.finding(cause) {
            finding.details.push(line);
        }
    }

    /// The image that the data is of, and the size of the part that it covers.
    pub fn pixels(&self, data: &Data, source: &Source) -> Option<(Image, [u64; 3])> {
        let image = self.state.mem(Id(data.object))?.image?;
        Some((image, if source.region == [0; 3] { image.desc.region() } else { source.region }))
    }
}

/// The type of all the data, or in structs and mixed data that of the first value that differs.
fn shown_element(data: &Data, outcome: &Outcome) -> Element {
    let of_all = outcome.judge.types.only_type(data.payload().size).and_then(|of| of.shape.element());
    of_all.or(outcome.tally.first_element).unwrap_or(Element::BYTE)
}

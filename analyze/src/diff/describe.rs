//! Puts differences of data into words.

use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Data, Id, text};

use super::flow::Writer;
use super::payloads::Outcome;
use super::results::Source;
use super::walk::Walk;
use crate::Finding;

/// Three digits, or all of a whole number.
fn rounded(value: f64) -> String {
    match value {
        _ if value.fract() == 0.0 && value < 1e15 => format!("{value}"),
        0.001..1000.0 => format!("{value:.*}", (2 - value.log10().floor() as i32).max(0) as usize),
        _ => format!("{value:.2e}"),
    }
}

impl super::Tally {
    pub(crate) fn describe_largest_error(&self) -> String {
        let error = rounded(self.largest_error);
        match self.largest_ulp {
            0 => format!("largest error {error}"),
            ulp => format!("largest error {error} absolute, {ulp} ULP"),
        }
    }
}

/// `1024 float values`, `96 fields of Body structs`.
fn all_values(data: &Data, outcome: &Outcome) -> String {
    let count = outcome.tally.elements;
    let types = &outcome.judge.types;
    match types.only_type(data.payload().size) {
        Some(of) if of.shape.element().is_some() => text::count(count, &format!("{} value", of.name)),
        Some(of) => format!("{} of `{}`", text::count(count, "field"), of.name),
        None if types.is_empty() => text::count(count, "uint value"),
        None => text::count(count, "value"),
    }
}

/// A result that a note is to point at.
pub struct ResultPlace {
    object: String,
    /// With the call, the kernel and the device filled in.
    note: Finding,
}

impl Walk<'_> {
    /// A finding at the command that gave the data, which names the kernel that wrote it.
    fn about(&self, kind: &'static str, message: String, source: &Source) -> Finding {
        let writer = source.provenance.writer.as_ref();
        Finding {
            call: Some(source.number),
            function: Some(source.api.name().into()),
            kernel: writer.map(|writer| text::line(&writer.kernel.name)),
            argument: writer.and_then(|writer| writer.argument),
            device: self.traces[self.suspect].device().map(|device| device.label()),
            ..Finding::new(kind, message)
        }
    }

    pub fn place_of(&self, data: &Data, source: &Source) -> ResultPlace {
        ResultPlace { object: self.state.describe(Id(data.object)), note: self.about("", String::new(), source) }
    }

    /// `[12]` or `[12].mass` in a buffer, `(3, 4)` in an image.
    pub fn position(&self, data: &Data, source: &Source, outcome: &Outcome, offset: u64) -> String {
        if let Some((image, [width, height, depth])) = self.pixels(data, source) {
            let pixel = offset / image.pixel_size.max(1);
            let width = width.max(1);
            let height = height.max(1);
            let layer = if depth > 1 { format!(", {}", pixel / width / height) } else { String::new() };
            return format!("({}, {}{layer})", pixel % width, pixel / width % height);
        }
        let in_object = data.offset.saturating_add(offset);
        let Some(region) = outcome.judge.types.region_at(offset) else { return format!("[{}]", in_object / 4) };
        let phase = region.phase_at(offset);
        let index = in_object.saturating_sub(phase) / region.of.shape.size;
        format!("[{index}]{}", text::line(region.of.shape.path_to(phase).as_bytes()))
    }

    pub fn data_finding(&self, data: &Data, source: &Source, outcome: &Outcome) -> Finding {
        let tally = &outcome.tally;
        let [first, second] = self.sides();
        let object = self.state.describe(Id(data.object));
        let writer = source.provenance.writer.as_ref();
        let is_snapshot = data.kind() == DataKind::Snapshot;
        let amount = match tally.differing {
            0 => format!("the hashes of {} differ", text::count(tally.hashed_chunks, "chunk")),
            count => {
                let verb = if count == 1 { "differs" } else { "differ" };
                format!("{count} of {} {verb}", all_values(data, outcome))
            }
        };
        let mut details = Vec::new();
        let message = match writer {
            None => format!("{object} holds other data on {}: {amount}", self.device_name(self.suspect)),
            Some(writer) => {
                let parameter = writer.argument.and_then(|index| writer.kernel.parameters.get(index));
                let declared = parameter.map_or(String::new(), |parameter| format!(", `{}`,", parameter.declaration()));
                let argument =
                    writer.argument.map_or("memory that it reaches".into(), |index| format!("argument {index}"));
                let written =
                    if is_snapshot { String::new() } else { format!(", last written at call {}", writer.launch) };
                details.push(format!("{argument}{declared} is {object}{written}"));
                let name = text::line(&writer.kernel.name);
                let on = self.device_name(self.suspect);
                if source.is_fed(data) {
                    format!("the results of kernel `{name}` are not the same on {on}: {amount}")
                } else {
                    format!("kernel `{name}` gives other results on {on}: {amount}")
                }
            }
        };
        for sample in &tally.samples {
            let [a, b] = &sample.values;
            let at = self.position(data, source, outcome, sample.offset);
            details.push(format!("{at} {first} {a}, {second} {b}"));
        }
        let mut errors = Vec::new();
        if tally.largest_error > 0.0 {
            errors.push(outcome.tally.describe_largest_error());
        }
        if tally.new_nans > 0 {
            errors.push(text::count(tally.new_nans, "new NaN"));
        }
        if tally.lost_nans > 0 {
            errors.push(text::count(tally.lost_nans, "lost NaN"));
        }
        if !errors.is_empty() {
            details.push(errors.join("; "));
        }
        if tally.hashed_chunks > 0 {
            let at = self.position(data, source, outcome, tally.first_offset.unwrap_or(0));
            details.push(format!("from {at} on, a trace has only hashes, so no tolerance could be applied"));
        } else if writer.is_some() && outcome.judge.types.region_at(tally.first_offset.unwrap_or(0)).is_none() {
            details.push("their type is not known, so they are compared exactly and shown as uint".into());
        }
        let [only_in_first, only_in_second] = outcome.unwritten.only_in;
        for (idle, other, bytes) in [(first, second, only_in_first), (second, first, only_in_second)] {
            if bytes > 0 {
                let bytes = text::count(bytes, "byte");
                details.push(format!("the {idle} run leaves {bytes} unwritten that the {other} run writes"));
            }
        }
        if let Some((launch, kernel)) = &self.results.first_rounded
            && writer.is_some_and(|writer| *launch < writer.launch)
        {
            details.push(format!("before it, kernel `{kernel}` at call {launch} differed within the tolerance"));
        }
        let may_cancel = self.is_separate && self.options_for(source).is_default() && tally.may_be_cancellation();
        let hint = if may_cancel {
            "these floats are small beside others; `cltrace replay` tests whether they are sums that cancel"
        } else if source.is_fed(data) {
            "earlier kernels fed this one; with --snapshots, cltrace names the first whose output differs"
        } else {
            "`cltrace explain` looks for the cause"
        };
        Finding { details, ..self.about("data-differs", message, source) }.hint(hint)
    }

    /// Quotes the line that stored the data, if only one can have. Of several, it names all.
    pub fn add_store_lines(&mut self, finding: &mut Finding, writer: &Writer) {
        let mut lines = self.kernels.store_lines(&self.state, writer);
        if lines.len() < 2 {
            finding.source = lines.pop();
            return;
        }
        let mut names = Vec::new();
        for line in lines {
            names.push(match line.file {
                Some(file) => format!("{} of {file}", line.line),
                None => line.line.to_string(),
            });
        }
        finding.details.push(format!("the store is at one of the lines {}", names.join(", ")));
    }

    pub fn note_tolerated(&mut self, data: &Data, source: &Source, outcome: &Outcome) {
        self.results.tolerated += 1;
        if self.results.first_rounded.is_none()
            && let Some(writer) = &source.provenance.writer
        {
            self.results.first_rounded = Some((writer.launch, text::line(&writer.kernel.name)));
        }
        if self.results.largest.as_ref().is_none_or(|(error, _)| *error < outcome.tally.largest_error) {
            let message =
                format!("{}, in {}", outcome.tally.describe_largest_error(), self.state.describe(Id(data.object)));
            self.results.largest = Some((outcome.tally.largest_error, self.about("within-tolerance", message, source)));
        }
    }

    pub fn note_reordered(&mut self, data: &Data, source: &Source) {
        let object = self.state.describe(Id(data.object));
        let message = format!(
            "{object} holds the same values in another order, which an append with an atomic counter leaves free"
        );
        let note = self.about("reordered", message, source);
        let kernel = note.kernel.clone();
        self.note(note.hint("--exact makes this a finding"), |known| known.kernel == kernel);
    }

    pub fn tolerance_note(&self) -> Option<Finding> {
        let (_, mut note) = self.results.largest.clone()?;
        let results = text::count(self.results.tolerated, "result");
        note.message = format!("floats differ within the tolerance in {results}: {}", note.message);
        if self.tolerances.all.ulp.is_none() {
            note.hint = Some("--exact or --ulp N is stricter".into());
        }
        if self.excused.cancelled_values > 0 {
            let floats = text::count(self.excused.cancelled_values, "float");
            note.details.push(format!("{floats} near zero carried the rounding of larger terms that cancel"));
        }
        Some(note)
    }

    pub fn unwritten_notes(&self) -> Vec<Finding> {
        let mut notes = Vec::new();
        if let Some(ResultPlace { object, note }) = &self.first_unwritten {
            let bytes = text::count(self.excused.unwritten_bytes, "byte");
            let message = format!("neither run wrote {bytes} of the results, first in {object}");
            notes.push(Finding { kind: "unwritten", message, ..note.clone() });
        }
        if let Some(ResultPlace { object, note }) = &self.first_left_out {
            let bytes = text::count(self.excused.left_out_bytes, "byte");
            let message = format!("the comparison leaves out {bytes} that one run did not write, first in {object}");
            let note = Finding { kind: "not-compared", message, ..note.clone() }
                .detail("it is not known whether the other run wrote them; if it did, this is a difference")
                .hint("a replay can tell only on a machine that also has the recorded device, with the same driver");
            notes.push(note);
        }
        notes
    }
}

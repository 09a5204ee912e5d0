//! Feeds two separate captures to the walk, and reports the calls in which they differ.

use cltrace_proto::cl::CL_MEM_WRITE_ONLY;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param, Value, text};
use rustc_hash::FxHashMap;

use super::causes::{Cause, Root};
use super::payloads::Held;
use super::walk::Walk;
use super::window::Windows;
use super::{What, token};
use crate::types::Types;
use crate::{Finding, show};

const MAX_DETAILS: usize = 5;

struct Aligner<'w, 'a> {
    walk: &'w mut Walk<'a>,
    windows: Windows,
    /// The second trace's state before the call that is being fed, and its objects' ids in the first.
    state: State,
    ids: FxHashMap<Id, Id>,
    /// The finding that calls which differ go under.
    cause: Option<Cause>,
    /// Made when the host's data first differs in memory that no kernel has used yet.
    final_types: Option<Types>,
}

/// The source of the program that a call creates, also where it comes as a binary from a cache.
fn source_of(call: &Call) -> Option<Vec<u8>> {
    match call.api() {
        Api::clCreateProgramWithSource => Some(call.get(Param::sources).strings().concat()),
        _ => Some(call.facts().recipe.as_ref()?.units.first()?.source.clone()),
    }
}

/// The first line in which two sources differ.
fn source_lines(a: &[u8], b: &[u8]) -> Option<[String; 2]> {
    let lines = |source| <[u8]>::split(source, |&byte| byte == b'\n').chain([&b"(the end)"[..]]);
    for (index, (line_a, line_b)) in lines(a).zip(lines(b)).enumerate() {
        if line_a != line_b {
            return Some([quote_line(index + 1, line_a), quote_line(index + 1, line_b)]);
        }
    }
    None
}

fn quote_line(number: usize, line: &[u8]) -> String {
    let start = &line[..line.len().min(200)];
    format!("line {number} | {}", text::line(start.trim_ascii()))
}

fn hashed_inputs(call: &Call) -> Vec<Held> {
    let mut inputs = Vec::new();
    for (index, data) in call.data.iter().enumerate() {
        if !data.is_result() && data.payload().is_hashed() {
            inputs.push(Held { data: data.clone(), holder: call.number, index, place: 0 });
        }
    }
    inputs
}

impl Aligner<'_, '_> {
    /// Counts a call that differs under an earlier finding, if there is one: a program that has seen
    /// another status or result may well go another way.
    fn fold(&mut self, message: &str) -> Option<Cause> {
        let causes = &mut self.walk.causes;
        let Some(cause) = self.cause else {
            let latest = causes.roots.len().checked_sub(1)?;
            return Some(causes.fold(Cause::Found(latest)));
        };
        if let Some(finding) = causes.finding(cause)
            && finding.details.len() < MAX_DETAILS
        {
            finding.details.push(format!("then {message}"));
        }
        Some(causes.fold(cause))
    }

    /// `number` is the place in the first trace.
    fn report(&mut self, message: String, calls: [Option<&Call>; 2], number: Option<u64>) -> Cause {
        if let Some(cause) = self.fold(&message) {
            return cause;
        }
        let states = [&self.walk.state, &self.state];
        let sources = calls[0].and_then(source_of).zip(calls[1].and_then(source_of));
        let lines = match sources.and_then(|(a, b)| source_lines(&a, &b)) {
            Some(lines) => lines.map(Some),
            None => [0, 1].map(|side| Some(show::call(self.walk.traces[side], states[side], calls[side]?))),
        };
        let mut finding = Finding::new("calls-differ", message);
        for (run, line) in ["first: ", "second:"].into_iter().zip(lines) {
            if let Some(line) = line {
                finding.details.push(format!("{run} {line}"));
            }
        }
        let side = if calls[0].is_some() { 0 } else { 1 };
        if let Some(call) = calls[side] {
            finding = Finding { call: number, ..finding.at(call, states[side]) };
        }
        let root = Root::new(finding, calls[side].map(Call::api), What::Calls, String::new());
        let cause = self.walk.causes.add(root);
        self.cause = Some(cause);
        cause
    }

    /// The first thing in which two paired calls differ.
    fn mismatch(&mut self, a: &Call, b: &Call) -> Option<String> {
        if token::makes_program(a) {
            if let Some(source_a) = source_of(a)
                && let Some(source_b) = source_of(b)
                && source_a != source_b
            {
                return Some("another source".into());
            }
            if a.function != b.function {
                let message = "one run builds this program from source, the other loads a binary";
                let note = self.walk.at(Finding::new("cached-binary", message), a);
                self.walk.note(note, |_| true);
            }
            return None;
        }
        // A cached binary is built without the options of its source.
        let is_binary = |state: &State, call: &Call| {
            state.program(call.id(Param::program)).is_some_and(|program| program.source.is_empty())
        };
        if a.api() == Api::clBuildProgram && is_binary(&self.walk.state, a) != is_binary(&self.state, b) {
            return None;
        }
        for ((parameter, value_a), value_b) in a.parameters().zip(&b.arguments) {
            if parameter.role.is_output() {
                continue;
            }
            let values_differ = token::plain_value(a, parameter, value_a) != token::plain_value(b, parameter, value_b);
            if values_differ || self.objects_differ(value_a, value_b) {
                return Some(format!("another `{}`", parameter.name));
            }
        }
        // What an output's memory held at first does not matter.
        let creates_output = a.result != 0 && !a.api().is_command() && a.int(Param::flags) & CL_MEM_WRITE_ONLY != 0;
        if !creates_output && self.inputs_differ(a, b) {
            return Some("other data from the host".into());
        }
        None
    }

    /// Threads create their objects in another order in each run, so with threads this cannot be told.
    fn objects_differ(&self, a: &Value, b: &Value) -> bool {
        let is_other = |(id_a, id_b): (Id, Id)| {
            token::identity_matters(id_a) && self.ids.get(&id_b).is_some_and(|&twin| twin != id_a)
        };
        !self.windows.is_threaded && a.objects().zip(b.objects()).any(is_other)
    }

    /// The host may be sending back results that differ within the tolerance.
    fn inputs_differ(&mut self, call: &Call, twin: &Call) -> bool {
        for (a, b) in hashed_inputs(call).iter().zip(&hashed_inputs(twin)) {
            // Only changed bytes are recorded of a store, so its spans depend on what memory held before.
            let is_comparable = a.data.spans == b.data.spans && a.data.payload().size == b.data.payload().size;
            if is_comparable && a.data.payload().hashes != b.data.payload().hashes && self.input_differs(call, [a, b]) {
                return true;
            }
        }
        false
    }

    fn input_differs(&mut self, call: &Call, pair: [&Held; 2]) -> bool {
        let walk = &mut *self.walk;
        let mut types = walk.types.of_data(&walk.state, call, &pair[0].data);
        if types.is_empty() {
            let later = self.final_types.get_or_insert_with(|| Types::at_end(&walk.traces));
            types = later.of_data(&walk.state, call, &pair[0].data);
        }
        let outcome = walk.payloads.compare(pair, types, walk.tolerances.all);
        walk.count_tolerated(&outcome);
        outcome.differs()
    }

    /// Whether the call at `place` is in one run only. It is not, where the other run was cut off before it.
    fn is_extra(&mut self, side: usize, place: usize) -> bool {
        let own = &self.windows.sides[side];
        let other = &self.windows.sides[1 - side];
        let entry = &own.entries[place];
        if entry.coarse.is_none() || entry.twin.is_some() {
            return false;
        }
        if entry.is_matched {
            if side == 0 {
                self.walk.paired += 1;
            }
            return false;
        }
        let is_past_end = other.is_at_end && place >= own.paired_end && self.walk.is_cut_off(1 - side);
        if is_past_end {
            self.walk.unpaired[side] += 1;
        }
        !is_past_end
    }

    fn feed_first(&mut self, place: usize) {
        let [own, other] = &mut self.windows.sides;
        let entry = &mut own.entries[place];
        let twin_entry = entry.twin.map(|twin| &other.entries[twin]);
        let has_same_history = twin_entry.is_some_and(|twin| twin.fine == entry.fine);
        let twin = twin_entry.map(|twin| twin.call.clone());
        let mut call = std::mem::take(&mut entry.call);
        let name = call.api().name();
        let number = call.number;
        let mut message = None;
        if let Some(twin) = &twin {
            self.ids.extend(twin.creates().zip(call.creates()).filter(|(id, _)| token::identity_matters(*id)));
            if !has_same_history && let Some(what) = self.mismatch(&call, twin) {
                let twin_number = twin.number;
                message =
                    Some(format!("{name} at call {number} is given {what} in the second run (call {twin_number})"));
            }
        } else if self.is_extra(0, place) {
            message = Some(format!("only the first run calls {name}, at call {number}"));
        }
        let cause = message.map(|message| self.report(message, [Some(&call), twin.as_ref()], Some(number)));
        if let Some(cause) = cause {
            self.walk.break_objects(&call, cause);
        }
        self.walk.first(&mut call, self.windows.key(0, place), twin.as_ref(), cause);
    }

    /// `next` is the number of the first trace's call that it comes before.
    fn feed_second(&mut self, place: usize, next: Option<u64>) {
        if self.is_extra(1, place) {
            let call = self.windows.sides[1].entries[place].call.clone();
            let message = format!("only the second run calls {}, at its call {}", call.api().name(), call.number);
            let cause = self.report(message, [None, Some(&call)], next);
            if call.api().configures_kernel()
                && let Some(&kernel) = self.ids.get(&call.id(Param::kernel))
            {
                self.walk.flow.break_object(kernel, cause);
            }
            for access in self.state.accesses(&call).into_iter().filter(|access| access.writes) {
                if let Some(&root) = self.ids.get(&access.root) {
                    self.walk.flow.taint(root, access.range, cause);
                }
            }
        }
        let entry = &self.windows.sides[1].entries[place];
        self.state.apply(&entry.call);
        self.walk.second(&entry.call, self.windows.key(1, place));
    }

    /// Each call of the second trace follows its twin, or comes before the twin of the next paired one.
    fn feed(&mut self, [first, second]: &[Vec<usize>; 2]) {
        let mut second = second.iter().copied().peekable();
        for &place in first {
            let entry = &self.windows.sides[0].entries[place];
            let twin = entry.twin;
            let number = entry.number;
            while let Some(next) = second.next_if(|&next| twin.is_some_and(|twin| next < twin)) {
                self.feed_second(next, Some(number));
            }
            self.feed_first(place);
            if let Some(next) = second.next_if(|&next| twin == Some(next)) {
                self.feed_second(next, None);
            }
        }
        for next in second {
            self.feed_second(next, None);
        }
    }
}

pub fn pair(walk: &mut Walk) {
    walk.is_separate = true;
    let windows = Windows::new(walk.traces);
    let mut aligner =
        Aligner { walk, windows, state: State::default(), ids: FxHashMap::default(), cause: None, final_types: None };
    let mut places = [Vec::new(), Vec::new()];
    let mut sweep_at = 0;
    while let Some(settled) = aligner.windows.advance(&places) {
        aligner.feed(&settled);
        places = settled;
        if aligner.ids.len() > sweep_at {
            aligner.ids.retain(|id, _| aligner.state.object(*id).is_some());
            sweep_at = 2 * aligner.ids.len() + 8192;
        }
    }
}

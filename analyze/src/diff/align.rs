//! Feeds two separate captures to the walk, and reports the calls in which they differ.

use cltrace_proto::cl::CL_MEM_WRITE_ONLY;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param, text};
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
    let (number, (a, b)) = (1..).zip(lines(a).zip(lines(b))).find(|(_, (a, b))| a != b)?;
    Some([a, b].map(|line| format!("line {number} | {}", text::line(line[..line.len().min(200)].trim_ascii()))))
}

impl Aligner<'_, '_> {
    /// Counts a call that differs under an earlier finding, if there is one: a program that has seen
    /// another status or result may well go another way.
    fn fold(&mut self, message: &str) -> Option<Cause> {
        let causes = &mut self.walk.causes;
        if let Some(finding) = self.cause.and_then(|cause| causes.finding(cause)) {
            finding.details.extend((finding.details.len() < MAX_DETAILS).then(|| format!("then {message}")));
        }
        Some(causes.fold(self.cause.or(causes.roots.len().checked_sub(1).map(Cause::Found))?))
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
        let details =
            ["first: ", "second:"].iter().zip(lines).filter_map(|(run, line)| Some(format!("{run} {}", line?)));
        let mut finding = Finding { details: details.collect(), ..Finding::new("calls-differ", message) };
        let own = (0..2).find_map(|side| Some((calls[side]?, states[side])));
        if let Some((call, state)) = own {
            finding = Finding { call: number, ..finding.at(call, state) };
        }
        let root = Root::new(finding, own.map(|(call, _)| call.api()), What::Calls, String::new());
        *self.cause.insert(self.walk.causes.add(root))
    }

    /// The first thing in which two paired calls differ.
    fn mismatch(&mut self, a: &Call, b: &Call) -> Option<String> {
        if token::makes_program(a) {
            let is_same = source_of(a).zip(source_of(b)).map(|(a, b)| a == b);
            if a.function != b.function && is_same != Some(false) {
                let note =
                    Finding::new("cached-binary", "one run builds this program from source, the other loads a binary");
                self.walk.note(self.walk.at(note, a), |_| true);
            }
            return (is_same == Some(false)).then(|| "another source".into());
        }
        let is_binary =
            |state: &State, call: &Call| state.program(call.id(Param::program)).is_some_and(|p| p.source.is_empty());
        if a.api() == Api::clBuildProgram && is_binary(&self.walk.state, a) != is_binary(&self.state, b) {
            return None;
        }
        let is_other = |(x, y): (Id, Id)| token::is_telling(x) && self.ids.get(&y).is_some_and(|id| *id != x);
        for ((parameter, x), y) in a.parameters().zip(&b.arguments).filter(|((p, _), _)| !p.role.is_output()) {
            let other_object = !self.windows.is_threaded && x.objects().zip(y.objects()).any(is_other);
            if other_object || token::plain_value(a, parameter, x) != token::plain_value(b, parameter, y) {
                return Some(format!("another `{}`", parameter.name));
            }
        }
        // What an output's memory held at first does not matter.
        let is_output = a.result != 0 && !a.api().is_command() && a.int(Param::flags) & CL_MEM_WRITE_ONLY != 0;
        (!is_output && self.inputs_differ(a, b)).then(|| "other data from the host".into())
    }

    /// The host may be sending back results that differ within the tolerance.
    fn inputs_differ(&mut self, call: &Call, twin: &Call) -> bool {
        let inputs = |call: &Call| {
            let data = call.data.iter().enumerate().filter(|(_, data)| !data.is_result() && data.payload().is_hashed());
            data.map(|(index, data)| Held { data: data.clone(), holder: call.number, index, place: 0 })
                .collect::<Vec<_>>()
        };
        inputs(call).iter().zip(&inputs(twin)).any(|(a, b)| {
            // Only changed bytes are recorded of a store, so its spans depend on what memory held before.
            let is_comparable = a.data.spans == b.data.spans && a.data.payload().size == b.data.payload().size;
            is_comparable && a.data.payload().hashes != b.data.payload().hashes && self.input_differs(call, [a, b])
        })
    }

    fn input_differs(&mut self, call: &Call, pair: [&Held; 2]) -> bool {
        let walk = &mut *self.walk;
        let mut types = walk.types.of_data(&walk.state, call, &pair[0].data);
        if types.is_empty() {
            let later = self.final_types.get_or_insert_with(|| Types::at_end(&walk.traces));
            types = later.of_data(&walk.state, call, &pair[0].data);
        }
        let outcome = walk.payloads.compare(pair, types);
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
            self.walk.paired += u64::from(side == 0);
            return false;
        }
        let is_past_end = other.is_at_end && place >= own.paired_end && self.walk.is_cut_off(1 - side);
        self.walk.unpaired[side] += u64::from(is_past_end);
        !is_past_end
    }

    fn feed_first(&mut self, place: usize) {
        let [own, other] = &mut self.windows.sides;
        let entry = &mut own.entries[place];
        let twin = entry.twin.map(|twin| (other.entries[twin].call.clone(), other.entries[twin].fine == entry.fine));
        let mut call = std::mem::take(&mut entry.call);
        let name = call.api().name();
        let number = call.number;
        let message = match &twin {
            Some((twin, has_same_history)) => {
                self.ids.extend(twin.creates().zip(call.creates()).filter(|(id, _)| token::is_telling(*id)));
                let what = (!has_same_history).then(|| self.mismatch(&call, twin)).flatten();
                what.map(|what| {
                    format!("{name} at call {number} is given {what} in the second run (call {})", twin.number)
                })
            }
            None => self.is_extra(0, place).then(|| format!("only the first run calls {name}, at call {number}")),
        };
        let twin = twin.as_ref().map(|twin| &twin.0);
        let cause = message.map(|message| self.report(message, [Some(&call), twin], Some(number)));
        cause.into_iter().for_each(|cause| self.walk.break_objects(&call, cause));
        self.walk.first(&mut call, self.windows.key(0, place), twin, cause);
    }

    /// `next` is the number of the first trace's call that it comes before.
    fn feed_second(&mut self, place: usize, next: Option<u64>) {
        if self.is_extra(1, place) {
            let call = self.windows.sides[1].entries[place].call.clone();
            let message = format!("only the second run calls {}, at its call {}", call.api().name(), call.number);
            let cause = self.report(message, [None, Some(&call)], next);
            if let Some(&kernel) = self.ids.get(&call.id(Param::kernel)).filter(|_| call.api().configures_kernel()) {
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
        second.for_each(|next| self.feed_second(next, None));
    }
}

pub fn pair(walk: &mut Walk) {
    walk.is_separate = true;
    let windows = Windows::new(walk.traces);
    let (state, ids, mut places) = Default::default();
    let mut aligner = Aligner { walk, windows, state, ids, cause: None, final_types: None };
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

//! One pass over the paired calls of two traces. The state of objects is that of the first.

use std::collections::VecDeque;

use cltrace_proto::file::Trace;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Device, Kind, Param, Value, text};

use super::causes::{Cause, Causes};
use super::describe::ResultPlace;
use super::ending::Progress;
use super::flow::Flow;
use super::further_runs::FurtherRuns;
use super::kernels::Kernels;
use super::payloads::Payloads;
use super::results::{Results, Source};
use super::{Comparison, Excused, Key, Options, Tolerances};
use crate::check::AskedLimits;
use crate::types::Types;
use crate::{Finding, Findings};

/// How many commands of a trace a later call can bring results for.
const MAX_COMMANDS: usize = 1 << 19;
const MAX_NOTES: usize = 20;

pub struct Walk<'a> {
    pub traces: [&'a Trace; 2],
    pub tolerances: Tolerances,
    /// What the second trace knows the first one's calls by, and what findings call them.
    key: Key,
    pub numbering: Key,
    /// The traces are separate runs of a program, with object ids of their own.
    pub is_separate: bool,
    /// Routine calls are left out, so all that it can tell is whether a status or a hash has differed.
    pub is_skimming: bool,
    pub has_parted: bool,
    /// The side whose device is said to give other results.
    pub suspect: usize,
    pub state: State,
    pub asked: AskedLimits,
    pub kernels: Kernels,
    pub types: Types,
    pub flow: Flow,
    pub causes: Causes,
    pub payloads: Payloads<'a>,
    pub results: Results,
    pub excused: Excused,
    /// The first result with bytes that neither run wrote, and the first with bytes that one run may have.
    pub first_unwritten: Option<ResultPlace>,
    pub first_left_out: Option<ResultPlace>,
    pub progress: [Progress; 2],
    /// The number and key of each trace's latest commands.
    commands: [VecDeque<(u64, u64)>; 2],
    /// Each trace's calls after the other one's end.
    pub unpaired: [u64; 2],
    pub paired: u64,
    pub notes: Vec<Finding>,
    /// How many calls were not replayed, and the first of them with its reason.
    pub skipped_calls: u64,
    pub first_skipped: Option<String>,
}

impl<'a> Walk<'a> {
    pub fn new(traces: [&'a Trace; 2], tolerances: impl Into<Tolerances>, key: Key, further: &FurtherRuns) -> Self {
        Self {
            traces,
            tolerances: tolerances.into(),
            key,
            numbering: Key::Number,
            is_separate: false,
            is_skimming: false,
            has_parted: false,
            suspect: 1,
            state: State::default(),
            asked: AskedLimits::default(),
            kernels: Kernels::default(),
            types: Types::new(&traces),
            flow: Flow::default(),
            causes: Causes::default(),
            payloads: Payloads::new(traces, further),
            results: Results::default(),
            excused: Excused::default(),
            first_unwritten: None,
            first_left_out: None,
            progress: Default::default(),
            commands: Default::default(),
            unpaired: [0; 2],
            paired: 0,
            notes: Vec::new(),
            skipped_calls: 0,
            first_skipped: None,
        }
    }

    /// What findings call the two runs.
    pub fn sides(&self) -> [&'static str; 2] {
        match self.traces.map(Trace::is_replay) {
            _ if self.is_separate => ["first", "second"],
            _ if self.numbering == Key::Origin => ["reference", "replayed"],
            [_, true] if self.key == Key::Number => ["recorded", "replayed"],
            [true, false] => ["replayed", "recorded"],
            _ => ["first", "second"],
        }
    }

    /// Those of the kernel that has last written the data.
    pub fn options_for(&self, source: &Source) -> Options {
        let kernel = source.provenance.writer.as_ref().map(|writer| text::line(&writer.kernel.name));
        *kernel.and_then(|kernel| self.tolerances.by_kernel.get(&kernel)).unwrap_or(&self.tolerances.all)
    }

    pub fn device_name(&self, side: usize) -> String {
        self.traces[side].device().map_or_else(|| format!("the {} run's device", self.sides()[side]), Device::label)
    }

    /// Places a finding at a call of the first trace.
    pub fn at(&self, finding: Finding, call: &Call) -> Finding {
        Finding { call: Some(self.numbering.of(call)), ..finding.at(call, &self.state) }
    }

    /// Adds a note, or counts it as a repeat of one for which `is_same` holds.
    pub fn note(&mut self, note: Finding, is_same: impl Fn(&Finding) -> bool) {
        let has_room = self.notes.len() < MAX_NOTES;
        match self.notes.iter_mut().find(|known| known.kind == note.kind && is_same(known)) {
            Some(known) => known.folded += 1,
            None if has_room => self.notes.push(note),
            None => {}
        }
    }

    /// The key of the command that a call's data belongs to.
    pub fn source_key(&self, side: usize, command: u64, holder: u64) -> u64 {
        let commands = &self.commands[side];
        let Ok(index) = commands.binary_search_by_key(&command, |&(number, _)| number) else { return holder };
        let (_, key) = commands[index];
        key
    }

    fn remember(&mut self, side: usize, call: &Call, key: u64) {
        if call.api().is_command() {
            let commands = &mut self.commands[side];
            if commands.len() == MAX_COMMANDS {
                commands.pop_front();
            }
            commands.push_back((call.number, key));
        }
    }

    /// Takes the first trace's next call, with its twin in the second if it has one. `cause` is why
    /// the two are not the same, where the pairing knows.
    pub fn first(&mut self, call: &mut Call, key: u64, twin: Option<&Call>, mut cause: Option<Cause>) {
        let number = self.numbering.of(call);
        self.remember(0, call, key);
        self.progress[0].pass(call, key, Some(number), &self.state);
        if let Some(twin) = twin {
            self.paired += 1;
            self.progress[1].stands_for(key, number, call, &self.state);
            cause = self.compare_statuses(call, twin).or(cause);
            self.has_parted |= cause.is_some();
        }
        self.asked.follow(&self.state, call);
        let accesses = self.kernels.accesses(&self.state, call);
        if !accesses.is_empty() && (call.succeeded() || cause.is_some()) {
            let cause = cause.or_else(|| self.flow.broken_input(call, &self.state));
            self.flow.follow(call, number, &self.state, &accesses, cause);
            if !self.is_skimming {
                self.types.learn(&self.state, call, &accesses);
            }
        }
        self.first_results(call, key, &accesses);
        if matches!(call.api(), Api::clCreateKernel | Api::clCreateKernelsInProgram) {
            self.kernels.describe(&self.state, call, twin);
        }
        if self.is_skimming {
            // The state would never learn of the event's release.
            call.set(Param::event, Value::NULL);
        }
        self.state.apply(call);
        if call.result != 0 || cause.is_some() {
            self.flow.created(call, &self.state);
            self.types.forget_dead(&self.state);
        }
    }

    /// Takes the second trace's next call. `key` is that of its twin, or of the call that it was added for.
    pub fn second(&mut self, call: &Call, key: u64) {
        self.remember(1, call, key);
        self.progress[1].pass(call, key, None, &self.state);
        self.second_results(call, key);
    }

    /// Marks what a call makes or changes as not the same in both runs.
    pub fn break_objects(&mut self, call: &Call, cause: Cause) {
        for id in call.creates() {
            self.flow.break_object(id, cause);
        }
        let Some(first) = call.uses().next() else { return };
        let api = call.api();
        let builds_program = api.is_build() && first.is(Kind::Program);
        let retains = api.reference_change() > 0;
        if api.configures_kernel() || api.records_command() || api.updates_command() || builds_program || retains {
            self.flow.break_object(first, cause);
        }
    }

    pub fn finish(mut self) -> Comparison {
        let mut incomplete = self.compare_endings();
        self.compare_printed();
        if let Some(first) = &self.first_skipped {
            let calls = text::count(self.skipped_calls, "call");
            incomplete.push(format!("{calls} could not be replayed, first {first}"));
        }
        let is_explained = !incomplete.is_empty() || !self.causes.roots.is_empty();
        incomplete.extend(self.results.shortfall(is_explained));
        self.notes.extend(self.tolerance_note());
        self.notes.extend(self.unwritten_notes());
        if self.results.compared == 0
            && self.excused.results_not_compared == 0
            && incomplete.is_empty()
            && !is_explained
        {
            self.notes.extend(nothing_read_note(self.traces[0]));
        }
        if self.causes.dropped > 0 {
            let message = format!("{} beyond these are not shown", text::count(self.causes.dropped, "difference"));
            self.notes.push(Finding::new("more-differences", message));
        }
        let (findings, differences) = self.causes.finish();
        let findings = Findings { findings, notes: self.notes, incomplete };
        Comparison { findings, differences, calls: self.paired, results: self.results.compared, excused: self.excused }
    }
}

/// For a run of which no result was compared: a note, if it launched kernels.
fn nothing_read_note(trace: &Trace) -> Option<Finding> {
    let launches = trace.summary().functions.iter().any(|tally| Api::from_id(tally.function).is_launch());
    if !launches {
        return None;
    }
    let note = Finding::new("not-compared", "kernels ran, but no call read their results, so no data was compared");
    Some(note.hint("--snapshots compares what each kernel leaves in its buffers"))
}

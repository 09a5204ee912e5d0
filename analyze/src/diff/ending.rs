//! Compares how two runs ended, and what their kernels printed.

use std::collections::BTreeMap;
use std::sync::Arc;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{Ending, KernelInfo};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, text};

use super::What;
use super::causes::Root;
use super::walk::Walk;
use crate::trace::ending::{Fatal, fatal};
use crate::{Finding, show};

/// A call of the first trace.
#[derive(Clone)]
struct Place {
    key: u64,
    number: u64,
    api: Api,
    kernel: Option<Arc<KernelInfo>>,
}

/// How far one run has come.
#[derive(Default)]
pub struct Progress {
    latest: Option<Place>,
    launch: Option<Place>,
    /// The latest call that never returned.
    in_flight: Option<Place>,
}

impl Progress {
    /// The run's next call is the twin of this one of the first trace.
    pub fn stands_for(&mut self, key: u64, number: u64, call: &Call, state: &State) {
        let api = call.api();
        let kernel = api.is_launch().then(|| state.kernel_of(call)).flatten().map(|kernel| Arc::clone(&kernel.info));
        self.latest = Some(Place { key, number, api, kernel });
        if api.is_launch() {
            self.launch.clone_from(&self.latest);
        }
    }

    pub fn pass(&mut self, call: &Call, key: u64, own: Option<(u64, &Call)>, state: &State) {
        if let Some((number, call)) = own.filter(|_| !call.facts().added) {
            self.stands_for(key, number, call, state);
        }
        if call.in_flight() {
            let known = [&self.latest, &self.launch].into_iter().flatten().find(|place| place.key == key);
            let number = if key == u64::MAX { 0 } else { key };
            self.in_flight = Some(known.cloned().unwrap_or(Place { key, number, api: call.api(), kernel: None }));
        }
    }
}

/// How the run went wrong, if it did.
fn failure(trace: &Trace) -> Option<(&Ending, What)> {
    let ending = trace.ending()?;
    let what = match fatal(trace)? {
        Fatal::Hang => What::Hang,
        Fatal::Crash(signal) => What::Crash(signal),
    };
    Some((ending, what))
}

fn lines(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty())
}

fn cut(line: &[u8]) -> String {
    text::line(&line[..line.len().min(200)])
}

impl Walk<'_> {
    /// Whether the trace ends before its program would have.
    pub fn is_cut_off(&self, side: usize) -> bool {
        let trace = self.traces[side];
        trace.known_damage().is_some() || trace.ending().is_none_or(|e| !matches!(e.how(), How::Exited | How::Unknown))
    }

    fn failure_finding(&self, side: usize, ending: &Ending) -> (Finding, Option<Api>) {
        let Progress { latest, launch, in_flight } = &self.progress[side];
        let trace = self.traces[side];
        let place = in_flight.as_ref().or(latest.as_ref());
        let name = |place: &Place| place.kernel.as_ref().map(|kernel| text::line(&kernel.name));
        let kernel = in_flight.as_ref().and_then(name);
        let (kind, verb) = if ending.how() == How::Hung { ("hang", "hangs") } else { ("crash", "crashes") };
        let subject = match (&kernel, in_flight) {
            (Some(kernel), _) => format!("kernel `{kernel}`"),
            (None, Some(place)) => place.api.name().into(),
            (None, None) => format!("the {} run", self.sides()[side]),
        };
        let message = format!("{subject} {verb} on {}: the process {}", self.device_name(side), show::ending(ending));
        let mut details = Vec::new();
        if in_flight.is_none() {
            details.push("no call was in flight; this one was the last to return".into());
        }
        if let Some((launch, name)) = launch.as_ref().filter(|_| kernel.is_none()).and_then(|p| Some((p, name(p)?))) {
            details.push(format!("the last kernel launched was `{name}`, at call {}", launch.number));
        }
        let said: Vec<_> = lines(&ending.stderr).rev().take(3).collect();
        details.extend(said.iter().rev().map(|line| format!("the driver said: {}", cut(line))));
        let hint = match kind {
            "hang" => "if the device is only slow, raise --timeout; otherwise `cltrace explain` looks for the cause",
            _ => "`cltrace explain` looks for the cause",
        };
        let call = place.map(|p| p.number).filter(|&n| n != 0);
        let function = place.map(|p| p.api.name().into());
        let device = trace.device().map(|device| device.label());
        let finding = Finding { call, function, kernel, details, device, ..Finding::new(kind, message) };
        (finding.hint(hint), place.map(|place| place.api))
    }

    /// Adds crashes and hangs, and returns why the traces could not be compared to the end.
    pub fn compare_endings(&mut self) -> Vec<String> {
        let sides = self.sides();
        let failures = self.traces.map(failure);
        let mut incomplete = Vec::new();
        for side in [1, 0] {
            let trace = self.traces[side];
            let other = self.traces[1 - side];
            incomplete.extend(trace.shortfall().map(|shortfall| format!("{} run: {shortfall}", sides[side])));
            let lacking = trace.remarks().iter().filter(|remark| remark.incomplete).take(5);
            incomplete.extend(lacking.map(|remark| text::line(remark.text.as_bytes())));
            let Some((ending, what)) = failures[side].clone() else {
                let was_to_stop = trace.header().replay.as_ref().is_some_and(|settings| settings.last_call != 0);
                if self.unpaired[1 - side] > 0 && !was_to_stop && trace.shortfall().is_none() {
                    let calls = text::count(self.unpaired[1 - side], "call");
                    incomplete.push(format!("the {} run ends {calls} before the other", sides[side]));
                }
                continue;
            };
            let (finding, function) = self.failure_finding(side, ending);
            if side == 0 && failures[1].is_some() {
                let same = format!("the {} run too {}", sides[0], show::ending(ending));
                self.causes.roots.last_mut().into_iter().for_each(|root| root.finding.details.push(same.clone()));
            } else if !trace.is_replay() && other.is_replay() && !self.is_separate {
                // The program may have died of its own fault, which no replay would show.
                let message = format!("the recorded program {}; the replay did not crash", show::ending(ending));
                self.notes.push(Finding { kind: "recording-crashed", message, hint: None, ..finding });
            } else {
                self.causes.add(Root::new(finding, function, what, String::new()));
            }
        }
        incomplete.dedup();
        incomplete
    }

    /// Work-items print in no set order, so the lines are compared as a multiset. Only replays have them.
    pub fn compare_printed(&mut self) {
        let is_whole = |trace: &Trace| trace.is_replay() && failure(trace).is_none();
        let (true, [Some(a), Some(b)]) = (self.traces.into_iter().all(is_whole), self.traces.map(Trace::ending)) else {
            return;
        };
        let mut balance = BTreeMap::<&[u8], i64>::new();
        lines(&a.stdout).for_each(|line| *balance.entry(line).or_default() += 1);
        lines(&b.stdout).for_each(|line| *balance.entry(line).or_default() -= 1);
        let count: u64 = balance.values().map(|count| count.unsigned_abs()).sum();
        if count == 0 || self.unpaired != [0, 0] {
            return;
        }
        let is_refusal = |root: &&mut Root| matches!(root.difference.what, What::Status(_) | What::Build(_));
        if let Some(root) = self.causes.roots.iter_mut().find(is_refusal) {
            root.finding.folded += 1;
            return;
        }
        let only = |side: usize, sign: i64| {
            let lines = balance.iter().filter(move |entry| entry.1.signum() == sign);
            let name = self.sides()[side];
            lines.take(3).map(move |(line, _)| format!("only {name}: {}", cut(line)))
        };
        let message = format!("the kernels print other text: {} in one run only", text::count(count, "line"));
        let finding =
            Finding { details: only(0, 1).chain(only(1, -1)).collect(), ..Finding::new("printf-differs", message) };
        self.causes.add(Root::new(finding, None, What::Printf, String::new()));
    }
}
